"""What a live service writes to its store, and reads back: events, products and deletions."""

import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Final, TypeAlias

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from xdcf.data.ids import WHOLE_FLOAT, IdColumn
from xdcf.data.log.event_log import salted_hash
from xdcf.data.roles import RATING_KIND
from xdcf.data.table import Table
from xdcf.live.database import (
    DEPARTURES,
    EVENTS,
    EXPOSURES,
    HEAD,
    ITEMS,
    PER_SECOND,
    RECEIPTS,
    TRIALS,
    Database,
)

Row: TypeAlias = Sequence[Any]  # of ``EVENTS``
Products: TypeAlias = dict[tuple[str, str], dict[str, Any]]  # cells, by item and domain or ""

MOST_RECENT: Final = 1000  # of one user's events that a list reads
_ROWS_AT_ONCE: Final = 20_000
_LATEST: Final = (
    sa.select(EVENTS)
    .where(EVENTS.c.user.in_(sa.bindparam("users")), EVENTS.c.position > sa.bindparam("after"))
    .order_by(EVENTS.c.user.desc(), EVENTS.c.position.desc())
    .limit(sa.literal_column(str(MOST_RECENT)))
    .subquery()
)
# All rows come in one cell, since SQLite's driver gives up the interpreter's lock at each row.
_AS_JSON: Final = {
    "sqlite": sa.func.json_group_array(sa.func.json_array(*_LATEST.c), type_=sa.JSON),
    "postgresql": sa.func.json_agg(sa.func.json_build_array(*_LATEST.c), type_=sa.JSON),
}
_RECENT: Final = {
    name: sa.select(HEAD.c.revision, sa.select(rows).scalar_subquery())
    for name, rows in _AS_JSON.items()
}


@dataclass(frozen=True, eq=False, repr=False)
class Store(Database):
    def hash_of(self, user: str) -> int:
        """Readers take 196.0 for 196, so a deletion must too."""
        return salted_hash(
            self.salt, re.sub(WHOLE_FLOAT, r"\1", user) if user[-1:] == "0" else user
        )

    def departed(
        self, users: Iterable[str], departures: Mapping[int, int], after: int
    ) -> list[bool]:
        """Which of these users have left ``after`` a position."""
        return [bool(departures) and departures.get(self.hash_of(x), 0) > after for x in users]

    def add_events(self, events: Sequence[dict[str, Any]]) -> int:
        """Take all or none, and give the number that were new.

        Each has the columns of ``EVENTS``, an ``id``, and a ``visitor`` to join to its user.
        """
        key = self.salt.to_bytes(8)
        ids = [
            x["id"] and blake2b(x["id"].encode(), digest_size=16, key=key).digest() for x in events
        ]
        hashes = {name: self.hash_of(name) for name in {event["user"] for event in events}}
        with self.writing() as (connection, positions):
            known = sa.select(RECEIPTS).where(RECEIPTS.c.id.in_([*filter(None, ids)]))
            earlier = set(connection.scalars(known))
            deleted = _departures(connection, 0, DEPARTURES.c.user.in_(hashes.values()))
            receipts, new, times = set(earlier), [], dict[str, float]()
            for receipt, event in zip(ids, events, strict=True):
                if receipt in receipts:
                    continue
                receipts.update([receipt] if receipt else [])
                position, user = next(positions), event["user"]
                # The lines of an order have one time, as they have in an export.
                time = event["timestamp"] or times.setdefault(user, position / PER_SECOND)
                if time * PER_SECOND > deleted.get(hashes[user], 0):
                    new.append(event | {"position": position, "timestamp": time})
            _insert(connection, RECEIPTS, [{"id": each} for each in receipts - earlier])
            _insert(connection, EVENTS, [event for event in new if event["item"] is not None])
            self._join(connection, positions, [event for event in new if event["visitor"]])
        return len(new)

    def _join(self, connection: sa.Connection, positions: Iterator[int], logins: list[Any]) -> None:
        """A visitor's events get new positions, so they count even if a model had them already."""
        if not logins:
            return
        hashes = {login["visitor"]: self.hash_of(login["visitor"]) for login in logins}
        with_events = sa.select(EVENTS.c.user).where(EVENTS.c.user.in_(hashes)).distinct()
        active = set(connection.scalars(with_events))
        links = sa.select(DEPARTURES.c.user, DEPARTURES.c.account)
        joined = {
            *map(tuple, connection.execute(links.where(DEPARTURES.c.user.in_(hashes.values()))))
        }
        for login in logins:
            visitor, user, moved = login["visitor"], login["user"], list[Any]()
            if visitor in active:
                theirs = (EVENTS.c.user == visitor) & (EVENTS.c.position < login["position"])
                rows = connection.execute(sa.select(EVENTS).where(theirs).order_by("position"))
                moved = [x._asdict() | {"user": user, "position": next(positions)} for x in rows]
                connection.execute(EVENTS.delete().where(theirs))
                _insert(connection, EVENTS, moved)
            if (link := (hashes[visitor], self.hash_of(user))) not in joined or moved:
                joined.add(link)
                departure = {"user": link[0], "account": link[1], "position": next(positions)}
                _insert(connection, DEPARTURES, [departure])

    def put_products(self, products: Sequence[tuple[str, str, dict[str, Any]]]) -> None:
        """Each is an item, its domain or "" for all, and cells. Its other cells stay."""
        items = {item for item, _, _ in products}
        with self.writing(revises=True) as (connection, positions):
            rows, position = defaultdict[str, dict[str, Any]](dict), next(positions)
            for row in connection.execute(sa.select(ITEMS).where(ITEMS.c.item.in_(items))):
                rows[row.item][row.domain] = row.cells
            for item, domain, cells in products:
                rows[item].setdefault(domain, {})
                for each in [domain] if domain else rows[item]:
                    rows[item][each] |= cells
            connection.execute(ITEMS.delete().where(ITEMS.c.item.in_(items)))
            new = [(x, domain, position, y) for x in rows for domain, y in rows[x].items()]
            _insert(connection, ITEMS, [dict(zip(ITEMS.c.keys(), x, strict=True)) for x in new])

    def delete_user(self, user: str) -> int:
        """Erase them, with the visitors who became them. Gives the number of their events."""
        with self.writing(revises=True) as (connection, positions):
            own = self.hash_of(user)
            visitors = sa.select(DEPARTURES.c.user).where(DEPARTURES.c.account == own)
            gone = {own, *connection.scalars(visitors)}
            count = connection.execute(EVENTS.delete().where(EVENTS.c.user == user)).rowcount
            connection.execute(EXPOSURES.delete().where(EXPOSURES.c.user.in_(gone)))
            connection.execute(DEPARTURES.delete().where(DEPARTURES.c.account == own))
            _insert(
                connection, DEPARTURES, [{"user": x, "position": next(positions)} for x in gone]
            )
        if self.engine.name == "sqlite":  # its log still holds the old pages
            with self.connect() as connection:
                connection.exec_driver_sql("pragma wal_checkpoint(truncate)")
        return count

    def try_writing(self) -> None:
        """Raise if there is no room for a batch. Nothing stays."""
        with self.writing() as (connection, _):
            _insert(connection, TRIALS, [{"position": 0, "name": secrets.token_hex(100_000)}])
            connection.execute(TRIALS.delete().where(TRIALS.c.position == 0))

    def position(self) -> int:
        with self.connect() as connection:
            return int(connection.execute(sa.select(HEAD.c.position)).scalar_one())

    def events(self, after: int, until: int) -> Table:
        """Those at these positions, in the order in which they came."""
        within = sa.select(EVENTS).where(EVENTS.c.position.between(after + 1, until))
        with self.connect() as connection:
            options = {"yield_per": _ROWS_AT_ONCE}
            rows = connection.execute(within.order_by("position"), execution_options=options)
            return Table.stack([table_of(part) for part in rows.partitions()] or [table_of([])])

    def recent(
        self, held: sa.Connection, users: Collection[str], after: int
    ) -> tuple[int, dict[str, list[Row]]]:
        """The revision, and each user's latest events ``after`` a position, in one round trip."""
        with self.guarded():
            named = [user for user in users if "\0" not in user]  # which PostgreSQL would refuse
            given = {"users": named, "after": after}
            revision, rows = held.execute(_RECENT[held.dialect.name], given).one()
        by_user: dict[str, list[Row]] = {}
        if len(rows or ()) == MOST_RECENT and len(named) > 1:  # some may have crowded others out
            for half in (named[::2], named[1::2]):
                by_user |= self.recent(held, half, after)[1]
        else:
            for row in sorted(rows or ()):
                by_user.setdefault(row[1], []).append(row)
        return revision, by_user

    def products(self, after: int = 0) -> Products:
        with self.connect() as connection:
            rows = connection.execute(sa.select(ITEMS).where(ITEMS.c.position > after))
            return {(row.item, row.domain): row.cells for row in rows}

    def departures(self, after: int = 0, joined: bool = False) -> dict[int, int]:
        """By hash, the position of each user's last deletion; or of a visitor's last login."""
        with self.connect() as connection:
            return _departures(connection, after, joined=joined)


def table_of(rows: Sequence[Row]) -> Table:
    """With a blank for a missing kind or domain, which only a model can fill in."""
    columns = dict(zip(EVENTS.c.keys(), zip(*rows, strict=True), strict=False))
    ids = IdColumn.of_cells
    if not rows:
        return Table(ids([]), ids([]), kind=ids([]), timestamp=np.zeros(0))
    given: Any = {x: y for x, y in columns.items() if y.count(None) < len(rows)}
    details: dict[str, Any] = {x: ids(given[x]) for x in ("domain", "order") if x in given}
    kinds: Sequence[str | None] = columns["event"]
    if "rating" in given:
        details["rating"] = np.array(given["rating"], float)
        pairs = zip(kinds, given["rating"], strict=True)
        kinds = [kind or (None if rating is None else RATING_KIND) for kind, rating in pairs]
    if "quantity" in given:
        details["quantity"] = np.array([1 if x is None else x for x in given["quantity"]], "f4")
    if "review" in given:
        details["review"] = pa.array(given["review"], pa.large_string())
    details |= {"kind": ids(kinds), "timestamp": np.array(columns["timestamp"], float)}
    return Table(ids(columns["user"]), ids(columns["item"]), **details)


def _departures(
    connection: sa.Connection, after: int, *conditions: Any, joined: bool = False
) -> dict[int, int]:
    columns = DEPARTURES.c
    kind = columns.account.is_not(None) if joined else columns.account.is_(None)
    rows = sa.select(columns.user, columns.position).where(kind, columns.position > after)
    found = connection.execute(rows.where(*conditions).order_by("position"))
    return {row.user: row.position for row in found}


def _insert(connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        connection.execute(table.insert(), rows)
