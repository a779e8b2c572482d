"""A model's earlier files, which are kept beside it as ``shop.xdcf.1``, ``.2`` and so on."""

import re
import shutil
from pathlib import Path
from typing import Any

from xdcf.errors import ModelFileError
from xdcf.output_files import draft_of, file_kind


def kept_files(path: Path) -> list[Path]:
    """Oldest first."""
    pattern = re.escape(path.name) + r"\.[1-9][0-9]*"
    found = [x for x in path.parent.glob("*.[1-9]*") if re.fullmatch(pattern, x.name)]
    return sorted((x for x in found if x.is_file() and file_kind(x) == "model"), key=_number)


def save_keeping(model: Any, path: Path, keep: int | None, force: bool) -> None:
    """Save it, and keep so many of the models before it. None leaves the kept ones as they are."""
    earlier = kept_files(path)
    if keep and path.is_file() and file_kind(path) == "model":
        earlier.append(Path(f"{path}.{max(map(_number, earlier), default=0) + 1}"))
        with draft_of(earlier[-1], "model") as draft:
            shutil.copyfile(path, draft)
        shutil.copystat(path, earlier[-1])
    model.save(path, force=force)
    for file in [] if keep is None else earlier[: max(len(earlier) - keep, 0)]:
        file.unlink()


def latest_kept(path: Path) -> Path:
    if not (earlier := kept_files(path)):
        raise ModelFileError(f"No earlier {path} is kept. xdcf update --keep 3 keeps three.")
    return earlier[-1]


def _number(path: Path) -> int:
    return int(path.suffix[1:])
