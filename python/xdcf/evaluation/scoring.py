"""One model against one set of test rows."""

from typing import Any, Final

import numpy as np
import pandas as pd

from xdcf import _core
from xdcf.arrays import Codes, Doubles, Mask
from xdcf.data.ids import NO_DOMAIN, Entities
from xdcf.data.index import Pairs
from xdcf.data.reading.api import read_table
from xdcf.data.sparse import Sparse
from xdcf.data.table import Table
from xdcf.errors import DataError, UnsupportedError, warn
from xdcf.models.base import Unknown, report_unknown
from xdcf.models.lists import Order, Request
from xdcf.models.rating_model import RatingModel

LIST_METRICS: Final = ("recall", "precision", "ndcg", "map", "hit_rate")
_BINS: Final = 10
_LEAST_CHANCE: Final = 1e-15


def evaluate(
    model: RatingModel[Any],
    test: Any,
    *,
    k: int | None = 10,
    domain: str | None = None,
    by: Order = "relevance",
    like: float | None = None,
    unknown: Unknown = "ignore",
) -> "pd.Series[float]":
    """Measure a fitted model on every test row, repeated or unknown.

    Gives ``rmse``, ``mae``, ``log_loss`` and ``calibration``, and for lists of ``k`` items
    ``recall@k``, ``precision@k``, ``ndcg@k``, ``map@k``, ``hit_rate@k`` and ``coverage@k``.
    ``k=None`` skips the lists; ``score_lists`` says how they are made. ``domain`` limits the
    lists, and places test rows that name none. Unknown IDs are scored at the model's prior;
    ``unknown="warn"`` counts them, and ``"raise"`` refuses them.
    """
    table, pairs, ratings = _read(model, test, domain)
    report_unknown(unknown, {"user": (table.user, pairs.user), "item": (table.item, pairs.item)})
    known = model._fitted.as_learned(pairs)
    rmse, mae = _core.rating_errors(model._ratings(known), ratings, model._threads)
    chances, given = model._chances(known), _level_columns(model, pairs, ratings)
    bins = _calibration(model.levels, chances, given)
    gaps = (bins.predicted - bins.observed).abs()
    metrics = {
        "rmse": rmse,
        "mae": mae,
        "log_loss": _log_losses(chances, given).mean(),
        "calibration": np.average(gaps, weights=bins.rows),
    }
    if k is not None:
        by_user, coverage = _score_lists(model, table, pairs, k, domain, by, like)
        if by_user.empty:
            coverage = np.nan
            where = "" if domain is None else f" in {domain!r}"
            warn(f"No test rating{where} is a like, so no list is scored. like= says what is one.")
        means = {**by_user[list(LIST_METRICS)].mean().to_dict(), "coverage": coverage}
        metrics |= {f"{name}@{k}": value for name, value in means.items()}
    return pd.Series(metrics, dtype=float)


def score_rows(model: RatingModel[Any], test: Any) -> pd.DataFrame:
    """Each test row's ``rating``, ``prediction`` and ``log_loss``."""
    table, pairs, ratings = _read(model, test)
    known = model._fitted.as_learned(pairs)
    losses = _log_losses(model._chances(known), _level_columns(model, pairs, ratings))
    columns = {"rating": ratings, "prediction": model._ratings(known), "log_loss": losses}
    return pd.DataFrame(columns, table.labels)


def calibration_table(model: RatingModel[Any], test: Any) -> pd.DataFrame:
    """For each level and tenth of predicted chance: ``rows``, ``predicted`` and ``observed``."""
    _, pairs, ratings = _read(model, test)
    chances = model._chances(model._fitted.as_learned(pairs))
    return _calibration(model.levels, chances, _level_columns(model, pairs, ratings))


def score_lists(
    model: RatingModel[Any],
    test: Any,
    *,
    k: int = 10,
    domain: str | None = None,
    by: Order = "relevance",
    like: float | None = None,
) -> pd.DataFrame:
    """The list metrics of each test user who has a like, known to the model or not.

    Each list is ranked over all the items that the user has not rated in training: those of
    ``domain``, or of the test rows' domain if they have only one.
    """
    table, pairs, _ = _read(model, test, domain)
    return _score_lists(model, table, pairs, k, domain, by, like)[0]


def _read(
    model: RatingModel[Any], test: Any, domain: str | None = None
) -> tuple[Table, Pairs, Doubles]:
    if not isinstance(model, RatingModel):
        raise UnsupportedError(f"{type(model).__name__} is not one of xdcf's models of ratings.")
    index, table = model._fitted.index, read_table(test)
    assert table.rating is not None
    if len(table) == 0:
        raise DataError("The test set has no rows.")
    pairs = index.encode(table, NO_DOMAIN if domain is None else index.domain_code(domain))
    index.require_on_scale(table.rating, pairs.domain, "The test set")
    return table, pairs, table.rating


def _level_columns(model: RatingModel[Any], pairs: Pairs, ratings: Doubles) -> Codes:
    """Each rating's place in ``model.levels``."""
    index = model._fitted.index
    levels = index.to_levels(index.to_stars(ratings, pairs.domain), pairs.domain)
    return index.level_columns[pairs.domain, levels]


def _log_losses(chances: Doubles, given: Codes) -> Doubles:
    return -np.log(np.maximum(chances[np.arange(len(given)), given], _LEAST_CHANCE))


def _calibration(levels: Doubles, chances: Doubles, given: Codes) -> pd.DataFrame:
    cells = np.minimum((chances * _BINS).astype(np.intp), _BINS - 1)
    cells += np.arange(len(levels)) * _BINS
    size = len(levels) * _BINS
    rows = np.bincount(cells.ravel(), minlength=size)
    predicted = np.bincount(cells.ravel(), chances.ravel(), size)
    observed = np.bincount(cells[np.arange(len(given)), given], minlength=size)
    used = np.flatnonzero(rows)
    return pd.DataFrame(
        {
            "level": levels[used // _BINS],
            "rows": rows[used],
            "predicted": predicted[used] / rows[used],
            "observed": observed[used] / rows[used],
        }
    )


def _score_lists(
    model: RatingModel[Any],
    table: Table,
    pairs: Pairs,
    k: int,
    domain: str | None,
    by: Order,
    like: float | None,
) -> tuple[pd.DataFrame, float]:
    index = model._fitted.index
    assert table.rating is not None
    code = NO_DOMAIN if domain is None else index.domain_code(domain)
    if domain is None and (pairs.domain == pairs.domain[0]).all():
        code = int(pairs.domain[0])
    liked: Mask = (pairs.domain == code) | (code == NO_DOMAIN)
    liked[liked.copy()] = index.is_like(table.rating[liked], pairs.domain[liked], like)

    # The test rows get codes of their own, so that unknown users and items stay apart.
    def own_codes(side: Entities, role: str) -> tuple[Entities, Codes]:
        column = getattr(table, role).take(liked)
        return Entities.encode(column, pairs.domain[liked], len(index.domains), side.shared)

    (users, user), (_, item) = own_codes(index.users, "user"), own_codes(index.items, "item")
    item = np.where(pairs.item[liked] >= 0, pairs.item[liked], len(index.items) + item)
    likes = Sparse.of_pairs(user, item, len(users), len(index.items) + len(item))
    asked = np.zeros(len(users), np.int32)
    asked[user] = pairs.user[liked]

    request = Request.of(model._fitted, k, None if code == NO_DOMAIN else index.domains[code])
    lists, _ = model._top_items(request, asked, by, like)
    values = _core.list_metrics(lists, likes.starts, likes.columns, k, model._threads)
    frame = pd.DataFrame(values, columns=list(LIST_METRICS))
    frame.insert(0, "user", users.ids().to_pandas())
    return frame, len(np.unique(lists[lists >= 0])) / max(request.candidates, 1)
