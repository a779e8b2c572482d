"""One model on one split: fit it, and sum its scores user by user."""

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
from xdcf.data.matching import pair_keys
from xdcf.data.roles import SEEN
from xdcf.evaluation.leaks import hide_test_rows, unseen_ratings, unseen_relevant
from xdcf.evaluation.list_scoring import Cases, cases_of, list_sums
from xdcf.evaluation.metrics import mean_of, probability_scores
from xdcf.evaluation.models_compared import OwnModel, name_of
from xdcf.evaluation.scoring import Scoring, has_rating, in_domain
from xdcf.evaluation.side_data import Side, cut_side
from xdcf.messages import listed
from xdcf.ranking.training.blend import only_default
from xdcf.split import Split

_log = logging.getLogger(__name__)

KEYS: Final = ["user", "domain", "count", "known"]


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
        of_ratings = of_lists = bins = None
        coverage: dict[int, float] = {}
        if self.scoring.of_ratings:
            of_ratings, bins = self._rating_sums(model)
        if self.scoring.of_lists:
            of_lists, coverage = self._list_sums(model)
        sums = pd.concat([of_ratings, of_lists], ignore_index=True)
        sums["known"] = lookup(self.known_counts, sums["user"].to_numpy())
        sums = sums[[*KEYS, *self.scoring.metrics]]
        return Outcome(sums, fit_seconds, bins, coverage, losses_of(model))

    @cached_property
    def rated(self) -> tuple[Mask, str]:
        """The test rows whose ratings are scored, and any warning about the others.

        In a split by time, a later rating of the same item is a test row like any other.
        """
        rated = self.split.in_test & has_rating(self.split.ratings)
        return unseen_ratings(self.split, rated) if self.ready_made else (rated, "")

    @cached_property
    def relevant(self) -> tuple[Mask, str]:
        """The test rows that every model's lists should hold, and any warning about the others."""
        data, scoring, also_seen = self.split.ratings, self.scoring, None
        relevant = scoring.relevant(data, self.split.in_test & in_domain(data, scoring.domain))
        if not relevant.any():
            where = "" if scoring.domain is None else f" in {scoring.domain!r}"
            if has_rating(data)[self.split.in_test].any() and not scoring.targets:
                return relevant, f"No test rating{where} is a like, so no list is scored."
            kind = f" of the kind {listed(scoring.targets)}" if scoring.targets else ""
            return relevant, f"No test user{where} has an event{kind}, so no list is scored."
        if (more := cut_side(self.side, self.split.cut).get("interactions")) is not None:
            pairs = data.index.find(more.to_table())
            also_seen = pairs.take(scoring.having(replace(more, domain=pairs.domain), SEEN))
        return unseen_relevant(self.split, relevant, scoring, also_seen)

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
