"""The sparse matrix that the classical kernels read, by rows or by columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xdcf import _core
from xdcf.arrays import Codes, Floats, Offsets, owners


class Valued(NamedTuple):
    """Compressed rows, each sorted by column."""

    starts: Offsets
    columns: Codes
    values: Floats

    def transposed(self, column_count: int, threads: int) -> tuple["Valued", NDArray[np.uint32]]:
        """The same matrix by columns, and where each of its entries stood."""
        rows = owners(self.starts)
        starts, order = _core.sort_pairs(self.columns, rows, column_count, threads)
        return Valued(starts, rows[order], self.values[order]), order


def group_means(group: Codes | Offsets, values: Floats, count: int, shrink: float) -> Floats:
    """Each group's sum over (its size + shrink), which is 0 for an empty group."""
    sizes = np.bincount(group, minlength=count) + shrink
    return (np.bincount(group, values, count) / np.where(sizes > 0, sizes, 1)).astype(np.float32)
