"""The store's tables, and its connections to SQLite or PostgreSQL.

Writers take turns, and number what they write. So whoever has read a ``position`` has seen all the
earlier ones. A position is its time in microseconds, which goes on rising after a restored backup.
"""

import os
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, Final, Self

import sqlalchemy as sa

from xdcf.data.reading.formats.sql import cause_of, database_url
from xdcf.errors import MissingExtraError, SettingError, StoreError
from xdcf.storage.packing import Stored

# A change to the tables needs a higher one, and a step in ``Database.open`` that migrates them.
VERSION: Final = 1
PER_SECOND: Final = 1_000_000  # positions
WAIT_SECONDS: Final = 5  # for a connection, or for another writer

_TABLES: Final = sa.MetaData()
_WHOLE: Final = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # as a key, its row's ID


def _table(name: str, keys: dict[str, Any], /, *indexes: sa.Index, **others: Any) -> sa.Table:
    columns = [sa.Column(x, y, primary_key=True, autoincrement=False) for x, y in keys.items()]
    columns += [sa.Column(x, y) for x, y in others.items()]
    return sa.Table(f"xdcf_{name}", _TABLES, *columns, *indexes)


# One row. ``revision`` is the position of the latest change to the items, or of a deletion.
HEAD: Final = _table("store", {"version": _WHOLE}, salt=_WHOLE, position=_WHOLE, revision=_WHOLE)
EVENTS: Final = _table(
    "events",
    {"position": _WHOLE},
    sa.Index("xdcf_events_by_user", "hash", "position"),
    **dict.fromkeys(["user", "item", "domain", "event", "order", "review"], sa.Text),
    **dict.fromkeys(["timestamp", "rating", "quantity", "price"], sa.Double),
    hash=_WHOLE,  # of the user, as below
)
# Hashes of the events' IDs. They outlast a deletion, so that a late retry brings nothing back.
RECEIPTS: Final = _table("receipts", {"id": sa.LargeBinary})
ITEMS: Final = _table(
    "items",
    {"item": sa.Text, "domain": sa.Text},
    sa.Index("xdcf_items_by_position", "position"),
    position=_WHOLE,
    cells=sa.JSON,
)
# From here on, users are salted hashes. A visitor left for an ``account``; the others were deleted.
DEPARTURES: Final = _table(
    "departures",
    {"user": _WHOLE, "position": _WHOLE},
    sa.Index("xdcf_departures_by_account", "account", "position"),
    account=_WHOLE,
)
TRIALS: Final = _table("trials", {"position": _WHOLE}, name=sa.Text)  # each ends the one before
EXPOSURES: Final = _table(
    "exposures", {"user": _WHOLE, "trial": _WHOLE}, is_trial=sa.Boolean, timestamp=sa.Double
)

_MILLISECONDS: Final = 1000 * WAIT_SECONDS
_SETTINGS: Final = {
    "sqlite": [
        f"pragma busy_timeout = {_MILLISECONDS}",
        "pragma synchronous = full",
        "pragma secure_delete = on",
    ],
    "postgresql": [
        f"set lock_timeout = {_MILLISECONDS}",
        # A machine that vanishes in the middle of a write must not keep the others waiting.
        f"set idle_in_transaction_session_timeout = {6 * _MILLISECONDS}",
    ],
}


@dataclass(frozen=True, eq=False, repr=False)
class Database(Stored):
    """Each process that gets a copy makes its own connections."""

    url: sa.URL
    salt: int = 0  # which also tells one store from another
    inode: int | None = None  # of an SQLite file

    @classmethod
    def open(cls, place: str | os.PathLike[str], create: bool = False) -> Self:
        """``place`` is the path of an SQLite file, or a URL."""
        url = database_url(os.fspath(place), must_exist=not create)
        if url.get_backend_name() not in _SETTINGS:
            raise SettingError("A store is an SQLite file, or a postgresql:// URL.")
        with (first := cls(url)).connect() as connection:
            if create:
                _create(connection)
            if not _has_store(connection):
                raise StoreError(f"There is no store in {first}. xdcf serve --store makes one.")
            version = connection.scalar(sa.select(HEAD.c.version))
            if version != VERSION:
                found = f"The store {first} has version {version}, and this xdcf knows {VERSION}."
                raise StoreError(f"{found} Upgrade xdcf.")
            salt = connection.execute(sa.select(HEAD.c.salt)).scalar_one()
        first.engine.dispose()
        is_file = url.get_backend_name() == "sqlite"
        return cls(url, salt, os.stat(url.database or "").st_ino if is_file else None)

    def __str__(self) -> str:
        return repr(self.url.database or "")

    @cached_property
    def engine(self) -> sa.Engine:
        backend, options = self.url.get_backend_name(), {}
        if backend == "postgresql":
            options = {"connect_timeout": WAIT_SECONDS, "tcp_user_timeout": 2 * _MILLISECONDS}
        try:
            engine = sa.create_engine(self.url, connect_args=options)
        except ImportError:
            raise MissingExtraError.of("PostgreSQL", "sql") from None

        @sa.event.listens_for(engine, "connect")
        def set_up(connection: Any, _: Any) -> None:
            for statement in _SETTINGS[backend]:
                connection.execute(statement)
            connection.commit()

        return engine

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Makes a ``StoreError`` of whatever goes wrong in the database."""
        try:
            # SQLite would go on writing to a file that nobody can open again.
            if self.inode is not None and os.stat(self.url.database or "").st_ino != self.inode:
                raise StoreError(f"The store {self} was replaced. Restart the service.")
            yield
        except (sa.exc.SQLAlchemyError, OSError) as error:
            cause = cause_of(error, self.url).partition("\n")[0]  # later lines may quote a row
            raise StoreError(f"The store {self} cannot be used: {cause}.") from None

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        with self.guarded(), self.engine.connect() as connection:
            yield connection

    def reader(self) -> sa.Connection:
        """A connection to hold, on which a query is one round trip."""
        with self.guarded():
            return self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def writing(self, revises: bool = False) -> Iterator[tuple[sa.Connection, Iterator[int]]]:
        """One transaction, with new positions for it. It is durable once the block has ended."""
        with self.connect() as connection, connection.begin():
            connection.execute(HEAD.update().values(position=HEAD.c.position))  # takes the lock
            last = connection.execute(sa.select(HEAD.c.position)).scalar_one()
            positions = count(max(last + 1, int(time.time() * PER_SECOND)))
            yield connection, positions
            names = ["position", "revision"] if revises else ["position"]
            connection.execute(HEAD.update(), dict.fromkeys(names, next(positions)))


def insert(connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        connection.execute(table.insert(), rows)


def _create(connection: sa.Connection) -> None:
    """Make the tables, unless they are there. Several machines may start at once."""
    if connection.dialect.name == "sqlite":
        if {*sa.inspect(connection).get_table_names()} and not _has_store(connection):
            raise StoreError("That SQLite file holds other tables. Give the store its own.")
        connection.exec_driver_sql("pragma journal_mode = wal")  # so that readers never wait
        connection.exec_driver_sql("begin immediate")
    else:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(int.from_bytes(b"xdcf"))))
    if not _has_store(connection):
        _TABLES.create_all(connection)
        head = {"version": VERSION, "salt": secrets.randbits(63), "position": 0, "revision": 0}
        connection.execute(HEAD.insert(), head)
    connection.commit()


def _has_store(connection: sa.Connection) -> bool:
    return sa.inspect(connection).has_table(HEAD.name)
