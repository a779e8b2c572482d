"""Rows that have the same user and item, in one data set or in two."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from xdcf import _core
from xdcf.arrays import Doubles, Mask, Offsets
from xdcf.data.index import Pairs
from xdcf.runtime import thread_count


@dataclass(frozen=True)
class Repeats:
    """The rows of each repeated pair, together and in their order."""

    rows: Offsets
    starts: Offsets
    sizes: Offsets

    @property
    def count(self) -> int:
        """How many rows repeat an earlier one."""
        return len(self.rows) - len(self.starts)

    def kept(self, row_count: int, timestamp: Doubles | None, latest: bool = True) -> Mask:
        """All rows, but of each pair only the latest or earliest: by time, then by position."""
        pick, rows = np.maximum if latest else np.minimum, self.rows
        if timestamp is not None:
            times = np.nan_to_num(timestamp[rows], nan=-np.inf)
            best = times == pick.reduceat(times, self.starts).repeat(self.sizes)
            rows = np.where(best, rows, -1 if latest else row_count)
        keep = np.ones(row_count, bool)
        keep[self.rows], keep[pick.reduceat(rows, self.starts)] = False, True
        return keep

    def averaged(self, rating: Doubles) -> Doubles:
        """The ratings, with the mean of its pair on each repeated row."""
        means, rating = np.add.reduceat(rating[self.rows], self.starts) / self.sizes, rating.copy()
        rating[self.rows] = means.repeat(self.sizes)
        return rating


def find_repeats(pairs: Pairs) -> Repeats:
    """The rows that share a user, an item and a domain. A guest's row repeats nothing."""
    threads = thread_count()
    # A Bloom filter spares most rows the sort.
    suspect = _core.mark_possible_repeats(pairs.user, pairs.item, threads)
    rows = np.flatnonzero(suspect & (pairs.user >= 0) & (pairs.item >= 0))
    rows = rows[pairs.domain[rows].argsort(kind="stable")]
    user = pairs.user[rows]
    rows = rows[_core.sort_pairs(user, pairs.item[rows], user.max(initial=0) + 1, threads)[1]]
    # Each pair's rows now stand together.
    same_as_before = np.zeros(len(rows) + 1, bool)
    same_as_before[1:-1] = np.all([np.diff(codes[rows]) == 0 for codes in pairs], axis=0)
    is_first, has_next = ~same_as_before[:-1], same_as_before[1:]
    repeated = ~is_first | has_next
    rows, starts = rows[repeated], np.flatnonzero(is_first[repeated])
    return Repeats(rows, starts, np.diff(starts, append=len(rows)))


def pair_keys(pairs: Pairs, domain_count: int = 1) -> Offsets:
    """One number for each row's user and item; negative where either is unknown.

    With a ``domain_count``, the same two in different domains have different numbers.
    """
    item = pairs.item.astype(np.int64)
    if domain_count > 1:
        item = item * domain_count + pairs.domain
    return pairs.user.astype(np.int64) << 32 | item


def among(pairs: Pairs, others: Pairs, domain_count: int = 1) -> Mask:
    """Whether each row's user and item, both known, share a row of ``others``."""
    # pandas does the matching: NumPy would sort both, and Arrow is slower.
    keys, other_keys = (pd.Index(pair_keys(x, domain_count), copy=False) for x in (pairs, others))
    if len(other_keys) > len(keys):  # only the fewer are put into a hash table
        other_keys = other_keys[other_keys.isin(keys)]
    return keys.isin(other_keys) & (keys >= 0)


def among_at(pairs: Pairs, times: Doubles, others: Pairs, other_times: Doubles) -> Mask:
    """Whether each row's user, item and time share a row of ``others``."""
    alike = among(others, pairs)
    events = pd.MultiIndex.from_arrays([pair_keys(others.take(alike)), other_times[alike]])
    return pd.MultiIndex.from_arrays([pair_keys(pairs), times]).isin(events)
