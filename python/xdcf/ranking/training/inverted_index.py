"""The cells of an inverted index, by which the core finds the items nearest a user's vector."""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Codes, Floats, padded, unit_rows
from xdcf.ranking.parts import Embeddings
from xdcf.ranking.scorer import DEPTH
from xdcf.ranking.signals import SignalData

# So few items are all in the pool anyway, as its most popular.
_FEWEST_ITEMS: Final = 12 * DEPTH
_SAMPLED_A_CELL: Final = 24
_ROUNDS: Final = 2
_BLOCK_ROWS: Final = 2048


def indexed(embeddings: Embeddings, data: SignalData) -> Embeddings:
    """With a cell for each item that the embeddings can bring, by spherical k-means."""
    has_vector = data.members & embeddings.items[:, :8].any(axis=1)
    if embeddings.space is not None:
        has_vector &= data.item_users == 0
    count = np.count_nonzero(has_vector)
    # A domain's own factors would bring much the same candidates as the joint ones.
    if not count or embeddings.blocks or np.count_nonzero(data.members) <= _FEWEST_ITEMS:
        return replace(embeddings, cells=None)

    vectors, cell_count = embeddings.items[has_vector, : _core.SKETCH_RANK], padded(int(count**0.5))
    order = np.random.default_rng([data.seed, 7]).permutation(count)
    sample = unit_rows(vectors[order[: _SAMPLED_A_CELL * cell_count]])
    centroids = np.resize(sample, (cell_count, sample.shape[1]))
    for _ in range(_ROUNDS):
        sums = np.zeros_like(centroids)
        np.add.at(sums, _nearest(sample, centroids, data.threads), sample)
        centroids = unit_rows(sums)
    cells = np.full(len(has_vector), -1, np.int32)
    cells[has_vector] = _nearest(vectors, centroids, data.threads)
    return replace(embeddings, cells=cells)


def _nearest(vectors: Floats, centroids: Floats, threads: int) -> Codes:
    blocks = np.array_split(vectors, len(vectors) // _BLOCK_ROWS + 1)
    return np.concatenate([_core.product(x, centroids.T, threads).argmax(axis=1) for x in blocks])
