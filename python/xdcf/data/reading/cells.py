"""Raw cells as text or as numbers, gathered block by block."""

import re
from contextlib import suppress
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, Doubles, Mask
from xdcf.data.catalogue import values
from xdcf.data.ids import buffers
from xdcf.data.reading.faults import Faults
from xdcf.data.vocabulary import LISTS
from xdcf.errors import DataError
from xdcf.messages import ColumnOption, Part

TEXT: Final = pa.large_string()
_UNSET: Final = pa.array(LISTS["unset"] + LISTS["null"], TEXT)
_BLANKS: Final = pa.array(map(str.lower, LISTS["blank"] + LISTS["null"]), TEXT)
# Quantities are held in single precision, and squares of ratings must stay finite.
_LARGEST: Final = 1e38
_DECIMAL: Final = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
# 1,000 could be one or a thousand, so it is neither.
_DECIMAL_COMMA: Final = re.compile(r"(?![1-9]\d{0,2},\d{3}$)[-+]?\d+,\d+", re.ASCII)
# Room that is never written takes no memory, so it is taken in large steps.
_GROWTH, _LEAST_ROOM, _MOST_SPARE_ROOM = 8, 1 << 24, 1 << 27


class GrowingArray:
    """Filled block by block, so that the rows are not held twice at the end."""

    def __init__(self, dtype: type) -> None:
        self._values: Array = np.empty(0, dtype)
        self._size = 0

    def add(self, values: Array) -> None:
        start, size = self._size, self._size + len(values)
        if size > len(self._values):
            room = min(max(_GROWTH * size, _LEAST_ROOM), size + _MOST_SPARE_ROOM) if start else size
            earlier, self._values = self._values, np.empty(room, self._values.dtype)
            self._values[:start] = earlier[:start]
        self._values[start:size], self._size = values, size

    def array(self) -> Array:
        self._values.resize(self._size, refcheck=False)
        return self._values


class TextCollector:
    """Gathers the reviews. An empty one is null."""

    def __init__(self) -> None:
        self._parts: list[pa.Array] = []

    def add(self, array: pa.Array, start: int) -> None:
        if pa.types.is_floating(array.type):  # pandas' type for a column with nothing in it
            array = pa.array(array.to_numpy(zero_copy_only=False), from_pandas=True)
        self._parts.append(empty_as_null(as_text(array, "review")))

    def finish(self, from_text: bool) -> pa.LargeStringArray:
        parts = [without_nulls(part) for part in self._parts] if from_text else self._parts
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


class NumberCollector:
    """Gathers numbers. An empty cell is NaN, and so is one that is no number, which is a fault."""

    def __init__(self, role: str, faults: Faults) -> None:
        self._role, self._faults = role, faults
        self._values = GrowingArray(np.float32 if role == "quantity" else np.float64)

    def add(self, array: pa.Array, start: int) -> None:
        values = as_numbers(array, self._role)
        unread = ~((values > -_LARGEST) & (values < _LARGEST))
        if unread.any():
            values = np.where(unread, np.nan, values)
            rows = np.flatnonzero(unread)
            rows = rows[~are_blank(as_text(array.take(rows), self._role))]
            problem = f'the {self._role} "{{!s:.60}}" is not a number'
            self._faults.add(start + rows, problem, role=self._role, cells=array.take(rows))
        self._values.add(values)

    def finish(self, from_text: bool) -> Array:
        return self._values.array()


def as_text(array: pa.Array, role: str) -> pa.LargeStringArray:
    try:
        return array if array.type == TEXT else array.cast(TEXT)
    except pa.ArrowException:
        raise wrong_type(array, role) from None


def filled_text(array: pa.Array) -> pa.LargeStringArray:
    """Any column as trimmed text, with null where it says nothing or cannot be spelt."""
    with suppress(pa.ArrowException, ValueError):
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        if pa.types.is_floating(array.type):
            array = pc.if_else(pc.is_nan(array), None, array)
        text = pc.utf8_trim_whitespace(values.as_text(array))
        return pc.if_else(pc.is_in(text, _UNSET), None, text)
    return pa.nulls(len(array), TEXT)


def as_numbers(array: pa.Array, role: str) -> Doubles:
    """Each value as a double, or NaN. Text may be padded, and have a decimal comma."""
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        return array.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    with suppress(pa.ArrowException):
        array[:100].cast(pa.float64())  # a cast that fails is slow, so the first rows try it
        return array.cast(pa.float64()).to_numpy(zero_copy_only=False)
    encoded = as_text(array, role).dictionary_encode("encode")
    distinct = np.array([_number(cell or "") for cell in encoded.dictionary.to_pylist()])
    return distinct[encoded.indices.to_numpy()]


def are_blank(text: pa.Array) -> Mask:
    """Whether each cell is empty, or spells a missing number."""
    cells = pc.ascii_lower(pc.utf8_trim_whitespace(text.fill_null("")))
    return np.asarray(pc.is_in(cells, _BLANKS))


def empty_as_null(text: pa.LargeStringArray) -> pa.Array:
    empty = np.diff(buffers(text)[0]) == 0
    return pc.if_else(empty, None, text) if empty.any() else text


def without_nulls(text: pa.LargeStringArray, blank: str | None = None) -> pa.Array:
    """A text file's cells, with ``blank`` where a database had no value."""
    nulls = pc.is_in(text, pa.array(LISTS["null"], TEXT))
    return pc.if_else(nulls, blank, text) if nulls.true_count else text


def wrong_type(array: pa.Array, role: str, *advice: Part) -> DataError:
    if pa.types.is_nested(array.type):
        advice = " Give each row one value, or name another column with ", ColumnOption(role), "."
    return DataError(f"The {role} column cannot be of the type {array.type}.", *advice)


def _number(cell: str) -> float:
    cell = cell[:100].strip().replace("\N{MINUS SIGN}", "-")
    if _DECIMAL_COMMA.fullmatch(cell):
        cell = cell.replace(",", ".")
    return float(cell) if _DECIMAL.fullmatch(cell) else np.nan
