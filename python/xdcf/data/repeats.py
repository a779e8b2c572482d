"""Pairs that are rated more than once."""

from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Doubles, Mask
from xdcf.data.ratings import Ratings
from xdcf.runtime import thread_count

Duplicates: TypeAlias = Literal["last", "first", "mean", "raise"]

_BLOCK: Final = 1 << 18


@dataclass(frozen=True)
class Repeats:
    """The rows of each repeated pair, together, from its earliest rating to its latest."""

    rows: Array
    first: Mask  # whether each is the first of its pair

    @property
    def last(self) -> Mask:
        return np.append(self.first[1:], True)

    def means(self, rating: Doubles) -> Doubles:
        starts = np.flatnonzero(self.first)
        return np.add.reduceat(rating[self.rows], starts) / np.diff(starts, append=len(self.rows))


def find_repeats(ratings: Ratings) -> Repeats | None:
    user, item = ratings.user, ratings.item
    starts, order = _core.sort_pairs(user, item, len(ratings.index.users), thread_count())
    again = np.zeros(len(order) + 1, bool)
    for start in range(1, len(order), _BLOCK):
        items = item.take(order[start - 1 : start + _BLOCK])
        again[start : start + len(items) - 1] = items[1:] == items[:-1]
    again[starts] = False
    involved = np.flatnonzero(again[:-1] | again[1:])
    rows, pair = order[involved], np.cumsum(~again[involved])
    del order

    # A user who is shared may rate a shared item once in each domain.
    keys: list[Array] = [ratings.domain[rows], pair]
    if ratings.timestamp is not None:
        keys.insert(0, np.nan_to_num(ratings.timestamp[rows], nan=-np.inf))
    by_time = np.lexsort(keys)
    rows, pair = rows[by_time], pair[by_time]
    first = np.ones(len(rows), bool)
    first[1:] = (np.diff(pair) != 0) | (np.diff(ratings.domain[rows]) != 0)
    return None if first.all() else Repeats(rows, first)
