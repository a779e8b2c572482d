"""Writing an output: only over one of its own kind, which stays whole until the new one is."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Final

from xdcf.errors import ModelFileError, SettingError, XdcfError, option
from xdcf.file_kinds import Kind, kind_of

_DESCRIPTIONS: Final[dict[Kind, str]] = {
    "model": "a model",
    "checkpoint": "a checkpoint",
    "results": "a table of results",
    "page": "a report",
    "picture": "a plot",
}


@contextmanager
def draft_of(path: Path, kind: Kind | None = None, *, force: bool = False) -> Iterator[Path]:
    """A hidden file beside ``path``, which takes its place, owner and mode if all goes well.

    ``kind`` and ``force`` are as in ``require_writable``. With no ``kind``, anything is replaced.
    """
    require_writable(path, kind, force=force)
    target = Path(os.path.realpath(path))  # a link keeps pointing at the file
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        draft.touch(exist_ok=False)
        earlier = (target if target.exists() else draft).stat()
        draft.chmod(0o600)  # it may replace a private file
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        _copy_owner_and_mode(earlier, draft)
        draft.replace(target)
    except OSError as error:
        raise _refusal(path, kind, f"{error.strerror or error}. Nothing was replaced") from error
    finally:
        with suppress(OSError):
            draft.unlink()
    _sync_folder(target.parent)


@contextmanager
def replacing(path: Path, kind: Kind | None = None, *, force: bool = False) -> Iterator[IO[bytes]]:
    """A draft, open for writing. A pipe or a device is written to directly."""
    if is_special(path) and not path.is_dir():
        with path.open("wb") as file:
            yield file
    else:
        with draft_of(path, kind, force=force) as draft, draft.open("wb") as file:
            yield file


def require_writable(path: Path, kind: Kind | None, *, force: bool = False) -> None:
    """Raise unless ``path`` is new, empty, or an earlier output of this ``kind``.

    ``force`` allows a file of any kind. Call this before long work, so that a refusal comes first.
    """
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise _refusal(path, kind, "it is a folder")
        if force or kind is None or status.st_size == 0 or not stat.S_ISREG(status.st_mode):
            return
        found = kind_of(path)
    except FileNotFoundError:
        if not path.resolve().parent.is_dir():
            raise _refusal(path, kind, f"there is no folder {path.parent}") from None
        return
    except OSError as error:
        raise _refusal(path, kind, str(error.strerror)) from error
    if found != kind:
        cause = (
            f"it already holds {_DESCRIPTIONS[found] if found else 'other data'}, not "
            f"{_DESCRIPTIONS[kind]} from xdcf. Choose another name, or pass "
            f"{option('force', True)} to replace it"
        )
        raise _refusal(path, kind, cause)


def is_special(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def _refusal(path: Path, kind: Kind | None, cause: str) -> XdcfError:
    error = ModelFileError if kind in ("model", "checkpoint") else SettingError
    return error(f"Cannot write {path}: {cause}.")


def _copy_owner_and_mode(earlier: os.stat_result, draft: Path) -> None:
    # Only root may give a file away, but any member of a group may give it to that group.
    for owner in ((-1, earlier.st_gid), (earlier.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(draft, *owner)
    draft.chmod(earlier.st_mode)


def _sync_folder(folder: Path) -> None:
    """Make a rename outlast a power cut, where the system allows it."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
