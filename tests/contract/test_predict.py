import numpy as np
import pandas as pd
import pytest

import xdcf


def test_predictions_stand_on_the_callers_index_and_scale(model, test):
    predicted = model.predict(test)
    assert predicted.index.equals(test.index)
    assert predicted.between(1, 5).all()


def test_a_prediction_does_not_depend_on_the_other_rows(model, test):
    alone = model.predict(test.iloc[[5]][["user", "item"]])
    assert alone.iloc[0] == pytest.approx(model.predict(test).iloc[5], abs=1e-5)


def test_unknown_ids_get_the_prior_and_one_warning(model, train):
    pairs = pd.DataFrame({"user": ["new", "newer", "u1"], "item": ["b1", "b1", "unheard"]})
    with pytest.warns(xdcf.XdcfWarning, match="2 unknown users.*1 unknown item") as caught:
        predicted = model.predict(pairs)
    assert len(caught) == 1
    assert predicted[0] == pytest.approx(predicted[1], abs=1e-6)
    assert predicted.between(1, 5).all()
    with pytest.raises(xdcf.UnknownIdError, match="'new'"):
        model.predict(pairs, unknown="raise")

    nobody = pd.DataFrame({"user": ["new"], "item": ["unheard"], "domain": ["music"]})
    prior = model.predict(nobody, unknown="ignore")[0]
    assert prior == pytest.approx(train.rating[train.domain == "music"].mean(), abs=0.6)


def test_chances_form_a_distribution_that_beats_the_shares(model, train, test):
    chances = model.predict_proba(test)
    assert list(chances.columns) == list(model.levels) == [1, 2, 3, 4, 5]
    assert (chances >= 0).all(axis=None)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    given = chances.to_numpy()[np.arange(len(test)), test.rating.astype(int) - 1]
    shares = train.rating.value_counts(normalize=True)[test.rating]
    assert np.log(given).mean() > np.log(shares).mean()


def test_the_median_minimises_expected_absolute_error(model, test):
    errors = model.predict_proba(test).to_numpy() @ np.abs(model.levels[:, None] - model.levels)
    best = model.levels[errors.argmin(axis=1)]
    np.testing.assert_array_equal(model.predict(test, kind="median"), best)


def test_evaluate_counts_repeated_and_unknown_rows(model, test):
    rows = pd.concat([test, test.head(50), test.head(20).assign(user="new")])
    errors = model.predict(rows, unknown="ignore").to_numpy() - rows.rating.to_numpy()
    metrics = xdcf.evaluate(model, rows)
    assert metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert metrics["mae"] == pytest.approx(np.abs(errors).mean())


def test_no_pairs_give_no_predictions(model, test):
    assert len(model.predict(test.head(0))) == len(model.predict_proba(test.head(0))) == 0
