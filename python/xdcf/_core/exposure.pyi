import numpy as np
from numpy.typing import NDArray

from xdcf.arrays import Codes, Domains, Floats, Offsets

class Ranker:
    def __init__(
        self,
        factors: Floats,
        groups: Domains,
        group_count: int,
        popularity: Floats,
        starts: Offsets,
        neighbours: Codes,
        weights: Floats,
        /,
    ) -> None: ...
    def top(
        self,
        asked: Codes,
        users: Floats,
        starts: Offsets,
        seen: Codes,
        allowed: NDArray[np.uint8],
        exclude_seen: bool,
        mixes: Floats,
        power: float,
        factors: Floats,
        grams: Floats,
        confidence: float,
        ridge: float,
        steps: int,
        k: int,
        threads: int,
        /,
    ) -> tuple[Codes, Floats]: ...

def solve_exposure(
    starts: Offsets,
    columns: Codes,
    group_starts: Offsets,
    groups: Codes,
    other: Floats,
    grams: Floats,
    confidence: float,
    ridge: float,
    steps: int,
    own: Floats,
    threads: int,
    /,
) -> None: ...
def find_neighbours(
    item_starts: Offsets,
    users: Codes,
    user_starts: Offsets,
    items: Codes,
    user_weights: Floats,
    item_weights: Floats,
    budget: int,
    count: int,
    threads: int,
    /,
) -> tuple[Codes, Floats]: ...
