"""From any source to a ``Table``, with every row's faults noted but none acted on."""

import math
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final

import numpy as np
import pyarrow as pa

from xdcf.data.reading.columns import Wanted
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.formats.opening import open_sheets
from xdcf.data.reading.formats.sheet import Chunk, Sheet
from xdcf.data.reading.formats.tables import NAME
from xdcf.data.reading.id_values import Ids
from xdcf.data.reading.times import Times
from xdcf.data.reading.values import Numbers, Texts, as_numbers
from xdcf.data.table import Table
from xdcf.runtime import progress
from xdcf.thread_map import thread_map

_TOTAL: Final = re.compile(r"(grand |sub)?totals?\b\W*|sum|average|mean", re.IGNORECASE)


@dataclass(frozen=True)
class Form:
    """How a source is written."""

    wanted: Wanted
    encoding: str | None = None
    sheet: str | None = None
    date_format: str | None = None
    missing: tuple[float, ...] = ()  # the values that mean "not rated"
    table_name: str | None = None  # what errors call a table in memory


def collect(source: Any, form: Form) -> tuple[Table, Faults]:
    faults, labels = Faults(), None
    columns: dict[str, Any] = {}
    for opening in open_sheets(source, form.wanted, form.encoding, form.sheet):
        with opening as sheet:
            if form.table_name and sheet.name == NAME:
                sheet = replace(sheet, name=form.table_name)
            picks, note = form.wanted.find(sheet)
            faults.notes += [*sheet.notes, note] if note else sheet.notes
            for role in picks:
                if role not in columns:
                    columns[role] = _collector(role, sheet.header[picks[role]], faults, form)
                    if faults.rows:  # the earlier files lack this column
                        columns[role].add(pa.nulls(faults.rows, pa.string()), 0, True)
            # The last chunk of a file is held back, since it may end with a row of totals.
            held = None
            chunks = sheet.read(picks)
            for chunk in chunks if isinstance(chunks, list) else progress(chunks, "Reading"):
                if len(chunk.lines) or held is None:
                    if held is not None:
                        _add(held, sheet, columns, faults)
                    held = chunk
            if held is not None:
                _add(
                    held if sheet.typed else _without_totals(held, sheet, faults),
                    sheet,
                    columns,
                    faults,
                )
            labels = sheet.labels
    finished = {role: column.finish() for role, column in columns.items()}
    return Table(**finished, labels=labels), faults


def _collector(role: str, name: str, faults: Faults, form: Form) -> Ids | Numbers | Times | Texts:
    if role == "rating":
        return Numbers(faults, any(map(math.isnan, form.missing)))
    if role == "timestamp":
        # A prediction can do without the time of its pair, and has no options to read it with.
        return Times(faults, form.date_format, name, strict="rating" in form.wanted.required)
    return Texts() if role == "review" else Ids(role, faults)


def _add(chunk: Chunk, sheet: Sheet, columns: dict[str, Any], faults: Faults) -> None:
    start = faults.rows
    faults.extend(sheet, chunk.lines)
    if chunk.malformed:
        faults.add(start + np.array(list(chunk.malformed)), next(iter(chunk.malformed.values())))
    calls = []
    for role, column in columns.items():
        values = chunk.columns.get(role)
        if values is None:
            values = pa.nulls(len(chunk.lines), pa.string())
        calls.append(partial(column.add, values, start, sheet.typed))
    thread_map(calls, len(chunk.lines))


def _without_totals(chunk: Chunk, sheet: Sheet, faults: Faults) -> Chunk:
    """Skip a last row that is labelled as a total and cannot be a rating."""
    last = len(chunk.lines) - 1
    if last < 1 or "rating" not in chunk.columns:
        return chunk
    ids = [str(chunk.columns[role][last].as_py() or "").strip() for role in ("user", "item")]
    label = next(filter(_TOTAL.fullmatch, ids), None)
    if label is None:
        return chunk
    ratings = as_numbers(chunk.columns["rating"], "rating")
    if all(ids) and ratings[last] <= np.fmax.reduce(ratings[:last]):
        if label == ids[0] and chunk.columns["user"].to_pylist().count(label) == 1:
            doubt = f"the user {label!r} looks like the label of a row of totals"
            return replace(chunk, malformed=chunk.malformed | {last: doubt})
        return chunk
    faults.notes.append(f"{sheet.place(chunk.lines[last])}: skipped a row of totals.")
    return Chunk(
        {role: values[:last] for role, values in chunk.columns.items()},
        chunk.lines[:last],
        {row: problem for row, problem in chunk.malformed.items() if row != last},
    )
