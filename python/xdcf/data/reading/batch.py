"""Rows that were read together, and what adds up over several such batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.data.ids import GUEST, IdColumn
from xdcf.data.index import MAX_DOMAINS
from xdcf.data.reading.column_names import role_of
from xdcf.data.reading.faults import DROP, Faults
from xdcf.data.reading.id_column import rows_named
from xdcf.data.reading.scale_inference import Histogram, count_ratings
from xdcf.data.reading.source import Source
from xdcf.data.readings import Reading, distinct
from xdcf.data.scale import Scale
from xdcf.data.table import Table
from xdcf.errors import DataError, warn
from xdcf.messages import ColumnOption, Message, joined, listed

Holds: TypeAlias = Literal["ratings", "events", "pairs"]
# For some values of an order column: their rows, and the lowest and highest hash of their users.
# Those with the lowest hashes are sampled, so that batches agree however the rows are divided.
OrderSample: TypeAlias = pd.DataFrame | None
_SAMPLED: Final = 2000


@dataclass(frozen=True)
class Survey:
    """What is known of some rows, without the rows. The surveys of batches add up."""

    readings: tuple[Reading, ...] = ()
    files: tuple[str, ...] = ()  # their names, without the folders
    matched: frozenset[str] = frozenset()  # the roles whose named columns were found
    guests: frozenset[str] = frozenset()  # the user IDs that stood for any guest
    scales: dict[str, Scale] = field(default_factory=dict)  # those that are known, by domain
    id_types: tuple[str, ...] = ()  # of the users and items of the first source that has rows
    empty: tuple[str, ...] = ()  # the domains that were given a source with no rows
    orders: OrderSample = None  # of a column that was found by its name
    # These take a pass over the rows, which ``Batch.surveyed`` makes.
    rows: int = 0
    columns: frozenset[str] = frozenset()
    histograms: dict[str, Histogram] = field(default_factory=dict)  # of the ratings, by domain

    def __add__(self, other: "Survey") -> "Survey":
        ours, theirs = self.histograms, other.histograms
        return Survey(
            distinct(self.readings + other.readings),
            tuple(dict.fromkeys(self.files + other.files)),
            self.matched | other.matched,
            self.guests | other.guests,
            self.scales | other.scales,
            self.id_types or other.id_types,
            self.empty + other.empty,
            _add_samples(self.orders, other.orders),
            self.rows + other.rows,
            self.columns | other.columns,
            {x: Histogram.summed(ours.get(x), theirs.get(x)) for x in ours | theirs},
        )


@dataclass
class Batch:
    """Typed columns. Until ``drop_faults``, they have the rows that do not count too."""

    source: Source  # the first, if there were several
    faults: Faults
    columns: dict[str, Any] = field(default_factory=dict)  # under the names of ``Table``
    survey: Survey = field(default_factory=Survey)
    recalled: Reading = field(default_factory=Reading)  # what applied of earlier readings
    others: list[pa.Table] = field(default_factory=list)  # the other columns, if asked for
    starred: tuple[str, str] | None = None  # a file with no ratings, and its column like stars
    from_text: bool = False
    hints: dict[str, Any] = field(default_factory=dict)  # columns that only say how to take others
    is_known: bool = False  # whether its layout is
    product: str = ""  # the column by which that layout groups variants

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        """A new batch with the rows of all, whose faults are settled."""
        filled = [each for each in batches if each.faults.rows] or batches[:1]
        columns = columns_of(Table.stack([each.table for each in filled]))
        survey = sum((each.survey for each in batches[1:]), batches[0].survey)
        return cls(batches[0].source, Faults.joined([x.faults for x in batches]), columns, survey)

    @property
    def table(self) -> Table:
        return Table(**self.columns)

    def surveyed(self) -> Survey:
        """The survey, with the rows that count and their ratings counted."""
        table, keep = self.table, self.faults.settle()
        require_few_domains(table)
        rows, names = len(table) if keep is None else int(keep.sum()), frozenset(self.columns)
        return replace(self.survey, rows=rows, columns=names, histograms=count_ratings(table, keep))

    def require(self, *roles: str, advice: str = "") -> None:
        """Note a fault in each row that lacks an ID of these roles."""
        for role in filter(self.columns.__contains__, roles):
            blank = rows_named(self.columns[role], "")
            usual = _or_another(role, self.faults) if len(blank) else ""
            self.faults.add(blank, f"the {role} is missing", advice or usual, role)

    def mark_guests(self, ids: pa.Array) -> None:
        """Replace these user IDs with ``GUEST``."""
        if len(ids):
            user = self.columns["user"]
            names = pc.if_else(pc.is_in(user.names, ids), GUEST, user.names)
            self.columns["user"] = user.renamed(names)
            self.survey += Survey(guests=frozenset(ids.to_pylist()))

    def settle_orders(self, survey: Survey) -> None:
        """Leave out a column that only has the name of an order, here and in later rows."""
        if survey.orders is None or "order" in survey.matched:
            return
        name = next(x.columns["order"] for x in survey.readings if "order" in x.columns)
        note = f"Took {name!r} as the order."
        if reason := _misfit(survey.orders):
            note = f"The column {name!r} is not taken as the order, since {reason}. If it is, pass "
            note = Message(note, ColumnOption("order", name), ".")
            readings = tuple(each.ignoring("order") for each in self.survey.readings)
            self.survey = replace(self.survey, readings=readings)
            del self.columns["order"]
        self.faults.notes.append(note)

    def drop_faults(self, warns: bool = False) -> None:
        """Each column is let go as soon as it is copied, so that the rows are never held twice."""
        if (keep := self.faults.settle()) is None:
            return
        for name, column in self.columns.items():
            if isinstance(column, pa.Array):
                self.columns[name] = column.filter(keep)
            else:
                self.columns[name] = column.take(keep) if type(column) is IdColumn else column[keep]
        if warns and self.faults.is_untidy:
            warn(joined(" ", self.faults.notes))


def _or_another(role: str, faults: Faults) -> str:
    """The advice for rows that lack an ID, if other columns may have one."""
    if not (others := [name for name in faults.other_names if role_of(name)[0] == role]):
        return ""
    choice = f"Take it from {listed(others)}, as in ", ColumnOption(role, others[0])
    return Message(*choice, ", or pass ", DROP, " to leave such rows out.")


def columns_of(table: Table) -> dict[str, Any]:
    return {x: column for x, column in vars(table).items() if x != "notes" and column is not None}


def require_few_domains(table: Table) -> None:
    if table.domain is not None and (count := len(table.domain.names)) > MAX_DOMAINS:
        problem = f"There are {count:,} domains, and the limit is {MAX_DOMAINS:,}. Group them, "
        raise DataError(problem, "or ignore the column with ", ColumnOption("domain", False), ".")


def sample_orders(table: Table, domain: str | None) -> OrderSample:
    """One domain, such as a source that is a ``domain``, may number its orders as another does."""
    assert table.order is not None
    hashes, codes = table.order.name_hashes, table.order.codes
    rows = (hashes <= np.sort(hashes)[:_SAMPLED][-1])[codes] & ~table.order.is_guest()
    user = np.where(table.user.is_guest()[rows], np.nan, table.user.hashes()[rows])
    lines = pd.DataFrame({"order": hashes[codes[rows]], "low": user, "high": user, "rows": 1})
    domains = domain or "" if table.domain is None else table.domain.take(rows).values()
    return _grouped(lines.assign(domain=domains))


def _add_samples(left: OrderSample, right: OrderSample) -> OrderSample:
    if left is None or right is None:
        return right if left is None else left
    return _grouped(pd.concat([left, right]))


def _misfit(sample: pd.DataFrame) -> str | None:
    """Why these values are no orders: a count of each user's orders, say, or a key of the rows."""
    if sample["rows"][sample["low"] < sample["high"]].sum() > sample["rows"].sum() / 2:
        return "its values each span several users"
    return None if (sample["rows"] > 1).any() else "its rows share no values"


def _grouped(lines: pd.DataFrame) -> pd.DataFrame:
    groups = lines.groupby(["order", "domain"], as_index=False)
    return groups.agg({"low": "min", "high": "max", "rows": "sum"}).head(_SAMPLED)
