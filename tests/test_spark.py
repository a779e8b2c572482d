"""Against real Spark on this machine, with two Python worker processes."""

import gc
import os
import secrets
import shutil
import sys
from contextlib import suppress
from math import nan

import pandas as pd
import pyarrow as pa
import pytest

import xdcf
from tests.contract.shop import shop_model
from tests.serving.running import eventually
from tests.simulate import simulate

pyspark = pytest.importorskip("pyspark")
if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
    pytest.skip("Spark needs Java", allow_module_level=True)

from xdcf import spark as on_spark  # noqa: E402

RATINGS = simulate(domains=["books", "music"])


@pytest.fixture
def spark(monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    builder = pyspark.sql.SparkSession.builder.master("local[2]")
    for name, value in {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "100",
    }.items():
        builder = builder.config(name, value)
    with builder.getOrCreate() as session:
        yield session


def in_order(frame, *keys):
    return frame.sort_values(list(keys), ignore_index=True)


# One test, so that one process pays for starting Java.
@pytest.mark.filterwarnings("ignore:::pyspark.sql.pandas.types", "ignore::FutureWarning")
def test_spark_gives_the_local_results(spark, tmp_path):
    model = xdcf.CFMPM(threads=1).fit(RATINGS)
    renamed = RATINGS.rename(columns={"user": "userId"})
    pairs = spark.createDataFrame(renamed).repartition(6)
    predicted = on_spark.predict(model, pairs)
    expected = in_order(renamed.assign(prediction=model.predict(RATINGS)), "userId", "item")
    pd.testing.assert_frame_equal(
        in_order(predicted.toPandas(), "userId", "item"), expected, check_dtype=False
    )

    users = spark.createDataFrame(renamed[["userId"]].drop_duplicates())
    lists = on_spark.recommend(model, users, k=3, domain="music").toPandas()
    expected = in_order(model.recommend(k=3, domain="music"), "user", "rank")
    pd.testing.assert_frame_equal(
        in_order(lists, "user", "rank"), expected, check_dtype=False, rtol=1e-4
    )

    # Both calls sent one file, and over all those tasks and batches no process opened it twice.
    assert len(spark.sparkContext.listFiles) == 1

    # Spark chooses the processes, so the probe may get ones that have not yet needed the model.
    def models_by_process(batches):
        list(batches)
        for each in [each for each in gc.get_objects() if type(each) is xdcf.CFMPM]:
            with suppress(xdcf.NotFittedError):  # a model keeps an unfitted copy of its settings
                mark = vars(each.index).setdefault("mark", secrets.token_hex())
                yield pa.record_batch({"process": [os.getpid()], "mark": [mark]})

    probe, marks = predicted.mapInArrow(models_by_process, "process long, mark string"), []
    eventually(lambda: marks.extend(probe.collect()) or 1 < len(dict(marks)) < len(marks))
    assert len(set(marks)) == len(dict(marks))  # one mark for each process

    # Integer IDs keep their type, a path stands for a model, and another model is not the first.
    numbered = pd.DataFrame({"user": [1, 1, 2], "item": [7, 8, 9], "rating": [1, 5, 3]})
    xdcf.Biases().fit(numbered).save(tmp_path / "m.xdcf")
    lists = on_spark.recommend(tmp_path / "m.xdcf", spark.createDataFrame([(1,)], "user int"))
    assert [(row.user, row.item) for row in lists.collect()] == [(1, 9)]
    assert lists.dtypes[:2] == [("user", "int"), ("item", "bigint")]

    # A model of events, with reasons and titles, where a task has half a core.
    spark.sparkContext._conf.set("spark.task.cpus", "0.5")
    ranker, options = shop_model("Ranker"), {"reasons": True, "columns": ["title"]}
    options |= {"where": {"series": {"min": 1}}, "boost": "series", "pin": {1: 3}, "offset": 1}
    options |= {"diversity": 0.5}
    lists = on_spark.recommend(ranker, spark.createDataFrame([(1,), (2,)], "user long"), **options)
    pd.testing.assert_frame_equal(
        in_order(lists.toPandas(), "user", "rank"),
        ranker.recommend([1, 2], **options),
        check_dtype=False,
    )

    # What is missing is null, since NaN would sort above every rating and price.
    plays = pd.DataFrame({"user": [1, 2], "item": [5, 6], "domain": "music"})
    prices = pa.table({"item": [7, 8, 9], "domain": ["books"] * 3, "price": [1.0, nan, 2.0]})
    model = xdcf.Biases().fit(
        numbered.assign(domain="books"), interactions=plays, item_features=prices
    )
    pairs = spark.createDataFrame([(1, 5), (1, 9)], "user long, item long").coalesce(1)
    assert [row.prediction for row in on_spark.predict(model, pairs).collect()] == [
        None,
        model.predict([(1, 9)])[0],
    ]
    rows = on_spark.recommend(model, pairs, exclude_seen=False, columns=["price"]).collect()
    assert {row.item for row in rows if row.rating is None} == {5, 6}
    assert {row.item: row.price for row in rows} == {5: None, 6: None, 7: 1, 8: None, 9: 2}

    with pytest.raises(xdcf.DataError, match="no item column"):
        on_spark.predict(model, users)
    with pytest.raises(xdcf.DataError, match="no domain 'films'"):
        on_spark.recommend(model, users, domain="films")
