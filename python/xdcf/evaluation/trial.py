"""One model on one split: fit it, and sum its errors user by user."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Self

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Doubles, Mask
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.ratings import Ratings
from xdcf.data.split import Split
from xdcf.errors import SettingError, UnsupportedError
from xdcf.evaluation import foreign
from xdcf.evaluation.contenders import fitted
from xdcf.evaluation.scoring import LIST_METRICS, calibration_table, score_lists, score_rows
from xdcf.models.lists import LENGTHS, ORDERS, Order
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import Rule

ERRORS: Final = ("rmse", "mae", "log_loss")


def sign_of(metric: str) -> int:
    """1 if more is better, and -1 if less is."""
    return -1 if metric in ERRORS else 1


@dataclass(frozen=True)
class Scoring:
    """What to measure. ``domain`` leaves out the test rows and the items of all others."""

    metrics: tuple[str, ...]
    k: int = 10
    domain: str | None = None
    by: Order = "relevance"

    @classmethod
    def of(
        cls,
        models: Iterable[Any],
        ratings: Ratings,
        metrics: str | Sequence[str],
        k: int,
        domain: str | None,
        by: Order = "relevance",
    ) -> Self:
        """Check, before any fit, that these models can be measured so."""
        metrics = tuple(dict.fromkeys([metrics] if isinstance(metrics, str) else metrics))
        for metric in metrics or [None]:
            Rule(choices=ERRORS + LIST_METRICS).check("A metric", metric)
        LENGTHS.check("k", k)
        ORDERS.check("by", by)
        if domain is not None:
            domain = ratings.domains[ratings.index.domain_code(domain)]
        for model in models:
            name = type(model).__name__
            if "log_loss" in metrics and not isinstance(model, RatingModel):
                raise UnsupportedError(f"log_loss needs an xdcf model, and {name} is not one.")
            if not hasattr(model, "recommend") and not set(metrics) <= set(ERRORS):
                raise UnsupportedError(f"List metrics need a recommend method, which {name} lacks.")
        return cls(metrics, k, domain, by)


@dataclass(frozen=True)
class Outcome:
    """What is kept of one fit.

    Each metric has a row for each user and domain: ``user`` and ``domain`` as the split's codes,
    ``known`` (the user's training ratings), and the ``total`` over ``count`` test rows or lists.
    """

    sums: dict[str, pd.DataFrame]
    fit_seconds: float
    calibration: pd.DataFrame | None = None
    losses: Sequence[float] = field(default_factory=tuple)
    correlation: pd.DataFrame | None = None

    def value(self, metric: str) -> float:
        total, count = self.sums[metric][["total", "count"]].sum()
        return float(total / count) ** (0.5 if metric == "rmse" else 1) if count else np.nan


def trial(
    model: Any,
    split: Split,
    scoring: Scoring,
    run: int,
    threads: int,
    domains: Sequence[str] | None = None,
) -> Outcome:
    """Fit a copy of the model on the split's training rows, or those of ``domains``."""
    train = split.train if domains is None else split.train.select(domains)
    model, seconds = fitted(model, train, split.test, run, threads)
    return measure(model, split, scoring, seconds)


def measure(model: Any, split: Split, scoring: Scoring, fit_seconds: float = 0) -> Outcome:
    """Score a model that was fitted on the split's training rows."""
    ratings, in_scope, code = split.ratings, np.ones(len(split.ratings), bool), NO_DOMAIN
    if scoring.domain is not None:
        code = ratings.index.domain_code(scoring.domain)
        in_scope = ratings.domain == code
    rows = split.in_test & in_scope
    if not rows.any():
        raise SettingError(f"The split has no test ratings in {scoring.domain!r}.")
    known = np.bincount(ratings.user[split.in_train & in_scope], minlength=len(ratings.index.users))
    test, ours = ratings.take(rows), isinstance(model, RatingModel)
    if scoring.domain is not None:
        test = test.select([scoring.domain])

    sums = {}
    if set(scoring.metrics) & set(ERRORS):
        domain_count = len(ratings.domains)
        keys = ratings.user[rows].astype(np.int64) * domain_count + ratings.domain[rows]
        keys, place, counts = np.unique(keys, return_inverse=True, return_counts=True)
        user, domain = np.divmod(keys, domain_count)
        for name, errors in _errors(model, test, "log_loss" in scoring.metrics).items():
            sums[name] = _sums(user, domain, known, np.bincount(place, errors), counts)
    if not set(scoring.metrics) <= set(ERRORS):
        liked: Mask = ratings.index.is_like(test.rating, ratings.domain[rows])
        user = np.unique(ratings.user[rows][liked])
        if not len(user):
            lists = pd.DataFrame(columns=list(LIST_METRICS), dtype=float)
        elif ours:
            lists = score_lists(model, test, k=scoring.k, domain=scoring.domain, by=scoring.by)
        else:
            lists = foreign.score_lists(model, test.take(liked), scoring.k)
        for name in LIST_METRICS:
            sums[name] = _sums(user, code, known, lists[name].to_numpy(), 1)

    sums = {name: sums[name] for name in scoring.metrics}
    if not ours:
        return Outcome(sums, fit_seconds)
    learned = model._fitted.learned
    # A model with no chances of its own would have to be fitted again for them.
    own_chances = learned.distribution(model._fitted.rows.pairs().take(slice(1)), 1) is not None
    has_chances = own_chances or learned.link is not None or "log_loss" in scoring.metrics
    curve = getattr(model, "loss_curve", None)
    return Outcome(
        sums,
        fit_seconds,
        calibration_table(model, test) if has_chances else None,
        () if curve is None else tuple(pd.DataFrame(curve).iloc[:, 0]),
        getattr(model, "domain_correlation", None) if len(model.domains) > 1 else None,
    )


def _errors(model: Any, test: Ratings, with_log_loss: bool) -> dict[str, Doubles]:
    found = {}
    if with_log_loss:
        scores = score_rows(model, test)
        predicted, found["log_loss"] = (
            scores["prediction"].to_numpy(),
            scores["log_loss"].to_numpy(),
        )
    elif isinstance(model, RatingModel):
        predicted = model.predict(test, unknown="ignore").to_numpy()
    else:
        predicted = foreign.predictions(model, test)
    return {
        "rmse": np.square(predicted - test.rating),
        "mae": abs(predicted - test.rating),
        **found,
    }


def _sums(user: Array, domain: Any, known: Array, total: Array, count: Any) -> pd.DataFrame:
    columns = {"user": user, "domain": domain, "known": known[user], "total": total, "count": count}
    return pd.DataFrame(columns)
