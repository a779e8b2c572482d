"""Scoring the caller's own model, which knows only DataFrames."""

from typing import Any

import numpy as np
import pandas as pd

from xdcf import _core
from xdcf.arrays import Doubles
from xdcf.data.ratings import Ratings
from xdcf.data.reading.api import read_table
from xdcf.data.sparse import Sparse
from xdcf.errors import DataError
from xdcf.evaluation.scoring import LIST_METRICS


def predictions(model: Any, test: Ratings) -> Doubles:
    """``model.predict`` of the test pairs, which it sees without their ratings and reviews."""
    pairs = test.to_pandas().drop(columns=["rating", "review"], errors="ignore")
    answer, what = model.predict(pairs.copy()), f"{type(model).__name__}.predict"
    if isinstance(answer, pd.Series) and answer.index.sort_values().equals(pairs.index):
        answer = answer.sort_index()
    try:
        predicted = np.asarray(answer, np.float64).reshape(len(pairs))
    except (TypeError, ValueError):
        raise DataError(
            f"{what} must give one number for each of its {len(pairs):,} pairs."
        ) from None
    if missing := np.count_nonzero(~np.isfinite(predicted)):
        raise DataError(
            f"{what} gave no number for {missing:,} pairs. Every test row is scored, so it must "
            "answer for users and items that it has not seen, with the mean rating for instance."
        )
    return predicted


def score_lists(model: Any, likes: Ratings, k: int) -> pd.DataFrame:
    """The list metrics of ``model.recommend(users, k=)``, for each user of ``likes`` in order.

    If the ratings name domains and the likes lie in one, it is also given ``domain=``.
    """
    index, used = likes.index, np.unique(likes.domain)
    options = {"domain": index.domains[used[0]]} if index.has_domains and len(used) == 1 else {}
    answer = model.recommend(index.users.ids().unique().to_pylist(), k=k, **options)
    if not (isinstance(answer, pd.DataFrame) and {"user", "item"} <= set(answer)):
        raise DataError(
            f"{type(model).__name__}.recommend must give a DataFrame of user and item, best first."
        )
    answer = answer.filter(["user", "item", "domain"]).assign(**options).drop_duplicates()
    answer = answer.reset_index(drop=True)
    pairs, rank = index.encode(read_table(answer, rated=False)), answer.groupby("user").cumcount()
    kept = (pairs.user >= 0) & (rank < k)
    lists = np.full((len(index.users), min(k, len(answer))), -1, np.int32)
    lists[pairs.user[kept], rank[kept]] = pairs.item[kept]
    liked = Sparse.of_pairs(likes.user, likes.item, len(index.users), len(index.items))
    values = _core.list_metrics(lists, liked.starts, liked.columns, k, 1)
    return pd.DataFrame(values, columns=list(LIST_METRICS))
