"""Models of events, and events beside ratings."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import xdcf
from tests.contract.registry import make
from tests.contract.shop import CATALOGUE, DAY, ORDERS, START, shop_model
from xdcf.data.log.event_log import EventLog
from xdcf.storage.model_file import read_model_file, write_model_file
from xdcf.storage.packing import pack, unpack

BOUGHT = ORDERS.drop(columns="rating")
KINDS = BOUGHT.assign(event=np.where(np.arange(len(BOUGHT)) % 3 == 0, "view", "buy"))
BOOKS, MUSIC = ORDERS[ORDERS.domain == "books"], BOUGHT[BOUGHT.domain == "music"]


@pytest.mark.parametrize("name", ["Ranker", "Popular"])
def test_only_the_target_kind_counts_as_seen(name):
    model, own = make(name, target="buy").fit(KINDS), KINDS[KINDS.user == 1]
    listed = model.recommend(1, k=99)
    assert list(listed.columns) == ["user", "item", "domain", "rank", "score"]
    assert set(listed.item) == set(range(60)) - set(own.item[own.event == "buy"])
    visit = {"user": ["zoe"] * 2, "item": [1, 4], "event": ["view", "buy"]}
    assert set(model.recommend(history=visit, k=99).item) == set(range(60)) - {4}
    with pytest.raises(xdcf.DataError, match="kind 'cart', but the model knows only 'buy', 'view'"):
        model.recommend(history=visit | {"event": ["cart", "buy"]})


@pytest.mark.parametrize(
    ("model", "events", "message"),
    [
        (xdcf.Ranker(target="order"), KINDS, "The kinds are 'buy', 'view'"),
        (xdcf.Ranker(target="buy"), BOUGHT, "no column of kinds"),
        (xdcf.Ranker(holdout="time"), BOUGHT[["user", "item"]], "needs the times"),
        (xdcf.Ranker(signals=["magic"]), BOUGHT, "signals must be some of"),
        (xdcf.Ranker(), {"user": [1, 2], "item": ["a", None]}, "item is missing"),
        (xdcf.Popular(half_life="14D"), BOUGHT[["user", "item"]], "needs the times"),
        (xdcf.Popular(half_life="soon"), BOUGHT, "length of time"),
        (xdcf.Biases(), BOUGHT, "no rating column"),
    ],
)
def test_a_fit_that_cannot_work_names_the_cause(model, events, message):
    with pytest.raises(xdcf.XdcfError, match=message):
        model.fit(events)


@pytest.mark.parametrize("name", ["Ranker", "Popular"])
def test_a_model_of_events_predicts_no_ratings(name, tmp_path):
    make(name).fit(BOUGHT).save(tmp_path / "model.xdcf")
    model = xdcf.load(tmp_path / "model.xdcf")
    assert not model.abilities.predicts
    for ask in (lambda: model.predict(BOUGHT), lambda: model.recommend(1, by="rating")):
        with pytest.raises(xdcf.UnsupportedError, match="ratings"):
            ask()


@pytest.mark.parametrize("half_life", ["14D", timedelta(days=14), 14 * DAY])
def test_recent_best_sellers_halve_with_age_and_count_guests(half_life, tmp_path):
    events = pd.DataFrame({"user": ["a", "b", "c", None], "item": ["old"] * 3 + ["new"]})
    events["timestamp"] = START + DAY * np.array([0, 0, 0, 28])
    xdcf.Popular(half_life=half_life).fit(events).save(tmp_path / "model.xdcf")
    model = xdcf.load(tmp_path / "model.xdcf")
    listed = model.recommend("a", exclude_seen=False)
    assert dict(zip(listed.item, listed.score, strict=True)) == pytest.approx(
        {"new": 4 / 7, "old": 3 / 7}
    )
    later = model.fold_in({"user": ["d"], "item": ["old"], "timestamp": [START + 42 * DAY]})
    assert later.recommend("a", exclude_seen=False).score.tolist() == pytest.approx(
        [11 / 15, 4 / 15]
    )


@pytest.mark.parametrize("name", ["Biases", "BayesCF"])
@pytest.mark.parametrize("together", [False, True])
def test_a_domain_without_ratings_keeps_its_share_and_gets_no_rating(name, together):
    model = make(name)
    model.fit(pd.concat([BOOKS, MUSIC])) if together else model.fit(BOOKS, interactions=MUSIC)
    listed = model.recommend(k=5)
    ranker = make("Ranker").fit(BOOKS, interactions=MUSIC)
    weighed, plain = (x.recommend(k=99).groupby("domain").score.sum() for x in (model, ranker))
    assert weighed.music / weighed.sum() == pytest.approx(plain.music / plain.sum(), abs=0.03)
    assert 0.3 < (listed.domain == "music").mean() < 0.7
    assert listed.rating.isna().equals(listed.domain == "music")
    assert model.predict(MUSIC).isna().all()
    assert model.predict_proba(MUSIC).isna().all(axis=None)
    assert model.predict(MUSIC, kind="median").isna().all()
    assert set(model.recommend(0, k=99, by="rating").domain) == {"books"}


def test_features_give_a_domain_without_ratings_its_predictions():
    catalogue = CATALOGUE[CATALOGUE.item != 1]
    model = make("BayesCF").fit(BOOKS, interactions=MUSIC, item_features=catalogue)
    assert model.predict(MUSIC).isna().equals(MUSIC.item == 1)


def test_several_sources_of_interactions_all_count_with_their_kinds():
    views = KINDS[KINDS.domain == "music"]
    model = make("Biases").fit(BOOKS, interactions=[views[::2], views[1::2]])
    assert model.event_log.kinds == ("buy", "rating", "view")
    assert len(model.histories) == len(ORDERS)
    assert model.notes[0] == f"{len(views):,} interactions shape the lists."
    assert model.notes[1].startswith("Took 'buy', 'rating' as target; 'view' as evidence;")
    assert model.histories.time.max() == ORDERS.timestamp.max()


def test_a_training_part_cuts_its_interactions():
    train, test = xdcf.split.at_time(BOOKS)
    histories = make("Biases").fit(train, interactions=MUSIC).histories
    assert len(train) < len(histories) < len(train) + len(MUSIC)
    assert histories.time.max() < test.timestamp.min()


@pytest.mark.parametrize("name", ["Ranker", "Biases"])
def test_features_serve_users_with_no_history(name):
    users = pd.DataFrame({"user": range(156), "club": [f"club {user % 3}" for user in range(156)]})
    model = make(name).fit(ORDERS, user_features=users)
    lists = model.lists(model.query(range(150, 156), 5))
    listed = lists.to_pandas()
    assert (listed.item % 3 == listed.user % 3).mean() > 0.8
    assert not lists.fallback.any()


def test_a_whole_new_domain_is_listed_by_its_catalogue():
    catalogue = CATALOGUE.assign(domain=np.where(CATALOGUE.item < 60, CATALOGUE.domain, "films"))
    listed = make("Ranker").fit(BOUGHT, item_features=catalogue).recommend(k=1, domain="films")
    assert (listed.item % 3 == listed.user % 3).mean() > 0.9


def test_the_items_side_alone_serves_histories(tmp_path):
    whole = shop_model("Ranker")
    whole.save(path := tmp_path / "model.xdcf")
    description, arrays = read_model_file(path)
    log = unpack(EventLog, description["evidence"], "evidence", arrays)
    log = replace(log.of_users(np.zeros(0, np.int32)), items_only=True)
    for name, part in {
        "index": whole.index.with_users(whole.index.users.take(np.zeros(150, bool))),
        "evidence": log,
    }.items():
        description[name] = pack(part, name, arrays)
    write_model_file(path, description, arrays, "model")
    model = xdcf.load(tmp_path / "model.xdcf")
    assert model.recommend(history=ORDERS, reasons=True).equals(whole.recommend(reasons=True))
    assert model.lists(model.query(1)).fallback.all()
    for ask in (model.recommend, lambda: model.fold_in(ORDERS)):
        with pytest.raises(xdcf.UnsupportedError, match="holds"):
            ask()


def test_a_busy_customer_0_is_no_guest_in_a_small_later_table():
    rows = pd.DataFrame({"user": [0] * 60 + [1], "item": [*range(60), 0]})
    later = shop_model("Ranker").fold_in(rows), make("Popular").fit(BOUGHT, interactions=rows)
    for model in later:
        assert model.histories.counts()[0] == (ORDERS.user == 0).sum() + 60
