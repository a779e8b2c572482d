"""The model file: safetensors, with a JSON description and a checksum in its metadata."""

import json
import os
import threading
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path
from typing import Any, Final, TypeAlias

import numpy as np
import safetensors.numpy
from zlib_ng import zlib_ng

from xdcf.arrays import Array
from xdcf.errors import ModelFileError
from xdcf.output_files import LONGEST_MODEL_HEADER, FileKind, draft_of, is_special
from xdcf.storage.locking import locked
from xdcf.storage.pieces import by_pieces

Arrays: TypeAlias = dict[str, Array]
PathName: TypeAlias = str | os.PathLike[str]
FORMAT_VERSION: Final = 3
# By the names that safetensors gives them.
_TYPES: Final = {"BOOL": np.dtype(bool)} | {
    f"{kind.kind.upper()}{8 * kind.itemsize}": kind for kind in map(np.dtype, "bhiqBHIQefd")
}


def write_model_file(
    path: Path, description: dict[str, Any], arrays: Arrays, kind: FileKind, *, force: bool = False
) -> None:
    """Call ``require_writable`` first, since the lock is a file beside ``path``."""
    text = json.dumps(description)
    metadata = {"format": "xdcf", "format_version": str(FORMAT_VERSION), "description": text}
    metadata["checksum"] = _checksum(text, arrays)
    try:
        with locked(path, kind), draft_of(path, kind, force=force) as draft:
            safetensors.numpy.save_file(arrays, draft, metadata)
    except safetensors.SafetensorError as error:
        raise ModelFileError(f"Cannot write {path}: {error}. Nothing was replaced.") from error


def read_model_file(path: Path) -> tuple[dict[str, Any], Arrays]:
    """The description, with the file's ``format_version`` added, and the arrays."""
    if is_special(path):
        raise ModelFileError(f"Cannot open {path}: it is a folder or a device, not a file.")
    try:
        with path.open("rb") as file:
            header = _read_header(file)
            _require_known_format(path, metadata := header.pop("__metadata__", {}))
            text = metadata.get("description", "")
            arrays, checksum = _read_arrays(file, header, text)
    except ModelFileError:
        raise
    except FileNotFoundError as error:
        raise ModelFileError(f"Cannot open {path}: there is no such file.") from error
    except OSError as error:
        raise ModelFileError(f"Cannot open {path}: {error.strerror or error}.") from error
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        problem = f"{path} is not an xdcf model file, or it is cut short or damaged ({error})."
        raise ModelFileError(problem) from error
    if checksum != metadata.get("checksum"):
        raise ModelFileError(f"{path} is damaged: its checksum does not match. Use another copy.")
    return json.loads(text) | {"format_version": int(metadata["format_version"])}, arrays


def version_of(path: Path) -> tuple[str, int]:
    """Of a file that opens: its checksum, which all its copies share, and its format's version."""
    with path.open("rb") as file:
        metadata = _read_header(file)["__metadata__"]
    return metadata["checksum"], int(metadata["format_version"])


def _read_header(file: BufferedReader) -> dict[str, Any]:
    return json.loads(file.read(min(int.from_bytes(file.read(8), "little"), LONGEST_MODEL_HEADER)))


def _read_arrays(file: BufferedReader, header: dict[str, Any], text: str) -> tuple[Arrays, str]:
    """The arrays and their checksum.

    safetensors maps any file it opens, so an overwrite or a read error would kill the process.
    """
    first, size, lock = file.tell(), os.fstat(file.fileno()).st_size, threading.Lock()
    arrays, starts, end = {}, {}, 0
    for name, entry in sorted(header.items(), key=lambda each: each[1]["data_offsets"]):
        layout = np.broadcast_to(np.zeros((), _TYPES[entry["dtype"]]), entry["shape"])
        if entry["data_offsets"] != [end, end + layout.nbytes]:
            raise ValueError("an array is out of place")
        arrays[name], starts[name], end = layout, first + end, end + layout.nbytes
    if first + end != size:
        raise ValueError(f"it has {size:,} bytes, not {first + end:,}")

    def fill(name: str, start: int, piece: Array) -> None:  # a short read fails the checksum
        if hasattr(os, "preadv"):
            os.preadv(file.fileno(), [piece.data], starts[name] + start)
        else:
            with lock:
                file.seek(starts[name] + start)
                file.readinto(piece.data)

    arrays = {name: np.zeros(x.shape, x.dtype) for name, x in arrays.items()}
    return arrays, _checksum(text, arrays, fill)


def _require_known_format(path: Path, metadata: dict[str, str]) -> None:
    version = metadata.get("format_version", "")
    if metadata.get("format") != "xdcf" or not version.isdecimal() or int(version[:9]) < 1:
        raise ModelFileError(f"{path} is a safetensors file, but not an xdcf model.")
    if int(version[:9]) > FORMAT_VERSION:
        problem = f"{path} has format version {version}, from a newer xdcf"
        limit = f"this one opens versions up to {FORMAT_VERSION}"
        raise ModelFileError(f"{problem}; {limit}. Upgrade xdcf.")


def _checksum(text: str, arrays: Arrays, fill: Callable[..., None] = lambda *_: None) -> str:
    """``fill`` may first read each piece, which is then summed while it is in the cache."""

    def of_array(total: int, name: str, array: Array) -> int:
        data = array.reshape(-1).view(np.uint8)

        def of_piece(piece: slice) -> tuple[int, int]:
            fill(name, piece.start, data[piece])
            return zlib_ng.crc32(data[piece].data), len(data[piece])

        total = zlib_ng.crc32(f"{name}{array.dtype.name}{array.shape}".encode(), total)
        for each in by_pieces(of_piece, len(data), 1):
            total = zlib_ng.crc32_combine(total, *each)
        return total

    total = zlib_ng.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        total = of_array(total, name, array)
    return f"{total:08x}"
