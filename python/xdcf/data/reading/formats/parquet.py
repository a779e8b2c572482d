"""Parquet files, a few row groups at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import IO, Final

import numpy as np
import pyarrow as pa

from xdcf.data.reading.formats.block import UNNAMED_INDEX, Block, Origin
from xdcf.data.reading.formats.tables import to_arrow

_FEWEST_BLOCK_ROWS: Final = 1 << 19


def read_parquet(stream: IO[bytes], origin: Origin, only: range | None = None) -> Iterator[Block]:
    """``only`` picks some of the row groups."""
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
    header = tuple(file.schema_arrow.names)

    def column(groups: list[int], at: int) -> pa.Array:
        values = file.read_row_groups(groups, [header[at]], use_threads=False).column(0)
        values.validate(full=True)  # the reader does not check that text is UTF-8
        return to_arrow(values)

    wanted = range(file.num_row_groups) if only is None else only
    first = end = 1 + sum(file.metadata.row_group(group).num_rows for group in range(wanted.start))
    groups = []
    for group in wanted:
        groups.append(group)
        end += file.metadata.row_group(group).num_rows
        if end - first >= _FEWEST_BLOCK_ROWS or group == wanted[-1]:
            block = Block(origin, range(first, end), header, partial(column, groups))
            yield with_pandas_index(block, file.schema_arrow, file.metadata.num_rows)
            groups, first = [], end
    yield Block(origin)


def with_pandas_index(block: Block, schema: pa.Schema, rows: int) -> Block:
    """With the index that pandas saved in a file of so many rows. A range is only in metadata."""
    try:
        (index,) = schema.pandas_metadata["index_columns"]
        if isinstance(index, str):
            return replace(block, index=index)
        labels = range(index["start"], index["stop"], index["step"])
        name = UNNAMED_INDEX if index["name"] is None else str(index["name"])
    except (KeyError, TypeError, ValueError):  # no index, one of several levels, or not pandas'
        return block
    # As in a DataFrame, row numbers are IDs only for a bare matrix.
    unset = name == UNNAMED_INDEX and labels == range(rows)
    is_stale = len(labels) != rows or name in block.header
    if is_stale or (unset and not all(map(pa.types.is_floating, schema.types))):
        return block
    own = labels.start + labels.step * (np.asarray(block.lines) - 1)
    return replace(block, index=name).with_columns({name: partial(pa.array, own)})
