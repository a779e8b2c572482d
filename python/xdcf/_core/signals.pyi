from xdcf.arrays import Codes, Doubles, Floats, Mask, Offsets

_Links = tuple[Offsets, Codes, Floats]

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
