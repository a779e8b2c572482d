"""The ranker's kernels against slow NumPy twins."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from xdcf import _core
from xdcf.arrays import owners
from xdcf.data.histories import Histories
from xdcf.data.sparse import Sparse
from xdcf.ranking.shards import Shard, Shards
from xdcf.ranking.signals import SignalData, als, ease, neighbours
from xdcf.ranking.signals.pruning import Pruning
from xdcf.ranking.stats import event_stats
from xdcf.ranking.training.examples import Examples

seeds = st.integers(0, 2**32 - 1)


def sparse(dense):
    return Sparse.from_scipy(csr_array(dense))


def random_matrix(rng, rows, columns, density):
    return (rng.random((rows, columns)) + 0.1) * (rng.random((rows, columns)) < density)


def signal_data(seen, **fields):
    (users, items), (user, item) = seen.shape, (x.astype(np.int32) for x in seen.nonzero())
    rows = Histories(np.array([0, len(item)]), item, np.zeros(len(item), np.int16))
    shards, domains = Shards([Shard(rows.by_user(user, users, 1), items, 2)]), np.zeros(items, "i2")
    stats = event_stats(shards, 0, domains)
    data = SignalData(shards, None, None, np.ones(items, bool), domains, stats, len(user), 0, 0, 2)
    return replace(data, **fields)


def assert_strongest(links, sums, most):
    """Each row has the largest positive sums, strongest first."""
    for row, wanted in enumerate(sums):
        found = links.rows(np.array([row]))
        assert_allclose(found.values, np.sort(wanted[wanted > 0])[::-1][:most], rtol=1e-4)
        assert_allclose(found.values, wanted[found.columns], rtol=1e-4)


@given(seeds, st.integers(1, 70), st.integers(0, 40), st.sampled_from([0.03, 0.5]), st.booleans())
def test_top_products(seed, size, most, density, equal):
    rng = np.random.default_rng(seed)
    left, right = random_matrix(rng, size, 9, density), random_matrix(rng, 9, size, density)
    weights = rng.random(size, np.float32) + 0.5
    if equal:  # many ties
        left, right, weights = np.sign(left), np.sign(right), np.ones_like(weights)
    pruning = Pruning(weights, np.full(size, most, np.int32), 10**6)
    links = pruning.of_product(sparse(left), sparse(right), 2)
    assert_strongest(links, left @ right * weights * (1 - np.eye(size)), most)


def test_links_across_domains_have_places_of_their_own():
    rng, domains = np.random.default_rng(0), np.arange(30, dtype=np.int16) % 2
    same = domains[:, None] == domains
    sums = random_matrix(rng, 30, 30, 1) * np.where(same, 100, 1) * (1 - np.eye(30))
    pruning = Pruning(np.ones(30, np.float32), np.full(30, 3, np.int32), 10**6, domains)
    kept = pruning.of_product(sparse(np.eye(30)), sparse(sums), 1).to_scipy().toarray()
    for part in (same, ~same):
        assert_allclose(
            np.sort(kept * part)[:, -4:], np.sort(sums * part)[:, -4:] * [0, 1, 1, 1], 1e-5
        )


@given(seeds)
def test_tables_of_shards_add_up(seed):
    parts = [random_matrix(np.random.default_rng([seed, at]), 12, 12, 0.4) for at in range(3)]
    pruning = Pruning(np.full(12, 7, np.float32), np.full(12, 4, np.int32), 1)
    summed = pruning.of_sum(*map(sparse, parts), threads=1)
    assert_strongest(summed, sum(parts) * (1 - np.eye(12)), 4)


@given(seeds, st.integers(1, 5))
def test_transitions(seed, steps):
    rng = np.random.default_rng(seed)
    starts = np.sort(np.r_[0, 60, rng.integers(0, 61, 6)])
    items, times = rng.integers(0, 9, 60, np.int32), np.sort(rng.random(60) * 100)
    user, sums = np.repeat(np.arange(7), np.diff(starts)), np.zeros((9, 9))
    sources, targets = rng.random((2, 60)) < 0.7
    place = np.cumsum(sources | targets)
    for first, second in np.argwhere((user[:, None] == user) & sources[:, None] & targets):
        if items[first] != items[second] and (apart := abs(place[first] - place[second])) <= steps:
            weight = 0.7 ** (apart - 1) * (1 if second > first else 0.4)
            sums[items[first], items[second]] += weight * (
                0.5 + 3 / (3 + abs(times[first] - times[second]))
            )
    pruning = Pruning(np.ones(9, np.float32), np.full(9, 5, np.int32), 10**6)
    events = starts, items, times, sources, targets
    found = _core.top_transitions(*events, steps, 0.7, 0.4, 3, pruning, 2)
    assert_strongest(pruning.table(found), sums, 5)


@given(seeds, st.integers(1, 30))
def test_all_products(seed, size):
    rng = np.random.default_rng(seed)
    left, right = random_matrix(rng, 11, 6, 0.5), np.sign(random_matrix(rng, 6, size, 0.6))
    assert_allclose(_core.all_products(sparse(left), sparse(right), 2), left @ right, rtol=1e-5)


@given(seeds, st.sampled_from([(0, 3), (7, 1), (40, 30), (900, 200)]), st.integers(1, 4))
def test_transposed(seed, shape, threads):
    dense = random_matrix(np.random.default_rng(seed), *shape, 0.7).astype(np.float32)
    found, wanted = sparse(dense).transposed(threads), sparse(dense.T)
    for own, right in zip(found.arrays, wanted.arrays, strict=True):
        assert_array_equal(own, right)
    assert replace(sparse(dense), values=None).transposed(threads).values is None


def regression(seen, rng):
    """Weighted counts of shared users, in any order within a row, and all else that it takes."""
    users, items = seen.shape
    by_item = seen.T * (rng.random(users) + 0.5)
    gram, ridges = by_item @ seen, rng.random(items, np.float32) + 1
    table = sparse(gram * (rng.random(gram.shape) < 0.6) * (1 - np.eye(items)))
    order = np.lexsort([rng.random(len(table.columns)), owners(table.starts)])
    table = replace(table, columns=table.columns[order], values=table.values[order])
    wanted = np.zeros_like(gram)
    for row, source in zip(owners(table.starts), table.columns, strict=True):
        unexplained = gram[row, source] - wanted[row] @ gram[source]
        wanted[row, source] = max(unexplained, 0) / (gram[source, source] + ridges[source])
    return (table, sparse(by_item), ridges), wanted[owners(table.starts), table.columns]


@given(seeds, st.integers(1, 400), st.integers(1, 40), st.sampled_from([0.01, 0.4]))
def test_regress_rows(seed, users, items, density):
    rng = np.random.default_rng(seed)
    given, wanted = regression(rng.random((users, items)) < density, rng)
    assert_allclose(_core.regress_rows(*given, 10**6, 2), wanted, atol=1e-5)


def test_a_regression_on_a_stretch_of_the_users_is_nearly_the_same():
    rng = np.random.default_rng(0)
    given, wanted = regression(rng.random((20_000, 30)) < rng.random((20_000, 1)) ** 3, rng)
    found = _core.regress_rows(*given, 10_000, 2)
    assert 1e-4 < np.abs(found - wanted).mean() < 0.15 * wanted.mean()
    assert_array_equal(_core.regress_rows(*given, 10_000, 1), found)


def test_neighbours_do_not_count_twice_what_two_items_both_say():
    """Items 0 and 1 always go together. With item 3, each shares as many users as item 2 does."""
    seen = np.array([[1, 1, 0, 1], [0, 0, 1, 1]]).repeat(200, axis=0)
    table = neighbours.fit(signal_data(seen)).links["within"].table.to_scipy().toarray()
    assert table[2, 3] < table[0, 3] + table[1, 3] < 1.75 * table[2, 3]


def test_ease_has_the_weights_of_the_exact_regression():
    """With more items than are inverted in one piece."""
    seen = np.random.default_rng(0).random((400, 301)) < 0.05
    seen[np.arange(400), np.arange(400) % 301] = True
    table = ease.fit(signal_data(seen, is_required=True)).links["weights"].table
    gram = seen.T * seen.sum(axis=1) ** -0.5 @ seen
    gram = gram * seen.sum() / gram.trace() + 3 * seen.sum() / 400 * np.eye(301)
    inverse = np.linalg.inv(gram)
    exact = (inverse / -inverse.diagonal())[owners(table.starts), table.columns]
    assert_allclose(table.values / table.values.mean(), exact / exact.mean(), atol=2e-3)


def test_least_squares_settle_where_the_exact_equations_do():
    """With two domains, so that a user's absence from one counts for nothing."""
    rng, domains = np.random.default_rng(0), np.arange(40, dtype=np.int16) // 20
    entered = np.array([[1, 1], [1, 0], [0, 1]])[np.arange(90) // 30][:, domains]
    seen = entered * (
        rng.random((90, 40)) < np.where(np.arange(90)[:, None] % 3 == np.arange(40) % 3, 0.9, 0.05)
    )
    data = signal_data(seen, domains=domains)
    signal = als.fit(data)
    for _ in range(20):
        signal = als.fit(replace(data, previous={"als": signal}))
    factors = signal.embeddings["factors"]
    weights, rank = entered + (factors.solver.confidence - 1) * seen, factors.items.shape[1]

    def solved(other, weights, seen):
        grams = np.einsum("ri,ik,il->rkl", weights, other, other) + factors.solver.ridge * np.eye(
            rank
        )
        return np.linalg.solve(grams, ((weights * seen) @ other)[..., None])[..., 0]

    users = solved(factors.items, weights, seen)
    assert np.abs(users @ factors.items.T).max() > 0.5
    assert_allclose(_core.solve_users(factors, data.shards.parts[0].by_user, 2), users, atol=0.02)
    assert_allclose(solved(users, weights.T, seen.T), factors.items, atol=0.02)


def test_the_blend_and_its_gradient():
    rng, rows, lists = (
        np.random.default_rng(0),
        5 + _core.SAMPLED_ROWS,
        np.arange(19, dtype=np.int32),
    )
    sample_weights = rng.integers(0, 4, (19, rows)).astype(np.float32)
    sample_weights[:, :5] = 1
    wanted = (sample_weights * (rng.random((19, rows)) < 0.2)).astype(np.float32)
    examples = Examples(
        rng.normal(size=(19 * rows, 8)).astype("f4"), sample_weights, wanted, np.zeros(19, "f4")
    )
    weights = rng.normal(0, 0.2, (9, _core.BLEND_UNITS)).astype(np.float32)

    def outputs(weights):
        units = examples.features @ weights[:-1]
        units[:, :-1] = units[:, :-1].clip(0)
        return np.where(sample_weights > 0, (units @ weights[-1]).reshape(19, rows), -1e4)

    assert_allclose(
        replace(examples, threads=2).outputs(weights, lists), outputs(weights), atol=1e-5
    )
    one, two = (replace(examples, threads=x).gradient(weights, lists, 0.3) for x in (1, 2))
    assert_array_equal(one, two)
    for step in rng.normal(0, 1e-7, (5, *weights.shape)):
        up, down = (examples.losses(outputs(weights + x), lists, 0.3).sum() for x in (step, -step))
        assert (one * step).sum() == pytest.approx((up - down) / 2, rel=0.01)


@pytest.mark.parametrize(
    "change",
    [
        {"columns": np.array([0, 7], "i4")},
        {"starts": np.array([0, 3, 2])},
        {"values": np.ones(1, "f4")},
    ],
)
def test_a_malformed_matrix_is_refused(change):
    good = sparse(np.eye(2))
    pruning = Pruning(np.ones(2, np.float32), np.ones(2, np.int32), 10)
    with pytest.raises(ValueError, match=r"out of range|must rise|differ in length"):
        pruning.of_product(good, replace(good, **change), 1)
