"""Public data sets by name, downloaded once from their publishers."""

import os
import re
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, TypeAlias

from xdcf.data.events import Ratings
from xdcf.data.reading.api import read
from xdcf.data.scale import Scale
from xdcf.errors import DataError, SettingError

__all__ = ["Dataset", "fetch", "info", "load", "names"]

Folder: TypeAlias = str | os.PathLike[str] | None

_PUBLISHERS: Final = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")).values()
_SETS: Final = {name: usual | own for usual in _PUBLISHERS for name, own in usual["sets"].items()}
_ARCHIVE_SIGNATURES: Final = (b"PK", b"\x1f\x8b")


@dataclass(frozen=True)
class Dataset:
    """Where a data set comes from, and what its publisher asks of those who use it."""

    name: str
    url: str
    terms: str
    citation: str
    scale: Scale
    checksum: str | None = None

    def __str__(self) -> str:
        return f"{self.name}: {self.url}\nTerms: {self.terms}\nCite: {self.citation}"


def names() -> list[str]:
    """The names that ``load`` takes. A category is spelt as its publisher does, such as Books."""
    return list(_SETS)


def info(name: str) -> Dataset:
    """The address, terms, citation and scale of the data set ``name``. Nothing is downloaded."""
    entry = _SETS.get(re.sub(r"/\w+\Z", "/CATEGORY", str(name), flags=re.ASCII))
    if entry is None:
        raise SettingError(f"There is no data set {name!r}. There are: {', '.join(names())}.")
    url = entry["url"].format(name=name, category=str(name).partition("/")[2])
    scale = Scale(*entry["scale"])
    return Dataset(name, url, entry["terms"], entry["citation"], scale, entry.get("checksum"))


def fetch(name: str, *, cache: Folder = None, mirror: str | None = None) -> Path:
    """The publisher's file, downloaded unless it is in the cache. The download shows the terms.

    Args:
        name: One of ``names()``.
        cache: The folder for downloads. By default ``XDCF_CACHE``, or the user's cache folder.
        mirror: The address of a copy of such a folder, to use in the publishers' place. By default
            ``XDCF_MIRROR``.
    """
    import pooch

    dataset = info(name)
    folder = Path(cache or os.environ.get("XDCF_CACHE") or pooch.os_cache("xdcf")).expanduser()
    place = Path(name).parent / dataset.url.rpartition("/")[2]
    path, mirror = folder / place, mirror or os.environ.get("XDCF_MIRROR")
    url = f"{mirror.rstrip('/')}/{place.as_posix()}" if mirror else dataset.url

    def download(url: str, file: str, owner: Any) -> None:
        print(dataset, file=sys.stderr)
        pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 20)(url, file, owner)
        # A proxy's or a portal's page would otherwise stay in the cache for good.
        with open(file, "rb") as downloaded:
            if downloaded.read(2) not in _ARCHIVE_SIGNATURES:
                raise ValueError("the server sent something that is no archive")
        # pooch's file is its owner's alone. Whoever may read the folder may read this too.
        os.chmod(file, Path(file).parent.stat().st_mode & 0o644)

    try:
        found = pooch.retrieve(url, dataset.checksum, path.name, path.parent, downloader=download)
    except (OSError, ValueError) as error:
        advice = "Check the name and the connection, or get the file another way and save it as"
        raise DataError(f"Cannot fetch {name} from {url}: {error}. {advice} {path}.") from error
    return Path(found)


def load(name: str, *, cache: Folder = None, mirror: str | None = None, **options: Any) -> Ratings:
    """``fetch`` a data set and ``read`` it, on its publisher's scale.

    ``name``, ``cache`` and ``mirror`` are as in ``fetch``, and ``options`` are those of ``read``.
    """
    # Amazon's reviews have a few zeros, which no customer can give.
    usual: Any = {"scale": info(name).scale, "missing": 0 if name.startswith("amazon") else None}
    return read(fetch(name, cache=cache, mirror=mirror), **usual | options)
