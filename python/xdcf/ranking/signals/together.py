"""Items of one order, which complete a cart."""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf.data.roles import WANTED
from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Links, Signal, Weighting
from xdcf.ranking.shards import Shard
from xdcf.ranking.signals.inputs import SignalData
from xdcf.ranking.signals.pruning import Pruning, normalised
from xdcf.ranking.stats import EventStats
from xdcf.ranking.visits import order_numbers

# Chosen by their NDCG on validation rows (bench/README.md).
_LINKS: Final = 100
# A link is divided by these powers of the counts of its order, its source and its target.
_ORDER_POWER: Final = 0.7
_SOURCE_POWER: Final = 0.8
_TARGET_POWER: Final = 0.3
_FADING: Final = 0.4  # an order's weight falls by e over this share of the span
_BUDGET: Final = 100_000  # additions for one item


def fit(data: SignalData) -> Signal | None:
    if not data.stats.has_carts:
        return None
    users = np.maximum(data.item_users, 1)
    most = np.minimum(_LINKS, 12 * users).astype(np.int32)
    pruning = Pruning(users**-_TARGET_POWER, most, _BUDGET // len(data.shards))
    table = normalised(
        pruning.over_shards(data, _pairs, data.stats, data.now), users**-_SOURCE_POWER
    )
    return Signal(links={"order": Links(table, {"current": Weighting(2, of="current")})})


def _pairs(shard: Shard, pruning: Pruning, stats: EventStats, now: float) -> Sparse:
    events = shard.histories.take(shard.counted & shard.histories.having(WANTED))
    orders = order_numbers(events, stats.visit_gap)
    by_order = Sparse.of_pairs(orders, events.item, orders.max(initial=-1) + 1, shard.item_count)
    weights = by_order.counts().astype(np.float32) ** -_ORDER_POWER
    if stats.has_dates and events.time is not None:
        weights[orders] *= np.exp(((events.time - now) / stats.span).clip(-1.5, 0) / _FADING)
    by_item = by_order.transposed(shard.threads)
    by_item = replace(by_item, values=weights[by_item.columns])
    return pruning.of_product(by_item, by_order, shard.threads)
