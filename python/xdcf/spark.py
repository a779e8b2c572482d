"""``predict`` and ``recommend`` over Spark DataFrames. Needs the extra [spark].

The model travels as its saved file, which Spark sends once to each executor and each Python worker
opens once. The executors need xdcf installed.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import pyarrow as pa

from xdcf.data.reading.api import read_table
from xdcf.data.reading.columns import WantedColumns
from xdcf.data.unknown import Unknown
from xdcf.errors import DataError, MissingExtraError
from xdcf.models.base import Model
from xdcf.models.loading import load

try:
    from pyspark import SparkFiles
    from pyspark.sql import DataFrame
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import DoubleType, StructType
except ImportError as error:
    raise MissingExtraError.of("xdcf.spark", "spark") from error

__all__ = ["predict", "recommend"]

ModelOrPath: TypeAlias = Model[Any] | str | os.PathLike[str]


def predict(model: ModelOrPath, pairs: DataFrame, **options: Any) -> DataFrame:
    """``pairs`` with a ``prediction`` column.

    Args:
        model: A fitted rating model, or the path of a saved one.
        pairs: A DataFrame of user and item, with a domain where an ID appears in several.
        **options: Those of the model's ``predict``.
    """
    wanted = WantedColumns(("user", "item"), ("domain", "timestamp"))
    places = wanted.places_in(pairs.columns, "The DataFrame")
    if "prediction" in map(str.lower, pairs.columns):
        raise DataError("The DataFrame has a prediction column already. Rename it or drop it.")
    _opened(model).predict([], **options)  # a wrong option fails here, and not in every task
    sent_model = _send(model, pairs)

    def work(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            table = read_table({role: batch[at] for role, at in places.items()}, "pairs")
            ratings = sent_model().predict(table, **options).to_numpy()
            yield batch.append_column("prediction", pa.array(ratings, from_pandas=True))

    return pairs.mapInArrow(work, StructType([*pairs.schema]).add("prediction", DoubleType()))


def recommend(model: ModelOrPath, users: DataFrame, k: int = 10, **options: Any) -> DataFrame:
    """A list for each row of ``users``, in the columns of the model's ``recommend``.

    Args:
        model: A fitted recommender, or the path of a saved one.
        users: A DataFrame with a column of users.
        k: The length of each list.
        **options: Those of the model's ``recommend``.
    """
    at = WantedColumns(("user",)).places_in(users.columns, "The DataFrame")["user"]
    empty = _lists(_opened(model), [], k, **options)  # a wrong option fails here
    # Spark's text has 32-bit offsets.
    is_text = pa.types.is_large_string
    fields = [x.with_type(pa.string()) if is_text(x.type) else x for x in empty.schema.remove(0)]
    sent_model = _send(model, users)

    def work(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            schema = pa.schema([batch.schema.field(0), *fields])
            yield from _lists(sent_model(), batch[0], k, **options).cast(schema).to_batches()

    column = users.select(users[at].alias("user"))
    schema = StructType([*column.schema, *from_arrow_schema(pa.schema(fields))])
    return column.mapInArrow(work, schema)


def _lists(model: Any, users: Any, k: int, unknown: Unknown = "warn", **options: Any) -> pa.Table:
    query = model.query(users, k, **options)
    query.report(unknown)
    table = model.lists(query).to_arrow()
    for at, field in enumerate(table.schema):
        if pa.types.is_floating(field.type):  # to Spark, NaN is the largest number
            table = table.set_column(at, field, pa.array(table[at].to_numpy(), from_pandas=True))
    return table


@lru_cache(maxsize=2)
def _open_once(name: str, threads: int) -> Any:
    return load(SparkFiles.get(name)).set_params(threads=threads)


def _send(model: ModelOrPath, frame: DataFrame) -> Callable[[], Any]:
    """Give Spark the model's file, unless it has that content already. Tasks call the result."""
    context = frame.sparkSession.sparkContext
    with TemporaryDirectory(dir=_outbox().name) as folder:
        draft = Path(folder, "model")
        if isinstance(model, Model):
            model.save(draft)
        else:
            shutil.copyfile(model, draft)
        file = Path(_outbox().name, f"{_fingerprint(draft)}.xdcf")
        if not any(added.endswith(file.name) for added in context.listFiles):
            context.addFile(str(draft.replace(file)))
    cores = float(context.getConf().get("spark.task.cpus", "1"))  # which may be a fraction
    return partial(_open_once, file.name, max(int(cores), 1))


def _fingerprint(file: Path) -> str:
    """Of a safetensors file, whose header lists the same metadata in a new order each time."""
    with file.open("rb") as opened:
        header = opened.read(int.from_bytes(opened.read(8), "little"))
        ordered = json.dumps(json.loads(header), sort_keys=True).encode()
        return hashlib.file_digest(opened, lambda: hashlib.sha256(ordered)).hexdigest()[:32]


@cache
def _outbox() -> "TemporaryDirectory[str]":
    """Executors fetch a file when they first need it, so it stays until the process ends."""
    return TemporaryDirectory(prefix="xdcf-")


def _opened(model: ModelOrPath) -> Any:
    return model if isinstance(model, Model) else load(model)
