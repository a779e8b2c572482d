"""Each item regressed on the items that share most users with it (SLIM; Ning and Karypis, 2011).

Unlike a count, a regression does not take twice what two items of a history both say. Where users
buy again, that gains nothing and makes audiences worse, so the links are those of a walk from item
to user to item (RP3β; Paudel et al., 2016). Links within a domain and across domains are fitted and
scored apart, so the blend weighs each kind itself.
"""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Domains, Floats, Mask
from xdcf.data.sparse import UNLIMITED, Sparse
from xdcf.ranking.parts import Links, Signal, SignalData, Weighting
from xdcf.ranking.shards import Shard
from xdcf.ranking.signals.pruning import Pruning, normalised

# Chosen by their NDCG on validation rows (bench/README.md).
_USER_POWER: Final = 0.2  # a user weighs their count of items to minus this power
# Counts are divided by a power of the other item's users: to pick a source's targets, and to order
# a target's sources.
_TARGET_POWER: Final = 0.3
_ORDER_POWER: Final = 0.8
_RIDGE: Final = (10, 2)  # for a source, and for each of its users
_WALK_POWERS: Final = (0.7, 0.6)  # of the counts of a link's user and its source
_LIST_BUDGETS: Final = (1200, 4000)  # and between those, a third of the items

# The additions that all rows together may take for each event, and the least for one row.
_BUDGET_AN_EVENT: Final = 600
_LEAST_BUDGET: Final = 8000


def fit(data: SignalData) -> Signal:
    users, stats, shards = np.maximum(data.item_users, 1), data.stats, len(data.shards)
    budget = _BUDGET_AN_EVENT * min(data.event_count, 3_000_000) // int(data.members.sum())
    # An item that few have seen has few links worth their space.
    most = np.minimum(data.most_links, 12 * users**2).astype(np.int32)
    domains = data.domains if stats.has_domains else None
    pruning = Pruning(np.ones_like(users), most, max(budget // shards, _LEAST_BUDGET), domains)
    if stats.repeats:
        walking = replace(pruning, column_weights=users**-_TARGET_POWER)
        table = walking.over_shards(data.shards, data.threads, _walked)
        table = normalised(table, users ** -_WALK_POWERS[1])
    else:
        table = normalised(pruning.over_shards(data.shards, data.threads, _regressed))

    within, across = {"equal": Weighting(1)}, {"equal": Weighting(1 / 3)}
    if stats.has_order:
        within["recent"], across["recent"] = (Weighting(x, 0.05, 5) for x in (0.3, 0.1))
    if stats.has_stars:
        within["liked"] = Weighting(0.1, by_rating=True)
    parts = {"within": (table, within)}
    if domains is not None:
        inside = _are_within(table, domains)
        own, other = normalised(table.take(inside)), normalised(table.take(~inside))
        parts = {"within": (own, within), "across": (other, across)}
    added = int(np.clip(data.members.sum() // 3, *_LIST_BUDGETS))
    return Signal(links={x: Links(*y, similarity_weight=1, budget=added) for x, y in parts.items()})


def _walked(shard: Shard, pruning: Pruning) -> Sparse:
    by_item = shard.weighted_by_user(shard.by_item, _WALK_POWERS[0])
    return pruning.of_product(by_item, shard.by_user, shard.threads)


def _regressed(shard: Shard, pruning: Pruning) -> Sparse:
    threads, by_item = shard.threads, shard.weighted_by_user(shard.by_item, _USER_POWER)
    users = np.maximum(by_item.counts(), 1).astype(np.float32)
    unit = by_item.arrays[2].sum() / max(len(by_item.columns), 1)
    ridges = np.float32(unit) * (_RIDGE[0] + _RIDGE[1] * users)

    picking = replace(pruning, column_weights=users**-_TARGET_POWER)
    by_target = _counts(picking, picking.of_product(by_item, shard.by_user, threads))
    ordering = Pruning(users**-_ORDER_POWER, len(users))
    by_target = _counts(ordering, ordering.of_matrix(by_target.transposed(threads), threads))
    if pruning.domains is None:
        weights = _core.regress_rows(by_target, by_item, ridges, pruning.budget, threads)
    else:
        inside = _are_within(by_target, pruning.domains)
        weights = np.empty(len(inside), np.float32)
        for side in (inside, ~inside):
            part = by_target.take(side)
            weights[side] = _core.regress_rows(part, by_item, ridges, pruning.budget, threads)
    by_source = replace(by_target, values=weights).take(weights > 0).transposed(threads)
    return replace(pruning, budget=UNLIMITED).of_matrix(by_source, threads)


def _counts(pruning: Pruning, table: Sparse) -> Sparse:
    """Without the weights by which its entries were chosen."""
    weights: Floats = pruning.column_weights.take(table.columns)
    return replace(table, values=np.divide(table.arrays[2], weights))


def _are_within(table: Sparse, domains: Domains) -> Mask:
    return np.repeat(domains, table.counts()) == domains.take(table.columns)
