"""What ``fit`` and ``fold_in`` take beside their events: interactions, and features."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from xdcf.arrays import Array, lookup
from xdcf.data.catalogue.availability import availability_notes
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.events import Events, Ratings, encode_kinds
from xdcf.data.ids import NO_DOMAIN, IdColumn
from xdcf.data.index import Index, Pairs, Role
from xdcf.data.new_ids import NewIds, merge_ids
from xdcf.data.reading.api import read_interactions
from xdcf.data.reading.side_tables import FeatureTable, read_features
from xdcf.data.reading.source import as_sources
from xdcf.data.readings import Reading, distinct
from xdcf.data.roles import RATING_KIND
from xdcf.data.sparse import Sparse
from xdcf.data.table import Table
from xdcf.errors import DataError
from xdcf.messages import Option, counted


@dataclass(frozen=True)
class Inputs:
    """All that a fit was given, under one index."""

    given: Events  # the first argument's rows, which alone may have ratings
    events: Events  # those and the interactions
    items: Catalogue | None
    users: Catalogue | None
    offers: Sparse | None  # as in ``EventLog``
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, given: Events, item_features: Any, user_features: Any, interactions: Any, product: Any
    ) -> Self:
        readings, notes = list(given.index.readings), list[str]()
        features = read_all_features(item_features, user_features, given.index, readings, notes)
        tables = _interactions(given, interactions, readings)
        added = described(features)
        for table in tables:
            added += NewIds.of_table(given.index, table, "interactions")
        if added:
            index, users, items, domains = merge_ids(given.index, added)
            pairs = Pairs(lookup(users, given.user, -1), items[given.item], domains[given.domain])
            index = replace(index, readings=distinct(readings))
            given = replace(given, index=index, **pairs._asdict())
        events = _stacked(given, tables) if tables else given
        catalogues = {role: _catalogue(events, role, table) for role, table in features.items()}
        notes += [f"{len(events) - len(given):,} interactions shape the lists."] if tables else []
        for role, catalogue in catalogues.items():
            count, columns = int(catalogue.described.sum()), "; ".join(catalogue.summary())
            notes.append(f"Features of {count:,} {role}s. {columns}.")
        if (of_items := catalogues.get("item")) is not None:
            named = (features["item"].columns.schema.metadata or {}).get(b"product", b"").decode()
            if product is None and named in of_items.table.column_names:
                product = named
            of_items = replace(of_items, product=product or "")
            of_items = by_market(of_items, of_items, events.index, features["item"])
            notes += _product_notes(of_items, events.index) + availability_notes(of_items)
        elif product:
            raise DataError(Option("product"), " names a column of ", Option("item_features"), ".")
        offers = offers_of(events.index, features.get("item"))
        return cls(given, events, of_items, catalogues.get("user"), offers, (*notes,))


def read_all_features(
    item_features: Any, user_features: Any, index: Index, *records: Any
) -> dict[Role, FeatureTable]:
    """As ``read_features``, for each table that is given."""
    sources: dict[Role, Any] = {"item": item_features, "user": user_features}
    given = {role: each for role, each in sources.items() if each is not None}
    return {role: read_features(each, role, index, *records) for role, each in given.items()}


def described(features: dict[Role, FeatureTable]) -> list[NewIds]:
    """The IDs of these tables, which may be new."""
    return [NewIds(role, x.ids, x.domain, f"{role}_features") for role, x in features.items()]


def feature_rows(index: Index, role: Role, features: FeatureTable) -> Array:
    """Each code's row, or -1. A row without a domain describes its ID in every domain."""
    entities, domain = index.entities(role), index.domain_codes(features.domain, len(features.ids))
    rows, codes = entities.find_everywhere(features.ids, domain)
    row_of = np.full(len(entities), -1)
    row_of[codes] = rows
    return row_of


def offers_of(index: Index, items: FeatureTable | None, everywhere: bool = True) -> Sparse | None:
    """``EventLog.offers``, from a catalogue. A row with no domain is ``everywhere``, or at home."""
    if items is None or not index.items.shared or len(index.domains) == 1:
        return None
    rows, codes = index.items.find_everywhere(items.ids)
    domain, count = index.domain_codes(items.domain, len(items.ids))[rows], len(index.domains) + 1
    domain = domain if everywhere or items.domain is not None else index.items.home[codes]
    return Sparse.of_pairs(domain.astype(np.int32) % count, codes, count, len(index.items))


def by_market(earlier: Catalogue, new: Catalogue, index: Index, items: FeatureTable) -> Catalogue:
    """``new``, which is ``earlier`` with each item's last row, and with each market's own rows."""
    if not index.items.shared or (items.domain is None and not earlier.markets):
        return new
    rows, codes = index.items.find_everywhere(items.ids)
    domain = index.domain_codes(items.domain, len(items.ids))[rows]

    def own(market: int) -> Catalogue:
        row_of, is_there = np.full(len(new), -1), np.isin(domain, [market, NO_DOMAIN])
        row_of[codes[is_there]] = rows[is_there]
        return earlier.in_market(market).with_values(items.columns, row_of)

    return new.with_markets(map(own, range(len(index.domains))))


def _product_notes(items: Catalogue, index: Index) -> list[str]:
    if (products := items.products(index)) is None:
        return []
    sizes = np.bincount(products)
    sizes = sizes[sizes > 1]
    found = f"{sizes.sum():,} items are variants of {counted(len(sizes), 'product')}"
    return [f"{found}, going by {items.product!r}. A list has one variant of a product."]


def _interactions(given: Events, sources: Any, readings: list[Reading]) -> list[Table]:
    """A table for each source, less what the split that made ``given`` would have held out."""
    if sources is None:
        return []
    tables, index = [], given.index
    for source in as_sources(sources):
        table, own = read_interactions(source, index)
        readings += own
        if len(table) and not (index.users.has(table.user) | index.items.has(table.item)).any():
            raise DataError(
                "The interactions share no user and no item with the other data, so nothing links "
                f"them. Their items look like {table.item.names[0].as_py()!r}, and the others "
                f"like {index.items.names[0].as_py()!r}."
            )
        tables.append(table if given.cut is None else table.take(given.cut.keep(table)))
    return tables


def _stacked(given: Events, interactions: list[Table]) -> Events:
    first = given.to_table()
    if isinstance(given, Ratings) and any(table.kind is not None for table in interactions):
        first = replace(first, kind=first.kind or IdColumn.repeated(RATING_KIND, len(first)))
    pairs = reduce(Pairs.followed_by, map(given.index.encode, interactions), given.pairs)
    rows = Table.stack([first, *interactions])
    kind, kinds = encode_kinds(rows.kind)
    return Events(given.index, *pairs, kind=kind, kinds=kinds, cut=given.cut, **rows.details())


def _catalogue(events: Events, role: Role, features: FeatureTable) -> Catalogue:
    row_of, codes = feature_rows(events.index, role, features), getattr(events, role)
    if not lookup(row_of >= 0, codes).any():
        example = events.index.entities(role).ids(codes[[codes.argmax()]])[0].as_py()
        problem = f" describes no {role} that has a rating or an event, so nothing can be learned"
        clue = f"Its IDs look like {features.ids.at(0)!r}, and the others like {example!r}."
        raise DataError(Option(f"{role}_features"), f"{problem} from it. {clue}")
    reviews = (events.item, events.review) if role == "item" and events.review is not None else None
    return Catalogue.of(role, features.columns, row_of, reviews)
