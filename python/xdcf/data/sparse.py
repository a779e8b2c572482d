"""The one sparse matrix, and the largest entries of its products."""

from dataclasses import dataclass, replace
from typing import Any, Final, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from xdcf import _core
from xdcf.arrays import Array, Codes, Domains, Floats, Mask, Offsets, owners, runs, starts_of

UNLIMITED: Final = 2**40


@dataclass(frozen=True)
class Sparse:
    """Compressed rows: row ``r`` has the entries from ``starts[r]`` up to ``starts[r + 1]``."""

    starts: Offsets
    columns: Codes
    column_count: int
    values: Floats | None = None  # None means that every entry is 1

    @classmethod
    def of_pairs(cls, rows: Codes, columns: Codes, row_count: int, column_count: int) -> Self:
        """The distinct pairs among these, each row's columns in rising order."""
        starts, order = _core.sort_pairs(rows, columns, row_count, 1)
        return cls(starts, columns[order], column_count).distinct()

    @classmethod
    def of_lists(cls, lists: Codes, column_count: int) -> Self:
        """The codes in each row of a matrix, without the -1 that pads it."""
        filled = lists >= 0
        return cls(starts_of(filled.sum(axis=1)), lists[filled], column_count)

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        """Any SciPy matrix, each row's columns in rising order."""
        rows = matrix.tocsr().sorted_indices()
        starts, columns = rows.indptr.astype(np.int64), rows.indices.astype(np.int32)
        return cls(starts, columns, int(rows.shape[1]), rows.data.astype(np.float32))

    def to_scipy(self) -> Any:
        """A ``csr_array`` of the same entries."""
        return scipy.sparse.csr_array(self.arrays[::-1], (len(self), self.column_count))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def arrays(self) -> tuple[Offsets, Codes, Floats]:
        """The starts, columns and values, as the core takes them."""
        values = np.ones(len(self.columns), np.float32) if self.values is None else self.values
        return self.starts, self.columns, values

    def counts(self) -> Offsets:
        """How many entries each row has."""
        return np.diff(self.starts)

    def holds(self, rows: Array, columns: Array) -> Mask:
        """Whether each of these cells is an entry. A row's columns may be in any order."""
        return self.places(rows, columns) >= 0

    def places(self, rows: Array, columns: Array) -> Codes:
        """Which entry each of these cells is, or -1."""
        return find_cells(rows, columns, among=(owners(self.starts), self.columns))

    def union(self, other: Self) -> Self:
        """The cells that are in either, as ``sorted`` gives them."""
        rows = np.append(owners(self.starts), owners(other.starts))
        width = max(self.column_count, other.column_count)
        return self.of_pairs(rows, np.append(self.columns, other.columns), len(self), width)

    def sorted(self) -> Self:
        """Each row's distinct columns, in rising order and without values."""
        return self.of_pairs(owners(self.starts), self.columns, len(self), self.column_count)

    def distinct(self) -> Self:
        """Without the repeats of a column, in rows whose columns are sorted."""
        first = np.ones(len(self.columns) + 1, bool)
        first[1:-1] = self.columns[1:] != self.columns[:-1]
        first[self.starts] = True
        return self if first.all() else self.take(first[:-1])

    def take(self, keep: Mask) -> Self:
        """The same rows, with only these entries."""
        kept = np.flatnonzero(keep)
        return self._pick(np.searchsorted(kept, self.starts), kept)

    def rows(self, codes: Array) -> Self:
        """These rows, in this order. An unknown one is empty."""
        return self._pick(*runs(self.starts, codes))

    def transposed(self, threads: int) -> Self:
        """The same matrix by columns."""
        old = self.starts, self.columns, self.column_count
        given = np.zeros(0, np.float32) if self.values is None else self.values
        starts, rows, values = _core.transpose(*old, given, threads)
        return type(self)(starts, rows, len(self), None if self.values is None else values)

    def times(self, dense: Floats, threads: int) -> Floats:
        """The product with a dense matrix, whose width must be a multiple of 8."""
        return _core.sum_rows(self.starts, self.columns, dense, threads, self.values)

    def heaviest(self, column_weights: Array, most: Array | int, threads: int) -> "Sparse":
        """The ``most`` entries of each row that are largest when weighted, largest first."""
        top = TopEntries(column_weights.astype(np.float32), most, square=False)
        return top.of_matrix(self, threads)

    def _pick(self, starts: Offsets, entries: Array) -> Self:
        values = None if self.values is None else self.values[entries]
        return type(self)(starts, self.columns[entries], self.column_count, values)


@dataclass(frozen=True)
class TopEntries:
    """Which entries of each row to keep: the ``Pruning`` of links.hpp."""

    column_weights: Array  # of float32
    most: Array | int  # for each row, or for all
    budget: int = UNLIMITED
    domains: Domains | None = None
    square: bool = True

    def of_product(self, left: Sparse, right: Sparse, threads: int) -> Sparse:
        """The strongest entries in each row of ``left @ right``."""
        by_row = replace(self, most=np.full(len(left), self.most, np.int32))
        return self.table(_core.top_products(left, right, by_row, threads))

    def of_matrix(self, matrix: Sparse, threads: int) -> Sparse:
        rows = np.arange(len(matrix) + 1)
        identity = Sparse(rows, rows[:-1].astype(np.int32), len(matrix))
        return self.of_product(identity, matrix, threads)

    def table(self, arrays: tuple[Array, Array, Array]) -> Sparse:
        starts, columns, values = arrays
        return Sparse(starts, columns, len(self.column_weights), values)


def find_cells(rows: Array, columns: Array, among: tuple[Array, Array]) -> Codes:
    """Where each cell first stands ``among`` other rows and columns, or -1."""
    sought, keys = (row.astype(np.int64) << 32 | column for row, column in [(rows, columns), among])
    places = pc.index_in(sought.ravel(), pa.array(keys)).fill_null(-1)
    return places.to_numpy().reshape(sought.shape)
