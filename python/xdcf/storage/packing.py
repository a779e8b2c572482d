"""Dataclasses as a JSON tree and a flat set of arrays, and back, guided by their annotations.

A field may be a NumPy array, an Arrow ``LargeStringArray``, another dataclass, a number, a string,
a bool, a ``tuple[X, ...]``, a ``dict[str, X]`` or ``X | None``. Unpacking builds only the classes
that the annotations name, so a file cannot choose what code runs.
"""

import math
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xdcf.arrays import Array, Floats
from xdcf.storage.pieces import converted, deflated, extremes, inflate
from xdcf.storage.shapes import require

# Large arrays of small whole numbers, such as item codes and stars, are stored in fewer bytes.
_NARROWED = {"int16": ["uint8"], "int32": ["uint8", "uint16"], "float32": ["uint8"]}
# A ranking's arrays are compressed from this length, unless they shrink by more than the second
# number. So a small forged file cannot ask for all memory.
_LARGE, _MOST_SHRUNK = 1 << 16, 100
# The only numbers that need not be finite: cuts past a scale's end, the similarities of absent
# neighbours, and losses, which no answer depends on.
_MAY_BE_INFINITE = ("link.cuts", "learned.similarities")
_MAY_BE_NAN = "learned.losses"
_field_types = cache(get_type_hints)


@dataclass(frozen=True, eq=False)
class Stored:
    """A dataclass that ``pickle`` and ``copy`` take as a file does: without its cached values."""

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


def rounded(values: Floats) -> Floats:
    """A large array cut to 8 significant bits, which a file holds in a third of the room."""
    is_large = values.size >= _LARGE and values.dtype == np.float32
    return (values.view(np.uint32) & 0xFFFF0000).view(np.float32) if is_large else values


def pack(value: Any, path: str, arrays: dict[str, Array]) -> Any:
    """The JSON form of ``value``. Its arrays go into ``arrays``, under their dotted paths."""
    if isinstance(value, np.ndarray):
        value = np.asarray(value, order="C")
        if value.size >= _LARGE and path.startswith("ranking."):
            frames, starts = deflated(value)
            if value.nbytes <= _MOST_SHRUNK * frames.size:
                arrays[f"{path}.zstd"], arrays[f"{path}.frames"] = frames, starts
                return {"dtype": value.dtype.name, "shape": value.shape}
        arrays[path] = _narrow(value)
        return value.dtype.name
    if isinstance(value, pa.Array):
        text = pa.concat_arrays([value])  # a slice would carry its neighbours' bytes along
        starts = np.frombuffer(text.buffers()[1], np.int64, len(text) + 1)
        arrays[f"{path}.starts"] = starts
        arrays[f"{path}.utf8"] = np.frombuffer(text.buffers()[2], np.uint8, starts[-1])
        return "text"
    if is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value)}
    if isinstance(value, dict):
        return {key: pack(part, f"{path}.{key}", arrays) for key, part in value.items()}
    if isinstance(value, tuple):
        return [pack(part, f"{path}.{place}", arrays) for place, part in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def unpack(kind: Any, node: Any, path: str, arrays: dict[str, Array]) -> Any:
    """Rebuild a value of type ``kind``. A tree that does not fit raises, though no XdcfError."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (UnionType, Union):
        (present,) = (argument for argument in arguments if argument is not NoneType)
        return None if node is None else unpack(present, node, path, arrays)
    if origin in (np.ndarray, NDArray):  # NDArray is a class's alias or a ``type``, by version
        return _array(kind, node, path, arrays)
    if kind is pa.LargeStringArray:
        starts, utf8 = arrays[f"{path}.starts"], arrays[f"{path}.utf8"]
        is_text = starts.dtype == np.int64 and utf8.dtype == np.uint8 and len(starts) > 0
        require(is_text and starts.ndim == utf8.ndim == 1, f"{path} is not text")
        text = kind.from_buffers(len(starts) - 1, pa.py_buffer(starts), pa.py_buffer(utf8))
        text.validate(full=True)
        return text
    if is_dataclass(kind) and isinstance(kind, type):
        hints = _field_types(kind)
        return kind(**{key: unpack(hints[key], node[key], f"{path}.{key}", arrays) for key in node})
    if origin is dict:
        return {key: unpack(arguments[1], node[key], f"{path}.{key}", arrays) for key in node}
    if origin is tuple:
        return tuple(unpack(arguments[0], x, f"{path}.{at}", arrays) for at, x in enumerate(node))
    allowed = (int, float) if kind is float else (str,) if origin else (kind,)
    require(type(node) in allowed, f"{path} has the wrong type")
    if kind is float and not path.startswith(_MAY_BE_NAN):
        require(math.isfinite(node), f"{path} is not a finite number")
    require(kind is not int or abs(node) < 2**63, f"{path} is too large")
    return float(node) if kind is float else node


def _array(kind: Any, node: Any, path: str, arrays: dict[str, Array]) -> Array:
    dtype, declared = node if isinstance(node, str) else node["dtype"], get_args(kind)[-1]
    (declared,) = get_args(declared) or (declared,)
    if declared is not Any and np.dtype(declared).name != dtype:
        raise TypeError(f"an array of {dtype} is where {declared.__name__} belongs")
    if isinstance(node, str):
        stored = arrays[path]
    else:
        frames, layout = arrays[f"{path}.zstd"], np.broadcast_to(np.zeros((), dtype), node["shape"])
        require(layout.dtype.kind in "biuf", f"{path} holds no numbers")
        require(layout.nbytes <= _MOST_SHRUNK * frames.size, f"{path} is too large")
        inflate(frames, arrays[f"{path}.frames"], stored := np.zeros(layout.shape, dtype))
    if stored.dtype.kind == "f" and not path.startswith(_MAY_BE_NAN):
        ends = extremes(stored)
        usable = ~np.isnan(ends) if path.endswith(_MAY_BE_INFINITE) else np.isfinite(ends)
        require(usable.all(), f"{path} holds a number that is not finite")
    if stored.dtype.name == dtype:
        return stored
    require(stored.dtype.name in _NARROWED[dtype], f"{path} is stored as {stored.dtype}")
    return converted(stored, dtype)


def _narrow(array: Array) -> Array:
    for narrow in _NARROWED.get(array.dtype.name, []):
        if array.size > 1000 and array.min() >= 0 and array.max() <= np.iinfo(narrow).max:
            narrowed = array.astype(narrow)
            if np.array_equal(narrowed, array):
                return narrowed
    return array
