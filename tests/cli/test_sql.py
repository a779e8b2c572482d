"""--sql, --database, and a query in the place of a file."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

import xdcf
from tests.cli.shop import FRAME, table

ALL = "\"select * from 'ratings.csv' where rating >= 0\""


@pytest.mark.parametrize(
    "command",
    [
        "describe {}",
        "predict shop.xdcf {}",
        "compare {} -m Biases --folds 2 --jobs 1 --format json",
    ],
)
def test_a_query_stands_for_the_main_file(run, command):
    tables = [run(command.format(each)).out for each in ("ratings.csv", f"--sql {ALL}")]
    if "compare" in command:
        tables = [[row["rmse"] for row in json.loads(each)] for each in tables]
    assert tables[0] == tables[1]


@pytest.mark.parametrize("name", ["ann's.csv", "$HOME.csv"])
def test_an_error_s_query_works_as_a_shell_reads_it(run, name):
    Path(name).write_text("item,rating\na,1\nb,5\n")
    advice = run(f"describe {shlex.quote(name)}", 1).err.partition("--sql")[2]
    query = subprocess.check_output(["sh", "-c", f"printf %s {advice}"], text=True)
    assert table(run(f"describe --sql {shlex.quote(query)}")).ratings.tolist() == [2]


def test_a_file_may_be_named_like_a_query(run):
    FRAME.to_csv("from 2024.csv", index=False)
    assert run("describe 'from *.csv'").out == run("describe ratings.csv").out


def test_queries_for_domains_side_tables_updates_and_forgetting(run):
    FRAME.to_sql("ratings", "sqlite:///shop.db", index=False)
    Path("items.sql").write_text("select distinct item, 'Title ' || item as title from ratings;")
    domains = [
        f"--sql \"{x}=select * from ratings where domain='{x}'\"" for x in ("books", "music")
    ]
    database = "--database shop.db"
    run(f"fit {' '.join(domains)} --shared users -m Popular --item-features items.sql {database}")
    new = "--sql \"select 'new' as user, 'b1' as item, 5 as rating\""
    history = table(run(f"recommend model.xdcf {new} --columns title -k 1"))
    assert history[["user", "title"]].values.tolist() == [["new", f"Title {history['item'][0]}"]]
    run(f"update model.xdcf {new}")
    run(f"forget model.xdcf --sql \"select user from ratings where user <> 'u1'\" {database}")
    assert sorted(xdcf.load("model.xdcf").index.users.values()) == ["new", "u1"]


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("fit", 2, "give a file, or a query"),
        ("fit --sql 'delete from ratings'", 1, "takes a select"),
        ("fit ratings.csv --database shop.db", 1, "No table here is read with"),
        (f"similar shop.xdcf -i b1 --sql {ALL}", 1, "No table here is read with"),
        ("fit postgresql://ann:sesame@/shop", 2, "follow --database"),
        ("fit 'postgresql:///shop?password=sesame'", 1, "--sql QUERY --database URL"),
        ("similar shop.xdcf postgresql://ann:sesame@/shop -i b1", 2, "--database"),
    ],
)
def test_mistakes_are_named_and_show_no_password(run, command, status, cause):
    message = run(command, status).err
    assert cause in message
    assert "sesame" not in message
