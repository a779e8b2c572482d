"""The peer libraries, each behind ``prepare`` (its own data structure), ``fit`` and ``predict``."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from threadpoolctl import threadpool_limits

from bench.tasks import pooled


class Cornac:
    """MF with no seed, since a seed drops it to one thread."""

    def __init__(self, penalty, epochs):
        self.cornac = pytest.importorskip("cornac")
        self.settings = {"k": 32, "learning_rate": 0.01, "lambda_reg": penalty, "max_iter": epochs}

    def prepare(self, frame):
        rows = pooled(frame)
        triples = zip(rows.user.tolist(), rows.item.tolist(), rows.rating.tolist(), strict=True)
        return self.cornac.data.Dataset.from_uir(list(triples))

    def fit(self, data):
        self.data, self.model = data, self.cornac.models.MF(**self.settings).fit(data)
        return self

    def predict(self, frame):
        rows, data = pooled(frame), self.data
        users = rows.user.map(data.uid_map).fillna(data.num_users).astype(int)
        items = rows.item.map(data.iid_map).fillna(data.num_items).astype(int)
        return [self.model.rate(user, item) for user, item in zip(users, items, strict=True)]


class Surprise:
    """SVD with its defaults."""

    def __init__(self):
        self.surprise = pytest.importorskip("surprise")

    def prepare(self, frame):
        reader = self.surprise.Reader(rating_scale=(frame.rating.min(), frame.rating.max()))
        return self.surprise.Dataset.load_from_df(pooled(frame), reader).build_full_trainset()

    def fit(self, data):
        self.model = self.surprise.SVD(random_state=0).fit(data)
        return self

    def predict(self, frame):
        rows = pooled(frame)
        pairs = zip(rows.user.tolist(), rows.item.tolist(), strict=True)
        return [self.model.predict(user, item).est for user, item in pairs]


class WhoRatedWhat:
    """Training rows as codes and a sparse matrix. The last code of each side is the unknown."""

    def __init__(self, frame):
        rows = pooled(frame)
        (self.user, self.users), (self.item, self.items) = map(pd.factorize, (rows.user, rows.item))
        shape = (len(self.users) + 1, len(self.items) + 1)
        ones = np.ones(len(rows), np.float32)
        self.matrix = sparse.csr_matrix((ones, (self.user, self.item)), shape)

    def codes(self, frame):
        rows = pooled(frame)
        user, item = self.users.get_indexer(rows.user), self.items.get_indexer(rows.item)
        return user % self.matrix.shape[0], item % self.matrix.shape[1]


class MyFM:
    """Ordered probit at rank 16, with each side's ID and its set of partners as features."""

    def __init__(self):
        self.myfm = pytest.importorskip("myfm")

    def prepare(self, frame):
        self.seen = seen = WhoRatedWhat(frame)
        self.levels = np.arange(frame.rating.min(), frame.rating.max() + 1)
        users, items = seen.matrix.shape
        domain = pd.factorize(frame.domain)[0] if "domain" in frame else np.zeros(len(frame), int)
        domains = sparse.csr_matrix(
            (np.ones(len(frame)), (seen.item, domain)), (items, domain.max() + 1)
        )

        def scaled(matrix):
            return sparse.diags(np.maximum(matrix.getnnz(axis=1), 1) ** -0.5) @ matrix

        self.tables = (
            sparse.hstack([sparse.eye(users), scaled(seen.matrix)], "csr"),
            sparse.hstack([sparse.eye(items), scaled(seen.matrix.T), domains.sign()], "csr"),
        )
        self.groups = [users, items, items, users, domains.shape[1]]
        return self._blocks(seen.user, seen.item), np.searchsorted(self.levels, frame.rating)

    def fit(self, data):
        blocks, levels = data
        self.model = self.myfm.MyFMOrderedProbit(rank=16, random_seed=0)
        self.model.fit(
            None, levels, X_rel=blocks, n_iter=200, n_kept_samples=190, group_shapes=self.groups
        )
        return self

    def predict_proba(self, frame):
        return self.model.predict_proba(None, X_rel=self._blocks(*self.seen.codes(frame)))

    def _blocks(self, *codes):
        return [self.myfm.RelationBlock(*pair) for pair in zip(codes, self.tables, strict=True)]


class Implicit:
    """ALS on who rated what, with BLAS held to one thread while it fits, as its docs ask."""

    def __init__(self, factors, alpha, regularization, iterations=15):
        als = pytest.importorskip("implicit.cpu.als").AlternatingLeastSquares
        with threadpool_limits(1, "blas"):
            self.model = als(factors, regularization, alpha, iterations=iterations, random_state=0)

    def fit(self, frame):
        self.seen = WhoRatedWhat(frame)
        return self.fit_matrix(self.seen.matrix[:-1, :-1])

    def fit_matrix(self, matrix):
        self.matrix = matrix
        with threadpool_limits(1, "blas"):
            self.model.fit(self.matrix, show_progress=False)
        return self

    def lists(self, users):
        codes = self.seen.users.get_indexer(users)
        items, _ = self.model.recommend(codes, self.matrix[codes], N=10)
        return dict(zip(users, self.seen.items.to_numpy()[items], strict=True))
