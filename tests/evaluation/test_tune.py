import pandas as pd
import pytest

import xdcf
from tests.evaluation.own_models import UserMean
from tests.simulate import rmse, simulate, split

TRAIN, TEST = split(simulate(100, 50))


def test_tuning_finds_settings_that_are_better_on_fresh_rows(capfd):
    start = xdcf.Biases(shrink=200)
    found = xdcf.tune(start, TRAIN, trials=10, space={"shrink": (0.5, 200)})
    assert found.best_params["shrink"] < 10
    assert found.best_score == found.table.rmse.min()
    assert sorted(found.table.trial) == list(range(10))
    before, after = (rmse(m.predict(TEST), TEST.rating) for m in (start.fit(TRAIN), found.model))
    assert after < 0.9 * before
    assert "Best of 10 trials" in str(found)
    assert capfd.readouterr() == ("", "")


def test_one_seed_gives_one_search_for_any_number_of_jobs():
    here, there = (xdcf.tune(xdcf.MF(factors=4), TRAIN, trials=9, jobs=jobs) for jobs in (1, 2))
    pd.testing.assert_frame_equal(here.table, there.table, check_exact=True)
    assert here.model.factors == 4
    assert "factors" not in here.best_params


def test_list_metrics_are_maximised_and_a_diverging_trial_is_passed_over():
    model = xdcf.MF(prior=0, penalty=0)
    found = xdcf.tune(model, TRAIN, trials=6, metric="ndcg", space={"rate": [0.01, 1]})
    assert found.table.ndcg.isna().any()
    assert found.best_score == found.table.ndcg.max()


def test_bad_arguments_are_named():
    for model, options, message in [
        (UserMean(), {}, "Name some with space="),
        (xdcf.Biases(shrink=2), {}, "no setting left"),
        (xdcf.MF(), {"space": {"rank": (1, 5)}}, "'rank' cannot be searched"),
        (xdcf.MF(), {"space": {"factors": 5}}, r"\(low, high\) or a list"),
        (xdcf.MF(), {"space": {"factors": (0, 5)}}, "factors must be"),
        (xdcf.MF(), {"trials": 0}, "trials must be"),
    ]:
        with pytest.raises(xdcf.SettingError, match=message):
            xdcf.tune(model, TRAIN, **options)
