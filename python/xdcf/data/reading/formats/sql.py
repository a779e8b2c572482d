"""The result of a query: over files on DuckDB, and over a database through SQLAlchemy."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any, Final

from xdcf.data.reading.formats.block import Block, Origin
from xdcf.data.reading.formats.tables import to_arrow
from xdcf.data.vocabulary import READ_ONLY
from xdcf.errors import DataError, MissingExtraError, SettingError
from xdcf.runtime import thread_count

_PASSWORD_VARIABLE: Final = "XDCF_DATABASE_PASSWORD"
_BLOCK_ROWS, _FETCHED_ROWS = 100_000, 10_000
# So few rows are gone again before Python's collector looks at them, which halves the time.
_LIVE_ROWS: Final = 250


@dataclass(frozen=True, eq=False)
class SQL:
    """A query whose result can be given wherever a table can. It runs each time it is read.

    Args:
        query: One ``select``. With no database it reads files, as in ``select * from 'a.csv'``.
        database: An SQLAlchemy URL, or the path of an SQLite file. A URL with no password takes
            that in the environment variable ``XDCF_DATABASE_PASSWORD``.
    """

    query: str = field(repr=False)
    database: str | os.PathLike[str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        is_place = isinstance(self.database, str | os.PathLike | None)
        if not (isinstance(self.query, str) and is_place):
            raise SettingError("SQL takes a query as text, and perhaps a database's URL or path.")
        if re.match(r"\s*[\w+]+://", self.query):  # which an error would repeat
            raise SettingError("SQL takes the query first, and then the database's URL.")

    def blocks(self) -> Iterator[Block]:
        origin, first = Origin("The query"), 1
        parts = _over_files(self.query) if self.database is None else _from_database(self)
        for names, columns in parts:
            lines = range(first, first := first + len(columns[0]))
            # Both sides of a join may have a name. It then means the first.
            header = tuple(f"{x}_{at}" if x in names[:at] else x for at, x in enumerate(names))
            yield Block(origin, lines, header, cache(lambda at, own=columns: to_arrow(own[at])))
        yield Block(origin)


def _over_files(query: str) -> Iterator[tuple[Sequence[str], Sequence[Any]]]:
    try:
        import duckdb
    except ImportError as error:
        raise MissingExtraError.of("SQL over files", "sql") from error

    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": thread_count()}
    try:
        with (
            TemporaryDirectory() as spilt,
            duckdb.connect(config=settings | {"temp_directory": spilt}) as connection,
        ):
            statements: Any = connection.extract_statements(query)
            if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
                raise SettingError("A query over files must be one select, so that it only reads.")
            for batch in connection.sql(query).to_arrow_reader(_BLOCK_ROWS):
                yield batch.schema.names, batch.columns
    except (duckdb.Error, OSError) as error:  # the second is Arrow's, for an error midway
        raise DataError(f"The query failed: {error}") from None


def _from_database(sql: SQL) -> Iterator[tuple[Sequence[str], Sequence[Any]]]:
    """The transaction is never committed, which is the only guard where none can be read-only."""
    import sqlalchemy

    url = database_url(os.fspath(sql.database or ""))
    name = f"{url.get_backend_name()} database {url.database or ''!r}"
    try:
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        with engine.connect() as connection:
            if engine.name in READ_ONLY:
                connection.exec_driver_sql(READ_ONLY[engine.name])
            options = {"stream_results": True, "max_row_buffer": _FETCHED_ROWS}
            options["no_parameters"] = True  # so that % and :name are the query's own
            with connection.exec_driver_sql(sql.query, execution_options=options) as result:
                names, rows = list(result.keys()), iter(result)
                while names:
                    columns: list[list[Any]] = [[] for _ in names]
                    while len(columns[0]) < _BLOCK_ROWS and (few := [*islice(rows, _LIVE_ROWS)]):
                        for column, cells in zip(columns, zip(*few, strict=True), strict=True):
                            column += cells
                    yield names, columns
                    if len(columns[0]) < _BLOCK_ROWS:
                        return
    except ImportError as error:
        if error.name == "psycopg":
            raise MissingExtraError.of("PostgreSQL", "sql") from None
        raise MissingExtraError(f"The {name} needs its driver: {error}. Install it.") from None
    except (sqlalchemy.exc.SQLAlchemyError, ValueError, TypeError) as error:
        cause = cause_of(error, url)
    # Raised here, the error keeps no link to the driver's, which may hold the password.
    raise DataError(f"The query on the {name} failed, and nothing was read: {cause}")


def cause_of(error: Exception, url: Any) -> str:
    """The driver's own words, without the password."""
    cause = str(getattr(error, "orig", error)).strip()
    for secret in filter(None, [url.password, *url.normalized_query.get("password", ())]):
        cause = cause.replace(secret, "***")
    return cause


def database_url(database: str, must_exist: bool = True) -> Any:
    """No message repeats any of it, since a password may be anywhere in a URL that is wrong."""
    import sqlalchemy

    url = None
    with suppress(sqlalchemy.exc.ArgumentError, ValueError):
        url = sqlalchemy.make_url(database if "://" in database else f"sqlite:///{database}")
    if url is not None and url.get_backend_name() == "sqlite":
        path = os.path.abspath(os.path.expanduser(url.database or ""))
        if must_exist and not os.path.isfile(path):  # SQLite would create it
            name = f" as {database!r}" if re.fullmatch(r"[\w./-]+", database) else ""
            raise DataError(f"There is no such SQLite file{name}. Give its path, or a URL.")
        return url.set(database=path)
    if url is None or "@" in f"{url.host}{url.database}{[*url.query]}":
        raise SettingError(
            "The database's URL must look like postgresql://user@host:5432/name. Write an @ in a "
            f"password as %40, or give the password in {_PASSWORD_VARIABLE}."
        )
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    return url.set(password=url.password or os.environ.get(_PASSWORD_VARIABLE))
