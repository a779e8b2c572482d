import datetime
import decimal
import json
import uuid

import pandas as pd
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

import xdcf
from tests.cli.shop import NO_USERS
from tests.contract.shop import CATALOGUE, ORDERS, shop_model
from tests.serving.running import items_of
from xdcf.serving import create_app

SERVED = {"columns": ["title", "brand"], "unknown": "ignore"}
RATED = [{"user": "zoe", "item": 3, "rating": 5}, {"user": "zoe", "item": 6, "rating": 1.0}]


@pytest.fixture
def model():
    return shop_model("BayesCF")


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


@pytest.mark.parametrize(
    "arguments",
    [
        {"users": 1},
        {"users": [1, 2, 999], "k": 3, "domain": "music", "reasons": True},
        {"users": [1], "domain": ["books", "music"], "exclude_seen": False, "like": 5},
        {"users": [1], "by": "rating", "columns": "brand"},
        {"users": [1], "max_per": {"brand": 1, "domain": 4}, "columns": []},
        {"users": [1], "allow": [4, 7, 10, 11], "deny": ["7"]},
        {"users": [1, 2], "deny": [{"user": 2, "item": 5}], "allow": {"item": [4, 5, 8]}},
        {"history": [3, 6, "gone"], "reasons": True},
        {"users": [1], "history": [3, 6]},
        {"history": RATED},
        {"history": [row | {"order": "A7"} for row in RATED], "placement": "next"},
        {"history": []},
        {"users": 1, "placement": "again"},
        {"basket": [3, 6], "reasons": True},
        {"basket": [{"user": 1, "item": 3}, {"user": "zoe", "item": 4}]},
        {"history": {"user": ["zoe", "max"], "item": [3, 4], "timestamp": ["2024-01-05"] * 2}},
    ],
    ids=str,
)
def test_a_list_equals_pythons(client, model, arguments):
    answer = client.post("/v1/recommend", json=arguments).json()
    assert answer["items"] == records(model.recommend(**SERVED | arguments)) != []


def test_a_url_takes_the_usual_arguments(client, model):
    answer = client.get("/v1/recommend?user=1&k=3&domain=music&reasons=true&deny=1&deny=7").json()
    expected = model.recommend("1", 3, domain="music", reasons=True, deny=[1, 7], **SERVED)
    assert answer["items"] == records(expected)
    visit = client.get("/v1/recommend?user=&k=&domain=&history=3&history=6")
    assert items_of(visit) == model.recommend(history=[3, 6]).item.tolist()
    cart = client.get("/v1/recommend?user=1&basket=3&basket=6")
    assert items_of(cart) == model.recommend(1, basket=[3, 6]).item.tolist()


def test_an_empty_request_is_a_strangers(client, model):
    for answer in (client.get("/v1/recommend"), client.post("/v1/recommend", json={})):
        assert answer.json()["items"] == records(model.recommend(history=[], **SERVED))
    assert items_of(client.get("/v1/history")) == []


def test_the_other_placements_equal_pythons_under_the_deny_list(
    shop_file, model, connect, tmp_path
):
    page = [3, 4, 5, 6]
    denied, *rest = model.rerank(None, page, history=[]).item
    (tmp_path / "deny.txt").write_text(f"{denied}\n")
    client = connect(shop_file, deny=tmp_path / "deny.txt", columns=SERVED["columns"])

    def ask(route, **body):
        return client.post(f"/v1/{route}", json=body).json()["items"]

    url = "/v1/rerank?item=999&item=3&item=4&item=5&item=6"
    assert list(map(int, items_of(client.get(url)))) == [*rest, denied, 999]
    table = {"user": [1, 1, 1, 2], "item": [999, *rest]}
    assert ask("rerank", items=table) == records(model.rerank(None, table, **SERVED))
    expected = model.bought_together(rest, deny=[denied]).similar_item.tolist()
    assert [row["item"] for row in ask("bought-together", items=rest)] == expected != []
    assert ask("audience", items=[denied, *rest], k=3) == records(model.audience(rest, 3)) != []
    assert 'path="/v1/bought-together",status="200"} 1.0' in client.get("/metrics").text


def test_rows_without_a_user_are_those_of_the_one_asked_about(client, model):
    body = {"users": "zoe", "history": [{"item": 3, "rating": 5}, {"item": 6, "rating": 1}]}
    answer = client.post("/v1/recommend", json=body).json()
    assert answer["items"] == records(model.recommend(history=RATED, **SERVED))


def test_an_unknown_user_gets_the_fallback_list_and_is_told(client, model):
    answer = client.get("/v1/recommend?user=nobody").json()
    assert answer["items"] == records(model.recommend("nobody", **SERVED))
    assert (answer["fallback"], answer["unknown"]) == (True, {"user": ["nobody"]})
    known = client.get("/v1/recommend?user=1").json()
    assert (known["fallback"], known["unknown"]) == (False, {})
    assert client.post("/v1/recommend", json={"users": [1, 999]}).json()["fallback_users"] == [999]
    visit = client.get("/v1/recommend?history=gone").json()
    assert (visit["fallback"], visit["unknown"]) == (True, {"history item": ["gone"]})
    strict = client.post("/v1/recommend", json={"users": [999], "unknown": "raise"})
    assert (strict.status_code, "'999'" in strict.text) == (422, True)


def test_a_filter_that_matches_nothing_is_noted(client):
    answer = client.post("/v1/recommend", json={"users": [1], "allow": ["sku"]}).json()
    assert answer["items"] == []
    assert "none of the 1 item in allow=" in answer["notes"][0]


def test_similar_items_equal_pythons(client, model):
    arguments = {"items": [3, 4, 999], "k": 4, "deny": [6], "max_per": {"brand": 1}}
    expected = model.similar_items(**arguments, **SERVED)
    answer = client.post("/v1/similar", json=arguments).json()
    names = {"item": "similar_to", "similar_item": "item"}
    assert answer["items"] == records(expected.rename(columns=names))
    assert answer["unknown"] == {"item": [999]}
    one = model.similar_items(3, 5, domain="books").similar_item.tolist()
    assert items_of(client.get("/v1/similar?item=3&k=5&domain=books")) == one


def test_predictions_equal_pythons(client, model):
    pairs = [{"user": user, "item": "9"} for user in ("1", "zoe", "nobody")]
    for options in ({}, {"kind": "median"}, {"history": RATED}):
        answer = client.post("/v1/predict", json={"pairs": pairs} | options).json()
        expected = model.predict(pairs, **options, unknown="ignore")
        assert answer["predictions"] == records(pd.DataFrame(pairs).assign(prediction=expected))
    assert answer["unknown"] == {"user": ["nobody"]}
    (one,) = client.get("/v1/predict?user=1&item=9").json()["predictions"]
    assert one["prediction"] == model.predict(pairs[:1])[0]


def test_a_history_is_the_users_events_and_then_the_requests_latest_first(client):
    own = ORDERS[ORDERS.user == 1].sort_values("timestamp", ascending=False)
    answer = client.get("/v1/history?user=1&history=60&history=gone&k=4").json()
    assert [row["item"] for row in answer["items"]] == [60, *own.item[:3]]
    assert [row["rating"] for row in answer["items"]] == [None, *own.rating[:3]]
    assert answer["items"][0]["title"] == CATALOGUE.title[60]
    assert (answer["total"], answer["unknown"]) == (len(own) + 1, {"history item": ["gone"]})
    assert items_of(client.get("/v1/history?history=3&history=6")) == [6, 3]
    assert items_of(client.get("/v1/history?user=nobody")) == []


def test_a_history_names_its_domain_where_ids_appear_in_several(tmp_path, connect):
    model = xdcf.Popular().fit(xdcf.read(ORDERS.assign(item=ORDERS.item // 2), shared="users"))
    model.save(tmp_path / "m.xdcf")
    client, asked = connect(tmp_path / "m.xdcf"), "history=3&history_domain=music"
    assert "several domains" in client.get("/v1/recommend?history=3").text
    visit = {"user": ["visitor"], "item": [3], "domain": ["music"]}
    answer = client.get(f"/v1/recommend?{asked}&k=99").json()
    assert answer["items"] == records(model.recommend(history=visit, k=99))
    assert client.get(f"/v1/history?{asked}").json()["items"] == [{"item": 3, "domain": "music"}]


def test_any_id_and_any_column_becomes_json(tmp_path, connect):
    ids = [uuid.UUID(int=number) for number in range(63)]
    catalogue = CATALOGUE.assign(
        item=ids,
        price=[float("nan")] + [2.5] * 62,
        cost=decimal.Decimal("1.10"),
        added=datetime.date(2024, 1, 5),
        tags=[["a", "b"]] * 63,
    )
    orders = ORDERS.assign(item=[ids[item] for item in ORDERS.item]).drop(columns="rating")
    xdcf.Popular().fit(orders, item_features=catalogue).save(tmp_path / "m.xdcf")
    client = connect(tmp_path / "m.xdcf", columns=["price", "cost", "added", "tags"])
    body = {"users": "nobody", "allow": [str(ids[0])]}
    (entry,) = client.post("/v1/recommend", json=body).json()["items"]
    assert (entry["item"], entry["price"], entry["tags"]) == (str(ids[0]), None, ["a", "b"])
    assert (float(entry["cost"]), entry["added"][:10]) == (1.1, "2024-01-05")
    refusal = client.get(f"/v1/predict?user=1&item={ids[0]}")
    assert (refusal.status_code, "without ratings" in refusal.text) == (422, True)


def test_integers_that_javascript_would_round_are_text_and_work_when_sent_back(tmp_path, connect):
    first = 2**53 - 30  # so the items from 30 on, and such users, are too large
    orders = ORDERS.assign(user=ORDERS.user + first, item=ORDERS.item + first)
    catalogue = CATALOGUE.assign(item=CATALOGUE.item + first, code=-(2**60) - 1)
    model = xdcf.Biases().fit(orders, item_features=catalogue)
    model.save(tmp_path / "m.xdcf")
    client = connect(tmp_path / "m.xdcf", columns=["code"])

    def ask(route, **body):
        response = client.post(f"/v1/{route}", json=body) if body else client.get(f"/v1/{route}")
        assert response.status_code == 200, response.text
        return json.loads(response.text, parse_int=lambda digits: int(float(digits)))

    def sent(ids):
        return [int(each) if each < 2**53 else str(each) for each in ids]

    users = [first + 29, first + 30, first + 999]
    answer = ask("recommend", users=sent(users), reasons=True)
    expected = model.recommend(users, reasons=True, unknown="ignore")
    for name in ("user", "item", "because"):
        values = [entry[name] for entry in answer["items"] if entry[name] is not None]
        assert values == sent(expected[name].dropna())
    assert {entry["code"] for entry in answer["items"]} == {str(-(2**60) - 1)}
    assert answer["fallback_users"] == answer["unknown"]["user"] == sent(users[2:])

    pairs = [{"user": entry["user"], "item": entry["item"]} for entry in answer["items"]]
    ratings = [{"prediction": entry["rating"]} for entry in answer["items"]]
    assert ask("predict", pairs=pairs)["predictions"] == list(map(dict.__or__, pairs, ratings))
    items = [entry["item"] for entry in answer["items"][:10]]
    assert [x["similar_to"] for x in ask("similar", items=items, k=1)["items"]] == items
    seen = orders[orders.user == users[1]].sort_values("timestamp", ascending=False).item
    assert [x["item"] for x in ask(f"history?user={users[1]}&k=99")["items"]] == sent(seen)


def test_it_can_be_mounted(shop_file, model):
    site = Starlette(routes=[Mount("/lists", create_app(shop_file, token="key"))])
    client, url = TestClient(site, "http://localhost"), "/lists/v1/recommend?user=1"
    assert client.get(url).status_code == 401
    assert client.get("/lists/").status_code == 200
    client.headers["Authorization"] = "Bearer key"
    assert items_of(client.get(url)) == model.recommend(1).item.tolist()
    description = client.get("/lists/openapi.json").json()
    assert (description["servers"], description["security"]) == (
        [{"url": "/lists"}],
        [{"token": []}],
    )


def test_a_model_that_holds_no_users_answers_every_route(tmp_path, connect):
    model, deny = xdcf.load(NO_USERS), tmp_path / "sold_out.txt"
    first, denied, *rest = model.recommend("ann", 4, unknown="ignore").item.tolist()
    deny.write_text(f"{denied}\n")
    client = connect(NO_USERS, deny=deny)
    assert client.get("/health").json()["status"] == "ok"
    assert {client.get(url).status_code for url in ("/", "/metrics", "/openapi.json")} == {200}

    stranger = client.get("/v1/recommend?user=ann&k=3")
    assert (items_of(stranger), stranger.json()["fallback"]) == ([first, *rest], True)
    for body in ({"history": [first]}, {"history": [{"user": "zoe", "item": first}]}):
        answer = client.post("/v1/recommend", json=body | {"reasons": True}).json()
        expected = model.recommend(**body, reasons=True, deny=[denied])
        assert (answer["items"], answer["fallback"]) == (records(expected), False)
    expected = model.similar_items(first, deny=[denied]).similar_item.tolist()
    assert items_of(client.get(f"/v1/similar?item={first}")) == expected
    assert items_of(client.get("/v1/history?user=ann")) == []
    assert items_of(client.get(f"/v1/history?user=ann&history={first}")) == [first]
    refusal = client.get(f"/v1/predict?user=ann&item={first}")
    assert (refusal.status_code, "predicts no ratings" in refusal.text) == (422, True)
