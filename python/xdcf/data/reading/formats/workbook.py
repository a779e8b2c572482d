"""Excel workbooks."""

from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

import openpyxl

from xdcf.data.reading.columns import Wanted
from xdcf.data.reading.formats.layout import SAMPLE_ROWS, gather, known_layout, unknown_layout
from xdcf.data.reading.formats.sheet import Chunk, Picks, Row, Sheet
from xdcf.errors import DataError


def open_workbook(stream: IO[bytes], name: str, wanted: Wanted, sheet: str | None) -> Sheet:
    """The worksheet that is asked for, or else the only one that has the wanted columns."""
    book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    samples = {tab.title: list(islice(_rows(tab), SAMPLE_ROWS)) for tab in book.worksheets}
    filled = [title for title, rows in samples.items() if any(map(any, rows))]
    fitting = [title for title in filled if known_layout(samples[title], wanted)] or filled
    if not filled:
        raise DataError(f"{name} is empty.")
    if sheet not in filled and (sheet is not None or len(fitting) > 1):
        raise DataError(f"{name} has the sheets {filled}. Choose one of them with sheet=.")
    title = sheet or fitting[0]
    layout = known_layout(samples[title], wanted) or unknown_layout(samples[title])
    width = len(layout.header)

    def read(picks: Picks) -> Iterator[Chunk]:
        # Cells beside the table are remarks: unlike a line of text, a row cannot be split wrongly.
        rows = ([*row, *[""] * width][:width] for row in _rows(book[title]))
        yield gather(islice(enumerate(rows, 1), layout.start, None), width, picks)

    return Sheet(name, layout.header, read, layout.sample, typed=False, notes=layout.notes(name))


def _rows(tab: Any) -> Iterator[Row]:
    tab.reset_dimensions()  # some programs record a wrong size, which would cut the rows short
    for row in tab.iter_rows(values_only=True):
        yield [_text(cell) for cell in row]


def _text(cell: Any) -> str:
    # Excel keeps 15 digits. In this form, a longer number is refused as an ID.
    if isinstance(cell, int | float) and cell >= 1e15:
        return f"{cell:.16e}"
    return "" if cell is None else str(cell)
