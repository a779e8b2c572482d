"""What long work needs from the process: threads and a progress bar."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, Final, TypeVar

_Step = TypeVar("_Step")

_MANY_ROWS: Final = 200_000  # for fewer rows, starting a thread costs more than it saves


def thread_count(threads: int | None = None) -> int:
    """``threads`` if given, else ``OMP_NUM_THREADS``, else the cores that the process may use."""
    if threads is not None:
        return int(threads)
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal() and int(limit) > 0:
        return min(int(limit), 1024)
    return usable_cores()


def usable_cores() -> int:
    """The cores that the process may use, by its affinity and its container's CPU quota."""
    return _cores_during(int(time.monotonic()))


@lru_cache(maxsize=1)
def _cores_during(second: int) -> int:
    """Counted once a second: joblib reads files each time, and a quota may change."""
    import joblib

    return joblib.cpu_count()


def thread_map(calls: Sequence[Callable[[], _Step]], rows: int) -> list[_Step]:
    """Run NumPy, Arrow and native calls side by side. All three let go of the GIL."""
    if rows < _MANY_ROWS or len(calls) < 2 or thread_count() == 1:
        return [call() for call in calls]
    with futures.ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(lambda call: call(), calls))


def progress(steps: Iterable[_Step], label: str, total: int | None = None) -> Iterable[_Step]:
    """Show a bar for work that outlasts a second, on a terminal or in a notebook only."""
    if "ipykernel" not in sys.modules and not (sys.stderr and sys.stderr.isatty()):
        return steps
    from tqdm.auto import tqdm

    return tqdm(steps, desc=label, total=total, delay=1, leave=False)


_blas_lock = threading.Lock()
_blas_holders: list[Any] = []


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold NumPy's BLAS to one thread, for the small matrices between two native steps.

    Its threads would fight the core's, and could round differently from one count to the next.
    """
    with _blas_lock:
        _blas_holders.append(_thread_pools().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:  # last in, first out, so that the last to leave restores the first state
            _blas_holders.pop().restore_original_limits()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
