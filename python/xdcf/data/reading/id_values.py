"""A raw column as IDs, gathered chunk by chunk."""

from contextlib import suppress
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf import _core
from xdcf.arrays import Array, Codes
from xdcf.data.ids import IdColumn, buffers
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.values import Growing, as_text, has_empty, text_array

_FEW: Final = 64


class Ids:
    """Gathers a column of IDs. A row without one gets the empty name, and is a fault."""

    def __init__(self, role: str, faults: Faults) -> None:
        self._role, self._faults = role, faults
        self._coder, self._codes = _core.IdCoder(), Growing(np.int32)
        self._typed, self._integer = True, True

    def add(self, array: pa.Array, start: int, typed: bool) -> None:
        self._typed &= typed
        kind, places = array.type, None
        # Where the rows are numbers, each distinct one is turned into text once.
        if pa.types.is_dictionary(kind) and pa.types.is_floating(kind.value_type):
            array = array.dictionary_decode()
        elif pa.types.is_dictionary(kind):
            used = array.indices.dictionary_encode("encode")
            array, places = array.dictionary.take(used.dictionary), used.indices
        if pa.types.is_floating(array.type):
            array = self._from_floats(array.to_numpy(zero_copy_only=False), start)
        if places is None and len(array) > _FEW and pa.types.is_integer(array.type):
            used = array.dictionary_encode("encode")
            array, places = used.dictionary, used.indices
        codes = self._encode(array)
        self._codes.add(codes if places is None else codes.take(places.to_numpy()))

    def finish(self) -> IdColumn:
        starts, text = self._coder.names()
        names = text_array(starts, text)
        integer = self._typed and self._integer and len(names) > 0
        column = IdColumn(names, self._codes.array(), integer)
        if not self._typed:
            column = self._tidy(column)
        if has_empty(column.names):
            self._refuse(column, pc.equal(column.names, ""), "is missing")
        return column

    def _encode(self, array: pa.Array) -> Codes:
        if not len(array):
            return np.zeros(0, np.int32)
        self._integer &= _fit_int64(array)
        text = as_text(array, self._role)
        text = text.fill_null("") if text.null_count else text
        return self._coder.encode(*buffers(text))

    def _from_floats(self, values: Array, start: int) -> pa.Array:
        """Integers if all are whole, and else text."""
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
        if pc.all(pc.ascii_is_alnum(column.names)).as_py():
            return column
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


def _fit_int64(names: pa.Array) -> bool:
    if names.type == pa.uint64():
        return bool((pc.max(names).as_py() or 0) < 2**63)
    return bool(pa.types.is_integer(names.type))


def _renamed(column: IdColumn, names: pa.LargeStringArray) -> IdColumn:
    """The column under new names, of which some may be equal."""
    merged = names.dictionary_encode()
    return IdColumn(merged.dictionary, merged.indices.to_numpy()[column.codes], column.integer)
