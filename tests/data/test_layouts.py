"""Every platform's export of one shop gives that shop's purchases."""

import io
import json
import re

import pandas as pd
import pytest

import xdcf
from tests.data import exports
from tests.data.exports import CATALOGUES, KEPT, LINES, RECORDS, TABLES, VARIANTS
from xdcf.data.reading.formats import text


def as_excel_saves(frame, separator, dates):
    """Its own spelling of dates and long numbers, its byte-order mark, and a stray column."""

    def respelt(cell):
        if re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?", cell):
            return pd.Timestamp(cell).strftime(dates)
        if re.fullmatch(r"\d{12,}", cell):
            return f"{int(cell):.5E}"
        return re.sub(r"^(\d+)\.0+$", r"\1", cell)

    cells = pd.read_csv(io.StringIO(frame.to_csv(index=False)), dtype=str).fillna("").map(respelt)
    lines = cells.assign(**{"": ""}).to_csv(index=False, sep=separator, lineterminator="\r\n")
    return "\ufeff" + lines + separator * len(frame.columns) + "\r\n"


def as_workbook(frame):
    frame.to_excel(buffer := io.BytesIO(), index=False, startrow=2)
    return buffer.getvalue()


SAVINGS = {
    "csv": lambda frame: frame.to_csv(index=False),
    "american": lambda frame: as_excel_saves(frame, ",", "%m/%d/%y %I:%M %p"),
    "german": lambda frame: as_excel_saves(frame, ";", "%d.%m.%Y %H:%M"),
    "xlsx": as_workbook,
    "parquet": lambda frame: frame.to_parquet(),
}


def purchases(events):
    """Users and orders by their place of first appearance, since each platform names its own."""
    rows = events.to_pandas()
    assert rows.user.notna().all()
    people = [pd.factorize(rows[name])[0] for name in ("user", "order")]
    return [*zip(*people, rows["item"], rows.timestamp, strict=True)]


SECONDS = (KEPT.time - pd.Timestamp(0)).dt.total_seconds()
TRUTH = [
    *zip(pd.factorize(KEPT.buyer)[0], pd.factorize(KEPT.order)[0], KEPT.sku, SECONDS, strict=True)
]


def names_the_layout(notes, name):
    return (f"Read as {name.partition(',')[0]}" in " ".join(notes)) == bool(name)


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", TABLES)
def test_an_export_gives_the_shop_s_purchases(write, name, saving):
    events = xdcf.describe(file := write(SAVINGS[saving](pd.DataFrame(TABLES[name]()))))
    assert names_the_layout(events.notes, name)
    assert purchases(xdcf.read_events(file)) == TRUTH


@pytest.mark.parametrize("name", TABLES)
def test_blocks_may_part_an_order_and_a_table_in_memory_is_read_alike(write, name, monkeypatch):
    frame = pd.DataFrame(TABLES[name]())
    whole = xdcf.read_events(frame)
    monkeypatch.setattr(text, "PIECE_CHARACTERS", 4000)
    parted = xdcf.read_events(write(frame.to_csv(index=False)))
    assert purchases(whole) == purchases(parted) == TRUTH
    assert whole.notes == parted.notes


@pytest.mark.parametrize("name", RECORDS)
def test_records_are_unnested(write, name, monkeypatch):
    records = list(RECORDS[name]())
    monkeypatch.setattr(text, "PIECE_CHARACTERS", 4000)
    lines = write("\n".join(map(json.dumps, records)))
    for source in (records, lines, write(json.dumps({"data": records}), "all.json")):
        events = xdcf.read_events(source)
        assert purchases(events) == TRUTH
        assert names_the_layout(events.notes, name)
        assert f"Left out {KEPT.order.nunique()} row(s) with no item." in events.notes


def test_void_orders_are_counted_and_can_be_kept():
    rows = pd.DataFrame(exports.shopify_orders())
    assert f"Left out {LINES.void.sum()} row(s) of orders" in " ".join(xdcf.read_events(rows).notes)
    everything = xdcf.read_events(rows, status=False)
    assert len(everything) == len(LINES)
    model = xdcf.Popular().fit(xdcf.read_events(rows[:100], status=False))
    assert len(model.fold_in(rows).histories) == len(LINES)


@pytest.mark.parametrize(
    ("columns", "kept"),
    [
        ({"status": ["wc-cancelled", "", "closed", "on-hold"]}, "cd"),
        ({"status": ["refunded", "shipped", "Payment failed", "Cancelled by buyer"]}, "b"),
        ({"item_status": ["Cancelled", "", "", ""]}, "bcd"),
        ({"is_cancelled": [True, True, False, False]}, "cd"),
        ({"canceled_at": ["0000-00-00 00:00:00", "", "1/2/25", ""]}, "ab"),
        ({"cancelled_at": pd.to_datetime(["2025-01-02", None, None, None])}, "cd"),
        ({"status": "refunded", "quantity": [1, -1, 1, 1]}, "b"),
        ({"status": "refunded", "event": ["buy", "refund", "buy", "buy"]}, "b"),
        ({"status": ["Buyer cancelled"] * 2 + ["Refund requested"] * 2, "state": "NY"}, "cd"),
        ({"financial_status": ["voided", "", "paid", ""], "fulfillment_status": "open"}, "cd"),
        ({"cancelled_at": ["1970-01-01", "0001-01-01", "0", "no"], "refunded": 12.5}, "abcd"),
        ({"newsletter_status": "cancelled", "cancel_reason": "late"}, "abcd"),
    ],
)
def test_which_statuses_void_a_line(columns, kept):
    rows = pd.DataFrame({"user": "u", "item": [*"abcd"], "order": [1, 1, 2, 2], **columns})
    assert "".join(xdcf.read_events(rows).to_pandas()["item"]) == kept


def test_nothing_is_filled_down_from_another_shop_s_order():
    rows = {"user": ["a", None, None], "item": [*"xyz"], "order": [1, 1, 1], "domain": [*"ppq"]}
    assert xdcf.read_events(rows).to_pandas().user.isna().tolist() == [False, False, True]


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", CATALOGUES)
def test_every_variant_has_its_product_s_maker(write, name, saving, monkeypatch):
    monkeypatch.setattr(text, "PIECE_CHARACTERS", 300)
    make, column = CATALOGUES[name]
    model = xdcf.Popular().fit(KEPT[["email", "sku"]], item_features=write(SAVINGS[saving](make())))
    groups = VARIANTS.sku if "Magento" in name else VARIANTS["product"]  # its variants name none
    assert len(model.recommend(history=[], k=99)) == groups.nunique()
    listed = model.rerank("x", VARIANTS.sku, columns=[column], unknown="ignore")
    listed = listed.set_index("item")[column]
    assert listed[VARIANTS.sku].tolist() == [f"Mill {x % 3}" for x in VARIANTS["product"]]
    assert names_the_layout(model.notes, name)


def test_shopify_s_files_work_together_without_skus_through_an_update(write):
    orders = pd.DataFrame(exports.shopify_orders())
    orders["Lineitem sku"] = LINES.sku.where(LINES["product"] > 5)
    orders.loc[LINES.sku == "J0S", "Lineitem name"] = "Jumper 0"
    products = exports.shopify_products().reset_index(drop=True)
    products.loc[:17, "Variant SKU"], products.loc[0, "Option1 Value"] = None, "Default Title"
    products = write(products.to_csv(index=False), "products.csv")
    model = xdcf.Ranker().fit(
        write(orders[LINES.order < 1080].to_csv(index=False)), item_features=products
    )
    model.save("m.xdcf")
    model = xdcf.load("m.xdcf").forget("b1@example.com")
    model = model.fold_in(write(orders.to_csv(index=False)), item_features=products)
    assert f"Left out {LINES.void.sum()} row(s) of orders" in " ".join(model.notes)
    later = (KEPT.buyer == 1) & (KEPT.order >= 1080)
    assert len(model.histories) == ((KEPT.buyer != 1) | later).sum()
    assert len(model.index.items) == len(VARIANTS)
    assert sorted(model.recommend(history=[], k=99, columns=["Title"]).Title) == sorted(
        {*VARIANTS.title}
    )
    wanted = {"Jumper 0": "Jumper 0", "Jumper 3 - L": "Jumper 3", "J7L": "Jumper 7"}
    listed = model.recommend(history=[], allow=[*wanted], columns=["Title"])
    assert listed.set_index("item").Title.to_dict() == wanted


@pytest.mark.parametrize("saving", SAVINGS)
def test_judge_me(write, saving):
    rows = exports.judge_me()
    of_the_shop = rows[:1].assign(product_id=0, product_handle="judgeme-shop-reviews")
    ratings = xdcf.read(write(SAVINGS[saving](pd.concat([rows, of_the_shop])))).to_pandas()
    rows = rows[rows.curated == "ok"]
    assert ratings.user.tolist() == rows.reviewer_email.tolist()
    assert pd.factorize(ratings["item"])[0].tolist() == pd.factorize(rows.product_id)[0].tolist()
    assert (ratings.rating.tolist(), set(ratings.review)) == (rows.rating.tolist(), {*rows.body})


def test_a_dotted_path_leads_into_records_in_an_update_too():
    def order(number, *codes):
        return {"who": {"ref": f"u{number}"}, "tags": ["x"], "rows": [{"ref": x} for x in codes]}

    records = [order(1, "a", "b"), order(2), order(3, "b")]
    with pytest.raises(xdcf.DataError, match=r"no user column.*'who\.ref', 'tags', 'rows\.ref'"):
        xdcf.read_events(records)
    events = xdcf.read_events(records, user="who.ref", item="rows.ref")
    assert events.to_pandas().to_numpy().tolist() == [["u1", "a"], ["u1", "b"], ["u3", "b"]]
    assert xdcf.Popular().fit(events).fold_in([order(4, "c", "a")]).histories.counts()[-1] == 2


def test_usual_names_are_found_inside_records_and_lists():
    lines = [[{"sku": "a", "quantity": 2}, {"sku": 7, "quantity": 1}], [{"sku": "a"}]]
    frame = pd.DataFrame({"customer": [{"id": 1}, {"id": 2}], "line_items": lines}, [5, 9])
    rows = xdcf.read_events(frame).to_pandas().to_numpy().tolist()
    assert rows == [[1, "a", 2], [1, "7", 1], [2, "a", 1]]
    assert len(xdcf.read_events({"user": [1, 2], "items": [["a", "b"], ["a"]]})) == 3


def test_lists_as_pandas_and_json_lines_save_them(write):
    frame = pd.DataFrame({"user": [1, 2], "items": [[{"item_id": "a"}, {"item_id": "b"}]] * 2})
    for content in (frame.to_csv(), frame.to_json(orient="records", lines=True)):
        assert xdcf.read_events(write(content)).to_pandas()["item"].tolist() == [*"abab"]
    titles = ['["Heroes"] album', "Low", "Lodger"]
    assert (
        xdcf.read_events({"user": [1, 2, 3], "item": titles}).to_pandas()["item"].tolist() == titles
    )


@pytest.mark.parametrize("item", ["isbn", "thing"])
def test_a_stream_s_own_column_of_items(item):
    rows = {"user_pseudo_id": [1, 2], "event_name": ["purchase", "page_view"], item: ["a", None]}
    assert len(xdcf.read_events(rows, item=item if item == "thing" else None)) == 1


@pytest.mark.parametrize("blank", ["", "NULL", "[]"])
def test_records_may_begin_far_down(write, blank):
    rows = pd.DataFrame(exports.snowplow_events())
    views = rows.loc[[0] * 1500].assign(**dict.fromkeys(rows.columns[-3:], blank))
    events = xdcf.read_events(write(pd.concat([views, rows]).to_csv(index=False)))
    assert purchases(events) == TRUTH


def test_a_list_that_was_cut_short_is_a_fault_and_not_an_order_without_items(write):
    rows = exports.segment_table()
    rows.loc[2, "products"] = rows.products[2][:20]
    with pytest.raises(xdcf.DataError, match="line 4: 'products' is not a whole JSON"):
        xdcf.read_events(write(rows.to_csv(index=False)))
