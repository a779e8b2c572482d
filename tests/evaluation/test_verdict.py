"""The verdict's rule, on users' scores with a known effect."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from xdcf.evaluation.harness import Outcome
from xdcf.evaluation.transfer.verdict import judged, verdict_of

KNOWN = np.array([0, 3, 10, 50])
SHARES = pd.Series({"0": 0.1, "1-5": 0.2, "6-20": 0.3, "21+": 0.4})


def judge(gains, users, noise, seed=0, luck=0.0):
    """``gains`` is the percent that each group's RMSE falls. ``luck`` moves a whole fit."""
    rng, user = np.random.default_rng(seed), np.arange(users)
    arms = {"alone": [], "together": [], "control": []}
    for fold in range(5):
        own = user[fold::5]
        errors = rng.gamma(10, 0.1, len(own))
        for arm, outcomes in enumerate(arms.values()):
            factor = 1 - (arm == 1) * np.array(gains)[own % 4] / 100 + rng.normal(0, luck)
            total = errors * (factor + rng.normal(0, np.broadcast_to(noise, 4)[own % 4])) ** 2
            rows = {"user": own, "domain": 0, "known": KNOWN[own % 4], "count": 1, "rmse": total}
            outcomes.append(Outcome(pd.DataFrame(rows)))
    return judged({"books": arms}, {"books": np.ones(users, bool)}, SHARES, 0)


@pytest.mark.parametrize(
    ("gains", "finding", "action"),
    [
        ([3, 2, 0, -0.4], "helps", "fit together"),
        ([3, 2, 0, -1], "mixed", "fit together"),
        ([3, 2, 0, -2], "mixed", "fit apart"),  # though the tested users gain on average
        ([0, 0, -2, 0.4], "hurts", "fit apart"),
        ([0.4, 0.4, 0.4, 0.4], "no gain worth having", "fit apart"),
    ],
)
def test_a_clear_but_trivial_difference_decides_nothing(gains, finding, action):
    table, answers = judge(gains, 2000, 0.005)
    assert ((table.low > 0) | (table.high < 0))[np.abs(gains) == 0.4].all()
    np.testing.assert_allclose(table.percent, gains, atol=0.15)
    assert (answers.finding.item(), answers.action.item()) == (finding, action)
    assert answers.expected_percent.item() == pytest.approx(SHARES @ gains, abs=0.1)


def test_the_data_asked_for_settles_the_question():
    answer = judge([0] * 4, 200, 0.1)[1].iloc[0]
    assert (answer.finding, answer.action) == ("too little data to tell", "bring more data")
    users = round(200 * answer.more_data)
    findings = [judge([0] * 4, users, 0.1, seed)[1].finding.item() for seed in range(1, 6)]
    assert findings.count("no gain worth having") >= 3
    assert judge([0] * 4, users // 10, 0.1, 1)[1].finding.item() == "too little data to tell"


def test_one_groups_possible_gain_is_not_lost_in_the_mean():
    answer = judge([0, -0.4, -0.4, -0.4], 800, [0.15, 0, 0, 0])[1].iloc[0]
    assert answer.percent_high < 1
    assert answer.finding == "too little data to tell"


def test_one_heavy_user_does_not_speak_for_the_group():
    rows = {"user": [0, 1], "domain": 0, "known": 0, "count": [10, 1000], "rmse": [10.0, 4000.0]}
    arms = dict.fromkeys(["alone", "together", "control"], (Outcome(pd.DataFrame(rows)),))
    table, _ = judged({"books": arms}, {"books": np.ones(2, bool)}, SHARES, 0)
    assert table.alone.item() ** 2 == pytest.approx((10 * 1 + 20 * 4) / 30)


def test_a_few_users_cannot_rule_a_gain_out():
    answer = judge([0] * 4, 20, 0)[1].iloc[0]
    assert (answer.finding, answer.more_data) == ("too little data to tell", 5)


def test_luck_in_the_fits_seldom_passes_for_help():
    verdicts = Counter(
        verdict_of(judge([0] * 4, 200, 0.02, seed, 0.03)[1].finding) for seed in range(40)
    )
    assert verdicts["helps"] <= 2
