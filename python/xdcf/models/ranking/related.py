"""Which domains have anything to say about each other.

A domain whose users' tastes are unrelated to their tastes elsewhere, as when IDs only collide, gets
a ranker of its own: the one that it would have alone.
"""

from itertools import combinations
from typing import Final

import numpy as np

from xdcf.arrays import Array, Domains, Doubles, Mask, counts_of, owners
from xdcf.data.singular_vectors import singular_vectors
from xdcf.data.sparse import Sparse
from xdcf.models.ranking.shards import Shard, Shards, add_each

# The largest few domains are tested, if they could stand alone. The others go with the largest.
_MOST_TESTED: Final = 6
_LEAST_EVENTS: Final = 500
_LEAST_ITEMS: Final = 20
_RANK: Final = 8  # of the tastes that are compared
_USERS_SAMPLED: Final = 20_000  # of each domain, in each shard
# With fewer shared users the test has no power, and the domains stay together.
_LEAST_SHARED: Final = 30
_RELATED: Final = 2.6  # standard deviations above chance


def related_items(shards: Shards[Shard], domains: Domains, seed: int) -> list[Mask]:
    """The items of each set of related domains, the largest domain's first."""
    if not np.ptp(domains):
        return [np.ones(len(domains), bool)]
    item_events = shards.total(_item_events)
    events, items = (np.bincount(domains, x) for x in (item_events, item_events > 0))
    by_size = np.argsort(-events, kind="stable")[:_MOST_TESTED]
    tested = by_size[(events[by_size] >= _LEAST_EVENTS) & (items[by_size] >= _LEAST_ITEMS)]
    scores, shared = shards.total(_compare_tastes, domains, tested, seed, add=add_each)
    related = (scores / np.sqrt(len(shards)) > _RELATED) | ((shared > 0) & (shared < _LEAST_SHARED))
    sets = np.zeros(len(events), np.int16)
    sets[tested] = np.arange(len(tested))
    for first, second in tested[np.argwhere(related)]:
        lower, higher = sorted(sets[[first, second]])
        sets[sets == higher] = lower
    return [(sets == each)[domains] for each in np.unique(sets)]


def _item_events(shard: Shard) -> Array:
    return counts_of(shard.histories.item, shard.item_count)


def _compare_tastes(
    shard: Shard, domains: Domains, tested: Array, seed: int
) -> tuple[Doubles, Doubles]:
    """For each two domains: how far tastes agree beyond chance, and the users that they share."""
    user, item = owners(shard.by_user.starts), shard.by_user.columns
    inside = [np.flatnonzero(domains[item] == domain) for domain in tested]
    entered = np.zeros((len(tested), len(shard.by_user)), bool)
    sampled = np.zeros(len(shard.by_user), bool)
    for row, places in zip(entered, inside, strict=True):
        row[user[places]] = True
        sampled[np.flatnonzero(row)[:_USERS_SAMPLED]] = True
    entered, tastes = entered[:, sampled], []
    for own_seed, places in enumerate(inside, seed):  # one start for all would pass for agreement
        places = places[sampled[user[places]]]
        rows, columns = (np.cumsum(sampled, dtype="i4") - 1)[user[places]], item[places]
        columns = np.unique(columns, return_inverse=True)[1].astype(np.int32)
        matrix = Sparse.of_pairs(rows, columns, entered.shape[1], columns.max(initial=0) + 1)
        by_item = matrix.transposed(shard.threads)
        vectors = singular_vectors(matrix, by_item, _RANK, 0.25, own_seed, shard.threads)[0]
        tastes.append(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-20))
    scores, shared = np.zeros((2, len(tested), len(tested)))
    for first, second in combinations(range(len(tested)), 2):
        both = entered[first] & entered[second]
        shared[first, second] = both.sum()
        if both.sum() > _RANK:
            scores[first, second] = _agreement(tastes[first][both], tastes[second][both])
    return scores, shared


def _agreement(left: Array, right: Array) -> float:
    """The sum of squared canonical correlations as a normal score, which chance keeps near 0."""
    bases = []
    for tastes in (left, right):
        basis, strengths, _ = np.linalg.svd(tastes - tastes.mean(axis=0), full_matrices=False)
        bases.append(basis[:, strengths > 1e-3 * strengths[0] + 1e-6])
    freedom = max(bases[0].shape[1] * bases[1].shape[1], 1)
    chi_square = (len(left) - 1) * np.square(bases[0].T @ bases[1]).sum()
    variance = 2 / (9 * freedom)  # of its cube root (Wilson and Hilferty, 1931)
    return float((np.cbrt(chi_square / freedom) - 1 + variance) / np.sqrt(variance))
