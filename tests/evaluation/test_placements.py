from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import xdcf
from tests.evaluation.own_models import BestSellers
from tests.evaluation.shop import DAY, START, orders
from xdcf.evaluation import score_lists

ROWS = orders(40, 24, domains=["books"]).drop(columns="domain")
ROWS["timestamp"] -= (ROWS.timestamp - START) % (12 * DAY)
ROWS = ROWS.assign(order=ROWS.groupby(["user", "timestamp"]).ngroup()).drop_duplicates()
PAST, FUTURE = (rows for _, rows in ROWS.groupby(ROWS.timestamp > START + 50 * DAY))
SIGNALS = ["history", "together", "transitions"]


@pytest.fixture(scope="module")
def model():
    return xdcf.Ranker(signals=SIGNALS, threads=1).fit(PAST)


def recalls(model, test, placement, k=3, **options):
    scores = score_lists(model, test, k=k, placement=placement, **options)
    return scores.set_index(scores.columns[0]).recall


def test_next_orders_repeats_and_audiences_are_scored_as_they_are_listed(model):
    first = FUTURE[FUTURE.timestamp == FUTURE.groupby("user").timestamp.transform("min")]
    had = pd.MultiIndex.from_frame(PAST[["user", "item"]])
    is_repeat = pd.MultiIndex.from_frame(FUTURE[["user", "item"]]).isin(had)
    tasks = {
        "next": (first, model.recommend(k=3, placement="next", exclude_seen=False)),
        "again": (FUTURE[is_repeat], model.recommend(k=3, placement="again")),
        "audience": (FUTURE[~is_repeat], model.audience(PAST.item.unique(), 3)),
    }
    for placement, (wanted, lists) in tasks.items():
        hits = wanted[["user", "item"]].drop_duplicates().merge(lists, how="left")
        expected = hits["rank"].notna().groupby(hits[lists.columns[0]]).mean()
        found = recalls(model, FUTURE, placement, exclude_seen=placement == "audience")
        assert found.to_dict() == pytest.approx(expected.to_dict())


def test_a_visit_gives_only_what_came_before_the_wanted_event(model):
    clicks = FUTURE.drop_duplicates(["user", "item"]).groupby("user").head(3).drop(columns="order")
    step = clicks.groupby("user").cumcount()
    clicks["timestamp"] = START + 60 * DAY + step.map({0: 0, 1: 60, 2: DAY})
    lists = model.recommend(history=clicks[step == 0], k=40, placement="visit", exclude_seen=False)
    expected = 1 / clicks[step == 1].merge(lists).set_index("user")["rank"]
    found = score_lists(model, clicks[::-1], k=40, placement="visit", exclude_seen=False)
    assert found.set_index("user").mrr.to_dict() == pytest.approx(expected.to_dict())


def test_a_cart_is_some_lines_of_the_first_order_in_any_order_of_rows(model):
    found = recalls(model, FUTURE, "cart")
    assert found.equals(recalls(model, FUTURE[::-1], "cart"))
    carts = FUTURE[FUTURE.duplicated("order", keep=False)]
    carts = carts[carts.order == carts.groupby("user").order.transform("min")]
    assert set(found.index) == set(carts.user)
    for user, items in carts.groupby("user").item.agg(set)[:12].items():
        baskets = [x for size in (1, 2, 3) for x in combinations(items, size) if size < len(items)]
        lists = [model.recommend(user, 3, basket=list(x)).item for x in baskets]
        hits = [
            x.isin(items).sum() / (len(items) - len(y)) for x, y in zip(lists, baskets, strict=True)
        ]
        assert np.isclose(hits, found[user]).any()


def test_undated_orders_with_no_customers_are_strangers_carts():
    lines = pd.DataFrame({"order": np.arange(400) // 2, "item": np.arange(400) % 20})
    train, test = xdcf.split.random(lines)
    assert (test.to_pandas().groupby("order").size() == 2).all()
    assert recalls(xdcf.Popular().fit(train), test, "cart", k=19).tolist() == [1] * 40
    with pytest.warns(xdcf.XdcfWarning, match="fitted on most of these guests' orders"):
        xdcf.evaluate(xdcf.Popular().fit(lines), test, placement="cart")
    with pytest.raises(xdcf.DataError, match="With no users"):
        xdcf.compare([xdcf.Popular()], lines)
    assert xdcf.tune(xdcf.Popular(), lines, trials=1, space={"seed": [0]}).best_score > 0


def test_guests_orders_are_tested_only_as_carts():
    rows = ROWS.assign(user=ROWS.user.mask(ROWS.order % 3 == 0), rating=ROWS.index % 5 + 1)
    events = xdcf.read_events(rows.drop_duplicates(["user", "item"], keep="last"))
    train, test = xdcf.split.at_time(events)
    assert (test.user < 0).any()
    for way in ({"ratings": events, "split": "at_time"}, {"ratings": train, "test": test}):
        result = xdcf.compare([xdcf.Biases()], metrics="rmse", jobs=1, **way)
        assert result.by_activity.users.sum() == len(test.index.users)


@pytest.mark.parametrize(
    ("placement", "split", "baselines"),
    [
        ("next", "last_order", {"recent best sellers", "own history"}),
        ("visit", "at_time", {"recent best sellers", "what follows"}),
        ("cart", "at_time", {"recent best sellers", "same order"}),
        ("audience", "at_time", {"busiest customers"}),
    ],
)
def test_compare_picks_the_split_and_the_baselines(placement, split, baselines):
    result = xdcf.compare([xdcf.Popular()], ROWS, placement=placement, metrics="ndcg", jobs=1)
    train, test = getattr(xdcf.split, split)(ROWS)
    expected = score_lists(xdcf.Popular().fit(train), test, placement=placement).ndcg
    figures = result.table.set_index("model").ndcg
    assert set(figures.index) == {"Popular", *baselines}
    assert figures["Popular"] == pytest.approx(expected.mean())
    assert f"Each of {len(expected)} lists should hold" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"placement": "checkout"}, "placement must be"),
        ({"placement": "home", "by": "rating"}, "does not go with by"),
        ({"placement": "again", "exclude_seen": True}, "does not go with exclude_seen"),
        ({"placement": "cart", "negatives": 9}, "does not go with negatives"),
        ({"placement": "cart", "models": BestSellers()}, "needs an xdcf model"),
        ({"placement": "cart", "ratings": ROWS[["user", "item"]]}, "needs orders or times"),
        ({"placement": "next", "split": "random"}, "needs a split by time"),
        ({"placement": "again", "ratings": ROWS.drop_duplicates(["user", "item"])}, "no such case"),
    ],
)
def test_what_cannot_be_scored_is_refused(options, cause):
    with pytest.raises(xdcf.XdcfError, match=cause):
        xdcf.compare(**{"models": xdcf.Popular(), "ratings": ROWS} | options)
