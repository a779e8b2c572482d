"""The peers on the tasks of events. Each gives a function from users' codes to items' scores."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from bench.events import NEW_ITEMS, catalogue, task
from bench.peers import Implicit


class Peer:
    """One of the functions below on a task, with as much of ``recommend`` as ``score`` calls."""

    def __init__(self, name, fit, **settings):
        self.rows = rows_of(name)
        self.scores = fit(self.rows, **settings)

    def recommend(self, users, k, exclude_seen=True, allow=None, domain=None):
        rows, found = self.rows, []
        items, codes = rows.items, rows.users.get_indexer(users)
        if domain is not None:
            allow = rows.frame.item[rows.frame.domain == domain]
        listed = np.arange(len(items)) if allow is None else np.flatnonzero(items.isin(allow))
        for some in np.array_split(codes, len(codes) // 200 + 1):
            cells = self.scores(some)
            cells = cells.toarray() if sparse.issparse(cells) else np.asarray(cells)
            cells = cells + rows.tie_breaks
            if exclude_seen:
                cells[rows.seen[some].nonzero()] = -np.inf
            cells = -cells.take(listed, axis=1)
            best = cells.argpartition(k)[:, :k]
            found.append(np.take_along_axis(best, np.take_along_axis(cells, best, 1).argsort(), 1))
        lists = {
            "user": rows.users.take(codes.repeat(k)),
            "item": items[listed[np.vstack(found).ravel()]],
        }
        return pd.DataFrame(lists | {"rank": np.tile(np.arange(1, k + 1), len(codes))})


class Rows:
    """A task's training rows in codes. Its domains and kinds of event are pooled."""

    def __init__(self, name):
        self.name, self.frame = name, task(name)[0]
        self.user, self.users = pd.factorize(self.frame.user)
        self.items = pd.Index((catalogue(name) if name in NEW_ITEMS else self.frame).item.unique())
        self.item = self.items.get_indexer(self.frame.item)
        self.seen = self.faded()
        self.tie_breaks = 1e-12 * self.seen.sum(axis=0).A1  # toward the popular

    def faded(self, days=None, events=None, repeats=False):
        """Users by items, with a half-life in ``days``, or in the user's later ``events``."""
        weights, times = np.ones(len(self.frame)), self.frame.get("timestamp")
        if days:
            weights *= 0.5 ** (
                (times.max() - times).to_numpy(float, na_value=np.inf) / 86400 / days
            )
        if events:
            later = times[::-1].fillna(0).groupby(self.user[::-1]).rank("first", ascending=False)
            weights *= 0.5 ** ((later.to_numpy(float)[::-1] - 1) / events)
        cells = pd.Series(weights).groupby([self.user, self.item]).agg("sum" if repeats else "max")
        at, shape = (
            [cells.index.get_level_values(x) for x in (0, 1)],
            (len(self.users), len(self.items)),
        )
        return sparse.csr_matrix((cells.to_numpy(np.float32), tuple(at)), shape)


rows_of = functools.lru_cache(1)(Rows)


def als(rows, alpha, ridge, **fading):
    model = Implicit(128, alpha, ridge).fit_matrix(rows.faded(**fading)).model
    return lambda users: model.user_factors[users] @ model.item_factors.T


def ease(rows, ridge, **fading):
    return _linked(rows, "DenseSLIMRecommender", fading, reg=ridge)


def rp3beta(rows, beta, top_k, **fading):
    return _linked(rows, "RP3betaRecommender", fading, beta=beta, top_k=top_k)


def tf_idf(rows, sublinear, least):
    texts = catalogue(rows.name).drop(columns="item").fillna("").agg(" ".join, axis=1)
    terms = TfidfVectorizer(
        stop_words="english", min_df=least, sublinear_tf=sublinear, dtype=np.float32
    )
    terms = terms.fit_transform(texts)
    return lambda users: (terms @ (rows.seen[users] @ terms).T.toarray()).T


def best_sellers(rows, **fading):
    """With no half-life, the most popular."""
    counts = rows.faded(**fading).sum(axis=0).A1
    return lambda users: np.broadcast_to(counts, (len(users), len(counts)))


def own_history(rows, prior, **fading):
    """The user's own counts, plus up to ``prior`` for the recent best sellers."""
    counts, sales = rows.faded(repeats=True, **fading), rows.faded(days=7).sum(axis=0).A1
    return lambda users: counts[users].toarray() + prior * sales / sales.max()


def _linked(rows, kind, fading, **settings):
    links, histories = _links(rows, kind, **settings), rows.faded(**fading)
    return lambda users: histories[users] @ links


@functools.lru_cache(1)
def _links(rows, kind, **settings):
    links = getattr(pytest.importorskip("irspack"), kind)(rows.seen, **settings).learn().W
    return links.tocsr() if sparse.issparse(links) else np.ascontiguousarray(links)
