"""`xdcf serve` under load, on Book-Crossing's 186,000 items. All traffic stays on loopback."""

import http.client
import json
import os
import pickle
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import xdcf
from bench.events import catalogue, ranker, task
from bench.load import full_and_half, wrk
from bench.peers import Implicit
from bench.tasks import data
from bench.test_ranker_speed import write_events
from tests.serving.running import eventually, running

pytestmark = pytest.mark.table("HTTP")

WORKERS = 2


@pytest.fixture(scope="module")
def events():
    return data("book-crossing").drop(columns="fold")


@pytest.fixture(scope="module")
def users(events):
    return events.user.drop_duplicates().sample(5000, random_state=0).tolist()


@pytest.fixture(scope="module")
def model_file(events, tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "model.xdcf"
    xdcf.Ranker().fit(events).save(path)
    return path


def test_full_and_half_load(model_file, users, note, tmp_path):
    with running(model_file, "--workers", WORKERS, log=tmp_path / "log") as service:
        service.workers(WORKERS)
        note(service="xdcf serve", **full_and_half(service.url, users))


def test_plain_fastapi_around_implicit(events, users, note, tmp_path):
    peer = Implicit(128, 3, 50)
    peer.model.iterations = 1  # a list costs the same, whatever the factors are
    peer.fit(events)
    codes = {user: code for code, user in enumerate(peer.seen.users)}
    parts = peer.model, peer.matrix, codes, list(peer.seen.items)
    (tmp_path / "peer").write_bytes(pickle.dumps(parts))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "bench.plain_service:app", "--no-access-log"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", str(WORKERS)]
    settings = {"PEER_FILE": str(tmp_path / "peer"), "OPENBLAS_NUM_THREADS": "1"}
    with (tmp_path / "log").open("w") as log:
        server = subprocess.Popen(command, env=os.environ | settings, stderr=log)
    try:
        eventually(lambda: (tmp_path / "log").read_text().count("startup complete") == WORKERS)
        figures = [wrk(f"http://127.0.0.1:{port}/{way}", users) for way in ("threads", "loop")]
    finally:
        server.terminate()
        server.wait(60)
    best = max(figures, key=lambda each: each["a second"])
    note(service="FastAPI and implicit", **best)


class Client:
    """Asks without a pause, on a connection whose worker it knows."""

    def __init__(self, port):
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        self.answers, self.failed_on = [], []

    def get(self, url):
        self.connection.request("GET", url)
        response = self.connection.getresponse()
        assert response.status == 200
        return json.load(response)

    def ask_until(self, done, users):
        while not done.is_set():
            self.worker = self.get("/health")["worker"]
            try:
                while not done.is_set():
                    user = random.choice(users)
                    entries = self.get(f"/v1/recommend?user={user}")["items"]
                    self.answers.append((user, [(each["item"], each["score"]) for each in entries]))
            except ConnectionError:
                self.failed_on.append(self.worker)
            self.connection.close()


@pytest.mark.table("HTTP: 20 swaps and a killed worker, under load")
def test_swaps_and_a_kill(events, users, model_file, note, tmp_path):
    files, served = [model_file, tmp_path / "other.xdcf"], tmp_path / "served.xdcf"
    xdcf.load(model_file).fold_in(events[::7].assign(user=events.user + "b")).save(files[1])
    expected = []
    for file in files:
        lists = xdcf.load(file).recommend(users).groupby("user")
        expected.append({user: list(zip(x.item, x.score, strict=True)) for user, x in lists})

    def all_answer_from(version):
        latest = [answer for client in clients for answer in client.answers[-1:]]
        return sum(found == expected[version][user] for user, found in latest) == len(clients)

    os.link(files[0], served)
    with running(served, "--workers", WORKERS, log=tmp_path / "log") as service:
        workers, done = service.workers(WORKERS), threading.Event()
        clients = [Client(service.client.base_url.port) for _ in range(8)]
        with ThreadPoolExecutor(len(clients)) as threads:
            asking = [threads.submit(client.ask_until, done, users) for client in clients]
            try:
                eventually(lambda: all_answer_from(0))
                killed = clients[0].worker
                for swap in range(1, 21):
                    os.link(files[swap % 2], tmp_path / "next")
                    os.replace(tmp_path / "next", served)
                    if swap == 10:
                        os.kill(killed, signal.SIGKILL)
                    eventually(lambda version=swap % 2: all_answer_from(version))
            finally:
                done.set()
        for each in asking:
            each.result()
        assert service.workers(WORKERS) != workers
        memory = max(psutil.Process(x).memory_info().rss for x in service.workers(WORKERS))

    answers = [answer for client in clients for answer in client.answers]
    failures = [worker for client in clients for worker in client.failed_on]
    wrong = sum(all(found != lists[user] for lists in expected) for user, found in answers)
    note(answers=len(answers), wrong=wrong, failed=len(failures))
    note(**{"in the killed worker": failures.count(killed), "a worker's MB": memory >> 20})
    assert (wrong, set(failures)) == (0, {killed})


def held_by(processes):
    """Their proportional set sizes, but with shared models whole: untouched pages are in no set."""
    total, shared = 0, {}
    for process in processes:
        total += sum(x.pss for x in process.memory_maps() if "memfd:xdcf" not in x.path)
        for file in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):  # a connection that has just closed
                if "memfd:xdcf" in os.readlink(file):
                    shared[file.stat().st_ino] = file.stat().st_size
    return total + sum(shared.values())


def served_memory(path, workers, log):
    """The service's bytes after requests, and then after two swaps as well."""
    index, sizes = xdcf.load(path).index, []
    users, items = (x.ids().to_pylist()[:: len(x) // 100 + 1] for x in (index.users, index.items))
    urls = [f"/v1/recommend?user={x}&reasons=true" for x in users] * 4 + ["/v1/items?q=1"] * 20
    urls += [f"/v1/{way}?item={x}" for x in items for way in ("similar", "bought-together")]
    with running(path, "--workers", workers, log=log) as service:
        parent = psutil.Process(service.process.pid)
        service.workers(workers)
        for swaps in range(3):
            if swaps:
                os.utime(path)
                eventually(lambda swaps=swaps: log.read_text().count("Took the new") == swaps)
                time.sleep(5)
            with ThreadPoolExecutor(workers) as threads:
                statuses = [x.status_code for x in threads.map(service.client.get, urls)]
            assert statuses.count(200) > 0.9 * len(urls)
            sizes.append(held_by([parent, *parent.children()]))
    return sizes[0], sizes[-1]


ONE_COPY = """import ctypes, sys, psutil, pyarrow, xdcf
model = xdcf.load(sys.argv[1]).set_params(threads=1)
user, item = model.index.users.ids()[0].as_py(), model.index.items.ids()[0].as_py()
model.recommend([user]), model.similar_items([item]), model.bought_together([item])
pyarrow.default_memory_pool().release_unused(), ctypes.CDLL(None).malloc_trim(0)
print(psutil.Process().memory_info().rss)"""


def copies(path, tiny, log):
    """What four workers and their parent hold, in copies of the model, beyond a tiny one's cost."""
    files = path, tiny
    own, least = (int(subprocess.check_output([sys.executable, "-c", ONE_COPY, x])) for x in files)
    served, idle = (served_memory(x, 4, log) for x in files)
    first, swapped = (f"{(x - y) / (own - least):.2f}" for x, y in zip(served, idle, strict=True))
    return {"a copy's MB": (own - least) // 10**6, "copies": first, "after swaps": swapped}


@pytest.mark.slow
@pytest.mark.table("HTTP: the memory of four workers and their parent")
@pytest.mark.parametrize("name", ["journey-future", "100M events"])
def test_memory(name, note, tmp_path):
    path, tiny, train = tmp_path / "model.xdcf", tmp_path / "tiny.xdcf", task("journey-future")[0]
    xdcf.Ranker().fit(train[:2000]).save(tiny)
    if name == "journey-future":
        ranker(name).fit(train, item_features=catalogue(name)).save(path)
    else:
        write_events(tmp_path / "events.parquet", 10**8)
        xdcf.Ranker().fit(tmp_path / "events.parquet").save(path)
    note(model=name, **copies(path, tiny, tmp_path / "log"))
