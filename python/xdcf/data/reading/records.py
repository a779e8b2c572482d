"""Nested columns as plain ones: a dotted name for each field, and a row for each listed item."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Final

import numpy as np
import pyarrow as pa

from xdcf.arrays import starts_of
from xdcf.data.catalogue.values import is_list, list_lengths
from xdcf.data.reading.cells import TEXT, filled_text
from xdcf.data.reading.formats.block import Block
from xdcf.data.reading.formats.tables import to_arrow

_DEEPEST: Final = 4
_RECORD_OR_LIST: Final = re.compile(r"""\s*(\[\s*\{?|\{)\s*["']|\[\]$""")


def is_nested(values: pa.Array) -> bool:
    """Whether a column holds records or lists, perhaps as JSON, which is how CSV holds them."""
    if values.type != TEXT:
        return pa.types.is_nested(values.type)
    cells = [x for x in values[:100].to_pylist() if x and x not in ("NULL", "null", "\\N")]
    cells = cells or filled_text(values).drop_null()[:100].to_pylist()
    return 2 * sum(map(bool, map(_RECORD_OR_LIST.match, cells))) > len(cells)


def opened(block: Block, places: Iterable[int], is_item: Callable[[str], bool]) -> Block:
    """With the fields of these columns in their place. The list that holds the item is unnested.

    Any other list of records gives the fields of its first.
    """
    flat, lists = dict[str, pa.Array](), dict[str, dict[str, pa.Array]]()
    header, malformed = list(block.header), dict(block.malformed)
    for at in (at for at in places if is_nested(block.column(at))):
        values, broken = _parsed(block.column(at))
        fields = dict(_fields(name := header[at], values))
        own = {x: dict(_fields(x, y.flatten())) for x, y in fields.items() if is_list(y.type)}
        if any(map(is_item, chain(fields, *own.values()))):
            malformed |= dict.fromkeys(broken, f"{name!r} is not a whole JSON record or list")
        flat, lists, header[at] = flat | fields, lists | own, ""
    block, rows = replace(block, header=tuple(header), malformed=malformed), np.arange(len(block))
    found = next((path for path in lists if any(map(is_item, lists[path]))), None)
    if found is not None:
        # An empty list keeps a row, whose other fields may hold an item, or tell who a visitor is.
        rows = rows.repeat(np.maximum(list_lengths(flat[found]), 1))
        block = block.repeating(rows)
    columns = {path: partial(values.take, rows) for path, values in flat.items()}
    for path in (path for path in lists if path == found or path not in lists[path]):
        counts = list_lengths(flat[path])
        entry = (counts[rows] > 0).cumsum() - 1 if path == found else starts_of(counts)[rows]
        entry = pa.array(entry, mask=counts[rows] == 0)
        del columns[path]
        columns |= {name: partial(values.take, entry) for name, values in lists[path].items()}
    return block.with_columns(columns)


def _fields(name: str, values: pa.Array, depth: int = 1) -> Iterator[tuple[str, pa.Array]]:
    if not pa.types.is_struct(values.type):
        yield name, to_arrow(values)
    elif depth < _DEEPEST:
        for field, part in zip(values.type, values.flatten(), strict=True):
            yield from _fields(f"{name}.{field.name}", part, depth + 1)


def _parsed(values: pa.Array) -> tuple[pa.Array, list[int]]:
    """Text as what its JSON holds, and the rows that hold none, as when a cell was cut short."""
    if values.type != TEXT:
        return values, []
    records, broken = list[Any](), []
    for row, cell in enumerate(filled_text(values).fill_null("null").to_pylist()):
        load = ast.literal_eval if re.match(r"[\[{\s]+'", cell) else json.loads  # as pandas saves
        try:
            records.append(load(cell) if cell[0] in "[{" else None)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            records.append(None)
            broken.append(row)
    return to_arrow(records), broken
