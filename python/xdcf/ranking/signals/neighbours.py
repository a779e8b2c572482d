"""Items that share users, by a walk from item to user to item (RP3β; Paudel et al., 2016).

Links within a domain and across domains are scored apart, so the blend weighs each kind itself.
"""

from typing import Final

import numpy as np

from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Links, Signal, SignalData, Weighting
from xdcf.ranking.shards import Shard
from xdcf.ranking.signals.pruning import Pruning, normalised

# Chosen by their NDCG on validation rows (bench/README.md).
# A link is divided by these powers of the counts of its user, its source and its target.
_USER_POWER: Final = 0.7
_SOURCE_POWER: Final = 0.6
_TARGET_POWER: Final = 0.3

# The additions that all rows together may take for each event, and the least for one row.
_BUDGET_AN_EVENT: Final = 600
_LEAST_BUDGET: Final = 8000


def fit(data: SignalData) -> Signal:
    users, stats, shards = np.maximum(data.item_users, 1), data.stats, len(data.shards)
    budget = _BUDGET_AN_EVENT * min(data.event_count, 3_000_000) // int(data.members.sum())
    # An item that few have seen has few links worth their space.
    most = np.minimum(data.most_links, 12 * users**2).astype(np.int32)
    domains = data.domains if data.stats.has_domains else None
    pruning = Pruning(users**-_TARGET_POWER, most, max(budget // shards, _LEAST_BUDGET), domains)
    table = normalised(pruning.over_shards(data.shards, data.threads, _walk), users**-_SOURCE_POWER)

    within, across = {"all": Weighting(1)}, {"all": Weighting(1 / 3)}
    if stats.has_order:
        within["recent"], across["recent"] = (Weighting(x, 0.05, 5) for x in (0.3, 0.1))
    if stats.has_stars:
        within["liked"] = Weighting(0.1, by_rating=True)
    parts = {"within": (table, within)}
    if stats.has_domains:
        inside = np.repeat(data.domains, table.counts()) == data.domains.take(table.columns)
        own, other = normalised(table.take(inside)), normalised(table.take(~inside))
        parts = {"within": (own, within), "across": (other, across)}
    return Signal(links={name: Links(*each, similarity_weight=1) for name, each in parts.items()})


def _walk(shard: Shard, pruning: Pruning) -> Sparse:
    by_item = shard.weighted_by_user(shard.by_item, _USER_POWER)
    return pruning.of_product(by_item, shard.by_user, shard.threads)
