"""Queries over files, SQLite and PostgreSQL."""

import logging
import sys
import traceback
import uuid
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy

import xdcf
from tests import postgres
from tests.data import exports
from tests.data.exports import KEPT, LINES, VARIANTS
from xdcf import SQL
from xdcf.data.reading.formats import sql

ORDERS = pd.DataFrame({"order_id": LINES.order, "user": LINES.email, "created_at": LINES.time})
TABLES = {
    "orders": ORDERS.drop_duplicates(),
    "lines": pd.DataFrame({"order_id": LINES.order, "line": LINES.line, "sku": LINES.sku}),
    "products": VARIANTS[["sku", "name"]],
    "shopify": pd.DataFrame(exports.shopify_orders()),
}
JOIN = "select * from orders join lines using (order_id) order by order_id, line"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for name, rows in {"_BLOCK_ROWS": 75, "_FETCHED_ROWS": 30, "_LIVE_ROWS": 25}.items():
        monkeypatch.setattr(sql, name, rows)


def filled(url):
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    for name, table in TABLES.items():
        table.to_sql(name, engine, index=False)
    return engine


@pytest.fixture
def server():
    """The URL of a schema of the test's own."""
    url = sqlalchemy.make_url(postgres.url()).set(drivername="postgresql+psycopg")
    schema, engine = f"test_{uuid.uuid4().hex}", sqlalchemy.create_engine(url)
    with engine.begin() as connection:
        connection.exec_driver_sql(f"create schema {schema}")
    filled(own := url.update_query_dict({"options": f"-csearch_path={schema}"}))
    yield own.set(drivername="postgres").render_as_string(hide_password=False)
    with engine.begin() as connection:
        connection.exec_driver_sql(f"drop schema {schema} cascade")
    engine.dispose()


@pytest.fixture(params=["files", "sqlite", "postgresql"])
def query(request, write):
    if request.param == "files":
        for name, table in TABLES.items():
            write(table.to_csv(index=False), f"{name}.csv")
        tables = ", ".join(f"{name} as (from '{name}.csv')" for name in TABLES)
        return lambda text: SQL(f"with {tables} {text}")
    if request.param == "sqlite":
        filled("sqlite:///shop.db")
        return lambda text: SQL(text, Path("shop.db"))
    url = request.getfixturevalue("server")
    return lambda text: SQL(text, url)


def test_a_join_gives_the_events_of_the_joined_table(query):
    expected = xdcf.read_events(ORDERS.assign(sku=LINES.sku)).to_pandas()
    pd.testing.assert_frame_equal(xdcf.read_events(query(JOIN)).to_pandas(), expected)
    assert len(xdcf.read_events(query("select * from shopify"))) == len(KEPT)


def test_a_query_goes_wherever_a_table_does(query):
    early, products = query(f"{JOIN} limit 150"), query("select * from products")
    model = xdcf.Popular().fit([early], item_features=products).fold_in(query(JOIN))
    assert len(model.histories) == len(LINES)
    large = query("select sku from products where name like '% - L' and name <> ':name'")
    listed = model.recommend(history=query(f"{JOIN} limit 1"), deny=large, columns=["name"])
    assert set(listed.name.str[-1]) == {"S"}
    gone = query('select "user" from orders where order_id = 1000')
    assert len(model.forget(gone).index.users) == 29
    assert xdcf.combine({"a": early, "b": query(JOIN)}, shared="users").domains == ("a", "b")


def test_equal_rows_of_two_blocks_are_two_events(query):
    model = xdcf.Popular().fit(query(JOIN))
    again = query("""select 'z' as "user", 'J0S' as sku, '2025-09-01' as created_at from lines""")
    assert len(model.fold_in(again).histories) == 2 * len(LINES)


def test_a_query_with_no_rows_or_a_mistake(query):
    with pytest.raises(xdcf.DataError, match="no rows"):
        xdcf.read_events(query(f"{JOIN} limit 0"))
    with pytest.raises(xdcf.DataError, match=r"(?s)failed.*nothing_here"):
        xdcf.read_events(query("select nothing_here from orders"))


def test_a_query_that_dies_midway_gives_no_rows(query):
    overflow = "abs(case when order_id > 1080 then -9223372036854775807 - 1 else 0 end)"
    with pytest.raises(xdcf.DataError, match=r"(?is)failed.*(overflow|out of range)"):
        xdcf.read_events(query(f"select order_id, sku, {overflow} from lines"), invalid="drop")


@pytest.mark.parametrize(
    "change",
    [
        "delete from lines returning *",
        "select 1; commit; delete from lines",
        "with gone as (delete from lines returning *) select * from gone",
        "drop table lines",
    ],
)
def test_a_query_changes_nothing(query, change):
    with pytest.raises(xdcf.XdcfError):
        xdcf.read_events(query(change))
    assert len(xdcf.read_events(query(JOIN))) == len(LINES)


@pytest.mark.parametrize("text", ["install httpfs", "copy (select 1) to 'out.csv'"])
def test_duckdb_installs_and_writes_nothing(write, text):
    with pytest.raises(xdcf.SettingError, match="one select"):
        xdcf.read_events(SQL(text))
    assert not list(Path().iterdir())
    setting = "select 1 as user, current_setting('autoinstall_known_extensions')::text as item"
    assert xdcf.read_events(SQL(setting)).to_pandas()["item"].tolist() == ["false"]


def test_a_missing_sqlite_file_is_not_created(write):
    for database in ("shop.db", "sqlite:///shop.db"):
        with pytest.raises(xdcf.DataError, match="no such SQLite file"):
            xdcf.read_events(SQL(JOIN, database))
    assert not list(Path().iterdir())


def test_a_url_in_the_place_of_the_query_is_not_repeated():
    with pytest.raises(xdcf.SettingError, match=r"^SQL takes the query first[^@]*$"):
        SQL("postgresql://ann:secret@/shop")


def test_a_missing_extra_is_named(monkeypatch):
    for module, database in (("duckdb", None), ("psycopg", "postgresql:///shop")):
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(xdcf.MissingExtraError, match=r"\[sql\]"):
            xdcf.read_events(SQL(JOIN, database))


def test_the_transaction_is_read_only_and_a_lost_connection_is_an_error(server):
    setting = """select 1 as "user", current_setting('transaction_read_only') as item"""
    assert xdcf.read_events(SQL(setting, server)).to_pandas()["item"].tolist() == ["on"]
    dying = "case when order_id > 1080 then pg_terminate_backend(pg_backend_pid()) end"
    with pytest.raises(xdcf.DataError, match="nothing was read"):
        xdcf.read_events(SQL(f"select order_id, sku, {dying} from lines", server))


@pytest.mark.parametrize("columns", ["1 as uid, 2 as member_id, sku", "line"])
def test_a_refusal_that_is_kept_holds_no_lock(server, columns):
    with pytest.raises(xdcf.DataError, match="column") as kept:
        xdcf.read_events(SQL(f"select {columns} from lines", server))
    locks = "select count(*) from pg_locks where relation = 'lines'::regclass"
    events = xdcf.read_events(SQL(f"select 1 as uid, ({locks}) as item", server))
    assert events.to_pandas()["item"].tolist() == [0], kept


def test_postgresql_s_own_types(server):
    lines = """'[{"sku": "a", "quantity": 2}, {"sku": "b"}]'::jsonb as lines"""
    columns = f"'{uuid.UUID(int=7)}'::uuid as user_id, {lines}, 4.5::numeric as rating"
    time = "timestamptz '1970-01-01 02:00+01' as created_at"
    rows = xdcf.read_events(SQL(f"select {columns}, {time}", server), scale=(1, 5, 0.5)).to_pandas()
    assert rows.astype({"user": str}).to_numpy().tolist() == [
        [str(uuid.UUID(int=7)), item, 4.5, 3600, quantity]
        for item, quantity in [("a", 2), ("b", 1)]
    ]


def test_the_password_may_come_from_the_environment_and_is_not_kept(
    server, monkeypatch, write, caplog
):
    url = sqlalchemy.make_url(server)
    if not url.password:
        pytest.skip("the server asks for no password")
    monkeypatch.delenv("PGPASSWORD", raising=False)
    bare = url._replace(password=None).render_as_string()
    with pytest.raises(xdcf.DataError, match="password"):
        xdcf.read_events(SQL(JOIN, bare))
    monkeypatch.setenv("XDCF_DATABASE_PASSWORD", url.password)
    caplog.set_level(logging.DEBUG, "xdcf")
    for database in (bare, server):
        model = xdcf.Popular().fit(SQL(JOIN, database))
        model.save("m.xdcf")
        said = f"{model!r} {model.notes} {caplog.text}".encode() + Path("m.xdcf").read_bytes()
        assert url.password.encode() not in said


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://ann:{0}@/shop?host={1}",
        "postgresql://ann@/shop?host={1}&password={0}",
        "postgresql://ann:a@{0}@/shop?host={1}",
        "postgresql://ann:a@b/{0}@/shop?host={1}",
        "postgresql://ann:{0}/shop",
        "postgresql:/ann:{0}@/shop",
        "nothing://ann:{0}@/shop",
        "mysql+mariadbconnector://ann:{0}@/shop?unix_socket={1}",
        "host={1} password={0}",
    ],
)
def test_no_error_shows_the_password(form, tmp_path):
    """The only place that these URLs name is an empty folder, where no server has a socket."""
    secret = "open" + "sesame"
    source = SQL(JOIN, url := form.format(secret, tmp_path))
    for given in (source, url) if "://" in url else (source,):
        with pytest.raises(xdcf.XdcfError) as error:
            xdcf.read_events(given)
        assert secret not in "".join(traceback.format_exception(error.value)) + repr(source)
