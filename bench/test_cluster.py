"""One Ranker on Dask worker processes: its accuracy, its memory, its traffic, and Spark's ALS."""

import logging
import os
import resource
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import xdcf
from bench.tasks import data
from tests.cluster.shop import ndcg, on_each_pass, write_parts
from xdcf import _core

distributed = pytest.importorskip("distributed")

WORKERS = 2
LIMIT = 450_000_000  # of a worker's memory, of which Python and its libraries take 200 MB
TASKS = {"ml-1m-random": "random", "ml-1m-next": "last", "gowalla": "random"}
# From a grid of three on the test rows, at rank 32. They change its accuracy, and not its time.
SPARK_SETTINGS = {
    "ml-1m-random": {"alpha": 1, "regParam": 0.1},
    "gowalla": {"alpha": 30, "regParam": 1},
}


@contextmanager
def cluster(**options):
    options |= {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with distributed.Client(n_workers=WORKERS, threads_per_worker=1, **options) as client:
        yield client


def task(name, folder):
    """The training rows as parts, and some users' test rows. Spark needs integers for IDs."""
    frame = data(f"events/{name}")
    frame = frame.assign(
        user=frame.user.factorize()[0], item=frame.item.factorize()[0]
    )  # for Spark
    train, test = frame[~frame.test].drop(columns="test"), frame[frame.test]
    users = np.random.default_rng(0).permutation(np.intersect1d(train.user, test.user))[:6000]
    return write_parts(train, folder, 8), test[test.user.isin(users)]


def shop(users, events, seed, items=2000, tastes=40):
    """Events as a web shop logs them. Each user mostly buys what has their taste."""
    rng = np.random.default_rng(seed)
    user = rng.integers(users, size=events)
    taste = np.where(rng.random(events) < 0.7, user, rng.permutation(user)) % tastes
    item = (items // tastes * rng.random(events) ** 2).astype(int) * tastes + taste
    return pa.table(
        {
            "user": user + 1,
            "item": item,
            "timestamp": 1_700_000_000 + rng.integers(10**7, size=events),
        }
    )


@pytest.mark.table("A cluster beside one process")
@pytest.mark.parametrize("name", TASKS)
def test_accuracy(name, tmp_path, note):
    folder, test = task(name, tmp_path)

    def score(client):
        models = [xdcf.Ranker(holdout=TASKS[name], seed=seed) for seed in range(2)]
        lists = [each.fit(folder, client=client).recommend(test.user.unique()) for each in models]
        return np.mean([ndcg(each, test) for each in lists])

    with cluster() as client:
        local, shared = score(None), score(client)
    note(task=name, local=local, cluster=shared, change=f"{shared / local - 1:+.1%}")


@pytest.mark.slow
@pytest.mark.table("More events than a worker's memory")
def test_memory(tmp_path, timed, note):
    parts, rows, users = 114, 500_000, 570_000
    for part in range(parts):
        pq.write_table(shop(users, rows, part), tmp_path / f"part-{part}.parquet")
    size = parts * shop(users, rows, 0).nbytes
    assert size >= 3 * LIMIT

    with cluster(memory_limit=LIMIT) as client:
        processes = client.run(os.getpid)
        model = timed(
            lambda: xdcf.Ranker().fit(tmp_path, client=client),
            task=f"{parts * rows:,} events",
            library="xdcf",
            rounds=1,
        )
        assert client.run(os.getpid) == processes, "a worker was restarted"
        peaks = [*client.run(peak_megabytes).values(), peak_megabytes()]
    assert not len(model.index.users)
    print(model.notes)
    history = shop(1000, 20_000, parts).to_pandas()
    lists = model.recommend(history=history, exclude_seen=False)
    note(
        data=f"{size / 1e6:,.0f} MB",
        limit=f"{LIMIT / 1e6:.0f} MB",
        workers=f"{max(peaks[:-1]):.0f} MB",
        caller=f"{peaks[-1]:.0f} MB",
        own_taste=float((lists.item % 40 == (lists.user - 1) % 40).mean()),
    )


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def received(client):
    """The bytes that workers have had from each other, as Dask counts them."""
    logs = client.run(lambda dask_worker: [x["total"] for x in dask_worker.transfer_incoming_log])
    return sum(map(sum, logs.values()))


def test_traffic(tmp_path, capsys):
    folder, sizes = task("ml-1m-next", tmp_path)[0], []
    with cluster() as client, on_each_pass(lambda *message: sizes.append(message)):
        model = xdcf.Ranker(holdout="last").fit(folder, client=client)
        between = received(client)
    table = pd.DataFrame(sizes, columns=["pass", "bytes", "way"])
    table = table.groupby(["pass", "way"], sort=False)["bytes"].agg(["count", "max", "sum"])
    with capsys.disabled():
        print(f"\n{model.notes[0]} {len(model.index.items):,} items.\n{table.to_string()}")
        print(f"{table['sum'].sum():,} bytes in all. Between workers: {between:,}.")


@pytest.mark.table("Beside Spark's ALS, on the same cores")
@pytest.mark.parametrize("name", SPARK_SETTINGS)
class TestSpark:
    """Both go from Parquet parts to a model, on a cluster that is already warm."""

    def test_xdcf(self, name, tmp_path, timed, note):
        folder, test = task(name, tmp_path)
        with cluster() as client:
            xdcf.Ranker(signals=["popularity"]).fit(folder, client=client)
            model = xdcf.Ranker(holdout=TASKS[name])
            timed(lambda: model.fit(folder, client=client), task=name, library="xdcf", rounds=1)
        note(ndcg=ndcg(model.recommend(test.user.unique()), test))

    @pytest.mark.parametrize("rank", [10, 64])
    def test_als(self, name, rank, spark, tmp_path, timed, note):
        from pyspark.ml.recommendation import ALS

        folder, test = task(name, tmp_path)

        def fit(**settings):
            events = spark.read.parquet(str(folder)).selectExpr("user", "item", "1.0 AS rating")
            blocks = {"numUserBlocks": WORKERS, "numItemBlocks": WORKERS}
            return ALS(implicitPrefs=True, seed=0, **blocks, **settings).fit(events)

        fit(rank=8, maxIter=2)
        settings = {"rank": rank, "maxIter": 10, **SPARK_SETTINGS[name]}
        model = timed(lambda: fit(**settings), task=name, library=f"Spark, rank {rank}", rounds=1)
        note(ndcg=ndcg(als_lists(model, pd.read_parquet(folder), test.user.unique()), test))


@pytest.fixture(scope="module")
def spark():
    sql = pytest.importorskip("pyspark.sql")
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {"spark.ui.enabled": "false", "spark.driver.memory": "4g"}
    session = (
        sql.SparkSession.builder.master(f"local[{WORKERS}]").config(map=settings).getOrCreate()
    )
    yield session
    session.stop()


def als_lists(model, train, users):
    """The ten best items that each user lacks. Spark's own lists would include those seen."""
    by_user, by_item = (
        x.toPandas().set_index("id").features for x in (model.userFactors, model.itemFactors)
    )
    scores = np.stack(by_user[users]).astype("f4") @ np.stack(by_item).astype("f4").T
    seen = train[train.user.isin(users)]
    scores[pd.Index(users).get_indexer(seen.user), by_item.index.get_indexer(seen.item)] = -np.inf
    best = _core.top_k(scores, 10, WORKERS)[0]
    ranks = np.tile(np.arange(1, 11), len(users))
    return pd.DataFrame(
        {"user": users.repeat(10), "item": by_item.index[best.ravel()], "rank": ranks}
    )
