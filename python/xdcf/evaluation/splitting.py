"""From the ``split=`` and ``test=`` arguments to splits."""

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

import numpy as np
import pyarrow as pa

from xdcf.data import split
from xdcf.data.ids import IdColumn, concatenate
from xdcf.data.ratings import Ratings
from xdcf.data.reading.api import read_table
from xdcf.data.split import Split
from xdcf.data.table import Table
from xdcf.errors import DataError, SettingError, warn
from xdcf.models.settings import Rule

# The name of a function of ``xdcf.split``, or a function of (ratings, seed) that calls one.
Way: TypeAlias = str | Callable[[Ratings, int], Split | Sequence[Split]]

WAYS: Final = ("kfold", "random", "last", "at_time", "given", "new_users", "new_items")


def splits_by(way: Way, ratings: Ratings, folds: int, domain: str | None, seed: int) -> list[Split]:
    if isinstance(way, Split):
        raise SettingError(
            "For a split that is already made, pass its parts: train, and test=test."
        )
    if callable(way) and getattr(way, "__module__", "") == split.__name__:
        way = getattr(way, "__name__", way)
    if callable(way):
        made = way(ratings, seed)
        found = list(made) if isinstance(made, list | tuple) else [made]
        if not (found and all(isinstance(s, Split) and s.ratings is ratings for s in found)):
            raise SettingError(
                "A function given as split= must return what xdcf.split makes of its ratings, as "
                "in: lambda ratings, seed: xdcf.split.given(ratings, 10, seed=seed)."
            )
        return found  # type: ignore[return-value]
    Rule(choices=WAYS).check("split", way)
    if way == "kfold":
        return split.kfold(ratings, folds, domain=domain, seed=seed)
    if way == "at_time":
        return [split.at_time(ratings, domain=domain)]
    return [getattr(split, way)(ratings, domain=domain, seed=seed)]


def joined(train: Ratings, test: Any, domain: str | None) -> Split:
    """Training ratings and a test set, every row of which is kept, as one split."""
    index, first, second = train.index, train.to_table(), read_table(test)
    assert second.rating is not None
    placed = index.encode(second).domain
    index.require_on_scale(second.rating, placed, "The test set")
    domains = np.concatenate([train.domain, placed])
    review, timestamp = first.review, first.timestamp
    if review is not None:
        review = pa.concat_arrays([review, pa.nulls(len(second), review.type)])
    if timestamp is not None:
        later = np.full(len(second), np.nan) if second.timestamp is None else second.timestamp
        timestamp = np.concatenate([timestamp, later])
    table = Table(
        concatenate([first.user, second.user]),
        concatenate([first.item, second.item]),
        IdColumn(pa.array(index.domains, pa.large_string()), domains.astype(np.int32)),
        np.concatenate([train.rating, second.rating]),
        timestamp,
        review,
    )
    both = Ratings.from_table(table, train.scales, index.shared)
    in_train = np.arange(len(both)) < len(train)
    in_test = ~in_train if domain is None else ~in_train & (domains == index.domain_code(domain))
    if not in_test.any():
        raise DataError("The test set has no ratings to score.")
    pair = (both.user.astype(np.int64) * len(both.index.items) + both.item) * len(index.domains)
    pair += domains
    if repeated := np.isin(pair[in_test], pair[in_train]).sum():
        warn(
            f"{repeated:,} test pairs are also in the training ratings, which flatters each model."
        )
    return Split(both, in_train, in_test)
