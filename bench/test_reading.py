"""A 10-million-row CSV to ``Ratings``, beside ``pandas.read_csv`` and ``factorize``."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

import xdcf

ROWS, USERS, ITEMS = 10_000_000, 200_000, 50_000

pytestmark = pytest.mark.table("Reading a CSV of 10 million rows")


@pytest.fixture(scope="module", params=["integer IDs", "text IDs"])
def file(request, tmp_path_factory):
    """Long tails in random order. About one row in forty repeats a pair."""
    rng = np.random.default_rng(0)
    columns = {}
    for role, count, skew in [("user", USERS, 2), ("item", ITEMS, 3)]:
        columns[role] = codes = (rng.random(ROWS) ** skew * count).astype(int)
        if request.param == "text IDs":
            columns[role] = pa.array(
                [f"A{name:010X}" for name in rng.choice(2**40, count, False)]
            ).take(codes)
    columns |= {"rating": rng.integers(1, 6, ROWS), "timestamp": rng.integers(1e9, 1.5e9, ROWS)}
    path = tmp_path_factory.mktemp("reading") / "ratings.csv"
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))
    yield request.param, path
    path.unlink()


def with_xdcf(path):
    return len(xdcf.read(path, duplicates="last").index.users)


def with_pandas(path):
    frame = pd.read_csv(path)
    pd.factorize(frame["item"])
    return len(pd.factorize(frame["user"])[1])


@pytest.mark.parametrize(("library", "read"), [("xdcf", with_xdcf), ("pandas", with_pandas)])
def test_reading(timed, note, file, library, read):
    task, path = file
    note(users=timed(lambda: read(path), task=task, library=library))
