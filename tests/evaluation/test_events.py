"""``evaluate``, ``compare`` and ``tune`` on events."""

import numpy as np
import pandas as pd
import pytest

import xdcf
from tests.evaluation.own_models import BestSellers, UserMean
from tests.evaluation.shop import orders, pairs
from tests.simulate import simulate

ORDERS = orders()
PAST, FUTURE = xdcf.split.at_time(ORDERS)


def test_dated_events_are_judged_on_the_future_beside_two_baselines():
    found = xdcf.compare([xdcf.Ranker()], ORDERS, exclude_seen=False)
    table = found.table.set_index("model")
    assert set(table.index) == {"Ranker", "recent best sellers", "own history"}
    assert found.metrics == ("ndcg", "recall")
    assert table.ndcg["Ranker"] > 2 * table.ndcg["recent best sellers"]
    by_hand = xdcf.evaluate(xdcf.Ranker().fit(PAST), FUTURE, exclude_seen=False)
    assert table.ndcg["Ranker"] == pytest.approx(by_hand["ndcg@10"])
    assert "rmse" not in by_hand
    assert "before 2024-0" in str(found)


def test_undated_events_and_dated_ratings_keep_their_folds():
    for data in (ORDERS.drop(columns="timestamp"), simulate().assign(timestamp=ORDERS.timestamp)):
        runs = xdcf.compare([xdcf.Popular()], data).runs
        assert (list(runs.model), "rmse" in runs) == (["Popular"] * 5, "rating" in data)


@pytest.mark.parametrize("options", [{}, {"exclude_seen": False}, {"negatives": 9}])
def test_an_own_model_that_only_recommends_is_scored_like_ours(options):
    distinct = ORDERS[ORDERS.domain == "books"].drop(columns="domain")
    train, test = xdcf.split.last_event(distinct)
    train = train.to_pandas().drop_duplicates(["user", "item"])
    table = xdcf.compare([xdcf.Popular(), BestSellers()], train, test=test, **options).table
    assert table.ndcg[0] == pytest.approx(table.ndcg[1])
    assert table.ndcg[0] > 0


def test_only_the_target_kind_is_wanted_and_a_view_does_not_rule_an_item_out():
    last = ORDERS.sort_values("timestamp", kind="stable").groupby("user").tail(1)
    later = last.assign(timestamp=last.timestamp + 1, event="buy")
    shop = pd.concat(
        [ORDERS.assign(event="view"), later, later.assign(item="b0", domain="books", event="view")]
    )
    train, test = xdcf.split.last_event(shop, target="buy")
    train = pd.concat([train.to_pandas(), later.head(1).assign(user="early")])
    model = xdcf.Ranker(target="buy", signals=["history"]).fit(train)
    found = xdcf.evaluate(model, test, k=30)
    assert found["recall@30"] == 1
    with_views = pd.concat([test.to_pandas(), later.assign(item="unheard", event="view")])
    pd.testing.assert_series_equal(xdcf.evaluate(model, with_views, k=30), found)


@pytest.mark.parametrize("way", ["at_time", "last_event", "kfold", "new_users", "ready-made"])
def test_no_fit_gets_an_interaction_that_tells_of_its_test(way):
    ratings = ORDERS.drop_duplicates(["user", "item"])
    ratings = ratings.assign(rating=4 + ratings.index % 2)
    fits = []

    class Spy(UserMean):
        def fit(self, ratings, interactions, item_features):
            super().fit(ratings)
            self.clicks = pairs(interactions)
            assert list(item_features) == ["item", "domain", "price"]

        def predict(self, asked):
            fits.append((len(self.clicks) > 500, self.clicks & pairs(asked)))
            return super().predict(asked)

    prices = pd.DataFrame({"item": ORDERS.item.unique(), "price": 1.0})
    side = {"interactions": ratings.drop(columns="rating"), "item_features": prices}
    data, options = xdcf.read(ratings, scale=(1, 5)), {"split": way}
    if way == "ready-made":
        train, test = xdcf.split.last(data)
        data, options = xdcf.read(train.to_pandas(), scale=(1, 5)), {"test": test}
    xdcf.compare([Spy()], data, **options, **side)
    assert fits == [(True, set())] * (5 if way == "kfold" else 1)


def test_a_catalogue_reaches_each_fit():
    genres = pd.DataFrame({"item": ORDERS.item.unique()})
    genres["genre"] = "genre " + (genres.item.str[1:].astype(int) // 10).astype(str)
    options = {"models": [xdcf.Ranker()], "ratings": ORDERS, "split": "new_items", "k": 30}
    assert xdcf.compare(**options).table.recall[0] == 0
    assert xdcf.compare(**options, item_features=genres).table.recall[0] > 0.5


def test_tuning_an_own_model_on_events():
    skewed = ORDERS[ORDERS.index % 40 > ORDERS.item.str[1:].astype(int)]
    model = BestSellers(skip=50)
    found = xdcf.tune(model, skewed, trials=6, space={"skip": [0, 50]})
    assert (found.metric, found.best_params, found.model.skip) == ("ndcg", {"skip": 0}, 0)
    assert len(found.model.recommend(["u1"], 3)) == 3
    assert vars(model) == {"skip": 50}


def test_a_ranker_has_nothing_to_tune_unless_asked():
    found = xdcf.tune(xdcf.Ranker(), ORDERS)
    assert found.best_score == pytest.approx(
        xdcf.evaluate(xdcf.Ranker().fit(PAST), FUTURE)["ndcg@10"]
    )
    assert "nothing to tune" in found.summary
    space = {"signals": [["als"], ["history"]]}
    found = xdcf.tune(xdcf.Ranker(signals=["history"]), ORDERS, space=space, trials=4)
    assert found.best_params == {"signals": ["als"]}


def test_a_customer_whose_id_is_0_stays_one_however_busy_in_the_test():
    past = PAST.to_pandas().replace({"user": {"u0": "0"}})
    test = pd.DataFrame({"user": ["0"] * 40 + ["u1"], "item": [*ORDERS.item.unique()[:41]]})
    scores = xdcf.score_lists(xdcf.Popular().fit(past), test.assign(timestamp=2 * 10**9))
    assert "0" in set(scores.user)


def test_what_cannot_be_measured_is_named():
    kinds = ORDERS.assign(event=np.where(ORDERS.index % 2, "buy", "view"))
    for models, data, options, message in [
        ([xdcf.Popular()], ORDERS, {"metrics": "rmse"}, "no ratings, so there is no rmse"),
        ([xdcf.Ranker()], simulate(), {"metrics": "mae"}, "Ranker predicts no ratings"),
        ([xdcf.Ranker(target="buy"), xdcf.Ranker(target="view")], kinds, {}, "different kinds"),
        ([xdcf.Popular()], simulate(), {"baselines": True, "metrics": "ndcg"}, "need times"),
        ([xdcf.Popular()], ORDERS, {"metrics": "ndcg@ten"}, "k must be"),
        ([xdcf.Popular()], ORDERS, {"negatives": 0}, "negatives must be"),
    ]:
        with pytest.raises(xdcf.XdcfError, match=message):
            xdcf.compare(models, data, **options)
