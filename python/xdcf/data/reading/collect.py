"""The one way in for every table, whatever its role: its wanted columns, found and typed.

Each row's faults are noted here, and acted on by the caller.
"""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf.data.reading.column_advice import looks_like_stars, two_columns
from xdcf.data.reading.columns import Wanted
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.formats.block import Block
from xdcf.data.reading.formats.files import read_blocks
from xdcf.data.reading.id_column import IdCollector, rows_named
from xdcf.data.reading.number_column import NumberCollector
from xdcf.data.reading.source import Source
from xdcf.data.reading.text_column import TextCollector
from xdcf.data.reading.time_column import TimeCollector
from xdcf.errors import DataError, column_option
from xdcf.file_kinds import are_result_columns
from xdcf.memory import require_memory
from xdcf.runtime import progress
from xdcf.thread_map import thread_map

_TOTAL: Final = re.compile(r"(grand |sub)?totals?\b\W*|sum|average|mean", re.IGNORECASE)
# Beside the rows so far, their codes and the search for repeats take at least this much.
_BYTES_PER_ROW: Final = 24
_ROWS_BETWEEN_CHECKS: Final = 1 << 22


@dataclass
class Collected:
    """One source, as it was read."""

    faults: Faults = field(default_factory=Faults)
    columns: dict[str, Any] = field(default_factory=dict)  # by role
    names: dict[str, str] = field(default_factory=dict)  # of those columns in the source
    other_names: dict[str, None] = field(default_factory=dict)  # of the rest, in their order
    others: list[pa.Table] = field(default_factory=list)  # their values, if they were asked for
    starred: tuple[str, str] | None = None  # a source with no ratings, and its column like stars
    from_text: bool = False
    labels: "pd.Index[Any] | None" = None


def collect(source: Source, wanted: Wanted, keep_others: bool = False) -> Collected:
    """Read the wanted columns of a source. ``keep_others`` keeps the rest, as they are."""
    wanted, result = source.wanting(wanted), Collected()
    faults, collectors = result.faults, dict[str, Any]()
    layout: tuple[str, tuple[str, ...]] = "", ()
    places: dict[str, int] = {}
    for block in progress(read_blocks(source, wanted), "Reading"):
        start = faults.rows
        faults.extend(block)
        result.labels = block.origin.labels
        if faults.rows // _ROWS_BETWEEN_CHECKS > start // _ROWS_BETWEEN_CHECKS:
            require_memory(_BYTES_PER_ROW * faults.rows, f"Reading {block.name}", "Use fewer rows.")
        if not len(block):
            continue
        if layout != (block.name, block.header):
            earlier = result.names.copy() if layout[0] == block.name else {}
            layout, places = (block.name, block.header), _find(block, wanted, result, earlier)
            source.matched.update(wanted.chosen(block.header))
        for role in (role for role in places if role not in collectors):
            collectors[role] = _collector(role, result.names[role], source, wanted, faults)
            if start:  # the earlier rows lack this column
                collectors[role].add(pa.nulls(start), 0)
        arrays = {role: _raw(block.column(at), collectors[role]) for role, at in places.items()}
        calls = [
            partial(each.add, arrays[role] if role in arrays else pa.nulls(len(block)), start)
            for role, each in collectors.items()
        ]
        thread_map(calls, len(block))
        if keep_others:
            result.others.append(block.table(without=places.values()))
        result.from_text |= not block.typed

    for role in () if faults.rows else wanted.required:
        collectors[role] = _collector(role, role, source, wanted, faults)
        collectors[role].add(pa.nulls(0), 0)
    for role, each in collectors.items():
        is_ids = isinstance(each, IdCollector)
        result.columns[role] = each.finish(result.from_text) if is_ids else each.finish()
    if source.in_domain is not None:
        result.columns["domain"] = source.domain_column(result.columns.get("domain"), faults.rows)
    if result.from_text and len(wanted.required) > 1:
        _skip_headers_and_totals(result)
    return result


def _find(
    block: Block, wanted: Wanted, result: Collected, earlier: dict[str, str]
) -> dict[str, int]:
    """The place of each role's column. ``earlier`` has their names further up the same file."""
    places, header = wanted.places(block), block.header
    if "rating" in places and are_result_columns(header) and "rating" not in wanted.chosen(header):
        # A caller who names the rating column of events wants that one or none.
        if wanted.finds_stars or "rating" in wanted.required or "rating" not in dict(wanted.given):
            raise DataError(
                f"{block.name} has the columns of xdcf's own lists, whose scores are no ratings. "
                f"If these are ratings, pass {column_option('rating', header[places['rating']])}."
            )
        del places["rating"]
    names = {role: header[at] for role, at in places.items()}
    for role, name in names.items():
        if earlier.get(role, name) != name:
            raise two_columns(block.name, role, [name, earlier[role]], places[role])
    if len(wanted.required) > 1 and set(block.unnamed) & set(places.values()):
        taken = ", ".join(sorted(places, key=places.__getitem__))
        result.faults.notes.append(
            f"{block.name} has no header. Its columns were taken as {taken}."
        )
    others = {name: at for at, name in enumerate(header) if name and at not in places.values()}
    if wanted.finds_stars and "rating" not in places and not wanted.ignores("rating"):
        unknown = [*others.values(), *(at for role, at in places.items() if role == "review")]
        starred = ((block.name, header[at]) for at in unknown if looks_like_stars(block, at))
        result.starred = result.starred or next(starred, None)
    result.names |= names
    result.other_names |= dict.fromkeys(others)
    return places


def _collector(role: str, name: str, source: Source, wanted: Wanted, faults: Faults) -> Any:
    if role in ("rating", "quantity"):
        return NumberCollector(role, faults, np.float64 if role == "rating" else np.float32)
    if role == "timestamp":
        # A prediction can do without the time of its pair.
        return TimeCollector(faults, source.date_format, name, strict="rating" in wanted.roles)
    return TextCollector() if role == "review" else IdCollector(role, faults)


def _raw(array: pa.Array, collector: Any) -> pa.Array:
    """Only IDs are quicker to read as a dictionary's codes."""
    decode = pa.types.is_dictionary(array.type) and not isinstance(collector, IdCollector)
    return array.dictionary_decode() if decode else array


def _skip_headers_and_totals(result: Collected) -> None:
    """Files that were joined repeat their header, and a spreadsheet may end with totals."""
    faults, user, item = result.faults, result.columns["user"], result.columns["item"]
    if not result.names["user"].isdigit():
        names = result.names
        headers = np.intersect1d(rows_named(user, names["user"]), rows_named(item, names["item"]))
        faults.skip(headers, f"Skipped {len(headers):,} repeated header row(s).")
    summed = result.columns.get("rating", result.columns.get("quantity"))
    for row in faults.last_rows():
        ids = [column.names[column.codes[row]].as_py() for column in (user, item)]
        if not any(map(_TOTAL.fullmatch, ids)):
            continue
        largest = summed is None or np.fmax.reduce(summed[:row])
        if not all(ids) or (summed is not None and not summed[row] <= largest):
            faults.skip(np.array([row]), f"{faults.place(row)}: skipped a row of totals.")
        elif _TOTAL.fullmatch(ids[0]) and len(rows_named(user, ids[0])) == 1:
            faults.add(np.array([row]), "the user looks like the label of a row of totals")
