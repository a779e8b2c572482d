"""How near each hot kernel comes to the machine's limits, on one thread.

The limits are what OpenBLAS reaches on a large product, and what NumPy reaches on a copy or on
gathering rows at random. Operations are counted from the source, and leave out all bookkeeping.
"""

import timeit

import numpy as np
import pyarrow as pa
import pytest
from threadpoolctl import threadpool_limits

import xdcf
from bench.kernel_times import watched
from bench.tasks import task
from xdcf import _core
from xdcf.data.ids import buffers
from xdcf.models.exposure.model import MIX_SIZE

pytestmark = pytest.mark.table("Kernels against the machine's limits, on one thread")

RNG = np.random.default_rng(0)


def best(work):
    return min(timeit.repeat(work, number=1, repeat=5))


@pytest.fixture(scope="module")
def peak():
    square = np.ones((2048, 2048), np.float32)
    with threadpool_limits(1):
        return 2 * 2048**3 / best(lambda: square @ square) / 1e9


@pytest.fixture(scope="module")
def ratings():
    return xdcf.read(task("ml-1m")[0])


@pytest.fixture
def report(note):
    def add(kernel, unit, rate, limit):
        figures = {"reached": f"{rate:.3g}", "limit": f"{limit:.3g}"}
        note(kernel=kernel, unit=unit, **figures, share=f"{rate / limit:.0%}")

    return add


@pytest.fixture
def gigaflops(monkeypatch):
    """The rate of one kernel within ``work``, given its operations in a call."""

    def measure(name, operations, work):
        totals = np.zeros(2)

        def record(seconds, arguments):
            totals[:] += seconds, operations(*arguments)

        monkeypatch.setattr(_core, name, watched(name, record))
        work()
        return totals[1] / totals[0] / 1e9

    return measure


def bayes_fit(ratings):
    return xdcf.BayesCF(factors=30, sweeps=20, threads=1).fit(ratings)


def test_bayes_rows(ratings, gigaflops, peak, report):
    def operations(chain, sweep, of_users, *_):
        """Half a Gram matrix and three passes for each rating, and a Cholesky for each row."""
        rows = len(ratings.index.users if of_users else ratings.index.items)
        return len(ratings) * 31 * (32 + 6) + rows * 31**3 / 3

    rate = gigaflops("draw_rows", operations, lambda: bayes_fit(ratings))
    report("BayesCF: factors", "GFLOP/s", rate, peak)


def test_bayes_latents(ratings, gigaflops, peak, report):
    each = 2 * 30 + 3 * 100 + 30  # a product, three normal intervals and a quantile
    rate = gigaflops("draw_latents", lambda *_: each * len(ratings), lambda: bayes_fit(ratings))
    report("BayesCF: latent values and styles", "GFLOP/s", rate, peak)


def test_psychometric(ratings, gigaflops, peak, report):
    each = 16 * 65  # in each dimension: an exp, Horner's rule with two derivatives, and the steps
    model = xdcf.CFMPM(dimensions=16, epochs=20, threads=1)
    rate = gigaflops(
        "psychometric_epoch", lambda *_: each * len(ratings), lambda: model.fit(ratings)
    )
    report("CFMPM: descent", "GFLOP/s", rate, peak)


def test_exposure(ratings, gigaflops, peak, report):
    def operations(starts, columns, *rest):
        return (rest[-3] + 1) * (len(columns) * 4 * 64 + len(starts) * 2 * 64**2)

    model = xdcf.Biases(threads=1).fit(ratings)
    rate = gigaflops("solve_exposure", operations, lambda: model.recommend([]))
    report("Exposure: least squares", "GFLOP/s", rate, peak)


def test_ranking(peak, report):
    """Items of one length and no votes, so that no tile can be skipped."""
    users, items = 1200, 50_000
    tastes, factors = (RNG.choice(np.float32([-1, 1]), (size, 64)) for size in (users, items))
    factors *= RNG.permutation(np.linspace(0.5, 1.5, 64, dtype=np.float32))
    none = np.zeros(0, np.int32)
    flat = np.zeros(items, np.int16), 1, np.zeros(items, np.float32)
    ranker = _core.Ranker(factors, *flat, np.zeros(items + 1, int), none, none.view(np.float32))
    asked = np.arange(users, dtype=np.int32), tastes, np.zeros(users + 1, int), none
    blend = none.view(np.uint8), True, np.ones((1, MIX_SIZE), np.float32), 1
    focusing = factors, np.zeros((0, 64**2), np.float32), 1, 1, 0
    seconds = best(lambda: ranker.top(*asked, *blend, *focusing, 10, 1))
    report("Lists: scoring and top-k", "GFLOP/s", 2 * 64 * users * items / seconds / 1e9, peak)


def test_splitting(ratings, report):
    text = ratings.to_pandas()[:100_000].to_csv(index=False, header=False).encode()
    large = np.ones(1 << 28, np.uint8)
    copy = large.copy()
    limit = large.nbytes / best(lambda: np.copyto(copy, large)) / 1e9
    rate = len(text) / best(lambda: _core.split_plain_rows(text, ",", True, "ttnn")) / 1e9
    report("Reading: splitting CSV, against a copy", "GB/s", rate, limit)


def test_numbering(report):
    codes = RNG.integers(200_000, size=2_000_000)
    ids, coder = buffers(pa.array(codes).cast(pa.large_string())), _core.IdCoder()
    table, found = np.ones((1 << 19, 3)), np.ones((len(codes), 3))  # the size of the coder's own
    places = RNG.integers(len(table), size=200_000)[codes]
    limit = len(codes) / best(lambda: table.take(places, 0, found, "clip")) / 1e6
    rate = len(codes) / best(lambda: coder.encode(*ids)) / 1e6
    report("Reading: numbering IDs, against a gather", "million/s", rate, limit)
