"""Shops' exports, known by their header, as tables with one plain column for each role."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from importlib.resources import files
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.data.reading.cells import TEXT, filled_text
from xdcf.data.reading.column_names import plain
from xdcf.data.reading.formats.block import Block
from xdcf.data.reading.line_items import donors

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
    product: str = ""  # what the variants of one product share
    inherited: str = ""  # the columns that are filled down to them

    def apply(self, block: Block, names: dict[str, str]) -> Block:
        """``names`` keeps each role's column from block to block, whose fields may differ."""
        block = replace(block, notes=(f"Read as {self.name}{self.remark}.", *block.notes))
        for rule in self.left_out:
            if places_of(block.header, rule["column"]):
                cells = _first_filled(block, rule["column"]).fill_null("")
                rows = pc.match_substring_regex(cells, f"(?i)^({rule.get('value', '')})$")
                if "equals" in rule:
                    rows = pc.equal(cells, _first_filled(block, rule["equals"])).fill_null(False)
                block = block.leaving_out(np.asarray(rows), rule["rows"])
        if places_of(block.header, self.product):
            block = _filled_down(block, _first_filled(block, self.product), self.inherited)
        columns = {}
        for role, spec in self.columns.items():
            places = places_of(block.header, spec)
            if places or role in names or (role == "item" and self.records):
                name = names.setdefault(role, block.header[places[0]] if places else "")
                columns[name or role] = cache(partial(_column, block, spec, role))
        roles = {role: name or role for role, name in names.items()}
        block = replace(block.with_columns(columns), proposed=roles)
        return without_itemless(block, columns[roles["item"]]()) if "item" in roles else block


def without_itemless(block: Block, items: pa.Array) -> Block:
    return block.leaving_out(np.asarray(filled_text(items).is_null()), "with no item")


@lru_cache(maxsize=64)
def layout_of(header: tuple[str, ...], catalogue: bool) -> Layout:
    alike = (each for each in _layouts() if each.catalogue == catalogue)
    return next((x for x in alike if all(places_of(header, spec) for spec in x.header)), Layout())


@lru_cache(maxsize=256)
def places_of(header: tuple[str, ...], spec: str) -> list[int]:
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
    if (places := places_of(block.header, spec)) and not block.from_text:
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
        if all(places := [places_of(block.header, name) for name in parts[1::2]]):
            parts[1::2] = [filled_text(block.column(found[0])) for found in places]
            parts[::2] = [pa.scalar(text, TEXT) for text in parts[::2]]
            yield pc.binary_join_element_wise(*parts, pa.scalar("", TEXT))


def _filled_down(block: Block, groups: pa.Array, spec: str) -> Block:
    key = groups.dictionary_encode().indices.fill_null(-1).to_numpy()

    def filled(at: int) -> pa.Array:
        column = block.column(at)
        return column.take(donors(key, np.asarray(filled_text(column).is_valid())))

    places = places_of(block.header, spec)
    return block.with_columns({block.header[at]: partial(filled, at) for at in places})
