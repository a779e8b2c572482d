import io
import json
import os
import stat
from itertools import permutations
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import xdcf
from tests.cli.shop import FRAME, table
from xdcf import output_files
from xdcf.cli import table_formats


def test_csv_carries_no_formula(run):
    users = ["=1+1", "@a", "-5", "+x,y", "a;=b"]
    pd.DataFrame({"user": users, "item": "b1"}).to_csv("pairs.csv", index=False)
    assert table(run("predict shop.xdcf pairs.csv")).user.tolist() == [
        "'=1+1",
        "'@a",
        "-5",
        "'+x,y",
        "a;=b",
    ]
    assert table(run("predict shop.xdcf pairs.csv --raw")).user.tolist() == users
    assert [
        r["user"] for r in json.loads(run("predict shop.xdcf pairs.csv --format json").out)
    ] == users


@pytest.mark.parametrize("form", ["json", "jsonl"])
def test_json_has_text_for_integers_that_a_double_would_round(run, form):
    ids = [7, 2**53 - 1, 2**53 + 1, -(2**62) - 1]
    sent = [7, 2**53 - 1, "9007199254740993", "-4611686018427387905"]
    rows = pd.DataFrame({"user": ids, "item": ids, "rating": [1, 2, 4, 5]})
    catalogue = pd.DataFrame({"item": ids, "code": ids})
    xdcf.Biases().fit(rows, item_features=catalogue).save("shop.xdcf")
    run(f"recommend shop.xdcf --columns code -o lists.{form}")
    text = Path(f"lists.{form}").read_text()
    lists = json.loads(text) if form == "json" else list(map(json.loads, text.splitlines()))
    assert {(x["user"], x["item"]) for x in lists} == set(permutations(sent, 2))
    assert all(x["code"] == x["item"] for x in lists)
    again = table(run(f"predict shop.xdcf lists.{form}"))
    assert again.prediction.astype(float).tolist() == pytest.approx([x["rating"] for x in lists])

    nested = io.BytesIO()
    getattr(table_formats, f"write_{form}")([pa.table({"parts": [[*ids, None]]})], nested)
    assert json.loads(nested.getvalue().strip(b"[]\n")) == {"parts": [*sent, None]}


@pytest.mark.parametrize(
    "command",
    [
        "fit ratings.csv -m Biases -o ./ratings.csv",
        "fit a=rat*.csv -m Biases -o link.csv",
        "describe ratings.csv --html ratings.csv",
        "predict shop.xdcf ratings.csv -o link.csv",
        "recommend shop.xdcf -o shop.xdcf --format csv",
    ],
)
def test_an_output_never_replaces_an_input(run, command):
    os.symlink("ratings.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "also an input" in run(command, 1).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("form", ["csv", "json", "jsonl", "parquet", "text"])
def test_results_replace_results_and_never_ratings(run, form):
    FRAME[:5].to_csv("test.csv", index=False)
    Path("one.txt").write_text("b1\n")
    commands = [
        "recommend shop.xdcf -k 1",
        "predict shop.xdcf test.csv --proba",
        "evaluate shop.xdcf test.csv",
        "describe ratings.csv",
        "describe ratings.csv --domain-column none --rating-column none",
        "compare ratings.csv -m Biases --folds 2 --jobs 1",
        "tune ratings.csv -m MF --trials 1 --metric ndcg@5 --jobs 1",
        "recommend shop.xdcf -u u1 --allow one.txt --deny one.txt",
        "recommend shop.xdcf -u u1",
    ]
    for command in commands:
        run(f"{command} -o out --format {form}")

    data = FRAME.assign(rank=1, score=2, prediction=3)
    writers = {
        "parquet": data.to_parquet,
        "json": lambda path: data.to_json(path, orient="records"),
    }
    writers.get(form, data.to_csv)("out")
    before = Path("out").read_bytes()
    assert "--force" in run(f"{commands[0]} -o out --format {form}", 1).err
    assert Path("out").read_bytes() == before
    run(f"{commands[0]} -o out --format {form} --force")
    assert Path("out").read_bytes() != before


@pytest.mark.parametrize(
    "command",
    [
        "fit ratings.csv -m Biases -o other.csv",
        "fit ratings.csv -m Biases -o lists.csv",
        "fit ratings.csv -m Biases -o page.html",
        "tune ratings.csv -m MF --save other.csv",
        "describe ratings.csv --html index.html",
        "describe ratings.csv --html shop.xdcf",
        "describe ratings.csv -o shop.xdcf --format csv",
    ],
)
def test_an_output_never_replaces_another_kind_of_file(run, command):
    FRAME.to_csv("other.csv")
    run("recommend shop.xdcf -u u1 -o lists.csv")
    Path("page.html").write_text("<!doctype html>\n<style>\n.xdcf {}</style>")
    Path("index.html").write_text("<!doctype html><h1>Our shop</h1>")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "already holds" in run(command, 1).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_empty_file_and_one_of_the_same_kind_are_replaced(run):
    Path("damaged.xdcf").write_bytes(b"\xff" * 99)
    Path("empty.bin").touch()
    for name in ("damaged.xdcf", "empty.bin", "empty.bin"):
        run(f"fit ratings.csv -m Popular -o {name}")
        assert isinstance(xdcf.load(name), xdcf.Popular)
    for _ in range(2):
        run("describe ratings.csv --html page.html")


def test_a_replaced_file_keeps_its_owner_group_and_mode(run):
    run("recommend shop.xdcf -u u1 -o lists.csv")
    owner = (
        (4321, 1234) if os.geteuid() == 0 else (os.geteuid(), [os.getegid(), *os.getgroups()][-1])
    )
    os.chown("lists.csv", *owner)
    os.chmod("lists.csv", 0o640)
    run("recommend shop.xdcf -u u2 -o lists.csv")
    found = os.stat("lists.csv")
    assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (*owner, 0o640)


@pytest.mark.parametrize("step", ["stat", "touch"])
def test_permission_denied_is_reported_as_such(tmp_path, monkeypatch, step):
    def deny(*_, **__):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:  # root may write anywhere, so the system is played
        patch.setattr(Path, step, deny)
        with (
            pytest.raises(xdcf.SettingError, match=r"lists\.csv: Permission denied"),
            output_files.replacing(tmp_path / "lists.csv", "results"),
        ):
            pass
