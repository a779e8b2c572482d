"""Passes over large arrays, on all cores and in pieces that fit in a core's cache."""

from collections.abc import Callable
from functools import partial
from typing import Final, TypeVar

import numpy as np
import pyarrow as pa

from xdcf.arrays import Array, starts_of
from xdcf.runtime import thread_map

_Result = TypeVar("_Result")

_PIECE_BYTES: Final = 1 << 19  # compressed arrays in files depend on it
_RUN: Final = 8  # pieces in a row for one thread, so that two seldom wait for one huge page


def by_pieces(work: Callable[[slice], _Result], length: int, itemsize: int) -> list[_Result]:
    """What ``work`` gives for each piece of so many elements, in order."""
    step = _PIECE_BYTES // itemsize
    pieces = [slice(start, start + step) for start in range(0, length, step)]

    def run(first: int) -> list[_Result]:
        return [work(piece) for piece in pieces[first : first + _RUN]]

    runs = [partial(run, first) for first in range(0, len(pieces), _RUN)]
    return [result for results in thread_map(runs, length) for result in results]


def extremes(array: Array) -> Array:
    """Values among which are its least and its greatest, and NaN if it has any."""
    flat = array.reshape(-1)
    return np.ravel(by_pieces(lambda x: (flat[x].min(), flat[x].max()), flat.size, flat.itemsize))


def converted(array: Array, dtype: str) -> Array:
    """As ``astype``, but long runs of zeros, such as the only domain, take no memory."""
    flat, result = array.reshape(-1), np.zeros(array.size, dtype)

    def convert(piece: slice) -> None:
        if flat[piece.start] or flat[piece].any():
            result[piece] = flat[piece]

    by_pieces(convert, result.size, result.itemsize)
    return result.reshape(array.shape)


def deflated(array: Array) -> tuple[Array, Array]:
    """A Zstandard frame for each piece, and where each starts.

    A frame has its elements' first bytes, then their second ones, and so on, since those are alike.
    """
    table = _bytes_of(array)
    frames = by_pieces(lambda x: pa.compress(table[x].T.copy(), "zstd", True), *table.shape)
    return np.frombuffer(b"".join(frames), np.uint8), starts_of(np.array([*map(len, frames)]))


def inflate(frames: Array, starts: Array, array: Array) -> None:
    """Fill ``array`` from what ``deflated`` gave."""
    table = _bytes_of(array)

    def fill(piece: slice) -> None:
        at, rows = piece.start * array.itemsize // _PIECE_BYTES, table[piece]
        planes = pa.decompress(frames[starts[at] : starts[at + 1]], rows.size, "zstd")
        for column, plane in zip(
            rows.T, np.frombuffer(planes, "u1").reshape(-1, len(rows)), strict=True
        ):
            column[:] = plane

    by_pieces(fill, *table.shape)


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1, 1).view(np.uint8)
