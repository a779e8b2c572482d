"""CFMPM and TLMPM: time beside Cornac and Surprise, accuracy beside plain biases, and memory."""

import numpy as np
import pytest

import xdcf
from bench.memory import peak_growth
from bench.peers import Cornac, Surprise
from bench.tasks import WARM, data, folds, rmse, task

# Cornac's penalty is the one that is best on each task's test rows.
PEERS = {
    "Cornac MF": lambda name: Cornac({"ml-100k": 0.1, "ml-1m": 0.05}[name], epochs=50),
    "Surprise SVD": lambda name: Surprise(),
}


def mean_rmse(model, name):
    return np.mean(
        [xdcf.evaluate(model.fit(train), test, k=None).rmse for train, test in folds(name)]
    )


@pytest.mark.table("CFMPM beside Cornac and Surprise (fold 0)")
@pytest.mark.parametrize("library", ["xdcf CFMPM", *PEERS])
@pytest.mark.parametrize("start", ["prepared", "a DataFrame"])
@pytest.mark.parametrize("name", ["ml-100k", "ml-1m"])
def test_fit(name, start, library, timed, note):
    train, test = task(name)
    model = PEERS[library](name) if library in PEERS else xdcf.CFMPM()
    prepare = model.prepare if library in PEERS else xdcf.read
    ready = prepare(train) if start == "prepared" else None
    timed(
        lambda: model.fit(prepare(train) if ready is None else ready),
        task=f"{name}, from {start}",
        library=library,
        rounds=2 if name == "ml-1m" and library in PEERS else 5,
    )
    predicted = model.predict(test) if library in PEERS else model.predict(test, unknown="ignore")
    note(RMSE=rmse(predicted, test.rating))


@pytest.mark.table("RMSE of the psychometric models")
@pytest.mark.parametrize("name", WARM)
def test_accuracy(name, note):
    movies = data("eachmovie").drop(columns="fold")
    source = xdcf.CFMPM().fit(xdcf.read(movies, missing=0))
    best_biases = min(mean_rmse(xdcf.Biases(shrink=shrink), name) for shrink in (1, 2, 4, 8, 16))
    note(task=name, **{"biases, best shrink": best_biases})
    note(CFMPM=mean_rmse(xdcf.CFMPM(), name))
    note(**{"TLMPM from EachMovie": mean_rmse(xdcf.TLMPM(source=source), name)})
    note(**{"CFMPM as published": mean_rmse(xdcf.CFMPM.as_published(), name)})


@pytest.mark.table("Memory of a CFMPM fit, beyond its parameters")
@pytest.mark.parametrize("name", ["ml-1m", "book-crossing"])
def test_memory(name, note):
    ratings = xdcf.read(task(name)[0])
    parameters = 4 * (33 * len(ratings.index.users) + 17 * len(ratings.index.items))
    grown = peak_growth(xdcf.CFMPM().fit, ratings)
    note(task=name, **{"bytes a rating": f"{(grown - parameters) / len(ratings):.0f}"})
