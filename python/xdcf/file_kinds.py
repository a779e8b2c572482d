"""Recognising the files that xdcf writes, so that an output replaces nothing else."""

import json
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final, Literal, TypeAlias

from xdcf.errors import ModelFileError, SettingError, XdcfError
from xdcf.messages import Option, Part

FileKind: TypeAlias = Literal["model", "checkpoint", "results", "page", "picture"]

_DESCRIPTIONS: Final = {None: "other data", "results": "a table of results"}
_HEAD_BYTES: Final = 1 << 16
LONGEST_MODEL_HEADER: Final = 100_000_000  # safetensors' own limit

_IDS: Final = "((user|item|similar_item|domain),)+"
_METRICS: Final = "rmse|mae|log_loss|calibration|ndcg|recall|precision|hit_rate|map|mrr|coverage"
# The columns of each table of results, joined by commas.
_RESULT_TABLES: Final = (
    _IDS + "rank,score(,.*)?",
    _IDS + "prediction(,p_[^,]*)*",
    _IDS + "(generated_review|quote,row)",
    "metric,value",
    "(domain,)?(ratings|events),(.*,)?users,items,(.*,)?density(,.*)?",
    "model,(.*,)?fit_seconds(,.*)?",
    rf"trial,({_METRICS})(@\d+)?(,.*)?",
    "source,(.*,)?alone,together(,.*)?",
)
_RESULT_COLUMNS: Final = re.compile("|".join(_RESULT_TABLES))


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
