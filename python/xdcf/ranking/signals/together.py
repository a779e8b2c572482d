"""Items of one order: links that complete a cart, and each item's complements."""

from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np

from xdcf.arrays import Doubles, owners, starts_of
from xdcf.data.roles import WANTED
from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Links, Signal, Weighting
from xdcf.ranking.shards import Shard
from xdcf.ranking.signals.inputs import SignalData
from xdcf.ranking.signals.pruning import Pruning, normalised
from xdcf.ranking.stats import EventStats
from xdcf.ranking.visits import order_numbers

# Chosen by their NDCG on validation rows (bench/README.md).
_LINKS: Final = 200
# A link is divided by these powers of the counts of its order, its source and its target.
_ORDER_POWER: Final = 0.8
_SOURCE_POWER: Final = 0.8
_TARGET_POWER: Final = 0.3
_HABIT_POWER: Final = (
    0.5  # of the user's later purchases of the source, since a habit proves little
)
_FADING: Final = 0.6  # an order's weight falls by e over this share of the span
_BUDGET: Final = 100_000  # additions for one item

_COMPLEMENTS: Final = 30
_PRIOR: Final = 1  # made-up orders at the rate of chance
_CHANCE_DEVIANCE: Final = 2  # what the luckiest of an item's many pairs reaches


class _Orders(NamedTuple):
    items: Sparse  # of each order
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
    surplus = np.sqrt((deviance * (found > chance)).clip(_CHANCE_DEVIANCE)) - _CHANCE_DEVIANCE**0.5
    table = replace(table, values=surplus.astype(np.float32)).take(surplus > 1e-6)
    complements = Pruning(np.ones_like(users), most.clip(max=_COMPLEMENTS)).of_matrix(
        table, threads
    )
    columns = {"log_pairs": np.log(len(shares) * shares + 0.01)}
    return Signal(columns, {"order": links, "complements": Links(complements, {})})


def _orders(shard: Shard, stats: EventStats, now: float) -> _Orders:
    is_line = shard.histories.having(WANTED)
    events, counted, later = (
        shard.histories.take(is_line),
        shard.counted[is_line],
        shard.later[is_line],
    )
    orders = order_numbers(events, stats.visit_gap)
    items = Sparse.of_pairs(orders, events.item, orders.max(initial=-1) + 1, shard.item_count)
    weights = (items.counts()[orders] + 2) ** -_ORDER_POWER * (1.0 + later) ** -_HABIT_POWER
    if stats.has_dates and events.time is not None:
        weights *= np.exp(((events.time - now) / stats.span).clip(-1.5, 0) / _FADING)
    by_line = Sparse(
        starts_of(counted),
        events.item[counted],
        shard.item_count,
        weights[counted].astype(np.float32),
    )
    sources = by_line.transposed(shard.threads)
    return _Orders(
        items, replace(sources, columns=orders[sources.columns], column_count=len(items))
    )


def _pairs(orders: _Orders, pruning: Pruning, threads: int) -> Sparse:
    return pruning.of_product(orders.sources, orders.items, threads)


def _margins(orders: _Orders) -> Doubles:
    """By item: the weights of the pairs that lead from it, their squares, and those to it."""
    (items, sources), sizes = orders, orders.items.counts()
    weights, others = sources.arrays[2], sizes[sources.columns] - 1
    leaving = [
        np.bincount(owners(sources.starts), others * x, len(sources)) for x in (weights, weights**2)
    ]
    by_order = np.bincount(sources.columns, weights, len(items)) * (1 - 1 / sizes)
    return np.array([*leaving, np.bincount(items.columns, by_order.repeat(sizes), len(sources))])
