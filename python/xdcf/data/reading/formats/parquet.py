"""Parquet files, a few row groups at a time."""

from collections.abc import Iterator
from functools import partial
from typing import IO, Final

import pyarrow as pa

from xdcf.data.reading.formats.block import Block, Origin, empty_block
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
            yield Block(origin, header, partial(column, groups), range(first, end))
            groups, first = [], end
    yield empty_block(origin)
