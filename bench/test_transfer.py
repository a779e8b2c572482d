"""The transfer report finds a real link whatever the seed, and seldom one that is not there."""

from collections import Counter

import pandas as pd
import pytest

import xdcf
from bench.tasks import data
from tests.evaluation.shop import orders
from tests.simulate import simulate

pytestmark = [pytest.mark.slow, pytest.mark.table("The transfer report")]


@pytest.mark.parametrize(("name", "target"), [("douban", "music"), ("events/sport-cloth", "cloth")])
def test_ten_seeds_give_one_verdict(note, name, target):
    rows = data(name).drop(columns=["fold", "cold", "test"], errors="ignore")
    reports = [xdcf.transfer_report(rows, target, seed=seed) for seed in range(10)]
    print(reports[0])
    verdicts = Counter(report.verdict for report in reports)
    note(task=f"{name}, ten seeds", library="xdcf", verdict=str(dict(verdicts)))
    assert verdicts == {"helps": 10}


def unrelated_ratings(seed):
    books, music = (
        simulate(100, 60, 0.4, seed=2 * seed + place, domains=[name])
        for place, name in enumerate(["books", "music"])
    )
    return pd.concat([books, music]), xdcf.BayesCF(sweeps=50)


def unrelated_events(seed):
    return orders(200, related=False, seed=seed), xdcf.Ranker()


@pytest.mark.parametrize("make", [unrelated_ratings, unrelated_events])
def test_unrelated_domains(note, make):
    # Few folds and sweeps leave more luck in the fits, which is what could pass for a gain.
    verdicts = Counter()
    for seed in range(100):
        rows, model = make(seed)
        verdicts[xdcf.transfer_report(rows, "music", model=model, folds=3, seed=seed).verdict] += 1
    task = f"100 simulated pairs of {make.__name__.replace('_', ' ')}"
    note(task=task, library="xdcf", verdict=str(dict(verdicts)))
    assert verdicts["helps"] <= 5
