"""What every source becomes: a header, and its rows in chunks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

Row: TypeAlias = Sequence[str]
# The place in the header of each column to read, under the name that the chunks will give it.
Picks: TypeAlias = Mapping[str, int]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, with the values as the source holds them."""

    columns: dict[str, pa.Array]
    lines: Sequence[int]  # each row's line or place in its source, counted from 1
    malformed: dict[int, str] = field(default_factory=dict)  # rows that could not be split, and why


@dataclass(frozen=True)
class Sheet:
    """One file or table."""

    name: str
    header: tuple[str, ...]
    read: Callable[[Picks], Iterable[Chunk]]
    # If the columns have no names, the header holds their numbers, and these are the first rows.
    sample: Sequence[Row] | None = None
    typed: bool = True  # False where a person may have typed the cells, and every ID is text
    unit: str = "row"
    labels: "pd.Index[Any] | None" = None
    notes: tuple[str, ...] = ()

    def place(self, line: int) -> str:
        label = "" if self.labels is None else f" (index {self.labels[line - 1]})"
        return f"{self.name}, {self.unit} {line}{label}"


def numbered(width: int) -> tuple[str, ...]:
    return tuple(map(str, range(width)))
