"""Made-up trials of 60 days, which are looked at every day. Run as a script, it draws one."""

from pathlib import Path

import numpy as np
import pytest

from tests.live.simulation import first_verdict, looks_of
from xdcf.report.plots import trial_picture

DAYS = 60


@pytest.mark.table("Trials: equal arms")
@pytest.mark.parametrize(
    ("users", "share", "rate", "spread"),
    [(1000, 0.5, 0.02, 1), (5000, 0.1, 0.02, 1), (2000, 0.1, 0.2, 2), (20_000, 0.02, 0.02, 2)],
)
def test_false_wins(users, share, rate, spread, note):
    runs = [looks_of(seed, users, share, 0, DAYS, rate, spread) for seed in range(1000)]
    verdicts = np.array([first_verdict(looks)[1] for looks in runs])
    note(users=users, share=share, spread=spread, wins=(verdicts > 0).mean())
    note(losses=(verdicts < 0).mean())
    assert (verdicts != 0).mean() < 0.05


@pytest.mark.table("Trials: a planted gain")
@pytest.mark.parametrize(("users", "share", "gain"), [(20_000, 0.5, 0.2), (200_000, 0.1, 0.1)])
def test_a_gain_is_found(users, share, gain, note):
    runs = [looks_of(seed, users, share, gain, DAYS) for seed in range(100)]
    days, verdicts = np.transpose([first_verdict(looks) for looks in runs])
    note(users=users, share=share, gain=gain, found=(verdicts > 0).mean())
    note(**{"median day": np.median(days[verdicts > 0])})


if __name__ == "__main__":
    looks = looks_of(0, 50_000, 0.1, 0.25, DAYS)
    looks["time"] = np.datetime64("2026-03-01", "s").astype(float) + 86_400 * looks["time"]
    picture = trial_picture(looks, "A made-up trial, against the usual lists")
    (Path(__file__).parents[1] / "docs/images/trial.png").write_bytes(picture)
