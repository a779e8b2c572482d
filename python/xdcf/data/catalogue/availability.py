"""Which products cannot be sold, by the words and flags in ``availability.toml``."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Codes, Mask
from xdcf.data.catalogue.values import as_text

_WORDS: Final = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def unavailable(table: pa.Table, products: Callable[[], Codes] | None) -> dict[str, Mask]:
    """By column, the rows that it calls so, if any. ``products`` gives each row's, or -1."""
    found, parents = _marked(table, _WORDS["rule"]), _marked(table, [_WORDS["parent"]])
    if not (found and parents and products):
        return found
    # A draft takes its variants with it, and a product is sold out when all of them are.
    groups, is_parent = products(), next(iter(parents.values()))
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


def plain_word(text: str) -> str:
    return re.sub(r"(?!^-)[\W_]", "", text[:200].strip().lower())
