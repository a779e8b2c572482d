"""CSV and its relatives, as people and programs really write them."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Mask
from xdcf.data.ids import buffers
from xdcf.data.reading.columns import Wanted
from xdcf.data.reading.formats.block import SAMPLE_ROWS, Block, Origin, Row, is_number
from xdcf.data.reading.formats.header import Layout, known_layout, unknown_layout, usual_width
from xdcf.data.reading.formats.splitting import UNIT, Dialect, Rows, split, split_all
from xdcf.data.reading.formats.text import MAX_LINE_CHARACTERS, Piece
from xdcf.errors import DataError, advice, option
from xdcf.file_kinds import are_result_columns

# In order of precedence: a comma may be decimal, and a space may be part of a name.
_SEPARATORS: Final = ("::", "\t", ";", ",", "|", " ")
MAX_COLUMNS: Final = 20_000
# In our own results, an apostrophe keeps a spreadsheet from running such a cell as a formula.
_DISARMED: Final = "^'('*(\\s*[=+\\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]))"


def read_delimited(
    pieces: Iterator[Piece], origin: Origin, wanted: Wanted, quoted: bool | None
) -> Iterator[Block]:
    """``quoted`` is the option of that name."""
    first = next(pieces)
    dialect, layout, sample, sample_lines = _find_layout(first, origin, wanted, quoted is not False)
    header, body = layout.header, sample[layout.start :]
    last_title_line = sample_lines[layout.start - 1] if layout.start else 0
    # Where every row ends with a separator, Arrow is quicker if it expects that.
    spare = not any("".join(row[len(header) :]).strip() for row in body)
    width = max(len(header), usual_width(body) if spare else 0)
    row_pattern = None if quoted else _row_pattern(body, dialect, len(header))
    ours = are_result_columns(header)

    notes, held = layout.notes(origin.name), None
    for piece, rows in split_all(chain([first], pieces), dialect, width):
        held = rows.unfinished
        if row_pattern and len(rows.inner_lines):
            _require_no_swallowed_rows(piece, rows, row_pattern, origin)
        if held is not None and len(held.text) > MAX_LINE_CHARACTERS:
            break
        columns, lines, malformed = _filled_rows(rows, len(header), last_title_line)
        if ours:
            columns = [pc.replace_substring_regex(each, _DISARMED, r"\1") for each in columns]
        elif dialect.padded:
            columns = [pc.utf8_ltrim(each, " ") for each in columns]
        lines_read = piece.first_line + piece.line_count
        yield Block(origin, header, columns.__getitem__, lines, ours, malformed, notes, lines_read)
        notes = ()
    if held is not None:
        raise _stray_quote(origin, held.first_line, "is opened and not closed")


def _find_layout(
    first: Piece, origin: Origin, wanted: Wanted, quoted: bool
) -> tuple[Dialect, Layout, list[Row], list[int]]:
    """The dialect and the layout, with the first rows and their lines."""
    starts = first.filled_lines()[1]
    end = starts[SAMPLE_ROWS] if len(starts) > SAMPLE_ROWS else None
    head = Piece.of(first.text[:end], first.first_line)
    lines = head.text.decode().split("\n")
    samples: dict[Dialect, tuple[list[Row], list[int]]] = {}
    for separator in _SEPARATORS:
        # Spaces occur in titles, dates and reviews, so they separate only if nothing else does.
        if separator == " " and (
            len(wanted.required) == 1 or any(usual_width(rows) > 1 for rows, _ in samples.values())
        ):
            break
        if having := [line for line in lines if separator in line]:
            padded = all(line.partition(separator)[2].startswith(" ") for line in having[-5:])
            dialect = Dialect(separator, quoted and separator != "::", padded)
            width = max(line.count(separator) for line in having) + 1
            if width > MAX_COLUMNS:
                raise DataError(f"{origin.name} has over {MAX_COLUMNS:,} columns, the limit.")
            samples[dialect] = _sample(head, dialect, width)
    whole_lines = Dialect(UNIT, quoted)
    samples = {
        each: found for each, found in samples.items() if max(map(len, found[0]), default=0) > 1
    }
    ranked = sorted(samples, key=lambda each: min(usual_width(samples[each][0]), 3), reverse=True)
    splitting = [each for each in ranked if usual_width(samples[each][0]) > 1]
    if not splitting:
        samples[whole_lines] = _sample(head, whole_lines, 1)
    for dialect in splitting or [*ranked, whole_lines]:
        if layout := known_layout(samples[dialect][0], wanted):
            return dialect, layout, *samples[dialect]
    dialect = splitting[0] if splitting else whole_lines
    if not samples[dialect][0]:
        raise _stray_quote(origin, first.first_line, "is opened and not closed")
    return dialect, unknown_layout(samples[dialect][0]), *samples[dialect]


def _sample(head: Piece, dialect: Dialect, width: int) -> tuple[list[Row], list[int]]:
    """Each row with the fields that it has, and its line."""
    rows = split(head, dialect, width)
    cells = zip(*(column.to_pylist() for column in rows.columns), strict=True)
    return [row[: rows.widths.get(at)] for at, row in enumerate(cells)], list(rows.lines)


def _filled_rows(
    rows: Rows, width: int, last_title_line: int
) -> tuple[list[pa.Array], Any, dict[int, str]]:
    """The header's columns without the empty rows, their lines, and the malformed rows."""
    keep = np.ones(len(rows.lines), bool)
    keep[: bisect_right(rows.lines, last_title_line)] = False
    widths = {
        at: count for at, count in rows.widths.items() if not width <= count <= len(rows.columns)
    }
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


def _row_pattern(body: list[Row], dialect: Dialect, width: int) -> str:
    """Matches a line that looks like the sample's rows, with numbers and words in their places."""
    separator = f"\\x{ord(dialect.character):02x}"
    fields = []
    for at in range(width):
        cells = [row[at].strip() for row in body if len(row) > at]
        if all(map(is_number, cells)):
            fields.append(r' *"?[-+.,\deE]+"? *')
        elif all(re.fullmatch(r"\S+", cell) for cell in cells):
            fields.append(rf" *[^{separator}\s]+ *")
        else:
            fields.append(".*")
    return f"^{separator.join(fields)}{separator}*$" if width > 1 else "."


def _require_no_swallowed_rows(piece: Piece, rows: Rows, pattern: str, origin: Origin) -> None:
    """Two stray quotes make valid CSV, in which all the rows between them are one field."""
    lines = rows.inner_lines
    texts = pc.split_pattern(pa.array([piece.text], pa.large_binary()), b"\n").flatten()
    swallowed = pc.match_substring_regex(texts.take(lines - piece.first_line), pattern)
    if swallowed.true_count:
        line = lines[pc.index(swallowed, True).as_py()]
        begins = np.append(rows.lines, rows.unfinished.first_line if rows.unfinished else line)
        trust = advice(option("quoted", True), "--quoted")
        raise _stray_quote(
            origin,
            begins[begins < line].max(),
            f"runs on into line {line}, which looks like a row of its own",
            f" If that line does belong to the field, pass {trust}.",
        )


def _stray_quote(origin: Origin, line: int, problem: str, more: str = "") -> DataError:
    return DataError(
        f"{origin.place(line)}: a quote {problem}. Put the whole field in quotes and double any "
        f"inside it, or pass {advice('quoted=False', '--no-quoted')} if the file quotes no "
        f"fields.{more}"
    )
