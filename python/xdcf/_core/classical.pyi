from xdcf._core.psychometric import BlockGrid
from xdcf.arrays import Codes, Domains, Doubles, Floats, Offsets

_Valued = tuple[Offsets, Codes, Floats]
_Smoothed = tuple[_Valued, Codes, Codes, Floats, float]
_Factors = tuple[Floats, Floats, Floats, Floats]

def pearson_means(
    by_user: _Valued,
    by_item: _Valued,
    starts: Offsets,
    items: Codes,
    k: int,
    shrink: float,
    damping: float,
    threads: int,
    /,
) -> Floats: ...
def smoothed_neighbours(
    matrix: _Smoothed, by_item: _Valued, k: int, share: float, threads: int, /
) -> tuple[Codes, Floats]: ...
def smoothed_means(
    matrix: _Smoothed,
    neighbours: Codes,
    similarities: Floats,
    users: Codes,
    items: Codes,
    threads: int,
    /,
) -> Floats: ...
def nearest_centres(rows: _Valued, centres: Floats, threads: int, /) -> Codes: ...
def nearest_codes(rows: _Valued, group: Codes, codebook: Floats, threads: int, /) -> Codes: ...
def rasch_step(
    stars: _Valued,
    domains: Domains,
    intercepts: Doubles,
    level_counts: Codes,
    column_measures: Floats,
    penalty: float,
    measures: Floats,
    threads: int,
    /,
) -> Doubles: ...
def rasch_probabilities(
    measures: Floats, domains: Domains, intercepts: Doubles, level_counts: Codes, threads: int, /
) -> Floats: ...
def factorisation_epoch(
    users: _Factors,
    items: _Factors,
    rate: float,
    grid: BlockGrid,
    seed: int,
    number: int,
    threads: int,
    /,
) -> float: ...
def row_products(
    user_rows: Floats, item_rows: Floats, users: Codes, items: Codes, threads: int, /
) -> Floats: ...
