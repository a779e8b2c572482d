"""The files that xdcf writes: recognising them, so that an output replaces nothing else.

An output goes through a hidden draft, so that the old file stays whole until the new one is. Hidden
files go when their writer ends, even by SIGTERM.
"""

import json
import os
import re
import secrets
import shutil
import signal
import stat
import threading
import tomllib
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Final, Literal, TypeAlias

from xdcf.errors import ModelFileError, SettingError, XdcfError
from xdcf.messages import Option, Part

_SIGNALS: Final = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
# The process and thread of each hidden file, since a forked child must leave its parent's alone.
_OWNERS: Final[dict[Path, tuple[int, int]]] = {}

FileKind: TypeAlias = Literal["model", "checkpoint", "results", "page", "picture"]

_DESCRIPTIONS: Final = {None: "other data", "results": "a table of results"}
_HEAD_BYTES: Final = 1 << 16
LONGEST_MODEL_HEADER: Final = 100_000_000  # safetensors' own limit

_RESULT_TABLES: Final = tomllib.loads(Path(__file__).with_name("result_tables.toml").read_text())
_RESULT_COLUMNS: Final = re.compile("|".join(_RESULT_TABLES.values()))


@contextmanager
def draft_of(path: Path, kind: FileKind | None = None, *, force: bool = False) -> Iterator[Path]:
    """A hidden file, which takes the place, owner and mode of ``path`` if all goes well.

    ``kind`` and ``force`` are as in ``require_writable``. With no ``kind``, anything is replaced.
    """
    require_writable(path, kind, force=force)
    target = Path(os.path.realpath(path))  # a link keeps pointing at the file

    def publish(folder: Path) -> None:
        (folder / target.name).replace(target)
        _sync_folder(target.parent)

    with draft_folder(target, kind, publish) as folder:
        draft = folder / target.name
        draft.touch(exist_ok=False)
        earlier = (target if target.exists() else draft).stat()
        draft.chmod(0o600)  # it may replace a private file
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        _copy_owner_and_mode(earlier, draft)


@contextmanager
def draft_folder(
    target: Path, kind: FileKind | None, publish: Callable[[Path], None]
) -> Iterator[Path]:
    """A hidden folder beside ``target``, which stays only if ``publish`` fails after the work.

    It also catches the temporary files that a library makes beside the one it writes.
    """
    folder = beside(target, f"{secrets.token_hex(4)}.tmp")
    with temporary(folder):
        try:
            folder.mkdir()
            _copy_owner_and_mode(target.parent.stat(), folder)  # for whoever must clear it away
            yield folder
        except OSError as error:
            cause = f"{error.strerror or error}. Nothing was replaced"
            raise refusal(target, kind, cause) from error
        try:
            publish(folder)
        except OSError as error:
            del _OWNERS[folder]  # so that it stays
            cause = f"{error.strerror}. Move the finished work out of {folder}"
            raise refusal(target, kind, cause) from error


@contextmanager
def replacing(
    path: Path, kind: FileKind | None = None, *, force: bool = False
) -> Iterator[IO[bytes]]:
    """A draft, open for writing. A pipe or a device is written to directly."""
    if is_special(path) and not path.is_dir():
        with path.open("wb") as file:
            yield file
    else:
        with draft_of(path, kind, force=force) as draft, draft.open("wb") as file:
            yield file


def beside(target: Path, ending: str) -> Path:
    """``.NAME.ending``, where a long name is shortened and still tells targets apart."""
    encoded = os.fsencode(target.name)
    name = target.name if len(encoded) <= 100 else f"{target.name[:40]}{zlib.crc32(encoded):08x}"
    return target.parent / f".{name}.{ending}"


@contextmanager
def temporary(path: Path) -> Iterator[None]:
    """Remove ``path`` after the block, or on a signal that the program itself does not handle."""
    is_main = threading.current_thread() is threading.main_thread()
    fatal = [each for each in _SIGNALS if is_main and signal.getsignal(each) == signal.SIG_DFL]
    try:
        for each in fatal:
            signal.signal(each, _terminate)
        _OWNERS[path] = os.getpid(), threading.get_ident()
        yield
    finally:
        if is_own(path):
            remove(path)
        for each in fatal:
            if signal.getsignal(each) is _terminate:
                signal.signal(each, signal.SIG_DFL)


def is_own(path: Path) -> bool:
    return _OWNERS.get(path) == (os.getpid(), threading.get_ident())


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    _OWNERS.pop(path, None)  # once a lock file is gone, its name is the next writer's
    with suppress(OSError):
        path.unlink()


def _terminate(number: int, _: object) -> None:
    for path, (process, _) in reversed(_OWNERS.copy().items()):  # a draft before its lock
        if process == os.getpid():
            remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process outlives that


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


def require_writable(path: Path, kind: FileKind | None, *, force: bool = False) -> None:
    """Raise unless ``path`` is new, empty, or an earlier output of this ``kind``.

    ``force`` allows a file of any kind. Call this before long work, so that a refusal comes first.
    """
    try:
        if is_special(path):
            if path.is_dir() or kind in ("model", "checkpoint"):
                raise refusal(path, kind, "it is a folder or a device. Name a file")
            return
        if obstacle := _obstacle(Path(os.path.realpath(path))):
            raise refusal(path, kind, obstacle)
        if force or kind is None or path.stat().st_size == 0:
            return
        found = file_kind(path)
    except FileNotFoundError:
        return
    except OSError as error:
        raise refusal(path, kind, str(error.strerror)) from error
    if found != kind:
        held, wanted = (_DESCRIPTIONS.get(each, f"a {each}") for each in (found, kind))
        cause = f"it already holds {held}, not {wanted} from xdcf. Choose another name, or pass "
        raise refusal(path, kind, cause, Option("force", True), " to replace it")


def _obstacle(target: Path) -> str | None:
    """Why no draft could be renamed to ``target``. A write in place would be seen half done."""
    import psutil

    folder = target.parent
    if not folder.is_dir():
        return f"there is no folder {folder}"
    with suppress(OSError):  # there may be no /proc
        if any(each.mountpoint == str(target) for each in psutil.disk_partitions(all=True)):
            return "it is mounted alone, so it cannot be replaced. Mount its folder instead"
    if not os.access(folder, os.W_OK):
        return f"the folder {folder} is read-only for this user"
    status = folder.stat()
    is_guarded = status.st_mode & stat.S_ISVTX and target.exists()
    if is_guarded and os.geteuid() not in (0, status.st_uid, target.stat().st_uid):
        return f"in {folder}, only its owner may replace it"
    return None


def is_special(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def refusal(path: Path, kind: FileKind | None, *cause: Part) -> XdcfError:
    error = ModelFileError if kind in ("model", "checkpoint") else SettingError
    return error(f"Cannot write {path}: ", *cause, ".")


def are_result_columns(names: Iterable[object]) -> bool:
    """Whether these are the columns of lists, predictions or other results, and not of data."""
    # pandas writes its index as a first column with no name.
    return _RESULT_COLUMNS.fullmatch(",".join(map(str, names)).removeprefix(",")) is not None


def file_kind(path: Path) -> FileKind | None:
    """Which of xdcf's outputs a file is, or None. A damaged ``.xdcf`` file is still a model."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if head[8:].startswith(b'{"__metadata__":'):
            head += file.read(min(int.from_bytes(head[:8], "little"), LONGEST_MODEL_HEADER))
            if b'"format":"xdcf"' in head:
                return "checkpoint" if rb"{\"model\": \"training checkpoint\"" in head else "model"
    if head.startswith(b"\x89PNG"):
        return "picture" if b"Matplotlib" in head else None
    if head.lstrip().startswith(b"<"):
        return "page" if b"\n.xdcf {" in head else None
    if _holds_results(path, head.decode("utf-8-sig", "replace")):
        return "results"
    return "model" if path.suffix.lower() == ".xdcf" else None


def _holds_results(path: Path, head: str) -> bool:
    if head.strip() in ("[]", "No rows.") or re.match(r"Best of \d+ trial", head):
        return True
    try:
        if head.startswith("PAR1"):
            import pyarrow.parquet

            return are_result_columns(pyarrow.parquet.read_schema(path).names)
        if head.startswith(("{", "[{")):
            return are_result_columns(json.JSONDecoder().raw_decode(head.removeprefix("["))[0])
    except (ValueError, OSError, RecursionError):
        return False
    lines = head.splitlines() or [""]
    # As text, a result may have a few sentences above its table.
    return any(map(are_result_columns, [lines[0].split(","), *map(str.split, lines)]))
