"""Our metrics against scikit-learn's and trec_eval's, on data with many tied scores."""

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import calibration_curve

import xdcf
from tests.simulate import simulate, split


def test_rating_metrics_are_scikit_learns():
    train, test = split(simulate())
    model = xdcf.Biases().fit(train)
    found, predicted, chances = (
        xdcf.evaluate(model, test),
        model.predict(test),
        model.predict_proba(test),
    )
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(test.rating, predicted))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(test.rating, predicted))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(test.rating, chances))
    for level, bins in xdcf.calibration_table(model, test).groupby("level"):
        expected = calibration_curve(test.rating == level, chances[level], n_bins=10)
        np.testing.assert_allclose([bins.observed, bins.predicted], expected)


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.sampled_from([1, 5, 10, 100]))
def test_list_metrics_are_trec_evals(seed, k):
    train, test = split(simulate(12, 40, 0.2, seed=seed), 0.4, seed)
    model = xdcf.Popular(shrink=0).fit(xdcf.read(train, scale=(1, 5)))
    found = xdcf.score_lists(model, test, k=k, by="rating").set_index("user")

    # trec_eval ranks the scores itself, and gives a tie to the last name; xdcf, to the first.
    names = sorted({*train.item, *test.item})
    renamed = {item: f"{len(names) - place:03}" for place, item in enumerate(names)}
    likes, run = {}, {}
    for user, rows in test[test.rating >= 4].groupby("user"):
        unseen = sorted(set(train.item) - set(train.item[train.user == user]))
        scores = model.predict(pd.DataFrame({"user": user, "item": unseen}), unknown="ignore")
        assert scores.duplicated().any()
        likes[user] = {renamed[item]: 1 for item in rows.item}
        run[user] = {renamed[item]: score for item, score in zip(unseen, scores, strict=True)}
    theirs = {"recall": "recall", "precision": "P", "ndcg": "ndcg_cut", "map": "map_cut"}
    theirs["hit_rate"] = "success"
    evaluator = pytrec_eval.RelevanceEvaluator(likes, {f"{name}.{k}" for name in theirs.values()})
    expected = pd.DataFrame(evaluator.evaluate(run)).T
    assert set(found.index) == set(expected.index)
    for ours, name in theirs.items():
        np.testing.assert_allclose(found[ours], expected[f"{name}_{k}"][found.index])
