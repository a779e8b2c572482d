"""Tables in memory: pandas, Polars, Arrow, SciPy, NumPy and plain Python."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf.data.reading.formats.sheet import Chunk, Picks, Sheet, numbered
from xdcf.errors import DataError

NAME: Final = "The table"
_SAMPLE_ROWS: Final = 50


def open_table(source: Any) -> Sheet:
    if isinstance(source, pd.DataFrame):
        return _open_frame(source)
    if isinstance(source, pd.Series) and source.index.nlevels > 1:
        return _open_frame(source.to_frame(source.name or "rating"))
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(source):
        cells = source.tocoo()
        return open_table({"user": cells.row, "item": cells.col, "rating": cells.data})
    if hasattr(source, "collect_schema") and hasattr(source, "collect"):  # a lazy Polars frame
        source = source.collect()
    if hasattr(source, "to_arrow"):
        source = source.to_arrow()
    if hasattr(source, "__arrow_c_stream__") and not isinstance(
        source, pd.Series | pa.ChunkedArray
    ):
        table = pa.table(source)
        return _sheet(table.column_names, table.column, len(table))
    if isinstance(source, np.ndarray) and source.dtype.names:
        return _open_columns({name: source[name] for name in source.dtype.names})
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return _sheet(numbered(source.shape[1]), lambda at: source[:, at], len(source))
    if isinstance(source, Mapping):
        return _open_columns(source)
    if isinstance(source, Iterable) and not isinstance(source, bytes | np.ndarray | pd.Series):
        return _open_rows(list(source))
    raise DataError(
        f"Cannot read a table from {type(source).__name__}. Give a path, a pandas, Polars or Arrow "
        "table, a SciPy sparse matrix, or a list of rows."
    )


def to_arrow(values: Any) -> pa.Array:
    """Any column as one Arrow array. Values of mixed types become text."""
    if isinstance(values, pd.Series | pd.Index):
        values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if hasattr(values, "to_arrow"):
        values = values.to_arrow()
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            array = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
            array = None
        # Arrow would turn text among bytes into bytes, and it refuses most other mixtures.
        if array is None or pa.types.is_binary(array.type):
            array = pa.array([_as_text(value) for value in values], pa.large_string())
        values = array
    if isinstance(values, pa.ChunkedArray):
        if values.num_chunks == 1:
            return values.chunk(0)
        if pa.types.is_string(values.type):  # together they may outgrow 32-bit offsets
            values = values.cast(pa.large_string())
        return values.combine_chunks()
    return values


def _as_text(value: Any) -> str | None:
    if pd.isna(value) is True:
        return None
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    text = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
    return text.decode(errors="backslashreplace")


def _open_frame(frame: pd.DataFrame) -> Sheet:
    names, index = frame.columns.tolist(), frame.index
    # Named levels of the index count as columns, after the real ones.
    levels: list[Any] = [name for name in index.names if name is not None and name not in names]

    def column(at: int) -> Any:
        if at >= len(names):
            return index.get_level_values(levels[at - len(names)])
        return frame[names[at]] if names.count(names[at]) == 1 else frame.iloc[:, at]

    return _sheet(names + levels, column, len(index), index)


def _open_columns(columns: Mapping[Any, Any]) -> Sheet:
    values = list(columns.values())
    for name, column in columns.items():
        if not hasattr(column, "__len__") or isinstance(column, str | pd.DataFrame | pa.Table):
            raise DataError(
                f"A dict must hold one list of values for each column, and {name!r} does not. "
                "To join several tables or files, use combine."
            )
    if len({len(column) for column in values}) > 1:
        raise DataError("The table's columns differ in length.")
    return _sheet(list(columns), values.__getitem__, len(values[0]) if values else 0)


def _open_rows(rows: list[Any]) -> Sheet:
    if not rows:
        return replace(_sheet(numbered(3), lambda at: [], 0), sample=[])
    if all(isinstance(row, Mapping) for row in rows):
        names = list(dict.fromkeys(name for row in rows for name in row))
        return _sheet(names, lambda at: [row.get(names[at]) for row in rows], len(rows))
    for number, row in enumerate(rows, 1):
        if not isinstance(row, tuple | list | np.ndarray) or len(row) != len(rows[0]):
            raise DataError(
                f"{NAME}, row {number}: {row!r:.80} is not a row like the others. Give a list "
                "of tuples, as in [(user, item, rating), ...]."
            )
    names = list(getattr(rows[0], "_fields", numbered(len(rows[0]))))
    return _sheet(names, lambda at: [row[at] for row in rows], len(rows))


def _sheet(
    names: Sequence[Any],
    column: Callable[[int], Any],
    rows: int,
    labels: "pd.Index[Any] | None" = None,
) -> Sheet:
    def read(picks: Picks) -> list[Chunk]:
        return [Chunk({key: to_arrow(column(at)) for key, at in picks.items()}, range(1, rows + 1))]

    header, sample = tuple(map(str, names)), None
    if header[:1] == ("0",) and header == numbered(len(header)):
        firsts = [to_arrow(column(at))[:_SAMPLE_ROWS].to_pylist() for at in range(len(header))]
        sample = [[_as_text(cell) or "" for cell in row] for row in zip(*firsts, strict=True)]
    return Sheet(NAME, header, read, sample, labels=labels)
