"""Which products cannot be sold, by the words and flags in ``availability.toml``."""

import re
import tomllib
from pathlib import Path
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Mask
from xdcf.data.catalogue.values import as_text
from xdcf.messages import Message, Option, counted, listed

_RULES: Final = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["rule"]


def unavailable(table: pa.Table) -> dict[str, Mask]:
    """By column, the rows that it calls so, if there are any."""
    found: dict[str, Mask] = {}
    for name, values in zip(table.column_names, table.columns, strict=True):
        for rule in (x for x in _RULES if re.fullmatch(x["column"], _plain(name))):
            if pa.types.is_binary(values.type) or pa.types.is_nested(values.type):
                continue
            cells = as_text(values.combine_chunks())
            words = {cell: _plain(cell) for cell in pc.unique(cells).drop_null().to_pylist()}
            numbers = (x for x in words.values() if x.lstrip("-").isdecimal())
            marks = [cell for cell, word in words.items() if re.fullmatch(rule["value"], word)]
            if marks and all(re.fullmatch(rule.get("only", ".*"), x) for x in numbers):
                rows = np.asarray(pc.is_in(cells, pa.array(marks, cells.type)))
                found[name] = found.get(name, False) | rows
    return found


def availability_notes(table: pa.Table) -> list[str]:
    if not (found := unavailable(table)):
        return []
    count = counted(int(np.any([*found.values()], axis=0).sum()), "item")
    fact = f"{count} cannot be sold, going by {listed([*found])}. Such items are not listed"
    return [Message(fact, " unless you pass ", Option("available_only", False), ".")]


def _plain(text: str) -> str:
    return re.sub(r"(?!^-)[\W_]", "", text[:200].strip().lower())
