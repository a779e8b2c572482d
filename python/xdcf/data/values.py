"""Raw columns as IDs, numbers and text, gathered chunk by chunk."""

import re
from contextlib import suppress
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, Doubles
from xdcf.data.faults import Faults
from xdcf.data.ids import IdColumn, concatenate
from xdcf.errors import DataError

TEXT: Final = pa.large_string()
# How programs spell a missing number. An ID that is spelt like one of these is an ID.
BLANKS: Final = frozenset(["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n"])

_DECIMAL: Final = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_DECIMAL_COMMA: Final = re.compile(r"(?![1-9]\d{0,2},\d{3}$)[-+]?\d+,\d+", re.ASCII)


class Growing:
    """An array that grows in place, so that a long column is never held twice."""

    def __init__(self, dtype: type) -> None:
        self._bytes, self._dtype = bytearray(), dtype

    def add(self, values: Array) -> None:
        self._bytes += np.ascontiguousarray(values, self._dtype).data

    def array(self) -> Array:
        return np.frombuffer(self._bytes, self._dtype)


class Ids:
    """Gathers a column of IDs. A row without one gets the empty name, and is a fault."""

    def __init__(self, role: str, faults: Faults) -> None:
        self._role, self._faults = role, faults
        self._parts: list[IdColumn] = []
        self._typed = True

    def add(self, array: pa.Array, start: int, typed: bool) -> None:
        self._typed &= typed
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if not _is_text(array.type) and not pa.types.is_integer(array.type):
            array = self._plain(array, start)
        encoded = array.dictionary_encode("encode")
        integer = typed and _fit_int64(encoded.dictionary)
        names = encoded.dictionary if array.type == TEXT else encoded.dictionary.cast(TEXT)
        column = IdColumn(names, encoded.indices.to_numpy(), integer)
        self._parts.append(_renamed(column, names.fill_null("")) if names.null_count else column)

    def finish(self) -> IdColumn:
        parts = self._parts or [IdColumn(pa.array([], TEXT), np.zeros(0, np.int32))]
        column = parts[0] if len(parts) == 1 else concatenate(parts)
        self._parts = []
        if not self._typed:
            column = self._tidy(column)
        if _has_empty(column.names):
            self._refuse(column, pc.equal(column.names, ""), "is missing")
        return column

    def _plain(self, array: pa.Array, start: int) -> pa.Array:
        """Floats as integers where they are whole, and other types as text."""
        if not pa.types.is_floating(array.type):
            return as_text(array, self._role)
        values = array.to_numpy(zero_copy_only=False)
        exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        rounded = np.flatnonzero(np.abs(values) >= exact)
        if len(rounded):
            self._faults.add(
                start + rounded,
                f"the {self._role} {values[rounded[0]]} is a float too large to be exact",
                "Different IDs may have been merged. Load the column again as text or integers.",
            )
        array = pa.array(values, mask=~(np.abs(values) < exact))
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.int64())
        return pa.array([x if x is None else str(x).removesuffix(".0") for x in array.to_pylist()])

    def _tidy(self, column: IdColumn) -> IdColumn:
        """Undo what exports do to IDs: padding, and 196 written as 196.0."""
        names = pc.utf8_trim_whitespace(column.names)
        if pc.all(pc.match_substring_regex(names, r"^(-?\d+\.0+)?$")).as_py():
            names = pc.replace_substring_regex(names, r"\.0+$", "")
        if not names.equals(column.names):
            column = _renamed(column, names)
        rounded = pc.match_substring_regex(column.names, r"^\d[.,]\d+[eE]\+\d+$")
        advice = "A spreadsheet or a float has rounded it. Export the column again, as text."
        self._refuse(column, rounded, "{!r} is in scientific notation", advice)
        failed = pc.match_substring_regex(column.names, r"^#(DIV/0!|N/A|NAME\?|REF!|VALUE!)$")
        self._refuse(column, failed, "{!r} is a spreadsheet's error")
        broken = pc.match_substring(column.names, "\n")
        self._refuse(column, broken, "{!r:.60} runs over several lines", "Look for a stray quote.")
        return column

    def _refuse(self, column: IdColumn, names: pa.Array, problem: str, *advice: str) -> None:
        if names.true_count:
            rows = np.flatnonzero(names.to_numpy(zero_copy_only=False)[column.codes])
            example = column.names[column.codes[rows[0]]].as_py()
            self._faults.add(rows, f"the {self._role} {problem.format(example)}", *advice)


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
        self._parts.append(pc.if_else(pc.equal(text, ""), None, text) if _has_empty(text) else text)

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


def is_blank(cell: Any) -> bool:
    return cell is None or str(cell).strip().lower() in BLANKS


def _number(cell: str) -> float:
    cell = cell.strip().replace("−", "-")
    if _DECIMAL_COMMA.fullmatch(cell):
        cell = cell.replace(",", ".")
    return float(cell) if _DECIMAL.fullmatch(cell) else np.nan


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_large_string(kind) or pa.types.is_string(kind))


def _fit_int64(names: pa.Array) -> bool:
    if names.type == pa.uint64():
        return bool((pc.max(names).as_py() or 0) < 2**63)
    return bool(pa.types.is_integer(names.type))


def _has_empty(text: pa.LargeStringArray) -> bool:
    if len(text) < 8:
        return "" in text.to_pylist()
    return bool(pc.min(pc.binary_length(text)).as_py() == 0)


def _renamed(column: IdColumn, names: pa.LargeStringArray) -> IdColumn:
    """The column under new names, of which some may be equal."""
    merged = names.dictionary_encode()
    return IdColumn(merged.dictionary, merged.indices.to_numpy()[column.codes], column.integer)
