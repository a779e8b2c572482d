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
_HABIT_POWER: Final = 0.5  # and of its user's later purchases of the source: a habit proves little
_MOST_REPEATS: Final = 15
_FADING: Final = 0.6  # an order's weight falls by e over this share of the span
_BUDGET: Final = 100_000  # additions for one item

_COMPLEMENTS: Final = 30
_PRIOR: Final = 1  # made-up orders at the rate of chance
_CHANCE_DEVIANCE: Final = 2  # what the luckiest of an item's many pairs reaches
_UNPROVEN: Final = 0.01  # the most for a pair below that, which is all that a tiny shop has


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
    surplus = np.sqrt((deviance * (found > chance)).clip(0)) - _CHANCE_DEVIANCE**0.5
    surplus = np.maximum(surplus, _UNPROVEN * (found - chance) / (found + _PRIOR))
    table = replace(table, values=surplus.astype(np.float32)).take(surplus > 0)
    pruning = Pruning(np.ones_like(users), most.clip(max=_COMPLEMENTS))
    columns = {"log_pairs": np.log(len(shares) * shares + 0.01)} if data.stats.has_orders else {}
    return Signal(
        columns, {"order": links, "complements": Links(pruning.of_matrix(table, threads), {})}
    )


def _orders(shard: Shard, stats: EventStats, now: float) -> _Orders:
    is_line = shard.histories.having(WANTED)
    events, counted = shard.histories.take(is_line), shard.latest(_MOST_REPEATS)[is_line]
    orders = order_numbers(events, stats.visit_gap)
    items = Sparse.of_pairs(orders, events.item, orders.max(initial=-1) + 1, shard.item_count)
    weights = ((items.counts() + 2) ** -_ORDER_POWER).astype(np.float32)[orders]
    weights *= (np.float32(1) + shard.later[is_line]) ** -_HABIT_POWER
    if stats.has_dates and events.time is not None:
        weights *= np.exp(((events.time - now) / stats.span).clip(-1.5, 0) / _FADING)
    by_line = Sparse(starts_of(counted), events.item[counted], shard.item_count, weights[counted])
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
