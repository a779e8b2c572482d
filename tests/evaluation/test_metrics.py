"""Our metrics against scikit-learn's and trec_eval's, on data with many tied scores."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import hypergeom
from sklearn import metrics
from sklearn.calibration import calibration_curve

import xdcf
from tests.simulate import simulate, split
from xdcf.evaluation.list_scoring import sampled_depth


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
    uncut = pd.DataFrame(pytrec_eval.RelevanceEvaluator(likes, {"recip_rank"}).evaluate(run)).iloc[
        0
    ]
    np.testing.assert_allclose(found.mrr, uncut.where(uncut >= 1 / k, 0)[found.index])


def test_several_lengths_give_what_each_gives_alone():
    train, test = split(simulate())
    model = xdcf.Popular().fit(train)
    together = xdcf.evaluate(model, test, k=[20, 3])
    for k in (3, 20):
        alone = xdcf.evaluate(model, test, k=k)
        pd.testing.assert_series_equal(together[alone.index], alone)
    assert (
        together["coverage@3"]
        == model.recommend(test.user[test.rating >= 4], 3).item.nunique() / 40
    )


@pytest.mark.parametrize("negatives", [3, 999])
def test_sampled_negatives_give_the_mean_over_every_possible_sample(negatives):
    train, test = split(simulate(12, 12, 0.5, domains=["books", "music"]), 0.3)
    model = xdcf.Popular().fit(train)
    gains = []
    for (user, domain), rows in test[test.rating >= 4].groupby(["user", "domain"]):
        ranked = list(model.recommend([user], 99, domain=domain).item)
        others = [at for at, item in enumerate(ranked) if item not in set(rows.item)]
        for item in rows.item:
            samples = combinations(others, min(negatives, len(others)))
            places = np.array([sum(at < ranked.index(item) for at in each) for each in samples])
            gains.append(
                [np.mean((places < 2) * x) for x in (1 / np.log2(places + 2), 1, 1 / (places + 1))]
            )
    found = xdcf.evaluate(model, test, k=2, negatives=negatives)
    np.testing.assert_allclose(found[["ndcg@2", "hit_rate@2", "mrr@2"]], np.mean(gains, axis=0))


def test_ranks_past_the_depth_that_is_listed_cannot_reach_a_samples_top():
    depth = sampled_depth(100_000, 999, 10)
    assert depth < 5000
    assert hypergeom.cdf(9, 100_000, depth, 999) < 1e-9
