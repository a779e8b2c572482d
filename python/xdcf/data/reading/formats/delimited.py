"""CSV and its relatives, as people and programs really write them."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Mask
from xdcf.data.ids import buffers
from xdcf.data.reading.formats.block import Block, Origin, usual_width
from xdcf.data.reading.formats.header import HeaderScorer
from xdcf.data.reading.formats.sniffing import sniff
from xdcf.data.reading.formats.splitting import SplitRows, split_all
from xdcf.data.reading.formats.text import MAX_LINE_CHARACTERS, TextPiece
from xdcf.errors import DataError
from xdcf.file_kinds import are_result_columns
from xdcf.messages import Option, Part

# In our own results, an apostrophe keeps a spreadsheet from running such a cell as a formula.
_DISARMED: Final = "^'('*(\\s*[=+\\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]))"


def read_delimited(
    pieces: Iterator[TextPiece], origin: Origin, wanted: HeaderScorer, quoted: bool | None
) -> Iterator[Block]:
    """``quoted`` is the option of that name."""
    first = next(pieces)
    sample, layout = sniff(first, origin.name, wanted, quoted is not False)
    dialect, header, body = sample.dialect, layout.header, sample.rows[layout.start :]
    last_title_line = max(sample.lines[: layout.start], default=0)
    # Where every row ends with a separator, Arrow is quicker if it expects that.
    spare = not any("".join(row[len(header) :]).strip() for row in body)
    width = max(len(header), usual_width(body) if spare else 0)
    ours = are_result_columns(header)

    notes, held = layout.notes(origin.name), None
    for piece, rows in split_all(chain([first], pieces), dialect, width):
        held = rows.unfinished
        if len(rows.inner_lines) and not quoted:
            _require_no_swallowed_rows(piece, rows, sample.row_pattern(layout), origin)
        if held is not None and len(held.text) > MAX_LINE_CHARACTERS:
            break
        columns, lines, malformed = _filled_rows(rows, len(header), last_title_line)
        if ours:
            columns = [pc.replace_substring_regex(each, _DISARMED, r"\1") for each in columns]
        elif dialect.padded:
            columns = [pc.utf8_ltrim(each, " ") for each in columns]
        lines_read = piece.first_line + piece.line_count
        column = columns.__getitem__
        yield Block(origin, lines, header, column, not ours, malformed, notes, lines_read)
        notes = ()
    if held is not None:
        raise _stray_quote(origin.place(held.first_line), "is opened and not closed")


def _filled_rows(
    rows: SplitRows, width: int, last_title_line: int
) -> tuple[list[pa.Array], Any, dict[int, str]]:
    """The header's columns without the empty rows, their lines, and the malformed rows."""
    keep = np.ones(len(rows.lines), bool)
    keep[: bisect_right(rows.lines, last_title_line)] = False
    usable = range(width, len(rows.columns) + 1)
    widths = {at: count for at, count in rows.widths.items() if count not in usable}
    for at, column in enumerate(rows.columns[width:], width + 1):
        widths |= dict.fromkeys(np.flatnonzero(~_are_blank(column)).tolist(), at)
    blank = np.flatnonzero(_are_blank(rows.columns[0]))
    for column in rows.columns[1:] if len(blank) else ():
        blank = blank[_are_blank(column.take(blank))]
    keep[[at for at in blank.tolist() if widths.get(at, 0) <= width] if widths else blank] = False
    columns = rows.columns[:width]
    places = np.cumsum(keep) - 1 if widths else keep
    malformed = {
        int(places[at]): f"there are {count} fields, where {width} are expected"
        for at, count in sorted(widths.items())
        if keep[at]
    }
    if keep.all():
        return columns, rows.lines, malformed
    return [column.filter(keep) for column in columns], np.asarray(rows.lines)[keep], malformed


def _are_blank(column: pa.Array) -> Mask:
    starts, utf8 = buffers(column)
    blank = starts[1:] == starts[:-1]
    if len(utf8) and utf8.min() <= ord(" "):
        blank |= pc.ascii_is_space(column).to_numpy(zero_copy_only=False)
    return blank


def _require_no_swallowed_rows(
    piece: TextPiece, rows: SplitRows, pattern: str, origin: Origin
) -> None:
    """Two stray quotes make valid CSV, in which all the rows between them are one field.

    The line where such a field begins is a whole row by itself, and so is one inside it.
    """
    texts = pc.split_pattern(pa.array([piece.text], pa.large_binary()), b"\n").flatten()
    is_row = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
    inner = rows.inner_lines
    after = [rows.unfinished.first_line] if rows.unfinished else inner[-1:] + 1
    firsts = np.append(rows.lines, after)
    begins = firsts[np.searchsorted(firsts, inner) - 1].astype(int)
    swallowed = is_row[inner - piece.first_line] & is_row[begins - piece.first_line]
    if swallowed.any():
        at = swallowed.argmax()
        problem = f"runs on into line {inner[at]}, which looks like a row of its own"
        trust = " If that line does belong to the field, pass ", Option("quoted", True), "."
        raise _stray_quote(origin.place(begins[at]), problem, *trust)


def _stray_quote(place: str, problem: str, *more: Part) -> DataError:
    advice = "Put the whole field in quotes and double any inside it, or pass "
    choice = Option("quoted", False), " if the file quotes no fields."
    return DataError(f"{place}: a quote {problem}. {advice}", *choice, *more)
