"""What the service takes, and how it counts in the next list."""

import asyncio
import time

import httpx2
import pandas as pd
import pytest

import xdcf
from tests.contract.shop import shop_model
from tests.live.shop import END, ORDERS, Client, bought_by, club_of, model
from tests.serving.running import items_of
from xdcf.live import store as stores
from xdcf.serving import create_app


def python_list(user, **options):
    return model().recommend(user, unknown="ignore", **options).item.tolist()


def test_an_event_counts_at_once_on_another_machine_and_a_retry_counts_once(file, store):
    one, other = Client(file, store), Client(file, store)
    assert other.get("/v1/recommend?user=new").json()["fallback"]
    events = [{"id": x, "user": "new", "item": x} for x in (4, 10, 16)]
    assert one.tell(*events, events[0]) == {"accepted": 3, "skipped": 1, "notes": []}
    answer = other.get("/v1/recommend?user=new").json()
    assert (answer["fallback"], answer["unknown"]) == (False, {})
    assert other.listed("new") == python_list("new", history=["4", "10", "16"], placement="visit")
    assert other.tell(*events, {"id": "x", "user": "new", "item": 22})["accepted"] == 1
    assert one.history("new") == ["4", "10", "16", "22"]
    assert other.listed("7") == python_list("7")


def test_only_a_user_who_has_just_been_active_is_in_a_visit(client):
    rows = pd.DataFrame({"user": ["1", "2"], "item": "5", "timestamp": time.time() - 3600})
    rows.loc[1, "timestamp"] += 3500
    client.tell(*rows.to_dict("records"), {"user": "1", "item": "9", "event": "impression"})
    visit, home = (python_list("2", history=rows, placement=x) for x in ("visit", "home"))
    assert client.listed("2") == visit != home == client.listed("2", placement="home")
    both = items_of(client.post("/v1/recommend", json={"users": ["1", "2"]}))
    assert both == python_list("1", history=rows) + visit


def test_a_click_steers_the_list_and_is_no_purchase(client):
    client.tell(*({"user": "new", "item": x, "event": "Click"} for x in (3, 9, 15)))
    assert club_of(client.listed("new")) == 3
    assert {*ORDERS.item} - {*client.listed("new", k=200)} == {"3", "9", "15"}
    assert client.listed("new", placement="again") == []
    client.tell(
        {"user": "new", "item": 21, "event": "Order Completed"}, {"user": "new", "item": 27}
    )
    assert sorted(client.listed("new", placement="again")) == ["21", "27"]
    client.tell({"user": "new", "item": 21, "event": "refund"})
    assert client.listed("new", placement="again") == ["27"]


def test_a_request_s_own_history_and_cart_follow_the_stored_events(client):
    client.tell({"user": "0", "item": 5})
    asked = client.get("/v1/history?user=0&history=11&k=100")
    assert items_of(asked)[::-1] == [*bought_by("0"), "5", "11"]
    cart = client.listed("0", basket="11", exclude_seen=True, k=200)
    assert {*cart} == {*ORDERS.item} - {*bought_by("0"), "5", "11"}


def test_a_visitor_s_events_join_the_account_at_login(file, store):
    client = Client(file, store)
    client.tell({"visitor": "cookie", "item": 5}, {"visitor": "cookie", "item": 11})
    assert club_of(client.listed("cookie")) == 5
    login = {"id": "a", "event": "login", "user": "0", "visitor": "cookie"}
    client.tell(login, {"visitor": "cookie", "item": 2})  # the next person at that computer
    client.tell(login)
    assert (client.history("0"), client.history("cookie")) == ([*bought_by("0"), "5", "11"], ["2"])
    client.tell({"user": "ann", "fallback_user": "cookie", "item": 8})
    assert (client.history("ann"), client.history("cookie")) == (["2", "8"], [])


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"item": 1}, "events.1: The user is missing"),
        ({"user": "a", "event": "login"}, "events.1: The item is missing"),
        ({"user": "a", "item": 1, "colour": "red"}, "events.1.colour: Extra inputs"),
        ({"user": "a\0", "item": 1}, "events.1.user: An ID should be"),
        ({"user": "a", "item": "x" * 501}, "events.1.item: An ID should be"),
        ({"user": True, "item": 1}, "events.1.user: An ID should be"),
        ({"user": "a", "item": 1, "timestamp": "soon"}, "events.1.timestamp: Input should be"),
        ({"user": "a", "item": 1, "timestamp": 20250131}, "events.1.timestamp: A time should"),
        ({"user": "a", "item": 1, "timestamp": "2999-01-01"}, "events.1.timestamp: A time should"),
        ({"user": "a", "item": 1, "price": -1}, "events.1.price: Input should be greater"),
        ({"user": "a", "item": 1, "quantity": "nan"}, "events.1.quantity: Input should be"),
        ({"id": "first", "user": "a", "item": 2}, "events.1.id: Event 0 has it too"),
    ],
)
def test_a_bad_event_is_named_and_nothing_of_its_batch_is_taken(client, event, cause):
    batch = [{"id": "first", "user": "a", "item": 1}, event]
    response = client.post("/v1/events", json={"events": batch})
    assert (response.status_code, response.json()["detail"][: len(cause)]) == (422, cause)
    assert client.tell(batch[0])["accepted"] == 1


def test_a_batch_that_fails_midway_leaves_nothing(file, store, monkeypatch):
    client, event = Client(file, store), {"id": 1, "user": "a", "visitor": "v", "item": 1}
    with monkeypatch.context() as patch:
        patch.setattr(
            stores.Store, "_join", lambda _, connection, *__: connection.exec_driver_sql("?")
        )
        assert client.post("/v1/events", json={"events": [event]}).status_code == 503
    assert (client.history("a"), client.tell(event)["accepted"]) == ([], 1)


def test_times_in_any_usual_form_order_a_history_and_void_orders_are_skipped(client):
    times = ["2024-03-01 09:00:00 +0200", 1709280000_000, "2024-03-01 08:30:00", 1709283600.5]
    events = [{"user": "a", "item": f"{x}.0", "timestamp": at} for x, at in enumerate(times)]
    void = {"user": "a", "item": 9, "status": "Cancelled"}
    answer = client.tell(*events[::-1], void, {"order": 7, "item": "unheard-of"})
    assert (answer["accepted"], client.history("a")) == (5, ["0", "1", "2", "3"])
    assert "1 item, such as 'unheard-of'" in answer["notes"][0]


def test_an_event_that_the_model_had_from_a_file_counts_once(client):
    first = bought_by("0")[0]
    twin = {"user": "0", "item": first, "timestamp": END - 86_400}
    client.tell(twin, twin | {"item": "5"}, {"user": "0", "item": first})
    assert sorted(client.history("0")) == sorted([*bought_by("0"), "5", first])


def test_ratings_and_domains_are_checked_and_shape_predictions(tmp_path):
    (rated := shop_model("BayesCF")).save(tmp_path / "m.xdcf")
    client = Client(tmp_path / "m.xdcf", tmp_path / "events.db")
    for event, cause in [
        ({"item": 2, "rating": 9}, "events.0.rating: It is off the model's scale, 1 to 5"),
        ({"item": 2, "rating": 3.5}, "events.0.rating: It is off the model's scale"),
        ({"item": 2, "domain": "toys"}, "events.0.domain: It should be one of 'books', 'music'"),
        ({"item": "new"}, "events.0.domain: It should be one of"),
    ]:
        response = client.post("/v1/events", json={"events": [event | {"user": "a"}]})
        assert cause in response.json()["detail"]
    rows = [{"user": "a", "item": item, "rating": 1} for item in range(6)]
    client.tell(*rows)
    [found] = client.get("/v1/predict?user=a&item=9").json()["predictions"]
    assert found["prediction"] == pytest.approx(rated.predict([("a", 9)], history=rows).item())


def test_one_id_in_two_markets_is_two_people(tmp_path):
    markets = {
        "north": ORDERS[:1200],
        "south": ORDERS[:1200].assign(item=ORDERS.item[1200:].values),
    }
    xdcf.Popular().fit(xdcf.combine(markets, shared="items")).save(tmp_path / "m.xdcf")
    client = Client(tmp_path / "m.xdcf", tmp_path / "events.db")
    assert client.post("/v1/events", json={"events": [{"user": 0, "item": 5}]}).status_code == 422
    client.tell({"user": "0", "item": "5", "domain": "south"})
    totals = [client.get(f"/v1/history?user=0&domain={x}").json()["total"] for x in markets]
    assert totals == [8, 9]
    stock = [{"item": "5", "in_stock": True}, {"item": "5", "domain": "south", "in_stock": False}]
    for changes, expected in [(stock, [True, False]), (stock[:1], [True, True])]:
        assert client.put("/v1/items", json={"items": changes}).is_success
        assert ["5" in client.listed("new", domain=x, k=200) for x in markets] == expected


def test_requests_that_share_a_read_get_what_each_would_alone(file, store, monkeypatch):
    client, users = Client(file, store), ["0", "1", "2", "new", "busy", "nobody", "nul\0"]
    client.tell(*({"user": x, "item": 7 + at, "event": "view"} for at, x in enumerate(users[1:4])))
    client.tell(*({"user": "busy", "item": x % 120} for x in range(stores.MOST_RECENT + 5)))
    client.delete("/v1/users/2")

    async def together():
        transport = httpx2.ASGITransport(client.app)
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as many:
            asked = (many.get("/v1/recommend", params={"user": x}) for x in users)
            return [*map(items_of, await asyncio.gather(*asked))]

    assert asyncio.run(together()) == [*map(client.listed, users)]
    assert client.history("busy")[0] == "5"


def test_products_take_effect_at_once_and_keep_their_other_values(file, store):
    one, other = Client(file, store), Client(file, store, columns=["title", "price"])
    first, second = one.listed("0", k=2)
    new = [{"item": first, "in_stock": False}, {"item": second, "price": 0.5}, {"item": "new"}]
    assert one.put("/v1/items", json={"items": new}).json()["accepted"] == 3
    assert one.put("/v1/items", json={"items": [{"item": second, "title": "=1"}]}).is_success
    for client in (other, Client(file, store, columns=["title", "price"])):
        [entry] = client.get("/v1/recommend?user=0&k=1").json()["items"]
        assert (entry["item"], entry["title"], entry["price"]) == (second, "=1", 0.5)
    bad = [{"item": first, "in_stock": True}, {"item": second, "price": "ask us"}]
    assert one.put("/v1/items", json={"items": bad}).json()["detail"].startswith("items.1.price")
    assert first not in other.listed("0")


def test_without_a_store_nothing_is_taken_or_written(file):
    client = Client(file, None)
    responses = client.post("/v1/events", json={"events": []}), client.delete("/v1/users/0")
    assert [x.status_code for x in responses] == [405, 405]
    assert [*file.parent.iterdir()] == [file]
    assert "/v1/events" not in create_app(file).openapi()["paths"]
