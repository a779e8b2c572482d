"""How a saved class checks its own arrays.

A checksum finds accidents, but anyone can write a file with a right one. So ``load`` calls
``check_shapes(sizes)`` on every saved dataclass that has it, and these are the checks to use there.

A field may instead declare its axes and its range: ``Annotated[Floats, "users", "rank", (0, 1)]``.
An axis is a length, a field of ``Sizes``, ``"levels - 1"``, or any other name, which must then have
one length throughout the dataclass and those inside it. A range such as ``(0, "users")`` ends at
that axis's last place. Only an outermost ``Annotated`` is read, so put any ``| None`` inside it,
and do not postpone it.
"""

from dataclasses import Field, dataclass, fields, is_dataclass, replace
from itertools import takewhile
from typing import Annotated, Any, Final, TypeAlias, TypeVar

import numpy as np

from xdcf.arrays import Array, Codes, Offsets
from xdcf.storage.pieces import extremes

MAX_FACTORS: Final = 256
NOT_NEGATIVE: Final = (0, np.inf)

_Array = TypeVar("_Array")
ByUser: TypeAlias = Annotated[_Array, "users"]
ByItem: TypeAlias = Annotated[_Array, "items"]
ByDomain: TypeAlias = Annotated[_Array, "domains"]


class MisfitError(ValueError):
    """A part of a file that ``save`` cannot have written."""


@dataclass(frozen=True)
class Sizes:
    users: int
    items: int
    domains: int
    levels: int  # of the longest scale
    level_counts: Codes  # by domain


class UserArrays:
    """A saved dataclass that can forget users, since it declares which arrays are by user."""

    def keep_users(self: Any, users: Codes) -> Any:
        """A copy with only these users' rows, in its own arrays and in its parts."""
        kept = {}
        for each in fields(self):
            value = getattr(self, each.name)
            if hasattr(value, "keep_users"):
                kept[each.name] = value.keep_users(users)
            elif value is not None and _declared(each, str | int)[:1] == ["users"]:
                kept[each.name] = value[users]
        return replace(self, **kept)


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise MisfitError(fault)


def shaped(part: Any, **shapes: int | tuple[int, ...]) -> None:
    """Require these arrays of ``part`` to have these shapes, or lengths."""
    for name, shape in shapes.items():
        found, wanted = getattr(part, name).shape, shape if isinstance(shape, tuple) else (shape,)
        fault = f"{type(part).__name__}.{name} has the shape {found}, not {wanted}"
        require(found == wanted, fault)


def within(part: Any, **ranges: tuple[float, float]) -> None:
    """Require these numbers or arrays of ``part`` to lie in these ranges, ends included."""
    for name, (low, high) in ranges.items():
        values = extremes(np.asarray(getattr(part, name)))
        inside = values.size == 0 or (low <= values.min().item() and values.max().item() <= high)
        require(inside, f"{type(part).__name__}.{name} leaves the range from {low} to {high}")


def compressed(starts: Offsets, rows: int, columns: Array, column_count: int) -> None:
    """Require a compressed-row matrix of this size."""
    require(starts.shape == (rows + 1,) and columns.ndim == 1, "a list has the wrong shape")
    rising = starts[0] == 0 and starts[-1] == len(columns) and (starts[:-1] <= starts[1:]).all()
    require(rising, "a list's starts do not rise from 0 to its length")
    ends = extremes(columns)
    known = ends.min(initial=0) >= 0 and int(ends.max(initial=0)) < column_count
    require(known, "a list holds a code that stands for nothing")


def sorted_rows(starts: Offsets, rows: int, columns: Codes, column_count: int) -> None:
    """As ``compressed``, with each row's columns in order."""
    compressed(starts, rows, columns, column_count)
    falls = np.zeros(len(columns) + 1, bool)
    np.less(columns[1:], columns[:-1], out=falls[1:-1])
    falls[starts] = False
    require(not falls.any(), "a list is out of order")


def check_all(part: Any, sizes: Sizes, lengths: dict[Any, Any] | None = None) -> None:
    """Check a dataclass's declarations, then the dataclasses inside it, then its own checks."""
    lengths = dict(lengths or vars(sizes) | {"levels - 1": sizes.levels - 1})
    values = {each: x for each in fields(part) if (x := getattr(part, each.name)) is not None}
    for each, value in values.items():
        if axes := _declared(each, str | int):
            for axis, found in zip(axes, value.shape, strict=False):  # a name's first use sets it
                lengths.setdefault(axis, found if isinstance(axis, str) else axis)
            shaped(part, **{each.name: tuple(lengths.get(axis, 0) for axis in axes)})
    for each, value in values.items():
        for low, high in _declared(each, tuple):
            within(part, **{each.name: (low, lengths[high] - 1 if isinstance(high, str) else high)})
        inside = tuple(value.values()) if isinstance(value, dict) else value
        for inner in takewhile(is_dataclass, inside if type(inside) is tuple else [inside]):
            check_all(inner, sizes, lengths)
    if hasattr(part, "check_shapes"):
        part.check_shapes(sizes)


def _declared(field: Field[Any], kind: Any) -> list[Any]:
    return [each for each in getattr(field.type, "__metadata__", ()) if isinstance(each, kind)]
