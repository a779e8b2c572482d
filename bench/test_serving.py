"""Everything after the fit: lists, predictions, metrics and start-up."""

import functools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import xdcf
from bench.peers import Cornac, Implicit, Surprise
from bench.tasks import data, task

pytestmark = pytest.mark.table("Serving")


def everything(name):
    return data(name).drop(columns="fold")


@functools.cache
def ours(name):
    model = xdcf.BayesCF().fit(everything(name))
    model.recommend(everything(name).user[:1])
    return model


@functools.cache
def implicit(name):
    return Implicit(64, 3, 50).fit(everything(name))


@pytest.mark.parametrize("library", ["xdcf", "implicit"])
@pytest.mark.parametrize("name", ["ml-1m", "book-crossing"])
def test_all_users(name, library, timed):
    if library == "xdcf":
        work = ours(name).recommend
    else:
        peer = implicit(name)
        work = functools.partial(peer.model.recommend, np.arange(peer.matrix.shape[0]), peer.matrix)
    rounds = 7 if name == "ml-1m" else 1
    timed(work, task=f"top 10 for all users, {name}", library=library, rounds=rounds)


@pytest.mark.parametrize("library", ["xdcf", "implicit"])
@pytest.mark.parametrize("known", [True, False])
def test_one_user(known, library, timed):
    frame = everything("book-crossing")
    users = frame.user.drop_duplicates().sample(100, random_state=0).tolist()
    if library == "xdcf":
        model = ours("book-crossing")
        histories = [frame[frame.user == user].assign(user="new") for user in users]
        calls = [functools.partial(model.recommend, [user]) for user in users]
        if not known:
            calls = [
                functools.partial(model.recommend, ["new"], history=rows) for rows in histories
            ]
    else:
        peer = implicit("book-crossing")
        calls = [
            functools.partial(
                peer.model.recommend, code, peer.matrix[code], recalculate_user=not known
            )
            for code in peer.seen.users.get_indexer(users)
        ]
    name = "100 calls of top 10 for one user" + ("" if known else " from a history")
    timed(lambda: [call() for call in calls], task=f"{name}, book-crossing", library=library)


@pytest.mark.parametrize("library", ["xdcf", "Surprise"])
def test_predict(library, timed):
    frame = everything("ml-1m")
    rng = np.random.default_rng(0)
    pairs = pd.DataFrame(
        {key: frame[key].sample(10**6, random_state=rng).array for key in ("user", "item")}
    )
    if library == "xdcf":
        model = ours("ml-1m")
    else:
        model, pairs = Surprise(), pairs.assign(rating=0.0)
        model.fit(model.prepare(frame))
    rounds = 5 if library == "xdcf" else 1
    timed(
        lambda: model.predict(pairs), task="predict a million pairs", library=library, rounds=rounds
    )


@pytest.mark.parametrize("library", ["xdcf", "Cornac"])
def test_ranking_metrics(library, timed):
    train, test = task("ml-1m")
    if library == "xdcf":
        model = xdcf.BayesCF().fit(train)
        work = functools.partial(xdcf.evaluate, model, test)
        work()
    else:
        peer = Cornac(0.05, 20)
        cornac, known = peer.cornac, peer.prepare(train)
        rows = list(test[["user", "item", "rating"]].itertuples(index=False))
        maps = {"global_uid_map": known.uid_map, "global_iid_map": known.iid_map}
        held = cornac.data.Dataset.build(rows, exclude_unknowns=True, **maps)
        kinds = (
            cornac.metrics.Recall,
            cornac.metrics.Precision,
            cornac.metrics.NDCG,
            cornac.metrics.HitRatio,
        )
        work = functools.partial(
            cornac.eval_methods.base_method.ranking_eval,
            peer.fit(known).model,
            [kind(k=10) for kind in kinds],
            known,
            held,
            rating_threshold=4,
        )
    timed(work, task="ranking metrics over all items, ml-1m", library=library, rounds=2)


@pytest.mark.parametrize("library", ["xdcf: import, open, recommend", "import pandas"])
def test_start(library, timed, tmp_path):
    ours("ml-1m").save(tmp_path / "model.xdcf")
    code = "import xdcf; xdcf.load('model.xdcf').recommend(['1'])" if "xdcf" in library else library
    run = functools.partial(subprocess.run, [sys.executable, "-c", code], cwd=tmp_path, check=True)
    timed(run, task="a fresh process, ml-1m", library=library, rounds=9)
