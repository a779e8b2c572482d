"""Each popular item regressed on the others (EASE; Steck, 2019), with its strongest weights kept.

Unlike a walk, it does not count twice what two items of a history both say. Its cost grows with the
cube of the items, so it takes only the most popular, and only where they hold most of the events.
"""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Codes, Floats, starts_of
from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Links, Signal, SignalData, Weighting
from xdcf.ranking.shards import Shard, add_each
from xdcf.ranking.signals.pruning import normalised

# Chosen by their NDCG on validation rows (bench/README.md).
_MOST_ITEMS: Final = 2048
_WORK_AN_EVENT: Final = 9000  # bounds the cube of their number
_LEAST_SHARE: Final = 0.6  # of the pairs, which those items must hold
_LEAST_PAIRS: Final = 50  # for each of those items, on average
_LINKS: Final = 100
_USER_POWER: Final = 0.5  # a user weighs their count to minus this power
_RIDGE: Final = 3.0  # times the mean history's length


def fit(data: SignalData) -> Signal | None:
    if data.is_update:  # new links would take most of an update's time
        links, count = data.previous["ease"].links["weights"], len(data.members)
        starts = np.pad(links.table.starts, (0, count - len(links.table)), "edge")
        table = replace(links.table, starts=starts, column_count=count)
        return Signal(links={"weights": replace(links, table=table)})
    users = data.item_users
    count = min(_MOST_ITEMS, int(np.cbrt(_WORK_AN_EVENT * data.event_count)))
    popular = np.sort(np.argsort(-users, kind="stable")[:count]).astype(np.int32)
    pairs = users[popular].sum()
    is_dense = pairs >= max(_LEAST_SHARE * users.sum(), _LEAST_PAIRS * len(popular))
    if not (is_dense or data.is_required):
        return None
    gram, user_count = data.shards.total(_gram, popular, add=add_each)
    gram *= pairs / gram.trace()
    gram[np.diag_indices(len(popular))] += _RIDGE * pairs / user_count
    inverse = _inverse(gram)
    coefficients = inverse / -inverse.diagonal()
    columns, weights = _core.top_k(coefficients, min(_LINKS, len(popular)), data.threads)
    counts, kept = np.zeros(len(users), np.int64), weights > 0
    counts[popular] = kept.sum(axis=1)
    table = Sparse(starts_of(counts), popular[columns[kept]], len(users), weights[kept])
    weightings = {"all": Weighting(0.7)}
    if data.stats.has_order:
        weightings["recent"] = Weighting(0.2, per_event=0.05, per_span=5)
    return Signal(links={"weights": Links(normalised(table), weightings)})


def _gram(shard: Shard, popular: Codes) -> tuple[Floats, int]:
    by_item = shard.by_item.rows(popular)
    by_user = by_item.transposed(shard.threads)
    weighted = shard.weighted_by_user(by_item, _USER_POWER)
    user_count = int(np.count_nonzero(by_user.counts()))
    return _core.all_products(weighted, by_user, shard.threads), user_count


def _inverse(matrix: Floats) -> Floats:
    """Of a positive definite matrix, by halves. NumPy's own works in doubles, and is slower."""
    if len(matrix) <= 128:
        return np.linalg.inv(matrix)
    half = len(matrix) // 2
    first, side = _inverse(matrix[:half, :half]), matrix[:half, half:]
    solved = first @ side
    second = _inverse(matrix[half:, half:] - side.T @ solved)
    corner = -solved @ second
    return np.block([[first - corner @ solved.T, corner], [corner.T, second]])
