"""What long work needs from the process: threads, memory and a progress bar."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Final, TypeVar

from xdcf.errors import MemoryLimitError

_Step = TypeVar("_Step")

_MANY_ROWS: Final = 200_000  # for fewer rows, starting a thread costs more than it saves

# Looking up the limits takes a millisecond, which smaller work would feel.
_ALWAYS_ALLOWED_BYTES: Final = 32 << 20

OWN_CGROUPS: Final = Path("/proc/self/cgroup")
CGROUP_ROOT: Final = Path("/sys/fs/cgroup")
# By controller, for cgroup v2 and v1: the limit's file, and the lines of memory.stat that count
# the memory in use: not the page cache, which the kernel gives back, except for tmpfs (shmem).
_CGROUP_FILES: Final = {
    "": ("memory.max", ("anon", "shmem")),
    "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}
# The same by the kernel's lists of pages, which also cover locked files and v1 with no shmem line.
_PAGE_LISTS: Final = ("active_anon", "inactive_anon", "unevictable")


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


def require_memory(size: float, what: str, advice: str = "") -> None:
    """Raise a ``MemoryLimitError`` unless the process may take ``size`` more bytes.

    ``what`` is the subject of the message, such as "This fit". ``advice`` is a sentence after it.
    """
    if size > _ALWAYS_ALLOWED_BYTES and size > (free := free_memory()):
        need = f"{what} needs about {size / 1e9:,.2f} GB of memory"
        room = f"this process may take only {free / 1e9:,.2f} GB more"
        raise MemoryLimitError(f"{need}, but {room}.", " " if advice else "", advice)


def free_memory() -> int:
    """The bytes left under the tightest limit: the host's, a container's or ``RLIMIT_AS``."""
    import psutil

    free = [psutil.virtual_memory().available + psutil.swap_memory().free, *_free_in_cgroups()]
    if sys.platform == "linux":
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            free.append(limit - process.memory_info().vms)
    return max(min(free), 0)


def _free_in_cgroups() -> Iterator[int]:
    """The room in the process's own control group, and in each above it that has a limit."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, counters = _CGROUP_FILES[controller]
        group = Path(name.lstrip("/"))
        for each in (group, *group.parents):
            folder = CGROUP_ROOT / controller / each
            with suppress(OSError, ValueError):  # not visible from here, or its limit is "max"
                limit = int((folder / limit_file).read_text())
                words = (folder / "memory.stat").read_text().split()
                found = dict(zip(words[::2], map(int, words[1::2]), strict=True))
                lists = [f"total_{name}" if controller else name for name in _PAGE_LISTS]
                yield limit - max(sum(found.get(x, 0) for x in way) for way in (counters, lists))
