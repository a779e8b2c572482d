"""Markets that sell the same products, and shops whose catalogues alone link them."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import xdcf
from tests.ranking.planted import DAY, clubs, dated, in_own_club

SYLLABLES = [a + b for a in "bdfgklmnprst" for b in "aeiou"]
TITLES = [f"{SYLLABLES[x % 60]}{SYLLABLES[x // 60]}x {SYLLABLES[x * 7 % 60]}y" for x in range(120)]


def market(name, users, hit, each=8, seed=0, items=120):
    """Clubs, and one item that two thirds of the users take as well."""
    rows = clubs(users, items, each=each, seed=seed)
    hits = pd.DataFrame({"user": np.flatnonzero(np.arange(users) % 30 < 20), "item": hit})
    return pd.concat([rows, hits], ignore_index=True).drop_duplicates().assign(domain=name)


def of_user(lists, first=0):
    return lists.assign(user=lists.user - first, item=lists.item % 1000)


# The south sells only the first hundred items. Its user 0 is 1000, and so on.
SOUTH = market("south", 200, hit=7, seed=1, items=100).eval("user = user + 1000")
MARKETS = pd.concat([market("north", 300, hit=3), SOUTH], ignore_index=True)


@functools.cache
def markets():
    return xdcf.Ranker().fit(MARKETS, shared="items")


def first_for_strangers(model, domain):
    return model.recommend(history=[], k=1, domain=domain).item.item()


@pytest.mark.parametrize("kind", [xdcf.Ranker, xdcf.Popular])
def test_a_stranger_gets_the_market_s_own_best_seller(kind):
    model = (
        markets() if kind is xdcf.Ranker else kind().fit(xdcf.read_events(MARKETS, shared="items"))
    )
    assert [first_for_strangers(model, x) for x in ("north", "south")] == [3, 7]


def test_a_user_s_list_holds_what_their_market_sells():
    lists = markets().recommend([0, 1000], k=120, exclude_seen=False)
    assert lists.groupby("domain").item.agg(set).to_dict() == {
        "north": {*range(120)},
        "south": {*range(100)},
    }
    assert markets().recommend(1000, k=120).equals(markets().recommend(1000, 120, domain="south"))
    assert markets().audience([110], k=500).user.max() < 1000
    assert markets().audience([10], k=500, item_domain="south").user.min() >= 1000
    both = markets().recommend(1000, 120, domain=["north", "south"], exclude_seen=False)
    assert {*both.item} == {*range(120)}


def test_a_visitor_of_no_known_market_is_one_person_who_may_get_anything():
    as_table = pd.DataFrame({"user": -5, "item": [7, 115, 1]})
    for history in (as_table, as_table.item.tolist()):
        lists = markets().recommend(history=history, k=120)
        assert sorted(lists.item) == sorted({*range(120)} - {7, 115, 1})


def test_each_market_has_its_own_links():
    """Both have clubs of six. But item x goes with x + 60 in one, and with x + 66 in the other."""
    rows = []
    for name, step in [("north", 60), ("south", 66)]:
        base = clubs(500, 54, each=2, seed=step).eval(f"user = user + {step * 100}")
        rows += [x.assign(domain=name) for x in (base, base.eval(f"item = item + {step}"))]
    model = xdcf.Ranker().fit(pd.concat(rows), shared="items")
    assert len(model.ranking.scorers) == 1
    visits = pd.DataFrame({"user": range(6, 54), "item": range(6, 54)})
    for name, step in [("north", 60), ("south", 66)]:
        lists = model.recommend(history=visits, k=1, domain=name)
        assert (lists.item == lists.user + step).mean() > 0.9


def test_each_market_has_its_own_trend():
    rows = dated(MARKETS)
    late = rows[rows.timestamp > rows.timestamp.quantile(0.75)]
    fads = late.assign(item=late.domain.map({"north": 50, "south": 51})).drop_duplicates("user")
    model = xdcf.Ranker().fit(pd.concat([rows[~rows.item.isin([3, 7])], fads]), shared="items")
    assert [first_for_strangers(model, x) for x in ("north", "south")] == [50, 51]


def test_a_market_whose_events_ended_long_ago_is_ranked_apart():
    rows = dated(MARKETS)
    rows.loc[rows.domain == "south", "timestamp"] -= 40 * DAY
    model = xdcf.Ranker().fit(rows, shared="items")
    assert "Ranked 'south' apart, with what the others know as signals." in model.notes
    assert [first_for_strangers(model, x) for x in ("north", "south")] == [3, 7]


def test_a_market_with_no_events_starts_from_the_others_and_then_learns(tmp_path):
    offers = pd.DataFrame({"item": [*range(60), 110], "domain": ["west"] * 60 + ["south"]})
    offers["price"] = 1.0
    model = xdcf.Ranker().fit(MARKETS, item_features=offers, shared="items")
    assert set(model.recommend(history=[], k=2, domain="west").item) == {3, 7}
    visits = clubs(60, 60, each=3).eval("user = user + 6000")
    lists = model.recommend(history=visits, k=3, domain="west")
    assert in_own_club(lists[~lists.item.isin([3, 7])]) > 0.9
    assert lists.item.max() < 60
    assert {*model.recommend(1000, 120).item} - {*range(100)} == {110}

    opening = market("west", 45, hit=11, each=3, items=60).eval("user = user + 6000")
    more = pd.DataFrame({"item": [111], "domain": "south", "price": 1.0})
    model.fold_in(opening, item_features=more).forget([1001]).save(tmp_path / "model.xdcf")
    model = xdcf.load(tmp_path / "model.xdcf")
    assert 11 in {*model.recommend(history=[], k=2, domain="west").item}
    assert {*model.recommend(1000, 120).item} - {*range(100)} == {110, 111}
    repriced = model.fold_in(item_features=pd.DataFrame({"item": range(121), "price": 2.0}))
    assert {*repriced.recommend(1000, 200).item} - {*range(100)} == {110, 111}
    assert 120 in {*repriced.recommend(0, 200).item}


def test_a_catalogue_without_domains_offers_its_items_everywhere():
    catalogue = pd.DataFrame({"item": range(115), "title": TITLES[:115]})
    model = xdcf.Ranker().fit(MARKETS, item_features=catalogue, shared="items")
    assert {*model.recommend(1000, 120, exclude_seen=False).item} == {*range(115)}


@functools.cache
def shops(users, related=True):
    """A model of a large shop and a small one, whose item x is 1000 + x, and that one's rows."""
    small = clubs(users, each=2, seed=3).assign(domain="small")
    large = market("large", 900, hit=3)
    if not related:
        large["item"] = np.random.default_rng(0).permutation(120)[large.item]
    small[["user", "item"]] += np.array([6000, 1000])
    # The large shop lacks the last six products, and the small one the first six.
    catalogue = pd.concat(
        [
            pd.DataFrame({"item": range(1000, 1120), "title": TITLES, "domain": "small"})[6:],
            pd.DataFrame({"item": range(120), "title": map(str.upper, TITLES), "domain": "large"})[
                :114
            ],
        ]
    )
    rows = pd.concat([small[small.item >= 1006], large[large.item < 114]])
    return xdcf.Ranker().fit(rows, item_features=catalogue, shared="none"), rows[rows.item > 999]


# The first two are pooled with the large shop, and the last has a scorer of its own.
SIZES = [0, 30, 560]


@pytest.mark.parametrize("users", SIZES)
def test_a_small_shop_learns_its_clubs_from_a_large_one(users):
    model = shops(users)[0]
    assert len(model.ranking.scorers) == 1 + (users == 560)
    assert str(model.event_log.items.columns[0]).startswith("title: text")
    assert (model.matches.item - model.matches.matched_item).tolist() == [1000] * 108
    visits = pd.DataFrame({"user": range(6, 114), "item": range(1006, 1114)})
    assert in_own_club(of_user(model.recommend(history=visits, k=10, domain="small"))) > 0.9


def test_an_unrelated_shop_is_ranked_apart_and_costs_little():
    model, rows = shops(300, related=False)
    assert any(note.startswith("Ranked 'small' apart") for note in model.notes)
    together, alone = (
        in_own_club(of_user(each.recommend(k=3, domain="small")))
        for each in (model, xdcf.Ranker().fit(rows))
    )
    assert together > alone - 0.04 > 0.6


@pytest.mark.parametrize("users", SIZES[1:])
def test_nothing_of_one_shop_shows_in_the_other(users, tmp_path):
    model = shops(users)[0]
    new = pd.DataFrame({"user": [9000, 9000, 5000], "item": [1010, 1016, 10]})
    model.fold_in(new).forget([1]).save(tmp_path / "model.xdcf")
    for each in (model, xdcf.load(tmp_path / "model.xdcf")):
        lists = each.recommend(k=20, reasons=True)
        assert ((lists.user >= 6000) == (lists.item >= 1000)).all()
        named = lists.dropna(subset="because")
        assert named.groupby("domain").size().min() > 10
        assert ((named.user >= 6000) == (named.because >= 1000)).all()
        for similar in (each.similar_items, each.bought_together):
            alike = similar([10, 1010], k=200)
            assert alike.groupby("item").domain.agg(set).tolist() == [{"large"}, {"small"}]
        buyers = each.audience([10, 1010], k=2000)
        assert buyers.groupby("item").domain.agg(set).tolist() == [{"large"}, {"small"}]
        assert {*each.recommend(basket=[1010], k=200).item} == {*range(1006, 1120)} - {1010}
    assert not {1010, 1016} & {*each.recommend(9000, 200).item}


@given(st.sets(st.sampled_from([*range(5, 15), *range(1006, 1015)]), min_size=1), st.booleans())
def test_a_filter_names_a_shop_s_own_items_and_not_their_matches(items, for_each_user):
    model, rows = shops(30)
    everything = model.recommend(6001, 200)
    table = pd.DataFrame({"user": 6001, "item": [*items]}) if for_each_user else [*items]
    for option, passes in [("allow", True), ("deny", False)]:
        lists = model.recommend(6001, 200, **{option: table})
        assert lists.item.tolist() == [x for x in everything.item if (x in items) == passes]
    assert {*everything.item} == {*range(1006, 1120)} - {*rows.item[rows.user == 6001]}


def test_a_stranger_of_no_known_shop_gets_both_shops_items():
    for who in ({"users": [-1]}, {"history": []}, {"history": [-1], "domain": ["small", "large"]}):
        lists = shops(30)[0].recommend(k=300, unknown="ignore", **who)
        assert lists.item[0] == 3
        assert sorted(lists.item) == [*range(114), *range(1006, 1120)]


@pytest.mark.parametrize("users", SIZES[1:])
def test_an_item_s_likes_in_the_other_shop_are_those_of_its_match(users):
    for item, domain in [(1010, "large"), (10, "small")]:
        alike = shops(users)[0].similar_items([item], k=3, domain=domain).similar_item
        assert (alike % 1000 % 6).tolist() == [4, 4, 4]


def test_lists_do_not_depend_on_threads_or_on_the_order_of_users():
    users = np.random.default_rng(0).permutation(MARKETS.user.unique())
    one = xdcf.Ranker(threads=1).fit(MARKETS, shared="items").recommend(users)
    both = xdcf.Ranker(threads=2).fit(MARKETS, shared="items").recommend(np.sort(users))
    assert_frame_equal(one.sort_values(["user", "rank"], ignore_index=True), both)


def test_a_domain_s_own_factors_ignore_its_users_other_domains():
    books, music = clubs(seed=1).assign(domain="books"), clubs(each=4).assign(domain="music")
    model = xdcf.Ranker().fit(pd.concat([books, music.eval("item = item + 600")]))
    own = model.ranking.scorers[0].signals.embeddings["als.own_factors"].items
    is_music, item = model.index.items.home == 1, np.asarray(model.index.items.values())
    products = own @ own.T
    assert not products[is_music][:, ~is_music].any()
    np.fill_diagonal(products, -1)
    assert (item[products.argmax(axis=1)] % 6 == item % 6).mean() > 0.9
