"""One model on one split: fit it, and sum its scores user by user."""

import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Doubles, Mask
from xdcf.data.events import Events
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.matching import among, among_at, pair_keys, recoded
from xdcf.data.split import Split, unit_of
from xdcf.errors import DataError, SettingError, UnsupportedError
from xdcf.evaluation.list_metrics import LIST_METRICS
from xdcf.evaluation.list_scoring import Lister, ListRules, has_rating, list_domain, score_wanted
from xdcf.evaluation.models_compared import Compared, common_target, name_of
from xdcf.evaluation.own_model import FittedOwnModel, OwnModel
from xdcf.evaluation.rating_metrics import RATING_METRICS, Chances
from xdcf.evaluation.side_data import SideData
from xdcf.evaluation.source_leaks import without_test_rows
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import Rule

_log = logging.getLogger(__name__)


def sign_of(metric: str) -> int:
    """1 if more is better, and -1 if less is."""
    return -1 if metric in RATING_METRICS else 1


@dataclass(frozen=True)
class Scoring:
    """What to measure. ``domain`` leaves out the test rows and the items of all others.

    A list metric with no length of its own, as ``ndcg@20`` has, is at the first of the rules'.
    """

    metrics: tuple[str, ...]
    domain: str | None = None
    rules: ListRules = field(default_factory=ListRules)

    @classmethod
    def of(
        cls,
        models: Collection[Compared],
        data: Events,
        metrics: str | Sequence[str],
        domain: str | None,
        rules: ListRules,
    ) -> Self:
        """Check, before any fit, that these models can be measured so."""
        names, lengths = list[str](), list(rules.lengths)
        for metric in [metrics] if isinstance(metrics, str) else metrics or [""]:
            name, _, length = str(metric).partition("@")
            Rule(choices=LIST_METRICS if length else RATING_METRICS + LIST_METRICS).check(
                "A metric", name
            )
            if length:
                lengths.append(int(length) if length.isdecimal() else 0)
            at_each = name in LIST_METRICS and not length and len(rules.lengths) > 1
            names += [f"{name}@{k}" for k in rules.lengths] if at_each else [metric]
        rules = replace(rules, lengths=tuple(dict.fromkeys(lengths)), target=common_target(models))
        if domain is not None:
            domain = data.domains[data.index.domain_code(domain)]
        scoring = cls(tuple(dict.fromkeys(names)), domain, rules)
        if scoring.of_ratings and not scoring.in_domain(data, has_rating(data)).any():
            raise DataError(
                f"The test rows have no ratings, so there is no {scoring.of_ratings[0]}. Try ndcg."
            )
        for model in models:
            scoring._require_able(model)
        return scoring

    @property
    def of_ratings(self) -> list[str]:
        return [metric for metric in self.metrics if metric in RATING_METRICS]

    @property
    def of_lists(self) -> list[str]:
        return [metric for metric in self.metrics if metric not in RATING_METRICS]

    def in_domain(self, data: Events, rows: Mask) -> Mask:
        """Those of the rows that are in the domain to be scored."""
        if self.domain is None:
            return rows
        return rows & (data.domain == data.index.domain_code(self.domain))

    def _require_able(self, model: Compared) -> None:
        name = name_of(model)
        if self.of_ratings and not model.abilities.predicts:
            raise UnsupportedError(
                f"{name} predicts no ratings, so it has no {self.of_ratings[0]}. Try ndcg."
            )
        if "log_loss" in self.metrics and isinstance(model, OwnModel):
            raise UnsupportedError(f"log_loss needs an xdcf model, and {name} is not one.")
        if self.of_lists and not model.abilities.recommends:
            raise UnsupportedError(f"List metrics need a recommend method, which {name} lacks.")


@dataclass(frozen=True)
class Outcome:
    """What is kept of one fit.

    Each metric has a row for each user and domain: ``user`` and ``domain`` as the split's codes,
    ``known`` (the user's training items), and the ``total`` over ``count`` test rows or lists.
    """

    sums: dict[str, pd.DataFrame]
    fit_seconds: float
    calibration: pd.DataFrame | None = None
    losses: Sequence[float] = ()

    def value(self, metric: str) -> float:
        total, count = self.sums[metric][["total", "count"]].sum()
        return float(total / count) ** (0.5 if metric == "rmse" else 1) if count else np.nan


@dataclass(frozen=True)
class Trial:
    """A split, what is measured on it, and the side data before the split's cut."""

    split: Split
    scoring: Scoring
    side: SideData = field(default_factory=SideData)

    def run(self, model: Compared, run: int, threads: int) -> Outcome:
        """Fit a copy of the model with the seed of this run, and measure it."""
        side = self.side.cut_by(self.split.cut)
        return self.measure(*self.fit(model, self.split.train, side, run, threads))

    def fit(
        self, model: Compared, train: Events, side: SideData, run: int, threads: int
    ) -> tuple[Lister, float]:
        """A fitted copy of the model, and the seconds that it took, its ranker's included."""
        model = model.clone()
        _log.info("Run %d: fitting %s on %s rows", run + 1, name_of(model), f"{len(train):,}")
        if isinstance(model, OwnModel):
            start, data = time.perf_counter(), self.split.ratings
            own = FittedOwnModel(model.fitted(train, side), data, self.split.in_train)
            return own, time.perf_counter() - start
        threads = min(threads, model.threads or threads)
        model.set_params(seed=(model.seed + run) % 2**63, threads=threads)
        if source := model.get_params().get("source"):
            model.set_params(source=without_test_rows(source, self.split))
        start = time.perf_counter()
        model.fit(train, **vars(side))
        if self.scoring.of_lists and self.scoring.rules.by == "relevance":
            model.fit_ranker()
        return model, time.perf_counter() - start

    def measure(self, model: Lister, fit_seconds: float = 0) -> Outcome:
        """Score a model that was fitted on the split's training rows."""
        scoring, data = self.scoring, self.split.ratings
        rows = scoring.in_domain(data, self.split.in_test)
        if not rows.any():
            raise SettingError(f"The split has no test {unit_of(data)} in {scoring.domain!r}.")
        sums, calibration = dict[str, pd.DataFrame](), None
        if scoring.of_ratings:
            sums, calibration = self._rating_sums(model, rows & has_rating(data) & (data.user >= 0))
        if scoring.of_lists:
            domain = list_domain(data.domain[rows])
            lists, _ = score_wanted(model, data, self.wanted(), domain, scoring.rules)
            if scoring.domain is None and not scoring.rules.negatives:
                lists["domain"] = NO_DOMAIN
            for metric in scoring.of_lists:
                column = metric if "@" in metric else f"{metric}@{scoring.rules.lengths[0]}"
                sums[metric] = lists[["user", "domain", "count"]].assign(total=lists[column])
        known = self.known_counts()
        sums = {m: sums[m].assign(known=known[sums[m]["user"]]) for m in scoring.metrics}
        curve = getattr(model, "loss_curve", None)
        losses = () if curve is None else tuple(pd.DataFrame(curve).iloc[:, 0])
        return Outcome(sums, fit_seconds, calibration, losses)

    def wanted(self) -> Mask:
        """The test rows that lists should hold. They are the same for every model."""
        data, rules = self.split.ratings, self.scoring.rules
        wanted = rules.wanted(data, self.scoring.in_domain(data, self.split.in_test))
        past = self.split.in_train & rules.of_target(data)
        pairs, seen = data.pairs.take(wanted), data.pairs.take(past)
        if rules.exclude_seen:
            if (more := self.side.cut_by(self.split.cut).interactions) is not None:
                also = recoded(more.to_table(), data.index)
                seen = seen.followed_by(also.take(rules.of_target(more)))
            wanted[wanted] = ~among(pairs, seen)
        elif data.timestamp is not None:  # a repeat counts, but a training row itself does not
            wanted[wanted] = ~among_at(pairs, data.timestamp[wanted], seen, data.timestamp[past])
        elif among(pairs, seen).all():
            wanted[:] = False
        return wanted

    def known_counts(self) -> Array:
        """How many items each user has in training, in the domain that is scored."""
        data = self.split.ratings
        rows = self.scoring.in_domain(data, self.split.in_train) & (data.user >= 0)
        users = data.user[rows]
        if unit_of(data) == "events":
            users = users[~pd.Series(pair_keys(data.pairs.take(rows))).duplicated()]
        return np.bincount(users, minlength=len(data.index.users))

    def _rating_sums(
        self, model: Lister, rows: Mask
    ) -> tuple[dict[str, pd.DataFrame], pd.DataFrame | None]:
        data, calibration = self.split.ratings, None
        assert data.rating is not None
        losses: dict[str, Doubles] = {}
        if isinstance(model, FittedOwnModel):
            errors = model.predictions(rows) - data.rating[rows]
        else:
            assert isinstance(model, RatingModel)
            known = model.index.encode(data.to_table().take(rows))
            errors = model.expected_ratings(known) - data.rating[rows]
            # A model with no chances of its own would have to be fitted again for them.
            if model.abilities.own_chances or "log_loss" in self.scoring.metrics:
                chances = Chances(model, known, data.rating[rows])
                calibration, losses["log_loss"] = chances.calibration(), chances.log_losses()
        losses |= {"rmse": errors**2, "mae": abs(errors)}
        keys = {"user": data.user[rows], "domain": data.domain[rows], "count": 1}
        sums = pd.DataFrame(keys | losses).groupby(["user", "domain"], as_index=False).sum()
        return {name: sums[list(keys)].assign(total=sums[name]) for name in losses}, calibration
