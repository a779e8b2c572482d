"""A column must look like its role."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xdcf
from tests.data.exports import LINES, VARIANTS
from xdcf.data.reading.api import read_table

PLAIN = pd.DataFrame({"user": LINES.email, "item": LINES.sku})
SECONDS = (LINES.time - pd.Timestamp(0)).dt.total_seconds().tolist()
LAUNCH = "2020-01-" + (LINES["product"] + 10).astype(str)


def column(columns, role, **options):
    rows = xdcf.read_events(pd.DataFrame(columns), **options).to_pandas()
    return rows[role].tolist() if role in rows else None


@pytest.mark.parametrize(
    "misfit", [LINES.line, LINES.line * 10, LINES.line - 1, LINES.index + 500, 1, None, "NULL"]
)
def test_an_item_that_numbers_the_rows_gives_way(misfit):
    rows = {"user": LINES.email, "item_id": misfit, "sku": LINES.sku, "item_name": LINES.name}
    assert column(rows, "item") == LINES.sku.tolist()
    with pytest.raises(xdcf.DataError, match=r"'item_id' is not the item.*'sku' and 'isbn'"):
        column(rows | {"isbn": LINES["product"]}, "item")


def test_a_real_item_keeps_its_place():
    rank = LINES["product"].map(
        LINES["product"].value_counts().rank(method="first", ascending=False)
    )
    for ids in (LINES["product"], rank):
        assert column({"user": LINES.email, "product_id": ids, "sku": LINES.sku}, "item") == [*ids]
    few = {"user": "a", "item_id": [1, 2, 3], "product_name": "Jumper"}
    assert column(few, "item") == [1, 2, 3]


def test_a_named_column_and_later_rows_are_never_second_guessed():
    rows = pd.DataFrame({"user": LINES.email, "item_id": LINES.index, "sku": LINES.sku})
    assert column(rows, "item", item="item_id") == [*LINES.index]
    index = xdcf.read_events(PLAIN).index
    for holds in ("events", "pairs"):
        assert read_table(rows, holds, index).item.values().tolist() == [*LINES.index]
    assert read_table(rows[:1], "events", xdcf.read_events(rows).index).item.at(0) == LINES.sku[0]


def test_the_files_of_a_folder_follow_the_first(write):
    rows = pd.DataFrame({"user": LINES.email, "item_id": LINES.index, "sku": LINES.sku})
    write(rows[:-2].to_csv(index=False), "days/1.csv")
    write(rows[-2:].to_csv(index=False), "days/2.csv")
    assert xdcf.read_events("days").to_pandas()["item"].tolist() == LINES.sku.tolist()


@pytest.mark.parametrize("misfit", [None, 0, "c" + LINES.order.astype(str)])
def test_a_user_who_is_empty_or_new_in_each_order_gives_way(misfit):
    rows = {"customer_id": misfit, "sku": LINES.sku, "order_id": LINES.order}
    rows |= {"customer_unique_id": LINES.buyer + 1}
    assert column(rows, "user") == [*LINES.buyer + 1]
    with pytest.raises(xdcf.DataError, match="'customer_unique_id' and 'buyer_email' could be"):
        column(rows | {"buyer_email": LINES.email}, "user")


def test_neither_a_name_nor_a_flag_is_a_better_user():
    rows = {"customer_id": LINES.order, "sku": LINES.sku, "order_id": LINES.order}
    others = {"customer": "Sam" + LINES.buyer.astype(str), "email": LINES.buyer % 2 == 0}
    assert column(rows | others, "user") == [*LINES.order]


@given(
    st.lists(st.tuples(st.integers(1, 4) | st.none(), st.integers(1, 6) | st.none()), min_size=1)
)
def test_a_second_id_stands_in_and_is_never_taken_for_a_customer_s(pairs):
    pairs = [(1, 1), (2, 2), (3, 3), *pairs]
    rows = pd.DataFrame(pairs, columns=["user_id", "anonymous_id"], dtype="Int64").assign(item="x")

    def expected(user, visitor):
        owners = {x for x, y in pairs if y == visitor and x is not None}
        if user is not None or visitor is None:
            return str(user)
        return str(*owners) if len(owners) == 1 else f"anonymousid:{visitor}"

    users = ["None" if pd.isna(each) else str(each) for each in column(rows, "user")]
    assert users == [expected(*pair) for pair in pairs]


def test_guests_by_their_address_through_an_update_and_forgetting():
    rows = pd.DataFrame({"customer_id": LINES.account.fillna(0), "email": LINES.email})
    rows = rows.assign(item=LINES.sku, time=SECONDS)
    model = xdcf.Popular().fit(rows[:-30]).fold_in(rows[-30:]).forget("b3@example.com")
    accounts = LINES.account.astype(str).where(LINES.account.notna(), LINES.email)
    assert set(model.index.users.values()) == set(accounts) - {"b3@example.com"}
    guests = rows[rows.customer_id == 0]
    assert set(model.recommend(history=guests).user) == set(guests.email)
    till = rows.assign(email=rows.email.where(rows.customer_id > 2, "none@example.com"))
    assert pd.isna(column(till, "user")).sum() == len(guests)
    for options in ({"fallback_user": False}, {"user": "customer_id"}):
        model = xdcf.Popular().fit(xdcf.read_events(rows[:-30], **options)).fold_in(rows[-30:])
        assert set(model.index.users.values()) == set(LINES.account.dropna())


@pytest.mark.parametrize(
    ("columns", "is_found"),
    [
        ({"Sale Date": LINES.time.dt.strftime("%m/%d/%y %H:%M")}, True),
        ({"updated_at": LINES.time.dt.strftime("%d-%b-%y %H:%M")}, True),
        ({"paid_at": np.array(SECONDS) * 1000}, True),
        ({"placed": LINES.time, "packed": LINES.time + pd.Timedelta("1D")}, True),
        ({"when": LINES.time, "delivery_date": LINES.time, "launch": LAUNCH}, True),
        ({"created_at": LAUNCH, "sold": LINES.time}, True),
        ({"time": LINES.time.dt.strftime("%H:%M"), "day": LINES.time}, True),
        ({"launch": LAUNCH}, False),
        ({"joined": "2020-01-" + (LINES.buyer + 1).astype(str)}, False),
        ({"phone": SECONDS, "version": "1.2.2024.7", "price": "1,299.00"}, False),
        ({"first": LINES.time, "second": LINES.time}, False),
    ],
)
def test_the_only_column_of_dates_is_the_time(columns, is_found):
    assert column(PLAIN.assign(**columns), "timestamp") == (SECONDS if is_found else None)
    assert column(PLAIN.assign(**columns), "timestamp", timestamp=False) is None


def test_unclear_dates_under_an_unknown_name_do_not_stop_the_reading():
    rows = PLAIN[:3].assign(when=["01/02/25", "02/02/25", "03/02/25"])
    with pytest.warns(xdcf.XdcfWarning, match="'when' is not taken.*%d/%m/%y"):
        assert column(rows, "timestamp") is None
    assert np.diff(column(rows, "timestamp", date_format="%d/%m/%y")).tolist() == [86400] * 2


def test_a_short_year_that_comes_first_is_not_taken_for_the_day():
    rows = PLAIN[:3].assign(date=["25/03/14", "25/03/15", "25/03/16"])
    with pytest.raises(xdcf.DataError, match="date_format"):
        column(rows, "timestamp")


@pytest.mark.parametrize(
    ("name", "values", "is_found"),
    [
        ("feedback_type", ["read", "like"], True),
        ("Transaction Type", ["Sale", "Refund"], True),
        ("price_type", ["sale", "regular"], False),
        ("channel", ["paid", "display"], False),
    ],
)
def test_a_column_of_kinds_is_found_by_its_words(name, values, is_found):
    kinds = np.resize(values, len(PLAIN)).tolist()
    assert column(PLAIN.assign(**{name: kinds}), "event") == (kinds if is_found else None)


def test_a_product_s_type_is_no_kind_of_event():
    types = (LINES["product"] % 3).map({0: "Watches", 1: "Sale", 2: "Displays"})
    assert column(PLAIN.assign(type=types), "event") is None


def test_a_catalogue_s_id_is_the_column_that_matches_the_events():
    events = PLAIN.assign(item=LINES.sku.map(dict(zip(VARIANTS.sku, range(24), strict=True))))
    products = VARIANTS.assign(shelf=np.arange(24)[::-1], ID=range(24))[
        ["sku", "shelf", "ID", "name"]
    ]
    model = xdcf.Popular().fit(events, item_features=products)
    new = products[:1].assign(sku="other", ID=99, name="New")
    listed = model.fold_in(item_features=new).recommend(history=[], k=99, columns=["name"])
    assert listed.sort_values("item").name.tolist() == [*VARIANTS.name, "New"]
    with pytest.raises(xdcf.DataError, match="describes no item"):
        xdcf.Popular().fit(events, item_features=products.drop(columns="ID"))
    with pytest.raises(xdcf.DataError, match="describes no item"):
        xdcf.Popular().fit(events, item_features=xdcf.Source(products, item="sku"))
    with pytest.raises(xdcf.DataError, match="'number' and 'ID' could be the item"):
        xdcf.Popular().fit(events, item_features=products.rename(columns={"shelf": "number"}))
    with pytest.warns(xdcf.XdcfWarning, match='matches more events.*item="ID"'):
        xdcf.Popular().fit(events, item_features=products.assign(sku=products.ID + 8))


def test_notes_count_only_the_rows_that_are_kept():
    rows = {"user": ["a", None, None], "item": ["x", "x", None], "quantity": [1, -1, -1]}
    notes = " ".join(xdcf.read_events(rows, invalid="drop").notes)
    assert "1 event(s) have no user" in notes
    assert "1 row(s) have a negative" in notes
