"""The rules that take items: ``allow``, ``deny``, ``pin``, a ``basket`` and those to rerank."""

from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any, Final

import numpy as np
import pyarrow.compute as pc

from xdcf.arrays import Codes
from xdcf.data.ids import IdColumn
from xdcf.data.index import Index, Role
from xdcf.data.reading.side_tables import IdTable, read_id_table
from xdcf.data.sparse import Sparse
from xdcf.errors import DataError, SettingError
from xdcf.messages import Message, Option, counted
from xdcf.ranking.query import LENGTHS, Query
from xdcf.ranking.rules.inventory import Inventory

_MOST_PINS: Final = 100


def item_filter(name: str, query: Query, source: Any, inventory: Inventory) -> Query:
    """``allow`` or ``deny``: items for all users, or a table with each user's."""
    index, table, option = inventory.index, read_id_table(source, "item"), Option(name)
    rows, items = codes_of(index, "item", table)
    if len(table.ids) and not len(items):
        given, own = counted(len(table.ids.names), "item"), index.items.names[0].as_py()
        examples = f", such as {table.ids.at(0)!r}. Its own IDs look like {own!r}."
        query = query.with_note(f"The model has none of the {given} in ", option, examples)
    elif name == "allow" and not len(table.ids):
        query = query.with_note(option, " is empty, so no item can be listed.")
    if name == "allow":
        codes = np.full(len(table.ids), -1, np.int32)
        codes[rows] = items
        query = query.changed(asked={**query.asked, "allowed item": (table.ids, codes)})
    if table.user is None:
        passes = np.full(len(index.items), name == "deny")
        passes[items] = name == "allow"
        return query.only(passes)
    if query.similar or query.ids is None:
        raise DataError("Give ", option, " items alone here, without a column of users.")

    asked, by_user = query.ids, _by_user(query, table.user.take(rows), items, len(index.items))
    query = query.changed(**{name: by_user})
    if not len(items) or not len(asked):
        return query
    if name == "allow" and (empty := by_user.counts() == 0).any():
        users = f"{empty.sum():,} of the users, such as {asked.at(empty.argmax())!r}"
        return query.with_note(option, f" has no item for {users}, so they get no list.")
    if not len(by_user.columns) and not index.users.has(table.user).any():
        examples = f", such as {table.user.at(0)!r}. Those asked about look like {asked.at(0)!r}."
        return query.with_note("The model has none of the users in ", option, examples)
    return query


def pinned(query: Query, places: Any, inventory: Inventory) -> Query:
    """Items that stand at these ranks, counted from 1, in each list whose filters they pass."""
    if not isinstance(places, Mapping) or len(places) > _MOST_PINS:
        usual = f'the ranks of up to {_MOST_PINS} items, as in {{"sku9": 1}}'
        raise SettingError(f"pin takes {usual}, not {places!r:.100}.")
    for item, rank in places.items():
        LENGTHS.check(f"pin[{item!r}]", rank)
    if len(set(places.values())) < len(places):
        raise SettingError(Option("pin"), " gives two items the same rank.")
    if not places:
        return query
    places = dict(sorted(places.items(), key=itemgetter(1)))
    table, codes = inventory.memo(_found, query.domains, tuple(places), inventory.index)
    ranks = np.array([*places.values()], np.int32)[codes >= 0]
    asked = {**query.asked, "pinned item": (table.ids, codes)}
    return query.changed(pins=codes[codes >= 0], pin_places=ranks - 1, asked=asked)


def basket(query: Query, source: Any, inventory: Inventory) -> Query:
    """The lists are then for the rest of each user's order. Its owner need not be known."""
    if query.placement is not None:
        problem = " asks for the rest of an order, so leave out "
        raise SettingError(Option("basket"), problem, Option("placement"), ".")
    table, codes = _found(query.domains, source, inventory.index)
    owner = table.user and table.user.take(codes >= 0)
    baskets = _by_user(query, owner, codes[codes >= 0], len(inventory.index.items))
    asked = {**query.asked, "basket item": (table.ids, codes)}
    if query.ids is not None and "user" in asked:
        asked["user"] = query.ids, np.where(baskets.counts() > 0, 0, query.users)
    return _checked(query, table, "basket").changed(placement="cart", baskets=baskets, asked=asked)


def reranked(query: Query, source: Any, inventory: Inventory) -> Query:
    """Each list holds just these items, whatever ``k``. Unknown ones get codes past the model's."""
    count = len(inventory.index.items)
    table, codes = _found(query.domains, source, inventory.index)
    asked, unknown = {**query.asked, "given item": (table.ids, codes)}, table.ids.take(codes < 0)
    names, new = np.unique(unknown.codes, return_inverse=True)
    codes = codes.copy()
    codes[codes < 0] = count + new
    given = _by_user(query, table.user, codes, count + len(names))
    allow = replace(given.take(given.columns < count), column_count=count)
    unknown = IdColumn(unknown.names, names, unknown.id_type)
    fields = {"given": given, "unknown_items": unknown, "k": int(given.counts().max(initial=1))}
    return _checked(query, table, "items").changed(allow=allow, asked=asked, **fields)


def codes_of(index: Index, role: Role, table: IdTable) -> tuple[Codes, Codes]:
    """The known IDs of a table, as its rows and their codes. Without a domain, an ID is in all."""
    entities = index.entities(role)
    has_domains = table.domain is not None and not entities.shared
    domain = index.domain_codes(table.domain, len(table.ids)) if has_domains else None
    return entities.find_everywhere(entities.respelt(table.ids), domain)


def _checked(query: Query, table: IdTable, option: str) -> Query:
    owner, asked = table.user, query.ids
    if owner and asked and not pc.is_in(owner.names, asked.names.take(asked.codes)).true_count:
        examples = f", such as {owner.at(0)!r}. Those asked about look like {asked.at(0)!r}."
        return query.with_note("No list is for any of the users in ", Option(option), examples)
    return query


def _found(domains: tuple[int, ...], source: Any, index: Index) -> tuple[IdTable, Codes]:
    """A code for each row. An ID that several domains have is of the one that is listed."""
    table = read_id_table(source, "item")
    ids, domain = table.ids, index.domain_codes(table.domain, len(table.ids))
    if ids.id_type != index.items.id_type or table.user is not None:
        ids = index.items.respelt(ids)
    if table.domain is None and len(domains) == 1:
        listed = np.full_like(domain, domains[0])
        domain = np.where(index.items.find(ids, listed, "item") < 0, domain, listed)
    advice = Message("List one ", Option("domain"), ", or give a table with a domain column.")
    return table, index.items.find(ids, domain, "item", advice)


def _by_user(query: Query, owner: IdColumn | None, items: Codes, count: int) -> Sparse:
    """A row of items for each user asked about. Items with no ``owner`` are everyone's."""
    if owner is None or query.ids is None:
        distinct, users = np.unique(items), len(query.users)
        return Sparse(np.arange(users + 1) * len(distinct), np.tile(distinct, users), count)
    # Users are matched by ID, since they need not be the model's.
    asked = query.ids.names.take(query.ids.codes)
    places = pc.index_in(asked, owner.names).fill_null(-1).to_numpy()
    return Sparse.of_pairs(owner.codes, items, len(owner.names), count).rows(places)
