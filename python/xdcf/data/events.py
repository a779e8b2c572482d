"""Events ready for a model: purchases, clicks or ratings, with their IDs as codes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Final, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf.arrays import Array, Codes, Domains, Doubles, Floats, Levels, Mask, lookup
from xdcf.data.description import Description, description_of
from xdcf.data.ids import NO_DOMAIN, Entities, IdColumn
from xdcf.data.index import Index, Pairs, Sharing
from xdcf.data.matching import among, find_repeats
from xdcf.data.scale import Scale
from xdcf.data.table import COLUMNS, DETAILS, Table, take_columns
from xdcf.errors import DataError
from xdcf.messages import ByInterface, ColumnOption, Option
from xdcf.runtime import thread_map

MAX_KINDS: Final = 255

Method: TypeAlias = Literal["time", "last", "random", "new_users", "new_items"]


@dataclass(frozen=True, eq=False, repr=False)
class Cut:
    """What a split held out, to cut other events alike. It has test IDs, so it is never saved."""

    method: Method
    index: Index  # of the data that was split
    held: Pairs  # the test rows
    times: Doubles | None = None  # of the test rows, for "last"; the one moment, for "time"
    domain: int = NO_DOMAIN  # where the new users or items are new; by default everywhere
    earlier: "Cut | None" = None  # if the data was itself a training part

    def __repr__(self) -> str:
        return f"<Cut: {self.method}>"

    def keep(self, table: Table) -> Mask:
        """Which of these events a model may train on without learning about the test rows.

        Where time cannot tell, an event is dropped if a test row has its user and item.
        """
        pairs = self.index.find(table)
        leaks = among(pairs, self.held)
        if self.times is not None and table.timestamp is not None:
            deadlines = self.times
            if self.method != "time":  # each user stops training at their own first test row
                first_tested = np.full(len(self.index.users), np.inf)
                np.minimum.at(first_tested, self.held.user, self.times)
                deadlines = lookup(first_tested, pairs.user, np.inf)
            leaks = np.where(np.isnan(table.timestamp), leaks, table.timestamp >= deadlines)
        elif self.method in ("new_users", "new_items"):
            side = 0 if self.method == "new_users" else 1
            inside = (pairs.domain == self.domain) | (self.domain == NO_DOMAIN)
            leaks |= np.isin(pairs[side], self.held[side]) & (inside | (pairs.domain == NO_DOMAIN))
        return ~leaks if self.earlier is None else ~leaks & self.earlier.keep(table)


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """Rows of events in the order they were read, repeats included. ``read_events`` makes them."""

    unit: ClassVar[str] = "events"  # what messages call the rows

    index: Index
    user: Codes  # -1 for a guest
    item: Codes
    domain: Domains
    rating: Doubles | None = None  # NaN where a row has none
    timestamp: Doubles | None = None  # seconds since 1970; NaN where missing
    review: pa.LargeStringArray | None = None
    kind: Levels | None = None  # each row's place in ``kinds``
    kinds: tuple[str, ...] = ()  # sorted
    quantity: Floats | None = None  # negative for a return
    order: IdColumn | None = None  # blank for a row that is in none
    notes: tuple[str, ...] = ()  # what reading assumed or left out
    sources: tuple[str, ...] = ()  # the names of the files, without their folders
    cut: Cut | None = None  # how a training part was made

    @classmethod
    def from_table(cls, table: Table, scales: Mapping[str, Scale | None], shared: Sharing) -> Self:
        """Encode every row of a table.

        ``scales`` names every domain, even one with no rows, and has None for one with no ratings.
        """
        domains = tuple(sorted(scales))
        domain = np.zeros(len(table), np.int16)
        if table.domain is not None:
            domain = table.domain.places_in(domains, np.int16)
        encoders = [
            partial(Entities.encode, ids, domain, len(domains), shared in (role, "both"))
            for role, ids in [("users", table.user), ("items", table.item)]
        ]
        # Several domains take much scratch memory, which is better not needed twice at once.
        (users, user), (items, item) = thread_map(encoders, len(table) if len(domains) == 1 else 0)
        index, (kind, kinds) = Index.of(users, items, scales), encode_kinds(table.kind)
        return cls(index, user, item, domain, kind=kind, kinds=kinds, **table.details())

    def __len__(self) -> int:
        return len(self.user)

    def __repr__(self) -> str:
        index = self.index
        text = f"{len(self):,} {self.unit}, {len(index.users):,} users, {len(index.items):,} items"
        if len(index.domains) > 1:
            text += f", {len(index.domains)} domains, shared={index.shared!r}"
        elif not index.unrated:
            text += f", scale {index.scales[0]}"
        return f"<{type(self).__name__}: {text}>"

    @property
    def domains(self) -> tuple[str, ...]:
        """The names of the domains, sorted."""
        return self.index.domains

    @property
    def scales(self) -> dict[str, Scale]:
        """The scale of each domain that has ratings."""
        return {name: scale for name, scale in self.index.scale_by_domain.items() if scale}

    @property
    def pairs(self) -> Pairs:
        """Each row's user, item and domain, as codes."""
        return Pairs(self.user, self.item, self.domain)

    @property
    def returns(self) -> int:
        """How many rows are returns, which have a negative quantity."""
        return 0 if self.quantity is None else int(np.count_nonzero(self.quantity < 0))

    @property
    def in_order(self) -> Mask:
        """Which rows name an order."""
        return np.zeros(len(self), bool) if self.order is None else ~self.order.is_guest()

    @cached_property
    def repeat_share(self) -> float:
        """The share of the rows that repeat the user and item of an earlier row."""
        return find_repeats(self.pairs).count / max(len(self), 1)

    def describe(self) -> Description:
        """Sizes, kinds, repeats, scales and overlap, and what reading assumed or left out."""
        return description_of(self.to_table(), self.pairs, self.index, self.unit, self.notes)

    def take(self, rows: Array) -> Self:
        """These ``rows``, by mask or position. Domains and kinds stay; IDs with no row go."""
        return self._subset(take_columns(self, COLUMNS, rows), self.index.scale_by_domain)

    def select(self, domains: Sequence[str]) -> Self:
        """The rows of these ``domains`` alone."""
        codes = np.unique([self.index.domain_code(name) for name in domains])
        columns = take_columns(self, COLUMNS, np.isin(self.domain, codes))
        columns["domain"] = np.searchsorted(codes, columns["domain"]).astype(np.int16)
        names = [self.domains[code] for code in codes]
        return self._subset(columns, {name: self.index.scale_by_domain[name] for name in names})

    def to_table(self) -> Table:
        """The rows with IDs in place of codes."""
        user, item = self.index.users.column(self.user), self.index.items.column(self.item)
        domain = IdColumn.of(self.domains, self.domain) if self.index.has_domains else None
        kind = None if self.kind is None else IdColumn.of(self.kinds, self.kind)
        details = {name: getattr(self, name) for name in DETAILS}
        return Table(user, item, domain, kind=kind, **details)

    def to_pandas(self) -> pd.DataFrame:
        """The rows as a DataFrame, under the names that reading knows. A guest has no user."""
        table, timestamp = self.to_table(), self.timestamp
        whole = timestamp is not None and (timestamp == np.floor(timestamp)).all()
        columns = {
            "user": self.index.users.values(self.user),
            "item": self.index.items.values(self.item),
            "rating": self.rating,
            "timestamp": np.asarray(timestamp, np.int64) if whole else timestamp,
            "domain": None if table.domain is None else table.domain.values(),
            "review": None if self.review is None else self.review.to_pandas(),
            "event": None if table.kind is None else table.kind.values(),
            "quantity": self.quantity,
            "order": self.order and pd.Series(self.order.values()).mask(self.order.is_guest()),
        }
        return pd.DataFrame({name: each for name, each in columns.items() if each is not None})

    def _subset(self, columns: dict[str, Any], scales: Mapping[str, Scale | None]) -> Self:
        domain = columns["domain"]
        users, columns["user"] = self.index.users.used_by(columns["user"], domain, len(scales))
        items, columns["item"] = self.index.items.used_by(columns["item"], domain, len(scales))
        readings = tuple(each for each in self.index.readings if each.domain in (None, *scales))
        index = replace(Index.of(users, items, scales), guests=self.index.guests, readings=readings)
        return replace(self, index=index, notes=(), **columns)


@dataclass(frozen=True, eq=False, repr=False)
class Ratings(Events):
    """Events that all have a rating, one for each user and item. ``read`` makes them."""

    unit = "ratings"

    rating: Doubles = field()
    repeated: int = 0  # rows that gave way to another rating of their pair
    has_scale: bool = True  # False if there is one level in all, and no scale was declared

    def require_scale(self) -> None:
        """Refuse ratings that a model cannot learn from."""
        if not self.has_scale:
            problem = f"Every rating is {self.rating[0]:g}: there is only one level."
            if_ratings = " If these are ratings, give their ", Option("scale")
            ranker = ByInterface("xdcf.Ranker.", "--model Ranker.")
            raise DataError(problem, *if_ratings, ". For clicks or purchases, use ", ranker)


def encode_kinds(column: IdColumn | None) -> tuple[Levels | None, tuple[str, ...]]:
    """Each row's code, and the sorted names of the kinds."""
    if column is None:
        return None, ()
    # Of several spellings, the one in small letters sorts last, and names the kind.
    spellings = sorted(name.strip() for name in column.used_names())
    kinds = tuple(sorted({name.casefold(): name for name in spellings}.values()))
    if len(kinds) > MAX_KINDS:
        found = f"There are {len(kinds):,} kinds of event, such as {kinds[0]!r}"
        advice = " Group them, or ignore the column with ", ColumnOption("event", False), "."
        raise DataError(f"{found}, and the limit is {MAX_KINDS}.", *advice)
    return kind_codes(column, kinds), kinds


def find_kind(name: str, kinds: Sequence[str]) -> str | None:
    """The one of ``kinds`` that is this name, or else that differs in case or padding alone."""
    alike = (kind for kind in kinds if kind.strip().casefold() == name.strip().casefold())
    return name if name in kinds else max(alike, default=None)


def kind_codes(column: IdColumn, kinds: Sequence[str]) -> Levels:
    """Each row's place among ``kinds``, which must hold its kind in some spelling."""
    found = (find_kind(name, kinds) for name in column.names.to_pylist())
    return np.array([kinds.index(x) if x else 0 for x in found], np.uint8)[column.codes]
