"""Which products cannot be sold, by the words and flags in ``availability.toml``."""

import re
import tomllib
from pathlib import Path
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Mask
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.catalogue.values import as_text, plain_word
from xdcf.messages import Message, Option, counted, listed

_WORDS: Final = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def available(catalogue: Catalogue) -> Mask | None:
    """Which rows can be sold, or None if all can."""
    marks = [*_unavailable(catalogue).values()]
    return ~np.any(marks, axis=0) if marks else None


def availability_notes(catalogue: Catalogue) -> list[str]:
    found = [_unavailable(catalogue.in_market(at)) for at in range(len(catalogue.markets) or 1)]
    if not (marks := [rows for each in found for rows in each.values()]):
        return []
    count, where = int(np.any(marks, axis=0).sum()), " in some market" * bool(catalogue.markets)
    names = listed([*{name: 0 for each in found for name in each}])
    fact = f"{counted(count, 'item')} cannot be sold{where}, going by {names}. Such items are"
    return [Message(fact, " not listed unless you pass ", Option("available_only", False), ".")]


def _unavailable(catalogue: Catalogue) -> dict[str, Mask]:
    """By column, the rows that it calls so, if any."""
    table = catalogue.table
    found, parents = _marked(table, _WORDS["rule"]), _marked(table, [_WORDS["parent"]])
    if not (found and parents and catalogue.product):
        return found
    # A draft takes its variants with it, and a product is sold out when all of them are.
    groups, is_parent = catalogue.groups(catalogue.product), next(iter(parents.values()))
    is_variant = ~is_parent & (groups >= 0)
    for name, marks in found.items():
        hidden = groups[is_parent & marks & ("stock" not in name.lower())]
        marks |= is_variant & np.isin(groups, hidden)
        is_derived = is_parent & np.isin(groups, groups[is_variant])
        marks[is_derived] = ~np.isin(groups[is_derived], groups[is_variant & ~marks])
    return found


def _marked(table: pa.Table, rules: list[dict[str, Any]]) -> dict[str, Mask]:
    found: dict[str, Mask] = {}
    for name, values in zip(table.column_names, table.columns, strict=True):
        for rule in (x for x in rules if re.fullmatch(x["column"], plain_word(name))):
            is_few = len(values) - values.null_count < rule.get("fewest", 0)
            if is_few or pa.types.is_binary(values.type) or pa.types.is_nested(values.type):
                continue
            cells = as_text(values.combine_chunks())
            words = {cell: plain_word(cell) for cell in pc.unique(cells).drop_null().to_pylist()}
            numbers = (x for x in words.values() if x.lstrip("-").isdecimal())
            marks = [cell for cell, word in words.items() if re.fullmatch(rule["value"], word)]
            if marks and all(re.fullmatch(rule.get("only", ".*"), x) for x in numbers):
                rows = np.asarray(pc.is_in(cells, pa.array(marks, cells.type)))
                found[name] = found.get(name, False) | rows
    return found
