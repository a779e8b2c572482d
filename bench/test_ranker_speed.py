"""How long Ranker takes to fit: beside implicit, over many domains, and at scale."""

import multiprocessing
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from threadpoolctl import threadpool_limits

import xdcf
from bench.events import TASKS, ranker, task
from bench.memory import resident
from bench.peers import Implicit
from bench.tasks import data


@pytest.mark.table("Fitting, from a DataFrame; implicit at 128 factors, from its matrix")
@pytest.mark.parametrize("library", ["xdcf", "implicit"])
@pytest.mark.parametrize("name", [*TASKS, "diginetica-sessions"])
def test_fit(name, library, timed):
    train = task(name)[0]
    if library == "xdcf":
        timed(lambda: ranker(name).fit(train), task=name, library=library, rounds=1)
        return
    matrix = Implicit(8, 10, 50, iterations=0).fit(train[["user", "item"]].assign(rating=1)).matrix
    peer = Implicit(128, 10, 50).model
    with threadpool_limits(1, "blas"):
        timed(lambda: peer.fit(matrix, show_progress=False), task=name, library=library, rounds=1)


@pytest.mark.table("Fitting journey-future")
@pytest.mark.parametrize("domains", [1, 31, 100])
def test_domains(domains, timed):
    train = task("journey-future")[0]
    if domains != 31:
        train = train.assign(domain=train.item % domains)
    events = xdcf.read_events(train)
    timed(
        lambda: xdcf.Ranker().fit(events), task="fit", library=f"xdcf, {domains} domains", rounds=1
    )


@pytest.mark.table("Fitting a million events with 100,000 items")
@pytest.mark.parametrize("described", [False, True])
def test_descriptions(described, timed):
    """The descriptions are the openings of amazon-reviewers' reviews, repeated."""
    rng, texts = np.random.default_rng(0), data("amazon-reviewers").review.dropna().str[:600]
    events = {
        "user": rng.integers(1, 50_000, 10**6),
        "item": (1e5 * rng.random(10**6) ** 2).astype(int),
    }
    items = {"item": np.arange(10**5), "description": np.resize(texts.to_numpy(), 10**5)}
    features, library = (items, "xdcf, with descriptions") if described else (None, "xdcf")
    timed(
        lambda: xdcf.Ranker().fit(events, item_features=features),
        task="fit",
        library=library,
        rounds=1,
    )


def write_events(path, count):
    """A year of a hundred events a user and a thousand an item on average, with long tails."""
    rng, items, step = np.random.default_rng(0), count // 1000, 10_000
    schema = pa.schema([(name, pa.int64()) for name in ("user", "item", "timestamp")])
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for first in range(1, count // 100, step):
            user = (step * rng.random(100 * step) ** 1.5).astype(np.int64)
            # Half of a user's events are near that user's own corner of the catalogue.
            corner = rng.integers(0, items, step)[user] * (rng.random(len(user)) < 0.5)
            item = (corner + items * rng.random(len(user)) ** 4).astype(np.int64) % items
            when = 1_700_000_000 + rng.integers(0, 365 * 86_400, len(user))
            writer.write_table(pa.table([first + user, item, when], schema=schema))


def file_to_model(path):
    start = time.perf_counter()
    xdcf.Ranker().fit(path).save(path.with_suffix(".xdcf"))
    return time.perf_counter() - start, resident("VmHWM")


OPEN = """import sys, time, xdcf
xdcf.Ranker, xdcf.load
start = time.perf_counter()
xdcf.load(sys.argv[1]).recommend([5])
print(time.perf_counter() - start)"""


@pytest.mark.slow
@pytest.mark.table("From a Parquet file of dated events to a saved Ranker")
@pytest.mark.parametrize("count", [10**7, 10**8], ids=["10M", "100M"])
def test_size(count, note, tmp_path):
    write_events(path := tmp_path / "events.parquet", count)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        seconds, peak = pool.apply(file_to_model, (path,))
    model = path.with_suffix(".xdcf")
    opened = subprocess.check_output([sys.executable, "-c", OPEN, model])
    note(events=f"{count:,}", fit=f"{seconds:.0f} s", peak=f"{peak / 1e9:.1f} GB")
    note(file=f"{model.stat().st_size / 1e6:.0f} MB", opening=f"{float(opened):.2f} s")
    for file in (path, model):
        file.unlink()


@pytest.mark.slow
@pytest.mark.table("Opening a Ranker of a million users with five events each, to its first list")
def test_opening(note, tmp_path):
    rng, count = np.random.default_rng(0), 5 * 10**6
    events = {
        "user": 1 + np.arange(count) // 5,
        "item": (20_000 * rng.random(count) ** 3).astype(int),
    }
    events["timestamp"] = 1_700_000_000 + rng.integers(0, 365 * 86_400, count)
    xdcf.Ranker().fit(events).save(path := tmp_path / "model.xdcf")
    seconds = min(float(subprocess.check_output([sys.executable, "-c", OPEN, path])) for _ in "abc")
    note(file=f"{path.stat().st_size / 1e6:.0f} MB", opening=f"{seconds:.2f} s")
