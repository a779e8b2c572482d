"""One model on one split: fit it, and sum its scores user by user.

Test rows that the model has seen are left out: they would flatter its ratings and sink its lists.
"""

import logging
import time
from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Mask, lookup
from xdcf.data.events import Events
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.index import Index, Pairs
from xdcf.data.matching import among, among_at, pair_keys
from xdcf.data.roles import SEEN
from xdcf.errors import DataError
from xdcf.evaluation.list_scoring import Cases, cases_of, list_sums
from xdcf.evaluation.models_compared import Compared, OwnModel, name_of
from xdcf.evaluation.scoring import Scoring, has_rating, mean_of, probability_scores
from xdcf.evaluation.splitting import Side, cut_side
from xdcf.messages import Message, Option, listed
from xdcf.models.rating_model import RatingModel
from xdcf.ranking.training.blend import only_default
from xdcf.split import Split, in_domain

_log = logging.getLogger(__name__)

KEYS: Final = ["user", "domain", "count", "known"]
BUYING_AGAIN: Final = Message(" If buying again counts, pass ", Option("exclude_seen", False), ".")
# Two unrelated sites can have a user and an item of the same IDs, but seldom the same rating too.
_SAME_DATA_SHARE: Final = 0.9
_SAME_DATA_ROWS: Final = 10


@dataclass(frozen=True)
class Outcome:
    """What is kept of one fit.

    ``sums`` has a row for a user's ratings in a domain, and one for their list: ``user`` and
    ``domain`` as the split's codes, ``known`` (the user's training items), and each metric's total
    over ``count`` ratings or lists. A metric of the other sort is NaN.
    """

    sums: pd.DataFrame
    fit_seconds: float = 0
    bins: pd.DataFrame | None = None  # for ``calibration``
    coverage: dict[int, float] = field(default_factory=dict)  # by the length of the lists
    losses: Sequence[float] = ()  # in training, by epoch
    details: dict[str, Any] = field(default_factory=dict)  # whatever else its caller keeps

    def values(self) -> dict[str, float]:
        """Each metric over all the users. It is NaN if none was scored."""
        values, counts = {}, self.sums["count"].to_numpy()
        for metric in self.sums.columns.drop(KEYS):
            totals = self.sums[metric].to_numpy()
            count = counts[~np.isnan(totals)].sum()
            values[metric] = float(mean_of(metric, np.nansum(totals), count)) if count else np.nan
        return values


@dataclass(frozen=True)
class Harness:
    """A split, what is measured on it, and the side data before the split's cut."""

    split: Split
    scoring: Scoring
    side: Side = field(default_factory=dict)
    ready_made: bool = False  # the test set came from the caller, and may hold training ratings

    def run(self, model: Any, run: int, threads: int) -> Outcome:
        """Fit a copy of the model with the seed of this run, and measure it."""
        side = cut_side(self.side, self.split.cut)
        return self.measure(*self.fit(model, self.split.train, side, run, threads))

    def fit(
        self, model: Any, train: Events, side: Side, run: int, threads: int
    ) -> tuple[Any, float]:
        """A fitted copy of the model, and the seconds that it took, its ranker's included."""
        model, is_ours = model.clone(), not isinstance(model, OwnModel)
        _log.info("Run %d: fitting %s on %s rows", run + 1, name_of(model), f"{len(train):,}")
        if is_ours:
            threads = min(threads, model.threads or threads)
            model.set_params(seed=(model.seed + run) % 2**63, threads=threads)
            hide_test_rows(model, self.split)
        else:
            model.answer_for(self.split)
        start = time.perf_counter()
        context = copy_context()
        context.run(only_default.set, self.scoring.placement is None)
        context.run(model.fit, train, **side)
        if is_ours and self.scoring.of_lists and self.scoring.by == "relevance":
            context.run(model.fit_ranker)
        return model, time.perf_counter() - start

    def measure(self, model: Any, fit_seconds: float = 0) -> Outcome:
        """Score a model that was fitted on the split's training rows."""
        of_ratings, bins = self._rating_sums(model) if self.scoring.of_ratings else (None, None)
        of_lists, coverage = self._list_sums(model) if self.scoring.of_lists else (None, {})
        sums = pd.concat([of_ratings, of_lists], ignore_index=True)
        sums["known"] = lookup(self.known_counts, sums["user"].to_numpy())
        sums = sums[[*KEYS, *self.scoring.metrics]]
        return Outcome(sums, fit_seconds, bins, coverage, losses_of(model))

    @cached_property
    def rated(self) -> tuple[Mask, str]:
        """The test rows whose ratings are scored, and any warning about the others.

        A ready-made test set loses the pairs that have a training rating, unless all have. In a
        split by time, a later rating of the same item is a test row like any other.
        """
        rated = self.split.in_test & has_rating(self.split.ratings)
        if not (self.ready_made and (seen := rated_in_training(self.split, rated)).any()):
            return rated, ""
        if (seen == rated).all():
            cause = "The model was fitted on all of these ratings, so its errors here are training"
            return rated, f"{cause} errors, and flatter it. Test it on rows that were held out."
        share = f"{seen.sum():,} of the {rated.sum():,} test ratings"
        return rated & ~seen, f"The model was fitted on {share}, so it is measured on the rest."

    @cached_property
    def relevant(self) -> tuple[Mask, str]:
        """The test rows that every model's lists should hold, and any warning about the others."""
        data, scoring = self.split.ratings, self.scoring
        relevant = scoring.relevant(data, self.split.in_test & in_domain(data, scoring.domain))
        if relevant.any():
            return self._unseen(relevant)
        where = "" if scoring.domain is None else f" in {scoring.domain!r}"
        if has_rating(data)[self.split.in_test].any() and not scoring.targets:
            return relevant, f"No test rating{where} is a like, so no list is scored."
        kind = f" of the kind {listed(scoring.targets)}" if scoring.targets else ""
        return relevant, f"No test user{where} has an event{kind}, so no list is scored."

    @cached_property
    def cases(self) -> Cases:
        return cases_of(self.split, self.scoring, self.relevant[0])

    @cached_property
    def known_counts(self) -> Array:
        """Each user's training items in the scored domain; for audiences, each item's users."""
        data = self.split.ratings
        rows = self.split.in_train & in_domain(data, self.scoring.domain) & (data.user >= 0)
        users = (data.item if self.scoring.placement == "audience" else data.user)[rows]
        if data.unit == "events":
            users = users[~pd.Series(pair_keys(data.pairs.take(rows))).duplicated()]
        return np.bincount(users, minlength=max(len(data.index.users), len(data.index.items)))

    def _unseen(self, relevant: Mask) -> tuple[Mask, str]:
        """The ``relevant`` test rows that a list can be expected to hold, and any warning.

        A row of an item that its user has already is either a training row or a later repeat. A
        repeat counts unless lists exclude seen items, and only a training row deserves a warning.
        """
        split, scoring, data = self.split, self.scoring, self.split.ratings
        past = split.in_train & (scoring.having(data, SEEN) | has_rating(data))
        seen = known = data.pairs.take(past)
        if (more := cut_side(self.side, split.cut).get("interactions")) is not None:
            pairs = data.index.find(more.to_table())
            counts_as_seen = scoring.having(replace(more, domain=pairs.domain), SEEN)
            known = seen.followed_by(pairs.take(counts_as_seen))
        has, times = _among(data, relevant, known), data.timestamp
        if not has.any():
            return relevant, ""

        if times is not None and not any(np.isnan(times[rows]).all() for rows in (has, past)):
            trained = has.copy()
            trained[has] = among_at(data.pairs.take(has), times[has], seen, times[past])
        elif scoring.exclude_seen or (has == relevant).all():
            trained = has
        else:  # without times, only a rating shows that a row is no repeat
            trained = rated_in_training(split, has)
        kept = relevant & ~(has if scoring.exclude_seen else trained)
        if not kept.any():
            warning = "No list can be scored: the model was fitted on every relevant test item."
        elif trained.any():
            share = f"{trained.sum():,} of the {relevant.sum():,} relevant test rows"
            cause = f"The model was fitted on the user and item of {share}"
            warning = f"{cause}, so lists are scored on the rest."
        else:
            return kept, ""
        may_repeat = scoring.exclude_seen and not has_rating(data)[has].all()
        return kept, Message(warning, BUYING_AGAIN if may_repeat else "")

    def _rating_sums(self, model: Any) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        data, rows, bins = self.split.ratings, self.rated[0], None
        assert data.rating is not None
        ratings, losses = data.rating[rows], {}
        if isinstance(model, OwnModel):
            errors = model.predictions(rows) - ratings
        else:
            known = model.index.encode(data.to_table().take(rows))
            errors = model.expected_ratings(known) - ratings
            # A model with no distribution of its own would have to be fitted again for one.
            if model.abilities.own_distribution or "log_loss" in self.scoring.metrics:
                losses["log_loss"], bins = probability_scores(model, known, ratings)
        losses |= {"rmse": errors**2, "mae": abs(errors)}
        # Grouping by the two columns in pandas would take three times as long.
        keys = data.user[rows].astype(np.int64) * len(data.domains) + data.domain[rows]
        group, distinct = pd.factorize(keys, sort=True)
        user, domain = np.divmod(distinct, len(data.domains))
        sums = {name: np.bincount(group, values) for name, values in losses.items()}
        return pd.DataFrame(sums).assign(user=user, domain=domain, count=np.bincount(group)), bins

    def _list_sums(self, model: Any) -> tuple[pd.DataFrame, dict[int, float]]:
        data, scoring = self.split.ratings, self.scoring
        # Lists keep to the test rows' domain, if they have only one.
        tested = pd.unique(data.domain[self.split.in_test & in_domain(data, scoring.domain)])
        domain = int(tested[0]) if len(tested) == 1 else NO_DOMAIN
        sums, coverage = list_sums(model, data, self.cases, domain, scoring)
        if scoring.domain is None and not scoring.negatives:
            sums["domain"] = NO_DOMAIN
        plain = {x: sums[f"{x}@{scoring.lengths[0]}"] for x in scoring.of_lists if "@" not in x}
        return sums.assign(**plain), coverage


def losses_of(model: Any) -> list[float]:
    """A model's training loss by epoch, if it keeps one; of its first task, if it has several."""
    curve = getattr(model, "loss_curve", None)
    return [] if curve is None else pd.DataFrame(curve).iloc[:, 0].tolist()


def rated_in_training(split: Split, rows: Mask) -> Mask:
    """Those of the rows whose user has a training rating of their item."""
    data = split.ratings
    rated = data.pairs.take(split.in_train & has_rating(data))
    return _among(data, rows, rated, len(data.domains))


def hide_test_rows(model: Compared, split: Split) -> None:
    """Drop each tested pair of IDs from a model's ``source``. A fitted source must have none."""
    source, index = model.get_params().get("source"), split.ratings.index
    if isinstance(source, RatingModel) and (test := split.test).rating is not None:
        seen = pair_keys(_by_name(source.rated.pairs(), source.index, test.index))
        asked = pair_keys(_by_name(test.pairs, test.index, test.index))
        _, theirs, ours = np.intersect1d(seen, asked, return_indices=True)
        stars = test.index.to_stars(test.rating[ours], test.domain[ours])
        same = np.isclose(source.rated.stars[theirs], stars).sum()
        if same >= max(_SAME_DATA_SHARE * len(ours), min(_SAME_DATA_ROWS, len(test))):
            cause = f"The source model was fitted on {same:,} of the test ratings."
            then = " instead, and the test rows will be kept out of them."
            raise DataError(cause, " Pass its ratings as ", Option("source"), then)
    elif isinstance(source, Events):
        tested = _by_name(split.ratings.pairs.take(split.in_test), index, index)
        shared = among(_by_name(source.pairs, source.index, index), tested)
        if shared.all():
            raise DataError("The source holds nothing but test ratings. Give it other data.")
        model.set_params(source=source.take(~shared) if shared.any() else source)


def _among(data: Events, rows: Mask, others: Pairs, domain_count: int = 1) -> Mask:
    found = np.zeros_like(rows)
    if len(others.user):
        found[rows] = among(data.pairs.take(rows), others, domain_count)
    return found


def _by_name(pairs: Pairs, index: Index, known: Index) -> Pairs:
    """Each row's two IDs as places among those of ``known``, whatever their domain."""
    user = known.users.find_names(index.users.names)[index.users.name[pairs.user]]
    item = known.items.find_names(index.items.names)[index.items.name[pairs.item]]
    return Pairs(user, item, pairs.domain)
