import threading

import pytest

from tests import postgres
from tests.cli.conftest import run, shop_folder  # noqa: F401
from tests.live import shop
from xdcf.serving import live, snapshots


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    """They end with the test, and not only once its applications have been collected."""
    ended, threads = threading.Event(), []

    def poll(method):
        while not ended.wait(0.02):
            method()

    def polling(thread, method):
        if thread is None:
            threads.append(thread := threading.Thread(target=poll, args=[method]))
            thread.start()
        return thread

    monkeypatch.setattr(snapshots, "POLL_SECONDS", 0.02)
    for module in (snapshots, live):
        monkeypatch.setattr(module, "polling", polling)
    yield
    ended.set()
    for thread in threads:
        thread.join()


@pytest.fixture
def file(tmp_path):
    shop.model().save(tmp_path / "live.xdcf")
    return tmp_path / "live.xdcf"


@pytest.fixture(params=["SQLite", "PostgreSQL"])
def store(request, tmp_path):
    with postgres.empty_store(request.param, tmp_path) as place:
        yield place


@pytest.fixture
def client(file, tmp_path):
    """On SQLite alone, for what does not depend on the database."""
    return shop.Client(file, tmp_path / "events.db", rule_columns=["price"])
