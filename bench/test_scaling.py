"""More threads, and more ratings: from a file to a saved model."""

import multiprocessing
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import xdcf
from bench.kernel_times import watched
from bench.memory import resident
from bench.tasks import task
from xdcf import _core

SWEEPS = 10


@pytest.mark.table("Threads, fitting ml-1m")
@pytest.mark.parametrize("threads", [2, 1])
@pytest.mark.parametrize("name", ["CFMPM", "BayesCF"])
def test_threads(name, threads, timed):
    ratings, model = xdcf.read(task("ml-1m")[0]), getattr(xdcf, name)(threads=threads)
    rounds = 3 if name == "CFMPM" else 1
    timed(lambda: model.fit(ratings), task=name, library=f"xdcf, threads={threads}", rounds=rounds)


@pytest.mark.table("A default fit ÷ one with threads=1: the median and the worst of five pairs")
@pytest.mark.parametrize("name", ["Ranker", "BayesCF", "CFMPM", "CDN", "DHCD"])
def test_busy_machine(name, note):
    data = {"Ranker": "amazon-music", "CDN": "amazon-instruments", "DHCD": "amazon-instruments"}
    rows, settings = task(data.get(name, "ml-100k"))[0], {"epochs": 1} if name == "DHCD" else {}
    ratings = xdcf.read(rows.head(3000) if settings else rows)

    def seconds(threads):
        start = time.perf_counter()
        getattr(xdcf, name)(threads=threads, **settings).fit(ratings)
        return time.perf_counter() - start

    def ratios():
        found = [seconds(None) / seconds(1) for _ in range(5)]
        return f"{np.median(found):.2f}, {max(found):.2f}"

    seconds(None)
    note(model=name, idle=ratios())
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        note(**{"beside two busy processes": ratios()})
    finally:
        for each in busy:
            each.kill()
            each.wait()


def write_ratings(path, count):
    """A hundred ratings a user and a thousand an item on average, both with long tails."""
    rng = np.random.default_rng(0)
    users, items, step = count // 100, count // 1000, 10_000
    quality, trait = rng.normal(0, 0.5, items), rng.normal(0, 0.5, (items, 2))
    schema = pa.schema([("user", pa.int64()), ("item", pa.int64()), ("rating", pa.int8())])
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for first in range(0, users, step):
            user = (step * rng.random(115 * step) ** 2).astype(np.int64)
            pairs = np.unique(user * items + (items * rng.random(len(user)) ** 3).astype(np.int64))
            user, item = np.divmod(rng.permutation(pairs)[: 100 * step], items)
            liking = 3.6 + rng.normal(0, 0.4, step)[user] + quality[item]
            liking += (rng.normal(0, 0.7, (step, 2))[user] * trait[item]).sum(axis=1)
            rating = np.rint(liking + rng.normal(0, 0.7, len(user))).clip(1, 5)
            writer.write_table(
                pa.table([first + user, item, rating.astype(np.int8)], schema=schema)
            )


@pytest.fixture(scope="module", params=[10**7, 10**8], ids=["10M", "100M"])
def ratings_file(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("scaling") / "ratings.csv"
    write_ratings(path, request.param)
    yield path
    path.unlink()


def time_passes():
    """From now on, collect the seconds of each call of the kernels that make up a pass."""
    taken = []
    for name in ("psychometric_epoch", "draw_rows", "draw_latents", "gap_likelihood"):
        setattr(_core, name, watched(name, lambda seconds, _: taken.append(seconds)))
    return taken


def file_to_model(name, path):
    """Passes are fixed, so that the two sizes do the same number."""
    model = xdcf.CFMPM(epochs=SWEEPS) if name == "CFMPM" else xdcf.BayesCF(sweeps=SWEEPS)
    passes, marks = time_passes(), [time.perf_counter()]
    ratings = xdcf.read(path)
    marks.append(time.perf_counter())
    model.fit(ratings)
    count, each_pass = len(ratings), sum(passes) / SWEEPS
    del ratings
    marks.append(time.perf_counter())
    model.save(path.with_suffix(".xdcf"))
    marks.append(time.perf_counter())
    path.with_suffix(".xdcf").unlink()
    return count, np.diff(marks), each_pass, resident("VmHWM")


@pytest.mark.slow
@pytest.mark.table(f"From a CSV file to a saved model, in seconds, with {SWEEPS} passes")
@pytest.mark.parametrize("name", ["CFMPM", "BayesCF"])
def test_size(name, ratings_file, note):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        count, seconds, each_pass, peak = pool.apply(file_to_model, (name, ratings_file))
    note(model=name, ratings=f"{count:,}")
    note(
        **{
            step: f"{taken:.1f}"
            for step, taken in zip(["read", "fit", "save"], seconds, strict=True)
        }
    )
    note(**{"one pass": f"{each_pass:.3g}"})
    note(**{"peak GB": f"{peak / 1e9:.2f}", "bytes a rating": f"{peak / count:.0f}"})
