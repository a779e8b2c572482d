"""From tables and files to ``Ratings``."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf.data.ids import IdColumn
from xdcf.data.index import UNNAMED, Sharing
from xdcf.data.ratings import Ratings
from xdcf.data.scale import Scale
from xdcf.data.table import Table


def read_ids(values: Any, role: str) -> IdColumn:
    """One ID, or a sequence of them, as a column."""
    array = pa.array([values] if np.isscalar(values) else values)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    encoded = array.dictionary_encode()
    names = encoded.dictionary.cast(pa.large_string())
    return IdColumn(names, encoded.indices.to_numpy(), pa.types.is_integer(array.type))


def read_table(source: Any, *, rated: bool = True) -> Table:
    """Every row of anything that ``read`` takes. ``rated=False`` reads pairs."""
    if isinstance(source, Ratings):
        return source.to_table()
    frame = source if isinstance(source, pd.DataFrame) else pd.read_parquet(source)
    return Table(
        read_ids(frame["user"], "user"),
        read_ids(frame["item"], "item"),
        read_ids(frame["domain"], "domain") if "domain" in frame else None,
        frame["rating"].to_numpy(np.float64) if rated else None,
        frame["timestamp"].to_numpy(np.float64) if "timestamp" in frame else None,
        pa.array(frame["review"].to_numpy(object), pa.large_string(), from_pandas=True)
        if "review" in frame
        else None,
        frame.index,
    )


def read(source: Any, *, shared: Sharing = "users") -> Ratings:
    """Read ratings from a DataFrame or a Parquet file with the columns user, item and rating."""
    if isinstance(source, Ratings):
        return source
    table = read_table(source)
    assert table.rating is not None
    step = 1.0 if (table.rating % 1 == 0).all() else 0.5
    scale = Scale(float(table.rating.min()), float(table.rating.max()), step)
    names = [UNNAMED] if table.domain is None else table.domain.names.to_pylist()
    return Ratings.from_table(table, dict.fromkeys(names, scale), shared)


def combine(sources: Mapping[str, Any], *, shared: Sharing) -> Ratings:
    """Join several tables, each one domain."""
    frames = [read(source).to_pandas().assign(domain=name) for name, source in sources.items()]
    return read(pd.concat(frames, ignore_index=True), shared=shared)
