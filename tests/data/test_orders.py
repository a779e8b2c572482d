"""The column that says which events were bought together."""

import numpy as np
import pandas as pd
import pytest

import xdcf
from xdcf.data.reading.api import read_table

LINES = pd.DataFrame({"user": [*"aaabbb"], "item": [*"xyzxyz"]})
ORDERS, NTH, KEYS = [*"ppqrrs"], [1, 1, 2, 1, 1, 2], [*range(6)]


def orders_of(events):
    order = events.to_pandas().get("order")
    return None if order is None else order.astype(object).where(order.notna(), "").tolist()


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"InvoiceNo": ORDERS}, {}, ORDERS),
        ({"InvoiceNo": ORDERS}, {"order": False}, None),
        ({"order_number": NTH, "order_id": ORDERS}, {}, ORDERS),
        ({"invoice": ORDERS, "basket_id": KEYS}, {}, ORDERS),
        ({"order_id": [*"pp", None, "N/A", "(not set)", "5.5E+12"]}, {}, [*"pp", "", "", "", ""]),
        ({"order_id": [7.0, 7.0, np.nan, 1e300, 8.0, 8.0]}, {}, [7, 7, "", "", 8, 8]),
        ({"order": [{"id": 1}] * 6}, {}, None),
        ({"order": NTH}, {}, None),
        ({"order": NTH}, {"order": "order"}, NTH),
        ({"transaction_id": KEYS}, {}, None),
        ({"order_id": ORDERS}, {"user": "order_id"}, None),
        ({"session_id": ORDERS, "sort_order": ORDERS}, {}, None),
    ],
)
def test_which_column_is_the_order(columns, options, expected):
    events = xdcf.read_events(LINES.assign(**columns), **options)
    assert orders_of(events) == expected
    assert orders_of(events.take(np.arange(1, 5))) == (expected and expected[1:5])


def test_later_rows_are_read_as_the_fit_was():
    counted = xdcf.read_events(LINES.assign(order_number=NTH))
    assert "'order_number' is not taken as the order" in counted.notes[-1]
    later = LINES.assign(order_number=KEYS)
    assert read_table(later, "events", counted.index).order is None
    ordered = xdcf.read_events(LINES.assign(order_number=ORDERS))
    assert read_table(later, "events", ordered.index).order.values().tolist() == KEYS


def test_two_shops_may_number_their_orders_alike():
    shops = {"a": LINES.assign(order=ORDERS), "b": LINES.assign(order=ORDERS, user=[*"bbbccc"])}
    assert orders_of(xdcf.combine(shops, shared="users").select(["b"])) == ORDERS


def test_orders_need_no_customers(tmp_path):
    (path := tmp_path / "orders.csv").write_text("order_id,sku\n7,x\n7,y\norder_id,sku\n8,x\n")
    events = xdcf.read_events(path)
    assert (len(events.index.users), orders_of(events)) == (0, ["7", "7", "8"])
    with pytest.raises(xdcf.DataError, match="has no user column"):
        xdcf.read_events(path, order=False)
    with pytest.raises(xdcf.DataError, match="history has orders, but no users"):
        xdcf.Popular().fit(events).recommend(history=events)
    with pytest.raises(xdcf.DataError, match=r"No row has a user.*share no values"):
        xdcf.read_events({"order_id": [7, 8], "sku": ["x", "y"]})


def test_customers_under_an_unknown_name_do_not_pass_for_guests_unnoticed():
    lines = LINES.assign(order=ORDERS).rename(columns={"user": "Kunde"})
    with pytest.warns(xdcf.XdcfWarning, match="'Kunde'.*name it with user=.*user=False"):
        assert "user=False" in " ".join(xdcf.read_events(lines).notes)
    with pytest.raises(xdcf.DataError, match="name its column with user= from 'Kunde'"):
        xdcf.describe(lines.assign(rating=NTH))
    assert len(xdcf.read_events(lines, user="Kunde").index.users) == 2
    model = xdcf.Popular().fit(xdcf.read_events(lines, user=False))
    later = LINES.assign(order=[*"ttuvvw"])
    assert not len(model.fold_in(later).index.users)
    assert set(model.recommend(history=LINES[::3]).user) == {"a", "b"}


def test_a_model_keeps_hashes_that_updates_agree_with(tmp_path):
    model = xdcf.Popular().fit(LINES.assign(order=[7, 7, None, 8, 8, 8]))
    model.save(tmp_path / "model.xdcf")
    later = [pd.DataFrame({"order": ["7"], "item": "z", "user": user}) for user in ("a", None)]
    log = xdcf.load(tmp_path / "model.xdcf").fold_in(later).event_log
    seven, eight = 550984473, 1528338067  # saved models hold these, so they must never change
    assert log.histories.order.tolist() == [seven, seven, 0, seven, eight, eight, eight]
    assert log.guests.order.tolist() == [seven]


@pytest.mark.filterwarnings("ignore:This batch")
@pytest.mark.parametrize("dated", [{}, {"timestamp": 1.7e9}])
@pytest.mark.parametrize(
    ("first", "second", "events"), [("p", "q", 2), ("p", "p", 1), ("p", "", 1), ("", "p", 1)]
)
def test_orders_tell_lines_apart_where_both_have_one(dated, first, second, events):
    model = xdcf.Popular().fit(LINES.assign(order=ORDERS, **dated))
    line = pd.DataFrame({"user": ["c"], "item": ["x"], **dated})
    batches = [line.assign(order=order) if order else line for order in (first, second)]
    assert model.fold_in(batches[0]).fold_in(batches[1]).histories.counts()[2] == events
    if dated:
        assert model.fold_in(batches).histories.counts()[2] == events
