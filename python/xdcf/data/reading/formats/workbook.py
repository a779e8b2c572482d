"""Excel workbooks."""

from collections.abc import Iterator
from itertools import islice
from typing import IO, Any, Final
from zipfile import ZipFile

import numpy as np
import openpyxl
import pyarrow as pa

from xdcf.data.reading.formats.block import SAMPLE_ROWS, Block, Origin, Row
from xdcf.data.reading.formats.header import HeaderScorer, known_header, unknown_header
from xdcf.errors import DataError
from xdcf.messages import for_file

# Each cell takes microseconds, so these bound the time that a small file can take. Real workbooks
# are packed 5 to 20 times. A full sheet has 1,048,576 rows, which cost little if they are not
# written out one by one.
_MOST_PACKING: Final = 100
_PIECE_BYTES: Final = 1 << 24
_MOST_WRITTEN_EMPTY: Final = 300_000
MOST_EMPTY_CELLS: Final = 1_100_000
_EMPTY_PER_FILLED_CELL: Final = 20


def read_workbook(
    stream: IO[bytes], name: str, wanted: HeaderScorer, sheet: str | None, usual: str | None
) -> Block:
    """The worksheet that is asked for, the ``usual`` one, or the only one with the columns."""
    _require_content(ZipFile(stream), name)
    book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    samples = {tab.title: list(islice(_rows(tab, name), SAMPLE_ROWS)) for tab in book.worksheets}
    filled = [title for title, rows in samples.items() if any(rows)]
    fitting = [title for title in filled if known_header(samples[title], wanted)] or filled
    if not filled:
        raise DataError(f"{name} is empty.")
    sheet = usual if sheet is None and usual in filled else sheet
    # A name given for a whole call need not fit a workbook that has only one sheet.
    if sheet not in filled and len(fitting if sheet is None else filled) > 1:
        choice = for_file(name, "sheet", fitting[0])
        raise DataError(f"{name} has the sheets {filled}. Choose one of them, as in ", choice, ".")
    title = sheet if sheet in filled else fitting[0]
    layout = known_header(samples[title], wanted) or unknown_header(samples[title], wanted)
    # Cells beside the table are remarks: unlike a line of text, a row cannot be split wrongly.
    numbered = islice(enumerate(_rows(book[title], name), 1), layout.start, None)
    rows = {line: row for line, row in numbered if "".join(row[: len(layout.header)]).strip()}

    def column(at: int) -> pa.Array:
        cells = [row[at] if at < len(row) else "" for row in rows.values()]
        return pa.array(cells, pa.large_string())

    origin, lines = Origin(name, is_file=True), np.array(list(rows))
    return Block(origin, lines, layout.header, column, from_text=True, notes=layout.notes(name))


def _require_content(archive: ZipFile, name: str) -> None:
    """Count the tags of the rows, cells and values, which is far quicker than parsing them."""
    members, room = archive.infolist(), _MOST_WRITTEN_EMPTY
    packed = sum(each.compress_size for each in members)
    if sum(each.file_size for each in members) > _PIECE_BYTES + _MOST_PACKING * packed:
        raise _too_empty(name)
    for member in (each for each in members if each.filename.startswith("xl/worksheets/")):
        with archive.open(member) as file:
            while xml := file.read(_PIECE_BYTES):
                values = xml.count(b"v>") + xml.count(b"is>")
                room += _EMPTY_PER_FILLED_CELL * values - xml.count(b"<row") - xml.count(b"<c ")
    if room < 0:
        raise _too_empty(name)


def _rows(tab: Any, name: str) -> Iterator[Row]:
    tab.reset_dimensions()  # some programs record a wrong size, which would cut the rows short
    room = MOST_EMPTY_CELLS
    for row in tab.iter_rows(values_only=True):
        filled = len(row) - row.count(None)
        room += _EMPTY_PER_FILLED_CELL * filled - max(len(row) - filled, 1)
        if room < 0:
            raise _too_empty(name)
        yield [_text(cell) for cell in row] if filled else []


def _too_empty(name: str) -> DataError:
    problem = f"{name} is mostly empty rows and cells, past the limit of {_MOST_WRITTEN_EMPTY:,}."
    return DataError(problem, " Delete them, or save the sheet as CSV.")


def _text(cell: Any) -> str:
    # Excel keeps 15 digits. In this form, a longer number is refused as an ID.
    if isinstance(cell, int | float) and cell >= 1e15:
        return f"{cell:.16e}"
    return "" if cell is None else str(cell)
