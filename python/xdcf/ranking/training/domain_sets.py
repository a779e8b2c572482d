"""Sets of related domains, each of which has a scorer: their events, and the items that it lists.

Domains that share only their users are the parts of one catalogue. Any others are markets, which
share products: by their IDs, or as far as their rows of the catalogue match.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from xdcf.arrays import Codes, Domains, Doubles, Mask, Offsets
from xdcf.data.catalogue.matches import Matches, match_items
from xdcf.data.index import Index
from xdcf.data.log.event_log import EventLog
from xdcf.data.sparse import Sparse
from xdcf.ranking.ranking import Ranking
from xdcf.ranking.scorer import Scorer, Signals
from xdcf.ranking.shards import Shard, Shards
from xdcf.ranking.signals import SignalData
from xdcf.ranking.signals.elsewhere import borrowed
from xdcf.ranking.stats import event_stats
from xdcf.ranking.training.on_sale import on_sale_of
from xdcf.ranking.training.related import related_domains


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
        return related_domains(pooled, count, self.has_markets, self.seed)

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
