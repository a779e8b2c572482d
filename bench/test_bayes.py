"""BayesCF beside myFM, and what it promises about domains, histories and its file."""

import numpy as np
import pytest

import xdcf
from bench.peers import MyFM
from bench.tasks import COLD, WARM, folds, rmse, task
from tests.bayes.planted import COPIES, scattered, slope, survey, with_copies

TASKS = [*WARM, *COLD]


@pytest.mark.table("BayesCF's accuracy")
@pytest.mark.parametrize("name", TASKS)
def test_accuracy(name, note):
    scores = []
    for train, test in folds(name):
        model = xdcf.BayesCF().fit(train)
        median = model.predict(test, kind="median", unknown="ignore")
        scores.append([*xdcf.evaluate(model, test, k=None), (median - test.rating).abs().mean()])
    error, _, log_loss, calibration, mae = np.mean(scores, axis=0)
    note(task=name, RMSE=error, **{"MAE of the median": mae, "log loss": log_loss})
    note(calibration=calibration)


@pytest.mark.slow
@pytest.mark.table("BayesCF beside myFM's ordered probit (fold 0)")
@pytest.mark.parametrize("library", ["xdcf BayesCF", "myFM"])
@pytest.mark.parametrize("name", TASKS)
def test_beside_myfm(name, library, timed, note):
    train, test = task(name)
    if library == "myFM":
        model = MyFM()
        ready = model.prepare(train)
        timed(lambda: model.fit(ready), task=name, library=library, rounds=1)
        chances = model.predict_proba(test)
    else:
        model, ready = xdcf.BayesCF(), xdcf.read(train)
        timed(lambda: model.fit(ready), task=name, library=library, rounds=2)
        chances = model.predict_proba(test, unknown="ignore").to_numpy()
    given = chances[np.arange(len(test)), np.searchsorted(model.levels, test.rating)]
    note(RMSE=rmse(chances @ model.levels, test.rating), **{"log loss": -np.log(given).mean()})


@pytest.mark.table("The same ratings in more domains")
@pytest.mark.parametrize("domains", [2, 100])
@pytest.mark.parametrize("name", ["ml-100k", "ml-1m"])
def test_domains(name, domains, timed, note):
    train, test = task(name)
    ratings = xdcf.read(train.assign(domain=train.item.factorize()[0] % domains))
    model = xdcf.BayesCF()
    timed(lambda: model.fit(ratings), task=name, library=f"xdcf, {domains} domains", rounds=1)
    note(RMSE=xdcf.evaluate(model, test, k=None).rmse)


@pytest.mark.table("RMSE for a tenth of the users, by history= and by a refit")
@pytest.mark.parametrize("model", ["BayesCF", "CFMPM"])
@pytest.mark.parametrize("name", ["ml-100k", "amazon-music", "douban"])
def test_history(name, model, note):
    train, test = task(name)
    users = train.user.drop_duplicates().sample(frac=0.1, random_state=0)
    late, asked, make = train.user.isin(users), test[test.user.isin(users)], getattr(xdcf, model)
    folded = make().fit(train[~late]).predict(asked, history=train[late], unknown="ignore")
    refit = make().fit(train).predict(asked, unknown="ignore")
    folded, refit = rmse(folded, asked.rating), rmse(refit, asked.rating)
    note(task=name, model=model, history=folded, refit=refit, cost=f"{folded / refit - 1:+.2%}")


@pytest.mark.table("RMSE beside a domain of shuffled ratings (mean of three seeds)")
@pytest.mark.parametrize("target", ["music", "book"])
def test_negative_transfer(target, note):
    train, test = task("douban")
    other, test = train.domain != target, test[test.domain == target]
    shuffled = train.copy()
    shuffled.loc[other, "rating"] = np.random.default_rng(0).permutation(train.rating[other])
    alone, beside = (
        np.mean(
            [
                xdcf.evaluate(xdcf.BayesCF(seed=seed).fit(rows), test, k=None).rmse
                for seed in range(3)
            ]
        )
        for rows in (train[~other], shuffled)
    )
    note(task=f"douban, {target}", alone=alone, beside=beside, cost=f"{beside / alone - 1:+.2%}")


@pytest.mark.table("RMSE with a third of the items or users copied")
@pytest.mark.parametrize("name", ["ml-100k", "amazon-music"])
def test_copies(name, note):
    train, test = task(name)
    clean = xdcf.evaluate(xdcf.BayesCF().fit(train), test, k=None).rmse
    note(task=name, clean=clean)
    for kind in COPIES:
        model = xdcf.BayesCF().fit(with_copies(train, kind))
        asked = test.assign(domain="a") if len(model.domains) > 1 else test
        error = rmse(model.predict(asked, unknown="ignore"), test.rating)
        note(**{kind: f"{error / clean - 1:+.1%}"})


@pytest.mark.table("Users new to a genre, in a simulated survey")
@pytest.mark.parametrize("carry", [0.2, 0.5, 0.9])
def test_newcomers(carry, note):
    train, test = survey(1, 10_000, 100, carry)
    train, late = train.drop(columns="truth"), test.user % 2 == 0
    history = train.user.isin(test.user[late])
    model = xdcf.BayesCF().fit(train[~history])
    predicted = model.predict(test, history=train[history], unknown="ignore")
    plain = xdcf.Biases().fit(train).predict(test, unknown="ignore")
    note(**{"tastes shared": carry, "slope": slope(predicted[~late], test.truth[~late])})
    note(**{"slope by history=": slope(predicted[late], test.truth[late])})
    note(RMSE=rmse(predicted, test.rating), Biases=rmse(plain, test.rating))


@pytest.mark.table("Coverage of 90% intervals of the mean, by the simulated factors' spread")
@pytest.mark.parametrize("each", [5, 10, 20, 50, 100])
def test_intervals(each, note):
    note(**{"ratings a user": each})
    for tastes in (0.35, 0.5, 0.6):
        train, test = scattered(2, 1000, 500, 1000 * each, tastes)
        model = xdcf.BayesCF().fit(train[["user", "item", "rating"]])
        ends = model.predict_interval(test, 0.9, unknown="ignore")
        note(**{str(tastes): test.truth.between(ends.low, ends.high).mean()})
