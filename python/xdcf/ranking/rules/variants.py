"""Lists of a ranking that knows only products, with one variant standing for each."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xdcf.arrays import Array, Codes, Floats, Mask, counts_of, lookup, owners
from xdcf.data.histories import Histories
from xdcf.data.log.event_log import EventLog
from xdcf.data.roles import WANTED
from xdcf.data.sparse import Sparse, find_cells
from xdcf.ranking.lists import Lists, Rank
from xdcf.ranking.memo import Memo, frozen
from xdcf.ranking.query import Query


@dataclass(frozen=True, eq=False)
class Variants:
    """Of those that pass the filters, it lists a pinned one, the user's own or the best seller."""

    products: Codes  # as in ``EventLog``
    log: EventLog
    memo: Memo

    def top(self, rank: Rank, query: Query, k: int, threads: int) -> Lists:
        """As ``rank`` would give, if it knew the variants."""
        products, pins = self.products, self.products[query.pins]
        merits = self.memo(np.multiply, self._sales, 1 if query.boosts is None else query.boosts)
        shown, allowed, boosts = self.memo(_best, products, merits, query.allowed, query.boosts)
        pooled = query.changed(allowed=allowed, boosts=boosts, pins=pins, shown=shown)
        deny = self._pooled(query.deny)
        row, variant = self._preferred(query, merits, deny)
        if query.allow is not None:
            allow = Sparse.of_pairs(row, products[variant], len(query.users), len(products))
            pooled = pooled.changed(allow=allow)
        if deny is not None:
            is_gone = self._among(row, variant, owners(deny.starts), deny.columns) < 0
            pooled = pooled.changed(deny=deny.take(is_gone))
        if query.similar:
            pooled = pooled.changed(users=lookup(products, query.users, -1))
        elif query.histories is not None:
            events = query.histories
            events = self._histories if events is self.log.prepared else self._recoded(events)
            pooled = pooled.changed(histories=events, baskets=self._pooled(query.baskets))

        lists = rank(pooled, k, threads)
        rows, found = np.arange(len(query.users))[:, None], lists.items
        lists.items = lookup(shown, found, -1)
        if len(row):
            own = self._among(row, variant, rows, found)
            lists.items = np.where(own < 0, lists.items, own)
        if lists.because is not None:
            lists.because = self._among(*_own_items(query, False), rows, lists.because)
        return lists

    def _preferred(self, query: Query, merits: Array, deny: Sparse | None) -> tuple[Codes, Codes]:
        """Rows, and the variants that pass their filters and come before the best seller.

        ``deny`` is the query's, by product.
        """
        rows = np.arange(len(query.users), dtype=np.int32)
        parts = [(rows.repeat(len(query.pins)), np.tile(query.pins, len(rows)))]
        if query.histories is not None and not query.exclude_seen:
            parts.append(_own_items(query, True))
        if (table := query.allow or deny) is not None:
            row, variant = owners(table.starts), table.columns
            if query.allow is None:  # the other variants of what is denied
                others = self._by_product.rows(variant)
                row, variant = row.repeat(others.counts()), others.columns
            order = np.lexsort((variant, -merits[variant]))
            parts.append((row[order], variant[order]))
        row, variant = map(np.concatenate, zip(*parts, strict=True))
        passes = np.ones(len(row), bool) if query.allowed is None else query.allowed[variant]
        for table, is_wanted in [(query.allow, True), (query.deny, False)]:
            passes &= table is None or table.holds(row, variant) == is_wanted
        return row[passes], variant[passes]

    def _among(self, row: Codes, variant: Codes, rows: Array, products: Codes) -> Codes:
        """For each of these rows and products, the first such ``variant``, or -1."""
        places = find_cells(rows, products, among=(row, self.products[variant]))
        return lookup(variant, places, -1)

    def _pooled(self, table: Sparse | None) -> Sparse | None:
        return table and replace(table, columns=self.products[table.columns]).sorted()

    def _recoded(self, events: Histories) -> Histories:
        return replace(events, item=self.products[events.item])

    @cached_property
    def _histories(self) -> Histories:
        return self._recoded(self.log.prepared)

    @cached_property
    def _by_product(self) -> Sparse:
        count = len(self.products)
        return Sparse.of_pairs(self.products, np.arange(count, dtype=np.int32), count, count)

    @cached_property
    def _sales(self) -> Array:
        parts = self.log.prepared_with_guests()
        sales = (counts_of(x.item[x.having(WANTED)], len(self.products)) for x in parts)
        return frozen(sum(sales, np.ones(len(self.products))))


def _best(
    products: Codes, merits: Array, allowed: Mask | None, boosts: Floats | None
) -> tuple[Codes, Mask, Floats | None]:
    """By product: its best variant that is allowed, whether it has one, and that one's boost."""
    variants = np.arange(len(products)) if allowed is None else np.flatnonzero(allowed)
    highest, shown = np.zeros(len(products)), np.full(len(products), -1, np.int32)
    np.maximum.at(highest, products[variants], merits[variants])
    best = variants[merits[variants] == highest[products[variants]]][::-1]
    shown[products[best]] = best  # the last to be written stays
    return shown, shown >= 0, None if boosts is None else boosts[shown]


def _own_items(query: Query, only_bought: bool) -> tuple[Codes, Codes]:
    """Rows and their items: those of the basket, and then the latest of the history."""
    assert query.histories is not None
    events = query.histories.of_users(query.users)
    events = events.take(events.having(WANTED)) if only_bought else events
    row, item = owners(events.starts), events.item
    if (baskets := query.baskets) is not None and not only_bought:
        row, item = np.append(row, owners(baskets.starts)), np.append(item, baskets.columns)
    return row[::-1], item[::-1]
