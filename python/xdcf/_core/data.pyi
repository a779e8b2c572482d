import numpy as np
from numpy.typing import NDArray

from xdcf.arrays import Codes, Doubles, Floats, Offsets

_Bytes = NDArray[np.uint8]

def sort_pairs(
    major: Codes, minor: Codes, major_count: int, threads: int, /
) -> tuple[Offsets, NDArray[np.uint32]]: ...
def count_codes(codes: Codes, size: int, /) -> Offsets: ...
def renumber(codes: Codes, new_codes: Codes, /) -> Codes: ...
def find_texts(
    starts: Offsets, utf8: _Bytes, wanted_starts: Offsets, wanted_utf8: _Bytes, /
) -> Codes: ...
def fit_offsets(
    starts: Offsets,
    items: Codes,
    values: Floats,
    user_shrink: float,
    item_shrink: float,
    rounds: int,
    user_offsets: Floats,
    item_offsets: Floats,
    threads: int,
    /,
) -> tuple[float, float]: ...
def mark_possible_repeats(user: Codes, item: Codes, threads: int, /) -> NDArray[np.bool_]: ...

class IdCoder:
    def encode(self, starts: Offsets, text: _Bytes, /) -> Codes: ...
    def names(self) -> tuple[Offsets, bytes]: ...

def product(a: Floats, b: Floats, threads: int, /) -> Floats: ...
def cross_product(a: Floats, b: Floats, threads: int, /) -> Doubles: ...
def sum_rows(
    starts: Offsets, columns: Codes, b: Floats, threads: int, weights: Floats | None = None, /
) -> Floats: ...
