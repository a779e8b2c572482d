"""Filters, caps, baskets and reasons, for each way of making lists."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xdcf
from tests.contract.registry import LIST_MAKERS, make
from tests.contract.shop import CATALOGUE, ORDERS, lists_by_user, shop_model
from xdcf.ranking.rules.options import RULES

USERS = [0, 1, 2, 7]
PERSONAL = [name for name in LIST_MAKERS if name != "Popular"]


@pytest.fixture(params=LIST_MAKERS, scope="module")
def model(request):
    return shop_model(request.param)


@pytest.fixture(scope="module")
def whole(model):
    return lists_by_user(model.recommend(USERS, k=100))


def test_each_user_has_filters_of_their_own(model, whole, tmp_path):
    allow = pd.DataFrame([(u, i) for u in USERS for i in whole[u][u::3]], columns=["user", "item"])
    deny = pd.DataFrame({"user": [0, 7, 99], "item": [whole[0][0], whole[7][10], whole[1][1]]})
    deny.to_csv(tmp_path / "deny.csv", index=False)
    listed = lists_by_user(model.recommend(USERS, k=4, allow=allow, deny=tmp_path / "deny.csv"))
    barred = set(deny.itertuples(index=False, name=None))
    for user in USERS:
        assert listed[user] == [i for i in whole[user][user::3] if (user, i) not in barred][:4]


def test_lists_by_rating_take_the_same_filters():
    model = shop_model("Biases")
    whole = model.recommend(1, k=100, by="rating").merge(CATALOGUE[["item", "series"]])
    deny = pd.DataFrame({"user": [1], "item": whole.item[:1]})
    listed = model.recommend(1, by="rating", deny=deny, max_per={"series": 1})
    assert list(listed.item) == list(whole[1:].drop_duplicates("series").item)


@settings(max_examples=8)
@given(brands=st.integers(1, 3), series=st.integers(1, 3), k=st.integers(1, 14))
def test_caps_skip_entries_of_the_whole_ranking(model, whole, brands, series, k):
    limits = {"brand": brands, "series": series}
    listed = lists_by_user(model.recommend(USERS, k, max_per=limits))
    for user in USERS:
        expected, counts = [], Counter()
        for item in whole[user]:
            groups = [(x, CATALOGUE[x][item]) for x in limits if pd.notna(CATALOGUE[x][item])]
            if all(counts[group] < limits[group[0]] for group in groups):
                expected.append(item)
                counts.update(groups)
        assert listed[user] == expected[:k]


def test_a_new_filter_is_one_rule(model, whole, monkeypatch):
    def in_series(query, series, inventory):
        return query.only(inventory.column("series", "in_series").to_numpy() == series)

    monkeypatch.setitem(RULES, "in_series", in_series)
    listed = lists_by_user(model.lists(model.query(USERS, 3, in_series=2)).to_pandas())
    assert listed == {user: [item for item in whole[user] if item % 5 == 2][:3] for user in USERS}
    assert model.similar_query(1, in_series=2).allowed.sum() == (CATALOGUE.series == 2).sum()
    with pytest.raises(TypeError, match="reasons"):
        model.similar_query(1, reasons=True)


def test_catalogue_columns_join_the_result(model):
    listed = model.recommend(USERS, columns=["title", "series"])
    assert list(listed.title) == list(CATALOGUE.title[listed.item])
    assert list(listed.series) == list(listed.item % 5)
    with pytest.raises(xdcf.DataError, match="no column 'colour'"):
        model.recommend(0, columns="colour")


def test_columns_and_caps_need_a_catalogue():
    model = make("Popular").fit(ORDERS)
    with pytest.raises(xdcf.DataError, match="max_per= needs a catalogue"):
        model.recommend(0, max_per={"brand": 1})
    assert model.recommend(0, max_per={"domain": 2}).domain.value_counts().tolist() == [2, 2]


@pytest.mark.parametrize("name", LIST_MAKERS)
def test_several_domains_are_listed_together(name):
    model = make(name).fit(ORDERS.assign(domain=np.array(list("abcd"))[ORDERS.item % 4]))
    whole = model.recommend(1, k=100)
    expected = whole[whole.domain.isin(["a", "d"])].item[:6]
    assert list(model.recommend(1, k=6, domain=["d", "a"]).item) == list(expected)


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"allow": pd.DataFrame({"item": []})}, "allow= is empty"),
        ({"allow": ["x"], "unknown": "ignore"}, "none of the 1 item in allow="),
        ({"deny": {"user": [0], "item": ["x"]}}, "none of the 1 item in deny="),
        ({"deny": {"user": ["u0"], "item": [1]}}, "none of the users in deny="),
        ({"allow": {"user": [1], "item": [1]}}, "no item for 1 of the users, such as '0'"),
        ({"allow": [1], "domain": "books"}, "No item that is allowed is in that domain"),
    ],
)
def test_a_filter_that_matches_nothing_says_so(filters, message):
    with pytest.warns(xdcf.XdcfWarning, match=message):
        shop_model("Ranker").recommend(0, **filters)


@pytest.mark.parametrize("name", PERSONAL)
def test_a_basket_of_bare_ids_gets_its_clubs_items(name):
    model, basket = shop_model(name), [2, 5, 8, 11]
    listed = model.recommend(history=basket, k=5)
    assert list(listed.user) == ["visitor"] * 5
    assert set(listed.item) <= set(range(14, 63, 3))
    table = pd.DataFrame({"user": "zoe", "item": basket})
    assert model.recommend("zoe", 5, history=basket).equals(model.recommend(history=table, k=5))


def test_an_empty_basket_gets_the_list_for_strangers(model):
    expected = model.recommend("visitor", unknown="ignore")
    assert model.recommend(history=[]).equals(expected)
    assert model.recommend(0, history=[]).equals(model.recommend(0))
    assert model.recommend(history=pd.DataFrame({"item": [4]})).equals(model.recommend(history=[4]))


@pytest.mark.parametrize("query", [{"reasons": "no"}, {"users": [150]}, {"domains": (2,)}])
def test_a_query_that_does_not_fit_the_model_is_refused(query):
    with pytest.raises(xdcf.SettingError, match=next(iter(query))):
        shop_model("Ranker").lists(xdcf.Query(**{"users": [0]} | query))


def test_a_basket_adds_to_one_known_user(model, whole):
    listed = model.recommend(0, k=100, history=whole[0][:2])
    assert set(listed.item) == set(whole[0][2:])
    with pytest.raises(xdcf.SettingError, match="belongs to one user"):
        model.recommend([0, 1], history=[3])


@pytest.mark.parametrize("name", PERSONAL)
def test_reasons_name_the_users_own_items(name):
    model = shop_model(name)
    listed = model.recommend(range(30), k=5, reasons=True)
    assert listed.drop(columns=["reason", "because"]).equals(model.recommend(range(30), k=5))
    # A long history's items say much the same, so few of them are needed for any entry.
    named = listed.dropna(subset="because")
    assert set(listed.reason.drop(named.index)) <= {"popular", "suits your taste", "new"}
    shares = model.ranking.scorers[0].signals.columns["popularity.share"]  # of recent events
    best_sellers = model.index.items.values()[shares.argsort()[-4:]]  # any history leads to these
    assert set(model.recommend(history=[4], k=3, reasons=True, deny=best_sellers).because) == {4}
    assert len(named.merge(ORDERS, left_on=["user", "because"], right_on=["user", "item"])) == len(
        named
    )


def test_a_filter_takes_booleans_of_numpy_or_arrow():
    query = xdcf.Query([0]).only(pa.array([True, None, True])).only([True, True, False])
    assert query.allowed.tolist() == [True, False, False]
    with pytest.raises(xdcf.SettingError, match="a boolean for each item"):
        query.only([0, 2])


def test_a_stranger_is_told_what_is_popular(model):
    listed = model.recommend("nobody", k=3, reasons=True, unknown="ignore")
    assert set(listed.reason) == {"popular"}
    assert listed.because.isna().all()


@pytest.mark.parametrize("name", PERSONAL)
def test_similar_items_take_filters_and_serve_new_items(name):
    model = shop_model(name)
    whole = model.similar_items(61, k=100, columns="series")
    assert (whole.similar_item[:5] % 3 == 1).all()
    listed = model.similar_items(61, k=3, deny=whole.similar_item[:1], max_per={"series": 1})
    assert list(listed.similar_item) == list(whole[1:].drop_duplicates("series").similar_item[:3])
    assert set(model.similar_items(61, allow=[4, 7]).similar_item) == {4, 7}


def test_lists_carry_what_was_unknown_and_never_warn(model):
    history = {"user": ["zoe", "zoe", "kim"], "item": [3, 999, 998]}
    lists = model.lists(model.query(["0", "nobody", "zoe", "kim"], 2, history=history))
    assert lists.unknown == {"user": ["nobody"], "history item": [999, 998]}
    assert lists.fallback.tolist() == [False, True, False, True]
    assert lists.items.shape == (4, 2)


def test_chunks_give_the_lists_of_the_whole_query(model):
    options = {
        "history": ORDERS.head(60).assign(user=lambda rows: rows.user + 146),
        "reasons": True,
    }
    options["deny"] = ORDERS.assign(user=ORDERS.user[::-1].to_numpy())[["user", "item"]]
    query = model.query(range(140, 151), 3, **options)
    parts = [model.lists(part).to_arrow().to_pandas() for part in query.chunks(entries=10)]
    assert len(parts) == 4
    pd.testing.assert_frame_equal(
        pd.concat(parts, ignore_index=True), model.lists(query).to_arrow().to_pandas()
    )


def test_a_query_can_be_built_from_codes(model):
    lists = model.lists(xdcf.Query(np.array([0, 1], np.int32), k=3, domains=(1,)))
    expected = model.recommend([0, 1], k=3, domain="music").drop(columns="rating", errors="ignore")
    pd.testing.assert_frame_equal(lists.to_pandas(), expected)
