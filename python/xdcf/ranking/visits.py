"""Which events belong together: those of one visit, and those of one order."""

from typing import Final

import numpy as np
import pandas as pd

from xdcf.arrays import Codes, owners, places_within
from xdcf.data.clock import UNDATED
from xdcf.data.histories import Histories

# A longer visit counts as several orders, since its pairs grow with the square of its length.
_LONGEST_ORDER: Final = 40


def visit_numbers(events: Histories, gap: float) -> Codes:
    """Each event's visit, counted through all histories. A longer pause than ``gap`` ends one."""
    opens = np.ones(len(events) + 1, bool)
    if events.time is not None:
        opens[1:-1] = (np.diff(events.time) > gap) | (events.time[1:] == UNDATED)
    opens[events.starts] = True
    return opens[:-1].cumsum(dtype=np.int32) - 1


def order_numbers(events: Histories, gap: float) -> Codes:
    """Each event's order, counted by their first lines. Where it names none, its visit is one."""
    opens = places_within(visit_numbers(events, gap)) % _LONGEST_ORDER == 0
    numbers = opens.cumsum(dtype=np.int32) - 1
    if events.order is None:
        return numbers
    named = owners(events.starts).astype(np.int64) << 32 | events.order.view(np.uint32)
    return pd.factorize(np.where(events.order == 0, ~numbers, named))[0].astype(np.int32)
