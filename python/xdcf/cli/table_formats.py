"""Tables as text, CSV, JSON and Parquet, chunk by chunk."""

import json
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, Any, Final, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from xdcf.cli.messages import printable, say
from xdcf.json_values import quote_big_integers

Tables: TypeAlias = Iterator[pa.Table]

# A spreadsheet runs a cell that starts like this, unless the cell is just a number. Text that
# already has apostrophes there gets one more, so that reading can always take one away.
_FORMULA: Final = r"^'*(\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001
_NUMBER: Final = r"^[-+]?\d+(\.\d+)?$"


def as_table(chunk: pd.DataFrame | pa.Table) -> pa.Table:
    """With one type for all text, which an empty chunk has too. A UUID is written as text."""
    if isinstance(chunk, pd.DataFrame):
        chunk = pa.Table.from_pandas(chunk, preserve_index=False, nthreads=1)
    texts = (pa.types.is_string, pa.types.is_null, pa.types.is_dictionary)
    columns = chunk.columns
    for at, column in enumerate(columns):
        if column.type == pa.uuid():
            columns[at] = _as_text(column, str)
        elif any(test(column.type) for test in texts):
            columns[at] = column.cast(pa.large_string())
    return pa.table(columns, chunk.column_names)


def write_text(tables: Tables, file: IO[bytes]) -> None:
    """Text is aligned to the left, and numbers to the right."""
    for table in tables:
        columns = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            cells = [name, *map(_cell, column.to_pylist())]
            align = str.ljust if pa.types.is_large_string(column.type) else str.rjust
            width = max(map(len, cells))
            columns.append([align(cell, width) for cell in cells])
        lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        file.write("\n".join([*(lines if len(table) else ["No rows."]), ""]).encode())


def write_csv(tables: Tables, file: IO[bytes], raw: bool) -> None:
    escaped = 0
    for number, table in enumerate(tables):
        if number == 0:  # as a row, since a catalogue's column names are users' text too
            escaped += _write_rows(as_table(pd.DataFrame([table.column_names])), file, raw)
        escaped += _write_rows(table, file, raw)
    if escaped:
        cells = f"{escaped:,} cell(s) that a spreadsheet would run as formulas"
        say(f"Put an apostrophe before {cells}. For exact text use --raw, JSON or Parquet.")


def write_jsonl(tables: Tables, file: IO[bytes]) -> None:
    for table in filter(len, tables):
        file.write(_records(table, lines=True))


def write_json(tables: Tables, file: IO[bytes]) -> None:
    file.write(b"[")
    for number, table in enumerate(filter(len, tables)):
        file.write(b"," * (number > 0) + _records(table, lines=False)[1:-1])
    file.write(b"]\n")


def write_parquet(tables: Tables, file: IO[bytes]) -> None:
    import pyarrow.parquet

    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_rows(table: pa.Table, file: IO[bytes], raw: bool) -> int:
    """Write rows of CSV, and count the cells that got an apostrophe."""
    columns, quoting, escaped = table.columns, "none", 0
    for at, column in enumerate(columns):
        if pa.types.is_nested(column.type):  # such as a catalogue's tags
            columns[at] = column = _as_text(column, _json)
        if not pa.types.is_large_string(column.type):
            continue
        distinct = column.unique()
        if pc.match_substring_regex(distinct, r'[",;\t\r\n]').true_count:
            quoting = "needed"
        formulas = pc.and_not(*(pc.match_substring_regex(distinct, p) for p in (_FORMULA, _NUMBER)))
        if formulas.true_count and not raw:
            rows = pc.is_in(column, distinct.filter(formulas))
            columns[at] = pc.if_else(rows, pc.utf8_replace_slice(column, 0, 0, "'"), column)
            escaped += pc.sum(rows).as_py()
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    pyarrow.csv.write_csv(pa.table(columns, table.column_names), sink, options)
    file.write(sink.getvalue())
    return escaped


def _records(table: pa.Table, lines: bool) -> bytes:
    frame = table.to_pandas(integer_object_nulls=True)
    for name, column in zip(table.column_names, table.columns, strict=True):
        ends = pc.min_max(column).as_py() if pa.types.is_integer(column.type) else None
        has_big_integers = quote_big_integers(ends) != ends
        if has_big_integers or pa.types.is_nested(column.type):
            frame[name] = pd.Series(quote_big_integers(column.to_pylist()), dtype=object)
    style: dict[str, Any] = {"double_precision": 15, "force_ascii": False, "date_format": "iso"}
    return frame.to_json(orient="records", lines=lines, **style).encode()


def _as_text(column: pa.ChunkedArray, spell: Callable[[Any], str]) -> pa.Array:
    cells = [None if value is None else spell(value) for value in column.to_pylist()]
    return pa.array(cells, pa.large_string())


def _json(value: Any) -> str:
    return json.dumps(quote_big_integers(value), ensure_ascii=False, default=str)


def _cell(value: Any) -> str:
    text = f"{value:.4f}" if isinstance(value, float) else "" if value is None else str(value)
    return printable(text).replace("\n", " ")
