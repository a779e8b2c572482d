"""The one sparse matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Floats, Mask, Offsets, owners, runs


@dataclass(frozen=True)
class Sparse:
    """Compressed rows, each with its columns in rising order."""

    starts: Offsets
    columns: Codes
    column_count: int

    @classmethod
    def of_pairs(cls, rows: Codes, columns: Codes, row_count: int, column_count: int) -> Self:
        """The distinct pairs among these."""
        starts, order = _core.sort_pairs(rows, columns, row_count, 1)
        return cls(starts, columns[order], column_count).distinct()

    def distinct(self) -> Self:
        first = np.ones(len(self.columns) + 1, bool)
        first[1:-1] = self.columns[1:] != self.columns[:-1]
        first[self.starts] = True
        return self if first.all() else self.take(first[:-1])

    def take(self, keep: Mask) -> Self:
        starts = np.searchsorted(np.flatnonzero(keep), self.starts)
        return type(self)(starts, self.columns[keep], self.column_count)

    def rows(self, codes: Array) -> Self:
        """These rows, in this order. An unknown one is empty."""
        starts, places = runs(self.starts, codes)
        return type(self)(starts, self.columns[places], self.column_count)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def counts(self) -> Offsets:
        return np.diff(self.starts)

    def transposed(self, threads: int) -> Self:
        rows = owners(self.starts)
        starts, order = _core.sort_pairs(self.columns, rows, self.column_count, threads)
        return type(self)(starts, rows[order], len(self))

    def times(self, values: Floats, threads: int) -> Floats:
        return _core.sum_rows(self.starts, self.columns, values, threads)
