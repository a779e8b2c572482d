"""What holds for any list, and for the holdout behind it."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import xdcf
from tests.ranking.planted import clubs, dated
from xdcf.arrays import owners
from xdcf.data.histories import Histories
from xdcf.data.log.event_log import EventLog, histories_of
from xdcf.data.sparse import Sparse
from xdcf.ranking.query import Query
from xdcf.ranking.shards import Shard, Shards
from xdcf.ranking.signals import SignalData
from xdcf.ranking.stats import event_stats, sampled_times
from xdcf.ranking.training.cases import ALL_ITEMS
from xdcf.ranking.training.fitting import RankerSettings
from xdcf.ranking.training.holdout import Holdout

USERS = np.arange(-1, 100, dtype=np.int32)


@functools.cache
def shop():
    """More items than the candidates and the most popular together."""
    events = xdcf.read_events(dated(clubs(1200, 2000, count=40, each=12)))
    return histories_of(events, len(events.index.users), 1), events.index


@functools.cache
def log():
    return EventLog(shop()[0]).with_clock()


@functools.cache
def fitted(threads=2):
    return RankerSettings().fit(shop()[1], log(), "auto", threads)


def ask(histories, users, **fields):
    return Query(users, histories=histories, now=log().now, **fields)


def test_one_result_for_any_threads_and_any_batch():
    histories = shop()[0]
    together = fitted().top(ask(histories, USERS, reasons=True), 10, threads=2)
    for part, other in zip(
        together.arrays, fitted(1).top(ask(histories, USERS, reasons=True), 10).arrays, strict=True
    ):
        assert_array_equal(part, other)
    assert_array_equal(fitted().top(ask(histories, USERS[[40]]), 10).scores[0], together.scores[40])


def test_candidates_hold_what_scoring_every_item_gives():
    scorer, asked = fitted().scorers[0], ask(shop()[0], USERS)
    usual, exact = (scorer.top(asked, 10, 2, depth).items for depth in (0, 2000))
    assert (exact[:, :, None] == usual[:, None]).any(axis=2).mean() > 0.97


def test_scores_add_up_to_one():
    totals = fitted().top(ask(shop()[0], USERS), 2000, threads=2).scores.sum(axis=1)
    assert ((totals > 0.75) & (totals < 1.33)).mean() > 0.9


def test_no_filter_or_length_changes_a_score():
    asked, allowed = ask(shop()[0], USERS), np.arange(len(shop()[1].items)) % 9 == 0
    whole, some = fitted().top(asked, 2000, threads=2), fitted().top(asked.only(allowed), 1)
    np.testing.assert_allclose(whole.scores[whole.items == some.items], some.scores[:, 0], 1e-5)


@pytest.mark.parametrize("exclude_seen", [True, False])
@pytest.mark.parametrize("share", [0.1, 0.6, 1])
@pytest.mark.parametrize("is_boosted", [True, False])
def test_a_page_begins_with_each_shorter_one(exclude_seen, share, is_boosted):
    """The second user has most of the best sellers, and more than the first tier's candidates."""
    count, rng = len(shop()[1].items), np.random.default_rng(0)
    items = np.argsort(-fitted().scorers[0].signals.item_users)[:700].astype(np.int32)
    histories = Histories(np.array([0, 5, 700]), items, np.zeros(700, np.int16))
    asked = ask(histories, [0, 1, -1], exclude_seen=exclude_seen)
    asked = asked.only(rng.random(count) < share) if share < 1 else asked
    if is_boosted:
        asked = asked.changed(boosts=rng.random(count, np.float32), pins=items[-20:])
    whole = fitted().top(asked, 400)
    assert share < 0.6 or (whole.items >= 0).all()
    for k in (1, 49, 50, 51, 130, 399):
        for own, longer in zip(fitted().top(asked, k).arrays, whole.arrays, strict=True):
            assert_array_equal(own, longer[:, :k])


@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from([1, 10, 150, 2500]),
    st.sampled_from([0, 0.003, 0.3, 1]),
    st.sampled_from([0, 0.5, 0.99]),
    st.sampled_from([None, 0, 0.01, 0.7]),
    st.booleans(),
)
def test_any_filter_gives_a_full_list_in_order(seed, k, allowed, denied, listed, exclude_seen):
    (histories, index), rng = shop(), np.random.default_rng(seed)
    users, count = rng.choice(USERS, 3), len(index.items)
    allowed, deny = rng.random(count) < allowed, rng.random((3, count)) < denied
    allow = rng.random((3, count)) < (1 if listed is None else listed)

    def rows(mask):
        return Sparse.of_pairs(*(x.astype(np.int32) for x in mask.nonzero()), 3, count)

    filters = {
        "allowed": allowed,
        "deny": rows(deny),
        "allow": None if listed is None else rows(allow),
    }
    top = fitted().top(ask(histories, users, exclude_seen=exclude_seen, **filters), k)
    possible, own = allowed & allow & ~deny, histories.of_users(users)
    possible[owners(own.starts), own.item] &= not exclude_seen
    for items, scores, may in zip(top.items, top.scores, possible, strict=True):
        length = min(k, may.sum())
        assert len(set(items[:length])) == length == np.count_nonzero(items >= 0)
        assert may[items[:length]].all()
        assert (np.diff(scores) <= 0).all()


def test_an_entry_is_clearly_lower_without_the_item_that_it_names():
    own = shop()[0].of_users(users := np.arange(1000, dtype=np.int32))
    own = own.take(np.arange(len(own)) % 4 == 0)  # three items each
    top = fitted().top(ask(own, users, reasons=True), 1)
    entries = Sparse(np.arange(1001), top.items[:, 0].copy(), len(shop()[1].items))
    rest = own.take(own.item != top.because[owners(own.starts), 0])
    kept = fitted().top(ask(rest, users, allow=entries), 1).scores / top.scores
    assert (named := top.because >= 0).mean() > 0.3
    assert (kept[named] < 0.9).mean() > 0.9


def test_a_history_out_of_range_is_refused():
    histories = shop()[0]
    with pytest.raises(ValueError, match="out of range"):
        fitted().top(ask(replace(histories, item=histories.item + 10**6), USERS), 10)


@pytest.mark.parametrize("method", ["time", "last", "random"])
def test_no_answer_reaches_the_signals(method):
    """Each event has an item of its own here, so an item tells which event it is."""
    histories = shop()[0]
    count = len(histories)
    shard = Shard(replace(histories, item=np.arange(count, dtype=np.int32)), count, 1)
    domains = np.arange(count, dtype=np.int16) % 2
    shards, everything, answers = Shards([shard]), np.ones(count, bool), []
    stats, times = event_stats(shards, log().now, domains), sampled_times(shards, log().now)
    data = SignalData(shards, None, None, everything, domains, stats, count, log().now, 0, 1)
    for fold in range(1 if method == "last" else 2):
        holdout = Holdout.of(data, method, times, everything, fold)
        kept, cases = holdout.split(shard)
        assert {each.scope for each in cases} == {-2, -1, 0, 1}
        for each in cases:
            wanted, own = each.answers, each.histories.of_users(each.query.users)
            assert not np.isin(wanted.columns, kept.histories.item).any()
            assert not wanted.holds(owners(own.starts), own.item).any()
        assert {each.query.placement for each in cases} >= {"next", "visit", "cart"}
        answers.append(cases[0].answers.columns)
        if method == "time":
            assert cases[0].scope == ALL_ITEMS
            assert kept.histories.time.max() < histories.time[answers[-1]].min()
    assert len(np.unique(np.concatenate(answers))) == sum(map(len, answers)) > 500


def test_a_thin_domain_has_cases_of_users_who_know_it():
    histories, domains = shop()[0], (np.arange(len(shop()[1].items)) % 10 == 0).astype(np.int16)
    shards, everything = Shards([Shard(histories, len(domains), 1)]), domains >= 0
    stats, times = event_stats(shards, log().now, domains), sampled_times(shards, log().now)
    data = SignalData(shards, None, None, everything, domains, stats, len(histories), 0, 0, 1)
    cases = Holdout.of(data, "random", times, ~everything, 0).split(shards.parts[0])[1]
    home = {x.scope: x for x in cases[::-1] if x.query.placement == "home"}
    assert domains[home[1].answers.columns].all()
    among_all = domains[home[ALL_ITEMS].answers.columns].sum()
    assert len(home[1].answers.columns) >= among_all > 10
