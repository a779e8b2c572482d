"""The benchmark tasks: fixed splits of the Parquet files in the folder ``XDCF_DATA``."""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

WARM = ["ml-100k", "ml-1m", "book-crossing", "amazon-music", "amazon-instruments", "douban", "ciao"]
COLD = ["douban-cold", "ciao-cold"]


@functools.cache
def data(name):
    if "XDCF_DATA" not in os.environ:
        pytest.skip("set XDCF_DATA to the folder of data sets (bench/README.md)")
    return pd.read_parquet(Path(os.environ["XDCF_DATA"]) / f"{name}.parquet")


def task(name, fold=0):
    """The training and test rows."""
    frame = data(name.removesuffix("-cold"))
    held = frame.cold if name.endswith("-cold") else frame.fold == fold
    frame = frame.drop(columns=["fold", "cold"], errors="ignore")
    return frame[~held], frame[held]


def folds(name):
    """Every split of a task. Its score is the mean over them."""
    return [task(name, fold) for fold in range(5 if name == "ml-100k" else 1)]


def pooled(frame):
    """The rows as peers take them: one domain, in which no two items share an ID."""
    if "domain" not in frame:
        return frame[["user", "item", "rating"]]
    return frame[["user", "item", "rating"]].assign(item=frame.domain + ":" + frame.item)


def rmse(predicted, observed):
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(observed)) ** 2)))


def with_columns(model):
    """Made-up values, of which one item in a thousand has the price that is asked for."""
    count, rng = len(model.index.items), np.random.default_rng(0)
    columns = {
        "item": model.index.items.values(),
        "price": rng.permutation(count) % 1000,
        "margin": rng.lognormal(0, 0.5, count),
        "brand": rng.integers(200, size=count).astype(str),
        "in_stock": rng.random(count) < 0.9,
    }
    return pd.DataFrame(columns)
