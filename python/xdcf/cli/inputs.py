"""From file arguments and reading options to ratings and tables."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import xdcf
from xdcf.cli.messages import say
from xdcf.cli.options import Like, by_name

if TYPE_CHECKING:
    from xdcf.data.table import Table

_COLUMN = "The {} column's name, or its number from 0."
_OPTIONAL = "The {} column, or none to ignore it."


@dataclass(frozen=True)
class Format:
    """How the files are written."""

    user_column: Annotated[
        str | None, Option("--user-column", "--user", help=_COLUMN.format("user"))
    ] = None
    item_column: Annotated[
        str | None, Option("--item-column", "--item", help=_COLUMN.format("item"))
    ] = None
    rating_column: Annotated[
        str | None, Option("--rating-column", "--rating", help=_COLUMN.format("rating"))
    ] = None
    timestamp_column: Annotated[str | None, Option(help=_OPTIONAL.format("timestamp"))] = None
    domain_column: Annotated[str | None, Option(help=_OPTIONAL.format("domain"))] = None
    review_column: Annotated[str | None, Option(help=_OPTIONAL.format("review"))] = None
    encoding: Annotated[str | None, Option(help="Such as latin-1 or utf-16, if not UTF-8.")] = None
    date_format: Annotated[str | None, Option(help="Such as %d/%m/%Y.")] = None
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None
    missing: Annotated[list[float] | None, Option(help='A value that means "not rated".')] = None
    invalid: Annotated[str | None, Option(help="drop leaves out the rows that are errors.")] = None

    def table(self, file: str, rated: bool) -> "Table":
        """A file of pairs or of test ratings, with its repeated rows."""
        from xdcf.data.reading.api import read_table

        options = self.keywords() | ({} if rated else {"missing": None})
        return read_table(source_of(file), rated=rated, **options)

    def keywords(self) -> dict[str, Any]:
        return {
            name.removesuffix("_column"): False if value == "none" and "column" in name else value
            for name, value in vars(self).items()
            if value is not None
        }


@dataclass(frozen=True)
class Reading(Format):
    """That, and what to make of the rows."""

    shared: Annotated[
        str | None, Option(help="What the domains have in common: users, items, both or none.")
    ] = None
    scale: Annotated[
        list[str] | None, Option(help="LOW,HIGH or LOW,HIGH,STEP; NAME=LOW,HIGH for one domain.")
    ] = None
    like: Like = None
    duplicates: Annotated[
        str | None, Option(help="Of a pair's ratings keep the last, first or mean, or raise.")
    ] = None

    def ratings(self, files: list[str], quiet: bool = False) -> "xdcf.Ratings":
        """The ratings of ``FILE...`` as one table, or of ``NAME=FILE...`` as domains."""
        named = [split_name(file) for file in files]
        options = self.keywords() | {"scale": _scales(self.scale)}
        sources: dict[str | None, list[Any]] = {}
        for name, file in named:
            sources.setdefault(name, []).append(source_of(file))
        if None not in sources:
            ratings = xdcf.combine({str(name): each for name, each in sources.items()}, **options)
        elif len(sources) > 1:
            raise xdcf.SettingError("Name every file's domain, as in books=books.csv, or none.")
        elif len(files) > 1:
            raise xdcf.SettingError(
                "Name each file's domain, as in books=books.csv music=music.csv --shared users. "
                "For parts of one table, give their folder, or a glob in quotes."
            )
        else:
            ratings = xdcf.read(sources[None], **options)
        for note in () if quiet else ratings.notes:
            say(note)
        return ratings

    def source(self, file: str | None) -> Any:
        """The model or the ratings of a domain that shares nothing with the target."""
        if file is None or file.lower().endswith(".xdcf"):
            return file and xdcf.load(file)
        return Reading(
            missing=self.missing,
            duplicates=self.duplicates,
            invalid=self.invalid,
            encoding=self.encoding,
        ).ratings([file])

    def keywords(self) -> dict[str, Any]:
        # The notes report repeated pairs, so the library's warning would say it twice.
        return {"duplicates": "last"} | super().keywords()


def load_model(file: Path) -> Any:
    """Untyped, since the model itself says so if it cannot do what is asked."""
    return xdcf.load(file)


def read_history(file: str | None) -> "Table | None":
    return None if file is None else Format().table(file, rated=True)


def split_name(argument: str) -> tuple[str | None, str]:
    name, equals, file = argument.partition("=")
    if not equals or os.path.exists(argument) or os.sep in name:
        return None, argument
    return name, file


def source_of(file: str) -> Any:
    return sys.stdin.buffer if file == "-" else file


def _scales(arguments: list[str] | None) -> Any:
    scales = by_name(map(_scale, arguments or []), "--scale")
    if "" in scales and len(scales) > 1:
        raise xdcf.SettingError("Name the domain in every --scale, as in music=1,10, or give one.")
    return scales.get("", scales or None)


def _scale(argument: str) -> tuple[str, tuple[float | None, ...]]:
    name, _, ends = argument.rpartition("=")
    try:
        return name, tuple(None if part == "none" else float(part) for part in ends.split(","))
    except ValueError:
        raise xdcf.SettingError(f"--scale takes numbers, as in 1,5, not {argument!r}.") from None
