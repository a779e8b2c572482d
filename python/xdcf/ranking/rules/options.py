"""The rules, each of which turns one option of a request into fields of its ``Query``.

A new option needs a rule in ``RULES``, and its parameter in ``Recommender.recommend``. A filter's
rule returns ``query.only(items)``, with a mask of the items that pass.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Codes
from xdcf.data.index import Index
from xdcf.errors import DataError, SettingError
from xdcf.messages import Option
from xdcf.ranking.query import LENGTHS, Cap, Query
from xdcf.ranking.rules import given_items
from xdcf.ranking.rules.inventory import Inventory


def _max_per(query: Query, limits: Any, inventory: Inventory) -> Query:
    """A cap for each column of the catalogue, or ``"domain"``, that ``limits`` names."""
    if not isinstance(limits, Mapping):
        example = '{"brand": 2}'
        raise SettingError(f"max_per takes a limit by column, as in {example}, not {limits!r}.")
    caps = []
    for name, limit in limits.items():
        LENGTHS.check(f"max_per[{name!r}]", limit)
        if ("groups", name) not in inventory.cache:
            inventory.cache["groups", name] = _groups(inventory, name)
        caps.append(Cap(inventory.cache["groups", name], int(limit)))
    return query.changed(caps=tuple(caps))


def _columns(query: Query, names: Any, inventory: Inventory) -> Query:
    return query.changed(columns={x: inventory.column(x, "columns") for x in _as_list(names)})


# By the option's name. A rule is called with the option's value, unless that is None.
RULES: Final[dict[str, Callable[[Query, Any, Inventory], Query]]] = {
    "max_per": _max_per,
    "columns": _columns,
    "allow": partial(given_items.item_filter, "allow"),
    "deny": partial(given_items.item_filter, "deny"),
    "basket": given_items.basket,
    "items": given_items.reranked,
}


def make_query(inventory: Inventory, *fields: Any, **options: Any) -> Query:
    """An option that has a rule goes through it. Any other is the ``Query``'s field as it is."""
    values = [options.pop(name, None) for name in RULES]
    query = Query(*fields, **options)
    for rule, value in zip(RULES.values(), values, strict=True):
        if value is not None:
            query = rule(query, value, inventory)
    allows_some = query.domains and query.allowed is not None and query.allowed.any()
    if allows_some and not np.any(inventory.in_domains(query).allowed):
        return query.with_note("No item that is allowed is in that ", Option("domain"), ".")
    return query


def domain_codes(index: Index, domain: Any) -> tuple[int, ...]:
    """The codes of one domain's name, or of several; none for None."""
    if domain is None:
        return ()
    if not (names := _as_list(domain)):
        raise SettingError(Option("domain"), " is empty. Name a domain, or leave it out for all.")
    return tuple(dict.fromkeys(map(index.domain_code, names)))


def _groups(inventory: Inventory, name: str) -> Codes:
    """A code for each item's value in a column, or -1 for a blank."""
    if name == "domain":
        return inventory.index.items.home.astype(np.int32)
    values = inventory.column(name, "max_per")
    if pa.types.is_nested(values.type):
        raise DataError(f"The column {name!r} holds lists, and a cap needs one value an item.")
    text = values.cast(pa.large_string())
    is_blank = pc.is_in(pc.utf8_trim_whitespace(text), pa.array(["", "nan"], text.type))
    return pc.if_else(is_blank, None, text).dictionary_encode().indices.fill_null(-1).to_numpy()


def _as_list(names: Any) -> list[Any]:
    return [names] if isinstance(names, str) or not np.iterable(names) else list(names)
