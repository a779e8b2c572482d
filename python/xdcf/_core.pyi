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
def rating_errors(
    predicted: Doubles, observed: Doubles, threads: int, /
) -> tuple[float, float]: ...

# bindings/psychometric.cpp
class BlockGrid:
    def __init__(
        self,
        starts: Offsets,
        items: Codes,
        values: Floats,
        item_count: int,
        side: int,
        threads: int,
        /,
    ) -> None: ...
    def ratings(self) -> list[tuple[int, int, float]]: ...

def psychometric_epoch(
    model: object,
    rates: object,
    user_factors: Floats,
    item_factors: Floats,
    grid: BlockGrid,
    seed: int,
    number: int,
    threads: int,
    /,
) -> float: ...
def psychometric_fit_rows(
    model: object,
    rows_are_users: bool,
    rows: Floats,
    factors: Floats,
    starts: Offsets,
    others: Codes,
    values: Floats,
    rates: object,
    epochs: int,
    decay: float,
    seed: int,
    threads: int,
    /,
) -> None: ...
def psychometric_score(
    model: object,
    most_probable: bool,
    resting_user: Floats,
    resting_item: Floats,
    users: Codes,
    items: Codes,
    threads: int,
    /,
) -> Floats: ...

# bindings/ranking.cpp
def top_k(scores: Floats, k: int, threads: int, /) -> tuple[Codes, Floats]: ...
def list_metrics(
    lists: Codes, starts: Offsets, items: Codes, k: int, threads: int, /
) -> Doubles: ...
