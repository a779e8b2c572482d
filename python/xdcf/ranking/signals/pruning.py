"""Keeping only each item's strongest links, from products of sparse matrices and over shards."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Final

import numpy as np
import scipy

from xdcf.arrays import Array, starts_of
from xdcf.data.sparse import UNLIMITED, Sparse, TopEntries
from xdcf.ranking.shards import Shards

# A shard keeps this many times the links that will be kept, since their sums may change the order.
_SHARD_SURPLUS: Final = 3


class Pruning(TopEntries):
    """Also for tables that come in parts."""

    def of_sum(self, *tables: Sparse, threads: int) -> Sparse:
        """The strongest entries of the sum of tables whose columns have been weighted already."""
        starts = starts_of(np.concatenate([table.counts() for table in tables]))
        columns, values = (np.concatenate([x.arrays[at] for x in tables]) for at in (1, 2))
        stacked = self.table((starts, columns, values))
        # Row r of this matrix picks row r of every table.
        picks = np.arange(len(stacked), dtype=np.int32).reshape(len(tables), -1).T.ravel()
        adder = Sparse(np.arange(len(tables[0]) + 1) * len(tables), picks, len(stacked))
        plain = replace(self, column_weights=np.ones_like(self.column_weights), budget=UNLIMITED)
        return plain.of_product(adder, stacked, threads)

    def over_shards(
        self, shards: Shards[Any], threads: int, find: Callable[..., Sparse], *extra: object
    ) -> Sparse:
        """The sum of the tables that ``find(shard, pruning, *extra)`` gives."""
        if len(shards) == 1:
            return shards.total(find, self, *extra)
        wide = replace(self, most=self.most * _SHARD_SURPLUS)
        total = shards.total(find, wide, *extra, add=partial(wide.of_sum, threads=threads))
        return self.of_sum(total, threads=threads)


def strongest_links(similarities: Any, most: int = 100) -> Sparse:
    """A table for ``Links``: the largest positive entries of each row, but for the diagonal.

    Args:
        similarities: A matrix of items by items, dense or from SciPy.
        most: How many to keep in each row.
    """
    matrix = Sparse.from_scipy(scipy.sparse.csr_array(similarities).maximum(0))
    pruning = Pruning(np.ones(matrix.column_count, np.float32), most)
    return normalised(pruning.of_matrix(matrix, 1))


def normalised(table: Sparse, row_weights: Array | None = None) -> Sparse:
    """With each row multiplied by its weight, and all so that the mean link weighs about 1."""
    values = table.arrays[2]
    if row_weights is not None:
        values = values * np.repeat(row_weights, table.counts())
    sample = values[:: len(values) // 20_000 + 1]
    return replace(table, values=values / np.float32(sample.mean() if len(sample) else 1))
