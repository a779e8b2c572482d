from xdcf.arrays import Codes, Domains, Doubles, Floats, Levels, Offsets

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
