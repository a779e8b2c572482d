"""What the rules know of a model's items: their domains, and the columns of the catalogue."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from xdcf.arrays import Array, Codes, Domains, Mask, lookup, owners
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.catalogue.values import as_text
from xdcf.data.histories import listings_of
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.index import Index
from xdcf.data.log.event_log import EventLog
from xdcf.data.sparse import Sparse
from xdcf.errors import DataError
from xdcf.messages import Option
from xdcf.ranking.memo import Memo, frozen
from xdcf.ranking.query import Query
from xdcf.ranking.rules.conditions import ColumnValues
from xdcf.ranking.rules.variants import Variants

_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Inventory:
    index: Index  # whose users are those that a query's codes stand for
    log: EventLog  # of the whole model, also in a call with ``history=``
    memo: Memo = field(default_factory=Memo)  # as ``once``, for what requests vary without end
    _kept: dict[Any, Any] = field(default_factory=dict)  # a field, so that ``replace`` shares it

    def once(self, key: Any, build: Callable[[], _Result]) -> _Result:
        """What ``build`` gave the first time, which spares each request a pass over the items."""
        if key not in self._kept:
            self._kept[key] = build()
        return self._kept[key]

    def column(self, name: str, option: str) -> pa.Array:
        """A column of the catalogue, with a row for each item, for the ``option`` of this name."""
        return self._catalogue(option).column(name)

    def shown(self, name: str) -> pa.Array:
        """The same column for display. If markets differ, each one's values follow."""
        values, count = self.column(name, "columns"), len(self._catalogue("columns").markets)

        def stacked() -> pa.Array:
            parts = [values, *(self.in_market(at).column(name, "columns") for at in range(count))]
            is_alike = len({part.type for part in parts}) == 1
            return pa.concat_arrays(parts if is_alike else [*map(as_text, parts)])

        return self.once(("shown", name), stacked) if count else values

    def in_market(self, domain: int) -> "Inventory":
        """With that market's own rows of the catalogue."""

        def of_market() -> Inventory:
            items = self._catalogue("domain").in_market(domain)
            return Inventory(self.index, replace(self.log, items=items))

        return self.once(("market", domain), of_market)

    def values(self, name: str, option: str) -> ColumnValues:
        """The same column, ready for conditions."""
        return self.memo(ColumnValues, self._catalogue(option), name)

    def groups(self, name: str) -> Codes:
        """A code for each item's value in a column, or its ``"domain"``; -1 for a blank."""
        if name == "domain":
            return self.once("homes", lambda: self.index.items.home.astype(np.int32))
        return self.memo(Catalogue.groups, self._catalogue("max_per"), name)

    @property
    def variants(self) -> Variants | None:
        if (products := self.log.products) is None:
            return None
        return self.once("variants", lambda: Variants(frozen(products), self.log, self.memo))

    def items_of(self, domain: int) -> Mask:
        """The items that appear in a domain: by their events, or in its part of the catalogue."""
        return self.once(("domain", domain), lambda: frozen(self._present_in(domain)))

    def by_market(self, query: Query) -> Iterator[tuple[Array | slice, Query]]:
        """The query's rows, and a query for them, in each market. A list is of its market alone.

        That is the one domain asked for, or else the user's own.
        """
        index, asked, count = self.index, query.domains, len(query.users)
        owner = index.items if query.similar else index.users
        markets = lookup(owner.home, query.users, NO_DOMAIN)
        if len(asked) == 1:
            markets[:] = asked[0]
        elif query.baskets is not None and not index.items.shared:  # a cart is in its items' shop
            markets[owners(query.baskets.starts)] = index.items.home[query.baskets.columns]
        if len(asked) > 1:
            markets[~np.isin(markets, asked) | index.items.shared] = NO_DOMAIN
        query = query.changed(markets=markets)
        for market in set(markets.tolist()) or {NO_DOMAIN}:
            rows = np.flatnonzero(markets == market)
            some = query if len(rows) == count else query.take(rows)
            is_bound = market != NO_DOMAIN and not owner.shared
            yield rows, some.changed(domains=(market,)) if is_bound else some

    def in_domains(self, query: Query) -> Query:
        """The query, with only the items of its domains allowed."""
        if not query.domains or len(self.index.domains) == 1:
            return query
        either = partial(self.memo, np.logical_or)
        return query.only(reduce(either, map(self.items_of, query.domains)))

    def domains_of(self, query: Query, items: Codes) -> Domains:
        """The domain in which each entry is listed, given a row of ``items`` for each user."""
        if len(self.index.domains) == 1:
            return np.zeros(items.shape, np.int16)
        if len(query.domains) == 1:
            return np.full(items.shape, query.domains[0], np.int16)
        users = np.full_like(query.users, -1) if query.similar else query.users
        flat, unplaced = items.ravel(), np.full(items.size, NO_DOMAIN, np.int16)
        domains = self.index.place(users.repeat(items.shape[1]), flat, unplaced)
        if query.domains and self.index.items.shared:
            outside = ~np.isin(domains, query.domains)
            for code in reversed(query.domains):
                domains[outside & self.items_of(code)[flat]] = code
        return domains.reshape(items.shape)

    def _present_in(self, domain: int) -> Mask:
        present = self.index.items.home == domain
        if self.index.items.shared:
            here_or_everywhere = np.array([domain, len(self.index.domains)])
            listings = self.once("listings", self._listings)
            present[listings.rows(here_or_everywhere).columns] = True
            present |= not present.any()  # a market that is yet to open
        return present

    def _listings(self) -> Sparse:
        sizes = len(self.index.domains) + 1, len(self.index.items)
        listings = listings_of(self.log.histories, self.log.guests, *sizes)
        return listings.union(self.log.offers or listings)

    def _catalogue(self, option: str) -> Catalogue:
        if (catalogue := self.log.features[1]) is None:
            cause = " needs a catalogue, and this model has none. Fit it with "
            raise DataError(Option(option), cause, Option("item_features"), ".")
        return catalogue
