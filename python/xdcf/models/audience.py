"""``audience``: the users who are likeliest to buy an item for the first time."""

from collections.abc import Callable
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Floats, lookup, owners
from xdcf.data.roles import INTEREST
from xdcf.ranking.lists import Lists
from xdcf.ranking.query import Query
from xdcf.ranking.rules.inventory import Inventory

# An event says less of how busy its user will be, by e over this share of all events that follow.
_FADING: Final = 0.2


def audiences(
    query: Query, inventory: Inventory, lists_for: Callable[[Query], Lists], threads: int
) -> Lists:
    """Each user's share of an item's new buyers: its share of their events, times those events."""
    index, activity = inventory.index, _activity(inventory)
    items, rows = np.unique(query.users, return_inverse=True)
    allowed, k = np.zeros(len(index.items), bool), min(query.k, len(activity))
    allowed[items[items >= 0]] = True
    everyone = Query(
        np.arange(len(activity), dtype=np.int32),
        max(len(items), 1),
        allowed=allowed,
        placement="home",
    )
    users, scores = np.zeros((len(items), 0), np.int32), np.zeros((len(items), 0), np.float32)
    totals = np.full((len(items), 1), 1e-38)
    for some in everyone.chunks(max(1 << 18, k * len(items))):
        lists, cells = lists_for(some), np.full((len(items), len(some.users)), -np.inf, np.float32)
        row, place = (lists.items >= 0).nonzero()
        expected = lists.scores[row, place] * activity[some.users[row]]
        cells[items.searchsorted(lists.items[row, place]), row] = expected
        totals += cells.clip(0).sum(axis=1, keepdims=True, dtype=float)
        users = np.hstack([users, np.broadcast_to(some.users, cells.shape)])
        best, scores = _core.top_k(np.hstack([scores, cells]), k, threads)
        users, scores[best < 0] = (
            np.where(best < 0, -1, np.take_along_axis(users, best, 1)),
            -np.inf,
        )
    found = Lists(users[rows], (scores / totals)[rows])
    found.domains = lookup(index.users.home, found.items)
    return found


def _activity(inventory: Inventory) -> Floats:
    """By user, a number in proportion to their events in the days ahead."""
    if "activity" not in inventory.cache:
        events = inventory.log.prepared
        weights = events.having(INTEREST).astype(float)
        if events.time is not None and len(events):
            times = np.sort(events.time[:: len(events) // 10_000 + 1])
            weights *= np.exp((times.searchsorted(events.time, "right") / len(times) - 1) / _FADING)
        counts = np.bincount(owners(events.starts), weights, events.user_count)
        inventory.cache["activity"] = (counts + 0.01).astype(np.float32)
    return inventory.cache["activity"]
