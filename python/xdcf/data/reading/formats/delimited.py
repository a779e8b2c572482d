"""CSV and its relatives.

Each block of lines goes to the quickest parser that is sure of it: the native core if it is plain,
Arrow if each line is one row, and else Python's ``csv``, which can say what is wrong and where.
"""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from xdcf.data.reading.columns import Wanted
from xdcf.data.reading.formats.layout import (
    SAMPLE_ROWS,
    Layout,
    gather,
    known_layout,
    unknown_layout,
    usual_width,
)
from xdcf.data.reading.formats.plain import UNIT, split_plain
from xdcf.data.reading.formats.sheet import Chunk, Picks, Row, Sheet, numbered
from xdcf.data.reading.formats.text import MAX_LINE_BYTES, decode
from xdcf.errors import DataError

# In order of precedence: a comma may be decimal, and a space may be part of a name.
_SEPARATORS: Final = ("::", "\t", ";", ",", "|", " ")
_SAMPLE_BYTES: Final = 1 << 16


@dataclass(frozen=True)
class Dialect:
    separator: str
    padded: bool = False  # spaces follow each separator

    @property
    def quoted(self) -> bool:
        return self.separator != "::"

    @property
    def character(self) -> str:
        return self.separator if self.quoted else UNIT

    def split(self, lines: list[str], strict: bool = False) -> Any:
        return csv.reader(
            lines if self.quoted else (line.replace("::", UNIT) for line in lines),
            delimiter=self.character,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=strict,
        )


def open_delimited(blocks: Iterator[bytes], name: str, wanted: Wanted) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    first = next(blocks)
    head = first[: first.find(b"\n", _SAMPLE_BYTES) + 1 or None]
    lines = _lines(decode(head, name, 1))
    dialect, layout = _find_layout(lines, wanted)
    reader = dialect.split(lines)
    for _ in islice(reader, layout.start):
        pass
    skipped = reader.line_num
    example: Row = next(reader, [])
    body = chain([first[len("".join(lines[:skipped]).encode()) :]], blocks)

    def read(picks: Picks) -> Iterator[Chunk]:
        line, width = skipped + 1, len(layout.header)
        separator = None if dialect.padded else dialect.separator
        whole = _whole_records(body) if dialect.quoted else body
        for block, columns in split_plain(whole, separator, width, picks, example):
            count = len(next(iter(columns.values()))) if columns else block.count(b"\n")
            numbers = range(line, line + count)
            if columns:
                yield Chunk(columns, numbers)
            else:
                yield _split_regular(block, dialect, width, picks, numbers) or gather(
                    _records(block, dialect, name, line), width, picks
                )
            line = numbers.stop

    return Sheet(name, layout.header, read, layout.sample, False, "line", notes=layout.notes(name))


def _find_layout(lines: list[str], wanted: Wanted) -> tuple[Dialect, Layout]:
    samples: dict[Dialect, list[Row]] = {}
    for separator in _SEPARATORS:
        split = [line for line in lines[:SAMPLE_ROWS] if separator in line]
        spaced = all(line.partition(separator)[2].startswith(" ") for line in split[-5:])
        dialect = Dialect(separator, separator == " " or (spaced and bool(split)))
        samples[dialect] = list(islice(dialect.split(lines), SAMPLE_ROWS))

    def fit(dialect: Dialect) -> int:
        """The fields that most rows split into, counted up to the three of a rating."""
        return min(usual_width(samples[dialect]), 3)

    # Spaces stand in titles, dates and reviews, so they separate only if nothing else does.
    others = [dialect for dialect in samples if dialect.separator != " " and fit(dialect) > 1]
    ranked = sorted(others or samples, key=fit, reverse=True)
    for dialect in ranked:
        if layout := known_layout(samples[dialect], wanted):
            return dialect, layout
    return ranked[0], unknown_layout(samples[ranked[0]])


def _whole_records(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Move the end of each block back to a line end that is outside quotes."""
    held = b""
    for block in blocks:
        block = held + block
        cut = len(block)
        inside = b'"' in block and np.count_nonzero(np.frombuffer(block, "u1") == ord('"')) % 2 == 1
        while inside:
            start = block.rfind(b"\n", 0, block.rfind(b'"', 0, cut)) + 1
            inside, cut = block.count(b'"', start, cut) % 2 == 0, start
        # With no such line end, the quote is a stray, such as an inch mark.
        cut = cut or len(block)
        yield block[:cut]
        held = block[cut:]
    if held:
        yield held


def _split_regular(
    block: bytes, dialect: Dialect, width: int, picks: Picks, lines: range
) -> Chunk | None:
    """The block's rows, if every line is one whole row."""
    if dialect.padded:
        return None
    names = [str(at) for at in picks.values()]
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block if dialect.quoted else block.replace(b"::", UNIT.encode())),
            pyarrow.csv.ReadOptions(column_names=numbered(width)),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.character, quote_char='"' if dialect.quoted else False
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=names, column_types=dict.fromkeys(names, pa.string())
            ),
        )
        columns = {key: table[str(at)].combine_chunks() for key, at in picks.items()}
        blank = pc.any(pc.equal(pc.utf8_trim_whitespace(table[names[0]]), "")).as_py()
        if len(table) == len(lines) and not blank:
            return Chunk(columns, lines)
    return None


def _records(block: bytes, dialect: Dialect, name: str, first: int) -> Iterator[tuple[int, Row]]:
    lines = _lines(decode(block, name, first))
    reader, start = dialect.split(lines), 0
    for row in reader:
        end = reader.line_num
        # An unmatched quote would swallow the rows that follow it, so it is never tolerated.
        if end > start + 1 or (row[-1:] and row[-1].endswith("\n")):
            try:
                next(dialect.split(lines[start:end], strict=True))
            except csv.Error:
                raise DataError(
                    f"{name}, line {first + start}: a quote is opened and not closed. Put the "
                    "whole field in quotes, and double any quotes inside it."
                ) from None
        yield first + start, row
        start = end


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()
