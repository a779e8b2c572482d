"""Public data sets by name, downloaded once from their publishers."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, TypeAlias

from xdcf.data.events import Ratings
from xdcf.data.reading.api import read
from xdcf.data.scale import Scale
from xdcf.errors import DataError, SettingError

__all__ = ["Dataset", "fetch", "info", "load", "names"]

Folder: TypeAlias = str | os.PathLike[str] | None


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


# Each with its MD5, but GroupLens replaces the "latest" sets from time to time.
_MOVIELENS: Final = {
    "ml-100k": "0e33842e24a9c977be4e0107933c0723",
    "ml-1m": "c4d9eecfca2ab87c1945afe126590906",
    "ml-10m": "ce571fd55effeba0271552578f2648bd",
    "ml-20m": "cd245b17a1ae2cc31bb14903e1204af3",
    "ml-25m": "6b51fb2759a8657d3bfcbfc42b592ada",
    "ml-32m": "d472be332d4daa821edc399621853b57",
    "ml-latest-small": None,
    "ml-latest": None,
}
_WHOLE_STARS: Final = Scale(1, 5)
_HALF_STARS: Final = Scale(0.5, 5, 0.5)
_MOVIELENS_TERMS: Final = (
    "For research, with acknowledgement. Commercial use needs the permission of GroupLens. The "
    "README in the archive has the full terms, and says whether it may be passed on."
)
_MOVIELENS_CITATION: Final = (
    "Harper and Konstan (2015). The MovieLens Datasets: History and Context. ACM TiiS 5(4)."
)
_UCSD: Final = "https://mcauleylab.ucsd.edu/public_datasets/data"
_AMAZON: Final = {
    "amazon-2014": (
        "https://snap.stanford.edu/data/amazon/productGraph/categoryFiles/reviews_{}_5.json.gz",
        "McAuley, Targett, Shi and van den Hengel (2015). Image-based recommendations on styles "
        "and substitutes. SIGIR.",
    ),
    "amazon-2018": (
        _UCSD + "/amazon_v2/categoryFilesSmall/{}_5.json.gz",
        "Ni, Li and McAuley (2019). Justifying recommendations using distantly-labeled reviews "
        "and fine-grained aspects. EMNLP.",
    ),
    "amazon-2023": (
        _UCSD + "/amazon_2023/raw/review_categories/{}.jsonl.gz",
        "Hou, Li, He, Yan, Chen and McAuley (2024). Bridging Language and Items for Retrieval and "
        "Recommendation. arXiv:2403.03952.",
    ),
}
_AMAZON_TERMS: Final = (
    "Reviews by Amazon's customers, collected and published for research by Julian McAuley's "
    "group, who ask to be cited. See https://cseweb.ucsd.edu/~jmcauley/datasets.html."
)
_ARCHIVE_SIGNATURES: Final = (b"PK", b"\x1f\x8b")


def names() -> list[str]:
    """The names that ``load`` takes. A category is spelt as its publisher does, such as Books."""
    return [*_MOVIELENS, *(f"{edition}/CATEGORY" for edition in _AMAZON)]


def info(name: str) -> Dataset:
    """The address, terms, citation and scale of the data set ``name``. Nothing is downloaded."""
    if name in _MOVIELENS:
        url, digest = f"https://files.grouplens.org/datasets/movielens/{name}.zip", _MOVIELENS[name]
        scale = _WHOLE_STARS if name in ("ml-100k", "ml-1m") else _HALF_STARS
        checksum = digest and f"md5:{digest}"
        return Dataset(name, url, _MOVIELENS_TERMS, _MOVIELENS_CITATION, scale, checksum)
    edition, _, category = str(name).partition("/")
    if edition not in _AMAZON or not re.fullmatch(r"\w+", category, re.ASCII):
        raise SettingError(f"There is no data set {name!r}. There are: {', '.join(names())}.")
    url, citation = _AMAZON[edition]
    return Dataset(name, url.format(category), _AMAZON_TERMS, citation, _WHOLE_STARS)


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
