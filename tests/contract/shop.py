"""A small shop in which each of three clubs buys its own third of the catalogue."""

import functools

import numpy as np
import pandas as pd

from tests.contract.registry import make

DAY = 86_400
START = 1_700_000_000
TOPICS = ["garden hose", "violin string", "chess clock"]
CATALOGUE = pd.DataFrame(
    {
        "item": range(63),  # nobody has the last three
        "domain": ["books", "music"] * 31 + ["books"],
        "title": [f"The {TOPICS[item % 3]} number {item}" for item in range(63)],
        "brand": [None if item % 10 == 9 else f"brand {item % 4}" for item in range(63)],
        "series": [item % 5 for item in range(63)],
    }
)


def _orders(users=150, items=60):
    rng = np.random.default_rng(0)
    own = np.arange(users)[:, None] % 3 == np.arange(items) % 3
    user, item = np.nonzero(rng.random((users, items)) < np.where(own, 0.45, 0.02))
    columns = {"user": user, "item": item, "domain": CATALOGUE.domain[item].to_numpy()}
    columns["rating"] = rng.choice([2, 4, 5, 1, 3], len(user), p=[0.05, 0.4, 0.45, 0.05, 0.05])
    return pd.DataFrame(columns | {"timestamp": START + rng.integers(0, 100 * DAY, len(user))})


ORDERS = _orders()


@functools.cache
def shop_model(name):
    return make(name).fit(ORDERS, item_features=CATALOGUE)


def lists_by_user(frame):
    return frame.groupby("user").item.agg(list).to_dict()
