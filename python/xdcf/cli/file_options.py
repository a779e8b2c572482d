"""The options that say how files are written, and which files each applies to."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import typer

import xdcf
from xdcf.cli.command import Options, flag, given, switch
from xdcf.cli.options import by_name
from xdcf.data.reading.column_names import USUAL_NAMES
from xdcf.messages import ColumnOption, Option

_ROLES: Final = tuple(USUAL_NAMES)
_PER_FILE: Final = (*(f"{role}_column" for role in _ROLES), "encoding", "date_format", "sheet")
_QUERY: Final = re.compile(r"(?i)[\s(]*((select|with|from|table|unpivot)\s|select\*|-- |/\*\s)")


def _column(role: str) -> Any:
    more = "" if role == "item" else "; none ignores it"
    return flag("[FILE=]NAME", f"The {role} column's name, or number from 0{more}.")


class FileOptions(Options):
    """A value applies to every file that it fits, and ``FILE=VALUE`` to that file alone."""

    user_column: list[str] | None = _column("user")
    item_column: list[str] | None = _column("item")
    rating_column: list[str] | None = _column("rating")
    timestamp_column: list[str] | None = _column("timestamp")
    domain_column: list[str] | None = _column("domain")
    review_column: list[str] | None = _column("review")
    event_column: list[str] | None = _column("event")
    quantity_column: list[str] | None = _column("quantity")
    order_column: list[str] | None = _column("order")
    status_column: list[str] | None = _column("status")
    fallback_user_column: list[str] | None = _column("second ID")
    sql: list[str] | None = flag("QUERY", "The main table, as a select. Any FILE may be one too.")
    database: str | None = flag("URL", "What queries read, or an SQLite file. Default: files.")
    encoding: list[str] | None = flag("[FILE=]NAME", "Such as latin-1, if a file is not UTF-8.")
    date_format: list[str] | None = flag("[FILE=]FORM", "Such as %d/%m/%Y.")
    sheet: list[str] | None = flag("[FILE=]NAME", "The sheet of a workbook.")
    quoted: bool | None = switch("--quoted/--no-quoted", "Whether quotes enclose text.")
    missing: list[float] | None = flag("RATING", 'A rating that means "not rated".')
    guests: list[str] | None = flag("ID", "A user ID that all guests have, or none.")
    invalid: str | None = flag("ACTION", "drop leaves out rows that are errors; or raise.")

    def main(self, arguments: list[str] | None, needed: bool = True) -> list[str]:
        """The arguments that make up the command's main table, with any ``--sql``."""
        if not all(_is_query(split_name(each)[1]) for each in self.sql or []):
            raise xdcf.SettingError("--sql takes a select, or a .sql file that holds one.")
        if needed and not (arguments or self.sql):
            raise typer.BadParameter("give a file, or a query with --sql.")
        return [*(arguments or []), *(self.sql or [])]

    def sources(self, arguments: list[str] | None, main: bool = False) -> Any:
        """``FILE...`` as the parts of one table, or None. ``NAME=FILE`` gives a part's domain."""
        named = map(split_name, arguments or [])
        return [self.source_of(file, main, name) for name, file in named] or None

    def source_of(self, file: str, main: bool = False, domain: str | None = None) -> "xdcf.Source":
        """One file, folder or glob. A column's bare number is meant for the ``main`` files."""
        columns = {role: self._value(f"{role}_column", file, numbers=main) for role in _ROLES}
        options: Any = {role: False if name == "none" else name for role, name in columns.items()}
        data: Any = sys.stdin.buffer if file == "-" else file
        if _is_query(file):
            query = Path(file).read_text("utf-8-sig", "replace") if os.path.isfile(file) else file
            data = xdcf.SQL(query, self.database)
        source = xdcf.Source(
            data,
            in_domain=domain,
            encoding=self._encodings(file) if self.encoding else None,
            fallback_encoding=self._values("encoding").get(""),
            date_format=self._value("date_format", file),
            sheet=self._value("sheet", file),
            quoted=self.quoted,
            missing=self.missing,
            guests=self.guests and [each for each in self.guests if each != "none"],
            invalid=self.invalid,  # type: ignore[arg-type]
            **options,
        )
        self._sources.append((file, source))
        return source

    def require_all_applied(self, *unread: str) -> None:
        """Once the files are read, refuse a column or a file that matched none: a misspelling.

        ``unread`` are the roles that the command has no use for.
        """
        queries = [file for file, _ in self._sources if _is_query(file)]
        if len(queries) < max(len(self.sql or []), bool(self.database)):
            raise xdcf.SettingError("No table here is read with --sql or --database.")
        for name in _PER_FILE:
            role = name.removesuffix("_column")
            for named, value in self._values(name).items():
                sources = [x for file, x in self._sources if not named or _is_part(named, file)]
                if named and not sources:
                    raise xdcf.SettingError(Option(name), f" names {named}, which is not an input.")
                needed = role in _ROLES and role not in unread and value != "none"
                if needed and not any(role in source.matched for source in sources):
                    lack = f"{named + ' has' if named else 'The files have'} no column {value!r}"
                    raise xdcf.DataError(f"{lack} for ", ColumnOption(role), ".")

    @cached_property
    def _sources(self) -> "list[tuple[str, xdcf.Source]]":
        """Each file so far. Reading notes in its source which columns it had."""
        return []

    def _values(self, name: str) -> dict[str, str]:
        """An option's values by the file that each is for, and under "" the one for any file."""
        return by_name(map(_split_file, getattr(self, name) or []), f"--{name.replace('_', '-')}")

    def _value(self, name: str, file: str, numbers: bool = True) -> str | None:
        values = self._values(name)
        usual = values.pop("", None)
        usual = None if usual and usual.isdecimal() and not numbers else usual
        return next((value for named, value in values.items() if _is_part(named, file)), usual)

    def _encodings(self, file: str) -> Any:
        values = self._values("encoding")
        values.pop("", None)
        own = {path.resolve(): value for named, value in values.items() for path in files_of(named)}
        return {path: own.get(path.resolve()) for path in files_of(file)}


class FeatureOptions(FileOptions):
    """With the tables of features, each of which takes ``NAME=FILE`` for one domain's rows."""

    item_features: list[str] | None = flag("FILE", "A catalogue: a table by item.")
    user_features: list[str] | None = flag("FILE", "A table by user.")

    @contextmanager
    def side_tables(self, **more: Any) -> Iterator[dict[str, Any]]:
        """The tables that were given, as keywords for the call that reads them."""
        names = ("item_features", "user_features", "interactions")
        tables = given(**{name: self.sources(self.inputs.get(name)) for name in names}, **more)
        if not tables:  # then a misspelt column need not wait for the work
            self.require_all_applied()
        yield tables
        self.require_all_applied()


def split_name(argument: str) -> tuple[str | None, str]:
    """The domain, if any, and the file of ``FILE`` or ``NAME=FILE``."""
    name, equals, file = argument.partition("=")
    if not equals or os.path.exists(argument) or os.sep in name or _QUERY.match(argument):
        return None, argument
    return name, file


def files_of(file: str) -> list[Path]:
    """The files of a folder or a glob. Reading says why, if there are none."""
    from xdcf.data.reading.formats.folders import find_files

    try:
        return [path for path, _ in find_files([file])]
    except xdcf.DataError:
        return []


def _is_query(file: str) -> bool:
    is_script = os.path.isfile(file) and file.lower().endswith(".sql")
    return is_script or bool(_QUERY.match(file) and not files_of(file))


def _split_file(argument: str) -> tuple[str, str]:
    """The file, or "" for any, and the value. A file's name has a dot or exists."""
    file, _, value = argument.rpartition("=")
    if "." not in file and not os.path.exists(file):
        return "", argument
    archives = filter(os.path.isfile, Path(file).parents)  # messages name a.zip/ratings.csv
    return str(next(archives, file)), value


def _is_part(named: str, file: str) -> bool:
    """Whether an option's ``named`` file is this argument, or is in its folder or glob."""
    return Path(named).resolve() in {path.resolve() for path in [Path(file), *files_of(file)]}
