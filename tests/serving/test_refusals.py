import socket

import pytest
from starlette.testclient import TestClient

import xdcf
from xdcf.cli import app
from xdcf.serving import answers, create_app, schemas, workers
from xdcf.serving import app as application

LIST = "/v1/recommend?user=1"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"basket": [1], "placement": "home"}, "leave out placement"),
        ({"basket": {"user": list(range(101)), "item": [1] * 101}}, "the limit is 100"),
        ({"users": []}, "at least 1"),
        ({"users": [1.5]}, "users.0: An ID should be text or a whole number"),
        ({"users": [1], "k": 0}, "k: "),
        ({"users": [1], "deny": [1] * 5000 + [1.5]}, "deny.ids.5000: An ID should be"),
        ([1], "valid dictionary"),
        ({"users": [1], "k": schemas.MAX_K + 1}, "1000"),
        ({"users": [1] * (schemas.MAX_LISTS + 1)}, "at most 100"),
        ({"history": [{"user": user, "item": 1} for user in range(101)]}, "the limit is 100"),
        ({"history": [1] * (schemas.MAX_ROWS + 1)}, "at most 10000"),
        ({"history": {"user": [1] * 10_001, "item": [1] * 10_001}}, "at most 10000"),
        ({"users": [1, 2], "k": 51, "explain": True}, "at most 100 reviews"),
        ({"users": [1], "domain": "films"}, "no domain 'films'"),
        ({"users": [1], "history": [{"item": 1, "rating": 9}]}, "off the model's scale"),
        ({"users": [1], "limit": 3}, "limit: "),
        ({"users": [1], "columns": ["series"]}, "'series' is not served"),
        ({"users": [1], "max_per": {"series": 1}}, "'series' is not served"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_is_told_the_cause(client, body, cause):
    response = client.post("/v1/recommend", json=body)
    assert response.status_code == 422
    assert cause in response.json()["detail"]


def test_urls_and_the_other_routes_are_held_to_the_same(client):
    for url in ("rerank?user=1", "audience", "similar?item=", "predict?user=&item=1"):
        assert client.get(f"/v1/{url}").status_code == 422
    for extra in (
        "k=1001",
        "columns=series",
        "domian=music",
        "k=1&k=2",
        "by=rating",
        "&columns=title" * 201,
    ):
        assert client.get(f"{LIST}&{extra}").status_code == 422
        assert client.get(f"/v1/similar?item=1&{extra}").status_code == 422
    for url in (f"{LIST}&user=2", "/v1/history?user=1&deny=2", "/v1/predict?user=1&item=1&item=2"):
        assert client.get(url).status_code == 422
    assert "series" not in client.get("/v1/history?user=1").text


def test_too_much_work_is_refused_before_any_queue(client, monkeypatch):
    monkeypatch.setattr(application, "MAX_QUEUED", 0)
    monkeypatch.setattr(schemas, "MAX_AUDIENCE_PAIRS", 10)
    page = {"users": list(range(100)), "items": [1] * 1001}
    assert "100,100 entries" in client.post("/v1/rerank", json=page).text
    assert "pairs; the limit is 10." in client.get("/v1/audience?item=1").text


@pytest.mark.parametrize(
    "content",
    [
        b"{",
        b"\xff",
        b"[" * 50_000,
        b'{"\\ud800": 1}',
        b'{"users": "\\ud800"}',
        b'{"users": 1, "like": NaN}',
        b'{"users": 1, "max_per": {"\\ud800": 1}}',
        b'{"users": 1, "history": [{"item": "\\ud800"}]}',
    ],
    ids=lambda content: repr(content[:20]),
)
def test_a_body_that_is_not_fit_json_is_refused(client, content):
    headers = {"Content-Type": "application/json"}
    assert client.post("/v1/recommend", content=content, headers=headers).status_code in (400, 422)


def test_a_body_must_say_that_it_is_json(client):
    assert "Content-Type" in client.post("/v1/recommend", content=b'{"users": [1]}').text


def test_a_large_body_is_refused_whether_or_not_it_states_its_size(client):
    half = b" " * (schemas.MAX_BODY_BYTES // 2 + 1)
    for content in (half + half, iter([half, half])):
        assert client.post("/v1/recommend", content=content).status_code == 413


def test_no_value_is_opened_as_a_path(client, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("user,item,rating\n1,3,5\n")
    for route, body, names in [
        ("recommend", {"users": [1]}, ["history", "basket", "allow", "deny"]),
        ("rerank", {}, ["items"]),
        ("similar", {"items": [1]}, ["allow", "deny"]),
        ("predict", {"pairs": [{"user": 1, "item": 1}]}, ["pairs", "history"]),
    ]:
        for name in names:
            for value in (str(path), {"item": str(path)}, [[str(path)]]):
                assert client.post(f"/v1/{route}", json=body | {name: value}).status_code == 422
    assert client.post("/v1/predict", json={"pairs": [str(path)]}).status_code == 422
    visit = client.post("/v1/recommend", json={"history": [str(path)]}).json()
    assert visit["unknown"] == {"history item": [str(path)]}


def test_a_fault_of_the_service_is_logged_without_its_message(client, monkeypatch, caplog):
    monkeypatch.setattr(answers, "recommend", lambda _, request: {}[request.users[0]])
    assert client.get("/v1/recommend?user=ann-smith").status_code == 500
    assert "KeyError" in caplog.text
    assert "ann-smith" not in caplog.text


def test_only_loopbacks_names_and_those_allowed_pass_as_the_host(client, connect, shop_file):
    for host in ("localhost:8000", "127.0.0.1", "[::1]:8000"):
        assert client.get(LIST, headers={"Host": host}).status_code == 200
    for host in ("shop.example", "localhost.shop.example", "127.0.0.1.shop.example:8000", ""):
        for url in (LIST, "/", "/health", "/metrics"):
            assert client.get(url, headers={"Host": host}).status_code == 400
    named = connect(shop_file, hosts=["shop.example"])
    assert named.get(LIST, headers={"Host": "shop.example:443"}).status_code == 200
    assert named.get(LIST, headers={"Host": "other.example"}).status_code == 400


def test_probes_may_come_by_address_and_requests_for_data_may_not(connect, shop_file):
    named = connect(shop_file, hosts=["shop.example"])
    for host in ("192.0.2.7", "192.0.2.7:8000", "[2001:db8::7]:8000"):
        for url in ("/", "/health", "/metrics"):
            assert named.get(url, headers={"Host": host}).status_code == 200
        for url in (LIST, "/v1/history?user=1"):
            assert named.get(url, headers={"Host": host}).status_code == 400
    assert named.get("/health", headers={"Host": "192.0.2.7.other.example"}).status_code == 400
    guarded, probe = connect(shop_file, hosts=["shop.example"], token="key"), {"Host": "192.0.2.7"}
    assert guarded.get("/health", headers=probe).json() == {"status": "ok"}
    assert guarded.get("/metrics", headers=probe).status_code == 401


def test_an_application_on_a_public_address_needs_a_token(shop_file):
    client = TestClient(create_app(shop_file), "http://192.0.2.1")  # which opens no socket
    assert client.get(LIST, headers={"Host": "localhost"}).status_code == 401


def test_a_token_guards_all_but_the_page_and_the_status(connect, shop_file):
    client = connect(shop_file, token="key")
    for given in ("", "Bearer", "Bearer ke", "Bearer keys", "Basic key", b"Bearer k\xe9y"):
        for url in (LIST, "/v1/history?user=1", "/metrics", "/openapi.json"):
            assert client.get(url, headers={"Authorization": given}).status_code == 401
    assert client.get("/").status_code == 200
    assert client.get("/health").json() == {"status": "ok"}
    assert client.get(LIST, headers={"Authorization": "bearer key"}).status_code == 200


def test_other_sites_pages_get_access_only_by_name(client, connect, shop_file):
    def leave(client, origin):
        asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        responses = client.options(LIST, headers=asking), client.get(LIST, headers=asking)
        return {response.headers.get("Access-Control-Allow-Origin") for response in responses}

    assert leave(client, "https://shop.example") == {None}
    named = connect(shop_file, origins=["https://shop.example"], token="key")
    assert leave(named, "https://shop.example") == {"https://shop.example"}
    assert leave(named, "https://other.example") == {None}


@pytest.mark.parametrize(
    "options", [{"token": ""}, {"hosts": ["a.example:80"]}, {"origins": ["a.example"]}], ids=str
)
def test_a_setting_that_could_never_match_is_refused(shop_file, options):
    with pytest.raises(xdcf.SettingError):
        create_app(shop_file, **options)


def serve(*arguments):
    app(["serve", *map(str, arguments)], standalone_mode=False)


@pytest.fixture
def started(monkeypatch):
    """The access with which the command would serve. Whatever the address, nothing is bound."""
    accesses = []
    monkeypatch.delenv("XDCF_TOKEN", raising=False)
    monkeypatch.setattr(workers, "run", lambda _, __, access, *___: accesses.append(access))
    with socket.socket() as unbound:
        monkeypatch.setattr(workers, "listen", lambda *_: unbound)
        yield accesses


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_the_command_refuses_any_other_address_without_a_token(shop_file, started, host):
    with pytest.raises(xdcf.SettingError, match="XDCF_TOKEN"):
        serve(shop_file, "--host", host)
    assert started == []


def test_the_token_comes_from_the_environment_or_a_file(shop_file, started, tmp_path, monkeypatch):
    monkeypatch.setenv("XDCF_TOKEN", "first")
    serve(shop_file, "--host", "192.0.2.1")
    (tmp_path / "token").write_text("second\n")
    serve(
        shop_file,
        "--host",
        "192.0.2.1",
        "--token-file",
        tmp_path / "token",
        "--allow-host",
        "shop.example",
    )
    serve(shop_file)
    assert [(access.token, access.hosts) for access in started] == [
        ("first", ("*",)),
        ("second", ("shop.example",)),
        ("first", ("127.0.0.1",)),
    ]
    (tmp_path / "token").write_text("\n")
    with pytest.raises(xdcf.SettingError, match="not empty"):
        serve(shop_file, "--host", "192.0.2.1", "--token-file", tmp_path / "token")
