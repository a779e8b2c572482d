"""The protocol, on simulated ratings written in the publishers' formats."""

import csv

import numpy as np
import pandas as pd
import pytest

from tests.simulate import simulate
from xdcf.experiments import reproduce, tlmpm
from xdcf.experiments.study import Study


def numbered(*shape, **options):
    frame = simulate(*shape, **options)
    return frame.assign(user=frame.user.str[1:], item=frame.item.str[1:]).astype(int) + 1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    tabs = {"sep": "\t", "header": False, "index": False}
    votes = numbered(60, 40, levels=6, seed=1).eval("rating = (rating - 2) / 5")
    votes.assign(weight=1.0, modified="8/27/96 15:03:48").to_csv(folder / "Vote.txt", **tabs)
    (folder / "ml-100k").mkdir()
    films = numbered(560, 40, 0.45).eval("rating = rating - 1").assign(timestamp=880_000_000)
    films.to_csv(folder / "ml-100k" / "u.data", **tabs)
    books = numbered(560, 45, 0.45, levels=11, seed=2).eval("rating = rating - 2")
    books["item"] = books.item.astype(str).str.zfill(10).replace("0000000001", "Ô½crosoft")
    books.columns = ["User-ID", "ISBN", "Book-Rating"]
    options = {"sep": ";", "quoting": csv.QUOTE_ALL, "encoding": "latin-1", "index": False}
    books.to_csv(folder / "BX-Book-Ratings.csv", **options)
    return folder


def test_the_publishers_scales_become_five_stars_without_the_zeros(folder):
    study = Study([folder], folder / "unused")
    scores = pd.read_table(folder / "Vote.txt", header=None)[2]
    np.testing.assert_allclose(tlmpm.eachmovie(study).rating, 5 * scores[scores > 0])
    marks = pd.read_csv(folder / "BX-Book-Ratings.csv", sep=";", encoding="latin-1")["Book-Rating"]
    np.testing.assert_array_equal(tlmpm.book_crossing(study).rating, (marks[marks > 0] + 1) // 2)


def test_given_n_follows_section_3_3(folder):
    ratings = tlmpm.movielens(Study([folder], folder / "unused"))
    subset, aside = tlmpm.subsets(ratings, at_random=True)
    assert not set(subset.to_pandas().user) & set(aside.to_pandas().user)
    train, test = (part.to_pandas() for part in tlmpm.given_split(subset, 100, 5, run=3))
    assert (test.user.nunique(), train.user.nunique()) == (200, 300)
    assert (train.user.value_counts()[test.user] == 5).all()
    larger = tlmpm.given_split(subset, 300, 5, run=3)
    assert larger.test.to_pandas().equals(test)
    assert (larger.in_train ^ larger.in_test).all()


def test_the_histogram_control_reproduces_the_shares_of_the_levels():
    frame = simulate()
    odds = np.exp(-tlmpm.OwnHistogram.as_published().fit(frame).thresholds.cumsum())
    shares = frame.rating.value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(odds / odds.sum(), shares, atol=0.002)


def test_a_quick_run_writes_every_table_and_plot(folder, tmp_path):
    shown = []
    tables = reproduce("tlmpm", folder, tmp_path, quick=True, jobs=1, show=shown.append)
    for name in ["table-1-ml", "table-1-bx", "given-n-ml", "given-n-bx", "dimensions"]:
        table = pd.read_csv(tmp_path / f"{name}.csv")
        assert table.mae.between(0.3, 1.2).all()
        assert "BayesCF" in set(table.model) or name == "dimensions"
        np.testing.assert_allclose(table.mae, tables[name].mae)
    gaps = tables["given-n-ml-against-tlmpm"].set_index("model").difference
    overall = tables["given-n-ml-overall"].set_index("model").mae
    np.testing.assert_allclose(gaps, overall[gaps.index] - overall["TLMPM"])
    assert {path.stem for path in tmp_path.glob("*.png")} == {"levels", "dimensions", "given-n"}
    assert (tmp_path / "results.txt").read_text(encoding="utf-8").startswith(shown[0])
