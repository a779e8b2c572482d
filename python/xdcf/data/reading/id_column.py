"""A raw column as IDs."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf import _core
from xdcf.arrays import Array
from xdcf.data.id_types import common_type
from xdcf.data.ids import WHOLE_FLOAT, IdColumn, buffers, from_buffers
from xdcf.data.reading.cells import TEXT, GrowingArray, as_text, without_nulls, wrong_type
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.formats.tables import BIG_INTEGER
from xdcf.data.vocabulary import ADVICE, CELLS
from xdcf.errors import DataError


class IdCollector:
    """Gathers a column of IDs, as text. A row without one gets the empty name."""

    def __init__(self, role: str, faults: Faults) -> None:
        self._role, self._faults = role, faults
        self._coder, self._types = _core.IdCoder(), set[str]()
        self._codes = GrowingArray(np.int32)

    def add(self, array: pa.Array, start: int) -> None:
        rows = None
        if pa.types.is_dictionary(array.type) and pa.types.is_floating(array.type.value_type):
            array = array.dictionary_decode()
        elif pa.types.is_dictionary(array.type):
            used = array.indices.dictionary_encode("encode")
            array, rows = array.dictionary.take(used.dictionary), used.indices.to_numpy()
        if pa.types.is_floating(array.type):
            array = self._exact(array.to_numpy(zero_copy_only=False), start)
        text, places, id_type = self._spelt(array)
        if array.null_count < len(array):
            self._types.add(id_type)
        codes = self._coder.encode(*buffers(text.fill_null("") if text.null_count else text))
        for each in (places, rows):
            codes = codes if each is None else codes.take(each)
        self._codes.add(codes)

    def finish(self, from_text: bool = False) -> IdColumn:
        """``from_text`` says that a person or a spreadsheet may have written the cells."""
        names, codes = from_buffers(*self._coder.names()), self._codes.array()
        if from_text:
            return self._tidied(IdColumn(names, codes))
        return IdColumn(names, codes, common_type(self._types))

    def _spelt(self, array: pa.Array) -> tuple[pa.Array, Array | None, str]:
        """Text, each row's place in it unless it has every row, and the type of the IDs."""
        kind = array.type
        if kind in (TEXT, pa.null()):
            return as_text(array, self._role), None, "text"
        if pa.types.is_integer(kind):
            distinct = array.dictionary_encode("encode")
            big = kind == pa.uint64() and (pc.max(array).as_py() or 0) >= 2**63
            id_type = "big integer" if big else "integer"
            return distinct.dictionary.cast(TEXT), distinct.indices.to_numpy(), id_type
        if pa.types.is_floating(kind):
            return *_each(array, lambda number: str(number).removesuffix(".0")), "float"
        if pa.types.is_decimal(kind):
            id_type = "big integer" if kind == BIG_INTEGER else "decimal"
            return *_each(array.cast(TEXT), _plain_decimal), id_type
        if getattr(kind, "extension_name", None) == "arrow.uuid":
            return *_each(array.storage, lambda raw: str(UUID(bytes=raw))), "uuid"
        if kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind):
            return *_each(array, _escaped), "bytes"
        if self._role in ("user", "item") or isinstance(kind, pa.BaseExtensionType):
            raise wrong_type(array, self._role, " If it does hold the IDs, convert it to text.")
        return as_text(array, self._role), None, "text"  # a domain may be a date, or true or false

    def _exact(self, values: Array, start: int) -> pa.Array:
        """Floats as integers if all are whole. One that may have been rounded is a fault."""
        exact = np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)
        rows = np.flatnonzero(~exact & ~np.isnan(values))
        problem = f"the {self._role} {{}} is a float too large to be exact"
        advice = "Different IDs may have been merged. Load the column again as text or integers."
        self._faults.add(start + rows, problem, advice, cells=pa.array(values[rows].astype(float)))
        array = pa.array(values.astype(np.float64), mask=~exact)
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.int64())
        return array

    def _tidied(self, column: IdColumn) -> IdColumn:
        """Undo what exports do to IDs: padding, NULL for none, and 196 written as 196.0."""
        plain = pc.all(pc.ascii_is_alnum(column.names), min_count=0).as_py()
        if plain and not len(rows_named(column, "NULL")):
            return column
        names = without_nulls(pc.utf8_trim_whitespace(column.names), "")
        if wholes := pc.match_substring_regex(names, WHOLE_FLOAT).true_count:
            # Among many such as 1.10 and 2.5, it is a code or a version, and 1.0 is not 1.
            decimals = pc.match_substring_regex(names, r"^-?\d+(\.\d+|,\d)$").true_count
            if wholes > 0.9 * decimals:
                names = pc.replace_substring_regex(names, WHOLE_FLOAT, r"\1")
        column = column if names.equals(column.names) else column.renamed(names)
        for kind, problem, advice in ADVICE["damaged_ids"]:
            rows = _rows(column, pc.match_substring_regex(column.names, CELLS[kind]))
            problem = f"the {self._role} {{!r:.60}} {problem}"
            self._faults.add(rows, problem, advice, self._role, column.ids(rows))
        return column


class LenientIdCollector(IdCollector):
    """For a column that nobody asked for, whose faults must not stop the reading."""

    def add(self, array: pa.Array, start: int) -> None:
        try:
            super().add(array, start)
        except DataError:
            super().add(pa.nulls(len(array)), start)


def rows_named(column: IdColumn, name: str) -> Array:
    """The rows that have this ID."""
    if len(column.names) < 20 and name not in column.names.to_pylist():  # quicker than Arrow's call
        return np.zeros(0, np.intp)
    return _rows(column, pc.equal(column.names, pa.scalar(name, TEXT)))


def _rows(column: IdColumn, names: pa.BooleanArray) -> Array:
    if not names.true_count:
        return np.zeros(0, np.intp)
    return np.flatnonzero(names.to_numpy(zero_copy_only=False)[column.codes])


def _each(array: pa.Array, spell: Callable[[Any], str]) -> tuple[pa.Array, Array]:
    """Spell each distinct value once. Gives the text, and each row's place in it."""
    distinct = array.dictionary_encode("encode")
    text = [None if value is None else spell(value) for value in distinct.dictionary.to_pylist()]
    return pa.array(text, TEXT), distinct.indices.to_numpy()


def _plain_decimal(text: str) -> str:
    """A warehouse writes 196 as 196.0000000000, and 0 as 0E-10."""
    digits = f"{Decimal(text):f}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def _escaped(raw: bytes) -> str:
    return raw.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
