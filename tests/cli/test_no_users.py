"""Every command on a cluster's model that holds no users: a right answer or a clear error."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import xdcf
from tests.cli.shop import NO_USERS, table

MODEL = xdcf.load(NO_USERS)
FIRST, SECOND, THIRD = MODEL.recommend("stranger", 3, unknown="ignore")["item"]
HISTORY = pd.DataFrame({"user": "zoe", "item": [FIRST, SECOND]})


@pytest.fixture
def run(run):
    shutil.copy(NO_USERS, "shop.xdcf")
    HISTORY.to_csv("zoe.csv", index=False)
    return run


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("--user ann", {"users": "ann", "unknown": "ignore"}),
        ("--history zoe.csv --reasons", {"history": HISTORY, "reasons": True}),
        (f"--clicked {FIRST} --deny zoe.csv", {"history": [FIRST], "deny": HISTORY}),
    ],
)
@pytest.mark.filterwarnings("ignore::xdcf.XdcfWarning")
def test_strangers_and_histories_get_pythons_lists(run, options, keywords):
    found, expected = table(run(f"recommend shop.xdcf {options}")), MODEL.recommend(**keywords)
    assert found["item"].astype(str).tolist() == expected["item"].astype(str).tolist() != []


def test_similar_items_scores_and_forgetting(run):
    expected = MODEL.similar_items(FIRST).score.tolist()
    assert table(run(f"similar shop.xdcf -i {FIRST}")).score.tolist() == pytest.approx(expected)
    scores = dict(table(run("evaluate shop.xdcf zoe.csv -k 2")).values)
    assert scores["recall@2"] == pytest.approx(1)
    assert "Forgot 0 users" in run("forget shop.xdcf zoe").err
    assert table(run("recommend shop.xdcf -u ann -k 3"))["item"].astype(str).tolist() == [
        str(item) for item in (FIRST, SECOND, THIRD)
    ]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("recommend shop.xdcf", "--history"),
        ("predict shop.xdcf zoe.csv", "predicts no ratings"),
        ("generate shop.xdcf zoe.csv", "no model of text"),
        ("update shop.xdcf zoe.csv", "Fit it again"),
    ],
)
def test_what_needs_the_users_is_refused_with_its_cause(run, command, cause):
    assert cause in run(command, 1).err
    assert Path("shop.xdcf").read_bytes() == NO_USERS.read_bytes()
