from xdcf.arrays import Codes, Doubles, Floats, Levels, Mask, Offsets

BLEND_UNITS: int
HEAD_ROWS: int
SAMPLED_ROWS: int
SKETCH_RANK: int
_Links = tuple[Offsets, Codes, Floats]

def top_k(scores: Floats, k: int, threads: int, /) -> tuple[Codes, Floats]: ...
def cancel_events(
    events: object, undated: float, flags: Levels, left: Floats, threads: int, /
) -> None: ...
def count_later(
    starts: Offsets, items: Codes, flags: Levels, item_count: int, threads: int, /
) -> Levels: ...

class Scorer:
    def __init__(self, signals: object, /) -> None: ...
    def features(self) -> tuple[list[str], list[bool]]: ...  # their names, and which are cheap
    def top(
        self,
        query: object,
        retrieval: object,
        depth: int,
        seen_depth: int,
        second_stage: object,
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
def top_products(left: object, right: object, pruning: object, threads: int, /) -> _Links: ...
def all_products(left: object, right: object, threads: int, /) -> Floats: ...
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
) -> _Links: ...
