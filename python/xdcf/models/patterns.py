"""Who rated what, as a sparse matrix of ones, and its leading singular vectors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Floats, Mask, Offsets, owners, padded, runs


@dataclass(frozen=True)
class Pattern:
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


def singular_vectors(
    by_row: Pattern, by_column: Pattern, rank: int, power: float, seed: int, threads: int
) -> tuple[Floats, Floats]:
    """Embeddings of the rows and of the columns, by randomised subspace iteration.

    They are the leading singular vectors of the matrix with each entry divided by (its row's count
    × its column's count) ** power, and are themselves divided by their own count ** power.
    """
    left, right = (
        (np.maximum(side.counts(), 1) ** -power).astype(np.float32)[:, None]
        for side in (by_row, by_column)
    )
    rows = np.random.default_rng(seed).random((len(by_row), padded(rank)), np.float32) - 0.5
    for _ in range(2):
        columns = by_column.times(rows * left, threads)
        columns *= right * right
        rows = by_row.times(columns, threads)
        rows *= left
        rows = _core.product(rows, _whitening(rows, threads)[0], threads)
    rows *= left
    columns = by_column.times(rows, threads)
    columns *= right
    whitening, rotation = _whitening(columns, threads)
    return _core.product(rows, rotation, threads), _core.product(
        columns, whitening, threads
    ) * right


def _whitening(values: Floats, threads: int) -> tuple[Floats, Floats]:
    """What makes the columns orthonormal, strongest first, and its rotation alone."""
    strengths, rotation = np.linalg.eigh(_core.cross_product(values, values, threads))
    strengths, rotation = strengths[::-1], rotation[:, ::-1]
    real = strengths > 1e-7 * strengths[0]  # a small matrix has fewer directions than asked for
    whitening = rotation * real / np.sqrt(np.maximum(strengths, 1e-30))
    return whitening.astype(np.float32), (rotation * real).astype(np.float32)
