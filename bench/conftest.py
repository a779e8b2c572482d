"""Benchmarks time xdcf and its peers in one run, and end by printing the docs' tables.

A benchmark calls ``timed(work, task=, library=)`` and then ``note(rmse=...)``. Those with one
``table`` mark share a table. Its last column is each time over that of the task's first xdcf row.
"""

import time
from itertools import groupby

import pandas as pd
import pytest

_ROWS = []


def pytest_configure(config):
    config.addinivalue_line("markers", "table(title): the table that a benchmark's row goes into")
    config.addinivalue_line("markers", "slow: takes minutes; runs only with --slow")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run what takes minutes")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")


@pytest.fixture
def row(request):
    mark = request.node.get_closest_marker("table")
    _ROWS.append({"table": mark.args[0] if mark else request.module.__name__})
    return _ROWS[-1]


@pytest.fixture
def note(row):
    """Add columns, such as an accuracy, beside the time."""
    return lambda **columns: row.update(columns)


@pytest.fixture
def timed(benchmark, row):
    """Run ``work`` ``rounds`` times, keep the best time, and return what it returned."""

    def run(work, *, task, library, rounds=3):
        time.sleep(0.2)  # another library's idle threads spin for a while
        benchmark.group = f"{row['table']}: {task}"
        benchmark.extra_info = row
        result = benchmark.pedantic(work, rounds=rounds)
        row.update(task=task, library=library, seconds=benchmark.stats.stats.min)
        return result

    return run


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    rows = sorted((row for row in _ROWS if len(row) > 1), key=lambda row: row["table"])
    for title, group in groupby(rows, key=lambda row: row["table"]):
        table = pd.DataFrame(group).drop(columns="table")
        if "seconds" in table:
            ours = table.seconds.where(table.library.str.startswith("xdcf"))
            ratios = table.seconds / ours.groupby(table.task).transform("first")
            table["time ÷ xdcf's"] = ratios.map("{:.1f}×".format, na_action="ignore")
            table["seconds"] = table.seconds.map("{:.3g}".format, na_action="ignore")
            table = table.iloc[pd.factorize(table.task)[0].argsort(kind="stable")]
        cells = table.map(lambda x: f"{x:.4f}" if isinstance(x, float) else x, na_action="ignore")
        lines = [table.columns, ["---"] * table.shape[1], *cells.fillna("").to_numpy()]
        terminalreporter.write_line(f"\n### {title}\n")
        for line in lines:
            terminalreporter.write_line("| " + " | ".join(map(str, line)) + " |")
