"""The quick way through delimited text: the native core splits blocks ahead, on other threads."""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Final, TypeAlias

import pyarrow as pa

from xdcf import _core
from xdcf.data.reading.formats.sheet import Picks, Row
from xdcf.data.reading.values import text_array
from xdcf.runtime import thread_count

Split: TypeAlias = tuple[bytes, dict[str, pa.Array] | None]

# The parsers take one character, so "::" is replaced by ASCII's unit separator.
UNIT: Final = "\x1f"
_SHORT_DECIMAL: Final = re.compile(r"-?[\d.]{1,15}")
# More would only wait for the thread that numbers the IDs.
_MOST_THREADS: Final = 3


def split_plain(
    blocks: Iterator[bytes], separator: str | None, width: int, picks: Picks, example: Row
) -> Iterator[Split]:
    """Each block, with its columns if it is plain. The example row shows where numbers stand."""
    kinds = ["-"] * width
    for key, at in picks.items():
        measure = key in ("rating", "timestamp") and at < len(example)
        kinds[at] = "n" if measure and _SHORT_DECIMAL.fullmatch(example[at]) else "t"

    def split(block: bytes) -> Split:
        if separator is None or not _is_utf8(block):
            return block, None
        if separator == "::":
            found = _core.split_plain_rows(
                block.replace(b"::", UNIT.encode()), UNIT, False, "".join(kinds)
            )
        else:
            found = _core.split_plain_rows(block, separator, True, "".join(kinds))
        if found is None:
            return block, None
        arrays = {key: found[1][at] for key, at in picks.items()}
        return block, {
            key: text_array(*array) if isinstance(array, tuple) else pa.array(array)
            for key, array in arrays.items()
        }

    threads = min(thread_count(), _MOST_THREADS)
    ahead: deque[Future[Split]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            ahead.append(pool.submit(split, block))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def _is_utf8(block: bytes) -> bool:
    try:
        return block.isascii() or bool(block.decode())
    except UnicodeDecodeError:
        return False
