"""The memory that this process may really use."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from xdcf.errors import MemoryLimitError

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
