"""Calls at the edges of the contract: empty tables, mixed scales, IDs that do not match."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import xdcf
from tests.simulate import simulate, split

ONE = simulate(30, 20)
# Books are rated from 1 to 5 and music from 1 to 10, and their items have the same IDs.
MIXED = pd.concat(
    [
        simulate(30, 20).assign(domain="books"),
        simulate(30, 20, seed=1, levels=10).assign(domain="music"),
    ],
    ignore_index=True,
)
TRAIN, TEST = split(MIXED)
MUSIC = TEST[TEST.domain == "music"]
ZOE = pd.DataFrame({"user": "zoe", "item": ["i1", "i2", "i3"], "rating": [5, 1, 4]})


@pytest.fixture(scope="module")
def one():
    return xdcf.CFMPM().fit(ONE)


@pytest.fixture(scope="module")
def mixed():
    return xdcf.CFMPM().fit(TRAIN)


def test_an_empty_history_leaves_a_new_user_at_the_prior(one):
    assert one.predict(ZOE, history=ZOE.head(0), unknown="ignore").equals(
        one.predict(ZOE, unknown="ignore")
    )
    listed = one.recommend("zoe", history=ZOE.head(0), unknown="ignore")
    assert listed.equals(one.recommend("zoe", unknown="ignore"))


def test_new_ratings_may_pass_the_ends_that_a_continuous_scale_took_from_training():
    smooth = ONE.assign(rating=ONE.rating + np.random.default_rng(0).uniform(-0.5, 0.5, len(ONE)))
    model, top = xdcf.CFMPM().fit(smooth), smooth.rating.max()
    beyond = ONE.head(5).assign(user="new", rating=top + 0.1)
    assert xdcf.evaluate(model, beyond)["mae"] == pytest.approx(
        (top + 0.1 - model.predict(beyond, unknown="ignore")).mean()
    )
    np.testing.assert_allclose(
        model.predict(ZOE, history=ZOE.assign(rating=top + 0.1)),
        model.predict(ZOE, history=ZOE.assign(rating=top)),
        atol=1e-4,
    )
    with pytest.raises(xdcf.DataError, match="off the model's scale"):
        xdcf.evaluate(model, beyond.assign(rating=55))


def test_an_ambiguous_id_is_told_the_cure_that_its_call_has(mixed):
    with pytest.raises(xdcf.DataError, match=r"rows\)\. Add a domain column\.$"):
        mixed.recommend("zoe", domain="music", history=ZOE)
    with pytest.raises(xdcf.DataError, match="Pass item_domain="):
        mixed.similar_items("i1", domain="music")


def test_evaluate_places_rows_in_the_domain_given(mixed):
    rows = pd.concat([MUSIC, MUSIC.head(1).assign(item="new", rating=10)])
    found = xdcf.evaluate(mixed, rows.drop(columns="domain"), domain="music")
    assert found.equals(xdcf.evaluate(mixed, rows))


def test_like_need_only_fit_the_scale_of_the_domain_listed(mixed):
    found = xdcf.score_lists(mixed, TEST, domain="music", like=8)
    assert found.equals(xdcf.score_lists(mixed, MUSIC, like=8))


def test_evaluate_says_why_it_has_no_list_metrics(one):
    with pytest.warns(xdcf.XdcfWarning, match="No test rating is a like"):
        found = xdcf.evaluate(one, ONE[ONE.rating < 4])
    assert found.filter(like="@").isna().all()
    assert found["rmse"] > 0


def test_an_unknown_item_in_history_needs_no_domain_whatever_its_scale():
    model = xdcf.CFMPM().fit(TRAIN.assign(item=TRAIN.domain + TRAIN.item))
    known = ZOE.assign(item="books" + ZOE.item)
    history = pd.concat([known, ZOE.head(1).assign(item="new", rating=10)])
    assert model.predict(known, history=history, unknown="ignore").equals(
        model.predict(known, history=known)
    )


@pytest.mark.parametrize("shared", ["items", "none"])
def test_history_needs_no_domain_column_where_a_user_has_one_domain(shared):
    model, placed = xdcf.CFMPM().fit(xdcf.read(TRAIN, shared=shared)), ZOE.assign(domain="music")
    for domain in ("books", "music"):
        listed = model.recommend("zoe", domain=domain, history=ZOE)
        assert listed.equals(
            model.recommend("zoe", domain=domain, history=ZOE.assign(domain=domain))
        )
    if shared == "items":
        assert model.predict(ZOE, history=placed).equals(model.predict(placed, history=placed))


def test_the_score_orders_a_list_across_scales(mixed):
    listed = mixed.recommend("u1", k=30, by="rating")
    assert listed.domain.nunique() == 2
    assert listed.score.is_monotonic_decreasing


def test_a_filter_that_matches_nothing_draws_a_warning(one):
    with pytest.warns(xdcf.XdcfWarning, match="none of the 2 items in deny="):
        one.recommend("u1", deny=["item,title", "i1,Emma"])
    assert "i1" not in set(one.recommend("u1", k=99, deny=["i1", "new"], exclude_seen=False).item)


def test_features_must_describe_something_that_is_rated():
    features = pd.DataFrame({"item": range(20), "year": range(20)})
    with pytest.raises(xdcf.DataError, match="describes no item that has a rating"):
        xdcf.BayesCF(sweeps=8).fit(ONE, item_features=features)


def test_an_item_with_no_audience_and_no_description_has_no_similar_items():
    features = pd.DataFrame(
        {"item": [f"i{code}" for code in range(21)], "year": [*range(20), None]}
    )
    model = xdcf.BayesCF(sweeps=8).fit(ONE, item_features=features)
    assert set(model.similar_items(["i1", "i20"]).item) == {"i1"}


@pytest.mark.parametrize("form", [pd.DataFrame, pa.table, np.array, xdcf.read])
def test_a_table_is_no_list_of_users(one, form):
    with pytest.raises(xdcf.DataError, match="Pick the column"):
        one.recommend(form(ONE))


def test_a_domain_from_a_float_column_is_found_by_its_value():
    frame = TRAIN.assign(domain=1.0 + (TRAIN.domain == "music"))
    listed = xdcf.Biases().fit(frame).recommend("u1", domain=frame.domain.max(), by="rating")
    assert set(listed.domain) == {"2"}
