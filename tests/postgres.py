"""A real PostgreSQL server for tests and benchmarks."""

import os
import secrets
from contextlib import contextmanager, nullcontext

import pytest
import sqlalchemy

from xdcf.data.reading.formats.sql import database_url

URL_VARIABLE = "XDCF_TEST_POSTGRES"


def url():
    if URL_VARIABLE not in os.environ:
        pytest.skip(f"PostgreSQL is not tested: {URL_VARIABLE} names no server")
    return os.environ[URL_VARIABLE]


def execute(place, *statements):
    """As an administrator would, on PostgreSQL or on an SQLite file. Gives the last one's rows."""
    options = {"poolclass": sqlalchemy.NullPool, "isolation_level": "AUTOCOMMIT"}
    engine = sqlalchemy.create_engine(database_url(str(place), must_exist=False), **options)
    with engine.connect() as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


@contextmanager
def empty_schema():
    """The URL of a schema that is dropped afterwards. Its connections go by its name."""
    name = f"xdcf_{secrets.token_hex(6)}"
    execute(url(), f"create schema {name}")
    try:
        yield f"{url()}?options=-csearch_path={name}&application_name={name}"
    finally:
        ours = f"from pg_stat_activity where application_name = '{name}'"
        execute(url(), f"select pg_terminate_backend(pid) {ours}", f"drop schema {name} cascade")


def empty_store(database, folder):
    """A context that gives the place for a store, in "SQLite" or "PostgreSQL"."""
    return nullcontext(folder / "events.db") if database == "SQLite" else empty_schema()
