"""One small shop, as each platform exports it. Every row is invented."""

import json
from itertools import product

import numpy as np
import pandas as pd

START = pd.Timestamp("2025-03-01 09:30")
VARIANTS = pd.DataFrame(product(range(12), "SL"), columns=["product", "size"]).assign(
    title=lambda rows: "Jumper " + rows["product"].astype(str),
    name=lambda rows: rows.title + " - " + rows["size"],
    sku=lambda rows: "J" + rows["product"].astype(str) + rows["size"],
)


def _lines():
    """90 orders by 30 buyers. Every third buyer has no account, and every ninth order is void."""
    pick = np.random.default_rng(0)
    rows = pd.concat(
        VARIANTS.iloc[pick.choice(24, 1 + order % 4, replace=False)].assign(order=1000 + order)
        for order in range(90)
    ).reset_index(drop=True)
    buyer = rows.order * 7 % 30
    return rows.assign(
        line=rows.groupby("order").cumcount() + 1,
        buyer=buyer,
        account=(buyer + 1).where(buyer % 3 > 0).astype("Int64"),
        email="b" + buyer.astype(str) + "@example.com",
        time=START + pd.to_timedelta((rows.order - 1000) * 8, "h"),
        void=rows.order % 9 == 0,
    )


LINES = _lines()
FIRST, KEPT = LINES.line == 1, LINES[~LINES.void]


def status(good, *bad):
    return [
        bad[x % len(bad)] if void else good
        for x, void in zip(LINES.order // 9, LINES.void, strict=True)
    ]


def spelt(form):
    return LINES.time.dt.strftime(form)


def orders():
    """Those that count, each with its first line and all its lines."""
    return [(lines.iloc[0], lines) for _, lines in KEPT.groupby("order")]


def shopify_orders():
    paid = pd.Series(status("partially_refunded", "voided", "refunded", "paid", "expired"))
    return {
        "Name": "#" + LINES.order.astype(str),
        "Email": LINES.email,
        "Financial Status": paid.where(FIRST),
        "Fulfillment Status": pd.Series("unfulfilled", LINES.index).where(FIRST),
        "Created at": spelt("%Y-%m-%d %H:%M:%S +0000"),
        "Lineitem quantity": 1,
        "Lineitem name": LINES.name,
        "Lineitem sku": LINES.sku,
        "Cancelled at": spelt("%Y-%m-%d %H:%M:%S +0000").where(FIRST & (paid == "paid")),
        "Id": (5_500_000_000_000 + LINES.order).where(FIRST).astype("Int64"),
        "Receipt Number": None,
    }


def woocommerce_orders():
    return {
        "Order Number": LINES.order,
        "Order Status": status("Completed", "Cancelled", "Failed", "Refunded"),
        "Order Date": spelt("%Y-%m-%d %H:%M"),
        "Email (Billing)": LINES.email,
        "SKU": LINES.sku,
        "Item #": LINES.line,
        "Item Name": LINES.name,
        "Quantity (- Refund)": 1,
    }


def woocommerce_first_lines():
    rows = pd.DataFrame(woocommerce_orders())
    return rows.assign(**rows.iloc[:, :4].where(FIRST, axis=0))


def magento_orders():
    lines = pd.DataFrame(
        {
            "item_id": LINES.index * 2 + 1,
            "order_id": LINES.order,
            "parent_item_id": None,
            "created_at": LINES.time,
            "product_id": LINES["product"] + 1,
            "sku": LINES.sku,
            "qty_ordered": "1.0000",
            "status": status("complete", "closed", "canceled", "fraud"),
            "customer_id": LINES.account,
            "customer_email": LINES.email,
        }
    )
    children = lines.assign(parent_item_id=lines.item_id, item_id=lines.item_id + 1)
    return pd.concat([lines, children]).sort_values("item_id")


def amazon_orders():
    return {
        "amazon-order-id": "202-0000000-000" + LINES.order.astype(str),
        "order-item-id": 10**13 + LINES.index,
        "purchase-date": spelt("%Y-%m-%dT%H:%M:%S+00:00"),
        "last-updated-date": "2025-06-01T00:00:00+00:00",
        "order-status": "Shipped",
        "buyer-email": LINES.email,
        "sku": LINES.sku,
        "asin": "B0" + LINES.sku,
        "item-status": status("Shipped", "Cancelled"),
        "quantity-purchased": 1,
    }


def ga4_events():
    for first, lines in orders():
        event = {"event_timestamp": str(first.time.value // 1000), "user_pseudo_id": first.email}
        items = [{"item_id": x, "item_name": "(not set)", "quantity": "1"} for x in lines.sku]
        yield event | {"event_name": "page_view", "items": []}
        ecommerce = {"transaction_id": str(first.order)}
        yield event | {"event_name": "purchase", "ecommerce": ecommerce, "items": items}


def segment_events():
    for first, lines in orders():
        account = None if pd.isna(first.account) else int(first.account)
        call = {"anonymousId": str(first.buyer), "userId": account, "timestamp": f"{first.time}Z"}
        # Prices are numbers in one call and text in the next.
        price = 9.5 if first.order % 2 else "9.50"
        products = [{"product_id": sku, "price": price} for sku in lines.sku]
        yield call | {"type": "page", "properties": {"path": "/"}}
        properties = {"order_id": int(first.order), "products": products}
        yield call | {"type": "track", "event": "Order Completed", "properties": properties}


def segment_table():
    calls = pd.json_normalize([x for x in segment_events() if x["type"] == "track"])
    calls.columns = calls.columns.str.removeprefix("properties.")
    return calls.assign(products=calls.products.map(json.dumps))


def snowplow_events():
    schema = "com_snowplowanalytics_snowplow_ecommerce"
    return [
        {
            "collector_tstamp": first.time + pd.Timedelta("1h"),
            "event": "unstruct",
            "user_id": None,
            "domain_userid": first.email,
            "network_userid": f"n{first.order}",
            "derived_tstamp": first.time,
            f"unstruct_event_{schema}_snowplow_ecommerce_action_1": '{"type": "transaction"}',
            f"contexts_{schema}_product_1": json.dumps([{"id": sku} for sku in lines.sku]),
            f"contexts_{schema}_transaction_1": json.dumps([{"transaction_id": str(first.order)}]),
        }
        for first, lines in orders()
    ]


def unknown_platform():
    return {
        "Invoice": LINES.order,
        "Sold on": spelt("%d %b %Y %H:%M").where(FIRST),
        "Dispatch Date": "2025-06-01",
        "Customer ID": LINES.account.fillna(0).where(FIRST),
        "Contact email": LINES.email.where(FIRST),
        "Item": LINES.line * 10,
        "Product Code": LINES.sku,
        "Payment Status": pd.Series(status("PAID", "CANCELED", "Declined")).where(FIRST),
    }


TABLES = {
    "Shopify's orders": shopify_orders,
    "WooCommerce's orders": woocommerce_orders,
    "WooCommerce's orders, on first lines": woocommerce_first_lines,
    "Magento's orders": magento_orders,
    "Amazon's order reports": amazon_orders,
    "Segment's events": segment_table,
    "Snowplow's events": snowplow_events,
    "": unknown_platform,
}
RECORDS = {"Google Analytics 4's events": ga4_events, "Segment's events": segment_events}


def shopify_products(handle="Handle", sku="Variant SKU"):
    first = VARIANTS["size"] == "S"
    rows = pd.DataFrame(
        {
            handle: "jumper-" + VARIANTS["product"].astype(str),
            "Title": VARIANTS.title.where(first),
            "Vendor": ("Mill " + (VARIANTS["product"] % 3).astype(str)).where(first),
            "Option1 Value": VARIANTS["size"],
            sku: VARIANTS.sku,
        }
    )
    images = rows[[handle]].drop_duplicates().assign(**{"Image Src": "back.jpg"})
    return pd.concat([rows, images]).sort_index(kind="stable")


def woocommerce_products():
    parents = VARIANTS.drop_duplicates("product")
    columns = {"Type": "variable", "SKU": None, "Name": parents.title, "Parent": None}
    vendor = "Mill " + (parents["product"] % 3).astype(str)
    parents = pd.DataFrame({"ID": parents["product"] + 100, **columns, "Brands": vendor})
    columns = {"Type": "variation", "SKU": VARIANTS.sku, "Name": VARIANTS.name}
    parent = "id:" + (VARIANTS["product"] + 100).astype(str)
    return pd.concat([parents, pd.DataFrame({"ID": VARIANTS.index, **columns, "Parent": parent})])


def magento_products():
    vendor = "Mill " + (VARIANTS["product"] % 3).astype(str)
    rows = pd.DataFrame({"sku": VARIANTS.sku, "store_view_code": None, "product_type": "simple"})
    return pd.concat([rows.assign(store_view_code="fr"), rows.assign(manufacturer=vendor)])


def merchant_feed():
    vendor = "Mill " + (VARIANTS["product"] % 3).astype(str)
    rows = {"id": VARIANTS.sku, "title": VARIANTS.title, "item_group_id": VARIANTS["product"]}
    rows = pd.DataFrame(rows).assign(availability="in_stock", brand=vendor)
    return pd.concat([rows.assign(language=language) for language in ("en", "fr")])


# Each with the column that has the maker.
CATALOGUES = {
    "Shopify's products": (shopify_products, "Vendor"),
    "Shopify's products, newer": (lambda: shopify_products("URL handle", "SKU"), "Vendor"),
    "WooCommerce's products": (woocommerce_products, "Brands"),
    "Magento's products": (magento_products, "manufacturer"),
    "Google's Merchant feed": (merchant_feed, "brand"),
}


def judge_me():
    rows = LINES.drop_duplicates(["email", "product"])
    return pd.DataFrame(
        {
            "title": "Good",
            "body": "Warm and well made.",
            "rating": rows.order % 5 + 1,
            "review_date": rows.time.dt.strftime("%Y-%m-%d %H:%M:%S UTC"),
            "curated": rows.void.map({True: "spam", False: "ok"}),
            "reviewer_name": "Sam",
            "reviewer_email": rows.email,
            "product_id": 7_100_000_000_000 + rows["product"],
            "product_handle": "jumper-" + rows["product"].astype(str),
        }
    )
