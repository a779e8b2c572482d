"""A shop that is too large to be scored whole, and one whose products come in sizes."""

import functools

import numpy as np
import pandas as pd

import xdcf
from tests.ranking.planted import clubs, dated

COUNT = 1500
_codes = np.arange(COUNT)
PRODUCTS = pd.DataFrame(
    {
        "item": _codes,
        "title": [f"family{x % 6} thing{x % 50}" for x in _codes],
        "brand": [None if x % 11 == 0 else f"Brand {x % 7}" for x in _codes],
        "price": np.where(_codes % 13 == 0, np.nan, _codes % 97 + 0.5),
        "margin": np.random.default_rng(0).lognormal(0, 1, COUNT),
        "tags": [["sale, new", "adult", "new, adult, gift", None][x % 4] for x in _codes],
        "status": np.where(_codes % 10 == 3, "Draft", "active"),
    }
)
EVENTS = dated(clubs(users=500, items=COUNT, each=14))
USERS = list(range(12))

SIZES = ["S", "M", "L"]
VARIANTS = pd.DataFrame(
    [(f"{x}-{size}", f"p{x}", size, f"kind{x % 6}") for x in range(120) for size in SIZES],
    columns=["item", "handle", "size", "title"],
)
_sold = dated(clubs())
_size = np.random.default_rng(0).choice(SIZES, len(_sold), p=[0.15, 0.7, 0.15])
SIZED = _sold.assign(item=_sold.item.astype(str) + "-" + _size)


@functools.cache
def model():
    return xdcf.Ranker().fit(EVENTS, item_features=PRODUCTS)


@functools.cache
def sized_model():
    return xdcf.Ranker(product="handle").fit(SIZED, item_features=VARIANTS)


def lists(frame):
    asked, listed = ("item", "similar_item") if "similar_item" in frame else ("user", "item")
    return frame.groupby(asked)[listed].agg(list).to_dict()


def handle(items):
    return [f"p{item.partition('-')[0]}" for item in items]
