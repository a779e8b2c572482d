"""Everything after the fit: lists, predictions, metrics and start-up."""

import functools
import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import xdcf
from bench.peers import Cornac, Implicit, Surprise
from bench.tasks import data, task

pytestmark = pytest.mark.table("Serving")


def everything(name):
    frame = data(name).drop(columns=["fold", "cold", "domain", "test"], errors="ignore")
    return frame.drop_duplicates(["user", "item"])


@functools.cache
def ours(name, model="BayesCF"):
    return getattr(xdcf, model)().fit(everything(name)).fit_ranker()


@functools.cache
def implicit(name):
    """At 128 factors, the size of its best results. More rounds would not change its speed."""
    return Implicit(128, 3, 50, iterations=2).fit(everything(name).assign(rating=1))


def some_users(name, count):
    users = everything(name).user.drop_duplicates()
    return users.sample(min(count, len(users)), random_state=0).tolist()


LIBRARIES = ["xdcf Ranker", "xdcf BayesCF", "implicit"]
SIZES = ["ml-1m", "ciao", "book-crossing"]  # 3,700, 105,000 and 186,000 items
MIDDLING = ["events/food-kitchen-next", "events/gowalla"]  # 28,000 and 41,000 items, and no ratings


@pytest.mark.parametrize(
    ("name", "library"), [*product(SIZES, LIBRARIES), *product(MIDDLING, LIBRARIES[::2])]
)
def test_many_users(name, library, timed):
    users = some_users(name, 10_000)
    if library == "implicit":
        peer = implicit(name)
        codes = peer.seen.users.get_indexer(users)
        work = functools.partial(peer.model.recommend, codes, peer.matrix[codes])
    else:
        work = functools.partial(ours(name, library[5:]).recommend, users)
    rounds = 1 if (name, library) == ("book-crossing", "implicit") else 3
    timed(work, task=f"top 10 for {len(users):,} users, {name}", library=library, rounds=rounds)


@pytest.mark.parametrize("library", [f"{x}, to arrays" for x in LIBRARIES[:2]] + LIBRARIES)
@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("name", SIZES)
def test_one_user(name, known, library, timed):
    frame, users = everything(name), some_users(name, 100)
    if library == "implicit":
        peer = implicit(name)
        ask = functools.partial(peer.model.recommend, recalculate_user=not known)
        asked = [(code, peer.matrix[code]) for code in peer.seen.users.get_indexer(users)]
    else:
        model, asked = ours(name, library[5:].partition(",")[0]), [(user, None) for user in users]
        if not known:
            theirs = frame[frame.user.isin(users)].groupby("user")
            asked = [("new", rows.assign(user="new")) for _, rows in theirs]

        def ask(user, history):
            if library.endswith("arrays"):
                return model.lists(model.query(user, history=history))
            return model.recommend(user, history=history)

    task = "100 calls for one user" + ("" if known else " from a history") + f", {name}"
    # With more threads, implicit's BLAS and OpenMP fight over one user's history.
    with threadpool_limits(None if known else 1):
        timed(
            lambda: [ask(*x) for x in asked], task=task, library=library, rounds=20 if known else 3
        )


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
