"""The best peer on each task of events, under the scorer of ``Ranker``'s own figures."""

from itertools import product

import pytest
from threadpoolctl import threadpool_limits

from bench.event_peers import Peer, als, best_sellers, ease, own_history, rp3beta, tf_idf
from bench.events import BUYING_AGAIN, NEW_ITEMS, score, task

BEST = {
    "ml-1m-random": (ease, {"ridge": 1000}),
    "gowalla": (als, {"alpha": 40, "ridge": 100}),
    "ml-1m-next": (als, {"alpha": 40, "ridge": 100, "events": 3}),
    "beauty-next": (ease, {"ridge": 300, "events": 1}),
    "retailrocket-next": (als, {"alpha": 160, "ridge": 300}),
    "tweets-future": (best_sellers, {"days": 3}),
    "music-future": (als, {"alpha": 10, "ridge": 10, "days": 1500}),
    "retail-future": (own_history, {"prior": 0.5, "days": 240}),
    "journey-future": (own_history, {"prior": 2, "days": 120}),
    "sport-cloth": (als, {"alpha": 160, "ridge": 100}),
    "sport-cloth-cold": (rp3beta, {"beta": 0, "top_k": 1000}),
    "food-kitchen-next": (als, {"alpha": 40, "ridge": 100, "events": 3}),
    "douban-new-users": (best_sellers, {}),
    "ml-1m-new-items": (tf_idf, {"sublinear": True, "least": 1}),
    "citeulike-new-items": (tf_idf, {"sublinear": True, "least": 2}),
}
EASE_ITEMS = 13_000  # it inverts a dense matrix


def grid(name):
    """Each peer that suits the task, with each of its settings."""
    train, fading, recent = task(name)[0], {}, {}
    if name.endswith("-next"):
        fading = {"events": [None, 1, 3, 10]}
    if name.endswith("-future"):
        fading, recent = {"days": [None, 60, 1500]}, {"days": [1, 3, 7, 30, 365]}
    peers = {
        als: {"alpha": [10, 40, 160], "ridge": [10, 100, 300], **fading},
        rp3beta: {"beta": [0, 0.3, 0.6], "top_k": [300, 1000], **fading},
        best_sellers: recent,
    }
    if train.item.nunique() <= EASE_ITEMS:
        peers[ease] = {"ridge": [100, 300, 1000], **fading}
    if name in BUYING_AGAIN:
        peers[own_history] = {"prior": [0.01, 0.5, 2], "days": [60, 120, 240]}
    if name in NEW_ITEMS:
        peers = {tf_idf: {"sublinear": [False, True], "least": [1, 2, 5]}}
    for fit, choices in peers.items():
        yield from ((fit, dict(zip(choices, x, strict=True))) for x in product(*choices.values()))


@pytest.mark.table("NDCG of the best peer")
@pytest.mark.parametrize("name", BEST)
def test_peers(name, note, request):
    best = {}
    for fit, settings in grid(name) if request.config.getoption("--slow") else [BEST[name]]:
        with threadpool_limits(1, "blas"):
            found = score(Peer(name, fit, **settings), name), str(settings)
        best[fit.__name__] = max(found, best.get(fit.__name__, found))
    peer = max(best, key=best.get)
    note(task=name, NDCG=best[peer][0], peer=peer, settings=best.pop(peer)[1])
    note(others=", ".join(f"{peer} {ndcg:.4f}" for peer, (ndcg, _) in best.items()))
