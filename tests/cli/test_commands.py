import json
import os
import subprocess
import sys
from functools import partialmethod
from pathlib import Path

import pandas as pd
import pytest

import xdcf
from tests.cli.shop import FRAME, table
from tests.simulate import simulate, split


def test_describe_prints_csv_in_a_pipe_and_text_for_a_person(run):
    captured = run("describe ratings.csv")
    assert table(captured).ratings.tolist() == FRAME.groupby("domain").size().tolist()
    assert "Users are shared" in captured.err
    assert "Ratings at each level" in run("describe ratings.csv --format text").out


def test_fit_from_named_files_equals_the_api(run):
    for name, part in FRAME.groupby("domain"):
        part.drop(columns="domain").to_csv(f"{name}.csv", index=False)
    run("fit books=books.csv music=music.csv --shared users -m cfmpm:epochs=3 --seed 4 -o m.xdcf")
    expected = xdcf.CFMPM(epochs=3, seed=4).fit(FRAME).predict(FRAME)
    found = table(run("predict m.xdcf ratings.csv --proba"))
    assert found.prediction.tolist() == pytest.approx(expected.tolist())
    assert found.filter(like="p_").sum(axis=1).tolist() == pytest.approx([1] * len(FRAME))
    assert "--shared users" in run("fit a=books.csv b=music.csv -m Biases -o m.xdcf", 1).err


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "parquet"])
def test_lists_are_written_in_chunks(run, monkeypatch, suffix):
    monkeypatch.setattr(xdcf.Query, "chunks", partialmethod(xdcf.Query.chunks, 70))
    run(f"recommend shop.xdcf -k 3 -o lists.{suffix}")
    if "json" in suffix:
        found = pd.read_json(f"lists.{suffix}", lines=suffix == "jsonl")
    else:
        found = getattr(pd, f"read_{suffix}")(f"lists.{suffix}")
    pd.testing.assert_frame_equal(found, xdcf.load("shop.xdcf").recommend(k=3), check_dtype=False)


def test_recommend_filters_and_unknown_users(run):
    Path("allow.txt").write_text("m1\nm2\n")
    captured = run("recommend shop.xdcf -u u1 -u nobody --allow allow.txt --include-seen")
    assert sorted(table(captured)["item"]) == ["m1", "m1", "m2", "m2"]
    assert captured.err.count("Warning") == 1


def test_every_user_of_domains_that_share_nothing(run):
    run("fit ratings.csv --shared none -m Biases -o m.xdcf")
    assert len(table(run("recommend m.xdcf -k 1"))) == len(FRAME.groupby(["user", "domain"]))


def test_evaluate(run):
    train, test = split(FRAME)
    model = xdcf.Biases().fit(train)
    model.save("shop.xdcf")
    pd.concat([test, test[:9].assign(user="u1", rating=0)]).to_csv("test.csv", index=False)
    found = table(run("evaluate shop.xdcf test.csv --missing 0"))
    assert dict(found.values) == pytest.approx(dict(xdcf.evaluate(model, test)))
    train.to_csv("train.csv", index=False)
    captured = run("evaluate shop.xdcf train.csv --format json")
    assert {"metric": "ndcg@10", "value": None} in json.loads(captured.out)
    assert "Warning" in captured.err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("describe absent.csv", "no such file"),
        ("describe ratings.csv --scale 1,4", "--missing 5"),
        ("describe ratings.csv --scale low", "takes numbers"),
        ("describe ratings.csv --user-column who", "no column 'who' for --user-column"),
        ("fit ratings.csv -m Nope -o m.xdcf", "no model 'Nope'"),
        ("fit ratings.csv -m Biases --set depth=3 -o m.xdcf", "no setting 'depth'"),
        ("fit ratings.csv -m Biases -o absent/m.xdcf", "no folder"),
        ("predict ratings.csv ratings.csv", "not an xdcf model"),
        ("recommend shop.xdcf -o lists.doc", "format 'doc'"),
        ("recommend shop.xdcf --deny absent.txt", "absent.txt"),
        ("recommend shop.xdcf -k 0 -o old.csv", "k must be"),
        ("generate shop.xdcf ratings.csv", "no model of text"),
    ],
)
def test_bad_input_gives_its_cause_and_leaves_files_alone(run, command, cause):
    earlier = "user,item,rank,score\n"
    Path("old.csv").write_text(earlier)
    captured = run(command, 1)
    assert cause in captured.err
    assert (captured.out, Path("old.csv").read_text(), len(os.listdir())) == ("", earlier, 3)


def test_generate(run):
    simulate(reviews=True).to_csv("reviews.csv", index=False)
    run("fit reviews.csv -m DHCD:epochs=1 -o text.xdcf")
    expected = xdcf.load("text.xdcf").generate("reviews.csv")
    assert table(run("generate text.xdcf reviews.csv")).generated_review.tolist() == list(expected)


def test_doctor(run):
    assert "test fit         works" in run("doctor").out


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "xdcf", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "xdcf fit ratings.csv -o shop.xdcf" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "scipy", "torch", "matplotlib"}


def test_standard_input_and_a_closed_pipe(run):
    pairs = pd.concat([FRAME] * 10).to_csv(index=False).encode()
    command = f"'{sys.executable}' -m xdcf predict shop.xdcf - | head -n 1"
    done = subprocess.run(command, shell=True, input=pairs, capture_output=True)
    assert (done.stdout, done.stderr) == (b"user,item,domain,prediction\n", b"")


def test_compare_transfer_and_tune(run):
    found = table(run("compare ratings.csv -m Biases -m Popular --folds 2 --jobs 1"))
    expected = xdcf.compare([xdcf.Biases(), xdcf.Popular()], FRAME, folds=2, jobs=1).table
    assert found.rmse.tolist() == pytest.approx(expected.rmse.tolist())
    captured = run("transfer ratings.csv --target music -m Biases --folds 2 --jobs 1 --html t.html")
    assert f"Verdict: {table(captured).verdict[0]}" in Path("t.html").read_text("utf-8")
    assert len(table(run("tune ratings.csv -m MF --trials 2 --jobs 1 -o best.xdcf"))) == 2
    assert isinstance(xdcf.load("best.xdcf"), xdcf.MF)


def test_history_features_and_similar_items(run):
    history = pd.DataFrame({"user": "zoe", "item": ["b1", "b2"], "rating": [5, 1]})
    history.to_csv("zoe.csv", index=False)
    Path("items.csv").write_text("item,domain,year\nb1,books,1990\nb2,books,2001\nnew,books,2002\n")
    run("fit ratings.csv --set sweeps=10 --threads 1 --item-features items.csv -o m.xdcf")
    model = xdcf.load("m.xdcf")
    assert "new" in model.recommend("u1", k=100)["item"].tolist()
    found = table(run("recommend m.xdcf -u zoe --history zoe.csv"))
    assert found["item"].tolist() == model.recommend("zoe", history=history)["item"].tolist()
    found = table(run("predict m.xdcf zoe.csv --history zoe.csv --proba")).prediction
    assert found.tolist() == pytest.approx(model.predict(history, history=history).tolist())
    pd.testing.assert_frame_equal(
        table(run("similar m.xdcf -i b1")), model.similar_items("b1"), check_dtype=False
    )


def test_like_and_unknown_ids_reach_the_library(run):
    expected = xdcf.load("shop.xdcf").recommend("u1", like=5).score.tolist()
    assert table(run("recommend shop.xdcf -u u1 --like 5")).score.tolist() == pytest.approx(
        expected
    )
    FRAME.assign(user="stranger", rating=4).to_csv("test.csv", index=False)
    messages = run("evaluate shop.xdcf test.csv --like 5").err
    assert "1 unknown user" in messages
    assert "No test rating is a like" in messages
