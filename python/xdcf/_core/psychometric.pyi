from xdcf.arrays import Codes, Floats, Offsets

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
