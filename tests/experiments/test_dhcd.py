import gzip
import json

import numpy as np
import pytest

import xdcf
from tests.neural.corpus import reviews
from xdcf.cli import main
from xdcf.experiments import dhcd, reproduce


@pytest.fixture
def amazon_files(tmp_path):
    """Two categories in the publisher's form. u0 and u7 stand in only one."""
    frame = reviews(users=14)
    frame = frame[(frame.user != "u0") | (frame.domain == "books")]
    frame = frame.assign(unixReviewTime=np.random.default_rng(0).permutation(len(frame)) + 10**9)
    names = {"user": "reviewerID", "item": "asin", "rating": "overall", "review": "reviewText"}
    paths = [tmp_path / "reviews_Books_5.json.gz", tmp_path / "Digital_Music.json.gz"]
    for path, (_, part) in zip(paths, frame.groupby("domain"), strict=True):
        rows = part.drop(columns="domain").rename(columns=names).to_dict("records")
        path.write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    return paths


def test_amazon_files_give_every_table_and_a_second_run_fits_nothing(
    amazon_files, tmp_path, monkeypatch, capsys
):
    out = tmp_path / "out"
    tables = reproduce("dhcd", amazon_files, out, quick=True, show=len)
    assert tables["data"][["domain", "users"]].to_numpy().tolist() == [
        ["Books", 12],
        ["Digital_Music", 12],
    ]
    pooled = {"cdMF", "cdNCF", "CDL", "CFGCN", "CDN", "DHCD", "BayesCF"}
    assert (
        set(tables["amazon-cross-domain"].model) == set(tables["amazon-cold-start"].model) == pooled
    )
    assert set(tables["amazon-single-domain-2"].model) == pooled | {"MF", "NCF"}
    perplexity = tables["amazon-perplexity"].set_index("model")
    ratio = perplexity.perplexity["DHCD"] / perplexity.perplexity["WordLSTM"]
    assert perplexity.dhcd_ratio["WordLSTM"] == pytest.approx(ratio)
    assert {path.stem for path in out.glob("*.png")} == {"amazon-convergence", "amazon-weights"}

    both = xdcf.combine(
        dict(zip(["Books", "Digital_Music"], amazon_files, strict=True)), shared="users"
    )
    train, test = xdcf.split.last(both.take(~both.to_pandas().user.isin(["u0", "u7"]).to_numpy()))
    model = xdcf.DHCD(epochs=2, max_words=20).fit(train)
    assert perplexity.perplexity["DHCD"] == pytest.approx(model.perplexity(test, unknown="ignore"))
    rmse = tables["amazon-cross-domain"].set_index("model").rmse["DHCD"]
    assert rmse == pytest.approx(xdcf.evaluate(model, test, k=None)["rmse"])

    monkeypatch.setattr(xdcf.Model, "fit", None)
    again = reproduce("dhcd", amazon_files, out, quick=True, show=len)
    assert all(table.equals(again[name]) for name, table in tables.items())
    with pytest.raises(SystemExit, match="0"):
        main(["reproduce", "dhcd", "--quick", "-o", str(out), "--data", *map(str, amazon_files)])
    assert f"{rmse:.4f}" in capsys.readouterr().out


def test_cold_users_keep_five_training_ratings_and_the_same_test_rows():
    whole = dhcd.papers_split(xdcf.read(reviews()))
    cold = dhcd.cold_split(whole)
    assert set(np.bincount(cold.train.user)) == {5}
    assert not (cold.in_train & ~whole.in_train).any()
    np.testing.assert_array_equal(cold.in_test, whole.in_test)


def test_one_file_is_not_enough(amazon_files, tmp_path):
    with pytest.raises(xdcf.DataError, match="two or more Amazon review files"):
        reproduce("dhcd", amazon_files[:1], tmp_path / "out", quick=True)
