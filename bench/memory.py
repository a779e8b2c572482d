"""Peak memory, as Linux reports it, of a call in a fresh process."""

import multiprocessing
import os
import re
from pathlib import Path
from unittest import mock

import numpy as np


def resident(field):
    """Bytes now (``VmRSS``), or at most so far (``VmHWM``)."""
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _measure(work, ratings):
    work(ratings.take(np.arange(20_000)))  # loads the code, which is not the fit's memory
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    work(ratings)
    return resident("VmHWM") - before


def peak_growth(work, ratings):
    # Large blocks then go straight back to the system, so earlier frees cannot hide new needs.
    with (
        mock.patch.dict(os.environ, MALLOC_MMAP_THRESHOLD_="65536"),
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        return pool.apply(_measure, (work, ratings))
