"""The tasks of carts, next orders, audiences and sessions, each with tuned counting beside it.

The counting has the best of a small grid on the test rows.
"""

import functools
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse

from bench.events import gains
from bench.tasks import data

SHOPS = ["retail-future", "journey-future"]
DAY = 86_400


@functools.cache
def orders(name, validation=False):
    """A user's rows of one time are an order. ``validation`` splits the training rows again."""
    rows = data(f"events/{name}")
    if validation:
        rows = rows[~rows.test]
        rows = rows.assign(test=rows.timestamp >= rows.timestamp.quantile(0.9))
    return rows.assign(order=rows.groupby(["user", "timestamp"]).ngroup())


def past(rows):
    return rows[~rows.test].drop(columns="test")


def carts(rows):
    """Of each customer's first test order of 4 to 40 known items: 1 to 3 given, and the rest."""
    train, rng = past(rows), np.random.default_rng(0)
    lines = rows[rows.test & rows.user.isin(train.user) & rows.item.isin(train.item)]
    lines = lines.drop_duplicates(["order", "item"])
    lines = lines[lines.groupby("order").item.transform("size").between(4, 40)]
    lines = lines[lines.timestamp == lines.groupby("user").timestamp.transform("min")]
    lines = lines.sample(frac=1, random_state=0)[["user", "item"]]
    sizes = pd.Series(rng.integers(1, 4, lines.user.nunique()), lines.user.unique())
    given = lines.groupby("user").cumcount() < lines.user.map(sizes)
    return lines[given], lines[~given]


def last_orders(rows):
    """The rows, with the last order of each customer who has three or more as the test."""
    by_user = rows.groupby("user")
    is_last = rows.timestamp == by_user.timestamp.transform("max")
    return rows.assign(test=is_last & (by_user.order.transform("nunique") >= 3))


def new_buyers(rows):
    """The first-time buyers of 200 items that have ten or more, and a tenth of the customers."""
    train = past(rows)
    new = rows[rows.test & rows.user.isin(train.user) & rows.item.isin(train.item)]
    new = new[["user", "item"]].drop_duplicates()
    new = new.merge(train[["user", "item"]].drop_duplicates(), how="left", indicator=True)
    new = new[new._merge == "left_only"]
    counts = new.item.value_counts().sort_index()
    items = counts[counts >= 10].sample(200, random_state=0).index
    return new.loc[new.item.isin(items), ["user", "item"]], train.user.nunique() // 10


def share_held(audiences, buyers):
    held = buyers.merge(audiences).groupby("item").size()
    return (held / buyers.groupby("item").size()).fillna(0).mean()


class Counts:
    """Faded counts of the training rows, and lists from them."""

    def __init__(self, train):
        train = train.drop_duplicates(["order", "item"])
        (self.user, self.users), (self.item, self.items) = map(
            pd.factorize, (train.user, train.item)
        )
        self.order = pd.factorize(train.order)[0]
        self.age = (train.timestamp.max() - train.timestamp.to_numpy()) / DAY
        self.own_age = (train.groupby("user").timestamp.transform("max") - train.timestamp) / DAY

    def own(self, half_life, ages=None):
        weights = 0.5 ** (np.asarray(self.age if ages is None else ages) / half_life)
        return sparse.csr_array((weights, (self.user, self.item)))

    def together(self, given, half_life, size_power, count_power):
        """A row for each user of ``given``, whose best item scores 1."""
        lines = sparse.csr_array((np.ones(len(self.item)), (self.order, self.item)))
        weights = 0.5 ** (self.age / half_life) * np.bincount(self.order)[self.order] ** -size_power
        by_item = sparse.csr_array((weights, (self.item, self.order)))
        counts, baskets = by_item.sum(axis=1), self.matrix(given)
        scores = (baskets * counts**-0.8 @ by_item @ lines * counts**-count_power).toarray()
        scores[baskets.nonzero()] = 0
        return scores / (scores.max(axis=1, keepdims=True) + 1e-30)

    def matrix(self, rows):
        cells = pd.factorize(rows.user)[0], self.items.get_indexer(rows.item)
        return sparse.csr_array((np.ones(len(rows)), cells), (rows.user.nunique(), len(self.items)))

    def ndcg(self, scores, users, wanted):
        best = np.argpartition(-scores, 10)[:, :10]
        best = np.take_along_axis(best, np.take_along_axis(-scores, best, 1).argsort(), 1)
        lists = {"user": np.repeat(users, 10), "item": self.items[best.ravel()]}
        return gains(pd.DataFrame(lists).assign(rank=np.arange(best.size) % 10 + 1), wanted).mean()


def counted_carts(rows):
    """The NDCG for strangers, and for customers."""
    counts, (given, wanted) = Counts(past(rows)), carts(rows)
    users, grid = given.user.unique(), list(product([30.0, 90.0, 365.0], [0.5, 1.0], [0.0, 0.3]))
    found = {x: counts.ndcg(counts.together(given, *x), users, wanted) for x in grid}
    together, mixed = counts.together(given, *max(found, key=found.get)), []
    for half_life, weight in product([30, 90, 365], [0.5, 1, 2, 4]):
        own = counts.own(half_life)[counts.users.get_indexer(users)].toarray()
        own[counts.matrix(given).nonzero()] = 0
        own /= own.max(axis=1, keepdims=True) + 1e-30
        mixed.append(counts.ndcg(together + weight * own, users, wanted))
    return max(found.values()), max(mixed)


def counted_next_orders(rows):
    counts, wanted, found = Counts(past(rows)), rows[rows.test], []
    users, sales = wanted.user.unique(), counts.own(30).sum(axis=0)
    for half_life, weight in product([30, 90, 365], [0.01, 0.5]):
        own = counts.own(half_life, counts.own_age)[counts.users.get_indexer(users)].toarray()
        found.append(counts.ndcg(own + weight * sales / sales.max(), users, wanted))
    return max(found)


def counted_audiences(rows):
    """By the busiest recent customers who lack the item."""
    counts, (buyers, k), found = Counts(past(rows)), new_buyers(rows), []
    items = buyers.item.unique()
    for half_life in (14, 30, 90, 365):
        own = counts.own(half_life)
        scores = own.sum(axis=1) * (own[:, counts.items.get_indexer(items)].toarray().T == 0)
        best = counts.users[np.argsort(-scores)[:, :k].ravel()]
        found.append(share_held(pd.DataFrame({"item": items.repeat(k), "user": best}), buyers))
    return max(found)


def cart_scores(model, rows):
    """As ``counted_carts``."""
    given, wanted = carts(rows)
    strangers = [x.assign(user="new " + x.user.astype(str)) for x in (given, wanted)]
    return [gains(model.recommend(basket=x), y).mean() for x, y in (strangers, (given, wanted))]


def next_order_score(model, rows):
    wanted = rows[rows.test]
    lists = model.recommend(wanted.user.unique(), placement="next", exclude_seen=False)
    return gains(lists, wanted).mean()


def audience_score(model, rows):
    buyers, k = new_buyers(rows)
    return share_held(model.audience(buyers.item.unique(), k), buyers)


def session_scores(model, rows, cases=20_000):
    """The hit rate and the MRR at 20, of the click after a prefix of a test session."""
    rows = rows[rows.test].sort_values(["user", "timestamp"]).reset_index(drop=True)
    clicks = rows[rows.user.duplicated()].sample(cases, random_state=0).reset_index(names="case")
    history = clicks[["case", "user", "timestamp"]].merge(rows, on="user", suffixes=("_next", ""))
    history = history[history.timestamp < history.timestamp_next]
    history, clicks = (x.assign(user="case " + x.case.astype(str)) for x in (history, clicks))
    options = {"k": 20, "exclude_seen": False, "unknown": "ignore"}
    lists = model.recommend(history=history[["user", "item", "timestamp"]], **options)
    ranks = lists.merge(clicks[["user", "item"]])["rank"]
    return len(ranks) / cases, (1 / ranks).sum() / cases
