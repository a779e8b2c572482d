"""Purchases and clicks: what counts as an event, and what ``Events`` can do."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import xdcf
from xdcf.data.new_ids import NewIds, merge_ids
from xdcf.data.reading.api import read_ratings_or_events, read_table
from xdcf.data.reading.inputs import Inputs

ORDERS = pd.DataFrame(
    {
        "user": ["ann", "ann", "bob", "ann", "bob", "bob"],
        "item": ["tea", "tea", "jam", "jam", "jam", "tea"],
        "timestamp": [1711324800 + 86400 * day for day in (0, 0, 1, 2, 3, 8)],
        "event": ["buy", "buy", "buy", "view", "buy", "buy"],
        "quantity": [2, 2, 1, None, -1, 0],
    }
)
STARS = pd.DataFrame({"user": ["ann", "bob", "bob"], "item": list("xxy"), "rating": [5, 1, 3]})


def rows(events):
    frame = events.to_pandas().astype(object)
    return list(frame.where(frame.notna(), None).itertuples(index=False, name=None))


def test_repeats_zeros_and_returns_are_kept():
    events = xdcf.read_events(ORDERS)
    assert [(row[0], row[1], row[3], row[4]) for row in rows(events)] == [
        ("ann", "tea", "buy", 2),
        ("ann", "tea", "buy", 2),
        ("bob", "jam", "buy", 1),
        ("ann", "jam", "view", 1),
        ("bob", "jam", "buy", -1),
        ("bob", "tea", "buy", 0),
    ]
    assert (events.returns, events.repeat_share, events.kinds) == (1, 2 / 6, ("buy", "view"))
    assert read_table(ORDERS, "events").quantity.tolist() == [2, 2, 1, 1, -1, 0]
    assert [events.take(np.array([row])).returns for row in (3, 4)] == [0, 1]
    assert xdcf.read_events(events) is events


def test_describe():
    found = xdcf.read_events(ORDERS.assign(colour="red")).describe()
    assert found.kinds.to_numpy().tolist() == [[5, 1]]
    assert found.table.loc[0, ["events", "users", "items", "repeats"]].tolist() == [6, 2, 2, 2 / 6]
    for fact in (
        "1 row(s) have a negative",
        "33.3% repeat",
        "'colour'",
        "2024-03-25 to 2024-04-02",
    ):
        assert fact in str(found)
    assert "taken as returns" in found.to_html()


@pytest.mark.parametrize(
    ("header", "line", "more"),
    [
        ("USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,EVENT_VALUE", "7,8,1711324800,buy,0.5", ["buy"]),
        ("timestamp,visitorid,event,itemid,transactionid", "1711324800000,7,view,8,", ["view"]),
        (
            "Name,Email,Paid at,Created at,Lineitem quantity,Lineitem name,Lineitem sku,Id",
            "#1001,7,,2024-03-24 20:00:00 -0400,3,Tea,8,55",
            [3],
        ),
        (
            "order_item_id,order_id,product_id,variation_id,customer_id,date_created,product_qty",
            "1,2,8,0,7,2024-03-25 00:00:00,3",
            [3],
        ),
        (
            "Order Date,Customer User ID,Email (Billing),SKU,Item Name,Quantity (- Refund)",
            "2024-03-25 00:00,7,a@example.com,8,Tea,3",
            [3],
        ),
        (
            "event_date,event_timestamp,event_name,user_id,user_pseudo_id,items.item_id,item_name",
            "20240101,1711324800000000,purchase,,7,8,Tea",
            ["purchase"],
        ),
        (
            "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country",
            "536365,8,TEA,3,3/25/2024 0:00,2.55,7.0,France",
            [3],
        ),
        ("event_time,event_type,product_id,user_id", "2024-03-25 00:00:00 UTC,cart,8,7", ["cart"]),
        ("", "7,8,1711324800", []),
        ("", "7,8,view,1711324800", ["view"]),
    ],
)
def test_the_columns_of_shops_exports(write, header, line, more):
    events = read_ratings_or_events(write(f"{header}\n{line}\n"))
    assert rows(events) == [("7", "8", 1711324800, *more)]
    assert (type(events), events.sources) == (xdcf.Events, ("data.csv",))


def test_a_column_that_looks_like_stars_never_passes_for_purchases():
    frame = STARS.rename(columns={"rating": "mark"})
    for source in (frame, frame.assign(mark=["5 stars", "1 star", "3 stars"])):
        with pytest.raises(xdcf.DataError, match=r"'mark' looks like stars.*rating=\"mark\""):
            read_ratings_or_events(source)
    assert read_ratings_or_events(frame, rating="mark").rating.tolist() == [5, 1, 3]
    assert xdcf.read_events(frame).rating is read_ratings_or_events(frame, rating=False).rating
    counters = ["order_dow", "order_number", "add_to_cart_order", "aisle_id", "days_since_prior"]
    baskets = STARS[["user", "item"]].assign(**dict.fromkeys(counters, STARS.rating), reordered=1)
    assert read_ratings_or_events(baskets).rating is None


def test_a_blank_rating_is_a_slip_unless_the_rows_are_events():
    frame = STARS.assign(rating=[5, 1, None])
    with pytest.raises(xdcf.DataError, match="rating is missing"):
        read_ratings_or_events(frame)
    assert type(read_ratings_or_events(frame, missing=np.nan)) is xdcf.Ratings
    for events in (frame.assign(event="buy"), frame.assign(domain=list("aab"))):
        np.testing.assert_equal(read_ratings_or_events(events).rating, [5, 1, np.nan])
    np.testing.assert_equal(xdcf.read_events(STARS, missing=3).rating, [5, 1, np.nan])
    assert xdcf.read_events(STARS.assign(rating=1)).rating is None


def test_one_domain_has_stars_and_another_only_clicks():
    events = xdcf.combine({"films": pd.concat([STARS, STARS[:1]]), "shop": ORDERS}, shared="users")
    assert (events.scales, events.index.rated.tolist()) == ({"films": xdcf.Scale(1, 5)}, [1, 0])
    assert (len(events), events.kinds) == (10, ("buy", "other", "view"))
    assert events.describe().table["ratings"].tolist() == [4, 0]
    assert rows(xdcf.read_events(events.to_pandas())) == rows(events)
    assert events.select(["shop"]).scales == {}
    with pytest.raises(xdcf.DataError, match="no rating column"):
        xdcf.combine({"films": STARS, "shop": ORDERS}, shared="users", holds="ratings")


@pytest.mark.parametrize("guest", [0, None, -1])
def test_guests_are_no_one_customer(guest):
    users = pd.array([1, 2, 2, *[guest] * 20], "Int64")
    events = xdcf.read_events(pd.DataFrame({"user": users, "item": range(23)}))
    assert events.user.tolist() == [0, 1, 1, *[-1] * 20]
    assert (len(events.index.users), len(events.index.items)) == (2, 23)
    assert events.to_pandas().user.dropna().tolist() == [1, 2, 2]
    assert "20 event(s)" in str(events.describe())
    assert events.take(np.array([22, 2])).user.tolist() == [-1, 0]
    assert events.to_table().user.ids().null_count == 20


def test_a_user_0_like_the_others_is_a_customer():
    frame = pd.DataFrame({"user": np.repeat([0, 1, 2], [30, 20, 5]), "item": 1})
    assert len(xdcf.read_events(frame).index.users) == 3
    shop = pd.DataFrame({"user": [0] * 15 + [*range(500, 530)] * 9, "item": 1})
    assert np.count_nonzero(xdcf.read_events(shop).user >= 0) == 270
    assert len(xdcf.read_events(frame, guests=[0, 2]).index.users) == 1
    assert len(xdcf.read_events(frame[frame.user != 1], guests=[]).index.users) == 2
    with pytest.raises(xdcf.DataError, match="No row has a user"):
        xdcf.read_events(frame.assign(user=None))


def test_an_id_keeps_its_meaning_in_later_rows():
    many, few = ({"user": [0] * count + [1, 2], "item": range(count + 2)} for count in (20, 1))
    with_guests, without = (
        xdcf.read_events(each).take(np.arange(-3, 0)).index for each in (many, few)
    )
    assert read_table(few, "events", with_guests).user.ids().to_pylist() == [None, 1, 2]
    assert read_table(many, "events", without).user.ids().null_count == 0


def test_an_event_needs_an_item():
    frame = ORDERS.assign(item=["tea", None, "jam", "jam", "jam", "tea"])
    with pytest.raises(xdcf.DataError, match=r"row 2 .*the item is missing"):
        xdcf.read_events(frame)
    assert len(xdcf.read_events(frame, invalid="drop")) == 5


def test_a_matrix_holds_counts_or_ratings():
    counts = xdcf.read_events(sparse.csr_array([[1, 0, 1], [40, 1, 0]]))
    assert (counts.quantity.tolist(), counts.rating) == ([1, 1, 40, 1], None)
    assert xdcf.read_events(sparse.csr_array([[1, 5], [4, 0]])).rating.tolist() == [1, 5, 4]


row = st.tuples(st.sampled_from(["a", "b", "c", None]), *[st.sampled_from("xyz")] * 3)


@given(st.lists(row, max_size=25), st.sampled_from(["users", "items", "both", "none"]), st.data())
def test_taking_rows_gives_what_encoding_them_afresh_does(lines, shared, data):
    frame = pd.DataFrame([*lines, ("a", *"xxx")], columns=["user", "item", "domain", "event"])
    table = read_table(frame, "events")
    scales = dict.fromkeys("xyz")
    events = xdcf.Events.from_table(table, scales, shared)
    chosen = np.array(data.draw(st.lists(st.integers(0, len(frame) - 1))), int)
    taken, fresh = events.take(chosen), xdcf.Events.from_table(table.take(chosen), scales, shared)
    assert rows(taken) == rows(fresh)
    np.testing.assert_equal(taken.pairs, fresh.pairs)
    for role in ("users", "items"):
        ours, theirs = getattr(taken.index, role), getattr(fresh.index, role)
        assert (ours.ids(), ours.home.tolist()) == (theirs.ids(), theirs.home.tolist())
    assert rows(events.select(["y", "z"])) == [each for each in rows(events) if each[2] != "x"]


def test_an_index_gains_ids_and_loses_users():
    ratings = xdcf.read(STARS.assign(domain="films", user=[5, 7, 7]))
    new = read_table({"user": ["6", None], "item": ["x", "z"], "domain": ["apps"] * 2}, "events")
    index = merge_ids(ratings.index, NewIds.of_table(ratings.index, new, "events"))[0]
    assert (index.users.ids().to_pylist(), index.unrated) == ([5, 6, 7], ("apps",))
    assert rows(Inputs.of(ratings, None, None, new, None).given) == rows(ratings)
    fewer = index.with_users(index.users.take(np.array([False, True, True])))
    assert (fewer.users.ids().to_pylist(), len(fewer.items)) == ([6, 7], 4)
