"""Capped lists against a plain walk down the whole ranking, and how much is scored for them."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xdcf.data.sparse import Sparse
from xdcf.ranking.lists import Lists
from xdcf.ranking.query import Cap, Query
from xdcf.ranking.rules.selection import select

USERS = np.arange(4)


class Shop:
    """Scores that fall with an item's code, give or take each user's taste."""

    def __init__(self, items, seed=0):
        rng = np.random.default_rng(seed)
        noise = rng.lognormal(0, 0.3, (len(USERS), items))
        self.scores = (noise / np.arange(1, items + 1)).astype(np.float32)
        self.weights = rng.uniform(0.3, 1, noise.shape).astype(np.float32)
        self.scored = 0

    def ranking(self, query, row):
        user, items = query.users[row], np.arange(self.scores.shape[1])
        items = items if query.allowed is None else items[query.allowed]
        if query.deny is not None:
            items = np.setdiff1d(items, query.deny.rows(np.array([row])).columns)
        return items[np.argsort(-self.scores[user, items], kind="stable")]

    def top(self, query, k, threads):
        self.scored += k * len(query.users)
        entries = Lists.blank(query, k)
        for row, user in enumerate(query.users):
            items = self.ranking(query, row)[:k]
            entries.items[row, : len(items)] = entries.because[row, : len(items)] = items
            entries.scores[row, : len(items)] = self.scores[user, items]
        return entries

    def weigh(self, query, items):
        return self.weights[query.users[:, None], items]

    def walk(self, query, row, is_weighed):
        items = self.ranking(query, row)
        if is_weighed:
            items = items[np.argsort(-(self.scores * self.weights)[row, items], kind="stable")]
        kept, counts = [], [Counter() for _ in query.caps]
        for item, *groups in zip(items, *(cap.groups[items] for cap in query.caps), strict=True):
            rules = list(zip(groups, query.caps, counts, strict=True))
            if all(group < 0 or count[group] < cap.limit for group, cap, count in rules):
                kept.append(item)
                for group, _, count in rules:
                    count[group] += 1
        return kept[: query.k]

    def check(self, is_weighed, **fields):
        query, weigh = Query(USERS, reasons=True, **fields), self.weigh if is_weighed else None
        chosen = select(query, self.scores.shape[1], self.top, weigh, 1)
        for row, items in enumerate(chosen.items):
            assert items[items >= 0].tolist() == self.walk(query, row, is_weighed)
        assert (chosen.because == chosen.items)[chosen.items >= 0].all()


def groups_of(shape, items):
    codes, rng = np.arange(items), np.random.default_rng(0)
    groups = {
        "one": 0 * codes,
        "three": codes % 3,
        "many": rng.integers(0, items // 10, items),
        "tiers": codes * 5 // items,
        "giant": np.maximum(codes - items + 6, 0),
        "skewed": np.minimum(rng.zipf(3, items), 9),
        "blanks": np.where(codes % 400 == 399, -1, codes % 2),
    }
    return groups[shape].astype(np.int32)


SHAPES = ["one", "three", "many", "tiers", "giant", "skewed", "blanks"]


@settings(max_examples=60)
@given(
    caps=st.lists(st.tuples(st.sampled_from(SHAPES), st.integers(1, 4)), max_size=3),
    k=st.integers(1, 40),
    is_weighed=st.booleans(),
    share=st.sampled_from([0.01, 0.6, 1]),
    seed=st.integers(0, 99),
)
def test_a_capped_list_is_the_greedy_one(caps, k, is_weighed, share, seed):
    items, rng = 1000, np.random.default_rng(seed)
    denied = np.nonzero(rng.random((len(USERS), items)) < [[0], [0.1], [0.5], [0.99]])
    Shop(items, seed).check(
        is_weighed,
        k=k,
        caps=tuple(Cap(groups_of(shape, items), limit) for shape, limit in caps),
        allowed=None if share == 1 else rng.random(items) < share,
        deny=Sparse.of_pairs(*(x.astype(np.int32) for x in denied), len(USERS), items),
    )


@pytest.mark.parametrize("is_weighed", [False, True])
@pytest.mark.parametrize(
    ("shapes", "k"),
    [(["one"], 10), (["three"], 10), (["three"], 1000), (["giant"], 10), (["three", "giant"], 10)],
    ids=str,
)
def test_a_cap_that_cannot_fill_a_list_scores_few_items(shapes, k, is_weighed):
    items, shop = 4000, Shop(4000)
    # The first user has seen every item of the giant's rivals.
    seen = Sparse(np.array([0, 5, 5, 5, 5]), np.arange(items - 5, items, dtype=np.int32), items)
    caps = tuple(Cap(groups_of(shape, items), 2) for shape in shapes)
    shop.check(is_weighed, k=k, caps=caps, deny=seen)
    assert shop.scored <= 100 * len(USERS)
