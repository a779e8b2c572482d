"""`xdcf serve --store`, with two workers, on SQLite and on PostgreSQL. All traffic is loopback."""

import functools
import http.client
import itertools
import json
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest

import xdcf
from bench.events import catalogue, task
from bench.load import SECONDS, at_rate, wrk
from bench.tasks import data
from tests import postgres
from tests.serving.running import eventually, running

WORKERS = 2
LIVE_EVENTS = 5  # that each user has


@pytest.fixture(params=["SQLite", "PostgreSQL"])
def store(request, tmp_path, note):
    note(store=request.param)
    with postgres.empty_store(request.param, tmp_path) as place:
        yield place


@functools.cache
def model_of(name):
    if name == "book-crossing":
        return xdcf.Ranker().fit(data(name).drop(columns="fold"))
    return xdcf.Ranker().fit(task(name)[0], item_features=catalogue(name))


def shop(name, folder):
    """Its model's file, some of its users, and its items."""
    (model := model_of(name)).save(folder / "shop.xdcf")
    users, items = (x.names.to_pylist() for x in (model.index.users, model.index.items))
    return folder / "shop.xdcf", random.Random(0).sample(users, min(len(users), 5000)), items


def call(connection, method, path, body=None):
    text = None if body is None else json.dumps(body)
    connection.request(method, path, text, {"Content-Type": "application/json"})
    response = connection.getresponse()
    return response.status, json.load(response)


def write_for(port, seconds, size, users, items, rate=np.inf, clients=4):
    """Gives the events that were acknowledged in a second."""

    def write(number):
        connection, count = http.client.HTTPConnection("127.0.0.1", port), 0
        while (now := time.monotonic() - start) < seconds:
            time.sleep(max(count * clients / rate - now, 0))
            batch = [
                {"id": f"{start}-{number}-{count + at}", "user": random.choice(users)}
                | {"item": random.choice(items), "event": "view"}
                for at in range(size)
            ]
            status, answer = call(connection, "POST", "/v1/events", {"events": batch})
            assert (status, answer["accepted"]) == (200, size), answer
            count += size
        return count

    start = time.monotonic()
    with ThreadPoolExecutor(clients) as threads:
        return round(sum(threads.map(write, range(clients))) / (time.monotonic() - start))


@pytest.mark.table("Live: events a second")
def test_events(store, note, tmp_path):
    file, users, items = shop("retail-future", tmp_path)
    with running(file, "--workers", WORKERS, "--store", store, log=tmp_path / "log") as service:
        service.workers(WORKERS)
        for size in (1, 10, 100, 1000):
            rate = write_for(service.client.base_url.port, SECONDS / 2, size, users, items)
            note(**{f"in batches of {size}": rate})


@pytest.mark.table("Live: lists a second")
@pytest.mark.parametrize("name", ["retail-future", "book-crossing"])
def test_lists(name, store, note, tmp_path):
    file, users, items = shop(name, tmp_path)
    with (
        running(file, "--workers", WORKERS, log=tmp_path / "plain.log") as plain,
        running(file, "--workers", WORKERS, "--store", store, log=tmp_path / "log") as live,
    ):
        plain.workers(WORKERS), live.workers(WORKERS)
        for _ in range(LIVE_EVENTS):
            batch = [{"user": x, "item": random.choice(items), "event": "view"} for x in users]
            assert live.client.post("/v1/events", json={"events": batch}).status_code == 200
        rounds = [
            [wrk(x.url, users, seconds=3)["a second"] for x in (plain, live)] for _ in range(5)
        ]
        usual, rate = np.median(rounds, axis=0)
        few = [wrk(x.url, users, 4, seconds=3)["a second"] for x in (plain, live)]
        halves = [
            [at_rate(x.url, users, rate / 2)["99% ms"] for x in (plain, live)] for _ in range(3)
        ]
        with ThreadPoolExecutor(1) as thread:
            port = live.client.base_url.port
            thread.submit(write_for, port, SECONDS + 1, 100, users, items, 2000, 1)
            busy = at_rate(live.url, users, rate / 2)
    note(task=name, plain=round(usual), live=round(rate), share=f"{rate / usual:.2f}")
    note(
        **{
            "share, 4 connections": f"{few[1] / few[0]:.2f}",
        }
    )
    note(
        **dict(
            zip(
                ["half load: 99% ms, plain", "the same, live"],
                np.median(halves, axis=0),
                strict=True,
            )
        )
    )
    note(**{"and 2,000 events a second": busy["99% ms"]})


class Shopper:
    """Sends numbered events, again until they are acknowledged, and reads them back each time."""

    def __init__(self, name, port, items):
        self.name, self.port, self.items = name, port, items
        self.counts, self.wrong, self.retries = {}, 0, 0

    def until_done(self, *request):
        while True:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
            with suppress(OSError, http.client.HTTPException, ValueError):
                status, answer = call(connection, *request)
                if status == 200:
                    return answer
                assert status == 503, answer
            self.retries += 1
            time.sleep(0.02)

    def numbers(self, user):
        events = self.until_done("GET", f"/v1/history?user={user}&k=1000")["items"]
        return sorted(int(event["quantity"]) for event in events)

    def shop(self, done):
        for turn in itertools.count():
            user = f"{self.name}-{turn // 40}"
            if done.is_set():
                return
            numbers = range(first := self.counts.get(user, 0) + 1, first + 5)
            batch = [{"id": f"{user}-{x}", "user": user, "quantity": x} for x in numbers]
            batch = [event | {"item": random.choice(self.items)} for event in batch]
            self.until_done("POST", "/v1/events", {"events": batch})
            self.counts[user] = numbers[-1]
            self.wrong += self.numbers(user) != [*range(1, numbers[-1] + 1)]
            time.sleep(0.01)


@pytest.mark.slow
@pytest.mark.table("Live: 50 kills and 20 swaps, under load")
def test_kills_and_swaps(store, note, tmp_path):
    """Four kills in five hit a worker, and the fifth every process of the service."""
    file, _, items = shop("retail-future", tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    xdcf_command, done = [sys.executable, "-m", "xdcf"], threading.Event()
    serve = [
        *xdcf_command,
        "serve",
        file,
        "--store",
        store,
        f"--port={port}",
        f"--workers={WORKERS}",
    ]
    start = functools.partial(subprocess.Popen, serve, start_new_session=True)
    shoppers = [Shopper(f"shopper{number}", port, items) for number in range(4)]
    probe, server = Shopper("probe", port, items), start()

    def swap_20_times():
        for _ in range(20):
            update = [*xdcf_command, "update", file, "--store", store, "--allow-worse"]
            subprocess.run(update, check=True, capture_output=True)
            version = xdcf.storage.model_file.version_of(file)[0]
            eventually(lambda own=version: probe.until_done("GET", "/health")["version"] == own)

    with ThreadPoolExecutor(len(shoppers) + 1) as threads:
        try:
            probe.until_done("GET", "/health")
            shopping = [threads.submit(shopper.shop, done) for shopper in shoppers]
            swaps = threads.submit(swap_20_times)
            for kill in range(50):
                time.sleep(random.uniform(1, 3))
                worker = probe.until_done("GET", "/health")["worker"]
                if kill % 5 < 4:
                    psutil.Process(worker).kill()
                else:
                    os.killpg(server.pid, signal.SIGKILL)
                    server.wait()
                    server = start()
            swaps.result()
            done.set()
            [each.result() for each in shopping]
            counts = {user: n for shopper in shoppers for user, n in shopper.counts.items()}
            served = sum(probe.numbers(user) != [*range(1, n + 1)] for user, n in counts.items())
        finally:
            done.set()
            server.send_signal(signal.SIGINT)
            server.wait(60)

    subprocess.run([*xdcf_command, "update", file, "--store", store, "--allow-worse"], check=True)
    added = len(xdcf.load(file).histories) - len(model_of("retail-future").histories)
    [(stored,)] = postgres.execute(store, "select count(*) from xdcf_events")
    wrong, total = served + sum(shopper.wrong for shopper in shoppers), sum(counts.values())
    note(acknowledged=total, stored=stored, **{"in the model": added, "wrong histories": wrong})
    note(retries=sum(shopper.retries for shopper in shoppers))
    assert (stored, added, wrong) == (total, total, 0)
