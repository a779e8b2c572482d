"""MF and PCC beside Surprise's SVD and KNNWithMeans, from a DataFrame to test predictions."""

import pytest

import xdcf
from bench.tasks import pooled, rmse, task

surprise = pytest.importorskip("surprise")

TASKS = ["ml-100k", "amazon-music", "douban", pytest.param("ml-1m", marks=pytest.mark.slow)]
PAIRS = {
    "MF": ("Surprise SVD", lambda: surprise.SVD(random_state=0)),
    "PCC": (
        "Surprise KNNWithMeans",
        lambda: surprise.KNNWithMeans(sim_options={"name": "pearson"}, verbose=False),
    ),
}


def by_xdcf(name, train, test):
    return getattr(xdcf, name)(threads=1).fit(train).predict(test, unknown="ignore")


def by_surprise(name, train, test):
    data = surprise.Dataset.load_from_df(train, surprise.Reader(rating_scale=(1, 5)))
    model = PAIRS[name][1]().fit(data.build_full_trainset())
    return [model.predict(user, item).est for user, item in zip(test.user, test.item, strict=True)]


@pytest.mark.table("Classical baselines: read, fit and predict, on one thread")
@pytest.mark.parametrize("library", ["xdcf", "surprise"])
@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("data", TASKS)
def test_baseline(timed, note, data, name, library):
    train, test = map(pooled, task(data))
    work, label = (by_xdcf, f"xdcf {name}") if library == "xdcf" else (by_surprise, PAIRS[name][0])
    rounds = 1 if label == PAIRS["PCC"][0] else 3
    predicted = timed(
        lambda: work(name, train, test), task=f"{data}, {name}", library=label, rounds=rounds
    )
    note(rmse=rmse(predicted, test.rating))
