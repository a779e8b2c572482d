"""Each job from Python and from the command line, on shapes that no default was tuned to."""

import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest

import xdcf

# Ratings, users and items. Both sides have long tails.
SHAPES = {
    "tiny": (300, 30, 20),
    "plain": (10**6, 20_000, 8_000),
    "IDs of 120 letters": (10**6, 20_000, 8_000),
    "100 domains": (10**6, 20_000, 8_000),
    "many users": (10**6, 600_000, 3_000),
    "many items": (10**6, 20_000, 900_000),
    "a user with a million": (300_000, 10_000, 1_100_000),
}


def simulate(shape):
    rng, (count, users, items) = np.random.default_rng(1), SHAPES[shape]
    user = (rng.random(count) ** 2 * users).astype(int)
    item = (rng.random(count) ** 4 * items).astype(int)
    if shape == "a user with a million":
        user, item = np.pad(user, (0, 10**6)), np.append(item, rng.choice(items, 10**6, False))
    liking = rng.normal(3.5, 0.5, users)[user] + rng.normal(0, 0.5, items)[item]
    rating = np.rint(rng.normal(liking, 0.8)).clip(1, 5).astype(int)
    frame = pd.DataFrame({"user": user, "item": item, "rating": rating})
    if shape == "100 domains":
        frame["domain"] = item % 100
    if shape == "IDs of 120 letters":
        for role in ("user", "item"):
            frame[role] = frame[role].astype(str).str.rjust(120, "x")
    return frame.drop_duplicates(["user", "item"])


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@pytest.mark.slow
@pytest.mark.table("BayesCF from files, in seconds: from Python / from the command line")
@pytest.mark.parametrize("shape", SHAPES)
def test_shape(shape, note, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = simulate(shape)
    frame.to_csv("ratings.csv", index=False)
    user = str(frame.user.iloc[5])
    jobs = {
        "describe": (lambda: xdcf.read("ratings.csv").describe(), "describe ratings.csv"),
        "fit and save": (
            lambda: xdcf.BayesCF().fit("ratings.csv").save("m.xdcf"),
            "fit ratings.csv -o m.xdcf",
        ),
        "predict all rows": (
            lambda: xdcf.load("m.xdcf").predict("ratings.csv"),
            "predict m.xdcf ratings.csv -o out.csv",
        ),
        "one list": (lambda: xdcf.load("m.xdcf").recommend([user]), f"recommend m.xdcf -u {user}"),
        "all lists": (lambda: xdcf.load("m.xdcf").recommend(), "recommend m.xdcf -o out.csv"),
    }
    note(shape=shape, users=f"{frame.user.nunique():,}", items=f"{frame.item.nunique():,}")
    for job, (call, arguments) in jobs.items():
        command = [sys.executable, "-m", "xdcf", *arguments.split()]
        shell = partial(subprocess.run, command, check=True, capture_output=True)
        note(**{job: f"{seconds(call):.2f} / {seconds(shell):.2f}"})
