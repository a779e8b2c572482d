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


def test_numbering(report):
    codes = RNG.integers(200_000, size=2_000_000)
    ids, coder = buffers(pa.array(codes).cast(pa.large_string())), _core.IdCoder()
    table, found = np.ones((1 << 19, 3)), np.ones((len(codes), 3))  # the size of the coder's own
    places = RNG.integers(len(table), size=200_000)[codes]
    limit = len(codes) / best(lambda: table.take(places, 0, found, "clip")) / 1e6
    rate = len(codes) / best(lambda: coder.encode(*ids)) / 1e6
    report("Reading: numbering IDs, against a gather", "million/s", rate, limit)
