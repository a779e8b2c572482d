"""Each thing that the ranker should learn from, planted alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import xdcf
from tests.ranking.planted import DAY, START, clubs, dated, in_own_club
from xdcf.ranking.signals import SIGNALS, Links, Signal, strongest_links


@pytest.mark.parametrize("signals", [None, ["als"], ["neighbours"]])
def test_taste(signals):
    assert in_own_club(xdcf.Ranker(signals=signals).fit(clubs()).recommend(k=5)) > 0.95


def test_order_even_among_events_of_one_time():
    first = np.random.default_rng(0).integers(0, 100, 300)
    events = pd.DataFrame({"user": np.arange(300).repeat(6), "timestamp": START})
    events["item"] = (first[:, None] + 7 * np.arange(6)).ravel() % 100
    model = xdcf.Ranker(holdout="last").fit(events)
    assert (model.recommend(range(300), k=1).item == (first + 42) % 100).mean() > 0.95
    assert model.recommend(history=[10, 17, 24], k=1).item[0] == 31


def test_the_sequence_favours_what_follows_all_the_latest_items():
    """Item 10 often follows item 1 and item 20 item 2, but only item 30 follows both."""
    pairs = [(1, 10)] * 60 + [(2, 20)] * 60 + [(1, 30), (2, 30)] * 15
    events = pd.DataFrame({"user": np.arange(150).repeat(2), "item": np.ravel(pairs)})
    events["timestamp"] = np.tile([0, 1], 150)
    firsts = [
        xdcf.Ranker(signals=[name]).fit(events).recommend(history=[1, 2], k=1).item[0]
        for name in ("sequence", "transitions")
    ]
    assert firsts == [30, 20]


def test_walks_reach_items_that_no_session_has_joined():
    """In rings of 20 items, each session goes from one item to the next."""
    first = np.arange(1000)
    events = pd.DataFrame({"user": first.repeat(2), "timestamp": np.tile([0, 1], 1000)})
    events["item"] = np.column_stack([first, first // 20 * 20 + (first + 1) % 20]).ravel()
    model = xdcf.Ranker(signals=["sequence"]).fit(events)
    assert not model.ranking.scorers[0].signals.links
    for item in (110, 550, 870):
        near = {item + step for step in (-4, -2, -1, 1, 2, 4)}
        assert len(near & set(model.recommend(history=[item], k=8).item)) >= 4


def test_only_the_next_event_and_a_visit_use_the_sequence():
    model = xdcf.Ranker().fit(dated(clubs()))
    scorer = model.ranking.scorers[0]
    fitted = scorer.signals.fitted
    links, walks = fitted["sequence"].links["logs"], fitted["sequence"].embeddings["walks"]
    other = Signal(
        links={"logs": replace(links, table=links.table.rows(np.arange(120)[::-1]))},
        embeddings={"walks": replace(walks, items=walks.items[::-1].copy())},
    )
    changed = replace(scorer, signals=replace(scorer.signals, fitted=fitted | {"sequence": other}))
    log = model.event_log
    for placement, is_same in [("home", True), ("next", False)]:
        query = xdcf.Query(np.arange(300), placement=placement, histories=log.prepared, now=log.now)
        scores = [each.top(query.changed(reasons=True), 5, 1).scores for each in (scorer, changed)]
        assert np.array_equal(*scores) == is_same


def test_the_lines_of_large_orders_are_no_sequence():
    events = clubs()
    orders = events.assign(timestamp=START + events.user * DAY)
    assert "sequence" not in xdcf.Ranker().fit(orders).ranking.signals


def test_a_long_history_adds_each_item_s_strongest_links_within_the_budget(monkeypatch):
    """Items 0 to 3 each lead to 32 others of their own, the lowest first."""
    links = np.zeros((160, 160))
    links[np.arange(4).repeat(32), np.arange(32, 160)] = np.tile(np.arange(64, 32, -1), 4)
    events = pd.DataFrame({"user": np.arange(1, 161), "item": [f"{x:03}" for x in range(160)]})
    for budget, each in [(128, 32), (32, 8)]:
        signal = Signal(links={"own": Links(strongest_links(links), budget=budget)})
        monkeypatch.setitem(SIGNALS, "given", lambda _, signal=signal: signal)
        lists = (
            xdcf.Ranker(signals=["given"]).fit(events).recommend(history=[*events.item[:4]], k=150)
        )
        linked = lists.item[lists.score > 2 * lists.score.min()].astype(int)
        assert sorted(linked) == [x for x in range(32, 160) if x % 32 < each]


def test_what_sells_now_goes_before_what_once_did():
    rng = np.random.default_rng(0)
    day = rng.random(5000) * 100
    item = np.round(day / 2 - rng.exponential(2, 5000)).clip(0).astype(int)
    events = pd.DataFrame(
        {"user": rng.integers(1, 2500, 5000), "item": item, "timestamp": START + day * DAY}
    )
    lists = xdcf.Ranker().fit(events).recommend(["stranger"], k=4, unknown="ignore")
    assert lists.item.min() >= 44


def test_an_item_that_took_off_after_the_holdout_began_is_listed():
    hit = pd.DataFrame({"user": np.arange(0, 300, 12), "item": 600, "timestamp": START + 100 * DAY})
    lists = xdcf.Ranker().fit(pd.concat([dated(clubs()), hit])).recommend(np.arange(6, 300, 12))
    assert (lists.item == 600).sum() > 20


def test_buying_again_and_one_fit_for_both_kinds_of_list():
    events = clubs()
    staples = events.groupby("user").head(1)
    model = xdcf.Ranker().fit(dated(pd.concat([events, *[staples] * 6])))
    again = model.recommend(range(300), k=1, exclude_seen=False, reasons=True)
    assert (again.item.to_numpy() == staples.item).mean() > 0.95
    assert set(again.reason) == {"bought before"}
    new = model.recommend(range(300), k=3)
    assert new.merge(events).empty
    assert in_own_club(new) > 0.9


def test_a_cart_says_more_than_a_view():
    rng, rows = np.random.default_rng(0), []
    for user in range(1, 300):
        for visit, (bought, viewed) in enumerate(rng.permutation(100)[:8].reshape(4, 2)):
            steps = [(bought, "cart"), (viewed, "view")][:: rng.choice([1, -1])]
            rows += [(user, *step, START + visit) for step in [*steps, (bought, "buy")]]
    events = pd.DataFrame(rows, columns=["user", "item", "event", "timestamp"])
    last = events.groupby("user").tail(1)
    model = xdcf.Ranker(target="buy", holdout="last").fit(events.drop(last.index))
    assert (model.recommend(range(1, 300), k=1).item.to_numpy() == last.item).mean() > 0.9


def test_a_disliked_item_counts_for_less():
    rng = np.random.default_rng(0)
    liked, disliked = clubs(each=5).assign(rating=5), clubs(each=2, seed=1).assign(rating=1)
    disliked["item"] = (disliked.item + rng.integers(1, 6, 300)[disliked.user]) % 120
    model = xdcf.Ranker().fit(pd.concat([liked, disliked]))
    for stars, club in [([5, 5, 1, 1], 0), ([1, 1, 5, 5], 1)]:
        history = pd.DataFrame({"user": "zoe", "item": [0, 6, 1, 7], "rating": stars})
        assert (model.recommend(history=history, k=5).item % 6 == club).mean() > 0.5


def two_domains(music_users):
    music = clubs(seed=1).assign(domain="music")
    music = music.assign(user=music_users[music.user], item=music.item + 120)
    return pd.concat([clubs().assign(domain="books"), music[music.user >= 60]])


def test_a_related_domain_serves_newcomers():
    model = xdcf.Ranker().fit(two_domains(np.arange(300)))
    assert in_own_club(model.recommend(range(60), k=5, domain="music")) > 0.9


def test_an_unrelated_domain_is_not_listened_to():
    model = xdcf.Ranker().fit(two_domains(np.random.default_rng(0).permutation(300)))
    lists = model.recommend(range(60), k=5, domain="music")
    assert lists.groupby("user").item.agg(tuple).nunique() == 1
    mixed = model.recommend(range(60, 300), k=30, reasons=True)
    assert set(mixed.domain) == {"books", "music"}
    assert (mixed.groupby("user").score.diff().dropna() <= 0).all()


@pytest.mark.parametrize(
    ("readers", "linked", "scorers"), [(600, 150, 1), (600, 39, 2), (300, 39, 1)]
)
def test_a_thin_domain_needs_a_clearer_link_than_another(readers, linked, scorers):
    """Only the first of the listeners keep their IDs, and so their clubs of books."""
    ids = np.append(np.arange(linked), np.random.default_rng(0).permutation(range(linked, 150)))
    music = clubs(150, each=4, seed=1).assign(domain="music")
    music = music.assign(user=ids[music.user].astype(int), item=music.item + 120)
    model = xdcf.Ranker().fit(pd.concat([clubs(readers).assign(domain="books"), music]))
    assert len(model.ranking.scorers) == scorers


@pytest.mark.parametrize("column", ["words", "embedding"])
def test_new_items_reach_ordinary_lists(column):
    club, rng = np.arange(126) % 6, np.random.default_rng(0)
    values = {
        "words": [f"Number {at} of our topic{kind} range" for at, kind in enumerate(club)],
        "embedding": list(rng.normal(size=(6, 16))[club] + rng.normal(0, 0.3, (126, 16))),
    }
    items = pd.DataFrame({"item": range(126), column: values[column]})
    model = xdcf.Ranker().fit(clubs(), item_features=items)
    lists = model.recommend(k=14, reasons=True).query("item >= 120")
    assert lists.user.nunique() > 150
    assert in_own_club(lists) > 0.9
    assert lists.reason.isin(["new", "new and similar"]).all()
    assert (model.similar_items([120], k=5).similar_item % 6 == 0).all()


def test_features_serve_users_with_no_history():
    users = pd.DataFrame({"user": range(312), "town": [f"town {at % 6}" for at in range(312)]})
    model = xdcf.Ranker().fit(clubs(), user_features=users)
    assert in_own_club(model.recommend(range(300, 312), k=5)) > 0.9
