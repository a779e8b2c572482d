"""Conditions on the catalogue, what cannot be sold, and new values without learning."""

import datetime
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xdcf
from tests.rules.shop import EVENTS, PRODUCTS, USERS, lists, model

ORDERS = pd.DataFrame({"user": [0, 0, 0, 1, 1, 1], "item": range(6)})
TAGS = PRODUCTS.tags.fillna("").str.split(", ").map(set)


def listable(values, name="x", saved=False, **options):
    """Those of six items that are listed, given one column of the catalogue."""
    table = pd.DataFrame({"item": range(6), name: values})
    table = io.BytesIO(table.to_csv(index=False).encode()) if saved else table
    fitted = xdcf.Popular().fit(ORDERS, item_features=table)
    return sorted(fitted.recommend(history=[], **options).item)


FLAGS = [True, False, None, True, False, True]
PRICES = [1.5, 19.99, None, 20, 20.01, 0]
DATES = ["2024-01-31 18:00", "2024-02-01 09:00", None, *["2023-05-06 00:00"] * 3]
LABELS = ["Sale, New", "new", None, "adult|sale", "renew", "sale/clearance, new"]


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    ("values", "condition", "passing"),
    [
        (FLAGS, True, [0, 3, 5]),
        (FLAGS, {"not": True}, [1, 2, 4]),
        (["Yes", "no", None, "YES", "No", "backorder"], False, [1, 4]),
        ([1, 0, None, 1, 0, 1], False, [1, 4]),
        (PRICES, {"max": 20}, [0, 1, 3, 5]),
        (PRICES, {"min": 1.5, "max": 19.99, "not": [1.5]}, [1]),
        (PRICES, [20, np.int64(0)], [3, 5]),
        (np.array(PRICES, np.float32), 19.99, [1]),
        (["1,50 €", "19,99 €", None, "1.020,00 €", "21,00 €", "0,00 €"], {"min": 20}, [3, 4]),
        (DATES, {"max": "2024-01-31"}, [0, 3, 4, 5]),
        (DATES, {"min": datetime.date(2024, 2, 1)}, [1]),
        (pd.to_datetime(DATES), "2024-01-31", [0]),
        (["S", "10", None, "XL", "10", "S"], [10, "xl"], [1, 3, 4]),
        (LABELS, "new", [0, 1, 5]),
        (LABELS, ["adult", "sale/clearance"], [3, 5]),
        (LABELS, {"not": ["ADULT", "new"]}, [2, 4]),
        ([None] * 6, {"not": "a"}, [0, 1, 2, 3, 4, 5]),
    ],
)
def test_a_condition_on_each_kind_of_column(values, condition, passing, saved):
    name = "tags" if values is LABELS else "x"
    assert listable(values, name, saved, where={name: condition}) == passing


def test_tags_may_be_lists():
    assert listable([["a", "b"], ["b"], None, [], ["c"], ["ab"]], where={"x": "b"}) == [0, 1]
    assert listable([[1, 2], [2], None, [], [3], [12]], where={"x": {"not": 2}}) == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"colour": "red"}, "no column 'colour'"),
        ({"price": "cheap"}, "'price' holds numbers.*'cheap'"),
        ({"price": {"max": "20"}}, "'price' holds numbers"),
        ({"price": True}, "'price' holds numbers"),
        ({"price": {"min": float("nan")}}, "'price'"),
        ({"price": {"max": [1]}}, "'price'"),
        ({"brand": {"max": 3}}, "'brand' holds text"),
        ({"brand": 3}, "'brand' holds text"),
        ({"brand": None}, "'brand'.*None"),
        ({"brand": "\ud800"}, "'brand'"),
        ({"price": {"under": 3}}, "'price'.*not 'under'"),
        ("price < 3", "where takes a dict"),
    ],
)
def test_a_wrong_condition_is_named(where, message):
    with pytest.raises(xdcf.XdcfError, match=message):
        model().recommend(0, where=where)


@settings(max_examples=12)
@given(
    brands=st.lists(st.integers(0, 6), min_size=1, max_size=4),
    most=st.integers(8, 99),
    tag=st.sampled_from(["sale", "adult", "gift"]),
    call=st.sampled_from(["home", "next", "cart", "similar"]),
)
def test_a_filtered_list_is_the_best_of_what_passes(brands, most, tag, call):
    names = [f"Brand {x}" for x in brands]
    passes = PRODUCTS.brand.isin(names) & (PRODUCTS.price <= most) & (PRODUCTS.status == "active")
    passing = PRODUCTS.item[passes & TAGS.map(lambda tags: tag not in tags)]

    def ask(k, **rules):
        if call == "similar":
            return (
                model()
                .similar_items(USERS, k, **rules)
                .rename(columns={"item": "user", "similar_item": "item"})
            )
        place = {"basket": [1, 7]} if call == "cart" else {"placement": call}
        return model().recommend(USERS, k, **place, **rules)

    found = ask(5, where={"brand": names, "price": {"max": most}, "tags": {"not": tag}})
    whole = ask(len(PRODUCTS), available_only=False)
    expected = whole[whole.item.isin(passing)].groupby("user").head(5)
    assert len(found) == len(expected)
    assert found.item.isin(passing).all()
    assert found.score.sum() >= expected.score.sum() - 0.01 * expected.score.abs().sum()


def test_a_filter_that_nothing_passes_says_so():
    with pytest.warns(xdcf.XdcfWarning, match="No item that can be sold passes where="):
        assert model().recommend(0, where={"status": "draft"}).empty
    assert len(model().recommend(0, where={"status": "draft"}, available_only=False)) == 10


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    ("name", "values", "listed"),
    [
        ("Status", ["active", "Draft", None, "ARCHIVED", "discontinued", "new"], [0, 2, 5]),
        (
            "availability",
            ["in_stock", "out of stock", "preorder", None, "sold-out", ""],
            [0, 2, 3, 5],
        ),
        ("stock_status", ["instock", "outofstock", "onbackorder"] * 2, [0, 2, 3, 5]),
        ("in_stock", FLAGS, [0, 2, 3, 5]),
        ("In stock?", ["1", "0", None, "backorder", "0", "1"], [0, 2, 3, 5]),
        ("is_available", [1, 0, None, 1, 0, 1], [0, 2, 3, 5]),
        ("Discontinued", FLAGS, [1, 2, 4]),
        ("Published", [1, 0, -1, 2, None, 1], [0, 4, 5]),
        ("product_online", [1, 2, 1, 2, None, 1], [0, 2, 4, 5]),
        # Quantities, a year, and words that are about something else.
        ("in_stock", [0, 5, 1, 0, None, 2], range(6)),
        ("available", [0, 5, 1, 0, None, 2], range(6)),
        ("Available", [0, 1, None, None, None, None], range(6)),
        ("Unavailable", [0, 1, 0, 0, 0, 0], range(6)),
        ("Review status", ["disabled", "inactive", "on"] * 2, range(6)),
        ("stock", [0, 1, 1, 0, None, 1], range(6)),
        ("Variant Inventory Qty", [0] * 6, range(6)),
        ("published", [0, 1999, 2001, 0, None, 2], range(6)),
        ("category", ["Draft", "Draft", "Bottled"] * 2, range(6)),
        ("Tax status", ["none", "taxable", "shipping"] * 2, range(6)),
    ],
)
def test_only_what_is_plainly_unavailable_is_left_out(name, values, listed, saved):
    assert listable(values, name, saved) == list(listed)
    assert listable(values, name, saved, available_only=False) == list(range(6))


def test_availability_in_each_call():
    fitted, drafts = model(), set(PRODUCTS.item[PRODUCTS.status == "Draft"])
    assert "150 items cannot be sold, going by 'status'" in " ".join(fitted.notes)
    assert drafts & set(fitted.recommend(available_only=False).item)
    for options in [{}, {"placement": "again"}, {"history": [3]}, {"basket": [13]}]:
        assert not drafts & set(fitted.recommend(**options).item)
    for call in (fitted.similar_items, fitted.bought_together):
        listed = call([3, 13], 30).similar_item
        assert (len(listed), drafts & set(listed)) == (60, set())
    assert fitted.rerank(3, [3, 4, 9, 15]).iloc[-1][["item", "score"]].tolist() == [3, 0]
    assert len(fitted.audience(3)) == 10


def test_an_evaluation_ignores_availability():
    fitted, test = xdcf.Popular().fit(EVENTS[::2]), EVENTS[1::2]
    closed = fitted.with_catalogue(PRODUCTS.assign(status="draft"))
    scores = [xdcf.evaluate(each, test)["ndcg@10"] for each in (fitted, closed)]
    assert scores[0] == scores[1] > 0
    with pytest.warns(xdcf.XdcfWarning, match="No item can be sold"):
        assert closed.recommend(0).empty


def test_with_catalogue_changes_what_it_is_given_and_learns_nothing(tmp_path):
    before = model().recommend(0, 12, columns=["price", "brand"])
    first, second = before.item[:2]
    stock = {"item": [first, second, 9999], "price": [1, 2.5, 3], "in_stock": [False, True, True]}
    stocked = model().with_catalogue(pd.DataFrame(stock))
    assert "Left out 1 unknown item" in " ".join(stocked.notes)
    stocked.save(tmp_path / "m.xdcf")
    expected = before[1:11].assign(rank=range(1, 11), price=[2.5, *before.price[2:11]])
    for each in (stocked, xdcf.load(tmp_path / "m.xdcf")):
        found = each.recommend(0, columns=["price", "brand"])
        pd.testing.assert_frame_equal(found, expected.reset_index(drop=True))
    assert model().recommend(0, 1).item[0] == first

    updated = stocked.forget(1).fold_in({"user": [0], "item": [5]}, item_features=PRODUCTS[:2])
    assert first not in updated.recommend(0, 99).item.tolist()
    assert lists(updated.recommend(0, where={"in_stock": True})) == {0: [second]}
    back = stocked.with_catalogue({"item": [first], "in_stock": ["yes"]})
    assert back.recommend(0, 1).item[0] == first


def test_a_model_with_no_catalogue_takes_one_for_rules():
    bare = xdcf.Ranker().fit(EVENTS[:1500])
    stocked = bare.with_catalogue(PRODUCTS)
    options = {"where": {"brand": "brand 1"}, "columns": ["brand", "status"]}
    for each in (stocked, stocked.fold_in(EVENTS[1500:2000])):  # which fits the ranking again
        found = each.recommend(0, **options)
        assert found[["brand", "status"]].to_numpy().tolist() == [["Brand 1", "active"]] * 10
    with pytest.raises(xdcf.DataError, match="none of the catalogue's items, such as 'x'"):
        bare.with_catalogue({"item": ["x"], "price": [1]})
    with pytest.raises(xdcf.DataError, match="'price': it holds an infinite number"):
        stocked.with_catalogue({"item": [1], "price": [np.inf]})


def test_a_stock_file_may_spell_its_columns_otherwise():
    first = model().recommend(0, 1).item[0]
    text = f"SKU;STATUS;Price;Shelf\n{first};active;0,25;a\n3;active;0,25;b\n"
    stocked = model().with_catalogue(io.BytesIO(text.encode()))
    assert lists(stocked.recommend(0, where={"price": {"max": 0.3}})) == {0: [first, 3]}
    assert "New columns: 'Shelf'." in stocked.notes


@pytest.mark.parametrize(
    ("changes", "listed"),
    [
        ({"item": [0], "Published": [-1]}, [3]),
        ({"item": [1, 2], "In stock?": [0, 0]}, [3]),
        ({"item": [0, 1], "In stock?": [0, 0]}, [0, 3]),  # the parent's stock is its variants'
    ],
)
def test_a_parent_and_its_variations_agree(changes, listed):
    table = {"item": range(6), "Type": ["variable", "variation", "variation"] * 2}
    table |= {"Parent": [*"aaabbb"], "Published": [1] * 6, "In stock?": [1] * 6}
    fitted = xdcf.Popular(product="Parent").fit(ORDERS, item_features=table)
    assert sorted(fitted.with_catalogue(changes).recommend(history=[]).item) == listed


def test_each_market_has_its_own_prices():
    events = pd.concat([ORDERS.assign(domain=x, user=f"{x}0") for x in ("de", "fr")])
    rows = events[["item", "domain"]].assign(price=[*range(1, 7), *range(6, 0, -1)])
    fitted = xdcf.Ranker().fit(xdcf.read_events(events, shared="items"), item_features=rows)
    options = {"where": {"price": {"max": 2}}, "boost": {"price": {2: 1e6}}, "columns": "price"}
    found = fitted.recommend(["de0", "fr0"], exclude_seen=False, **options)
    assert found[["item", "price"]].to_numpy().tolist() == [[1, 2], [0, 1], [4, 2], [5, 1]]
    assert fitted.similar_items(2, domain="de", **options).price.sort_values().tolist() == [1, 2]
    found = fitted.rerank("de0", [0, 5, 99], columns="price", unknown="ignore").set_index("item")
    assert found.price.dropna()[0] == 1


def test_each_market_has_its_own_stock(tmp_path):
    events = pd.concat([ORDERS.assign(domain=x, user=f"{x}0") for x in ("de", "fr")])
    rows = events[["item", "domain"]].assign(in_stock=[False] + [True] * 10 + [False], price=1)
    fitted = xdcf.Popular().fit(xdcf.read_events(events, shared="items"), item_features=rows)

    def missing(each):
        found = lists(each.recommend(["de0", "fr0"], exclude_seen=False))
        assert found["fr0"] == each.recommend(history=[], domain="fr").item.tolist()
        return [sorted(set(range(6)) - set(found[user])) for user in ("de0", "fr0")]

    assert missing(fitted) == [[0], [5]]
    assert "2 items cannot be sold in some market" in " ".join(fitted.notes)
    assert missing(fitted.with_catalogue({"item": [0], "domain": ["de"], "price": [2]})) == [
        [0],
        [5],
    ]
    fitted = fitted.with_catalogue(
        {"item": [0, 1], "domain": ["de"] * 2, "in_stock": [True, False]}
    )
    assert missing(fitted) == [[1], [5]]
    assert "Left out" not in " ".join(fitted.with_catalogue(rows).notes)
    fitted = fitted.fold_in(item_features={"item": [6], "domain": ["fr"], "price": [3]})
    fitted.save(tmp_path / "m.xdcf")
    everywhere = {"item": [2, 5], "in_stock": [False, True]}
    assert missing(xdcf.load(tmp_path / "m.xdcf").with_catalogue(everywhere)) == [[1, 2], [2]]
