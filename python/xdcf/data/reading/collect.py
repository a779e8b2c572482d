"""The one way in for every table, whatever its role: its wanted columns, found and typed.

Each row's faults are noted here, and acted on by the caller.
"""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Final

import numpy as np
import pyarrow as pa

from xdcf.data.reading.batch import Batch, Survey
from xdcf.data.reading.cells import NumberCollector, TextCollector
from xdcf.data.reading.column_advice import looks_like_stars, several_columns
from xdcf.data.reading.column_names import plain
from xdcf.data.reading.columns import WantedColumns
from xdcf.data.reading.faults import Faults, added_up, counting_note
from xdcf.data.reading.formats.block import UNNAMED_INDEX, Block, Origin
from xdcf.data.reading.id_column import IdCollector, LenientIdCollector, rows_named
from xdcf.data.reading.layouts import plain_blocks
from xdcf.data.reading.line_items import statuses
from xdcf.data.reading.looks import examine
from xdcf.data.reading.source import Source
from xdcf.data.reading.time_column import TimeCollector
from xdcf.data.readings import Reading, recall
from xdcf.errors import DataError
from xdcf.messages import ColumnOption
from xdcf.output_files import are_result_columns
from xdcf.runtime import progress, require_memory, thread_map

_TOTAL: Final = re.compile(r"(grand |sub)?totals?\b\W*|sum|average|mean", re.IGNORECASE)
# Beside the rows so far, their codes and the search for repeats take at least this much.
_BYTES_PER_ROW: Final = 24
_ROWS_BETWEEN_CHECKS: Final = 1 << 22


def collect(
    source: Source, wanted: WantedColumns, keep_others: bool = False, known: Any = None
) -> Batch:
    """Read the wanted columns of a source. ``keep_others`` keeps the rest, as they are.

    ``known`` are the IDs that those of a table of features should match.
    """
    wanted, faults = source.wanting(wanted), Faults(source.invalid == "drop")
    batch, places, last = Batch(source, faults), dict[str, int](), Block(Origin(""))
    collectors = {role: _collector(role, batch, wanted) for role in wanted.required}
    examined = dict(source.examined)
    for block, layout in progress(plain_blocks(source, wanted), "Reading"):
        start = faults.rows
        faults.extend(block)
        if faults.rows // _ROWS_BETWEEN_CHECKS > start // _ROWS_BETWEEN_CHECKS:
            require_memory(_BYTES_PER_ROW * faults.rows, f"Reading {block.name}", "Use fewer rows.")
        if not len(block):
            continue
        if (last.name, last.header) != (block.name, block.header):
            batch.recalled = _recalled(source, block)
            source.matched.update(wanted.chosen(block.header))
            own = wanted.recalling(batch.recalled, block.header)
            block = examine(block, own, source, examined, faults.notes, known)
            batch.is_known |= bool(layout.name)
            batch.product = layout.product_column(block)
            places = _find_columns(block, own, batch, continues=last.name == block.name)
            last = Block(block.origin, header=block.header)
        for role in (role for role in places if role not in collectors):
            collectors[role] = _collector(role, batch, wanted)
            if start:  # the earlier rows lack this column
                collectors[role].add(pa.nulls(start), 0)
        raw = {role: _raw(block, places.get(role), each) for role, each in collectors.items()}
        if "status" in places:
            raw["status"] = statuses(block, places["status"], layout.void)
        thread_map([partial(collectors[role].add, raw[role], start) for role in raw], len(block))
        if keep_others:
            others = _others(block, places)
            names = [block.header[at] for at in others]
            batch.others.append(pa.table(list(map(block.column, others)), names))
        batch.from_text |= block.from_text

    for role, each in collectors.items():
        columns = batch.hints if role in ("status", "fallback_user") else batch.columns
        columns["kind" if role == "event" else role] = each.finish(batch.from_text)
    faults.notes = added_up(faults.notes)
    source.give_domain(batch.columns, faults.rows)
    if batch.from_text and not wanted.is_by_id:
        _skip_headers_and_totals(batch)
    if source.invalid is None and batch.recalled.invalid == "drop":
        faults.droppable = 0.5  # an option that is only remembered never leaves out most rows
    files = tuple(Path(each.name).name for each in faults.origins if each.is_file)
    reading = _reading(source, wanted, faults, collectors.get("timestamp"))
    batch.survey = Survey((reading,), tuple(dict.fromkeys(files)), frozenset(source.matched))
    return batch


def _recalled(source: Source, block: Block) -> Reading:
    """What applies to this block of the way in which earlier sources were read."""
    if not source.earlier:
        return Reading()
    names = {plain(name) for name in block.header}
    reading = recall(source.earlier, lambda name: plain(name) in names)
    if source.in_domain is None and any(each.domain for each in source.earlier):
        # Their domains were given from outside, and this source must name its own.
        reading = reading.heeding("domain")
    if plain(reading.columns.get("order", "")) not in names:  # then the rows need their users
        reading = reading.heeding("user")
    if reading.is_export and not _is_export(source, block.origin):
        # A program's own rows are in the usual order, and should hear of their faults.
        named = {role: name for role, name in reading.columns.items() if not name.isdigit()}
        reading = replace(reading, columns=named, invalid=None)
    return reading


def _reading(source: Source, wanted: WantedColumns, faults: Faults, time: Any) -> Reading:
    """How the source was read. ``time`` is the collector of its timestamps, if it has any."""
    given, origins = dict(wanted.given), faults.origins
    encodings = [source.encoding_of(Path(each.name)) for each in origins if each.is_file]
    return Reading(
        wanted.required[0] if wanted.is_by_id else "events",
        None if source.in_domain is None else str(source.in_domain),
        # Numbers that were guessed from the cells are better guessed again.
        {role: x for role, x in faults.names.items() if role in given or not x.isdigit()},
        any(_is_export(source, each) for each in origins),
        encoding=next(filter(None, encodings), source.fallback_encoding),
        sheet=source.sheet,
        date_format=source.date_format or (time and time.proved_format),
        times=time and time.times,
        ignored=tuple(filter(wanted.ignores, given)),
        quoted=source.quoted,
        missing=tuple(str(float(code)) for code in source.missing_codes),
        invalid=source.invalid,
    )


def _is_export(source: Source, origin: Origin) -> bool:
    return origin.is_file or not isinstance(source.data, list | tuple)


def _find_columns(
    block: Block, wanted: WantedColumns, batch: Batch, continues: bool
) -> dict[str, int]:
    """The place of each role's column. If a file ``continues``, its columns keep their roles."""
    places, header, faults = wanted.places(block), block.header, batch.faults
    if "rating" in places and are_result_columns(header) and "rating" not in wanted.chosen(header):
        # A caller who names the rating column of events wants that one or none.
        if wanted.finds_stars or "rating" in wanted.required or "rating" not in dict(wanted.given):
            problem = f"{block.name} has the columns of xdcf's own lists, whose scores are no "
            choice = ColumnOption("rating", header[places["rating"]])
            raise DataError(problem, "ratings. If these are ratings, pass ", choice, ".")
        del places["rating"]
    for role in places.keys() & {"order", "status", "fallback_user"}:
        if continues and faults.names.get(role) in header:
            places[role] = header.index(faults.names[role])
    for role, at in places.items():
        if continues and faults.names.get(role, header[at]) != header[at]:
            raise several_columns(block.name, role, [header[at], faults.names[role]], at)
        faults.names[role] = header[at]
    if not wanted.is_by_id and set(block.unnamed) & set(places.values()):
        taken = ", ".join(sorted(places, key=places.__getitem__))
        faults.notes.append(f"{block.name} has no header. Its columns were taken as {taken}.")
    others = _others(block, places)
    faults.other_names |= dict.fromkeys(header[at] for at in others)
    is_settled = "rating" in places or wanted.ignores("rating")
    if wanted.finds_stars and not is_settled and not batch.is_known:
        others += [places["review"]] if "review" in places else []
        starred = ((block.name, header[at]) for at in others if looks_like_stars(block, at))
        batch.starred = batch.starred or next(starred, None)
    return places


def _others(block: Block, places: dict[str, int]) -> list[int]:
    """The places of the columns that have a name and no role."""
    named = (at for at, name in enumerate(block.header) if name not in ("", UNNAMED_INDEX))
    return [at for at in named if at not in places.values()]


def _collector(role: str, batch: Batch, wanted: WantedColumns) -> Any:
    if role in ("rating", "quantity", "status"):
        return NumberCollector(role, batch.faults)
    if role == "timestamp":
        strict = "rating" in wanted.roles  # a prediction can do without the time of its pair
        return TimeCollector(batch.faults, batch.source.date_format, batch.recalled, strict)
    if role in ("order", "fallback_user") and role not in batch.source.matched:
        return LenientIdCollector(role, Faults())
    return TextCollector() if role == "review" else IdCollector(role, batch.faults)


def _raw(block: Block, at: int | None, collector: Any) -> pa.Array:
    """A column, which the block may lack. Only IDs are quicker to read as a dictionary's codes."""
    array = pa.nulls(len(block)) if at is None else block.column(at)
    decode = pa.types.is_dictionary(array.type) and not isinstance(collector, IdCollector)
    return array.dictionary_decode() if decode else array


def _skip_headers_and_totals(batch: Batch) -> None:
    """Files that were joined repeat their header, and a spreadsheet may end with totals."""
    owner = "user" if "user" in batch.faults.names else "order"
    faults, user, item = batch.faults, batch.columns[owner], batch.columns["item"]
    if not (names := faults.names)[owner].isdigit():
        headers = np.intersect1d(rows_named(user, names[owner]), rows_named(item, names["item"]))
        faults.skip(headers, counting_note("Skipped ", len(headers), " repeated header row(s)."))
    summed = batch.columns.get("rating", batch.columns.get("quantity"))
    for row in faults.last_rows():
        ids = user.at(row), item.at(row)
        if not any(map(_TOTAL.fullmatch, ids)):
            continue
        if not all(ids) or (summed is not None and not summed[row] <= np.fmax.reduce(summed[:row])):
            faults.skip(np.array([row]), f"{faults.place(row)}: skipped a row of totals.")
        elif _TOTAL.fullmatch(ids[0]) and len(rows_named(user, ids[0])) == 1:
            faults.add(np.array([row]), f"the {owner} looks like the label of a row of totals")
