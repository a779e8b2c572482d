"""Text IDs and their integer codes."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Final, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf import _core
from xdcf.arrays import (
    UNKNOWN,
    Array,
    Codes,
    Domains,
    Mask,
    Offsets,
    counts_of,
    lookup,
    runs,
    starts_of,
)
from xdcf.errors import DataError

NO_DOMAIN: Final = -1


@dataclass(frozen=True)
class IdColumn:
    """One column of IDs: row ``r`` holds ``names[codes[r]]``.

    The names are distinct, in any order, of Arrow's ``large_string`` type. ``integer`` says that
    the caller's column held whole numbers, so that results can give them back as such.
    """

    names: pa.LargeStringArray
    codes: Codes
    integer: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def ids(self, rows: Array | slice) -> pa.Array:
        """The IDs in these rows, in the type that the caller gave them."""
        codes = self.codes[rows]
        if self.integer and len(codes) > len(self.names):
            return self.names.cast(pa.int64()).take(codes)
        text = self.names.take(codes)
        return text.cast(pa.int64()) if self.integer else text

    def take(self, rows: Array) -> "IdColumn":
        return IdColumn(self.names, self.codes[rows], self.integer)


@dataclass(frozen=True)
class Entities:
    """All users, or all items. Their codes follow the order of (ID, domain).

    Where the domains do not share them, one ID in two domains names two entities.
    """

    names: pa.LargeStringArray  # distinct and sorted
    name: Codes  # each entity's place in ``names``
    home: Domains  # the domain where each entity has most ratings
    shared: bool
    integer: bool

    def __len__(self) -> int:
        return len(self.name)

    @classmethod
    def encode(
        cls, column: IdColumn, domain: Domains, domain_count: int, shared: bool
    ) -> tuple[Self, Codes]:
        """The entities that stand in these rows, and each row's code."""
        order = pc.sort_indices(column.names).to_numpy()
        used = counts_of(column.codes, len(order)) > 0
        order = order[used[order]]
        rank = np.zeros(len(used), np.int32)
        rank[order] = np.arange(len(order), dtype=np.int32)
        names, codes = column.names.take(order), _core.renumber(column.codes, rank)
        name = np.arange(len(names), dtype=np.int32)
        if domain_count == 1:
            return cls(names, name, np.zeros(len(name), np.int16), shared, column.integer), codes

        keys, places, counts = _distinct(codes.astype(np.int64) * domain_count + domain)
        owner, home = (keys // domain_count).astype(np.int32), (keys % domain_count).astype("i2")
        if not shared:
            return cls(names, owner, home, shared, column.integer), places
        busiest = np.lexsort((-counts, owner))[np.searchsorted(owner, name)]
        return cls(names, name, home[busiest], shared, column.integer), codes

    @cached_property
    def largest_domain(self) -> np.int16:
        """The domain that is home to most of them."""
        return np.int16(np.bincount(self.home).argmax())

    def column(self, codes: Codes) -> IdColumn:
        """The IDs of these entities."""
        return IdColumn(self.names, self.name[codes], self.integer)

    def ids(self, codes: Array | None = None) -> pa.Array:
        """The IDs of these entities, or of all, in the type that the caller gave them."""
        return IdColumn(self.names, self.name, self.integer).ids(
            slice(None) if codes is None else codes
        )

    def find(
        self, column: IdColumn, domain: Domains, role: str, advice: str = "Add a domain column."
    ) -> Codes:
        """Each row's code, or ``UNKNOWN``. A row needs a domain only if its ID stands in two."""
        name = self._places(column.names)[column.codes]
        if self.shared:
            return name
        if len(self.names) == len(self):
            elsewhere = (domain != NO_DOMAIN) & (lookup(self.home, name) != domain)
            return np.where(elsewhere, UNKNOWN, name)

        first = lookup(self._first, name)
        unplaced = domain == NO_DOMAIN
        ambiguous = unplaced & (lookup(self._first[1:], name) - first > 1)
        if ambiguous.any():
            example = column.names[column.codes[ambiguous.argmax()]].as_py()
            raise DataError(
                f"The {role} {example!r} stands in several domains, so its domain must be given "
                f"({ambiguous.sum()} such rows). {advice}"
            )
        wanted = _keys(name, domain)
        codes = np.where(unplaced, first, np.searchsorted(self._keys, wanted))
        known = (name >= 0) & (unplaced | (self._keys.take(codes, mode="clip") == wanted))
        return np.where(known, codes, UNKNOWN).astype(np.int32)

    def has(self, column: IdColumn) -> Mask:
        """Whether each row's ID stands in any domain."""
        return (self._places(column.names) >= 0)[column.codes]

    def find_everywhere(self, names: pa.LargeStringArray) -> tuple[Offsets, Offsets]:
        """The codes that each ID has, in any domain, as compressed rows."""
        return runs(self._first, self._places(names))

    def _places(self, names: pa.LargeStringArray) -> Codes:
        # Hashing is quicker for each ID, but must first go through all the known ones.
        if len(names) > max(len(self.names) // 8, 16):
            return pc.index_in(names, self.names).fill_null(UNKNOWN).to_numpy()
        return _core.find_texts(*buffers(self.names), *buffers(names))

    @cached_property
    def _first(self) -> Offsets:
        return starts_of(np.bincount(self.name, minlength=len(self.names)))

    @cached_property
    def _keys(self) -> Offsets:
        return _keys(self.name, self.home)


def buffers(text: pa.LargeStringArray) -> tuple[Offsets, Array]:
    """Where each entry starts, and the bytes of all, without a copy."""
    _, starts, utf8 = text.buffers()
    offsets = np.frombuffer(starts, np.int64, len(text) + 1, 8 * text.offset)
    return offsets, np.frombuffer(utf8 or b"", np.uint8)


def as_column(ids: pa.Array) -> Any:
    """IDs as the array that pandas itself would make of them."""
    if pa.types.is_integer(ids.type):
        return ids.to_numpy(zero_copy_only=False, writable=True)
    kind = _text_type()
    return (
        ids.to_numpy(zero_copy_only=False) if kind == np.dtype(object) else kind.__from_arrow__(ids)
    )


@cache
def _text_type() -> Any:
    return pd.Series(["text"]).dtype


def concatenate(columns: list[IdColumn]) -> IdColumn:
    """The rows of several columns, one after another."""
    merged = pa.concat_arrays([column.names for column in columns]).dictionary_encode()
    places = np.split(merged.indices.to_numpy(), np.cumsum([len(c.names) for c in columns]))
    codes = [place[column.codes] for place, column in zip(places, columns, strict=False)]
    integer = all(column.integer for column in columns)
    return IdColumn(merged.dictionary, np.concatenate(codes), integer)


def _keys(name: Codes, domain: Domains) -> Offsets:
    return (name.astype(np.int64) << 16) + domain


def _distinct(keys: Offsets) -> tuple[Offsets, Codes, Offsets]:
    """As ``np.unique`` with the inverse and the counts, but hashing the rows, not sorting them."""
    encoded = pa.array(keys).dictionary_encode()
    distinct, rank = np.unique(encoded.dictionary.to_numpy(), return_inverse=True)
    places = rank.astype(np.int32)[encoded.indices.to_numpy()]
    return distinct, places, np.bincount(places, minlength=len(distinct))
