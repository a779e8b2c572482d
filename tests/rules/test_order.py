"""Boosts, pins, pages and diversity, on fitted models."""

import copy

import numpy as np
import pandas as pd
import pytest

import xdcf
from tests.contract.shop import CATALOGUE, ORDERS, shop_model
from tests.ranking.planted import clubs
from tests.rules.shop import PRODUCTS, USERS, lists, model

EVERY_RULE = {
    "where": {"price": {"max": 80}},
    "boost": "margin",
    "pin": {8: 2, 20: 57},
    "diversity": 0.3,
    "max_per": {"title": 3},
}
MARGIN = PRODUCTS.set_index("item").margin


def test_a_boost_by_margin_ranks_by_expected_profit_and_keeps_the_scores():
    whole = model().recommend(USERS, len(PRODUCTS))
    whole["profit"] = whole.score * whole.item.map(MARGIN)
    expected = whole.sort_values("profit", ascending=False).groupby("user").head(10)
    found = model().recommend(USERS, boost="margin").merge(whole, on=["user", "item"])
    assert found.profit.sum() > 0.99 * expected.profit.sum()
    assert found.groupby("user").profit.is_monotonic_decreasing.all()
    np.testing.assert_allclose(found.score_x, found.score_y, rtol=1e-4)


def test_a_strong_boost_brings_items_that_were_no_candidates():
    last = model().recommend(0, len(PRODUCTS)).item.iloc[-200]
    stocked = model().with_catalogue({"item": [last], "factor": [1e7], "label": ["x"]})
    for boost in [
        "factor",
        {"label": {"x": 1e7}},
        [{"label": {"x": 1e3}}, {"factor": {"1e7": 1e4}}],
    ]:
        assert lists(stocked.recommend(0, 3, boost=boost))[0] == [
            last,
            *model().recommend(0, 2).item,
        ]


def test_the_factors_of_an_item_s_tags_multiply():
    query = model().query(0, boost={"tags": {"new": 2, "adult": 3, "gift": 0.5}})
    factors = pd.Series(query.boosts, model().index.items.values())[[0, 1, 2, 3]]
    np.testing.assert_allclose(factors / factors[3], [2, 3, 3, 1], rtol=1e-6)


@pytest.mark.parametrize("name", ["Ranker", "BayesCF", "Popular"])
def test_every_kind_of_ranking_obeys_boosts_and_pins(name):
    fitted = shop_model(name)
    calls = [
        lambda **rules: fitted.recommend(0, 70, **rules).item,
        lambda **rules: fitted.rerank(0, range(40), **rules).item,
    ]
    calls += [lambda **rules: fitted.recommend(0, 70, by="rating", **rules).item] * (
        name != "Ranker"
    )
    calls += [lambda **rules: fitted.similar_items(0, 70, **rules).similar_item] * (
        name != "Popular"
    )
    for call in calls:
        plain = call().tolist()
        *others, last = plain
        assert call(pin={last: 2}).tolist() == [others[0], last, *others[1:]]
        assert call(pin={plain[0]: 500}).tolist() == [*plain[1:], plain[0]]
        boosted = call(boost={"series": {2: 1e6}})[:2]
        assert boosted.tolist() == [x for x in plain if x % 5 == 2][:2]


def test_filters_win_over_pins():
    seen = int(model().seen.rows(model().query(0).users).columns[0])
    seen = model().index.items.values()[seen]
    plain = lists(model().recommend(0, deny=[8], where={"price": {"max": 90}}))
    for item in (8, 3, 95, seen):  # denied, a draft, too dear, and bought
        assert (
            lists(model().recommend(0, pin={item: 1}, deny=[8], where={"price": {"max": 90}}))
            == plain
        )
    found = model().recommend([0, 1], 3, pin={8: 2}, deny={"user": [1], "item": [8]}, reasons=True)
    assert found[found.reason == "pinned"][["user", "item", "rank"]].to_numpy().tolist() == [
        [0, 8, 2]
    ]
    assert 8 not in model().recommend(0, basket=[8], pin={8: 1}).item.tolist()


def test_a_pin_counts_toward_a_cap():
    found = model().recommend(0, 7, pin={8: 30}, max_per={"brand": 1}, columns="brand")
    assert found.brand.notna().any()
    assert "Brand 1" not in found.brand.tolist()


@pytest.mark.parametrize("option", [{"pin": {9999: 1}}, {"allow": [1, 9999]}])
def test_an_unknown_item_is_reported(option):
    with pytest.warns(xdcf.XdcfWarning, match="1 unknown (pinned|allowed) item, '9999'"):
        assert len(model().recommend(0, **option))
    with pytest.raises(xdcf.UnknownIdError, match="9999"):
        model().similar_items(0, unknown="raise", **option)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pin": {1: 0}}, r"pin\[1\] must be"),
        ({"pin": {1: 2, 2: 2}}, "same rank"),
        ({"pin": [1]}, "pin takes"),
        ({"boost": "brand"}, "'brand' holds text"),
        ({"boost": {"brand": 2}}, r"boost\['brand'\] takes a dict"),
        ({"boost": {"brand": {"a": -1}}}, r"boost\['brand'\]\['a'\] must be"),
        ({"boost": {"price": {"a": 2}}}, "'price' holds numbers"),
        ({"boost": "cost"}, "no column 'cost'"),
        ({"offset": -1}, "offset must be"),
        ({"diversity": 1.5}, "diversity must be a number from 0 to 1"),
        ({"available_only": "no"}, "available_only must be"),
    ],
)
def test_a_wrong_rule_is_named(options, message):
    with pytest.raises(xdcf.XdcfError, match=message):
        model().recommend(0, **options)


@pytest.mark.parametrize(
    "rules", [{}, {"exclude_seen": False}, {"max_per": {"brand": 9}}, EVERY_RULE]
)
@pytest.mark.parametrize("size", [7, 60])
def test_pages_make_up_the_whole_list(rules, size):
    whole = model().recommend(USERS, 400 // size * size, **rules)
    offsets = range(0, 400 - size + 1, size)
    pages = pd.concat(model().recommend(USERS, size, offset=x, **rules) for x in offsets)
    pages = pages.sort_values(["user", "rank"], ignore_index=True)
    pd.testing.assert_frame_equal(pages, whole)
    assert not whole.duplicated(["user", "item"]).any()
    assert rules or whole.groupby("user").score.is_monotonic_decreasing.all()


@pytest.mark.parametrize("rules", [{}, EVERY_RULE])
def test_pages_of_similar_items_and_past_the_end(rules):
    whole = model().similar_items(0, 120, **rules)
    pages = [model().similar_items(0, 30, offset=x, **rules) for x in range(0, 120, 30)]
    pd.testing.assert_frame_equal(pd.concat(pages, ignore_index=True), whole)
    assert model().recommend(0, offset=5000, **rules).empty


def test_pages_of_a_rating_model():
    fitted = xdcf.Biases().fit(clubs(items=600).assign(rating=lambda x: x.item * 7 % 5 + 1))
    pages = pd.concat(fitted.recommend(0, 20, offset=x) for x in range(0, 120, 20))
    pd.testing.assert_frame_equal(pages.reset_index(drop=True), fitted.recommend(0, 120))


def test_a_user_s_list_ignores_the_others_and_the_threads():
    together = model().recommend(**EVERY_RULE, k=30)
    alone = copy.copy(model()).set_params(threads=1)
    assert lists(alone.recommend(7, 30, **EVERY_RULE))[7] == lists(together)[7]


@pytest.mark.parametrize("catalogue", [None, CATALOGUE])
def test_diversity_spreads_a_list_over_the_clubs(catalogue):
    fitted = shop_model("Ranker") if catalogue is not None else xdcf.Ranker().fit(ORDERS)
    found = [fitted.recommend(k=6, diversity=x) for x in (0, 0.3, 0.7, 1)]
    own_shares = [(x.item % 3 == x.user % 3).mean() for x in found]
    assert own_shares == sorted(own_shares, reverse=True)
    assert own_shares[0] > 0.9 > 0.6 > own_shares[-1]
    firsts = [x[x["rank"] == 1].item.tolist() for x in found]
    assert firsts == firsts[:1] * 4


def test_best_sellers_are_spread_by_the_catalogue_alone():
    found = shop_model("Popular").recommend(history=[], k=3, diversity=1)
    assert sorted(found.item % 3) == [0, 1, 2]
    with pytest.raises(xdcf.UnsupportedError, match="diversity= needs a catalogue"):
        xdcf.Popular().fit(ORDERS).recommend(0, diversity=0.5)
