"""The kinds of array that pass between the layers, and the two ways to index them."""

from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from xdcf import _core

Codes: TypeAlias = NDArray[np.int32]
Domains: TypeAlias = NDArray[np.int16]
Levels: TypeAlias = NDArray[np.uint8]
Offsets: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]

_Scalar = TypeVar("_Scalar", bound=np.generic)

UNKNOWN = -1


def lookup(table: NDArray[_Scalar], codes: Array, default: Any = 0) -> NDArray[_Scalar]:
    """The rows of ``table`` at ``codes``, with ``default`` where a code is unknown."""
    if len(table) == 0:
        table = np.full((1, *table.shape[1:]), default, table.dtype)
    found = table.take(codes, axis=0, mode="clip")
    found[codes < 0] = default
    return found


def runs(starts: Offsets, rows: Array) -> tuple[Offsets, Offsets]:
    """Pick rows of a compressed-row matrix: their new starts, and the places of their entries.

    An unknown row is empty.
    """
    if len(rows) == 1:  # a service's usual call
        begin, end = starts[rows[0] : rows[0] + 2].tolist() if rows[0] >= 0 else (0, 0)
        return np.array([0, end - begin], np.int64), np.arange(begin, end, dtype=np.int64)
    return between(lookup(starts, rows), lookup(starts[1:], rows))


def between(begins: Array, ends: Array) -> tuple[Offsets, Offsets]:
    """As ``runs``, for the places from each of ``begins`` up to its end."""
    picked = starts_of(counts := ends - begins)
    return picked, np.repeat(begins - picked[:-1], counts) + np.arange(picked[-1])


def starts_of(counts: Array) -> Offsets:
    """Where each run begins, for runs of these lengths laid end to end, and where the last ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def owners(starts: Offsets) -> Codes:
    """The row of each entry of a compressed-row matrix."""
    return np.arange(len(starts) - 1, dtype=np.int32).repeat(starts[1:] - starts[:-1])


def places_within(numbers: Array) -> Codes:
    """For each of these sorted codes, how many equal ones come before it."""
    firsts = starts_of(np.bincount(numbers)).astype(np.int32)
    return np.arange(len(numbers), dtype=np.int32) - firsts[numbers]


def aligned_zeros(rows: int, columns: int) -> Floats:
    """A matrix that starts on a cache line, so that a row of 16 fills exactly one."""
    block = np.zeros(rows * columns + 16, np.float32)
    skip = -block.ctypes.data % 64 // 4
    return block[skip : skip + rows * columns].reshape(rows, columns)


def counts_of(codes: Array, size: int) -> Offsets:
    """How often each code appears. Unlike ``np.bincount``, it makes no 64-bit copy of the codes."""
    return _core.count_codes(codes, size)


def cross_counts(row: Array, column: Array, shape: tuple[int, int], weights: Any = None) -> Array:
    """A table of how often each pair of codes appears."""
    cells = row.astype(np.intp) * shape[1] + column
    return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)


def group_means(group: Array, values: Floats, count: int, shrink: float) -> Floats:
    """Each group's sum over (its size + shrink), which is 0 for an empty group."""
    sizes = np.bincount(group, minlength=count) + shrink
    return (np.bincount(group, values, count) / np.where(sizes > 0, sizes, 1)).astype(np.float32)


def unit_rows(vectors: Floats) -> Floats:
    """Each row at length 1. A row of zeros stays as it is."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-30))


def padded(width: int) -> int:
    """The next multiple of 8, which is how wide the core's dense kernels want their rows."""
    return max(-(-width // 8) * 8, 8)


def zero_padded(values: Array, rows: int, columns: int) -> Floats:
    """A matrix in the top left corner of a larger one of zeros."""
    whole = np.zeros((rows, columns), np.float32)
    whole[: values.shape[0], : values.shape[1]] = values
    return whole
