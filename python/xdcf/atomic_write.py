"""Writing a file so that an earlier one stays whole until the new one is."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A hidden file beside ``path``, which takes its place and its permissions if all goes well."""
    target = Path(os.path.realpath(path))  # a link keeps pointing at the file
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    draft.touch(exist_ok=False)
    try:
        mode = (target if target.exists() else draft).stat().st_mode
        draft.chmod(0o600)  # it may replace a private file
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.chmod(mode)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()
    _sync_folder(target.parent)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A draft, open for writing. A pipe or a device is written to directly."""
    if is_special(path):
        with path.open("wb") as file:
            yield file
    else:
        with draft_of(path) as draft, draft.open("wb") as file:
            yield file


def is_special(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def _sync_folder(folder: Path) -> None:
    """Make a rename outlast a power cut, where the system allows it."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
