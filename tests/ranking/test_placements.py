"""One fit in every place of a grocer's, where each order is one of twelve recipes."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import xdcf
from tests.ranking.planted import DAY, START, clubs
from xdcf.data.histories import Histories, order_numbers

RECIPES = 12


def grocer(customers=120, each=8):
    """An order has one of three brands of a pasta, its sauce, and perhaps milk and a treat.

    A customer cooks three of the recipes, and always takes the same treat.
    """
    rng, rows = np.random.default_rng(0), []
    for order in range(customers * each):
        user = order % customers
        recipe = (user % 4 * 3 + rng.integers(3)) % RECIPES
        lines = [f"pasta{recipe}{rng.choice(list('abc'))}", f"sauce{recipe}"]
        lines += ["milk"] * (rng.random() < 0.7) + [f"treat{user % 7}"] * (rng.random() < 0.7)
        rows += [
            (f"u{user}", str(x), START + order * DAY // 8, order) for x in rng.permutation(lines)
        ]
    return pd.DataFrame(rows, columns=["user", "item", "timestamp", "order"])


ORDERS = grocer()
ITEMS = sorted({*ORDERS.item, "pasta5d"})  # the last brand has not been sold
CATALOGUE = pd.DataFrame(
    {"item": ITEMS, "kind": [x.rstrip("abcd") if "pasta" in x else x for x in ITEMS]}
)
CARTS = pd.DataFrame({"user": range(RECIPES), "item": [f"pasta{x}a" for x in range(RECIPES)]})
SAUCES = [f"sauce{x}" for x in range(RECIPES)]


@functools.cache
def model():
    return xdcf.Ranker().fit(ORDERS, item_features=CATALOGUE)


def test_a_cart_is_completed_and_the_reason_is_in_it():
    lists = model().recommend(basket=CARTS, k=2, reasons=True)
    sauces, milk = lists[lists.item != "milk"], lists[lists.item == "milk"]
    assert sauces.item.tolist() == SAUCES
    assert (set(sauces.reason), sauces.because.tolist()) == (
        {"bought together"},
        CARTS.item.tolist(),
    )
    assert set(milk.reason) == {"popular"}
    own = model().recommend("u3", 2, basket=["sauce9", "pasta9a"])
    assert set(own.item) == {"milk", "treat3"}
    assert_frame_equal(own, model().recommend("u3", 2, basket=["pasta9a", "sauce9", "pasta9a"]))


@pytest.mark.parametrize("dropped", [["order"], ["user"], ["user", "timestamp"]])
def test_carts_need_only_orders_or_customers(dropped):
    fitted = xdcf.Ranker().fit(ORDERS.drop(columns=dropped))
    assert fitted.recommend(basket=CARTS, k=1, deny="milk").item.tolist() == SAUCES
    assert len(fitted.index.users) == (0 if "user" in dropped else 120)


def test_with_nothing_under_way_the_list_is_the_strangers():
    expected = model().recommend("visitor", unknown="ignore")
    for options in [{"history": []}, {"history": ["?"]}, {"basket": []}, {"basket": ["?"]}]:
        assert_frame_equal(model().recommend(**options, unknown="ignore"), expected)
    lists = model().recommend(
        ["u1", "new"], history=pd.DataFrame({"user": ["new"], "item": ["pasta2a"]})
    )
    assert_frame_equal(lists[:10], model().recommend("u1"))
    assert "sauce2" in lists.item[10:12].tolist()


def test_complements_and_alternatives():
    assert model().bought_together(CARTS.item, 1).similar_item.tolist() == SAUCES
    assert model().bought_together("pasta5d", 1).similar_item.tolist() == ["sauce5"]
    assert set(model().similar_items("pasta2a", 2).similar_item) == {"pasta2b", "pasta2c"}


def test_again_holds_what_was_bought_and_kept():
    returned = pd.DataFrame({"user": ["u1"], "item": ["treat1"], "quantity": [-99]})
    lists = model().recommend("u1", 99, placement="again", history=returned)
    assert set(lists.item) == set(ORDERS.item[ORDERS.user == "u1"]) - {"treat1"}
    assert model().recommend("nobody", placement="again", unknown="ignore").empty


@pytest.mark.parametrize(
    "options", [{}, {"placement": "next"}, {"placement": "again"}, {"basket": ["milk"]}]
)
def test_scores_are_shares_that_no_filter_changes(options):
    lists = model().recommend(ORDERS.user.unique(), 99, exclude_seen=False, **options)
    np.testing.assert_allclose(lists.groupby("user").score.sum(), 1, atol=0.03)
    some = model().recommend(ORDERS.user.unique(), 1, allow=SAUCES, **options)
    both = some.merge(lists, on=["user", "item"])
    assert len(both) == 120
    np.testing.assert_allclose(both.score_x, both.score_y, rtol=1e-5)
    if options.get("placement") == "next":  # in 70% of orders, which have 3.4 lines
        assert lists.score[lists.item == "milk"].mean() == pytest.approx(0.2, abs=0.05)


def test_a_score_counts_each_repeat_as_an_event():
    rng = np.random.default_rng(0)
    staples = rng.random(30_000) < 0.6  # one of a user's three, or else anything
    users = rng.integers(150, size=len(staples))
    own = users + 50 * rng.integers(3, size=len(users))
    items = np.where(staples, own, rng.integers(300, size=len(users)))
    rows = {"user": users, "item": items, "timestamp": START + np.arange(len(users)) * 900}
    lists = xdcf.Ranker().fit(rows).recommend(range(150), 3, exclude_seen=False)
    # Of the distinct items in a held-out period, the staples are under 0.3.
    assert lists.score.sum() / 150 == pytest.approx(0.6, rel=0.25)


@given(
    st.lists(
        st.tuples(st.sampled_from(["u1", "u2", "new"]), st.sampled_from([*ITEMS[:9], "x", "y"])),
        min_size=1,
    )
)
def test_rerank_returns_every_item_by_its_score(pairs):
    table = pd.DataFrame(pairs, columns=["user", "item"])
    lists = model().rerank(None, table, unknown="ignore", columns="kind", reasons=True)
    assert sorted(zip(lists.user, lists.item, strict=True)) == sorted(set(pairs))
    scores = model().recommend(table.user.unique(), 99, exclude_seen=False, unknown="ignore")
    expected = lists[["user", "item"]].merge(scores, how="left").score.fillna(0)
    np.testing.assert_allclose(lists.score, expected, rtol=1e-5)
    assert not (lists.groupby("user").score.diff() > 0).any()
    assert (lists["rank"] == lists.groupby("user").cumcount() + 1).all()
    assert (lists.kind.isna() == lists.item.isin(["x", "y"])).all()


def test_an_audience_is_of_new_buyers_through_updates_and_forgetting():
    found = model().audience(["pasta5d", "pasta5a"], 200)
    new, old = (rows for _, rows in found.groupby("item", sort=False))
    assert (new.user[:15].str[1:].astype(int) % 4 == 1).all()  # who cook that recipe
    assert set(old.user) == set(ORDERS.user) - set(ORDERS.user[ORDERS.item == "pasta5a"])
    assert old.score.sum() == pytest.approx(1)

    first, second = old.user[:2]
    bought = pd.DataFrame({"user": [first], "item": ["pasta5a"], "order": ["A"]})
    later = model().fold_in(bought).forget(second)
    assert set(later.audience("pasta5a", 200).user) == set(old.user) - {first, second}


def test_an_update_brings_new_pairs_and_a_file_keeps_every_placement(tmp_path):
    orders = np.arange(40).repeat(2)
    new = pd.DataFrame({"user": None, "item": ["rice", "curry"] * 40, "order": orders + 5000})
    (later := model().fold_in(new)).save(tmp_path / "shop.xdcf")
    assert "curry" in later.recommend(basket=["rice"], k=2).item.tolist()
    assert later.bought_together("rice", 1).similar_item.tolist() == ["curry"]
    for options in [{"placement": x} for x in ("home", "next", "again", "visit")] + [
        {"basket": ["rice"]}
    ]:
        assert_frame_equal(
            *(x.recommend("u1", **options) for x in (later, xdcf.load(tmp_path / "shop.xdcf")))
        )


def test_the_notes_say_what_was_learned_and_when():
    counted = ORDERS.groupby(["user", "item"]).tail(3)  # five folds hold out half of these
    first, last = pd.to_datetime(counted.timestamp.quantile([0.5, 1]), unit="s")
    assert model().notes[-3:] == (
        f"Learned 'home', 'again', 'cart' from the events of {first:%Y-%m-%d} to {last:%Y-%m-%d}.",
        "Learned 'next' from users' last orders.",
        "No cases of their own for 'visit': the fixed rule is to rank as for 'cart'.",
    )


def test_without_orders_or_times_a_cart_goes_by_its_own_items():
    fitted = xdcf.Ranker().fit(clubs())
    assert "'cart': the fixed rule is to rank as for 'home'" in " ".join(fitted.notes)
    assert (fitted.recommend(0, 5, basket=[1]).item % 6 == 1).all()  # user 0 is of another club


def test_where_users_are_sessions_every_history_is_a_visit():
    first = np.random.default_rng(0).integers(30, size=600).repeat(3)
    step, session = np.tile(range(3), 600), np.arange(600).repeat(3)
    clicks = {
        "user": session,
        "item": (first + 7 * step) % 30,
        "timestamp": START + session * 4000 + step * 60,
    }
    history = {"user": range(1000, 1030), "item": range(30), "timestamp": [START + 30 * DAY] * 30}
    lists = xdcf.Ranker().fit(clicks).recommend(history=history, k=1)
    assert lists.item.tolist() == [(x + 7) % 30 for x in range(30)]


def test_views_lead_to_purchases_and_each_item_has_its_interval():
    """Each user views an item, and buys the next every so many days."""
    rows = [(u, u % 3, START + u, "view") for u in range(120)]
    rows += [
        (u, u % 3 + 1, START + u + n * DAY * 2 ** (u % 3), "buy")
        for u in range(120)
        for n in (1, 2, 3)
    ]
    events = pd.DataFrame(rows, columns=["user", "item", "timestamp", "event"])
    signals = xdcf.Ranker(signals=["conversions"]).fit(events).ranking.scorers[0].signals
    links = signals.links["conversions.bought"].table.to_scipy().toarray()
    assert np.argwhere(links).tolist() == [[0, 1], [1, 2], [2, 3]]

    steady = events.assign(timestamp=events.timestamp + events.user * DAY // 2)
    signals = xdcf.Ranker(signals=["repurchase"]).fit(steady).ranking.scorers[0].signals
    days = np.exp(signals.columns["repurchase.log_interval"][1:]) * signals.stats.span / DAY
    np.testing.assert_allclose(days, [1, 2, 4], rtol=0.05)


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 9), st.integers(0, 2)), min_size=1, max_size=30
    )
)
def test_an_order_is_named_or_else_a_run_of_close_events(rows):
    user, time, order = np.array(sorted(rows), np.int32).T.copy()
    events = Histories(user.searchsorted(range(4)), user, user, time.astype(float), order=order)
    visit = np.cumsum(np.r_[True, (np.diff(user) > 0) | (np.diff(time) > 1)])
    keys = [(u, o) if o else (v,) for u, o, v in zip(user, order, visit, strict=True)]
    assert order_numbers(events, 1).tolist() == [list(dict.fromkeys(keys)).index(x) for x in keys]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"placement": "basket"}, "'home'"), ({"placement": "next", "basket": ["milk"]}, "leave out")],
)
def test_a_wrong_placement_is_refused(options, cause):
    with pytest.raises(xdcf.SettingError, match=cause):
        model().recommend("u1", **options)


def test_a_tiny_shop_has_complements():
    lines = {"user": list("aabbc"), "item": list("xyxyz"), "order": [1, 1, 2, 2, 3]}
    assert xdcf.Ranker().fit(lines).bought_together("x").similar_item.tolist() == ["y", "z"]


@pytest.mark.parametrize("seed", range(3))
def test_a_small_shop_gives_strangers_its_best_seller_at_its_share(seed):
    steps = ORDERS[["user", "item"]].assign(timestamp=ORDERS.groupby("user").cumcount())
    first = xdcf.Ranker(seed=seed).fit(steps).recommend(history=[], k=1).iloc[0]
    assert first["item"] == "milk"
    assert first.score == pytest.approx((ORDERS.item == "milk").mean(), rel=0.3)


def test_each_domain_may_number_its_own_orders():
    other = ORDERS.assign(user="other " + ORDERS.user, domain="b")
    assert xdcf.read_events(pd.concat([ORDERS.assign(domain="a"), other]), shared="none").order


def test_signals_that_are_counted_in_blocks_do_not_depend_on_their_size(monkeypatch):
    def signals():
        names = ["history", "together", "repurchase"]
        return xdcf.Ranker(signals=names).fit(ORDERS).ranking.scorers[0].signals

    whole = signals()
    monkeypatch.setattr("xdcf.ranking.shards._BLOCK", 10)  # less than a history, so some are empty
    parts = signals()
    for name in ("together.log_pairs", "repurchase.log_interval"):
        np.testing.assert_allclose(parts.columns[name], whole.columns[name], atol=1e-5)
    tables = [x.links["together.order"].table.to_scipy().toarray() for x in (parts, whole)]
    np.testing.assert_allclose(*tables, atol=1e-5)
