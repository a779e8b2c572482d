"""Tables in memory: pandas, Polars, Arrow, SciPy, NumPy and plain Python."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from itertools import chain
from typing import Any, Final, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.data.reading.formats.block import Block, Origin, numbered
from xdcf.errors import DataError

BIG_INTEGER: Final = pa.decimal256(76)  # holds Python's integers that outgrow 64 bits
# The names of a table's columns, the way to each by its place, and the number of rows.
Columns: TypeAlias = tuple[Sequence[Any], Callable[[int], Any], int]


def table_block(source: Any, name: str, takes_counts: bool = False) -> Block:
    """A whole table as one block. If it ``takes_counts``, a sparse matrix may hold quantities."""
    labels = None
    if isinstance(source, pd.Series) and source.index.nlevels > 1:
        source = source.to_frame(source.name or "rating")
    if isinstance(source, pd.DataFrame):
        labels = source.index
    elif is_sparse(source):
        cells = source.tocoo()
        role = "quantity" if takes_counts and _are_counts(cells.data) else "rating"
        source = {"user": cells.row, "item": cells.col, role: cells.data}
    elif hasattr(source, "collect_schema") and hasattr(source, "collect"):  # a lazy Polars frame
        source = source.collect()
    names, column, rows = _columns(source, name)
    converted = cache(lambda at: to_arrow(column(at)))
    return Block(Origin(name, labels=labels), range(1, rows + 1), tuple(map(str, names)), converted)


def is_sparse(source: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(source))


def to_arrow(values: Any) -> pa.Array:
    """Any column as one Arrow array of a plain type. Values of mixed types become text."""
    if isinstance(values, pd.Series | pd.Index):
        plain = isinstance(values.dtype, np.dtype | pd.SparseDtype)
        values = values.to_numpy() if plain else values.array
    elif hasattr(values, "to_arrow"):
        # Arrow has no type for these of Polars, whose objects it would take for their addresses.
        foreign = str(values.dtype) in ("Object", "Int128", "UInt128")
        values = values.to_list() if foreign else values.to_arrow()
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _converted(values)
    if isinstance(values, pa.ChunkedArray):
        chunks = [_plain(chunk) for chunk in values.chunks] or [pa.nulls(0)]
        return chunks[0] if len(chunks) == 1 else pa.chunked_array(chunks).combine_chunks()
    return _plain(values)


def keys_of(records: Iterable[Iterable[Any]]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(records)))


def field_of(records: list[Any], names: Sequence[Any], at: int) -> pa.Array:
    name = names[at]
    return to_arrow([record.get(name) for record in records])


def _converted(values: Any) -> pa.Array:
    failures = pa.ArrowException, OverflowError, TypeError, UnicodeError
    with suppress(*failures):
        array = pa.array(values, from_pandas=True)
        # Arrow would turn text among bytes into bytes, and times among dates into dates.
        lost = {pa.types.is_binary: str, pa.types.is_date: datetime}
        if not any(isinstance(x, lost[test]) for test in lost if test(array.type) for x in values):
            return array
    if all(type(value) is int for value in values):
        for kind in (pa.uint64(), BIG_INTEGER):
            with suppress(*failures):
                return pa.array(values, kind)
    kinds = {type(value) for value in values} - {type(None)}
    if kinds in ({dict}, {list}):  # whose parts may be of mixed types too
        return _nested(values, kinds == {dict})
    if any(isinstance(value, complex) for value in values):
        raise DataError("A column cannot be of the type complex.")
    if isinstance(values, pd.Categorical):
        return to_arrow(np.asarray(values))
    return pa.array([_as_text(value) for value in values], pa.large_string())


def _nested(values: Any, are_records: bool) -> pa.Array:
    mask, parts = pa.array([x is None for x in values]), [x or {} for x in values]
    if not are_records:
        starts = np.cumsum([0, *map(len, parts)])
        return pa.LargeListArray.from_arrays(starts, to_arrow([*chain(*parts)]), mask=mask)
    names = keys_of(parts)
    fields = [field_of(parts, names, at) for at in range(len(names))]
    return pa.StructArray.from_arrays(fields, list(map(_as_text, names)), mask=mask)


def _plain(array: pa.Array) -> pa.Array:
    """Without the layouts that Arrow's functions do not all take. Text may then outgrow 2 GB."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(array.indices, _plain(array.dictionary), safe=False)
    if pa.types.is_run_end_encoded(kind):
        return _plain(pc.run_end_decode(array))
    if kind in (pa.string(), pa.string_view()):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if kind == pa.binary_view() else array


def _are_counts(values: Any) -> bool:
    """Whether a matrix counts events: mostly ones, and either no more or far more than stars."""
    if not len(values) or values.min() < 1 or (values % 1).any():
        return False
    return bool(3 * np.count_nonzero(values == 1) > len(values) and not 1 < values.max() <= 10)


def _as_text(value: Any) -> str | None:
    if pd.isna(value) is True:
        return None
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    text = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
    return text.decode(errors="backslashreplace")


def _columns(source: Any, name: str) -> Columns:
    if isinstance(source, pd.DataFrame):
        return _frame_columns(source)
    if hasattr(source, "to_series"):  # Polars
        return source.columns, source.to_series, len(source)
    if hasattr(source, "to_arrow"):
        source = source.to_arrow()
    is_column = isinstance(source, pd.Series | pa.ChunkedArray)
    if hasattr(source, "__arrow_c_stream__") and not is_column:
        table = pa.table(source)
        return table.column_names, table.column, len(table)
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {field: source[field] for field in source.dtype.names}
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return numbered(source.shape[1]), lambda at: source[:, at], len(source)
    if isinstance(source, Mapping):
        return _dict_columns(source)
    if isinstance(source, Iterable) and not isinstance(source, bytes | np.ndarray | pd.Series):
        return _row_columns(list(source), name)
    kinds = "a path, a pandas, Polars or Arrow table, a SciPy sparse matrix, or a list of rows"
    raise DataError(f"Cannot read a table from {type(source).__name__}. Give {kinds}.")


def _frame_columns(frame: pd.DataFrame) -> Columns:
    names, index = frame.columns.tolist(), frame.index
    # Named levels of the index count as columns, after the real ones.
    levels: list[Any] = [name for name in index.names if name is not None and name not in names]

    def column(at: int) -> Any:
        if at >= len(names):
            return index.get_level_values(levels[at - len(names)])
        return frame[names[at]] if names.count(names[at]) == 1 else frame.iloc[:, at]

    return names + levels, column, len(index)


def _dict_columns(columns: Mapping[Any, Any]) -> Columns:
    values = list(columns.values())
    for name, column in columns.items():
        if not hasattr(column, "__len__") or isinstance(column, str | pd.DataFrame | pa.Table):
            problem = f"A dict must hold one list of values for each column, and {name!r} does not."
            raise DataError(problem, " To join several tables or files, use combine.")
    if len({len(column) for column in values}) > 1:
        raise DataError("The table's columns differ in length.")
    return list(columns), values.__getitem__, len(values[0]) if values else 0


def _row_columns(rows: list[Any], name: str) -> Columns:
    if all(isinstance(row, Mapping) for row in rows):
        names = keys_of(rows)
        return names, partial(field_of, rows, names), len(rows)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, tuple | list | np.ndarray) or len(row) != len(rows[0]):
            problem = f"{name}, row {number}: {row!r:.80} is not a row like the others."
            raise DataError(problem, " Give a list of tuples, as in [(user, item, rating), ...].")
    fields = getattr(rows[0], "_fields", numbered(len(rows[0])))
    return fields, lambda at: [row[at] for row in rows], len(rows)
