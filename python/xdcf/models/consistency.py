"""Whether the parts of an opened model fit each other.

A checksum finds accidents, but anyone can write a file with a right one. So ``load`` holds every
array's shape and every code against the numbers of users, items and domains. This module checks
what all models have, and ``layouts`` what each has learned.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from xdcf.data.index import MAX_DOMAINS
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS

if TYPE_CHECKING:
    from xdcf.arrays import Array, Codes, Offsets
    from xdcf.data.ids import Entities
    from xdcf.data.index import Index
    from xdcf.models.fitted import Fitted
    from xdcf.models.training import Rows


class MisfitError(ValueError):
    """A part of a file that ``save`` cannot have written."""


@dataclass(frozen=True)
class Sizes:
    users: int
    items: int
    domains: int
    levels: int  # of the longest scale
    index: Index

    @classmethod
    def of(cls, index: Index) -> Sizes:
        longest = int(index.level_counts.max())
        return cls(len(index.users), len(index.items), len(index.domains), longest, index)


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise MisfitError(fault)


def shaped(part: Any, **shapes: int | tuple[int, ...]) -> None:
    """Require these arrays of ``part`` to have these shapes, or lengths."""
    for name, shape in shapes.items():
        found, wanted = getattr(part, name).shape, shape if isinstance(shape, tuple) else (shape,)
        require(found == wanted, f"{_label(part, name)} has the shape {found}, not {wanted}")


def within(part: Any, **ranges: tuple[float, float]) -> None:
    """Require these numbers or arrays of ``part`` to lie in these ranges, ends included."""
    for name, (low, high) in ranges.items():
        values = np.asarray(getattr(part, name))
        inside = values.size == 0 or (low <= values.min().item() and values.max().item() <= high)
        require(inside, f"{_label(part, name)} leaves the range from {low} to {high}")


def compressed(starts: Offsets, rows: int, columns: Array, column_count: int) -> None:
    """Require a compressed-row matrix of this size."""
    require(starts.shape == (rows + 1,) and columns.ndim == 1, "a list has the wrong shape")
    rising = starts[0] == 0 and starts[-1] == len(columns) and (starts[:-1] <= starts[1:]).all()
    require(rising, "a list's starts do not rise from 0 to its length")
    known = columns.min(initial=0) >= 0 and int(columns.max(initial=0)) < column_count
    require(known, "a list holds a code that stands for nothing")


def sorted_rows(starts: Offsets, rows: int, columns: Codes, column_count: int) -> None:
    """As ``compressed``, with each row's columns in order."""
    compressed(starts, rows, columns, column_count)
    falls = np.zeros(len(columns) + 1, bool)
    np.less(columns[1:], columns[:-1], out=falls[1:-1])
    falls[starts] = False
    require(not falls.any(), "a list is out of order")


def check_shared_parts(fitted: Fitted[Any]) -> Sizes:
    index = fitted.index
    domains = index.domain_names.to_pylist()
    require(0 < len(domains) == len(index.scales) <= MAX_DOMAINS, "each domain needs one scale")
    require(len(set(domains)) == len(domains), "a domain stands twice")
    for scale in set(index.scales):
        require(np.all(np.diff(scale.levels) > 0), "a scale's levels do not rise")
        scale.lowest_like()
    _check_entities(index.users, len(domains))
    _check_entities(index.items, len(domains))

    sizes = Sizes.of(index)
    shaped(fitted, taught=sizes.items)
    _check_rows(fitted.rows, sizes)
    within(fitted.rows, stars=(LOWEST_STARS - 0.01, HIGHEST_STARS + 0.01))
    if fitted.interactions is not None:
        _check_rows(fitted.interactions, sizes)
    return sizes


def _check_entities(entities: Entities, domain_count: int) -> None:
    names, name, count = entities.names, entities.name, len(entities)
    shaped(entities, name=count, home=count)
    within(entities, name=(0, len(names) - 1), home=(0, domain_count - 1))
    in_order = pc.all(pc.less(names[:-1], names[1:]), min_count=0).as_py()
    require(count > 0 and in_order, "the IDs are missing or out of order")
    steps = np.diff(name)
    elsewhere = (steps == 0) & (np.diff(entities.home) > 0) & (not entities.shared)
    complete = name[0] == 0 and name[-1] == len(names) - 1 and ((steps == 1) | elsewhere).all()
    require(complete, "the codes do not follow the IDs")
    if entities.integer:
        names.cast("int64")


def _check_rows(rows: Rows, sizes: Sizes) -> None:
    sorted_rows(rows.starts, sizes.users, rows.item, sizes.items)
    shaped(rows, domain=len(rows), stars=len(rows))
    within(rows, domain=(0, sizes.domains - 1))


def _label(part: Any, name: str) -> str:
    return f"{type(part).__name__}.{name}"
