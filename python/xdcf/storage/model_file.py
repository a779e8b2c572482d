"""The model file: safetensors, with a JSON description and a checksum in its metadata."""

import json
import os
import zlib
from io import BufferedReader
from pathlib import Path
from typing import Any, Final, TypeAlias

import safetensors.numpy

from xdcf.arrays import Array
from xdcf.errors import ModelFileError
from xdcf.output_files import LONGEST_MODEL_HEADER, FileKind, draft_of, is_special
from xdcf.storage.locking import locked

Arrays: TypeAlias = dict[str, Array]
PathName: TypeAlias = str | os.PathLike[str]
FORMAT_VERSION: Final = 3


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
            head, metadata = _read_head(file)
            _require_known_format(path, metadata)
            arrays = _read_arrays(file, head)
    except ModelFileError:
        raise
    except FileNotFoundError as error:
        raise ModelFileError(f"Cannot open {path}: there is no such file.") from error
    except OSError as error:
        raise ModelFileError(f"Cannot open {path}: {error.strerror or error}.") from error
    except (safetensors.SafetensorError, ValueError, TypeError, AttributeError) as error:
        problem = f"{path} is not an xdcf model file, or it is cut short or damaged ({error})."
        raise ModelFileError(problem) from error
    text = metadata.get("description", "")
    if _checksum(text, arrays) != metadata.get("checksum"):
        raise ModelFileError(f"{path} is damaged: its checksum does not match. Use another copy.")
    return json.loads(text) | {"format_version": int(metadata["format_version"])}, arrays


def version_of(path: Path) -> tuple[str, int]:
    """Of a file that opens: its checksum, which all its copies share, and its format's version."""
    with path.open("rb") as file:
        metadata = _read_head(file)[1]
    return metadata["checksum"], int(metadata["format_version"])


def _read_head(file: BufferedReader) -> tuple[bytes, dict[str, str]]:
    head = file.read(8)
    head += file.read(min(int.from_bytes(head, "little"), LONGEST_MODEL_HEADER))
    return head, json.loads(head[8:]).get("__metadata__", {})


def _read_arrays(file: BufferedReader, head: bytes) -> Arrays:
    """safetensors maps any file it opens, so an overwrite or a read error would kill the process.

    It gets the header in a sparse file of our own, and the blank arrays it makes are filled here.
    """
    try:
        with open(os.memfd_create("header"), "wb") as blank:
            blank.write(head)
            blank.truncate(os.fstat(file.fileno()).st_size)
            own = f"/proc/self/fd/{blank.fileno()}"
            with safetensors.safe_open(own, "numpy", backend="pread") as layout:
                arrays = {name: layout.get_tensor(name) for name in layout.offset_keys()}
    except (AttributeError, OSError):  # not Linux: this way takes a second copy for a moment
        file.seek(0)
        return safetensors.numpy.load(file.read())
    for array in arrays.values():
        file.readinto(array)  # a short read fails the checksum
    return arrays


def _require_known_format(path: Path, metadata: dict[str, str]) -> None:
    version = metadata.get("format_version", "")
    if metadata.get("format") != "xdcf" or not version.isdecimal() or int(version[:9]) < 1:
        raise ModelFileError(f"{path} is a safetensors file, but not an xdcf model.")
    if int(version[:9]) > FORMAT_VERSION:
        problem = f"{path} has format version {version}, from a newer xdcf"
        limit = f"this one opens versions up to {FORMAT_VERSION}"
        raise ModelFileError(f"{problem}; {limit}. Upgrade xdcf.")


def _checksum(text: str, arrays: Arrays) -> str:
    total = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}{array.dtype.name}{array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).data, total)
    return f"{total:08x}"
