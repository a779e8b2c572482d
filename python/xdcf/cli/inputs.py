"""From file arguments to the ratings or events of a fit, and the tables beside them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

import xdcf
from xdcf.cli.file_options import FileOptions, TableOptions, split_name
from xdcf.cli.messages import say
from xdcf.cli.options import Like, by_name, given


@dataclass(frozen=True)
class DataOptions(TableOptions):
    """How the files are written, and what to make of their rows."""

    shared: Annotated[
        str | None, Option(help="What the domains have in common: users, items, both or none.")
    ] = None
    scale: Annotated[
        list[str] | None,
        Option(metavar="[DOMAIN=]LOW,HIGH", help="The ratings' scale; a step may follow."),
    ] = None
    like: Like = None
    duplicates: Annotated[
        str, Option(help="Of a pair's ratings keep the last, first or mean, or raise.")
    ] = "last"

    @property
    def policy(self) -> dict[str, Any]:
        """The options of ``read_events`` that are about all the files together."""
        return {"shared": self.shared, "like": self.like, "scale": _scales(self.scale)}

    def read(self, files: list[str], *models: Any, quiet: bool = False) -> "xdcf.Events":
        """``FILE`` as one table, or ``NAME=FILE...`` as domains.

        They are ratings if they have any, unless all the ``models`` want events alone.
        """
        from xdcf.data.reading.api import read_ratings_or_events

        named: dict[Any, list[xdcf.Source]] = {}
        for name, file in map(split_name, files):
            named.setdefault(name, []).append(self.source(file, main=True))
        abilities = [getattr(model, "abilities", None) for model in models or [None]]
        only_events = all(each and each.fits_events and not each.predicts for each in abilities)
        options: dict[str, Any] = self.policy | {"duplicates": self.duplicates}
        if None not in named:
            events = xdcf.combine(named, holds="events" if only_events else None, **options)
        elif len(named) > 1:
            raise xdcf.SettingError("Name every file's domain, as in books=books.csv, or none.")
        elif len(files) > 1:
            raise xdcf.SettingError(
                "Name each file's domain, as in books=books.csv music=music.csv --shared users. "
                "For parts of one table, give their folder, or a glob in quotes."
            )
        else:
            read: Any = xdcf.read_events if only_events else read_ratings_or_events
            events = read(named[None], **options)
        if events.rating is None and (self.scale or self.missing or self.like is not None):
            raise xdcf.DataError(
                "--scale, --like and --missing are about ratings, but no rating column was found. "
                "Name it with --rating-column, or leave those options out."
            )
        for note in () if quiet else events.notes:
            say(note)
        return events

    def read_source(self, file: str | None) -> Any:
        """The model or the ratings of a domain that shares nothing with the target."""
        if file is None or file.lower().endswith(".xdcf"):
            return file and xdcf.load(file)
        ratings = xdcf.read(self.source(file), duplicates=self.duplicates)  # type: ignore[arg-type]
        for note in ratings.notes:
            say(note)
        return ratings


@dataclass(frozen=True)
class Features:
    """Each option may repeat, and takes ``NAME=FILE`` for the rows of one domain."""

    item_features: Annotated[
        list[str] | None, Option(metavar="FILE", help="A catalogue: a table by item; may repeat.")
    ] = None
    user_features: Annotated[
        list[str] | None, Option(metavar="FILE", help="A table by user; may repeat.")
    ] = None

    @property
    def files(self) -> list[str]:
        return [file for files in vars(self).values() for file in files or []]

    @contextmanager
    def tables(self, options: FileOptions, **more: Any) -> Iterator[dict[str, Any]]:
        """The tables that were given, as keywords for the call that reads them."""
        tables = given(
            **{name: options.sources(files) for name, files in vars(self).items()}, **more
        )
        if not tables:  # then a misspelt column need not wait for the work
            options.require_all_applied()
        yield tables
        options.require_all_applied()


@dataclass(frozen=True)
class SideData(Features):
    interactions: Annotated[
        list[str] | None, Option(metavar="FILE", help="More purchases or views; may repeat.")
    ] = None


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
