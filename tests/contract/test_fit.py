import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import xdcf
from tests.contract.registry import make
from tests.simulate import rmse, simulate


def test_fit_beats_the_mean(model, train, test):
    assert rmse(model.predict(test), test.rating) < 0.95 * rmse(train.rating.mean(), test.rating)


def test_one_seed_gives_one_model_in_any_row_order(name, model, train, test):
    again = make(name)
    assert again.fit(train.sample(frac=1, random_state=1)) is again
    pd.testing.assert_series_equal(again.predict(test), model.predict(test), check_exact=True)


def test_threads_do_not_change_the_model(name, model, train, test):
    if ".neural." in type(model).__module__:
        pytest.skip("torch models promise this only at one thread count")
    threaded = make(name, threads=3).fit(train)
    pd.testing.assert_series_equal(threaded.predict(test), model.predict(test), check_exact=True)


def test_a_shifted_scale_shifts_the_predictions(name, model, train, test):
    shifted = make(name).fit(train.assign(rating=train.rating - 3))
    np.testing.assert_allclose(shifted.predict(test) + 3, model.predict(test), atol=1e-6)


def test_use_before_fit_says_so(name, test):
    with pytest.raises(xdcf.NotFittedError, match="Call fit"):
        make(name).predict(test)


def test_settings_follow_scikit_learn(name):
    model = make(name)
    assert model.set_params(seed=7) is model
    assert clone(model).get_params()["seed"] == 7
    with pytest.raises(xdcf.SettingError, match="no setting 'sede'"):
        model.set_params(sede=7)


def test_a_fit_that_fails_half_way_leaves_the_model_as_it_was(model, train, test, monkeypatch):
    learn = type(model)._fit

    def learn_and_run_out(self, rows):
        learn(self, rows)
        raise MemoryError

    copy = pickle.loads(pickle.dumps(model))
    monkeypatch.setattr(type(model), "_fit", learn_and_run_out)
    with pytest.raises(xdcf.MemoryLimitError, match="ran out of memory"):
        copy.fit(train.head(60).assign(user=lambda rows: "other " + rows.user))
    pd.testing.assert_series_equal(copy.predict(test), model.predict(test), check_exact=True)


def test_a_fit_too_large_is_refused_before_it_starts(monkeypatch):
    monkeypatch.setattr(xdcf.runtime, "free_memory", lambda: 50_000_000)
    monkeypatch.setattr(xdcf.MF, "_fit", None)  # a call would be a TypeError
    codes = np.arange(30_000)
    with pytest.raises(xdcf.MemoryLimitError, match="This fit of MF"):
        xdcf.MF(factors=1024).fit({"user": codes, "item": codes % 9, "rating": codes % 5 + 1})


def test_the_callers_arrays_may_change_once_the_fit_is_over(train):
    columns = {name: train[name].to_numpy(copy=True) for name in ("user", "item", "rating")}
    columns["timestamp"] = 1.7e9 + 1000.0 * np.arange(len(train))
    expected, model = make("Biases").fit(columns).recommend(), make("Biases").fit(columns)
    columns["rating"][:], columns["timestamp"][:] = 1, 0
    assert model.recommend().equals(expected)


@pytest.mark.parametrize("rows", [2, 7])
def test_a_handful_of_ratings_is_enough(name, rows):
    frame = simulate(4, 4, 1, reviews=True).sample(rows, random_state=0)
    frame["rating"] = np.resize([1.0, 5.0, 4.0], rows)
    model = make(name).fit(frame)
    assert model.predict(frame).between(1, 5).all()
    np.testing.assert_allclose(model.predict_proba(frame).sum(axis=1), 1)


def test_a_domain_may_have_no_rows(name, train, test):
    ratings = xdcf.read(train)
    model = make(name).fit(ratings.take((train.domain == "books").to_numpy()))
    assert model.predict(test, unknown="ignore").between(1, 5).all()
