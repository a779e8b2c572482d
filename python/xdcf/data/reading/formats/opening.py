"""Tells files from tables in memory."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pandas as pd

from xdcf.data.reading.columns import Wanted
from xdcf.data.reading.formats.sheet import Sheet
from xdcf.data.reading.formats.tables import open_table


def open_sheets(
    source: Any, wanted: Wanted, encoding: str | None = None, sheet: str | None = None
) -> Iterator[AbstractContextManager[Sheet]]:
    """Each file or table of a source, to be read inside a ``with`` block."""
    parts = source if isinstance(source, list | tuple) and source else [source]
    if isinstance(source, pd.DataFrame) or not all(map(_is_file, parts)):
        yield nullcontext(open_table(source))
        return
    from xdcf.data.reading.formats.files import expand, open_file

    for part in parts:
        for file in expand(part) if isinstance(part, str | os.PathLike) else [part]:
            yield open_file(file, wanted, encoding, sheet)


def _is_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) or hasattr(source, "read")
