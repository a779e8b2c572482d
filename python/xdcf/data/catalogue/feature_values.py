"""Columns of numbers, categories and embeddings as one matrix."""

from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, Floats
from xdcf.errors import DataError

# More columns than this, in one input column or in all, give way to their principal components.
_WIDEST: Final = 128
_MOST_CATEGORIES: Final = 1024
MAX_EMBEDDING: Final = 4096


def feature_matrix(table: pa.Table, what: str) -> Floats:
    """Centred columns, in which each column of the table carries the same total variance.

    A missing value stands at its column's mean.
    """
    blocks = []
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        try:
            values = _as_floats(chunks.combine_chunks())
        except (pa.ArrowException, ValueError) as error:
            raise DataError(f"{what}, column {name!r}: {error}.") from error
        missing = np.isnan(values)
        values[missing] = 0
        values -= values.sum(axis=0, dtype=np.float64) / np.maximum((~missing).sum(axis=0), 1)
        values[missing] = 0
        spread = np.sqrt(np.square(values).sum(dtype=np.float64) / len(values))
        if spread > 0:
            blocks.append(_narrowed((values / spread).astype(np.float32)))
    if not blocks:
        raise DataError(
            f"{what} tells no two IDs apart. It needs a column of numbers, of embeddings, or of "
            "categories that several IDs share."
        )
    return _narrowed(np.hstack(blocks))


def _as_floats(column: pa.Array) -> Array:
    kind = column.type
    if pa.types.is_dictionary(kind) or kind in (pa.string(), pa.large_string(), pa.string_view()):
        return _indicators(pc.split_pattern(column.cast(pa.large_string()), "|"))
    if hasattr(kind, "value_type"):
        numeric = pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
        return _embeddings(column) if numeric else _indicators(column)
    if pa.types.is_temporal(kind):
        column = column.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
    values = _finite(column.cast(pa.float64(), safe=False))[:, None]
    known = values[~np.isnan(values)]
    # One price of a million must not flatten all the others.
    return (
        values.clip(*np.quantile(known, [0.005, 0.995])) if len(np.unique(known)) > 200 else values
    )


def _finite(column: pa.Array) -> Array:
    values = np.array(column.to_numpy(zero_copy_only=False))
    if np.isinf(values).any():
        raise ValueError("it holds an infinite number")
    return values


def _embeddings(column: pa.Array) -> Floats:
    lengths = pc.unique(pc.list_value_length(column).drop_null()).to_pylist() or [0]
    if len(lengths) > 1 or lengths[0] > MAX_EMBEDDING:
        raise ValueError(
            f"embeddings need one length of at most {MAX_EMBEDDING}, not {lengths[:3]}"
        )
    values = np.full((len(column), lengths[0]), np.nan, np.float32)
    present = column.is_valid().to_numpy(zero_copy_only=False)
    values[present] = _finite(column.flatten().cast(pa.float32(), safe=False)).reshape(
        present.sum(), lengths[0]
    )
    return values


def _indicators(lists: pa.Array) -> Floats:
    """A column for each of the commonest categories that more than one row has."""
    lists = lists.cast(pa.large_list(pa.large_string()))
    labels = pc.utf8_trim_whitespace(lists.flatten()).fill_null("").dictionary_encode()
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())
    codes = labels.indices.to_numpy()
    counts = np.bincount(codes, minlength=len(labels.dictionary))
    # Large tables keep fewer, since the indicators are dense until they are narrowed.
    most = min(_MOST_CATEGORIES, max(_WIDEST, 50_000_000 // len(lists)))
    common = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts > 1))]
    place = np.full(len(counts), len(common))
    place[common] = np.arange(len(common))
    values = np.zeros((len(lists), len(common) + 1), np.float32)
    values[rows, place[codes]] = 1
    values[lists.is_null().to_numpy(zero_copy_only=False)] = np.nan
    return values[:, :-1]


def _narrowed(values: Floats) -> Floats:
    if values.shape[1] <= _WIDEST:
        return values
    return values @ np.linalg.eigh(values.T @ values)[1][:, -_WIDEST:]
