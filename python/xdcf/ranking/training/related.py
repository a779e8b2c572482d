"""Which domains have anything to say about each other.

A domain whose tastes are unrelated to those elsewhere, as when IDs only collide, gets a scorer of
its own. So do thin markets, which would have no say in the blend of large ones.
"""

from dataclasses import replace
from itertools import combinations
from typing import Final

import numpy as np

from xdcf.arrays import Array, Domains, Doubles, Mask, owners
from xdcf.data.clock import LEAST_DATE, UNDATED
from xdcf.data.roles import INTEREST
from xdcf.data.sparse import Sparse
from xdcf.ranking.shards import Shard, Shards
from xdcf.ranking.signals.pruning import Pruning
from xdcf.ranking.stats import LEAST_EVENTS, THIN_SHARE

# The largest few domains are tested, if they could stand alone. The others go with the largest.
_MOST_TESTED: Final = 6
_LEAST_ITEMS: Final = 20
_LEAST_THIN: Final = 100  # events; a market or a thin domain is tested sooner than others
# Thin markets are ranked apart if their events together are in this range: fewer cannot teach a
# blend, and more have their say in the joint one.
_THIN_EVENTS: Final = range(1000, 20_000)
_LONGEST_SILENCE: Final = 0.1  # of the span of all events
_USERS_SAMPLED: Final = 3000  # of each domain, in each shard
_NEIGHBOURS: Final = 30
_BUDGET: Final = 5000  # additions to find one user's neighbours
_SHUFFLES: Final = 16
# With fewer shared users the test has little power, and domains that are not thin stay together.
_LEAST_SHARED: Final = 30
# In standard deviations above chance. On validation rows of the public pairs of domains, a hundred
# shared users gave 7 or more, and shuffled users at most 2.
_RELATED: Final = 3.5
_RELATED_MARKETS: Final = 2.5  # each has its own signals, so a weak link costs it less
# A thin domain gets a blend that trusts links as the large one's cases do, so a weak link costs it.
_RELATED_THIN: Final = (0.1, 2.5, 8)  # for each shared user; at least; at most


def related_domains(shards: Shards[Shard], count: int, by_items: bool, seed: int) -> Domains:
    """The number of each domain's set, the largest domain's being 0.

    The domains are compared by their shared users, or else ``by_items``.
    """
    events = shards.total(_domain_events, count)
    items = shards.total(Shard.listings, count, add=Sparse.union).counts()
    by_size, sets = np.argsort(-events, kind="stable")[:_MOST_TESTED], np.zeros(count, np.int16)
    is_thin = (events > 0) & (events < THIN_SHARE * events.max())
    least = np.where(is_thin | by_items, _LEAST_THIN, LEAST_EVENTS)
    tested = by_size[((events >= least) & (items >= _LEAST_ITEMS))[by_size]]
    if len(tested) > 1:
        scores, shared = shards.total(_compare_tastes, tested, by_items, seed)
        scores = scores / np.sqrt(len(shards))
        if by_items:
            related = scores > _RELATED_MARKETS
            related &= _end_together(shards, count)[np.ix_(tested, tested)]
        else:
            related = (scores > _RELATED) | ((shared > 0) & (shared < _LEAST_SHARED))
            is_clear = scores > np.clip(_RELATED_THIN[0] * shared, *_RELATED_THIN[1:])
            related = np.where(is_thin[tested], is_clear, related)
        sets[tested] = np.arange(len(tested))
        for first, second in tested[np.argwhere(related)]:
            lower, higher = sorted(sets[[first, second]])
            sets[sets == higher] = lower
    is_thin &= sets == 0
    if by_items and int(events[is_thin].sum()) in _THIN_EVENTS:
        sets[is_thin] = _MOST_TESTED
    return np.unique(sets, return_inverse=True)[1].astype(np.int16)


def _end_together(shards: Shards[Shard], count: int) -> Mask:
    """For each two domains. One whose events end long before another's has other best sellers."""
    ends, negated_starts = shards.total(_time_ranges, count, add=np.fmax)
    if not (last := np.fmax.reduce(ends)) > LEAST_DATE:
        return np.ones((count, count), bool)
    gaps = abs(ends[:, None] - ends)
    return ~(gaps > _LONGEST_SILENCE * (last + np.fmax.reduce(negated_starts)))


def _time_ranges(shard: Shard, count: int) -> Doubles:
    events, ranges = shard.histories, np.full((2, count), np.nan)
    if events.time is not None:
        times = np.where(events.time > UNDATED, events.time, np.nan)
        np.fmax.at(ranges[0], events.domain, times)
        np.fmax.at(ranges[1], events.domain, -times)
    return ranges


def _domain_events(shard: Shard, count: int) -> Array:
    return np.bincount(shard.histories.domain[shard.histories.having(INTEREST)], minlength=count)


def _compare_tastes(shard: Shard, tested: Array, by_items: bool, seed: int) -> Doubles:
    """For each two domains: how far alike users agree beyond chance, and the users they share.

    With ``by_items``, users and items swap places.
    """
    events = shard.histories
    sides = [(owners(events.starts), events.user_count), (events.item, shard.item_count)]
    (row, rows), (column, columns) = sides[::-1] if by_items else sides
    inside = (np.flatnonzero(shard.counted & (events.domain == x)) for x in tested)
    tables = [Sparse.of_pairs(row[x], column[x], rows, columns) for x in inside]
    entered = np.array([table.counts() > 0 for table in tables])
    entered &= entered.sum(axis=0) > 1
    sampled = np.flatnonzero((entered & (entered.cumsum(axis=1) <= _USERS_SAMPLED)).any(axis=0))
    entered = entered[:, sampled]
    alike = [_alike_users(table.rows(sampled), shard.threads) for table in tables]
    scores, shared = np.zeros((2, len(tested), len(tested)))
    for first, second in combinations(range(len(tested)), 2):
        both = np.flatnonzero(entered[first] & entered[second])
        shared[first, second] = len(both)
        # Two that are both related to the largest need no test of their own.
        if len(both) > 1 and min(scores[0, first], scores[0, second]) <= _RELATED:
            rng = shard.generator(seed, 6)
            scores[first, second] = _agreement(alike[first], alike[second], both, rng)
    return np.array([scores, shared])


def _alike_users(by_user: Sparse, threads: int) -> Sparse:
    """Each user's nearest, by a cosine in which rare items count more."""
    by_item = by_user.transposed(threads)
    of_users, of_items = (x.counts().clip(1).astype("f4") ** -0.5 for x in (by_user, by_item))
    weights = of_items[by_user.columns] * np.repeat(of_users, by_user.counts())
    pruning = Pruning(of_users, _NEIGHBOURS, _BUDGET)
    return pruning.of_product(replace(by_user, values=weights), by_item, threads)


def _agreement(left: Sparse, right: Sparse, both: Array, rng: np.random.Generator) -> float:
    """How far users who are alike in one domain are alike in the other, against shuffled users."""
    first, second = (each.to_scipy()[both][:, both].sqrt() for each in (left, right))
    orders = [np.arange(len(both)), *(rng.permutation(len(both)) for _ in range(_SHUFFLES))]
    found, *by_chance = (first.multiply(second[order][:, order]).sum() for order in orders)
    return float((found - np.mean(by_chance)) / (np.std(by_chance, ddof=1) + 1e-9))
