"""Items of one order: links that complete a cart, and each item's complements."""

from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np
import scipy

from xdcf.arrays import Doubles, owners
from xdcf.data.histories import order_numbers
from xdcf.data.roles import WANTED
from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Links, Signal, SignalData, Weighting
from xdcf.ranking.shards import Shard
from xdcf.ranking.signals.pruning import Pruning, normalised
from xdcf.ranking.stats import EventStats

# Chosen by their NDCG on validation rows (bench/README.md).
_LINKS: Final = 200
# A link is divided by these powers of the counts of its order, its source and its target.
_ORDER_POWER: Final = 0.8
_SOURCE_POWER: Final = 0.8
_TARGET_POWER: Final = 0.3
_HABIT_POWER: Final = 0.5  # and of its user's later purchases of the source: a habit proves little
_MOST_REPEATS: Final = 15
_FADING: Final = 0.6  # an order's weight falls by e over this share of the span
_BUDGET: Final = 100_000  # additions for one item

_COMPLEMENTS: Final = 30
_PRIOR: Final = 1  # made-up orders at the rate of chance
_CHANCE_DEVIANCE: Final = 2  # what the luckiest of an item's many pairs reaches
_UNPROVEN: Final = 0.01  # the most for a pair below that, which is all that a tiny shop has


class _Orders(NamedTuple):
    items: Sparse  # of each order that has two or more
    sources: Sparse  # each item's orders, with their weights


def fit(data: SignalData) -> Signal | None:
    if not data.stats.has_carts:
        return None
    users, threads = np.maximum(data.item_users, 1), data.threads
    orders = data.shards.map(_orders, data.stats, data.now)
    most = np.minimum(_LINKS, 6 * users).astype(np.int32)
    pruning = Pruning(users**-_TARGET_POWER, most, _BUDGET // len(data.shards))
    table = pruning.over_shards(orders, threads, _pairs, threads)
    links = Links(normalised(table, users**-_SOURCE_POWER), {"current": Weighting(2, of="current")})

    # Complements go by the deviance of each pair's count from chance, in units of a usual order.
    sources, squares, targets = orders.total(_margins) + 1e-9
    unit, shares = squares.sum() / sources.sum(), targets / targets.sum()
    found = table.arrays[2] / pruning.column_weights[table.columns] / unit
    chance = sources[owners(table.starts)] * shares[table.columns] / unit
    deviance = found * np.log((found + _PRIOR) / (chance + _PRIOR)) - found + chance
    surplus = np.sqrt((deviance * (found > chance)).clip(0)) - _CHANCE_DEVIANCE**0.5
    surplus = np.maximum(surplus, _UNPROVEN * (found - chance) / (found + _PRIOR))
    table = replace(table, values=surplus.astype(np.float32)).take(surplus > 0)
    pruning = Pruning(np.ones_like(users), most.clip(max=_COMPLEMENTS))
    columns = {"log_pairs": np.log(len(shares) * shares + 0.01)} if data.stats.has_orders else {}
    complements = Links(pruning.of_matrix(table, threads), {})
    return Signal(columns, {"order": links, "complements": complements})


def _orders(shard: Shard, stats: EventStats, now: float) -> _Orders:
    counted, parts = shard.latest(_MOST_REPEATS), []
    for events, block in shard.blocks():
        is_line = events.having(WANTED)
        events, later = events.take(is_line), shard.later[block][is_line]
        weights = np.where(counted[block][is_line], (np.float32(1) + later) ** -_HABIT_POWER, 0)
        if stats.has_dates and events.time is not None:
            weights *= np.exp(((events.time - now) / stats.span).clip(-1.5, 0) / _FADING)
        cells = order_numbers(events, stats.visit_gap), events.item
        part = scipy.sparse.csr_array((weights, cells), (len(events), shard.item_count))
        parts.append(part[np.diff(part.indptr) > 1])
    lines = Sparse.from_scipy(scipy.sparse.vstack(parts))
    del parts
    weights, sizes = lines.arrays[2], lines.counts()
    weights *= ((sizes + 2) ** -_ORDER_POWER).astype(np.float32).repeat(sizes)
    return _Orders(replace(lines, values=None), lines.take(weights > 0).transposed(shard.threads))


def _pairs(orders: _Orders, pruning: Pruning, threads: int) -> Sparse:
    return pruning.of_product(orders.sources, orders.items, threads)


def _margins(orders: _Orders) -> Doubles:
    """By item: the weights of the pairs that lead from it, their squares, and those to it."""
    sources, sizes = orders.sources.to_scipy(), orders.items.counts()
    arriving = (sources.sum(axis=0) * (1 - 1 / sizes)) @ orders.items.to_scipy()
    return np.array([sources @ (sizes - 1), sources.power(2) @ (sizes - 1), arriving])
