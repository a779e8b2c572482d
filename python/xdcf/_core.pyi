"""The C++ core. The header of the same name in ``cpp/core`` describes each kernel."""

import numpy as np
from numpy.typing import NDArray

from xdcf.arrays import Codes, Doubles, Floats, Offsets

available: list[str]
isa: str
openmp: bool

# bindings/data.cpp
def sort_pairs(
    major: Codes, minor: Codes, major_count: int, threads: int, /
) -> tuple[Offsets, NDArray[np.uint32]]: ...
def update_offsets(
    starts: Offsets,
    items: Codes,
    values: Floats,
    user_shrink: float,
    item_shrink: float,
    user_offsets: Floats,
    item_offsets: Floats,
    threads: int,
    /,
) -> None: ...
def rating_errors(
    predicted: Doubles, observed: Doubles, threads: int, /
) -> tuple[float, float]: ...

# bindings/ranking.cpp
def top_k(scores: Floats, k: int, threads: int, /) -> tuple[Codes, Floats]: ...
def list_metrics(lists: Codes, starts: Offsets, items: Codes, threads: int, /) -> Doubles: ...
