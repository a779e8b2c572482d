"""The files that paths, folders and globs stand for."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote

from xdcf.data.vocabulary import ADVICE
from xdcf.errors import DataError
from xdcf.messages import ByInterface

_NULL_PARTITION: Final = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class FilePart:
    """One of the files that ``find_files`` gave, for a process that reads only its share."""

    file: Path
    partitions: dict[str, str | None]
    row_groups: range | None = None  # of a Parquet file; None for the whole file


def find_files(paths: Sequence[Any]) -> list[tuple[Path, dict[str, str | None]]]:
    """Each file, with the columns that Spark or Arrow moved into the names of its folders.

    Only folders below the source count, as ``domain=books`` does in ``ratings/domain=books/``.
    """
    found = [_expand(path) for path in paths]
    top = Path(os.path.commonpath([os.path.abspath(folder) for folder, _ in found]))
    files = {file: _partitions(file, top) for _, files in found for file in files}
    # Of several ways to one file, keep the one that names most columns, and then the direct one.
    real = {file: os.path.realpath(file) for file in files}
    ways = sorted(files, key=lambda file: (len(files[file]), real[file] == os.path.abspath(file)))
    kept = set({real[file]: file for file in ways}.values())
    return [(file, partitions) for file, partitions in files.items() if file in kept]


def is_hidden(parts: Sequence[str]) -> bool:
    return any(part.startswith((".", "_")) for part in parts)


def _expand(source: Any) -> tuple[Path, list[Path]]:
    """The folder that holds all the files of a source, and those files."""
    if re.match(r"[\w+]{2,}://", os.fspath(source)):  # which may hold a password
        query = ByInterface("xdcf.SQL(query, url).", "--sql QUERY --database URL.")
        raise DataError("A URL is no file. Download the file, or read a database with ", query)
    path = Path(os.path.expanduser(source))
    try:
        is_folder = stat.S_ISDIR(path.stat().st_mode)
    except PermissionError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    except (OSError, ValueError):
        folder = Path(*takewhile(lambda part: not re.search(r"[*?[]", part), path.parts))
        found = [x for x in _matches(path) if not any(map(_leads_back, {x, x.parent} - {folder}))]
    else:
        if not is_folder:
            return path.parent, [path]
        folder, found = path, [path]

    inside = {Path(inner, x) for match in found for inner, names in _walk(match) for x in names}
    files = inside.union(filter(Path.is_file, found))
    files = {file for file in files if not is_hidden(file.relative_to(folder).parts)}
    if not files:
        raise DataError(f"Cannot read {os.fspath(source)[:300]}: there is no such file.")
    homes = [each.resolve() for each in {file.parent for file in files}]
    for parent in {parent for home in homes for parent in (home, *home.parents)}:
        for marker, kind, reader in ADVICE["versioned_tables"]:
            if glob.glob(marker, root_dir=parent):
                problem = f"{parent} is {kind} table, whose files still hold its deleted rows."
                advice = f" Read it with {reader}, and pass the result or save it as Parquet."
                raise DataError(problem, advice)
    return folder, sorted(files, key=_in_natural_order)


def _matches(pattern: Path) -> list[Path]:
    """As ``glob``, whose own ``**`` would follow links round and round."""
    parts = pattern.parts
    if "**" not in parts:
        return [Path(match) for match in glob.glob(str(pattern))]
    at = parts.index("**")
    folders = (inner for top in _matches(Path(*parts[:at])) for inner, _ in _walk(top))
    return [x for inner in folders for x in _matches(Path(glob.escape(inner), *parts[at + 1 :]))]


def _walk(top: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder from ``top`` down, linked ones too, with the names of its files."""
    for inner, folders, names in os.walk(top, True, _refuse, True) if top.is_dir() else ():
        folders[:] = [x for x in folders if not (is_hidden([x]) or _leads_back(Path(inner, x)))]
        yield inner, names


def _leads_back(path: Path) -> bool:
    """Whether this is a link to a folder that holds it, which would be a loop."""
    above = path.parents if path.is_symlink() and path.is_dir() else ()
    return any(each.resolve().is_relative_to(path.resolve()) for each in above)


def _refuse(error: OSError) -> None:
    raise DataError(f"Cannot read {error.filename}: {error.strerror}.")


def _partitions(file: Path, top: Path) -> dict[str, str | None]:
    folders = Path(os.path.abspath(file)).parent.relative_to(top).parts
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
    return {key: None if value == _NULL_PARTITION else value for key, value in pairs}


def _in_natural_order(path: Path) -> list[Any]:
    """So that part-10 follows part-9, since a later row replaces an earlier one."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", str(path)))]
