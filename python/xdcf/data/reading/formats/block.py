"""What every source becomes: blocks of rows, with the values as the source holds them."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Final, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf.arrays import Array, Mask

Row: TypeAlias = Sequence[str]

SAMPLE_ROWS: Final = 200
# Arrow's name for a DataFrame's index that has none.
UNNAMED_INDEX: Final = "__index_level_0__"
_NUMBER: Final = re.compile(r"[-+]?(\d+[.,])?\.?\d+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Origin:
    """A file or a table, as messages name it."""

    name: str
    unit: str = "row"
    labels: "pd.Index[Any] | None" = None  # the index of the caller's DataFrame
    is_file: bool = False

    def place(self, line: int) -> str:
        label = "" if self.labels is None else f" (index {self.labels[line - 1]})"
        return f"{self.name}, {self.unit} {line}{label}"


@dataclass(frozen=True)
class Block:
    """Consecutive rows of one file or table."""

    origin: Origin
    lines: range | Array = range(0)  # each row's line or place in its source, counted from 1
    header: tuple[str, ...] = ()  # a column with no name has its number
    column: Callable[[int], pa.Array] = pa.nulls  # by its place; converted only when asked for
    from_text: bool = False  # a person may have typed the cells, and every ID is text
    malformed: dict[int, str] = field(default_factory=dict)  # rows that could not be split, and why
    notes: tuple[str, ...] = ()
    lines_read: int = 0  # of a text file so far, with the empty ones
    index: str | None = None  # the column that was a DataFrame's index before it was saved
    proposed: dict[str, str] = field(default_factory=dict)  # by role: before the usual names
    left_out: tuple[tuple[Array, str], ...] = ()  # rows that its layout does not count, and why

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def unnamed(self) -> list[int]:
        """The places of the columns that have no name, if the source has no header."""
        places = [at for at, name in enumerate(self.header) if name == str(at)]
        return places if places[:1] == [0] else []

    def sample(self, at: int, size: int = SAMPLE_ROWS) -> list[str]:
        """Cells from all over a column, as text, to guess its meaning from."""
        column = self.column(at)
        if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
            return [str(column.type)]
        rows = range(0, len(column), max(len(column) // size, 1))
        cells = column.take(pa.array(rows, pa.int64())).to_pylist()
        return ["" if cell is None or cell != cell else str(cell).strip() for cell in cells]

    def with_columns(self, columns: Mapping[str, Callable[[], pa.Array]]) -> Self:
        """Each is made when it is first asked for, and replaces any column of its name."""
        header = (*self.header, *(name for name in columns if name not in self.header))

        def column(at: int) -> pa.Array:
            return columns[header[at]]() if header[at] in columns else self.column(at)

        return replace(self, header=header, column=cache(column))

    def repeating(self, rows: Array) -> Self:
        """With each row as often as it is in ``rows``, which rise."""
        bad = {int(rows.searchsorted(at)): why for at, why in self.malformed.items()}
        lines, column = np.asarray(self.lines)[rows], cache(lambda at: self.column(at).take(rows))
        return replace(self, lines=lines, column=column, malformed=bad)

    def leaving_out(self, mask: Mask, reason: str) -> Self:
        """A malformed row stays a fault, since its cells prove nothing."""
        rows = np.setdiff1d(np.flatnonzero(mask), [*self.malformed], assume_unique=True)
        return replace(self, left_out=(*self.left_out, (rows, reason)))


def numbered(width: int) -> tuple[str, ...]:
    return tuple(map(str, range(width)))


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of cells in a row, and of equally common ones the largest."""
    widths = Counter(len(row) for row in rows if row)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def is_number(cell: str) -> bool:
    return len(cell) < 100 and _NUMBER.fullmatch(cell.strip()) is not None
