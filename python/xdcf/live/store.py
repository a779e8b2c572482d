"""What a live service writes to its store, and reads back: events, products and deletions."""

import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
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
    insert,
)

Row: TypeAlias = Sequence[Any]  # of ``EVENTS``
Products: TypeAlias = dict[tuple[str, str], dict[str, Any]]  # cells, by item and domain or ""

MOST_RECENT: Final = 1000  # of one user's events that a list reads
_WHOLE_FLOAT: Final = re.compile(WHOLE_FLOAT)
_ROWS_AT_ONCE: Final = 20_000
_IS_DELETION: Final = DEPARTURES.c.account.is_(None)
_LATEST: Final = (
    sa.select(EVENTS)
    .where(EVENTS.c.hash.in_(sa.bindparam("users")), EVENTS.c.position > sa.bindparam("after"))
    .order_by(EVENTS.c.hash.desc(), EVENTS.c.position.desc())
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
        return salted_hash(self.salt, _WHOLE_FLOAT.sub(r"\1", user))

    def departed(
        self, users: Iterable[str], departures: Mapping[int, int], after: int
    ) -> list[bool]:
        """Which of these users have left ``after`` a position."""
        return [bool(departures) and departures.get(self.hash_of(x), 0) > after for x in users]

    def add_events(self, events: Sequence[dict[str, Any]]) -> int:
        """Take all or none, and give the number that were new.

        Each has the columns of ``EVENTS``, an ``id``, and a ``visitor`` to join to its user.
        """
        keyed = partial(blake2b, digest_size=16, key=self.salt.to_bytes(8))
        ids = [event["id"] and keyed(event["id"].encode()).digest() for event in events]
        hashes = {name: self.hash_of(name) for name in {event["user"] for event in events}}
        with self.writing() as (connection, positions):
            known = sa.select(RECEIPTS).where(RECEIPTS.c.id.in_([*filter(None, ids)]))
            earlier = set(connection.scalars(known))
            deleted = _latest(connection, _IS_DELETION, DEPARTURES.c.user.in_(hashes.values()))
            receipts, new, times = set(earlier), [], dict[str, float]()
            for receipt, event in zip(ids, events, strict=True):
                if receipt in receipts:
                    continue
                receipts.update([receipt] if receipt else [])
                position, user = next(positions), event["user"]
                # The lines of an order have one time, as they have in an export.
                time = event["timestamp"] or times.setdefault(user, position / PER_SECOND)
                if time * PER_SECOND > deleted.get(hashes[user], 0):
                    new.append(
                        event | {"position": position, "timestamp": time, "hash": hashes[user]}
                    )
            insert(connection, RECEIPTS, [{"id": each} for each in receipts - earlier])
            insert(connection, EVENTS, [event for event in new if event["item"] is not None])
            self._join(connection, positions, [event for event in new if event["visitor"]])
        return len(new)

    def _join(self, connection: sa.Connection, positions: Iterator[int], logins: list[Any]) -> None:
        """A visitor's events get new positions, so they count even if a model had them already."""
        if not logins:
            return
        hashes = {login["visitor"]: self.hash_of(login["visitor"]) for login in logins}
        with_events = sa.select(EVENTS.c.hash).where(EVENTS.c.hash.in_(hashes.values()))
        active = set(connection.scalars(with_events.distinct()))
        links = sa.select(DEPARTURES).where(DEPARTURES.c.user.in_(hashes.values()))
        joined = {(link.user, link.account) for link in connection.execute(links)}
        for login in logins:
            visitor, account, moved = hashes[login["visitor"]], login["hash"], list[Any]()
            if visitor in active:
                theirs = (EVENTS.c.hash == visitor) & (EVENTS.c.position < login["position"])
                rows = connection.execute(sa.select(EVENTS).where(theirs).order_by("position"))
                owner = {"user": login["user"], "hash": account}
                moved = [row._asdict() | owner | {"position": next(positions)} for row in rows]
                connection.execute(EVENTS.delete().where(theirs))
                insert(connection, EVENTS, moved)
            if moved or (visitor, account) not in joined:
                joined.add((visitor, account))
                departure = {"user": visitor, "account": account, "position": next(positions)}
                insert(connection, DEPARTURES, [departure])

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
            insert(connection, ITEMS, [dict(zip(ITEMS.c.keys(), x, strict=True)) for x in new])

    def delete_user(self, user: str) -> int:
        """Erase them, with the visitors who became them. Gives the number of their events."""
        with self.writing(revises=True) as (connection, positions):
            own = self.hash_of(user)
            visitors = sa.select(DEPARTURES.c.user).where(DEPARTURES.c.account == own)
            gone = {own, *connection.scalars(visitors)}
            count = connection.execute(EVENTS.delete().where(EVENTS.c.hash.in_(gone))).rowcount
            connection.execute(EXPOSURES.delete().where(EXPOSURES.c.user.in_(gone)))
            connection.execute(DEPARTURES.delete().where(DEPARTURES.c.account == own))
            rows = [{"user": each, "position": next(positions)} for each in gone]
            insert(connection, DEPARTURES, rows)
        return count

    def scrub(self) -> bool:
        """Empty SQLite's log, which still holds deleted rows. False if a reader is in the way."""
        if self.engine.name != "sqlite":
            return True
        with self.connect() as connection:
            connection.detach()  # so that the short wait, during which nobody writes, is its own
            connection.exec_driver_sql("pragma busy_timeout = 50")
            return not connection.exec_driver_sql("pragma wal_checkpoint(truncate)").scalar()

    def try_writing(self) -> None:
        """Raise if there is no room for a batch. Nothing stays."""
        with self.writing() as (connection, _):
            insert(connection, TRIALS, [{"position": 0, "name": secrets.token_hex(100_000)}])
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
            given = {"users": [*map(self.hash_of, users)], "after": after}
            revision, rows = held.execute(_RECENT[held.dialect.name], given).one()
        by_user: dict[str, list[Row]] = {}
        # Some may have crowded others out.
        if len(rows or ()) == MOST_RECENT and len(named := [*users]) > 1:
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

    def deletions(self, after: int = 0) -> dict[int, int]:
        """By hash, the position of each user's last one."""
        with self.connect() as connection:
            return _latest(connection, _IS_DELETION, DEPARTURES.c.position > after)

    def logins(self, after: int) -> dict[int, int]:
        """The same for the visitors who were joined to an account."""
        with self.connect() as connection:
            return _latest(connection, ~_IS_DELETION, DEPARTURES.c.position > after)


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


def _latest(connection: sa.Connection, *conditions: Any) -> dict[int, int]:
    found = connection.execute(sa.select(DEPARTURES).where(*conditions).order_by("position"))
    return {row.user: row.position for row in found}
