"""Paths, globs, folders, archives and streams. A file's first bytes tell its format."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, Any, Final
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from xdcf.data.reading.columns import Wanted
from xdcf.data.reading.formats.delimited import open_delimited
from xdcf.data.reading.formats.json_records import open_json
from xdcf.data.reading.formats.sheet import Chunk, Picks, Sheet
from xdcf.data.reading.formats.tables import open_table, to_arrow
from xdcf.data.reading.formats.text import blocks
from xdcf.errors import DataError, XdcfError

_DECOMPRESSORS: Final[dict[bytes, Callable[[IO[bytes]], Any]]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
# What the libraries under the readers raise for a damaged file.
_DAMAGE: Final = (
    KeyError,
    NotImplementedError,
    ValueError,
    OSError,
    EOFError,
    ParseError,
    lzma.LZMAError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
)
_BATCH_ROWS: Final = 1 << 20


def expand(source: str | os.PathLike[str]) -> list[Path]:
    """The files that a path, a folder or a glob stands for."""
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        found = [file for file in path.rglob("*") if not _is_hidden(file.relative_to(path).parts)]
    elif os.path.exists(path):
        return [path]
    else:
        found = [Path(match) for match in glob.glob(str(path), recursive=True)]
    files = sorted(filter(Path.is_file, found), key=_in_natural_order)
    if not files:
        raise DataError(f"Cannot read {os.fspath(source)[:300]}: there is no such file.")
    return files


@contextmanager
def open_file(
    source: Any, wanted: Wanted, encoding: str | None, sheet: str | None
) -> Iterator[Sheet]:
    """A path or an open file as a sheet. Damage that shows while it is read is reported too."""
    name = str(source if isinstance(source, Path) else getattr(source, "name", "The file"))
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
            if isinstance(stream, io.TextIOBase):
                stream, encoding = io.BytesIO(stream.read().encode()), None
            opened = _open_stream(stream, name, wanted, encoding, sheet, stack)
            yield _with_partitions(opened, source) if isinstance(source, Path) else opened
    except XdcfError:
        raise
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise DataError(f"Cannot read {name}: {cause}.") from error


def _open_stream(
    stream: Any,
    name: str,
    wanted: Wanted,
    encoding: str | None,
    sheet: str | None,
    stack: ExitStack,
) -> Sheet:
    if not hasattr(stream, "peek"):
        stream = io.BufferedReader(stream)
        stack.callback(stream.detach)  # or it would close the caller's file
    magic = stream.peek(8)[:8]
    for signature, decompress in _DECOMPRESSORS.items():
        if re.sub(rb"^BZh\d", b"BZh9", magic).startswith(signature):
            inner = stack.enter_context(decompress(stream))
            return _open_stream(inner, name, wanted, encoding, sheet, stack)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(f"{name} is in Excel's old format, or locked. Save it as xlsx or CSV.")
    if magic.startswith((b"PAR1", b"PK\x03\x04", b"ARROW1")) and not stream.seekable():
        stream = io.BytesIO(stream.read())
    if magic.startswith(b"PAR1"):
        return _open_parquet(stream, name)
    if magic.startswith(b"ARROW1"):
        return replace(open_table(pa.ipc.open_file(stream).read_all()), name=name)
    if magic.startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(stream))
        if "xl/workbook.xml" in archive.namelist():
            from xdcf.data.reading.formats.workbook import open_workbook

            return open_workbook(stream, name, wanted, sheet)
        member = _choose_member(archive, name)
        inner = stack.enter_context(archive.open(member))
        return _open_stream(inner, f"{name}/{member}", wanted, encoding, sheet, stack)

    text = blocks(stream, name, encoding)
    first = next(text, b"")
    if not first or first.isspace():
        raise DataError(f"{name} is empty: it has no rows.")
    if re.match(rb'([`#/].*\n)?\s*(\{\s*["}]|\[\s*[]{])', first):
        return open_json(chain([first], text), name)
    return open_delimited(chain([first], text), name, wanted)


def _open_parquet(stream: IO[bytes], name: str) -> Sheet:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False)
    header = tuple(file.schema_arrow.names)

    def read(picks: Picks) -> Iterator[Chunk]:
        row, names = 1, [header[at] for at in picks.values()]
        for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
            batch.validate(full=True)  # the reader does not check that text is UTF-8
            columns = {key: batch[header[at]] for key, at in picks.items()}
            yield Chunk(columns, range(row, row + len(batch)))
            row += len(batch)

    return Sheet(name, header, read)


def _with_partitions(sheet: Sheet, path: Path) -> Sheet:
    """Spark and Arrow move a column into folder names, as in ``domain=books/part-0.parquet``."""
    from urllib.parse import unquote

    folders = dict(part.split("=", 1) for part in path.parts[:-1] if "=" in part)
    extra = {key: unquote(value) for key, value in folders.items() if key not in sheet.header}
    if not extra or not sheet.typed:
        return sheet
    width, values = len(sheet.header), list(extra.values())

    def read(picks: Picks) -> Iterator[Chunk]:
        for chunk in sheet.read({key: at for key, at in picks.items() if at < width}):
            added = {
                key: to_arrow([values[at - width]] * len(chunk.lines))
                for key, at in picks.items()
                if at >= width
            }
            yield replace(chunk, columns=chunk.columns | added)

    return replace(sheet, header=(*sheet.header, *extra), read=read)


def _choose_member(archive: zipfile.ZipFile, name: str) -> str:
    """An archive's only file, or the only one that is named for ratings."""
    files = [each for each in archive.infolist() if not each.is_dir()]
    if any(each.flag_bits & 1 for each in files):
        raise DataError(f"{name} is locked with a password. Unpack it first.")
    members = [each.filename for each in files if not _is_hidden(each.filename.split("/"))]
    named = [
        each for each in members if re.search(r"(?i)rating|^u\.data$", PurePosixPath(each).name)
    ]
    for choice in (members, named):
        if len(choice) == 1:
            return choice[0]
    raise DataError(f"{name} holds {len(members)} files: {members[:8]}. Unpack the one to read.")


def _is_hidden(parts: Any) -> bool:
    return any(part.startswith((".", "_")) for part in parts)


def _in_natural_order(path: Path) -> list[Any]:
    """So that part-10 follows part-9, since a later row replaces an earlier one."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", str(path)))]
