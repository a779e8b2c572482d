"""The commands on a shop's orders, each beside the same call in Python."""

from pathlib import Path

import pandas as pd
import pytest

import xdcf
from tests.cli.shop import FRAME, orders, products, table
from tests.simulate import simulate


@pytest.fixture(scope="module")
def ranker():
    return xdcf.Ranker(target="buy").fit(orders(), item_features=products())


@pytest.fixture
def shop(run, ranker):
    orders().to_csv("orders.csv", index=False)
    products().to_csv("products.csv", index=False)
    ranker.save("shop.xdcf")
    return run


def assert_same(captured, expected):
    found = table(captured).fillna("")
    pd.testing.assert_frame_equal(found, expected.fillna(""), check_dtype=False, rtol=1e-5)


def test_a_fit_of_orders_says_what_it_chose(shop, ranker):
    said = shop("fit orders.csv --item-features products.csv").err
    for fact in (
        "model is Ranker",
        "'coupon'",
        "20.0% of the events",
        "'buy' as target; 'view' as evidence",
        "brand: categor",
    ):
        assert fact in said
    assert f"on {len(orders()):,} events: 60 users, 80 items" in said
    assert isinstance(xdcf.load("orders.xdcf"), xdcf.Ranker)
    shop("fit orders.csv --item-features products.csv --target buy")
    assert_same(shop("recommend orders.xdcf"), ranker.recommend())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--target rent", "rent"),
        ("--holdout time --timestamp-column none", "--holdout time needs"),
        ("--scale 1,5", "no rating column was found"),
        ("-m BayesCF", "--model Ranker"),
        ("--target buy --set target=view", "two values for target"),
    ],
)
def test_a_fit_that_cannot_be(shop, options, cause):
    assert cause in shop(f"fit orders.csv {options}", 1).err
    assert not Path("orders.xdcf").exists()


def test_describe_counts_events_and_names_the_catalogue_s_columns(shop):
    captured = shop("describe orders.csv --item-features products.csv")
    assert table(captured).events.sum() == len(orders())
    assert "brand: categor" in captured.err


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("-u u1 -u u2 --reasons", {"users": ["u1", "u2"], "reasons": True}),
        ("--clicked b1 --clicked m2", {"history": ["b1", "m2"]}),
        ("-u u1 --include-seen", {"users": "u1", "exclude_seen": False}),
        ("-u u1 --domain music --domain books", {"users": "u1", "domain": ["music", "books"]}),
        (
            "-u u1 --columns title,brand --max-per brand=2",
            {"users": "u1", "columns": ["title", "brand"], "max_per": {"brand": 2}},
        ),
    ],
)
def test_requests(shop, ranker, options, keywords):
    assert_same(shop(f"recommend shop.xdcf {options}"), ranker.recommend(**keywords))


def test_placements(shop, ranker):
    Path("page.csv").write_text("user,item\nu1,b1\nu1,m2\nu2,m3\n")
    for command, expected in {
        "recommend --stranger": ranker.recommend(history=[]),
        "recommend -b b1 -b m2": ranker.recommend(basket=["b1", "m2"]),
        "recommend -u u1 -b b1 --clicked m2": ranker.recommend("u1", basket=["b1"], history=["m2"]),
        "recommend -u u1 --placement again": ranker.recommend("u1", placement="again"),
        "rerank -u u1 -i new -i b1": ranker.rerank("u1", ["new", "b1"], unknown="ignore"),
        "rerank --items page.csv": ranker.rerank(None, Path("page.csv")),
        "bought-together -i b1 -k 3": ranker.bought_together("b1", 3),
        "audience -i b1 -i m2 -k 3": ranker.audience(["b1", "m2"], 3),
    }.items():
        assert_same(shop(f"{command} shop.xdcf"), expected)
    assert "--items" in shop("rerank shop.xdcf -u u1", 1).err
    assert "--stranger" in shop("recommend shop.xdcf -u u1 --stranger", 1).err


def test_filters_for_each_user_and_on_similar_items(shop, ranker):
    Path("allow.csv").write_text("user,item\nu1,b1\nu1,b2\nu2,m3\n")
    Path("deny.txt").write_text("b2\n")
    found = table(shop("recommend shop.xdcf --allow allow.csv --deny deny.txt --include-seen"))
    assert sorted(zip(found.user, found["item"], strict=True)) == [("u1", "b1"), ("u2", "m3")]
    expected = ranker.similar_items("b1", 99, domain="books", deny=["b2"], columns=["title"])
    command = "similar shop.xdcf -i b1 -k 99 --domain books --deny deny.txt --columns title"
    assert_same(shop(command), expected)
    assert len(expected) == 38


def test_evaluate_compare_and_transfer(shop, ranker):
    later = orders()[:300].assign(order_date=pd.Timestamp("2025-01-01"))
    later.to_csv("later.csv", index=False)
    found = table(shop("evaluate shop.xdcf later.csv -k 3 -k 5 --include-seen --negatives 20"))
    expected = xdcf.evaluate(ranker, later, k=[3, 5], exclude_seen=False, negatives=20)
    assert dict(found.values) == pytest.approx(dict(expected))
    assert {"mrr@3", "ndcg@5"} <= set(found.metric)

    found = table(shop("compare orders.csv --target buy --metric mrr --include-seen --jobs 1"))
    expected = xdcf.compare(
        [xdcf.Ranker(target="buy")], orders(), metrics="mrr", exclude_seen=False, jobs=1
    ).table
    assert found.iloc[:, 1].tolist() == pytest.approx(expected.iloc[:, 1].tolist())

    options = "--target music --target-event buy -m Ranker:signals=als --folds 2 --jobs 1"
    found = table(shop(f"transfer orders.csv {options}"))
    assert set(found.metric) == {"ndcg"}


def test_a_page_names_the_command_s_options(shop):
    said = shop("compare orders.csv -m Popular --jobs 1 --html page.html").err
    assert "--include-seen" in said
    assert "--include-seen" in Path("page.html").read_text("utf-8")


def test_update_takes_events_and_products_once(shop, ranker):
    Path("today.csv").write_text("user,item,event,timestamp\nzoe,m99,buy,2025-01-01\n")
    Path("new.csv").write_text("item,title,brand\nm99,Café m99,brand 1\n")
    shop("update shop.xdcf music=today.csv --item-features music=new.csv")
    today, new = (pd.read_csv(name).assign(domain="music") for name in ("today.csv", "new.csv"))
    expected = ranker.fold_in(today, item_features=new).recommend(["zoe", "u1"], k=99)
    assert_same(shop("recommend shop.xdcf -u zoe -u u1 -k 99"), expected)
    assert shop("update shop.xdcf music=today.csv").err.count("skipped") == 1
    assert_same(shop("recommend shop.xdcf -u zoe -u u1 -k 99"), expected)


def test_forget_takes_every_user_that_is_named(shop):
    Path("closed.txt").write_text("u3\n")
    Path("more.csv").write_text("customer_id,why\nu4,asked\n")
    shop("forget shop.xdcf u1 --user u2 --users closed.txt --users more.csv")
    left = set(table(shop("recommend shop.xdcf -k 1")).user)
    assert set(FRAME.user) - left == {"u1", "u2", "u3", "u4"}


def test_quotes(run):
    reviews = simulate(reviews=True)
    reviews["review"] = "I have played it for a whole year, and " + reviews.review
    reviews.to_csv("reviews.csv", index=False)
    Path("lists.csv").write_text("user,item\nu1,i2\nu2,i3\n")
    expected = xdcf.quotes("lists.csv", reviews, sentences=1).reset_index(drop=True)
    assert len(expected) == 2
    assert_same(run("quotes lists.csv reviews.csv --sentences 1"), expected)
    for _ in range(2):
        run("quotes lists.csv reviews.csv -o quotes.csv")
