"""Sets of related domains, each of which has a scorer: their events, and the items that it lists.

Domains that share only their users are the parts of one catalogue. Any others are markets, which
share products: by their IDs, or as far as their rows of the catalogue match.

A domain whose tastes are unrelated to those elsewhere, as when IDs only collide, gets a scorer of
its own. So do thin markets, which would have no say in the blend of large ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from operator import attrgetter
from typing import Final

import numpy as np

from xdcf.arrays import Array, Codes, Domains, Doubles, Mask, Offsets, owners
from xdcf.data.catalogue.matches import Matches, match_items
from xdcf.data.clock import LEAST_DATE, UNDATED
from xdcf.data.index import Index
from xdcf.data.log.event_log import EventLog
from xdcf.data.roles import INTEREST
from xdcf.data.sparse import Sparse
from xdcf.ranking.ranking import Ranking
from xdcf.ranking.scorer import Scorer, Signals
from xdcf.ranking.shards import Shard, Shards
from xdcf.ranking.signals import SignalData
from xdcf.ranking.signals.elsewhere import borrowed
from xdcf.ranking.signals.pruning import Pruning
from xdcf.ranking.stats import LEAST_EVENTS, THIN_SHARE, event_stats
from xdcf.ranking.training.on_sale import on_sale_of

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


@dataclass
class DomainSets:
    """What is worked out once for a fit or an update, and then given to each scorer's."""

    index: Index
    log: EventLog
    shards: Shards[Shard]
    seed: int
    threads: int
    has_markets: bool
    earlier: Ranking | None = None  # an update keeps its sets

    @cached_property
    def item_events(self) -> Offsets:
        return self.shards.total(attrgetter("item_events"))

    @cached_property
    def matches(self) -> Matches | None:
        catalogue, homes = self.log.features[1], self.index.items.home
        if not self.has_markets or self.index.shared != "none" or catalogue is None:
            return None
        return match_items(catalogue, homes, self.item_events, self.threads)

    @cached_property
    def scorer_of(self) -> Domains:
        """By domain."""
        index, count = self.index, len(self.index.domains)
        if self.earlier is not None:
            return self.earlier.scorer_by_domain(index)
        if count == 1 or (index.items.shared and (index.users.shared or not self.has_markets)):
            return np.zeros(count, np.int16)
        pooled = self._pooled(None if self.matches is None else self.matches.product)
        return _related_domains(pooled, count, self.has_markets, self.seed)

    @cached_property
    def products(self) -> Codes:
        """By item, the one that stands for its product among its own scorer's items."""
        items = np.arange(len(self.index.items), dtype=np.int32)
        if self.matches is None:
            return items
        keys = self.scorer_of[self._homes].astype(np.int64) << 32 | self.matches.product
        order = np.argsort(self.matches.product != items, kind="stable").astype(np.int32)
        distinct, firsts = np.unique(keys[order], return_index=True)
        return order[firsts][distinct.searchsorted(keys)]

    def ranking(
        self, fit: Callable[[int, SignalData], Scorer], is_blended: bool, added: Doubles | None
    ) -> Ranking:
        """Of the scorers that ``fit`` gives for their places. ``added`` is ``Ranking``'s."""
        scorers: list[Scorer] = []
        products = None if self.matches is None else self.products
        pooled, shares_items = self._pooled(products), self.index.items.shared
        for place in range(self.scorer_of.max() + 1):
            inside = self.scorer_of == place
            data = self._data(pooled if inside.all() else pooled.map(Shard.among, inside), place)
            if place and self.has_markets and (shares_items or products is not None):
                data = self._borrowing(data, scorers[0].signals, inside)
            scorer = fit(place, data)
            on_sale = on_sale_of(scorer, data, self._homes, self.log, added) if is_blended else None
            scorers.append(self._with_own_items(replace(scorer, on_sale=on_sale)))
        ranking = Ranking(tuple(scorers), "none", int(self.item_events.sum()), added)
        if not self.has_markets:
            return ranking
        ranking = replace(ranking, scorer_of=self.scorer_of, shares_items=shares_items)
        return replace(ranking, matches=self.matches, products=products)

    def _pooled(self, products: Codes | None) -> Shards[Shard]:
        """With each matched item as its product."""
        return self.shards if products is None else self.shards.map(Shard.recoded, products)

    def _data(self, shards: Shards[Shard], place: int) -> SignalData:
        index, log, inside = self.index, self.log, self.scorer_of == place
        homes = self._homes * (not self.has_markets)  # markets have one catalogue
        # The items of a domain that has no events yet are ranked as if they were in the largest.
        events = np.bincount(homes, self.item_events)
        domains = np.where(events[homes] > 0, homes, events.argmax()).astype(np.int16)
        members = inside[self._homes] | index.items.shared
        members &= self.products == np.arange(len(homes))
        if self.earlier is None:
            has_markets = bool(self.has_markets and inside.sum() > 1)
            stats = replace(event_stats(shards, log.now, domains), has_markets=has_markets)
        else:
            stats = self.earlier.scorers[place].signals.stats
        count = int(shards.total(attrgetter("item_events")).sum())
        items = index.items, log.items, members, domains
        data = SignalData(shards, *items, stats, count, log.now, self.seed, self.threads)
        if not stats.has_markets:
            return data
        offers = self._offers.rows(np.where(inside, np.arange(len(inside)), -1))
        is_open = index.users.shared or self._offers.counts()[-1] > 0
        return replace(data, offers=offers, is_closed=not is_open)

    def _borrowing(self, data: SignalData, lender: Signals, inside: Mask) -> SignalData:
        theirs = self.products if self.matches is None else self.matches.product
        offered = np.zeros(len(theirs), bool)
        offered[self._offers.rows(np.flatnonzero([*inside, True])).columns] = True
        return replace(data, borrowed=borrowed(lender, theirs, data.members), offered=offered)

    def _with_own_items(self, scorer: Scorer) -> Scorer:
        signals, markets = scorer.signals, scorer.signals.markets
        if markets is None or self.index.items.shared:
            return scorer
        places = markets.listings.places(self._homes, self.products)
        own_items = markets.listings.columns.copy()
        own_items[places[places >= 0]] = np.flatnonzero(places >= 0)
        markets = replace(markets, products=self.products, own_items=own_items)
        fitted = signals.fitted | {"markets": replace(signals.fitted["markets"], markets=markets)}
        return replace(scorer, signals=replace(signals, fitted=fitted))

    @property
    def _homes(self) -> Domains:
        """Each item's domain. Items that the domains share are ranked as one domain."""
        return self.index.items.home * (not self.index.items.shared)

    @cached_property
    def _offers(self) -> Sparse:
        """As ``EventLog.offers``, also for shops."""
        items, catalogue = self.index.items, self.log.features[1]
        listed = np.flatnonzero(catalogue.described if catalogue and not items.shared else [])
        cells = items.home[listed].astype(np.int32), self.products[listed]
        return self.log.offers or Sparse.of_pairs(*cells, len(self.index.domains) + 1, len(items))


def _related_domains(shards: Shards[Shard], count: int, by_items: bool, seed: int) -> Domains:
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
