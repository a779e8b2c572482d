"""A file or a table, with the options that say how it is written."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from xdcf.constraints import Constraint
from xdcf.data.ids import IdColumn
from xdcf.data.reading.column_names import USUAL_NAMES
from xdcf.data.reading.columns import Column, WantedColumns
from xdcf.data.reading.formats.sql import SQL
from xdcf.data.readings import Reading
from xdcf.errors import DataError, SettingError
from xdcf.messages import ColumnOption, Option


@dataclass(frozen=True, eq=False)
class Source:
    """A file or a table with reading options of its own. It can be given wherever a table can.

    Args:
        data: Anything that ``read`` takes.
        user, item, rating, timestamp, domain, review, event, quantity, order, status: A column's
            name, a path such as ``lines.sku``, or a number from 0. A name applies only if there is
            such a column. ``False`` ignores one.
        fallback_user: Likewise, the column whose ID stands in where the user is missing.
        encoding: That of a text file, if it is not UTF-8, or a dict of them by path.
        date_format: That of the dates, as for ``strptime``, where day and month are unclear.
        sheet: The name of a workbook's sheet.
        quoted: ``False`` if a quote in a text file is a character like any other. ``True`` trusts
            the quotes even where they enclose what looks like other rows.
        missing: The rating, or a list of them, that means "not rated".
        guests: The user IDs that stand for any guest. By default, one such as 0 that is far busier
            than every other.
        invalid: ``"drop"`` leaves out the rows that would be errors. By default, ``"raise"``.
        in_domain: The name of the one domain that all its rows are in.
        fallback_encoding: That of the files that are not UTF-8, if ``encoding`` names none.
        earlier: Filled in by a model, with how the sources of its fit were read.
        matched: Filled in by reading, with each role whose named column was found.
        examined: Filled in by a cluster, with the columns that its first file's cells chose.
    """

    data: Any = field(repr=False)
    _: KW_ONLY
    user: Column = None
    item: Column = None
    rating: Column = None
    timestamp: Column = None
    domain: Column = None
    review: Column = None
    event: Column = None
    quantity: Column = None
    order: Column = None
    status: Column = None
    fallback_user: Column = None
    encoding: str | Mapping[Any, str] | None = None
    date_format: str | None = None
    sheet: str | None = None
    quoted: bool | None = None
    missing: float | Sequence[float] | None = None
    guests: Any = None
    invalid: Literal["raise", "drop"] | None = None
    in_domain: str | None = None
    fallback_encoding: str | None = None
    earlier: tuple[Reading, ...] = field(default=(), repr=False)
    matched: set[str] = field(default_factory=set, repr=False)
    examined: Mapping[Any, dict[str, str]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for role in USUAL_NAMES:
            column = getattr(self, role)
            if column is True or not isinstance(column, str | int | None):
                problem = f" takes a column's name or number, not {column!r}."
                raise SettingError(ColumnOption(role), problem)
        if not all(isinstance(code, Real) for code in self.missing_codes):
            problem = f" takes a number or a list of numbers, not {self.missing!r}."
            raise SettingError(Option("missing"), problem)
        Constraint(choices=("raise", "drop"), optional=True).check("invalid", self.invalid)

    @property
    def missing_codes(self) -> list[Any]:
        missing = [] if self.missing is None else self.missing
        return list(missing) if np.iterable(missing) else [missing]

    def recalling(self, readings: Sequence[Reading], table: str = "events") -> "Source":
        """With those of a fit's ``readings`` that are of such a table, in this domain if any is."""
        alike = [each for each in readings if each.table == table]
        alike = [each for each in alike if each.domain == self.in_domain is not None] or alike
        return replace(self, earlier=tuple(alike)) if alike else self

    def encoding_of(self, file: Any) -> str | None:
        if not isinstance(self.encoding, Mapping):
            return self.encoding
        places = [file, *getattr(file, "parents", ())]  # as messages name a.zip/ratings.csv
        return next((name for path, name in self.encoding.items() if Path(path) in places), None)

    def give_domain(self, columns: dict[str, Any], rows: int) -> None:
        """Put all the rows in the domain that ``in_domain`` names, if it names one."""
        if self.in_domain is None:
            return
        if "domain" in columns and len(columns["domain"].used_names()) > 1:
            problem = f"The source for {self.in_domain!r} holds several domains of its own. "
            advice = "Read it alone, or make it one domain with ", ColumnOption("domain", False)
            raise DataError(problem, *advice, ".")
        columns["domain"] = IdColumn.repeated(str(self.in_domain), rows)

    def wanting(self, wanted: WantedColumns) -> WantedColumns:
        """``wanted`` with the columns that were chosen here."""
        chosen = [(role, getattr(self, role)) for role in wanted.roles]
        known = tuple(pair for each in self.earlier for pair in each.columns.items())
        return replace(wanted, given=tuple(x for x in chosen if x[1] is not None), known=known)


def as_sources(data: Any, **options: Any) -> list[Source]:
    """The parts of ``data``, each under these options and, before them, any of its own."""
    for name in options.keys() - Source.__dataclass_fields__.keys():
        raise SettingError("There is no option ", Option(name), " for reading.")
    several = isinstance(data, list | tuple) and any(map(_is_whole_table, data[:100]))
    sources, given = [], {name: value for name, value in options.items() if value is not None}
    for part in data if several else [data]:
        source = part if isinstance(part, Source) else Source(part)
        unset = {x: given[x] for x in given if getattr(source, x) is None or x == "invalid"}
        sources.append(replace(source, **unset) if unset else source)
    return sources


def _is_whole_table(part: Any) -> bool:
    """Unlike a row, or a path, which is read in one go with the other paths of its list."""
    return isinstance(part, Source | SQL) or hasattr(part, "columns") or hasattr(part, "to_table")
