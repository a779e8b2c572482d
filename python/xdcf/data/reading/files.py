"""Any source as blocks. A file's first bytes tell its format, whatever its name."""

import bz2
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, Any, Final
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from xdcf.data.reading.columns import WantedColumns
from xdcf.data.reading.formats import delimited, json_records, parquet, tables, text
from xdcf.data.reading.formats.block import Block, Origin
from xdcf.data.reading.formats.folders import FilePart, find_files, is_hidden
from xdcf.data.reading.formats.sql import SQL
from xdcf.data.reading.source import Source
from xdcf.data.readings import recall
from xdcf.data.vocabulary import ADVICE
from xdcf.errors import DataError, XdcfError
from xdcf.messages import sql_advice
from xdcf.output_files import file_kind

_DECOMPRESSORS: Final[dict[str, Callable[[IO[bytes]], Any]]] = {
    r"\x1f\x8b": gzip.open,
    r"BZh\d": bz2.open,
    r"\xfd7zXZ": lzma.open,
    r"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
# What the libraries under the readers raise for a damaged file.
_LIBRARY_ERRORS: Final = ParseError, lzma.LZMAError, pa.ArrowException, BadZipFile, zlib.error
_DAMAGE: Final = KeyError, RuntimeError, ValueError, OSError, EOFError, *_LIBRARY_ERRORS
_MOST_LAYERS: Final = 3
# Excel writes up to 1,048,576 empty rows below a table. Far more would only take time.
_MOST_UNUSABLE_LINES: Final = 1_100_000
_LINES_PER_ROW: Final = 100


def read_blocks(source: Source, wanted: WantedColumns) -> Generator[Block]:
    """The blocks of a table in memory, or of each file in turn."""
    data = source.data
    parts = data if isinstance(data, list | tuple) and data else [data]
    if isinstance(data, FilePart):
        yield from _read_file(data.file, data.partitions, source, wanted)
    elif isinstance(data, SQL):
        yield from data.blocks()
    elif all(isinstance(part, str | os.PathLike) or hasattr(part, "read") for part in parts):
        paths = [part for part in parts if isinstance(part, str | os.PathLike)]
        files, named = find_files(paths) if paths else [], set(map(Path, paths))
        for file, partitions in files:
            with reporting_damage(file):
                is_output = len(files) > 1 and file not in named and file_kind(file)
            if is_output:
                yield Block(Origin(str(file)), notes=(f"Skipped {file}, which xdcf wrote.",))
            else:
                yield from _read_file(file, partitions, source, wanted)
        for stream in (part for part in parts if hasattr(part, "read")):
            yield from _read_file(stream, {}, source, wanted)
    else:
        name = "The table" if source.in_domain is None else f"The table {source.in_domain!r}"
        yield tables.table_block(data, name, "quantity" in wanted.roles)


def _read_file(
    file: Any, partitions: dict[str, str | None], source: Source, wanted: WantedColumns
) -> Iterator[Block]:
    name, rows = str(file if isinstance(file, Path) else getattr(file, "name", "The file")), 0
    with reporting_damage(name), ExitStack() as stack:
        for block in _open_blocks(file, name, source, wanted, stack):
            rows += len(block) - len(block.malformed)
            if block.lines_read > _MOST_UNUSABLE_LINES + _LINES_PER_ROW * rows:
                lines = f"over {_MOST_UNUSABLE_LINES:,} lines that are empty or no rows"
                raise DataError(f"{name} has {lines}, which is the limit. Remove them.")
            for key in (key for key in partitions if key not in block.header):
                value = pa.scalar(partitions[key], pa.large_string())
                block = block.with_columns({key: partial(pa.repeat, value, len(block))})
            # A column is read only when it is asked for, so its damage shows only then.
            yield replace(block, column=cache(reporting_damage(name)(block.column)))


def _open_blocks(
    file: Any, name: str, source: Source, wanted: WantedColumns, stack: ExitStack
) -> Iterable[Block]:
    stream: Any = stack.enter_context(file.open("rb")) if isinstance(file, Path) else file
    encoding = source.encoding_of(file)
    if isinstance(stream, io.TextIOBase):
        stream, encoding = io.BytesIO(stream.read().encode()), None
    recalled = recall(source.earlier)  # what holds before the columns are known
    fallback = None if encoding else source.fallback_encoding or recalled.encoding
    for _ in range(_MOST_LAYERS + 1):
        if not hasattr(stream, "peek"):
            stream = io.BufferedReader(stream)
            stack.callback(stream.detach)  # or it would close the caller's file
        magic = stream.peek(64)[:64]
        rewinds = fallback or magic.startswith((b"PAR1", b"PK\x03\x04", b"ARROW1"))
        if rewinds and not stream.seekable():
            stream = io.BytesIO(stream.read())
        if decompress := _matching(_DECOMPRESSORS, magic):
            stream = stack.enter_context(decompress(stream))
        elif magic.startswith(b"PK\x03\x04"):
            archive = stack.enter_context(ZipFile(stream))
            if "xl/workbook.xml" in archive.namelist():
                from xdcf.data.reading.formats.workbook import read_workbook

                return [read_workbook(stream, name, wanted, source.sheet, recalled.sheet)]
            member = _choose_member(archive, name)
            stream, name = stack.enter_context(archive.open(member)), f"{name}/{member}"
        else:
            break
    else:
        raise DataError(f"{name} is packed more than {_MOST_LAYERS} times over. Unpack it first.")

    origin = Origin(name, is_file=True)
    if foreign := _matching(ADVICE["foreign_formats"], magic):
        raise DataError(f"{name} is {foreign}.")
    if magic.startswith(b"SQLite format 3"):
        step = sql_advice("select * from orders", name)
        raise DataError(f"{name} is an SQLite database. Read a table of it, as in ", step)
    if magic.startswith(b"PAR1"):
        return parquet.read_parquet(stream, origin, getattr(source.data, "row_groups", None))
    if magic.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        table = (pa.ipc.open_file if magic[0] != 0xFF else pa.ipc.open_stream)(stream).read_all()
        table.validate(full=True)
        block = replace(tables.table_block(table, name), origin=origin)
        return [parquet.with_pandas_index(block, table.schema, len(table))]
    if fallback and not text.is_utf8(stream):
        encoding = fallback
    pieces = stack.enter_context(closing(text.read_pieces(stream, name, encoding)))
    first = next(pieces, None)
    if first is None or (first.text.isspace() and next(pieces, None) is None):
        return [Block(origin)]
    if first.text.isspace():
        problem = f"{name} begins with millions of empty characters, past the limit."
        raise DataError(problem, " Remove them.")
    if json_records.is_json(first.text):
        return json_records.read_json(chain([first], pieces), name)
    origin = replace(origin, unit="line")
    # A file that begins with a quote does quote its fields, whatever earlier ones did.
    usual = recalled.quoted or (None if first.text.startswith(b'"') else recalled.quoted)
    quoted = usual if source.quoted is None else source.quoted
    return delimited.read_delimited(chain([first], pieces), origin, wanted, quoted)


def _choose_member(archive: ZipFile, name: str) -> str:
    """An archive's only table, or the only one that is named for ratings or events."""
    files = [each for each in archive.infolist() if not each.is_dir()]
    if any(each.flag_bits & 1 for each in files):
        raise DataError(f"{name} is locked with a password. Unpack it first.")
    members = [each.filename for each in files if not is_hidden(each.filename.split("/"))]
    choice = members
    for pattern in (r"^(?!readme|license|.*\.(sh|pl|py|html|md)$)", r"rating|^u\.data$", "event"):
        choice = [x for x in choice if re.search(pattern, PurePosixPath(x).name.lower())] or choice
    if len(choice) != 1:
        problem = f"{name} holds {len(members)} files: {members[:8]}."
        raise DataError(problem, " Unpack the one to read.")
    return choice[0]


def _matching(by_start: dict[str, Any], magic: bytes) -> Any:
    return next((each for start, each in by_start.items() if re.match(start.encode(), magic)), None)


@contextmanager
def reporting_damage(name: str | Path) -> Iterator[None]:
    try:
        yield
    except (XdcfError, MemoryError):
        raise
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise DataError(f"Cannot read {name}: {cause}.") from error
