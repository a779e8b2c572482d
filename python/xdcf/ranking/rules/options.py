"""The rules, each of which turns one option of a request into fields of its ``Query``.

A new option needs a rule in ``RULES``, and its parameter in ``Recommender.recommend``. A filter's
rule returns ``query.only(items)``, with a mask of the items that pass.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final

import numpy as np

from xdcf.arrays import Codes, Doubles, Floats
from xdcf.constraints import Constraint
from xdcf.data.catalogue.availability import available
from xdcf.data.index import Index
from xdcf.errors import SettingError
from xdcf.messages import Option
from xdcf.ranking.query import LENGTHS, Cap, Query
from xdcf.ranking.rules import given_items
from xdcf.ranking.rules.conditions import ColumnValues, Pairs
from xdcf.ranking.rules.inventory import Inventory

_FLAGS: Final = Constraint(bool)
_FACTORS: Final = Constraint(high=1e9)
_LEAST_FACTOR: Final = 1e-15  # of the largest, so that items with a factor of 0 keep their order


def _available_only(query: Query, value: Any, inventory: Inventory) -> Query:
    _FLAGS.check("available_only", value)
    catalogue = inventory.log.items if value else None
    if catalogue is None or (on_sale := inventory.memo(available, catalogue)) is None:
        return query
    query = query.only(on_sale)
    return query if query.allowed_count(1) else query.with_note("No item can be sold.")


def _where(query: Query, conditions: Any, inventory: Inventory) -> Query:
    which = "No item" if query.allowed is None else "No item that can be sold"
    for name, given in _as_dict("where", conditions, '{"price": {"max": 20}}').items():
        for test in given.keys() - {"min", "max", "not"} if isinstance(given, Mapping) else ():
            raise SettingError(f"where[{name!r}] takes 'min', 'max' and 'not', not {test!r}.")
        tests = given.items() if isinstance(given, Mapping) else [("in", given)]
        condition = tuple((x, y if x in ("min", "max") else _values(y)) for x, y in tests)
        column = inventory.values(name, "where")
        query = query.only(inventory.memo(ColumnValues.passing, column, condition))
    is_empty = conditions and not query.allowed_count(1)
    return query.with_note(f"{which} passes ", Option("where"), ".") if is_empty else query


def _boost(query: Query, boosts: Any, inventory: Inventory) -> Query:
    """A column of factors, a factor for some values of some columns, or a list of those."""
    parts: list[tuple[str, Pairs | None]] = []
    for each in boosts if isinstance(boosts, list | tuple) else [boosts]:
        if isinstance(each, str):
            parts.append((each, None))
            continue
        for name, factors in _as_dict("boost", each, '{"brand": {"own": 1.5}}').items():
            for value, factor in _as_dict(f"boost[{name!r}]", factors, '{"own": 1.5}').items():
                _FACTORS.check(f"boost[{name!r}][{value!r}]", factor)
            parts.append((name, tuple(zip(_values(factors), factors.values(), strict=True))))
    memo = inventory.memo
    columns = [memo(ColumnValues.factors, inventory.values(x, "boost"), y) for x, y in parts]
    return query.changed(boosts=memo(_multiplied, *columns)) if parts else query


def _max_per(query: Query, limits: Any, inventory: Inventory) -> Query:
    """A cap for each column of the catalogue, or ``"domain"``, that ``limits`` names."""
    for name, limit in _as_dict("max_per", limits, '{"brand": 2}').items():
        LENGTHS.check(f"max_per[{name!r}]", limit)
    return query.changed(caps=tuple(Cap(inventory.groups(x), int(y)) for x, y in limits.items()))


def _columns(query: Query, names: Any, inventory: Inventory) -> Query:
    return query.changed(columns={x: inventory.shown(x) for x in _as_list(names)})


# By the option's name. A rule is called with the option's value, unless that is None.
RULES: Final[dict[str, Callable[[Query, Any, Inventory], Query]]] = {
    "available_only": _available_only,
    "where": _where,
    "boost": _boost,
    "max_per": _max_per,
    "columns": _columns,
    "pin": given_items.pinned,
    "allow": partial(given_items.item_filter, "allow"),
    "deny": partial(given_items.item_filter, "deny"),
    "basket": given_items.basket,
    "items": given_items.reranked,
}
_OF_THE_CATALOGUE: Final[tuple[str, ...]] = ("available_only", "where", "boost", "max_per")


def make_query(
    inventory: Inventory, users: Codes, k: int, domains: tuple[int, ...], options: dict[str, Any]
) -> Query:
    """An option that has a rule goes through it. Any other is the ``Query``'s field as it is."""
    options.setdefault("available_only", options.get("placement") != "audience")
    given = {x: y for x in RULES if x in options and (y := options.pop(x)) is not None}
    query = Query(users, k, domains, **options)
    if inventory.log.items is not None and inventory.log.items.markets:
        waiting = {name: given.pop(name) for name in _OF_THE_CATALOGUE if name in given}
        apply_rules(query, waiting, inventory)  # which refuses a wrong one now
        query = query.changed(market_rules=waiting)
    query = apply_rules(query, given, inventory)
    allows_some = query.domains and query.allowed is not None and query.allowed_count(1)
    if allows_some and not inventory.in_domains(query).allowed_count(1):
        return query.with_note("No item that is allowed is in that ", Option("domain"), ".")
    return query


def apply_rules(query: Query, values: Mapping[str, Any], inventory: Inventory) -> Query:
    for name, value in values.items():
        query = RULES[name](query, value, inventory)
    return query


def domain_codes(index: Index, domain: Any) -> tuple[int, ...]:
    """The codes of one domain's name, or of several; none for None."""
    if domain is None:
        return ()
    if not (names := _as_list(domain)):
        raise SettingError(Option("domain"), " is empty. Name a domain, or leave it out for all.")
    return tuple(dict.fromkeys(map(index.domain_code, names)))


def _multiplied(*columns: Doubles) -> Floats:
    """At most 1, since only the factors' ratios matter."""
    product = np.prod([factors / (factors.max() or 1) for factors in columns], axis=0)
    return (product / (product.max() or 1)).clip(_LEAST_FACTOR).astype(np.float32)


def _as_dict(option: str, value: Any, example: str) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise SettingError(f"{option} takes a dict such as {example}, not {value!r:.100}.")
    return value


def _values(given: Any) -> tuple[Any, ...]:
    return tuple(x.item() if isinstance(x, np.number | np.bool_) else x for x in _as_list(given))


def _as_list(names: Any) -> list[Any]:
    return [names] if isinstance(names, str) or not np.iterable(names) else list(names)
