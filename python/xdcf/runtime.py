"""What long work needs from the process: threads and a progress bar."""

import os
import sys
from collections.abc import Iterable
from typing import TypeVar

_Step = TypeVar("_Step")


def thread_count(threads: int | None = None) -> int:
    """``threads`` if given, else ``OMP_NUM_THREADS``, else the cores that the process may use."""
    if threads is not None:
        return int(threads)
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal() and int(limit) > 0:
        return min(int(limit), 1024)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def progress(steps: Iterable[_Step], label: str, total: int | None = None) -> Iterable[_Step]:
    """Show a bar for work that outlasts a second, on a terminal or in a notebook only."""
    if "ipykernel" not in sys.modules and not (sys.stderr and sys.stderr.isatty()):
        return steps
    from tqdm.auto import tqdm

    return tqdm(steps, desc=label, total=total, delay=1, leave=False)
