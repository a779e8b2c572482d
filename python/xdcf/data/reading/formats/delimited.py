"""CSV and its relatives, as people and programs really write them."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Mask
from xdcf.data.ids import buffers
from xdcf.data.reading.formats.block import SAMPLE_ROWS, Block, Origin, Row, is_number, usual_width
from xdcf.data.reading.formats.header import HeaderScorer, TableStart, known_header, unknown_header
from xdcf.data.reading.formats.splitting import UNIT, Dialect, SplitRows, split, split_all
from xdcf.data.reading.formats.text import MAX_LINE_CHARACTERS, TextPiece
from xdcf.data.vocabulary import CELLS, LISTS, QUERIES
from xdcf.errors import DataError
from xdcf.messages import Option, Part, sql_advice, sql_text
from xdcf.output_files import are_result_columns

MAX_COLUMNS: Final = 20_000
_MOST_FIELDS_MATCHED: Final = 20
# Fewer different cells without a space may be short reviews, and do not prove a column of IDs.
_MANY_WORDS: Final = 10


def read_delimited(
    pieces: Iterator[TextPiece], origin: Origin, wanted: HeaderScorer, quoted: bool | None
) -> Iterator[Block]:
    """``quoted`` is the option of that name."""
    first = next(pieces)
    sample, layout = _sniff(first, origin.name, wanted, quoted is not False)
    dialect, header, body = sample.dialect, layout.header, sample.rows[layout.start :]
    last_title_line = max(sample.lines[: layout.start], default=0)
    # Where every row ends with a separator, Arrow is quicker if it expects that.
    spare = not any("".join(row[len(header) :]).strip() for row in body)
    width = max(len(header), usual_width(body) if spare else 0)
    ours = are_result_columns(header)

    notes, held = layout.notes(origin.name), None
    for rows in split_all(chain([first], pieces), dialect, width):
        held = rows.unfinished
        if len(rows.inner_lines) and not quoted:
            _require_no_swallowed_rows(rows, sample.row_pattern(layout), origin)
        if held is not None and len(held.text) > MAX_LINE_CHARACTERS:
            break
        columns, lines, malformed = _filled_rows(rows, len(header), last_title_line)
        if ours:
            columns = [pc.replace_substring_regex(x, CELLS["disarmed"], r"\1") for x in columns]
        elif dialect.padded:
            columns = [pc.utf8_ltrim(each, " ") for each in columns]
        lines_read = rows.piece.first_line + rows.piece.line_count
        column = columns.__getitem__
        yield Block(origin, lines, header, column, not ours, malformed, notes, lines_read)
        notes = ()
    if held is not None:
        raise _stray_quote(origin.place(held.first_line), "is opened and not closed")


@dataclass(frozen=True)
class SplitSample:
    """The first rows as one dialect splits them, each with the fields that it has."""

    dialect: Dialect
    rows: list[Row]
    lines: list[int]
    width: int  # the usual one

    def row_pattern(self, layout: TableStart) -> str:
        """Matches a line that looks like a row, with numbers and words in the same places."""
        separator, width = f"\\x{ord(self.dialect.character):02x}", len(layout.header)
        body = [row for row in self.rows[layout.start :] if len(row) >= width]
        fields = [
            _field_pattern({row[at].strip() for row in body}, separator)
            for at in range(min(width, _MOST_FIELDS_MATCHED))
        ]
        return "^" + (separator + " *" * self.dialect.padded).join(fields) + f"({separator}|$)"


def _sniff(
    first: TextPiece, name: str, wanted: HeaderScorer, quoted: bool
) -> tuple[SplitSample, TableStart]:
    """Of the separators that split most rows, the first that gives a known header, or any."""
    starts = first.filled_lines()[1]
    end = starts[SAMPLE_ROWS] if len(starts) > SAMPLE_ROWS else None
    head, samples = TextPiece.of(first.text[:end], first.first_line), list[SplitSample]()
    lines = head.text.decode().split("\n")
    for separator in LISTS["separators"]:
        # Spaces occur in titles, dates and reviews, so they separate only if nothing else does.
        if separator == " " and (len(wanted.required) == 1 or any(x.width > 1 for x in samples)):
            break
        if having := [line for line in lines if separator in line]:
            if having[0].count(separator) >= MAX_COLUMNS:
                raise DataError(f"{name} has over {MAX_COLUMNS:,} columns, the limit.")
            padded = all(line.partition(separator)[2].startswith(" ") for line in having[-5:])
            width = min(max(line.count(separator) for line in having) + 1, MAX_COLUMNS)
            dialect = Dialect(separator, quoted and separator != "::", padded)
            samples.append(_sample(head, dialect, width))
    ranked = sorted(samples, key=lambda sample: min(sample.width, 3), reverse=True)
    splitting = [sample for sample in ranked if sample.width > 1]
    ranked = splitting or [_sample(head, Dialect(UNIT, quoted), 1), *ranked]  # or whole lines
    for sample in ranked:
        if layout := known_header(sample.rows, wanted):
            return sample, layout
    for sample in samples:
        if len(wanted.required) > 1 and are_baskets(sample.rows):
            file, separator = sql_text(name), sample.dialect.separator
            step = sql_advice(QUERIES["basket_lines"].format(file=file, separator=separator))
            raise DataError(f"{name} has one basket a line. Give each item a row, with ", step)
    return ranked[0], unknown_header(ranked[0].rows or [[""]], wanted)


def are_baskets(rows: Sequence[Row]) -> bool:
    """Whether the rows are of many lengths, and their cells recur in any place."""
    texts = (UNIT.join(map(str.strip, row)).rstrip(UNIT) for row in rows)
    rows = [text.split(UNIT) for text in texts if text]
    widths = Counter(map(len, rows))
    # Events have two to four fields, of which the last may be left out.
    if widths.keys() <= {2, 3, 4} or max(widths.values()) > 0.9 * len(rows):
        return False
    firsts, later = {row[0] for row in rows}, [cell for row in rows for cell in row[1:]]
    recurring = [cell for cell in later if cell in firsts]
    return len(recurring) > len(later) / 5 and len(set(recurring)) > 2


def _field_pattern(cells: set[str], separator: str) -> str:
    """Matches a number, a word with a digit, a word or anything: whichever all these cells are."""
    word, filled = rf"[^{separator}\s]", cells - {""}
    optional = "?" * ("" in cells)
    if filled and all(map(is_number, filled)):
        return rf'("?[-+.,\deE]+"? *){optional}'
    if filled and all(re.fullmatch(r"(?=.*\d)\S+", cell) for cell in filled):
        return rf"({word}*\d{word}* *){optional}"
    return ".*" if any(" " in cell for cell in cells) or len(filled) < _MANY_WORDS else f"{word}*"


def _sample(head: TextPiece, dialect: Dialect, width: int) -> SplitSample:
    rows = split(head, dialect, width)
    cells = zip(*(column.to_pylist() for column in rows.columns), strict=True)
    trimmed: list[Row] = [row[: rows.widths.get(at)] for at, row in enumerate(cells)]
    return SplitSample(dialect, trimmed, list(rows.lines), usual_width(trimmed))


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


def _require_no_swallowed_rows(rows: SplitRows, pattern: str, origin: Origin) -> None:
    """Two stray quotes make valid CSV, in which all the rows between them are one field.

    The line where such a field begins is a whole row by itself, and so is one inside it.
    """
    piece, inner = rows.piece, rows.inner_lines
    texts = pc.split_pattern(pa.array([piece.text], pa.large_binary()), b"\n").flatten()
    is_row = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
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
