"""Sorting pairs, picking leaders and dealing ratings into blocks."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.psychometric.twin import random_model, rates
from xdcf import _core
from xdcf.arrays import starts_of

seeds = st.integers(0, 10_000)


def check_sorted(rng, count, majors, minors, threads):
    major, minor = (rng.integers(0, size, count, np.int32) for size in (majors, minors))
    starts, order = _core.sort_pairs(major, minor, majors, threads)
    assert_array_equal(order, np.lexsort((minor, major)))
    assert_array_equal(starts, np.searchsorted(np.sort(major), np.arange(majors + 1)))


@given(seeds, st.integers(0, 300), st.integers(1, 40), st.sampled_from([1, 3, 1000, 2**31 - 1]))
def test_pairs_are_sorted_stably(seed, count, majors, minors):
    check_sorted(np.random.default_rng(seed), count, majors, minors, threads=1)


@pytest.mark.parametrize("majors", [1, 700, 300_000])
def test_many_pairs_are_sorted_on_several_threads(majors):
    check_sorted(np.random.default_rng(0), 100_000, majors, 50, threads=3)


@given(seeds, st.integers(1, 150), st.integers(1, 40), st.sampled_from([2, 10, 10**6]))
def test_top_k_breaks_ties_by_column_and_skips_what_is_ruled_out(seed, columns, k, distinct):
    rng, k = np.random.default_rng(seed), min(k, columns)
    scores = rng.integers(-distinct, distinct, (6, columns)).astype(np.float32)
    odd = rng.random(scores.shape) < np.linspace(0, 1, 6)[:, None]
    scores[odd] = rng.choice([-np.inf, np.nan, np.inf], odd.sum(), p=[0.48, 0.48, 0.04])
    for row, codes, best in zip(scores, *_core.top_k(scores, k, 2), strict=True):
        order = [code for code in np.argsort(-row, kind="stable") if row[code] > -np.inf][:k]
        assert codes.tolist() == order + [-1] * (k - len(order))
        assert best.tolist() == row[order].tolist() + [-np.inf] * (k - len(order))


def grid_of(rng, users, items, density, side, threads=1):
    """Some users and items have no ratings, and a few have most of them."""
    chances = density * np.outer(rng.exponential(size=users), rng.exponential(size=items))
    rated = rng.random((users, items)) < chances
    user, item = np.nonzero(rated)
    values = rng.uniform(1, 5, len(user)).astype(np.float32)
    starts = starts_of(rated.sum(axis=1))
    return SimpleNamespace(
        grid=_core.BlockGrid(starts, item.astype(np.int32), values, items, side, threads),
        ratings=list(zip(user.tolist(), item.tolist(), values.tolist(), strict=True)),
        model=random_model(rng, users, items),
        factors=(np.ones(users, np.float32), np.ones(items, np.float32)),
    )


def run_epoch(case, steps, number, threads=1):
    return _core.psychometric_epoch(case.model, steps, *case.factors, case.grid, 7, number, threads)


@given(seeds, st.integers(1, 30), st.integers(1, 30), st.sampled_from([0, 1, 2, 3, 16]))
def test_an_epoch_visits_each_rating_once(seed, users, items, side):
    case = grid_of(np.random.default_rng(seed), users, items, 0.5, side)
    # With no weights every score is zero, so the loss adds up the squares of what was visited.
    case.model.users[:, 16:] = 0
    for number in range(2):
        loss = run_epoch(case, rates(), number)
        assert loss == pytest.approx(sum(value**2 for *_, value in case.ratings), rel=1e-5)
        assert sorted(case.grid.ratings()) == case.ratings


def test_each_epoch_has_a_new_order():
    case = grid_of(np.random.default_rng(0), 100, 100, 0.5, side=1)
    places = []
    for number in range(3):
        places.append(np.argsort([value for *_, value in case.grid.ratings()]))
        run_epoch(case, rates(), number)
    assert np.abs(np.corrcoef(places) - np.eye(3)).max() < 0.06


def test_blocks_give_one_result_for_any_thread_count():
    results = []
    for threads in (1, 2, 5):
        case = grid_of(np.random.default_rng(0), 600, 500, 0.4, 0, threads)
        assert case.grid.ratings() != case.ratings, "the data must fill several blocks"
        steps = rates(interest=0.1, difficulty=0.1, weight=0.001, threshold=0.001)
        losses = [run_epoch(case, steps, number, threads) for number in range(2)]
        model = case.model
        results.append(np.r_[losses, model.thresholds, model.users.ravel(), model.items.ravel()])
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])
