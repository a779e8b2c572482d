"""Deletions, the token for lists, and a store that fails."""

import pickle
import random
import shutil
import signal
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import schemathesis
import sqlalchemy
from hypothesis import HealthCheck, given, settings
from starlette.testclient import TestClient

import xdcf
from tests import postgres
from tests.contract.shop import shop_model
from tests.live.shop import END, Client, bought_by, model
from tests.serving.running import eventually, items_of, running
from tests.serving.test_openapi import CHECKS
from xdcf.live import database
from xdcf.live.results import Results
from xdcf.live.store import Store
from xdcf.serving import live
from xdcf.serving.app import build_app
from xdcf.serving.middleware import Access, shared_counts
from xdcf.serving.snapshots import Watcher

EVENT = {"user": "0", "item": "5"}


def test_a_deletion_holds_at_once_in_every_answer(file, store):
    one, other = Client(file, store), Client(file, store)
    buyer = one.get("/v1/audience?item=0").json()["items"][0]["user"]
    earlier = {"id": 1, "user": buyer, "item": 5}
    one.tell(earlier, {"user": "0", "item": 5}, {"user": buyer, "visitor": "1", "event": "login"})
    one.tell({"visitor": "1", "item": 6}, {"user": f"{buyer}.0", "item": 6})
    assert one.delete(f"/v1/users/{buyer}").json() == {"events": 3, "in_model": True}
    assert one.tell(earlier, {"user": buyer, "item": 5, "timestamp": END})["accepted"] == 0
    for user in (buyer, "1"):
        assert (other.history(user), other.listed(user)) == ([], other.listed("nobody"))
    rows = [{"user": f"{buyer}.0", "item": 3}]
    as_new = items_of(other.post("/v1/recommend", json={"history": [{"user": "x", "item": 3}]}))
    assert {*items_of(other.post("/v1/recommend", json={"history": rows}))[:3]} <= {*as_new}
    audience = other.get("/v1/audience?item=0&k=300").json()["items"]
    assert len(audience) > 200
    assert not {buyer, "1"} & {entry["user"] for entry in audience}
    other.tell({"user": buyer, "item": 7})
    assert (one.history(buyer), one.history("0")) == (["7"], [*bought_by("0"), "5"])


def test_a_deleted_user_s_ratings_are_predicted_as_a_stranger_s(tmp_path):
    shop_model("MF").save(tmp_path / "m.xdcf")
    client = Client(tmp_path / "m.xdcf", tmp_path / "events.db")

    def predicted(user):
        return client.get(f"/v1/predict?user={user}&item=3").json()["predictions"][0]["prediction"]

    before = predicted(0)
    client.delete("/v1/users/0")
    assert before != predicted(0) == predicted("nobody")


def test_no_byte_of_a_deleted_user_stays_in_the_file(client, tmp_path):
    user = "ann/secret@shop.example"
    for turn in range(3):
        events = [{"id": f"{user}{turn}-{x}", "user": [user, "bob"][x % 2]} for x in range(400)]
        client.tell(*(x | {"item": 1, "visitor": f"secret-{x['user'][0]}"} for x in events))
    with closing(sqlite3.connect(tmp_path / "events.db")) as backup:
        next(reading := backup.execute("select * from xdcf_events"))
        assert client.delete(f"/v1/users/{user}").json() == {"events": 600, "in_model": False}
        reading.close()
    eventually(lambda: all(b"secret" not in x.read_bytes() for x in tmp_path.glob("events.db*")))
    assert len(client.history("bob")) == 600


def test_the_token_for_lists_can_do_nothing_else(file, tmp_path):
    tokens = {"token": "all", "list_token": "few", "rule_columns": ["price"], "columns": ["title"]}
    client = Client(file, tmp_path / "events.db", {"Authorization": "Bearer few"}, **tokens)
    allowed = ["recommend?user=0&basket=1", "recommend?history=1&reasons=true", "similar?item=1"]
    allowed += [
        "rerank?user=0&item=1",
        "bought-together?item=1",
        'recommend?user=0&where={"price":3}',
    ]
    assert {client.get(f"/v1/{each}").status_code for each in allowed} == {200}
    telling = ["placement=again", "reasons=true", "exclude_seen=false", "k=101", 'pin={"1":1}']
    telling += ["k=100&deny=1", "k=100&history=1", 'where={"title":"club1 thing"}']
    paths = [f"/v1/recommend?user=0&{each}" for each in telling] + ["/metrics", "/v1/items?q=1"]
    paths += ["/v1/history?user=0", "/v1/audience?item=1", "/v1/predict?user=0&item=1"]
    responses = [*map(client.get, paths), client.delete("/v1/users/0")]
    for body in [
        {"history": [EVENT], "reasons": True},
        {"basket": {"user": [0], "item": [1]}, "exclude_seen": True},
        {"users": 0, "allow": [1]},
    ]:
        responses.append(client.post("/v1/recommend", json=body))
    responses.append(client.post("/v1/rerank", json={"items": [EVENT], "placement": "again"}))
    responses.append(client.post("/v1/events", json={"events": [EVENT]}))
    responses.append(client.put("/v1/items", json={"items": [{"item": 1, "price": 1}]}))
    assert {response.status_code for response in responses} == {403}
    assert client.health() == {"status": "ok"}
    client.headers["Authorization"] = "Bearer all"
    assert client.history("0") == bought_by("0")
    with pytest.raises(xdcf.SettingError, match="needs another one"):
        Client(file, None, list_token="few")


def test_while_the_store_is_down_lists_go_on_and_deletions_hold(file, store):
    client = Client(file, store)
    client.tell(EVENT)
    client.delete("/v1/users/1")
    postgres.execute(store, "alter table xdcf_store rename to away")
    for response in (
        client.post("/v1/events", json={"events": [EVENT]}),
        client.delete("/v1/users/2"),
    ):
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    assert client.listed("0") == model().recommend("0").item.tolist()
    assert client.history("1") == []
    health = client.health()
    assert (health["status"], "xdcf_store" in health["store"]["error"]) == ("degraded", True)
    assert "xdcf_store_failing 1.0" in client.get("/metrics").text
    postgres.execute(store, "alter table away rename to xdcf_store")
    eventually(lambda: client.health()["status"] == "ok")
    assert client.history("0") == [*bought_by("0"), "5"]


def test_a_worker_that_starts_in_an_outage_has_the_deletions_and_products(file, client, tmp_path):
    first = client.listed("0")[0]
    client.put("/v1/items", json={"items": [{"item": first, "in_stock": False}]})
    client.delete("/v1/users/1")
    parent = live.Live.of(store := Store.open(tmp_path / "events.db"), None)
    parent.start(lambda _: None)
    postgres.execute(tmp_path / "events.db", "alter table xdcf_store rename to away")
    snapshot, counts = Watcher(file, None, (), store=store).snapshot, shared_counts(1)
    app = build_app(lambda: snapshot, Access(), counts, 0, pickle.loads(pickle.dumps(parent)))
    worker = TestClient(app, "http://localhost")
    assert first not in items_of(worker.get("/v1/recommend?user=0"))
    assert items_of(worker.get("/v1/history?user=1")) == []


def test_a_store_that_hangs_holds_up_one_list_for_a_moment(client, monkeypatch):
    release, recent = threading.Event(), Store.recent
    monkeypatch.setattr(live, "READ_SECONDS", 0.05)
    monkeypatch.setattr(Store, "recent", lambda *given: release.wait(60) and recent(*given))
    assert len(client.listed("0")) == 10
    monkeypatch.setattr(live, "READ_SECONDS", 60)
    assert client.health()["store"]["error"] == "The store does not answer."
    release.set()
    eventually(lambda: client.health()["status"] == "ok")


def test_a_full_store_takes_nothing_until_it_has_room(file, tmp_path):
    most = [30]

    def limit(connection, *_):
        if isinstance(connection, sqlite3.Connection):
            connection.execute(f"pragma max_page_count = {most[0]}")

    sqlalchemy.event.listen(sqlalchemy.Pool, "checkout", limit)
    try:
        client = Client(file, tmp_path / "events.db")
        client.tell(EVENT)
        response = client.post("/v1/events", json={"events": [EVENT] * 5000})
        assert (response.status_code, "full" in response.text) == (503, True)
        assert (client.health()["status"], len(client.history("0"))) == ("degraded", 9)
        most[0] = 10_000
        eventually(lambda: client.health()["status"] == "ok")
    finally:
        sqlalchemy.event.remove(sqlalchemy.Pool, "checkout", limit)


def test_a_removed_file_acknowledges_nothing(client, tmp_path):
    client.tell(EVENT)
    (tmp_path / "events.db").unlink()
    assert client.post("/v1/events", json={"events": [EVENT]}).status_code == 503


def test_lost_connections_are_made_again(file):
    with postgres.empty_schema() as url:
        (client := Client(file, url)).tell(EVENT)
        ours = f"from pg_stat_activity where application_name = '{url.rpartition('=')[2]}'"
        postgres.execute(postgres.url(), f"select pg_terminate_backend(pid, 5000) {ours}")
        eventually(lambda: len(client.history("0")) == 9)
        assert client.tell(EVENT)["accepted"] == 1


def test_what_is_no_store_is_refused_and_left_alone(file, store, tmp_path):
    Store.open(store, create=True)
    postgres.execute(store, f"update xdcf_store set version = {database.VERSION + 1}")
    postgres.execute(tmp_path / "shop.db", "create table orders (id)")
    before = [x.read_bytes() for x in (file, tmp_path / "shop.db")]
    for place, cause in [
        (store, "Upgrade xdcf"),
        (file, "not a database"),
        (tmp_path / "shop.db", "holds other tables"),
        (f"postgresql://ann:secret@/shop?host={tmp_path}", "cannot be used"),
    ]:
        with pytest.raises(xdcf.StoreError, match=cause) as refusal:
            Store.open(place, create=True)
        assert "secret" not in str(refusal.value)
    assert [x.read_bytes() for x in (file, tmp_path / "shop.db")] == before


def test_a_store_of_version_1_opens_whole(file, tmp_path):
    """The kept file must never be rewritten."""
    kept = Path(__file__).parents[1] / "safety/kept/store-1.db"
    store = shutil.copy(kept, tmp_path / "events.db")
    client = Client(file, store, columns=["price"], trial="best-sellers=0.5")
    assert (client.history("ann"), client.history("0")) == (["5", "11"], [])
    assert client.tell({"id": "first", "visitor": "cookie", "item": 5})["accepted"] == 0
    assert client.get("/v1/items?q=119").json()["items"] == [{"item": "119", "price": 9.5}]
    assert sum(Results.of(Store.open(store)).users) == 2


def test_made_up_writes_are_answered_as_described(file, tmp_path):
    app = Client(file, tmp_path / "events.db", hosts=["*"]).app
    writes = schemathesis.openapi.from_asgi("/openapi.json", app)
    writes = writes.include(operation_id=["add_events", "put_items", "delete_user"])

    @given(writes.as_strategy())
    @settings(suppress_health_check=list(HealthCheck), max_examples=30)
    def check(case):
        case.call_and_validate(checks=CHECKS)

    check()


def test_two_workers_lose_nothing_to_a_kill(file, tmp_path):
    store, sent = tmp_path / "events.db", []
    options = "--workers=2", "--store", store, "--trial=best-sellers=0.5"
    with running(file, *options, log=tmp_path / "log") as service:
        for killed in (service.workers(2)[0], None):
            for _ in range(10):
                sent.append(item := str(random.randrange(120)))
                service.client.post("/v1/events", json={"events": [{"user": "a", "item": item}]})
                assert items_of(service.client.get("/v1/history?user=a&k=99"))[::-1] == sent
            if killed:
                psutil.Process(killed).send_signal(signal.SIGKILL)
        assert service.client.get("/v1/recommend?user=a").json()["arm"] is not None
    assert sum(Results.of(Store.open(store)).users) == 1
