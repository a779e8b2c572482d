"""Raw columns as numbers and text, gathered chunk by chunk."""

import re
from contextlib import suppress
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, Doubles, Offsets
from xdcf.data.reading.faults import Faults
from xdcf.errors import DataError

TEXT: Final = pa.large_string()
# How programs spell a missing number. An ID that is spelt like one of these is an ID.
BLANKS: Final = frozenset(["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n"])

_FIRST_ROOM: Final = 1 << 24
_MOST_ROOM: Final = 1 << 27
_DECIMAL: Final = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_DECIMAL_COMMA: Final = re.compile(r"(?![1-9]\d{0,2},\d{3}$)[-+]?\d+,\d+", re.ASCII)


class Growing:
    """An array that is filled piece by piece. Room that is never written takes no memory."""

    def __init__(self, dtype: type) -> None:
        self._values: Array = np.empty(0, dtype)
        self._size = 0

    def add(self, values: Array) -> None:
        start, self._size = self._size, self._size + len(values)
        if self._size > len(self._values):
            room = max(8 * self._size, _FIRST_ROOM) if start else self._size
            earlier, self._values = (
                self._values,
                np.empty(min(room, self._size + _MOST_ROOM), self._values.dtype),
            )
            self._values[:start] = earlier[:start]
        self._values[start : self._size] = values

    def array(self) -> Array:
        if self._size < len(self._values):
            self._values.resize(self._size, refcheck=False)
        return self._values


class Numbers:
    """Gathers the ratings. One that is missing or no number becomes NaN, and is a fault."""

    def __init__(self, faults: Faults, blank_is_missing: bool = False) -> None:
        self._faults, self._blank_is_missing = faults, blank_is_missing
        self._values = Growing(np.float64)

    def add(self, array: pa.Array, start: int, typed: bool) -> None:
        values = as_numbers(array, "rating")
        self._values.add(values)
        if np.isfinite(values).all():
            return
        rows = np.flatnonzero(~np.isfinite(values))
        if self._blank_is_missing:
            rows = rows[[not is_blank(cell) for cell in array.take(rows).to_pylist()]]
        if len(rows):
            cell = array[rows[0]].as_py()
            problem = "is missing" if cell in (None, "") else f'"{cell!s:.60}" is not a number'
            self._faults.add(start + rows, f"the rating {problem}")

    def finish(self) -> Doubles:
        return self._values.array()


class Texts:
    """Gathers the reviews. An empty one is null."""

    def __init__(self) -> None:
        self._parts: list[pa.Array] = []

    def add(self, array: pa.Array, start: int, typed: bool) -> None:
        if pa.types.is_floating(array.type):  # pandas' type for a column with nothing in it
            array = pa.array(array.to_numpy(zero_copy_only=False), from_pandas=True)
        text = as_text(array, "review")
        self._parts.append(pc.if_else(pc.equal(text, ""), None, text) if has_empty(text) else text)

    def finish(self) -> pa.LargeStringArray:
        parts, self._parts = self._parts, []
        return parts[0] if len(parts) == 1 else pa.chunked_array(parts, TEXT).combine_chunks()


def as_numbers(array: pa.Array, role: str) -> Doubles:
    """Each value as a double, or NaN. Text may be padded, and have a decimal comma."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        distinct = np.append(as_numbers(array.dictionary, role), np.nan)
        return distinct[array.indices.cast(pa.int32()).fill_null(-1).to_numpy()]
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return array.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    with suppress(pa.ArrowException):
        return array.cast(pa.float64()).to_numpy(zero_copy_only=False)
    encoded = as_text(array, role).dictionary_encode("encode")
    distinct = np.array([_number(cell or "") for cell in encoded.dictionary.to_pylist()])
    return distinct[encoded.indices.to_numpy()]


def as_text(array: pa.Array, role: str) -> pa.LargeStringArray:
    try:
        return array if array.type == TEXT else array.cast(TEXT)
    except pa.ArrowException:
        raise DataError(f"A {role} cannot be of the type {array.type}.") from None


def text_array(starts: Offsets, text: Any) -> pa.LargeStringArray:
    """Text from the native core, without a copy."""
    return pa.LargeStringArray.from_buffers(
        len(starts) - 1, pa.py_buffer(starts), pa.py_buffer(text)
    )


def is_blank(cell: Any) -> bool:
    return cell is None or str(cell).strip().lower() in BLANKS


def _number(cell: str) -> float:
    cell = cell.strip().replace("−", "-")
    if _DECIMAL_COMMA.fullmatch(cell):
        cell = cell.replace(",", ".")
    return float(cell) if _DECIMAL.fullmatch(cell) else np.nan


def has_empty(text: pa.LargeStringArray) -> bool:
    if len(text) < 8:
        return "" in text.to_pylist()
    return bool(pc.min(pc.binary_length(text)).as_py() == 0)
