"""The tasks of lists from events, in ``XDCF_DATA/events``, and one scorer for every library."""

import functools

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

import xdcf
from bench.tasks import data

TASKS = [
    *("ml-1m-random", "gowalla", "ml-1m-next", "beauty-next", "retailrocket-next"),
    *("tweets-future", "music-future", "retail-future", "journey-future"),
    *("sport-cloth", "sport-cloth-cold", "food-kitchen-next", "douban-new-users"),
]
NEW_ITEMS = ["ml-1m-new-items", "citeulike-new-items"]
# A test item is ranked against 999 random items of its domain.
SAMPLED = ("sport-cloth", "sport-cloth-cold", "food-kitchen-next")
BUYING_AGAIN = ("retail-future", "journey-future")


@functools.cache
def task(name):
    """The training rows, and the test rows of users who have any."""
    frame = data(f"events/{name}")
    train, test = (frame[frame.test == held].drop(columns="test") for held in (False, True))
    return train, test[test.user.isin(train.user)]


def catalogue(name):
    return data(f"events/{name}-items")


def ranker(name, **settings):
    """With the defaults, but for what the task says about itself."""
    if name.endswith("-next"):
        settings["holdout"] = "last"
    if "event" in task(name)[0]:
        settings["target"] = "buy"
    return xdcf.Ranker(**settings)


def gains(lists, test, k=10):
    """Each test user's NDCG. ``lists`` has a user, an item and a rank in each row."""
    wanted, discounts = test[["user", "item"]].drop_duplicates(), 1 / np.log2(np.arange(2, k + 2))
    hits, counts = lists[lists["rank"] <= k].merge(wanted), wanted.groupby("user").size()
    found = pd.Series(discounts[hits["rank"] - 1]).groupby(hits.user).sum()
    return found.reindex(counts.index, fill_value=0) / discounts.cumsum()[counts.clip(upper=k) - 1]


def sampled_ndcg(model, test, domain, items):
    """The exact expectation, from each test item's rank among all the domain's ``items``."""
    depth = items // 40  # below that, the chance of a place in the sampled top ten is under 0.001
    above = hypergeom.pmf(np.arange(10), items - 1, np.arange(depth)[:, None], 999)
    expected, total = above @ (1 / np.log2(np.arange(2, 12))), 0
    for users in np.array_split(test.user.unique(), len(test) // 2000 + 1):
        hits = model.recommend(users, depth, domain=domain).merge(test[["user", "item"]])
        total += expected[hits["rank"] - 1].sum()
    return total / len(test)


def score(model, name):
    """NDCG over all the task's test users: at 20 on gowalla, as published, and elsewhere at 10."""
    train, test = task(name)
    if name in SAMPLED:
        items = train.groupby("domain").item.nunique()
        by_domain = test.groupby("domain")
        return np.mean([sampled_ndcg(model, rows, each, items[each]) for each, rows in by_domain])
    options, k = {"exclude_seen": name not in BUYING_AGAIN}, 20 if name == "gowalla" else 10
    if name in NEW_ITEMS:
        options["allow"] = test.item.unique()
    if name == "douban-new-users":
        options["domain"] = "music"
    return gains(model.recommend(test.user.unique(), k, **options), test, k).mean()
