"""The C++ core. The header of the same name in ``cpp/core`` describes each kernel."""

import numpy as np
from numpy.typing import NDArray

from xdcf.arrays import Codes, Domains, Doubles, Floats, Levels, Offsets

available: list[str]
isa: str
openmp: bool

def is_forked_child() -> bool: ...

# bindings/classical.cpp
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
    domains: NDArray[np.int16],
    intercepts: Doubles,
    level_counts: Codes,
    column_measures: Floats,
    penalty: float,
    measures: Floats,
    threads: int,
    /,
) -> Doubles: ...
def rasch_chances(
    measures: Floats,
    domains: NDArray[np.int16],
    intercepts: Doubles,
    level_counts: Codes,
    threads: int,
    /,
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

# bindings/bayes.cpp
class Observations:
    def __init__(
        self,
        starts: Offsets,
        items: Codes,
        domains: Domains,
        levels: Levels,
        item_count: int,
        level_counts: Codes,
        threads: int,
        /,
    ) -> None: ...
    def slots(self, of_users: bool, /) -> tuple[Offsets, Domains, Offsets]: ...
    def latents(self) -> Floats: ...
    def sum_profiles(
        self, of_users: bool, values: Floats, threads: int, /
    ) -> tuple[Floats, Doubles]: ...

def draw_latents(chain: object, sweep: object, keep_styles: bool, threads: int, /) -> Doubles: ...
def gap_likelihood(chain: object, sweep: object, threads: int, /) -> Doubles: ...
def draw_rows(
    chain: object, sweep: object, of_users: bool, tally: object, threads: int, /
) -> None: ...
def draw_one_side(
    chain: object, sweep: object, of_users: bool, tally: object, sweeps: int, threads: int, /
) -> None: ...
def slot_moments(
    chain: object, sweep: object, of_users: bool, covariates: Floats, /
) -> Doubles: ...
def shift_slots(
    chain: object,
    sweep: object,
    of_users: bool,
    shifts: Floats,
    tilts: Floats,
    slopes: Floats,
    covariates: Floats,
    /,
) -> None: ...
def gather_rows(
    summary: object, factors: int, rows: Codes, domains: Domains, domain_count: int, /
) -> tuple[Floats, Floats]: ...
def bayes_predict(
    model: object,
    users: Codes,
    items: Codes,
    domains: Domains,
    answer: int,
    levels: Levels,
    distance: float,
    threads: int,
    /,
) -> Floats: ...

# bindings/dense.cpp
def product(a: Floats, b: Floats, threads: int, /) -> Floats: ...
def cross_product(a: Floats, b: Floats, threads: int, /) -> Doubles: ...
def sum_rows(starts: Offsets, columns: Codes, b: Floats, threads: int, /) -> Floats: ...

# bindings/data.cpp
def sort_pairs(
    major: Codes, minor: Codes, major_count: int, threads: int, /
) -> tuple[Offsets, NDArray[np.uint32]]: ...
def count_codes(codes: Codes, size: int, /) -> Offsets: ...
def renumber(codes: Codes, new_codes: Codes, /) -> Codes: ...
def find_texts(
    starts: Offsets,
    utf8: NDArray[np.uint8],
    wanted_starts: Offsets,
    wanted_utf8: NDArray[np.uint8],
    /,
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
def rating_errors(
    predicted: Doubles, observed: Doubles, threads: int, /
) -> tuple[float, float]: ...

# bindings/exposure.cpp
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

# bindings/reading.cpp
def split_plain_rows(
    block: bytes, separator: str, quoted: bool, kinds: str, /
) -> tuple[int, list[Doubles | tuple[Offsets, NDArray[np.uint8]] | None]] | None: ...
def mark_possible_repeats(user: Codes, item: Codes, threads: int, /) -> NDArray[np.bool_]: ...
def keep_rows(values: NDArray[np.generic], keep: NDArray[np.bool_], /) -> int: ...

class IdCoder:
    def encode(self, starts: Offsets, text: NDArray[np.uint8], /) -> Codes: ...
    def names(self) -> tuple[Offsets, bytes]: ...

# bindings/ranking.cpp
def top_k(scores: Floats, k: int, threads: int, /) -> tuple[Codes, Floats]: ...
def list_metrics(
    lists: Codes, starts: Offsets, items: Codes, k: int, threads: int, /
) -> Doubles: ...
