"""The same rules through the command and HTTP. Spark's and the cluster's are with their tests."""

import io
import json
import shlex

import pandas as pd
import pytest

from tests.cli.conftest import run, shop_folder  # noqa: F401
from tests.rules.shop import SIZED, VARIANTS, model
from tests.serving.conftest import connect  # noqa: F401
from tests.serving.running import eventually, items_of

RULES = {
    "where": {"price": {"max": 80}, "tags": {"not": "adult"}, "brand": ["Brand 1", "Brand 2"]},
    "boost": ["margin", {"brand": {"Brand 2": 1.5}}],
    "pin": {"8": 4},
    "diversity": 0.3,
    "available_only": False,
}
COLUMNS = {"columns": ["title", "brand"], "rule_columns": ["margin", "price", "tags"]}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    model().save(path := tmp_path_factory.mktemp("rules") / "m.xdcf")
    return path


def expected():
    page, given = {"offset": 2, **RULES}, list(range(30))
    return {
        "recommend": ({"users": 0, "offset": 2}, model().recommend(0, **page).item),
        "rerank": ({"users": 0, "items": given}, model().rerank(0, given, **RULES).item),
        "similar": ({"items": 0, "offset": 2}, model().similar_items(0, **page).similar_item),
        "bought-together": (
            {"items": 0, "offset": 2},
            model().bought_together(0, **page).similar_item,
        ),
    }


def test_http_lists_are_python_s(path, connect):  # noqa: F811
    client = connect(path, **COLUMNS)
    in_url = {
        name: x if isinstance(x, float | bool) else json.dumps(x) for name, x in RULES.items()
    }
    for route, (asked, items) in expected().items():
        answer = client.post(f"/v1/{route}", json=asked | RULES)
        assert items_of(answer) == items.tolist()
        assert "margin" not in answer.text
        parameters = {name.removesuffix("s"): x for name, x in asked.items()} | in_url
        assert items_of(client.get(f"/v1/{route}", params=parameters)) == items.tolist()
    answer = client.post("/v1/recommend", json={"pin": {"x": 1}, "allow": [1, "y"]}).json()
    assert answer["unknown"] == {"pinned item": ["x"], "allowed item": ["y"]}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"columns": ["margin"]}, "'margin' is not served"),
        ({"where": {"status": "active"}}, "'status' is not served"),
        ({"boost": [{"status": {"active": 2}}]}, "'status' is not served"),
        ({"where": {"margin": "high"}}, "'margin' holds numbers"),
        ({"where": {"price": {"max": None}}}, "where.price: A condition"),
        ({"where": {"price": {"max": 10**400}}}, None),
        ({"where": {"brand": list(range(1001))}}, "up to 1,000"),
        ({"boost": {"brand": {"a": "2"}}}, "A boost should be"),
        ({"pin": {"1": 0}}, "pin.1"),
        ({"offset": 1001}, "offset"),
    ],
)
def test_http_refuses_a_wrong_rule(path, connect, body, cause):  # noqa: F811
    answer = connect(path, **COLUMNS).post("/v1/recommend", json=body)
    assert answer.status_code == (422 if cause else 200)
    assert not cause or cause in answer.json()["detail"]


def test_the_service_follows_a_catalogue(path, connect, tmp_path):  # noqa: F811
    first, second, third = model().recommend(0, 3).item
    (stock := tmp_path / "stock.csv").write_text(f"sku,in_stock,cost\n{first},no,2\n")
    (deny := tmp_path / "deny.txt").write_text("1499\n")
    client = connect(path, catalogue=stock, deny=deny, columns=["cost"])

    def top(options=""):
        return items_of(client.get(f"/v1/recommend?user=0&k=2{options}"))

    assert (top(), top("&available_only=false")) == ([second, third], [first, second])
    assert len(client.get(f"/v1/audience?item={first}").json()["items"]) == 10
    stock.write_text(f"sku,in_stock,cost\n{second},no,2\n")
    eventually(lambda: top() == [first, third])
    for text, cause in [
        ("sku,in_stock\n1,no\n", "no column 'cost'"),
        ("sku,cost\nx,1\n", "none of"),
    ]:
        stock.write_text(text)
        eventually(lambda cause=cause: cause in str(client.get("/health").json()["catalogue"]))
        assert top() == [first, third]


def test_the_command_s_lists_are_python_s(path, run):  # noqa: F811
    rules = [f"--where {shlex.quote(json.dumps({name: x}))}" for name, x in RULES["where"].items()]
    rules += ["--boost margin", """--boost 'brand={"Brand 2": 1.5}'""", "--pin 8=4"]
    rules = " ".join([*rules, "--diversity 0.3 --no-available-only"])
    for command, (asked, items) in expected().items():
        whose = "-u 0" if "users" in asked else "-i 0"
        more = "--offset 2" if "offset" in asked else " ".join(f"-i {x}" for x in asked["items"])
        found = pd.read_csv(io.StringIO(run(f"{command} {path} {whose} {more} {rules}").out))
        assert found.iloc[:, 1].tolist() == items.tolist()
    assert "cannot read 'price<=3'" in run(f"recommend {path} --where price<=3", 1).err


def test_the_command_takes_variants_and_stock(run):  # noqa: F811
    SIZED.to_csv("orders.csv", index=False)
    VARIANTS.to_csv("products.csv", index=False)
    VARIANTS[["item"]].assign(available=VARIANTS["size"] == "S").to_csv("stock.csv", index=False)
    run("fit orders.csv --item-features products.csv --product handle -m Popular")
    found = run("recommend orders.xdcf -u 0 -k 999 --catalogue stock.csv --where title=kind1")
    assert "240 items cannot be sold" in found.err
    assert sorted(pd.read_csv(io.StringIO(found.out)).item.str[-1]) == ["S"] * 20
