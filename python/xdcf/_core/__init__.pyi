"""The C++ core: stubs of ``cpp/bindings``, by subject. The headers describe the kernels."""

import numpy as np
from numpy.typing import NDArray

from xdcf.arrays import Codes, Domains, Doubles, Floats, Levels, Mask, Offsets

_Bytes = NDArray[np.uint8]
_Valued = tuple[Offsets, Codes, Floats]  # a compressed-row matrix
_Smoothed = tuple[_Valued, Codes, Codes, Floats, float]
_Side = tuple[Floats, Floats, Floats, Floats]  # factors and offsets, and the penalties of each

available: list[str]
isa: str

def is_forked_child() -> bool: ...

# data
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
def mark_possible_repeats(user: Codes, item: Codes, threads: int, /) -> Mask: ...

class IdCoder:
    def encode(self, starts: Offsets, text: _Bytes, /) -> Codes: ...
    def names(self) -> tuple[Offsets, bytes]: ...

def product(a: Floats, b: Floats, threads: int, /) -> Floats: ...
def cross_product(a: Floats, b: Floats, threads: int, /) -> Doubles: ...
def sum_rows(
    starts: Offsets, columns: Codes, b: Floats, threads: int, weights: Floats | None = None, /
) -> Floats: ...

# ranking
BLEND_UNITS: int
HEAD_ROWS: int
SAMPLED_ROWS: int
FIRST_ENTRIES: int
LONGEST_PAGE: int
SKETCH_RANK: int

def top_k(scores: Floats, k: int, threads: int, /) -> tuple[Codes, Floats]: ...
def cancel_events(
    events: object, undated: float, flags: Levels, left: Floats, threads: int, /
) -> None: ...
def count_later(
    starts: Offsets, items: Codes, flags: Levels, item_count: int, threads: int, /
) -> Levels: ...
def extend_lists(
    query: object, item_count: int, listed: Codes, length: int, *candidates_and_threads: object
) -> tuple[Codes, Codes]: ...

class Likeness:
    def __init__(self, rows: Codes, vectors: Floats, terms: object, /) -> None: ...

class Shelf:
    def __init__(self, scorer: Scorer, allowed: object, boosts: Floats | None, /) -> None: ...

class Scorer:
    def __init__(self, signals: object, /) -> None: ...
    def features(self) -> tuple[list[str], list[bool]]: ...  # their names, and which are cheap
    def top(
        self,
        query: object,
        retrieval: object,
        depth: int,
        second_stage: object,
        shelf: Shelf | None,
        k: int,
        threads: int,
        /,
    ) -> tuple[Codes, Floats, Levels, Codes]: ...
    def write_examples(
        self,
        query: object,
        retrieval: object,
        depth: int,
        seen_depth: int,
        answers: object,
        seed: int,
        out: object,
        threads: int,
        /,
    ) -> None: ...

def blend_gradient(
    weights: Floats, examples: object, tail: float, anchors: Floats, lists: Codes, threads: int, /
) -> Doubles: ...
def blend_outputs(weights: Floats, examples: object, lists: Codes, threads: int, /) -> Floats: ...
def solve_users(als: object, by_user: object, threads: int, /) -> Floats: ...
def sum_over_users(
    by_item: object, users: Floats, at: Floats, base: float, slope: float, threads: int, /
) -> Floats: ...
def step_items(descent: object, sums: Floats, first: bool, threads: int, /) -> None: ...
def top_products(left: object, right: object, pruning: object, threads: int, /) -> _Valued: ...
def all_products(left: object, right: object, threads: int, /) -> Floats: ...
def transpose(
    starts: Offsets, columns: Codes, width: int, values: Floats, threads: int, /
) -> _Valued: ...
def regress_rows(
    products: object, by_item: object, ridges: Floats, budget: int, threads: int, /
) -> Floats: ...
def top_transitions(
    starts: Offsets,
    items: Codes,
    times: Doubles,
    sources: Mask,
    targets: Mask,
    steps: int,
    decay: float,
    backward: float,
    seconds: float,
    pruning: object,
    threads: int,
    /,
) -> _Valued: ...

# bayes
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

def draw_latents(
    chain: object, sweep: object, with_moments: bool, tally: object, threads: int, /
) -> Doubles: ...
def gap_likelihood(chain: object, sweep: object, threads: int, /) -> Doubles: ...
def draw_rows(
    chain: object, sweep: object, of_users: bool, tally: object, threads: int, /
) -> None: ...
def draw_new_rows(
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
def draw_terms(
    starts: Offsets,
    rows: Codes,
    values: Floats,
    groups: Codes,
    ridges: Floats,
    coefficients: Floats,
    residuals: Floats,
    seed: int,
    /,
) -> Floats: ...
def find_originals(
    row_starts: Offsets,
    columns: Codes,
    row_marks: Levels,
    column_starts: Offsets,
    rows: Codes,
    column_marks: Levels,
    threads: int,
    /,
) -> tuple[Codes, Floats, Codes]: ...
def gather_rows(
    summary: object, factors: int, rows: Codes, domains: Domains, domain_count: int, /
) -> tuple[Floats, Floats]: ...
def bayes_predict(
    model: object,
    users: Codes,
    items: Codes,
    domains: Domains,
    values: Floats | None,
    distance: float,
    threads: int,
    /,
) -> Floats: ...

# psychometric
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

# classical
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
    matrix: _Smoothed, nearest: Codes, weights: Floats, users: Codes, items: Codes, threads: int, /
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
    users: _Side, items: _Side, rate: float, grid: BlockGrid, seed: int, epoch: int, threads: int, /
) -> float: ...
def row_products(
    user_rows: Floats, item_rows: Floats, users: Codes, items: Codes, threads: int, /
) -> Floats: ...
