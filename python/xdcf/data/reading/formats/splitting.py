"""Delimited text as columns. Arrow parses it; this adds each row's line, and rows of odd widths."""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from xdcf.arrays import Array, Mask
from xdcf.data.reading.formats.block import numbered
from xdcf.data.reading.formats.tables import to_arrow
from xdcf.data.reading.formats.text import TextPiece
from xdcf.runtime import thread_count

# Arrow's separator is one character, so ASCII's unit separator takes the place of "::".
UNIT: Final = "\x1f"
# A last row that we add. If it does not come out as a row, the text ends inside quotes.
_END: Final = "\x1e"
# Rows of another width are mended in Python and filled up to the table's. In one piece, more than
# this are no table's rows, and would turn a few bytes into minutes or gigabytes.
_MOST_ODD_ROWS: Final = 300_000
_MOST_FILLED_CELLS: Final = 1 << 26
_MOST_THREADS: Final = 3  # more would only wait for the thread that numbers the IDs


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
        if self.quoted and b"\\" in text and b'\\"' in text and self._has_backslash_escapes(text):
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
class SplitRows:
    piece: TextPiece
    columns: list[pa.Array]  # a short row is filled with empty cells, and a long one emptied
    lines: range | Array  # on which each row begins
    widths: dict[int, int]  # of the rows that have too few fields, or too many that hold something
    inner_lines: Array  # those that continue a row
    unfinished: TextPiece | None = None  # a last row whose quote is still open


def split_all(pieces: Iterator[TextPiece], dialect: Dialect, width: int) -> Iterator[SplitRows]:
    """The rows of each piece. A row that one leaves unfinished begins the next."""
    threads, held = min(max(thread_count() - 1, 1), _MOST_THREADS), None
    with ThreadPoolExecutor(threads) as pool:
        # Pieces are split ahead on the guess that each begins with a row, as nearly all do.
        started = ((piece, pool.submit(split, piece, dialect, width)) for piece in pieces)
        ahead = deque(islice(started, threads))
        while ahead:
            piece, guess = ahead.popleft()
            ahead.extend(islice(started, 1))
            whole = held and TextPiece.of(held.text + piece.text, held.first_line)
            rows = split(whole, dialect, width) if whole else guess.result()
            held = rows.unfinished
            yield rows


def split(piece: TextPiece, dialect: Dialect, width: int) -> SplitRows:
    """The rows of a piece, without its empty lines."""
    standard = piece._replace(text=dialect.standard(piece.text))
    last_row = _END + dialect.character * (width - 1) + "\n"
    table, odd = _parse(standard.text + last_row.encode(), dialect, width)
    is_odd = np.zeros(len(table) + len(odd), bool)
    is_odd[[row.number - 1 for row in odd]] = True

    lines: range | Array = range(piece.first_line, piece.first_line + piece.line_count)
    inner, unfinished = np.zeros(0, int), None
    if len(is_odd) <= piece.line_count:  # some lines are empty, or continue a row
        filled = np.append(standard.filled_lines()[0], lines[-1] + 1)
        firsts = _first_lines(table, odd, is_odd, len(filled))
        lines, inner = filled[firsts[:-1]], np.delete(filled[:-1], firsts[firsts < len(filled) - 1])
        if firsts[-1] < len(filled) - 1:
            unfinished = piece.from_line(filled[firsts[-1]])

    # The last row is the one that we added, or is unfinished.
    is_odd = is_odd[:-1]
    odd, widths = odd[: np.count_nonzero(is_odd)], dict[int, int]()
    table = table[: len(is_odd) - len(odd)]
    if odd:
        mended, widths = _mended(odd, dialect, width)
        order = np.argsort(np.argsort(is_odd, kind="stable"))
        table = pa.concat_tables([table, mended]).take(order)
    return SplitRows(piece, list(map(to_arrow, table.columns)), lines, widths, inner, unfinished)


def _first_lines(table: pa.Table, odd: list[Any], is_odd: Mask, line_count: int) -> Array:
    """The place of each row's first line among the ``line_count`` that are not empty."""
    spans = np.ones(len(is_odd), int)
    if len(spans) < line_count:
        for column in table.columns:
            if b"\n" in b"".join(chunk.buffers()[2] or b"" for chunk in column.chunks):
                spans[~is_odd] += np.asarray(pc.count_substring_regex(column, r"\n+"))
        spans[is_odd] += np.array([len(re.findall(r"\n+", row.text)) for row in odd], int)
    return np.cumsum(spans) - spans


def _mended(odd: list[Any], dialect: Dialect, width: int) -> tuple[pa.Table, dict[int, int]]:
    """Rows of other widths cut or filled to this one, and the widths that are not just trailing."""
    separator, texts, widths = dialect.character, [], {}
    for row in odd:
        text = row.text.rstrip(f" {separator}")
        fields = row.actual_columns - row.text.count(separator, len(text))
        if fields > width or row.actual_columns < width:
            widths[row.number - 1] = row.actual_columns
        text = text + separator * (width - fields) if fields <= width else separator * (width - 1)
        texts.append(f"{text or ' '}\n")
    return _parse("".join(texts).encode(), dialect, width)[0], widths


def _parse(text: bytes, dialect: Dialect, width: int) -> tuple[pa.Table, list[Any]]:
    """The rows that have this many fields, and the others, as Arrow reports them."""
    odd = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip" if len(odd) < min(_MOST_ODD_ROWS, _MOST_FILLED_CELLS // width) else "error"

    types = dict.fromkeys(numbered(width), pa.large_string())
    reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=[*types])
    parsing = csv.ParseOptions(newlines_in_values=True, invalid_row_handler=set_aside)
    parsing.delimiter, parsing.quote_char = dialect.character, '"' if dialect.quoted else False
    converting = csv.ConvertOptions(check_utf8=False, column_types=types)
    try:
        return csv.read_csv(pa.BufferReader(text), reading, parsing, converting), odd
    except pa.ArrowInvalid:
        raise ValueError(f"{len(odd):,} rows, the limit, do not have its {width} fields") from None
