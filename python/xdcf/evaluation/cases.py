"""Test rows as a placement meets them: what a model is given, and what its list should hold."""

from typing import Final, NamedTuple

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Mask
from xdcf.data.clock import UNDATED
from xdcf.data.matching import among
from xdcf.data.roles import SEEN, WANTED
from xdcf.errors import DataError
from xdcf.evaluation.scoring import Scoring, in_domain
from xdcf.messages import Option
from xdcf.split import NO_GAP, VISIT_GAP, Split, has_dates, order_numbers

# For notes and errors. Any other list should hold all of its user's relevant rows.
PROTOCOLS: Final = {
    "next": "a user's first test event, or first test order where there are orders",
    "again": "a user's test purchases of items that they had bought before",
    "visit": "a random event of a user's first test visit that has several, given those before it",
    "cart": "the rest of a test order (a user's first, or any guest's), given 1 to 3 of its items",
    "audience": "an item's first-time buyers in the test",
}
_MOST_GIVEN: Final = 3


class Cases(NamedTuple):
    """By row of the split. Each owner gets one list."""

    owner: Array  # the user; the item of an audience; or a negative number for a guest's order
    wanted: Mask
    given: Mask  # the cart, or the visit so far


def cases_of(split: Split, scoring: Scoring, kept: Mask) -> Cases:
    """``kept`` marks the relevant test rows that a list can be expected to hold."""
    data, placement = split.ratings, scoring.placement
    cases = Cases(data.item if placement == "audience" else data.user, kept, np.zeros_like(kept))
    if placement == "again":
        bought = data.pairs.take(split.in_train & scoring.having(data, WANTED))
        cases = cases._replace(wanted=kept & among(data.pairs, bought))
    elif placement in _DRAWS:
        rows = _DRAWS[placement](_test_rows(split, scoring, kept))
        cases = Cases(data.user.astype(np.int64), np.zeros_like(kept), cases.given)
        for column, name in zip(cases, ("user", "wanted", "given"), strict=True):
            column[rows.index] = rows[name]
    if placement in PROTOCOLS and not cases.wanted.any():
        problem = f" looks for {PROTOCOLS[placement]}, and these test rows have no such case."
        unless = " Items that the user has do not count." if scoring.exclude_seen else ""
        raise DataError(Option("placement", placement), problem, unless)
    return cases


def _test_rows(split: Split, scoring: Scoring, kept: Mask) -> pd.DataFrame:
    """In order of time. ``group`` is the order or the visit, and ``draw`` a random number."""
    data, placement = split.ratings, scoring.placement
    rows = np.flatnonzero(split.in_test)
    test = data.take(rows)
    table, has_orders = test.to_table(), placement != "visit" and bool(test.in_order.any())
    times = np.nan_to_num(table.filled("timestamp"), nan=UNDATED)
    if (times == UNDATED).all() and not (has_orders and placement == "cart"):
        needs = "orders or times" if placement == "cart" else "times"
        raise DataError(Option("placement", placement), f" needs {needs}, and the test has none.")
    gap = VISIT_GAP if has_dates(test) else np.inf if placement == "visit" else 0
    gap = NO_GAP if placement == "next" and not has_orders else gap
    # Hashes of the IDs make a draw that depends neither on the model nor on the order of rows.
    keys = pd.DataFrame({name: table.filled(name).hashes() for name in ("user", "item", "order")})
    draws = pd.util.hash_pandas_object(keys.assign(time=times, seed=scoring.seed), index=False)
    relevant = scoring.relevant(data, in_domain(data, scoring.domain))
    columns = {
        "user": data.user[rows].astype(np.int64),
        "item": test.item,
        "time": times,
        "group": order_numbers(test, times, gap, has_orders),
        "draw": draws.to_numpy().view(np.int64) & 2**52 - 1,
        "wanted": kept[rows],
        "is_line": (relevant if scoring.exclude_seen else kept)[rows],
        "excludes": scoring.having(test, SEEN) & bool(scoring.exclude_seen),
    }
    return pd.DataFrame(columns, rows).sort_values("time", kind="stable")


def _next(rows: pd.DataFrame) -> pd.DataFrame:
    lines = rows[rows.is_line]
    return lines[lines.group == lines.groupby("user").group.transform("min")].assign(given=False)


def _visits(rows: pd.DataFrame) -> pd.DataFrame:
    step = rows.groupby("group").cumcount()
    is_excluded = rows.groupby(["group", "item"]).excludes.cumsum() > rows.excludes
    possible = rows.assign(step=step)[rows.wanted & (step > 0) & ~is_excluded]
    drawn = possible.sort_values(["group", "draw"]).drop_duplicates("user")
    end = rows.group.map(drawn.set_index("group").step)
    return rows.assign(wanted=step == end, given=step < end)


def _carts(rows: pd.DataFrame) -> pd.DataFrame:
    lines = rows[rows.is_line].sort_values("draw").drop_duplicates(["group", "item"])
    draws = lines.groupby("group").draw
    draw, most = draws.transform("min"), (draws.transform("size") - 1).clip(1, _MOST_GIVEN)
    given, user = draws.cumcount() <= draw % most, lines.user.mask(lines.user < 0, ~draw)
    lines = lines.assign(user=user, wanted=lines.wanted & ~given, given=given)
    first = lines[lines.wanted].sort_values(["time", "draw"]).drop_duplicates("user")
    return lines[lines.group.isin(first.group)]


_DRAWS: Final = {"next": _next, "visit": _visits, "cart": _carts}
