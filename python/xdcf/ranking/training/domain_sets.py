"""Sets of related domains, each of which has a scorer: their events, and the items that it lists.

Domains that share only their users are the parts of one catalogue. Any others are markets, which
share products: by their IDs, or as far as their rows of the catalogue match.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from xdcf.arrays import Codes, Domains, Doubles, Offsets
from xdcf.data.catalogue.matches import Matches, match_items
from xdcf.data.index import Index
from xdcf.data.log.event_log import EventLog
from xdcf.data.sparse import Sparse
from xdcf.ranking.ranking import Ranking
from xdcf.ranking.scorer import Scorer
from xdcf.ranking.shards import Shard, Shards
from xdcf.ranking.training.on_sale import on_sale_of
from xdcf.ranking.training.related import related_domains


@dataclass
class DomainSets:
    index: Index
    log: EventLog
    shards: Shards[Shard]
    has_markets: bool
    scorer_of: Domains  # by domain
    matches: Matches | None = None

    @classmethod
    def of(
        cls,
        index: Index,
        log: EventLog,
        shards: Shards[Shard],
        has_markets: bool,
        seed: int,
        threads: int,
        scorer_of: Domains | None = None,
    ) -> "DomainSets":
        """An update gives the ``scorer_of`` that it keeps."""
        homes, count, matches = index.items.home, len(index.domains), None
        if has_markets and index.shared == "none" and (catalogue := log.features[1]):
            matches = match_items(
                catalogue, homes, shards.total(attrgetter("item_events")), threads
            )
        if scorer_of is None:
            scorer_of = np.zeros(count, np.int16)
            if count > 1 and (not index.items.shared or (has_markets and not index.users.shared)):
                scorer_of = related_domains(_pooled(shards, matches), count, has_markets, seed)
        if matches is not None:
            apart = scorer_of[homes] != scorer_of[homes[matches.product]]
            product = np.where(apart, np.arange(len(homes), dtype=np.int32), matches.product)
            matches = replace(matches, product=product, similarity=matches.similarity * ~apart)
        return cls(index, log, _pooled(shards, matches), has_markets, scorer_of, matches)

    @cached_property
    def item_events(self) -> Offsets:
        return self.shards.total(attrgetter("item_events"))

    def each(self) -> Iterator[dict[str, Any]]:
        """For each scorer, its fields of ``SignalData``."""
        index, offers, count = self.index, self._offers(), len(self.index.domains)
        homes = 0 * self._homes if self.has_markets else self._homes
        # The items of a domain that has no events yet are ranked as if they were in the largest.
        events = np.bincount(homes, self.item_events)
        domains = np.where(events[homes] > 0, homes, events.argmax()).astype(np.int16)
        for place in range(self.scorer_of.max() + 1):
            inside = self.scorer_of == place
            members = inside[index.items.home] & (self._products == np.arange(len(homes)))
            fields = {"members": members | index.items.shared, "domains": domains}
            if self.has_markets and inside.sum() > 1:
                fields["offers"] = offers.rows(np.where(inside, np.arange(count), -1))
                fields["is_closed"] = not (index.users.shared or offers.counts()[-1])
            shards = self.shards if inside.all() else self.shards.map(Shard.among, inside)
            yield fields | {"shards": shards, "items": index.items, "catalogue": self.log.items}

    def finished(self, scorer: Scorer, shards: Shards[Shard], added: Doubles | None) -> Scorer:
        """With what is on sale, and in the shops' own codes. ``shards`` are the scorer's."""
        signals, markets = scorer.signals, scorer.signals.markets
        scorer = replace(scorer, on_sale=on_sale_of(scorer, shards, self._homes, self.log, added))
        if markets is None or self.index.items.shared:
            return scorer
        places = markets.listings.places(self._homes, self._products)
        own_items = markets.listings.columns.copy()
        own_items[places[places >= 0]] = np.flatnonzero(places >= 0)
        markets = replace(markets, products=self._products, own_items=own_items)
        fitted = signals.fitted | {"markets": replace(signals.fitted["markets"], markets=markets)}
        return replace(scorer, signals=replace(signals, fitted=fitted))

    def ranking(self, scorers: list[Scorer], *fields: Any) -> Ranking:
        scorer_of = self.scorer_of if self.has_markets else None
        return Ranking(
            tuple(scorers),
            *fields,
            scorer_of=scorer_of,
            matches=self.matches,
            shares_items=self.index.items.shared,
        )

    @property
    def _homes(self) -> Domains:
        """Each item's domain. Items that the domains share are ranked as one domain."""
        return 0 * self.index.items.home if self.index.items.shared else self.index.items.home

    @property
    def _products(self) -> Codes:
        count = len(self.index.items)
        return np.arange(count, dtype=np.int32) if self.matches is None else self.matches.product

    def _offers(self) -> Sparse:
        """As ``EventLog.offers``, also for shops."""
        items, catalogue = self.index.items, self.log.features[1]
        listed = np.flatnonzero(catalogue.described if catalogue and not items.shared else [])
        cells = items.home[listed].astype(np.int32), self._products[listed]
        return self.log.offers or Sparse.of_pairs(*cells, len(self.index.domains) + 1, len(items))


def _pooled(shards: Shards[Shard], matches: Matches | None) -> Shards[Shard]:
    """With each matched item as its product."""
    return shards if matches is None else shards.map(Shard.recoded, matches.product)
