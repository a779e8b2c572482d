"""Pairs that are rated more than once."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from xdcf import _core
from xdcf.arrays import Doubles, Offsets
from xdcf.data.table import Table
from xdcf.runtime import thread_count

Duplicates: TypeAlias = Literal["last", "first", "mean", "raise"]


@dataclass(frozen=True)
class Repeats:
    """The rows of each repeated pair, together and in their order."""

    rows: Offsets
    starts: Offsets
    sizes: Offsets

    def extreme(self, timestamp: Doubles | None, latest: bool) -> Offsets:
        """Each pair's latest or earliest row: by timestamp, then by position."""
        pick = np.maximum if latest else np.minimum
        rows = self.rows
        if timestamp is not None:
            times = np.nan_to_num(timestamp[rows], nan=-np.inf)
            best = times == pick.reduceat(times, self.starts).repeat(self.sizes)
            rows = np.where(best, rows, -1 if latest else len(timestamp))
        return pick.reduceat(rows, self.starts)

    def means(self, rating: Doubles) -> Doubles:
        return np.add.reduceat(rating[self.rows], self.starts) / self.sizes


def find_repeats(table: Table) -> Repeats | None:
    """Whatever the domains share, a pair is a user's and an item's ID in one domain."""
    keys, threads = [table.user.codes, table.item.codes], thread_count()
    rows = np.flatnonzero(_core.mark_possible_repeats(keys[0], keys[1], threads))
    if table.domain is not None:
        keys.append(table.domain.codes)
        rows = rows[keys[2][rows].astype(np.int16).argsort(kind="stable")]
    columns = [key.take(rows) for key in keys]
    order = _core.sort_pairs(columns[0], columns[1], len(table.user.names), threads)[1]
    again = np.zeros(len(rows) + 1, bool)
    again[1:-1] = np.logical_and.reduce([np.diff(column.take(order)) == 0 for column in columns])
    if not again.any():
        return None
    involved = again[:-1] | again[1:]
    rows, starts = rows[order[involved]], np.flatnonzero(~again[:-1][involved])
    return Repeats(rows, starts, np.diff(starts, append=len(rows)))
