"""Text IDs and their integer codes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Annotated, Any, Final, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf import _core, arrays
from xdcf.arrays import UNKNOWN, Array, Codes, Domains, Mask, Offsets, counts_of, lookup
from xdcf.data.id_types import OBJECT_TYPES, common_type, have_type
from xdcf.errors import DataError
from xdcf.storage.shapes import Sizes, require, within

NO_DOMAIN: Final = -1
# The name of the user in a guest's row. It is never given a code.
GUEST: Final = ""
# A whole number as a column of floats is written: pandas writes 196.0 if any cell is empty.
WHOLE_FLOAT: Final = r"^(-?\d+)(\.0+|,0)$"


@dataclass(frozen=True)
class IdColumn:
    """One column of IDs: row ``r`` holds ``names[codes[r]]``.

    The names are distinct, in any order, of Arrow's ``large_string`` type. ``id_type`` is what the
    caller's column held, so that results can give the IDs back as they came.
    """

    names: pa.LargeStringArray
    codes: Codes
    id_type: str = "text"

    @classmethod
    def of(cls, names: Sequence[str], codes: Array) -> "IdColumn":
        return cls(pa.array(names, pa.large_string()), codes.astype(np.int32, copy=False))

    @classmethod
    def of_cells(cls, cells: Iterable[str | None], id_type: str = "text") -> "IdColumn":
        """From text that needs no checks. None is a blank."""
        code_of: dict[str, int] = {}
        codes = np.array([code_of.setdefault(x or "", len(code_of)) for x in cells], np.int32)
        return cls(pa.array(list(code_of), pa.large_string()), codes, id_type)

    @classmethod
    def repeated(cls, name: str, rows: int) -> "IdColumn":
        return cls.of([name], np.zeros(rows, np.int32))

    def __len__(self) -> int:
        return len(self.codes)

    def ids(self, rows: Array | slice = slice(None)) -> pa.Array:
        """The IDs in these rows as Arrow integers, or else as text."""
        codes = self.codes[rows]
        if self.id_type != "integer":
            return self.names.take(codes)
        if len(codes) > len(self.names):
            return _as_integers(self.names).take(codes)
        return _as_integers(self.names.take(codes))

    def values(self, rows: Array | slice = slice(None)) -> Any:
        """The IDs in these rows as a column for pandas, in the type that the caller gave them."""
        ids = self.ids(rows)
        if self.id_type not in OBJECT_TYPES:
            return as_column(ids)
        distinct, restore = ids.dictionary_encode(), OBJECT_TYPES[self.id_type][0]
        values = [restore(name) if name else None for name in distinct.dictionary.to_pylist()]
        return pd.Series(values).to_numpy()[distinct.indices.to_numpy()]

    def at(self, row: int | np.intp) -> str:
        """The ID in one row, as text."""
        return str(self.names[self.codes[row]].as_py())

    def is_guest(self) -> Mask:
        return np.asarray(pc.equal(self.names, GUEST))[self.codes]

    @cached_property
    def name_hashes(self) -> Array:
        """The same on every machine and in every run. Model files depend on that."""
        return pd.util.hash_array(self.names.to_numpy(False), categorize=False)

    def hashes(self) -> Codes:
        """A positive hash of each row's ID, or 0 where it is blank."""
        hashes = (self.name_hashes % (2**31 - 1) + 1).astype(np.int32)
        return np.where(np.diff(buffers(self.names)[0]), hashes, 0)[self.codes]

    def take(self, rows: Array) -> "IdColumn":
        return IdColumn(self.names, self.codes[rows], self.id_type)

    def used_names(self) -> list[str]:
        """The names that some row has."""
        return list(self.names.filter(counts_of(self.codes, len(self.names)) > 0).to_pylist())

    def places_in(self, names: Sequence[str], dtype: type) -> Array:
        """Each row's place among ``names``, or one past the last if its name is not there."""
        places = pc.index_in(self.names, pa.array(names, pa.large_string())).fill_null(len(names))
        return places.to_numpy().astype(dtype)[self.codes]

    def renamed(self, names: pa.LargeStringArray) -> "IdColumn":
        """The column with each name replaced. Some of the new ones may be equal."""
        merged = names.dictionary_encode()
        if len(merged.dictionary) == len(names):
            return replace(self, names=names)
        codes = _core.renumber(self.codes, merged.indices.to_numpy())
        return IdColumn(merged.dictionary, codes, self.id_type)


@dataclass(frozen=True)
class Entities:
    """All users, or all items. A fit numbers them by (ID, domain), and updates append new ones.

    Where the domains do not share them, one ID in two domains names two entities.
    """

    names: pa.LargeStringArray  # distinct and sorted
    name: Annotated[Codes, "entities"]  # each entity's place in ``names``
    home: Annotated[Domains, "entities"]  # the domain where each entity has most rows
    shared: bool
    id_type: str = "text"

    def __len__(self) -> int:
        return len(self.name)

    @classmethod
    def encode(
        cls, column: IdColumn, domain: Domains, domain_count: int, shared: bool
    ) -> tuple[Self, Codes]:
        """The entities that appear in these rows, and each row's code. A guest's is -1."""
        is_named = pc.not_equal(column.names, GUEST)
        used = (counts_of(column.codes, len(column.names)) > 0) & np.asarray(is_named)
        order = pc.array_sort_indices(column.names).to_numpy()
        order = order[used[order]]
        names = column.names.take(order)
        codes = _core.renumber(column.codes, _places_of(order, len(used)))
        if shared or domain_count == 1:
            name = np.arange(len(names), dtype=np.int32)
            home = _busiest_domains(codes, len(names), domain, domain_count)
        else:
            name, home, _, codes = _by_domain(codes, len(names), domain, domain_count)
        return cls(names, name, home, shared, column.id_type), codes

    def used_by(self, codes: Codes, domain: Domains, domain_count: int) -> tuple[Self, Codes]:
        """Only the entities that appear in these rows, and each row's new code."""
        slots = codes + 1  # the first is for guests
        used = np.flatnonzero(counts_of(slots, len(self) + 1)[1:])
        codes = _core.renumber(slots, _places_of(used + 1, len(self) + 1))
        home = _busiest_domains(codes, len(used), domain, domain_count)
        return replace(self.take(used), home=home), codes

    def take(self, codes: Array) -> Self:
        """These entities alone, by mask or position."""
        name = self.name[codes]
        used = np.flatnonzero(counts_of(name, len(self.names)))
        name = _places_of(used, len(self.names))[name]
        return replace(self, names=self.names.take(used), name=name, home=self.home[codes])

    def check_shapes(self, sizes: Sizes) -> None:
        names, count = self.names, len(self)
        within(self, name=(0, len(names) - 1), home=(0, sizes.domains - 1))
        are_sorted = pc.all(pc.less(names[:-1], names[1:]), min_count=0).as_py()
        require(are_sorted, "the IDs are out of order")
        require(counts_of(self.name, len(names)).all(), "an ID has no code")
        if count > len(names):
            require(not self.shared and np.diff(self._sorted_keys).all(), "an ID has two codes")
        require(have_type(names, self.id_type), "the IDs are not of their type")

    @cached_property
    def largest_domain(self) -> np.int16:
        """The domain that is home to most of them."""
        return np.int16(np.bincount(self.home, minlength=1).argmax())

    def column(self, codes: Array | None = None) -> IdColumn:
        """The IDs of these entities, or of all. The code -1 is a guest."""
        if codes is None or codes.min(initial=0) >= 0:
            name = self.name if codes is None else self.name[codes]
            return IdColumn(self.names, name, self.id_type)
        names = pa.concat_arrays([self.names, pa.array([GUEST], pa.large_string())])
        return IdColumn(names, np.append(self.name, np.int32(len(self.names)))[codes], self.id_type)

    def ids(self, codes: Array | None = None) -> pa.Array:
        """The IDs of these entities, or of all, as Arrow integers or else as text."""
        return self.column(codes).ids()

    def values(self, codes: Array | None = None) -> Any:
        """The same as a column for pandas, in the type that the caller gave them."""
        column = self.column(codes)
        if column.names is self.names:
            return column.values()
        return pd.array(self.values()).take(codes, allow_fill=True)

    def find(
        self,
        column: IdColumn,
        domain: Domains | np.int16,
        role: str,
        advice: str = "Add a domain column.",
    ) -> Codes:
        """Each row's code, or ``UNKNOWN``. A row needs a domain only if its ID appears in two."""
        name = self.find_names(column.names).take(column.codes)
        if len(self.names) == len(self.name):
            codes = self._codes_at(name)
            if self.shared:
                return codes
            elsewhere = (domain != NO_DOMAIN) & (lookup(self.home, codes) != domain)
            return np.where(elsewhere, UNKNOWN, codes)

        first = lookup(self._first, name)
        unplaced = domain == NO_DOMAIN
        ambiguous = unplaced & (lookup(self._first[1:], name) - first > 1)
        if ambiguous.any():
            problem = f"The {role} {column.at(ambiguous.argmax())!r} appears in several domains"
            need = f", so its domain must be given ({ambiguous.sum()} such rows). "
            raise DataError(problem, need, advice)
        keys, wanted = self._sorted_keys, _keys(name, domain)
        places = np.where(unplaced, first, keys.searchsorted(wanted))
        known = (name >= 0) & (unplaced | (lookup(keys, places) == wanted))
        return self._codes_at(np.where(known, places, UNKNOWN))

    def sort_keys(self, codes: Codes) -> Offsets:
        """Numbers that put these entities in the order of (ID, domain), as a fit would."""
        return _keys(self.name[codes], self.home[codes])

    def are_away(self, codes: Codes, domain: Domains) -> Mask:
        """Which rows are in another domain than their entity's home. A guest's never is."""
        return (lookup(self.home, codes) != domain) & (codes >= 0)

    def has(self, column: IdColumn) -> Mask:
        """Whether each row's ID appears in any domain."""
        return (self.find_names(column.names) >= 0)[column.codes]

    def respelt(self, column: IdColumn) -> IdColumn:
        """The column with 196 for 196.0, or the reverse, where only that spelling is known."""
        names = column.names
        for pattern, spelling in [(WHOLE_FLOAT, r"\1"), (r"^(-?\d+)$", r"\1.0")]:
            if not (unknown := self.find_names(names) < 0).any():
                break
            others = pc.replace_substring_regex(names, pattern, spelling)
            if (is_other := unknown & (self.find_names(others) >= 0)).any():
                names = pc.if_else(is_other, others, names)
        is_same = names is column.names or names.equals(column.names)
        return column if is_same else replace(column.renamed(names), id_type="text")

    def find_everywhere(
        self, column: IdColumn, domain: Domains | None = None
    ) -> tuple[Codes, Codes]:
        """The rows whose ID is known, and their codes. A row with no domain has one in each."""
        starts, places = arrays.runs(self._first, self.find_names(column.names)[column.codes])
        rows, codes = arrays.owners(starts), self._codes_at(places)
        if domain is None or self.shared:
            return rows, codes
        fits = (domain[rows] == NO_DOMAIN) | (domain[rows] == self.home[codes])
        return rows[fits], codes[fits]

    def find_names(self, names: pa.LargeStringArray) -> Codes:
        """The place of each of these IDs in ``self.names``, or ``UNKNOWN``."""
        # Hashing is quicker for each ID, but must first go through all the known ones.
        if len(names) > 16 and len(names) > len(self.names) // 8:
            return pc.index_in(names, self.names).fill_null(UNKNOWN).to_numpy()
        return _core.find_texts(*self._buffers, *buffers(names))

    @cached_property
    def _buffers(self) -> tuple[Offsets, Array]:
        return buffers(self.names)

    @cached_property
    def _first(self) -> Offsets:
        return arrays.starts_of(np.bincount(self.name, minlength=len(self.names)))

    @cached_property
    def _sorted_keys(self) -> Offsets:
        return np.sort(_keys(self.name, self.home))

    @cached_property
    def _order(self) -> Codes | None:
        """The codes in the order of (ID, domain). None spares the array where they plainly are."""
        if (self.name[:-1] < self.name[1:]).all():
            return None
        return _keys(self.name, self.home).argsort(kind="stable").astype(np.int32)

    def _codes_at(self, places: Array) -> Codes:
        if self._order is None:
            return places.astype(np.int32, copy=False)
        return lookup(self._order, places, UNKNOWN)


def buffers(text: pa.LargeStringArray) -> tuple[Offsets, Array]:
    """Where each entry starts, and the bytes of all, without a copy."""
    _, starts, utf8 = text.buffers()
    offsets = np.frombuffer(starts, np.int64, len(text) + 1, 8 * text.offset)
    return offsets, np.frombuffer(utf8 or b"", np.uint8)


def from_buffers(starts: Offsets, utf8: Array | bytes) -> pa.LargeStringArray:
    """The way back from ``buffers``."""
    return pa.LargeStringArray.from_buffers(len(starts) - 1, *map(pa.py_buffer, (starts, utf8)))


def as_column(ids: pa.Array) -> Any:
    """IDs as the array that pandas itself would make of them."""
    if pa.types.is_integer(ids.type):
        return ids.to_numpy(zero_copy_only=False, writable=True)
    kind = _text_type()
    return ids.to_numpy(False) if kind == np.dtype(object) else kind.__from_arrow__(ids)


@cache
def _text_type() -> Any:
    return pd.Series(["text"]).dtype


def concatenate(columns: list[IdColumn]) -> IdColumn:
    """The rows of several columns, one after another."""
    if len(columns) == 1:
        return columns[0]
    merged = pa.concat_arrays([column.names for column in columns]).dictionary_encode()
    places = np.split(merged.indices.to_numpy(), np.cumsum([len(c.names) for c in columns]))
    codes = [place[column.codes] for place, column in zip(places, columns, strict=False)]
    id_type = common_type({column.id_type for column in columns if len(column)})
    return IdColumn(merged.dictionary, np.concatenate(codes), id_type)


def _as_integers(names: pa.LargeStringArray) -> pa.Int64Array:
    try:
        return names.cast(pa.int64())
    except pa.ArrowInvalid:
        return pc.if_else(pc.equal(names, GUEST), None, names).cast(pa.int64())


def _keys(name: Codes, domain: Domains | np.int16) -> Offsets:
    return (name.astype(np.int64) << 16) + domain


def _places_of(order: Array, count: int) -> Codes:
    """For each number below ``count``, its place in ``order``, or -1."""
    places = np.full(count, UNKNOWN, np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places


def _busiest_domains(codes: Codes, count: int, domain: Domains, domain_count: int) -> Domains:
    if domain_count == 1:
        return np.zeros(count, np.int16)
    owner, home, rows, _ = _by_domain(codes, count, domain, domain_count)
    busiest_first = np.lexsort((-rows, owner))
    return home[busiest_first[owner.searchsorted(np.arange(count))]]


def _by_domain(
    codes: Codes, count: int, domain: Domains, domain_count: int
) -> tuple[Codes, Domains, Offsets, Codes]:
    """The distinct (code, domain) pairs in order, the rows of each, and each row's pair.

    A guest's row has none. ``np.unique`` would sort the rows, which takes ten times as long.
    """
    size = (count + 1) * domain_count
    few = size < min(len(codes), 2**31)
    slots = np.add(codes, 1, dtype=np.int32 if few else np.int64)
    slots *= domain_count
    slots += domain
    if few:
        keys = np.arange(size)
    else:
        encoded = pa.array(slots).dictionary_encode()
        keys, slots = encoded.dictionary.to_numpy(), encoded.indices.to_numpy()
    rows, order = counts_of(slots, len(keys)), keys.argsort(kind="stable")
    order = order[(rows[order] > 0) & (keys[order] >= domain_count)]
    owner, home = np.divmod(keys[order], domain_count)
    pair = _core.renumber(slots, _places_of(order, len(keys)))
    return owner.astype(np.int32) - 1, home.astype(np.int16), rows[order], pair
