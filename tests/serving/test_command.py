"""The real thing: processes, sockets and signals."""

import os
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.shop import NO_USERS
from tests.contract.shop import shop_model
from tests.serving.running import eventually, items_of, running
from xdcf.serving.middleware import Access
from xdcf.serving.snapshots import Watcher
from xdcf.serving.workers import MAX_HEADER_BYTES, run, server_config

LIST = "/v1/recommend?user=1"


def total(service, name, **labels):
    families = text_string_to_metric_families(service.client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(x.value for x in samples if x.name == name and labels.items() <= x.labels.items())


def is_listening(service):
    try:
        socket.create_connection(("127.0.0.1", service.client.base_url.port)).close()
    except ConnectionError:
        return False
    return True


def endless_header_is_cut_off(service):
    with socket.create_connection(("127.0.0.1", service.client.base_url.port), 60) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nX: " + b"x" * MAX_HEADER_BYTES)
        return connection.recv(99).startswith(b"HTTP/1.1 4")


def test_two_workers_through_swaps_damage_a_kill_sigterm_and_ctrl_c(shop_file, tmp_path):
    folder, temporary = tmp_path / "served", tmp_path / "temporary"
    for each in (folder, temporary):
        each.mkdir()
    path = Path(shutil.copy(shop_file, folder))
    models = [shop_model("Popular"), shop_model("BayesCF")]
    lists = [model.recommend(1).item.tolist() for model in models]
    options = {"log": tmp_path / "log", "env": {"TMPDIR": str(temporary)}}
    with running(path, "--workers", 2, "--shutdown-delay", 600, **options) as service:
        client, workers = service.client, service.workers(2)

        for _ in range(20):
            assert client.get("/v1/recommend?user=ann-smith").json()["fallback"]
        body = {"users": 1, "by": "rating", "reasons": True}
        assert "by=" in client.post("/v1/recommend", json=body).text  # and not the command's --by
        client.get("/v1/users/ann-smith")
        assert endless_header_is_cut_off(service)
        assert total(service, "xdcf_requests_total", path="/v1/recommend", status="200") == 20
        assert total(service, "xdcf_request_seconds_count", path="/v1/recommend") == 21
        assert "ann-smith" not in client.get("/metrics").text

        answers, done = [], threading.Event()

        def ask_until_done():
            while not done.wait(0.005):
                answers.append(items_of(client.get(LIST)))

        with ThreadPoolExecutor() as threads:
            asking = threads.submit(ask_until_done)
            try:
                for turn in (0, 1, 0):
                    models[turn].save(path)
                    eventually(lambda turn=turn: asking.done() or answers[-9:] == [lists[turn]] * 9)
                path.write_bytes(b"not a model")
                eventually(lambda: client.get("/health").json()["status"] == "stale")
            finally:
                done.set()
            asking.result()
        assert all(answer in lists for answer in answers)

        for worker in workers:
            os.kill(worker, signal.SIGKILL)
        eventually(lambda: not any(map(psutil.pid_exists, workers)))
        assert items_of(client.get(LIST)) == lists[0]
        assert "not an xdcf model" in client.get("/health").json()["model"]["error"]
        assert total(service, "xdcf_fallback_lists_total") == 20

        # As systemd does, which signals every process.
        workers = service.workers(2)
        for process in (service.process.pid, *workers):
            os.kill(process, signal.SIGTERM)
        eventually(lambda: {client.get("/health").status_code for _ in range(20)} == {503})
        assert client.get("/health").json()["status"] == "stopping"
        answer = client.get(LIST)
        assert (items_of(answer), answer.headers["Connection"]) == (lists[0], "close")
        assert service.workers(2) == workers

        # The interim answer shows that a worker has begun this request.
        with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as begun:
            begun.sendall(
                b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
                b"Content-Type: application/json\r\nContent-Length: 12\r\n\r\n"
            )
            assert b"100 Continue" in begun.recv(99)
            service.process.send_signal(signal.SIGINT)
            eventually(lambda: not is_listening(service))
            begun.sendall(b'{"users": 1}')
            assert b"200 OK" in begun.recv(99)
        assert service.process.wait(60) == 0

    log = service.log.read_text()
    assert "Kept the earlier shop.xdcf" in log
    assert "ann-smith" not in log
    assert "Traceback" not in log
    assert (list(folder.iterdir()), list(temporary.iterdir())) == ([path], [])


def test_sigterm_ends_the_service_after_the_delay(shop_file, monkeypatch):
    """The parent's loop, with no workers and on a clock that only its sleep moves."""
    clock, handlers, watcher = [0.0], {}, Watcher(shop_file, None, ())

    def sleep(seconds):
        clock[0] += seconds
        if clock[0] > 1:  # again and again, which must neither hasten nor put off the end
            handlers[signal.SIGTERM]()

    fake = SimpleNamespace(monotonic=lambda: clock[0], sleep=sleep)
    monkeypatch.setattr("xdcf.serving.workers.time", fake)
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    with socket.socket() as unbound:
        run(watcher, unbound, Access(), 0, 5)
    assert 6 <= clock[0] < 6.5
    assert watcher.snapshot.is_stopping


def test_an_idle_connection_outlasts_a_load_balancers(monkeypatch):
    monkeypatch.setattr(uvicorn.Config, "configure_logging", Mock())  # of this process
    assert server_config(None).timeout_keep_alive > 600  # Google's, and AWS's is 60


def test_a_model_with_no_users_is_served_and_no_worker_outlives_a_killed_parent(tmp_path):
    options = {"log": tmp_path / "log", "env": {"XDCF_TOKEN": "key"}}
    with running(NO_USERS, "--workers", 1, **options) as service:
        assert service.client.get(LIST).status_code == 401
        assert items_of(service.client.get(LIST, headers={"Authorization": "Bearer key"}))
        service.process.kill()
        eventually(lambda: not is_listening(service))
