"""Ctrl-C, threads, forks, other processes, and life with and without torch."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xdcf
from tests.contract.registry import MODELS
from tests.safety.tiny import RATINGS, answers, fit, fitted, tiny
from xdcf import _core

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def run(scenario):
    command = [sys.executable, "-m", "tests.safety.scenarios", scenario]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("scenario", ["without_torch", "torch_first", "torch_last"])
def test_a_fresh_process(scenario):
    run(scenario)


def interrupted(work, after=0.1):
    timer = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT))
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, earlier)
    return False


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("BayesCF", {"sweeps": 100_000}),
        ("CFMPM", {"epochs": 10_000, "dimensions": 256}),
        ("MF", {"epochs": 100_000}),
        ("DHCD", {"epochs": 100_000, "patience": None}),
    ],
)
def test_ctrl_c_ends_a_fit_and_leaves_the_model_as_it_was(name, settings):
    model = pickle.loads(pickle.dumps(fitted(name))).set_params(**settings)
    assert interrupted(lambda: model.fit(RATINGS))
    assert answers(model) == answers(fitted(name))


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_a_kernel_before_its_end(threads):
    rows, length, levels = 400_000, 40, 32
    starts, columns = np.arange(rows + 1) * length, np.tile(np.arange(length, dtype="i4"), rows)
    stars, domains = np.full(len(columns), 5, np.float32), np.zeros(len(columns), np.int16)
    scales = np.zeros((1, levels)), np.array([levels], np.int32)
    others, own = np.zeros(length, np.float32), np.zeros(rows, np.float32)
    arguments = (starts, columns, stars), domains, *scales, others, 1.0, own, threads
    assert interrupted(lambda: _core.rasch_step(*arguments), after=0.03)
    assert own.any()
    assert not own[-1]


@pytest.mark.parametrize("name", MODELS)
def test_threads_share_a_model_from_its_first_answer(name):
    model, together = fit(name), threading.Barrier(6)

    def ask(_):
        together.wait()
        return answers(model)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, range(6))) == [answers(fitted(name))] * 6


@pytest.mark.parametrize("name", MODELS)
def test_a_model_that_has_answered_can_be_pickled(name):
    expected = answers(fitted(name))
    assert answers(pickle.loads(pickle.dumps(fitted(name)))) == expected


@pytest.mark.parametrize("name", MODELS)
def test_a_size_past_its_limit_is_refused_before_any_work(name):
    sizes = ["factors", "dimensions", "clusters", "neighbours", "hidden_size", "word_size"]
    for setting in tiny(name).get_params().keys() & {*sizes, "max_words", "lstm_layers", "threads"}:
        with pytest.raises(xdcf.SettingError, match=f"{setting} must be"):
            tiny(name, **{setting: 10**9}).fit("there is no such file")


def test_too_many_levels_domains_or_places_are_refused():
    with pytest.raises(xdcf.SettingError, match="limit is 32"):
        xdcf.Scale(0, 10**9)
    many = pd.DataFrame({"user": 1, "item": 1, "rating": [1, 5] * 1000, "domain": range(2000)})
    with pytest.raises(xdcf.DataError, match=r"1,?000"):
        xdcf.read(many)
    with pytest.raises(xdcf.SettingError, match="k must be"):
        fitted("Biases").recommend(k=10**9)
