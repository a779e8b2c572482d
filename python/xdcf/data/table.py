"""Rows as the caller gave them: columns found and typed, but nothing dropped or inferred."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf.arrays import Array, Doubles, Floats
from xdcf.data.ids import IdColumn, concatenate
from xdcf.runtime import thread_map

OTHER_KIND: Final = "other"  # the kind of an event whose row names none, among others that do
# Each column, and what it holds for the rows of a table that lacks it.
_FILLERS: Final[dict[str, Any]] = {
    **dict.fromkeys(["user", "item", "domain"], ""),
    **dict.fromkeys(["rating", "timestamp"], np.float64("nan")),
    "review": None,
    "kind": OTHER_KIND,
    "quantity": np.float32(1),
    "order": "",
}
COLUMNS: Final = tuple(_FILLERS)
# The columns that are the same in ``Events``.
DETAILS: Final = ("rating", "timestamp", "review", "quantity", "order")


@dataclass(frozen=True)
class Table:
    """The columns that xdcf uses, one entry a row. A guest's user ID is ``GUEST``."""

    user: IdColumn
    item: IdColumn
    domain: IdColumn | None = None
    rating: Doubles | None = None  # NaN for an event that has none
    timestamp: Doubles | None = None  # seconds since 1970; NaN where missing
    review: pa.LargeStringArray | None = None  # null where missing
    kind: IdColumn | None = None
    quantity: Floats | None = None
    order: IdColumn | None = None  # blank for a row that is in none
    labels: "pd.Index[Any] | None" = None  # the index of the caller's DataFrame
    origin: Array | None = None  # the number of each row's file, if there were several
    notes: tuple[str, ...] = ()  # of its reading, if that left rows out with no warning

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Array) -> Self:
        """These rows, by mask or position."""
        return replace(self, **take_columns(self, (*COLUMNS, "labels", "origin"), rows))

    @classmethod
    def stack(cls, tables: Sequence[Self]) -> Self:
        """The rows of several tables, one after another."""
        if len(tables) == 1:
            return tables[0]
        names = [name for name in COLUMNS if any(getattr(x, name) is not None for x in tables)]
        return cls(**{name: _joined([table.filled(name) for table in tables]) for name in names})

    @classmethod
    def stack_filled(cls, tables: Sequence[Self]) -> Self:
        """As ``stack``, without the columns that only empty tables have."""
        return cls.stack([table for table in tables if len(table)] or tables[:1])

    def details(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in DETAILS}

    def filled(self, name: str) -> Any:
        """A column, or what stands for it where other tables have it and this one does not."""
        column, filler = getattr(self, name), _FILLERS[name]
        if column is not None:
            return column
        if filler is None:
            return pa.nulls(len(self), pa.large_string())
        repeat = IdColumn.repeated if isinstance(filler, str) else np.repeat
        return repeat(filler, len(self))


def take_columns(owner: object, names: Sequence[str], rows: Array) -> dict[str, Any]:
    """Some rows, by mask or position, of those of the named columns that ``owner`` has."""
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    columns = {name: getattr(owner, name) for name in names if getattr(owner, name) is not None}
    taken = thread_map([partial(column.take, rows) for column in columns.values()], len(rows))
    return dict(zip(columns, taken, strict=True))


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], IdColumn):
        return concatenate(parts)
    return pa.concat_arrays(parts) if isinstance(parts[0], pa.Array) else np.concatenate(parts)
