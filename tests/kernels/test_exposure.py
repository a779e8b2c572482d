"""The kernels behind lists, each against brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.kernels.test_linear import compressed, normal
from xdcf import _core

seeds = st.integers(0, 10_000)


def assert_leaders(codes, scores, exact):
    """Each row holds the best finite entries of ``exact``; rounding may swap near ties."""
    assert_allclose(scores, -np.sort(-exact)[:, : codes.shape[1]], rtol=1e-4, atol=1e-5)
    assert_array_equal(codes >= 0, np.isfinite(scores))
    for row, found, claimed in zip(exact, codes, scores, strict=True):
        real = found[found >= 0]
        assert len(set(real)) == len(real)
        assert_allclose(row[real], claimed[found >= 0], rtol=1e-4, atol=1e-5)


def grams_of(factors, group, count):
    return np.stack([(factors.T * (group == each) @ factors).ravel() for each in range(count)])


def exact_factors(other, seen, counted, confidence):
    weights = np.where(seen, confidence, counted.astype(float))
    return np.linalg.solve(
        other.T * weights @ other + 0.7 * np.eye(other.shape[1]), other.T @ (weights * seen)
    )


@given(seeds, st.sampled_from([8, 24, 32, 64]), st.integers(1, 4), st.floats(1, 20))
def test_factors_solve_the_weighted_normal_equations(seed, rank, group_count, confidence):
    rng = np.random.default_rng(seed)
    other, group = 0.2 * normal(rng, 50, rank), rng.integers(0, group_count, 50)
    seen = rng.random((8, 50)) < np.linspace(0, 0.4, 8)[:, None] ** 2
    present = seen @ np.eye(group_count, dtype=bool)[group]
    grams = grams_of(other, group, group_count)
    own = normal(rng, 8, rank)
    _core.solve_exposure(
        *compressed(seen), *compressed(present), other, grams, confidence, 0.7, 100, own, 1
    )
    for row, counted in enumerate(present[:, group]):
        assert_allclose(own[row], exact_factors(other, seen[row], counted, confidence), atol=1e-3)


def walk(seen, user_weights, item_weights, budget, count, threads=1):
    patterns = (*compressed(seen.T), *compressed(seen))
    return _core.find_neighbours(*patterns, user_weights, item_weights, budget, count, threads)


def exact_walk(seen, user_weights, item_weights):
    sums = (seen.T * user_weights.astype(float)) @ seen * item_weights
    np.fill_diagonal(sums, 0)
    return sums


@given(seeds, st.integers(1, 30), st.integers(2, 60), st.floats(0.02, 0.6), st.integers(1, 12))
def test_neighbours_are_the_strongest_two_step_walks(seed, users, items, density, count):
    rng = np.random.default_rng(seed)
    seen = rng.random((users, items)) < density
    weights = [rng.uniform(0.1, 1, size).astype(np.float32) for size in seen.shape]
    sums = exact_walk(seen, *weights)
    found = walk(seen, *weights, 10**9, min(count, items), threads=2)
    assert_leaders(*found, np.where(sums > 0, sums, -np.inf))


def test_a_walk_over_its_budget_estimates_the_whole_walk():
    rng = np.random.default_rng(0)
    seen = rng.random((6000, 12)) < np.linspace(0.2, 0.8, 12)
    weights = [np.ones(size, np.float32) for size in seen.shape]
    codes, found = walk(seen, *weights, budget=4000, count=3)
    exact = np.take_along_axis(exact_walk(seen, *weights), codes, axis=1)
    assert (found != exact).mean() > 0.9
    assert_allclose(found, exact, rtol=0.1)


@pytest.mark.parametrize("exclude_seen", [True, False])
@given(seeds, st.integers(1, 15), st.integers(1, 400), st.sampled_from([8, 24]), st.integers(1, 4))
def test_the_ranker_equals_brute_force(exclude_seen, seed, users, items, rank, group_count):
    rng = np.random.default_rng(seed)
    # Lengths that vary this much let the ranker skip most tiles.
    factors = 0.05 * normal(rng, items, rank) * np.exp(1.2 * normal(rng, items, 1))
    group = rng.integers(0, group_count, items, np.int16)
    popularity, own = rng.random(items, np.float32), 4 * normal(rng, users, rank)
    links = rng.random((items, items), np.float32) * (rng.random((items, items)) < 0.05)
    seen = rng.random((users, items)) < rng.random((users, 1)) ** 6
    allowed = rng.random(items) < rng.choice([0.03, 0.5, 1])
    mixes = rng.random((group_count, 11), np.float32) * (rng.random((group_count, 11)) < 0.8)
    k = rng.integers(1, min(items, 12) + 1)

    def signals(seen, tastes):
        votes = (seen @ links) / np.sqrt(np.maximum(seen.sum(axis=1, keepdims=True), 1))
        return np.stack(np.broadcast_arrays(tastes @ factors.T, votes, popularity), axis=-1)

    present, thin, absent, halfway, focus = np.hsplit(mixes[group], [3, 6, 9, 10])
    there = seen.astype(int) @ (group[:, None] == group)
    focus = focus.T * (there > 0) * (there < seen.sum(axis=1, keepdims=True))
    parts = signals(seen, own.astype(float)) * (1 - focus[..., None])
    for inside in np.arange(group_count)[:, None] == group:
        tastes = np.array([exact_factors(factors, row, inside, 3) for row in seen & inside])
        parts += signals(seen & inside, tastes) * (focus * inside)[..., None]
    share = there / np.maximum(there + halfway.T, 1)
    busy, few, none = ((parts * blend).sum(axis=2) for blend in (present, thin, absent))
    exact = np.where(there > 0, share * busy + (1 - share) * few, none)
    exact = ((np.hypot(exact, 1e-3) + exact) / 2) ** 1.5
    exact[~allowed | (seen & exclude_seen)] = -np.inf

    ranker = _core.Ranker(
        factors, group, group_count, popularity, *compressed(links > 0), links[links > 0]
    )
    grams = grams_of(factors, group, group_count)
    mask = np.zeros(0, np.uint8) if allowed.all() else allowed.astype(np.uint8)

    def top(rows, threads):
        asked = (np.arange(users, dtype=np.int32)[rows], own, *compressed(seen), mask, exclude_seen)
        return ranker.top(*asked, mixes, 1.5, factors, grams, 3, 0.7, 200, k, threads)

    together, alone = top(slice(None), 2), top(slice(-1, None), 1)
    assert_leaders(together[0], np.where(together[0] < 0, -np.inf, together[1]), exact)
    assert_array_equal(together[0][-1:], alone[0])
