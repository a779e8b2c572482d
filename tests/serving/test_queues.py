"""No request keeps smaller ones waiting. Slow work is work that waits for the test's leave."""

import asyncio
import itertools
import threading
import time
from types import SimpleNamespace

import httpx2
import numpy as np
import pandas as pd
import pytest

import xdcf
from tests.contract.shop import shop_model
from tests.serving.running import items_of
from xdcf.ranking.rules import selection
from xdcf.serving import answers, create_app, schemas
from xdcf.serving import app as application
from xdcf.serving.snapshots import Watcher

LIST = "/v1/recommend?user=1"


@pytest.fixture
def visit(shop_file):
    async def run(scenario):
        transport = httpx2.ASGITransport(create_app(shop_file))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            await scenario(client)

    return lambda scenario: asyncio.run(run(scenario))


@pytest.fixture
def held(monkeypatch):
    """Lists for any but the user 1 are not made until ``release`` is set."""
    held, recommend = SimpleNamespace(release=threading.Event(), begun=[]), answers.recommend

    def hold(snapshot, request):
        if request.users != ["1"]:
            held.begun.append(request)
            assert held.release.wait(60)
        return recommend(snapshot, request)

    monkeypatch.setattr(answers, "recommend", hold)
    yield held
    held.release.set()


@pytest.mark.parametrize(
    "heavy",
    [
        {"users": 2, "k": 1000},
        {"users": list(range(100))},
        {"history": [{"user": user, "item": 3} for user in range(100)]},
        {"history": [3] * 1000},
        {"users": 2, "allow": {"item": [3] * 1000}},
    ],
    ids=lambda body: str(body)[:30],
)
def test_heavy_requests_fill_only_their_own_queue(visit, held, monkeypatch, heavy):
    monkeypatch.setattr(application, "MAX_QUEUED", 4)

    async def crowd(client):
        asked = [asyncio.create_task(client.post("/v1/recommend", json=heavy)) for _ in range(5)]
        refusal = await next(asyncio.as_completed(asked))
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
        for url in ("/health", LIST, "/v1/similar?item=1", "/v1/predict?user=1&item=1"):
            assert (await client.get(url)).status_code == 200
        assert (await client.post("/v1/recommend", json={"users": "1"})).status_code == 200
        held.release.set()
        await asyncio.gather(*asked)

    visit(crowd)


def test_a_long_wait_and_a_crowd_of_small_requests_get_503(visit, held, monkeypatch):
    clock = SimpleNamespace(**vars(time) | {"monotonic": lambda: 0})
    monkeypatch.setattr(application, "time", clock)
    monkeypatch.setattr(application, "MAX_QUEUED", 4)

    async def crowd(client):
        url = "/v1/recommend?user=2&k=1000"
        asked = [asyncio.create_task(client.get(url)) for _ in range(5)]
        await next(asyncio.as_completed(asked))
        while len(held.begun) < 2:
            await asyncio.sleep(0.001)
        clock.monotonic = lambda: application.MAX_WAIT_SECONDS + 1
        held.release.set()
        assert sorted(x.status_code for x in await asyncio.gather(*asked)) == [200] * 2 + [503] * 3
        small = await asyncio.gather(*(client.get(LIST) for _ in range(5)))
        assert sorted(each.status_code for each in small) == [200] * 4 + [503]

    visit(crowd)


def test_only_plain_lists_that_have_proved_quick_run_on_the_event_loop(visit, monkeypatch):
    now, cost, on_loop, recommend = [0.0], [0.001], [], answers.recommend
    clock = SimpleNamespace(**vars(time) | {"thread_time": lambda: now[0]})
    monkeypatch.setattr(application, "time", clock)
    monkeypatch.setattr(selection, "time", SimpleNamespace(thread_time=lambda: 0))

    def timed(*given):
        now[0] += cost[0]
        on_loop.append(threading.current_thread() is threading.main_thread())
        return recommend(*given)

    async def ask(client):
        for url in (LIST, LIST, f"{LIST}&k=500", LIST):
            await client.get(url)
        assert on_loop == [False, True, False, True]
        cost[0] = 0.1  # as after a swap to a slow model
        for _ in range(3):
            await client.get(LIST)
        assert on_loop[4:] == [True, False, False]

    monkeypatch.setattr(answers, "recommend", timed)
    visit(ask)


def test_a_request_that_outlasts_its_queues_time_moves_on_to_the_next(visit, monkeypatch):
    expected, tries = shop_model("BayesCF").recommend(1).item.tolist(), []
    recommend, clock = answers.recommend, SimpleNamespace(**vars(time))
    monkeypatch.setattr(answers, "recommend", lambda *given: tries.append(1) or recommend(*given))
    clock.thread_time = itertools.count().__next__  # a second for each step
    for module in (selection, application):
        monkeypatch.setattr(module, "time", clock)

    async def ask(client):
        assert items_of(await client.get(LIST)) == expected

    visit(ask)
    assert len(tries) == 3  # the queues allow 0.01, 0.4 and 4 seconds


def test_a_size_counts_the_stored_history_and_a_pass_over_all_items(tmp_path):
    items = np.arange(100_000)
    model = xdcf.Popular().fit(pd.DataFrame({"user": np.minimum(items, 1), "item": items}))
    model.save(tmp_path / "m.xdcf")
    snapshot = Watcher(tmp_path / "m.xdcf", None, ()).snapshot
    assert answers.size(snapshot, schemas.RecommendBody(users=0)) < 100
    assert answers.size(snapshot, schemas.RecommendBody(basket=[0, 1])) < 100
    for request in (
        schemas.RecommendBody(users=1),
        schemas.RecommendBody(users=0, by="rating"),
        schemas.RecommendBody(users=0, explain=True),
        schemas.SimilarBody(items=0),
        schemas.ItemsBody(items=0),
        schemas.RerankBody(users=[0] * 10, items=[0] * 100),
        schemas.RecommendBody(basket=[{"user": 1, "item": 0}]),
        schemas.PredictBody(pairs={"user": [0] * 1000, "item": [0] * 1000}),
    ):
        assert answers.size(snapshot, request) > 1000
