"""``audience``: the users who are likeliest to buy an item for the first time."""

from collections.abc import Callable
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Floats, cross_counts, lookup, owners
from xdcf.data.histories import Histories
from xdcf.data.roles import INTEREST
from xdcf.ranking.lists import Lists
from xdcf.ranking.memo import frozen
from xdcf.ranking.query import Query
from xdcf.ranking.rules.inventory import Inventory

# Time is cut into periods of equal numbers of events. The last few choose how fast events fade.
_PERIODS: Final = 20
_HELD_PERIODS: Final = 2
_FADINGS: Final = np.array([2, 4, 8, 16, 32])  # in periods


def audiences(
    query: Query, inventory: Inventory, lists_for: Callable[[Query], Lists], threads: int
) -> Lists:
    """Each user's share of an item's new buyers: its share of their events, times those events."""
    index = inventory.index
    activity = inventory.once("activity", lambda: _activity(inventory.log.prepared))
    products = inventory.log.product_codes(len(index.items))
    items, rows = np.unique(lookup(products, query.users, -1), return_inverse=True)
    allowed = np.isin(products, items)
    codes = np.arange(len(activity), dtype=np.int32)
    if index.shared == "items" and query.domains:
        codes = codes[np.isin(index.users.home, query.domains)]
    codes = codes if query.absent is None else codes[~query.absent[codes]]
    k = min(query.k, len(codes))
    everyone = Query(codes, max(len(items), 1), allowed=frozen(allowed), placement="home")
    users, scores = np.zeros((len(items), 0), np.int32), np.zeros((len(items), 0), np.float32)
    totals = np.full((len(items), 1), 1e-38)
    for some in everyone.chunks(max(1 << 18, k * len(items))):
        lists, cells = lists_for(some), np.full((len(items), len(some.users)), -np.inf, np.float32)
        row, place = (lists.items >= 0).nonzero()
        expected = lists.scores[row, place] * activity[some.users[row]]
        cells[items.searchsorted(products[lists.items[row, place]]), row] = expected
        totals += cells.clip(0).sum(axis=1, keepdims=True, dtype=float)
        users = np.hstack([users, np.broadcast_to(some.users, cells.shape)])
        best, scores = _core.top_k(np.hstack([scores, cells]), k, threads)
        users = np.where(best < 0, -1, np.take_along_axis(users, best, 1))
        scores[best < 0] = -np.inf
    found = Lists(users[rows], (scores / totals)[rows])
    found.domains = lookup(index.users.home, found.items)
    return found


def _activity(events: Histories) -> Floats:
    """By user, a number in proportion to their events in the days ahead: their faded count."""
    events = events.take(events.having(INTEREST))
    if events.time is None or not len(events):
        return events.counts().astype(np.float32) + 0.1
    ends = np.quantile(events.time[:: len(events) // 10_000 + 1], np.arange(1, _PERIODS) / _PERIODS)
    ages = _PERIODS - 1 - ends.searchsorted(events.time, "right")
    counts = cross_counts(owners(events.starts), ages, (events.user_count, _PERIODS))
    weights = np.exp(-np.arange(_PERIODS)[:, None] / _FADINGS)
    earlier = counts[:, _HELD_PERIODS:] @ weights[:-_HELD_PERIODS] + 0.1
    later = counts[:, :_HELD_PERIODS].sum(axis=1) * counts[:, _HELD_PERIODS:].any(axis=1)
    likelihoods = later @ np.log(earlier / earlier.sum(axis=0))
    return (counts @ weights[:, likelihoods.argmax()] + 0.1).astype(np.float32)
