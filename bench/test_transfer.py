"""The transfer report finds a real link, and seldom claims one that is not there."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import xdcf
from bench.tasks import data
from tests.simulate import simulate

pytestmark = [pytest.mark.slow, pytest.mark.table("The transfer report")]


@pytest.mark.parametrize("shuffled", [False, True])
def test_douban(timed, note, shuffled):
    frame = data("douban").drop(columns=["fold", "cold"])
    if shuffled:
        books = frame.user[frame.domain == "book"]
        swaps = dict(
            zip(books.unique(), np.random.default_rng(0).permutation(books.unique()), strict=True)
        )
        frame.loc[books.index, "user"] = books.map(swaps)
    task = "douban, book users shuffled" if shuffled else "douban"
    report = timed(
        lambda: xdcf.transfer_report(frame, "music"), task=task, library="xdcf", rounds=1
    )
    print(report)
    note(verdict=report.verdict)
    newcomers = report.table.query("group == '0' and metric == 'rmse'")
    if shuffled:
        assert "helps" not in set(report.table.effect)
    else:
        assert newcomers.effect.item() == "helps"


def test_unrelated_domains(note):
    # Few folds and sweeps leave more luck in the fits, which is what could pass for a gain.
    verdicts, options = Counter(), {"folds": 3, "model": xdcf.BayesCF(sweeps=50)}
    for seed in range(100):
        books, music = (
            simulate(100, 60, 0.4, seed=2 * seed + place, domains=[name])
            for place, name in enumerate(["books", "music"])
        )
        verdicts[
            xdcf.transfer_report(pd.concat([books, music]), "music", seed=seed, **options).verdict
        ] += 1
    note(
        task="100 simulated pairs of unrelated domains", library="xdcf", verdict=str(dict(verdicts))
    )
    assert verdicts["helps"] <= 5
