"""Ten million rows from PostgreSQL to ``Events``, beside ``pandas.read_sql`` to a DataFrame."""

import multiprocessing
import time

import pandas as pd
import pytest
import sqlalchemy

import xdcf
from bench.memory import resident
from tests import postgres

ROWS, TABLE = 10_000_000, "xdcf_bench_orders"
QUERY = f"select * from {TABLE}"

pytestmark = pytest.mark.table("Reading 10 million rows from PostgreSQL")


@pytest.fixture(scope="module")
def url():
    url = sqlalchemy.make_url(postgres.url()).set(drivername="postgresql+psycopg")
    engine = sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"""
            create unlogged table {TABLE} as select
                (random() * 500000)::int as customer_id,
                'SKU' || (random() ^ 2 * 50000)::int as sku,
                timestamptz '2025-01-01' + line * interval '3 seconds' as created_at,
                1 + (random() * 2)::int as quantity
            from generate_series(1, {ROWS}) line""")
        connection.exec_driver_sql(f"vacuum analyze {TABLE}")
        yield url.render_as_string(hide_password=False)
        connection.exec_driver_sql(f"drop table {TABLE}")


def with_xdcf(url):
    return xdcf.read_events(xdcf.SQL(QUERY, url))


def with_pandas(url):
    return pd.read_sql(QUERY, url)


def with_pandas_in_chunks(url):
    with sqlalchemy.create_engine(url).connect().execution_options(stream_results=True) as streamed:
        return pd.concat(pd.read_sql(QUERY, streamed, chunksize=100_000))


def measured(read, url):
    start = time.perf_counter()
    return len(read(url)), time.perf_counter() - start, resident("VmHWM")


@pytest.mark.parametrize(
    ("library", "read"),
    [("xdcf", with_xdcf), ("pandas", with_pandas), ("pandas, streamed", with_pandas_in_chunks)],
)
def test_postgresql(note, url, library, read):
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        rows, seconds, peak = fresh.apply(measured, (read, url))
    assert rows == ROWS
    note(task="orders", library=library, seconds=seconds, **{"peak MB": f"{peak / 1e6:,.0f}"})
