"""Tables as text, CSV, JSON and Parquet, chunk by chunk."""

from collections.abc import Iterable
from itertools import chain
from typing import IO, Final, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from xdcf.cli.messages import printable, say

Frames: TypeAlias = Iterable[pd.DataFrame]

# A spreadsheet runs a cell that starts like this, unless the cell is just a number. Text that
# already has apostrophes there gets one more, so that reading can always take one away.
_FORMULA: Final = r"^'*(\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001
_NUMBER: Final = r"^[-+]?\d+(\.\d+)?$"


def write_text(frames: Frames, file: IO[bytes]) -> None:
    for frame in frames:
        text = (
            frame.to_string(index=False, float_format="{:.4f}".format) if len(frame) else "No rows."
        )
        file.write(f"{printable(text)}\n".encode())


def write_csv(frames: Frames, file: IO[bytes], raw: bool) -> None:
    escaped = 0
    for number, frame in enumerate(frames):
        table = _table(frame)
        if number == 0:  # as a row, since a catalogue's column names are users' text too
            header = _table(pd.DataFrame([table.column_names]))
            escaped += _write_rows(header, file, raw)
        escaped += _write_rows(table, file, raw)
    if escaped:
        say(
            f"Put an apostrophe before {escaped:,} cell(s) that a spreadsheet would run as "
            "formulas. For exact text use --raw, JSON or Parquet."
        )


def write_jsonl(frames: Frames, file: IO[bytes]) -> None:
    for frame in filter(len, frames):
        file.write(_records(frame, lines=True))


def write_json(frames: Frames, file: IO[bytes]) -> None:
    file.write(b"[")
    for number, frame in enumerate(filter(len, frames)):
        file.write(b"," * (number > 0) + _records(frame, lines=False)[1:-1])
    file.write(b"]\n")


def write_parquet(frames: Frames, file: IO[bytes]) -> None:
    import pyarrow.parquet

    tables = map(_table, frames)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_rows(table: pa.Table, file: IO[bytes], raw: bool) -> int:
    """Write rows of CSV, and count the cells that got an apostrophe."""
    columns, quoting, escaped = table.columns, "none", 0
    for at, column in enumerate(columns):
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


def _records(frame: pd.DataFrame, lines: bool) -> bytes:
    return frame.to_json(
        orient="records", lines=lines, double_precision=15, force_ascii=False
    ).encode()


def _table(frame: pd.DataFrame) -> pa.Table:
    """With one type for all text, which an empty chunk has too."""
    table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    texts = (pa.types.is_string, pa.types.is_null, pa.types.is_dictionary)
    fields = [
        field.with_type(pa.large_string()) if any(test(field.type) for test in texts) else field
        for field in table.schema
    ]
    return table.cast(pa.schema(fields))
