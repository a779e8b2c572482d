import pytest

import xdcf
from tests.contract.shop import CATALOGUE, ORDERS
from tests.serving.running import items_of
from xdcf.data.catalogue.values import title_column


def test_a_match_has_every_word_and_comes_with_the_served_columns(client):
    answer = client.get("/v1/items?q=3+HOSE&k=2").json()
    expected = CATALOGUE.drop(columns="series").loc[[3, 30]].to_dict("records")
    assert (answer["items"], answer["total"]) == (expected, 5)
    assert len(items_of(client.get("/v1/items?q=hose"))) == 10
    assert client.get("/health").json()["title"] == "title"
    assert 'path="/v1/items",status="200"} 2.0' in client.get("/metrics").text
    for query in ("", "q=", "q=a&k=0", "q=a&columns=series", "q=" + "a" * 201):
        assert client.get(f"/v1/items?{query}").status_code == 422


def test_only_ids_and_the_served_title_are_searched_as_plain_text(tmp_path, connect):
    titles = ["Crème (50%)", "A mug of 12", "Mug", None, "12 mugs", *["A very long title"] * 58]
    catalogue = CATALOGUE.assign(title=titles)
    xdcf.Popular().fit(ORDERS, item_features=catalogue).save(tmp_path / "m.xdcf")
    client = connect(tmp_path / "m.xdcf", columns=["brand", "title"])

    def found(words):
        return items_of(client.get("/v1/items", params={"q": words}))

    assert (found("mug"), found("12"), found("3")[0]) == ([2, 4, 1], [12, 4, 1], 3)
    assert found("(50% CRÈME") == [0]
    assert found("m.g") == found("m_g") == found("brand") == found("mug none") == []
    client = connect(tmp_path / "m.xdcf")
    assert (found("mug"), found("12")) == ([], [12])
    assert connect(tmp_path / "m.xdcf", token="key").get("/v1/items?q=12").status_code == 401


@pytest.mark.parametrize(
    ("names", "title"),
    [
        (["Option1 Name", "SEO Title", "Title"], "Title"),
        (["description", "brand_name", "product_name"], "product_name"),
        (["Option1 Name", "Description"], "Description"),
        (["brand_name", "price"], None),
    ],
)
def test_the_title_is_chosen_by_its_name(names, title):
    assert title_column(names) == title
