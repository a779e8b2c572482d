"""Delimited text as columns. Arrow parses it; this adds each row's line, and rows of odd widths."""

import re
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from xdcf.arrays import Array
from xdcf.data.reading.formats.block import numbered
from xdcf.data.reading.formats.text import Piece

# Arrow's separator is one character, so ASCII's unit separator takes the place of "::".
UNIT: Final = "\x1f"
# A last row that we add. If it does not come out as a row, the text ends inside quotes.
_END: Final = "\x1e"
# Short rows are filled up to the table's width, which a few bytes must not turn into gigabytes.
_MOST_FILLED_CELLS: Final = 1 << 26


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool = True
    padded: bool = False  # spaces follow each separator

    @property
    def character(self) -> str:
        return UNIT if self.separator == "::" else self.separator

    def standard(self, text: bytes) -> bytes:
        """The same lines as Arrow reads them: one character between fields, and doubled quotes."""
        separator = self.character.encode()
        if self.separator == "::":
            text = text.replace(b"::", separator)
        elif self.separator == " ":
            text = re.sub(rb"  +", b" ", text).replace(b"\n ", b"\n").removeprefix(b" ")
        elif self.padded:
            text = re.sub(re.escape(separator) + rb' +(?="[^"])', separator, text)
        if self.quoted and b'\\"' in text and self._has_backslash_escapes(text):
            text = re.sub(rb'\\(["\\])', lambda match: match[1].replace(b'"', b'""'), text)
        return text

    def _has_backslash_escapes(self, text: bytes) -> bool:
        """Whether it is valid as Spark writes quotes, and not as the standard does."""
        end = f"\\x{ord(self.character):02x}\\n"
        doubled = rf'^(("([^"]|"")*"|[^"{end}][^{end}]*|)[{end}])*$'
        inside = r'"([^"\\]|\\.)*'
        escaped = rf'(?s)^(({inside}"|[^"{end}]*)[{end}])*({inside})?$'
        whole = pa.scalar(text, pa.large_binary())
        valid = [pc.match_substring_regex(whole, form).as_py() for form in (doubled, escaped)]
        return valid == [False, True]


@dataclass(frozen=True)
class Rows:
    columns: list[pa.Array]  # a short row is filled with empty cells, and a long one emptied
    lines: Array  # on which each row begins
    widths: dict[int, int]  # of the rows that have too few fields, or too many that hold something
    inner_lines: Array  # places among the piece's filled lines of those that continue a row
    unfinished: Piece | None  # a last row whose quote is still open


def split(piece: Piece, dialect: Dialect, width: int) -> Rows:
    """The rows of a piece, without its empty lines."""
    separator = dialect.character
    text = dialect.standard(piece.text)
    lines, _ = Piece(text, piece.first_line).filled_lines()
    odd: list[Any] = []
    table = _parse(text + f"{_END}{separator * (width - 1)}\n".encode(), dialect, width, odd)
    if len(odd) * width > _MOST_FILLED_CELLS:
        raise ValueError(f"thousands of rows do not have its {width:,} fields")
    count = len(table) + len(odd)
    is_odd = np.zeros(count, bool)
    is_odd[[row.number - 1 for row in odd]] = True

    spans = np.ones(count, np.int64)
    if count != len(lines) + 1:
        spans[~is_odd] += sum(
            np.asarray(pc.count_substring_regex(x, r"\n+")) for x in table.columns
        )
        spans[is_odd] += np.array([len(re.findall(r"\n+", row.text)) for row in odd], np.int64)
    firsts = np.append(0, np.cumsum(spans[:-1]))
    unfinished = None
    if firsts[-1] < len(lines):
        at = np.searchsorted(piece.filled_lines()[0], lines[firsts[-1]])
        unfinished = Piece(piece.text[piece.filled_lines()[1][at] :], int(lines[firsts[-1]]))

    # The last row is ours, or is unfinished.
    odd, table, is_odd = odd[: is_odd[:-1].sum()], table[: (~is_odd[:-1]).sum()], is_odd[:-1]
    widths = {}
    if odd:
        mended = []
        for row in odd:
            cut = row.text.rstrip(f" {separator}") if row.actual_columns > width else row.text
            fields = row.actual_columns - row.text.count(separator, len(cut))
            if fields > width or row.actual_columns < width:
                widths[row.number - 1] = row.actual_columns
            mended.append(
                cut + separator * (width - fields) if fields <= width else separator * (width - 1)
            )
        again = _parse("".join((row or '""') + "\n" for row in mended).encode(), dialect, width, [])
        table = pa.concat_tables([table, again]).take(np.argsort(np.argsort(is_odd, kind="stable")))
    inner = np.setdiff1d(np.arange(len(lines)), firsts, True) if count <= len(lines) else firsts[:0]
    columns = [column.combine_chunks() for column in table.columns]
    return Rows(columns, lines[firsts[:-1]], widths, inner, unfinished)


def _parse(text: bytes, dialect: Dialect, width: int, odd: list[Any]) -> pa.Table:
    """The rows that have this many fields. The others are added to ``odd``."""

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    names = numbered(width)
    return pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.character,
            quote_char='"' if dialect.quoted else False,
            newlines_in_values=True,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
        ),
    )
