"""Exports as tables with one plain column for each role, by a layout that their header names."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from importlib.resources import files
from itertools import accumulate, groupby
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.data.reading.cells import TEXT, as_numbers, filled_text
from xdcf.data.reading.column_names import plain, role_of
from xdcf.data.reading.columns import WantedColumns
from xdcf.data.reading.files import read_blocks
from xdcf.data.reading.formats.block import Block
from xdcf.data.reading.line_items import donors
from xdcf.data.reading.records import is_nested, opened
from xdcf.data.reading.source import Source

_PLACEHOLDER: Final = re.compile(r"\{(.*?)\}")


@dataclass(frozen=True, eq=False)
class Layout:
    """An entry of ``layouts.toml``. One with no name stands for any other table."""

    name: str = ""
    remark: str = ""
    header: list[str] = field(default_factory=list)  # the columns by which it is recognised
    catalogue: bool = False
    records: str = ""  # the columns whose records and lists are opened
    columns: dict[str, str] = field(default_factory=dict)  # by role, where usual names would not do
    # Rows whose column matches a value, or equals another column. By default, it is blank.
    left_out: list[dict[str, str]] = field(default_factory=list)
    void: str = ""  # more statuses of orders that are no purchases
    product: str = ""  # the column that the variants of one product share
    parent: str = ""  # how that column names a row in which it is blank
    inherited: str = ""  # the columns that are filled down to them

    def product_column(self, block: Block) -> str:
        return next((block.header[at] for at in _places_of(block.header, self.product)), "")

    def apply(self, block: Block, names: dict[str, str]) -> Block:
        """``names`` keeps each role's column from block to block, whose fields may differ."""
        block = replace(block, notes=(f"Read as {self.name}{self.remark}.", *block.notes))
        for rule in self.left_out:
            if _places_of(block.header, rule["column"]):
                cells = _first_filled(block, rule["column"]).fill_null("")
                rows = pc.match_substring_regex(cells, f"(?i)^({rule.get('value', '')})$")
                if "equals" in rule:
                    others = _first_filled(block, rule["equals"])
                    rows = as_numbers(cells, "quantity") == as_numbers(others, "quantity")
                block = block.leaving_out(np.asarray(rows), rule["rows"])
        if name := self.product_column(block):
            groups = _first_filled(block, f"{self.product}|{self.parent}")
            block = _filled_down(block, groups, self.inherited).with_columns({name: lambda: groups})
        columns = {}
        for role, spec in self.columns.items():
            places = _places_of(block.header, spec)
            # A stream's first block may have no record with an item.
            if places or role in names or (role == "item" and "" in block.header and self.records):
                name = names.setdefault(role, block.header[places[0]] if places else "item")
                columns[name] = partial(_column, block, spec, role)
        return replace(block.with_columns(columns), proposed=dict(names))


def plain_blocks(source: Source, wanted: WantedColumns) -> Iterator[tuple[Block, Layout]]:
    """Each block with its records opened and its layout applied, and that layout."""
    of_items, names = wanted.required == ("item",), dict[str, dict[str, str]]()
    with closing(read_blocks(source, wanted)) as blocks:  # a kept error must not hold a transaction
        for block in _whole_catalogues(blocks) if of_items else blocks:
            takes_layout = len(block) and (of_items or wanted.of_events)
            layout = _layout_of(block.header, of_items) if takes_layout else Layout()
            yield _plain(block, wanted, layout, names.setdefault(block.name, {})), layout


def _plain(block: Block, wanted: WantedColumns, layout: Layout, names: dict[str, str]) -> Block:
    records = _records(block, wanted, layout) if len(block) else []
    flat = opened(block, records, partial(_is_item, wanted, layout)) if records else block
    flat = layout.apply(flat, names) if layout.name else flat
    # Rows with no item are page views, say. A line that lacks only a named column is a fault.
    is_stream = layout.records or flat.lines is not block.lines
    if not (is_stream or "item" in flat.proposed):
        return flat
    if (at := (wanted if is_stream else replace(wanted, given=())).named(flat).get("item")) is None:
        return flat
    return flat.leaving_out(np.asarray(filled_text(flat.column(at)).is_null()), "with no item")


def _whole_catalogues(blocks: Iterable[Block]) -> Iterator[Block]:
    """A file of variants as one block, since a product's rows may be far apart."""
    for (_, header), run in groupby(blocks, lambda block: (block.origin.name, block.header)):
        parts = list(run)  # a Parquet file is still open, since it ends with a block of no header
        yield from [_joined(parts)] if _layout_of(header, True).product else parts


def _joined(blocks: list[Block]) -> Block:
    def column(at: int) -> pa.Array:
        parts = [each.column(at) for each in blocks]
        are_alike = len({part.type for part in parts}) == 1
        return pa.concat_arrays(parts if are_alike else list(map(filled_text, parts)))

    starts = zip(blocks, accumulate(map(len, blocks), initial=0), strict=False)
    bad = {start + at: why for each, start in starts for at, why in each.malformed.items()}
    lines = np.concatenate([np.asarray(each.lines, int) for each in blocks])
    return replace(blocks[0], lines=lines, column=cache(column), malformed=bad)


def _records(block: Block, wanted: WantedColumns, layout: Layout) -> list[int]:
    """The columns to open: the layout's, those that a named path leads into, or if need be all."""
    paths = [x for _, x in (*wanted.given, *wanted.known) if isinstance(x, str) and "." in x]
    places = {at for at, x in enumerate(block.header) for path in paths if path.startswith(f"{x}.")}
    if layout.name or not wanted.of_events or block.unnamed:
        return sorted(places.union(_places_of(block.header, layout.records)))
    found = wanted.named(block)
    is_flat = all(x in found and not is_nested(block.column(found[x])) for x in ("user", "item"))
    return sorted(places if is_flat else range(len(block.header)))


def _is_item(wanted: WantedColumns, layout: Layout, path: str) -> bool:
    if not (wanted.of_events or wanted.is_by_id):
        return False
    if ("item", path) in (*wanted.given, *wanted.known):
        return True
    spec = layout.columns.get("item")
    return bool(_places_of((path,), spec)) if spec else role_of(path)[0] == "item"


@lru_cache(maxsize=64)
def _layout_of(header: tuple[str, ...], catalogue: bool) -> Layout:
    alike = (each for each in _layouts() if each.catalogue == catalogue)
    return next((x for x in alike if all(_places_of(header, spec) for spec in x.header)), Layout())


@lru_cache(maxsize=256)
def _places_of(header: tuple[str, ...], spec: str) -> list[int]:
    """The places of the columns that ``spec`` names, in its order."""
    names, spec = [plain(name.replace("#", "No")) for name in header], spec.replace("#", "No")
    patterns = (".*".join(map(plain, each.split("*"))) for each in spec.split("|"))
    return [at for x in patterns if x for at, name in enumerate(names) if re.fullmatch(x, name)]


@cache
def _layouts() -> list[Layout]:
    entries = tomllib.loads(files(__package__).joinpath("layouts.toml").read_text("utf-8"))
    return [Layout(name, **entry) for name, entry in entries.items()]


def _column(block: Block, spec: str, role: str) -> pa.Array:
    """A role's column. It keeps its type unless others stand in for some of its cells."""
    if (places := _places_of(block.header, spec)) and not block.from_text:
        first = block.column(places[0])
        if (not places[1:] and role != "item") or not filled_text(first).null_count:
            return first
    # An apostrophe keeps a spreadsheet from taking a code for a number.
    return pc.replace_substring_regex(_first_filled(block, spec), r"^'(\d)", r"\1")


def _first_filled(block: Block, spec: str) -> pa.Array:
    return pc.coalesce(*_alternatives(block, spec), pa.nulls(len(block), TEXT))


def _alternatives(block: Block, spec: str) -> Iterator[pa.Array]:
    """Each is a column, or text such as ``id:{ID}``, which is blank where one of its columns is."""
    for each in spec.split("|"):
        parts = _PLACEHOLDER.split(each if "{" in each else f"{{{each}}}")
        if all(places := [_places_of(block.header, name) for name in parts[1::2]]):
            parts[1::2] = [filled_text(block.column(found[0])) for found in places]
            parts[::2] = [pa.scalar(text, TEXT) for text in parts[::2]]
            yield pc.binary_join_element_wise(*parts, pa.scalar("", TEXT))


def _filled_down(block: Block, groups: pa.Array, spec: str) -> Block:
    key = groups.dictionary_encode().indices.fill_null(-1).to_numpy()

    def filled(at: int) -> pa.Array:
        column = block.column(at)
        return column.take(donors(key, np.asarray(filled_text(column).is_valid())))

    places = _places_of(block.header, spec)
    return block.with_columns({block.header[at]: partial(filled, at) for at in places})
