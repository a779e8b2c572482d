"""Runs NumPy, Arrow and native calls side by side. All three let go of the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Final, TypeVar

from xdcf.runtime import thread_count

_Result = TypeVar("_Result")

# For fewer rows, starting a thread costs more than it saves.
_MANY_ROWS: Final = 200_000


def thread_map(calls: Sequence[Callable[[], _Result]], rows: int) -> list[_Result]:
    if rows < _MANY_ROWS or len(calls) < 2 or thread_count() == 1:
        return [call() for call in calls]
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(lambda call: call(), calls))
