"""Requests for random users' lists, from `wrk`."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

SECONDS = 8


def wrk(url, users, connections=32, pause=0, seconds=SECONDS):
    if shutil.which("wrk") is None:
        pytest.skip("needs wrk")
    with tempfile.NamedTemporaryFile("w") as file:
        print(*users, sep="\n", file=file, flush=True)
        for length in (1, seconds):  # the first warms up
            command = ["wrk", "-t1", f"-c{connections}", f"-d{length}"]
            command += ["-s", Path(__file__).with_name("requests.lua"), f"{url}/v1/recommend"]
            command += ["--", file.name, str(pause)]
            printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    rate, median, slow, failed = map(float, printed.splitlines()[-1].split())
    assert failed == 0, printed
    return {"a second": round(rate), "median ms": median, "99% ms": slow}


def at_rate(url, users, rate):
    """Many connections with random pauses come close to independent visitors."""
    return wrk(url, users, 64, 1000 * 64 / rate - 2)  # a request takes about 2 ms of each turn


def full_and_half(url, users):
    half = at_rate(url, users, (full := wrk(url, users))["a second"] / 2)
    return full | {f"half load: {name}": value for name, value in half.items()}
