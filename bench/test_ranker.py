"""How good Ranker's lists are, and what each part of it adds."""

import functools

import numpy as np
import pytest

import xdcf
from bench.events import NEW_ITEMS, TASKS, catalogue, ranker, score, task


@functools.cache
def fitted(name, with_catalogue=False):
    features = catalogue(name) if with_catalogue or name in NEW_ITEMS else None
    return ranker(name).fit(task(name)[0], item_features=features)


def candidate_recall(model, users):
    """The share of the top ten by scoring every item that the usual candidates hold."""
    scorer = model.ranking.scorers[0]
    log = model.event_log
    asked = xdcf.Query(users, histories=log.prepared, now=log.now)
    usual, exact = (scorer.top(asked, 10, 2, depth).items for depth in (0, len(model.index.items)))
    return (exact[:, :, None] == usual[:, None]).any(axis=2).mean()


@pytest.mark.table("NDCG of Ranker")
@pytest.mark.parametrize("name", TASKS + NEW_ITEMS)
def test_accuracy(name, note):
    model = fitted(name)
    users = np.random.default_rng(0).choice(len(model.index.users), 300).astype(np.int32)
    note(task=name, NDCG=score(model, name), candidates=str(model.ranking.scorers[0].blend.depth))
    note(**{"top ten held": f"{candidate_recall(model, users):.1%}"})


@pytest.mark.table("NDCG with a catalogue")
@pytest.mark.parametrize("name", ["retail-future", "journey-future", "food-kitchen-next"])
def test_catalogue(name, note):
    without, given = (score(fitted(name, each), name) for each in (False, True))
    note(task=name, without=without, **{"with": given}, gain=f"{given / without - 1:+.1%}")


@pytest.mark.slow
@pytest.mark.table("The change in NDCG when one signal is left out")
@pytest.mark.parametrize(
    "name",
    [
        "ml-1m-random",
        "gowalla",
        "ml-1m-next",
        "beauty-next",
        "tweets-future",
        "music-future",
        "retail-future",
        "food-kitchen-next",
    ],
)
def test_signals(name, note):
    whole, signals = score(fitted(name), name), fitted(name).ranking.signals
    note(task=name)
    for left_out in signals[1:]:
        model = ranker(name, signals=[each for each in signals if each != left_out])
        note(**{left_out: f"{score(model.fit(task(name)[0]), name) / whole - 1:+.1%}"})


@pytest.mark.table("Reasons")
@pytest.mark.parametrize(
    "name", ["ml-1m-random", "beauty-next", "tweets-future", "retail-future", "sport-cloth"]
)
def test_reasons(name, note):
    """Is an entry lowered more without the item that it names than without another at random?"""
    model, train, rng = fitted(name), task(name)[0], np.random.default_rng(0)
    counts = train.groupby("user").item.nunique()
    lists = model.recommend(rng.choice(counts.index[counts >= 3], 300, replace=False), reasons=True)
    named = lists.dropna(subset="because").groupby("user").sample(1, random_state=0)
    rows = train.merge(named[["user", "because"]])
    others = rows[rows.item != rows.because].groupby("user").sample(1, random_state=0)

    def score_without(items):
        history = rows[rows.item != rows.user.map(items)].drop(columns="because")
        history, allow = (x.assign(user="new " + x.user.astype(str)) for x in (history, named))
        found = model.recommend(allow.user, 1, history=history, allow=allow[["user", "item"]])
        return found.score.to_numpy()

    lower = score_without(named.set_index("user").because) < score_without(
        others.set_index("user").item
    )
    note(task=name, **{"name an item": f"{lists.because.notna().mean():.0%}"})
    note(**{"lowered more": f"{lower.mean():.0%}"})
