"""The leading singular vectors of who rated what."""

import numpy as np

from xdcf import _core
from xdcf.arrays import Floats, padded
from xdcf.data.sparse import Sparse


def singular_vectors(
    by_row: Sparse,
    by_column: Sparse,
    rank: int,
    power: float,
    seed: int,
    threads: int,
    iterations: int = 2,
) -> tuple[Floats, Floats]:
    """Embeddings of the rows and of the columns, by randomised subspace iteration.

    They are the leading singular vectors of the matrix with each entry divided by (its row's count
    × its column's count) ** power, and are themselves divided by their own count ** power.
    """
    left, right = (
        (np.maximum(each.counts(), 1) ** -power).astype(np.float32)[:, None]
        for each in (by_row, by_column)
    )
    rows = np.random.default_rng(seed).random((len(by_row), padded(rank)), np.float32) - 0.5
    for _ in range(iterations):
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
