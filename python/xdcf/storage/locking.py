"""One writer at a time for each model."""

import errno
import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from xdcf.errors import warn
from xdcf.output_files import FileKind, beside, is_own, refusal, remove, require_writable, temporary


@contextmanager
def lock(path: str | os.PathLike[str]) -> Iterator[None]:
    """Make other writers of a model wait: commands, and ``save`` in other processes or threads.

    Hold it from ``load`` to ``save``, so that no change made in between is lost. Readers never
    wait. The drafts that killed writers left are removed.

    Args:
        path: The model file that will be written. It need not exist yet.
    """
    require_writable(Path(path), "model", force=True)
    with locked(Path(path), "model"):
        yield


@contextmanager
def locked(path: Path, kind: FileKind) -> Iterator[None]:
    """As ``lock``, for any output. A thread that holds the lock already goes straight on."""
    target = Path(os.path.realpath(path))
    file = beside(target, "lock")
    with ExitStack() as held:
        try:
            if not is_own(file):
                if not _acquire(file, held):
                    logging.getLogger(__name__).warning("Waiting for another writer of %s.", target)
                    while not _acquire(file, held):
                        time.sleep(0.05)
                _remove_drafts(target)
        except OSError as error:
            raise refusal(target, kind, f"{error.strerror} ({file.name})") from error
        yield


def _acquire(file: Path, held: ExitStack) -> bool:
    # filelock's FileLock would leave its file behind, and refuse one that another user made.
    from filelock import lock_descriptor

    try:
        handle = os.open(file, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        with suppress(OSError, AttributeError):
            os.fchmod(handle, 0o666)  # whatever the umask, since the next writer may be anyone
    except FileExistsError:
        try:
            handle = os.open(file, os.O_RDWR if os.access(file, os.W_OK) else os.O_RDONLY)
        except FileNotFoundError:
            return False
    with ExitStack() as attempt, suppress(FileNotFoundError):
        attempt.callback(os.close, handle)
        try:
            is_free = lock_descriptor(handle, blocking=False)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK):
                raise
            warn(f"The file system of {file.parent} has no locks. Run one writer at a time.")
            is_free = True
        if is_free and os.path.samestat(os.fstat(handle), file.stat()):  # a holder removes it
            held.push(attempt.pop_all())
            held.enter_context(temporary(file))
            return True
    return False


def _remove_drafts(target: Path) -> None:
    """With the lock held, none is a live writer's. They may hold a user who is to be forgotten."""
    pattern = re.escape(beside(target, "").name) + r"[^.]+\.tmp"
    for draft in target.parent.glob(".*.tmp"):
        if re.fullmatch(pattern, draft.name):
            remove(draft)
            if draft.exists():
                warn(f"Cannot remove {draft}, an old draft that holds users' events. Delete it.")
