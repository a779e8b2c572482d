"""A source's blocks as plain tables: records opened, and a known layout applied."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa

from xdcf.data.reading.cells import filled_text
from xdcf.data.reading.column_names import role_of
from xdcf.data.reading.columns import WantedColumns
from xdcf.data.reading.formats.block import Block
from xdcf.data.reading.layouts import Layout, layout_of, places_of, without_itemless
from xdcf.data.reading.records import is_nested, opened


def reshaped(blocks: Iterable[Block], wanted: WantedColumns) -> Iterator[tuple[Block, Layout]]:
    of_items, names = wanted.required == ("item",), dict[tuple[str, str], dict[str, str]]()
    for block in _whole_catalogues(blocks) if of_items else blocks:
        takes_layout = len(block) and (of_items or wanted.of_events)
        layout = layout_of(block.header, of_items) if takes_layout else Layout()
        records = _records(block, wanted, layout) if len(block) else []
        flat = opened(block, records, partial(_is_item, wanted, layout)) if records else block
        if layout.name:
            flat = layout.apply(flat, names.setdefault((block.name, layout.name), {}))
        elif flat.lines is not block.lines and (at := wanted.named(flat).get("item")) is not None:
            flat = without_itemless(flat, flat.column(at))
        yield flat, layout


def _whole_catalogues(blocks: Iterable[Block]) -> Iterator[Block]:
    """A file of variants as one block, since a product's rows may be far apart."""
    for (_, header), run in groupby(blocks, lambda block: (block.origin.name, block.header)):
        parts = list(run)
        yield from [_joined(parts)] if layout_of(header, True).product else parts


def _joined(blocks: list[Block]) -> Block:
    def column(at: int) -> pa.Array:
        parts = [each.column(at) for each in blocks]
        are_alike = len({part.type for part in parts}) == 1
        return pa.concat_arrays(parts if are_alike else list(map(filled_text, parts)))

    starts = zip(blocks, accumulate(map(len, blocks), initial=0), strict=False)
    bad = {start + at: why for each, start in starts for at, why in each.malformed.items()}
    lines = np.concatenate([each.lines for each in blocks])
    return replace(blocks[0], lines=lines, column=cache(column), malformed=bad)


def _records(block: Block, wanted: WantedColumns, layout: Layout) -> list[int]:
    """The columns to open: the layout's, those that a named path leads into, or if need be all."""
    paths = [x for _, x in (*wanted.given, *wanted.known) if isinstance(x, str) and "." in x]
    places = {at for at, x in enumerate(block.header) for path in paths if path.startswith(f"{x}.")}
    if layout.name or not wanted.of_events or block.unnamed:
        return sorted(places.union(places_of(block.header, layout.records)))
    found = wanted.named(block)
    is_flat = all(x in found and not is_nested(block.column(found[x])) for x in ("user", "item"))
    return sorted(places if is_flat else range(len(block.header)))


def _is_item(wanted: WantedColumns, layout: Layout, path: str) -> bool:
    if not (wanted.of_events or wanted.is_by_id):
        return False
    if ("item", path) in (*wanted.given, *wanted.known):
        return True
    spec = layout.columns.get("item")
    return bool(places_of((path,), spec)) if spec else role_of(path)[0] == "item"
