"""Lists under rules against a plain walk down the whole ranking, and how much is scored."""

from collections import Counter

import numpy as np
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st

from xdcf import _core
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
        boosted = query.boosted(items, self.scores[user, items])
        return items[np.lexsort((-boosted, ~np.isin(items, query.pins)))]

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
        scores = query.boosted(
            items, (self.scores * (self.weights if is_weighed else 1))[row, items]
        )
        pins = zip(query.pin_places.tolist(), query.pins.tolist(), strict=True)
        pins = {place: item for place, item in pins if item in items}
        counts = Counter(
            (at, cap.groups[x]) for at, cap in enumerate(query.caps) for x in pins.values()
        )
        kept = []
        for item in items[np.argsort(-scores, kind="stable")]:
            groups = [(at, cap.groups[item]) for at, cap in enumerate(query.caps)]
            is_open = all(x < 0 or counts[at, x] < query.caps[at].limit for at, x in groups)
            if is_open and item not in pins.values():
                kept.append(item)
                counts.update(groups)
        for place, item in pins.items():
            kept.insert(place, item)
        return kept[query.offset : query.offset + query.k]

    def check(self, is_weighed, **fields):
        query, weigh = Query(USERS, reasons=True, **fields), self.weigh if is_weighed else None
        chosen = select(query, self.scores.shape[1], self.top, weigh, 1)
        for row, items in enumerate(chosen.items):
            assert items[items >= 0].tolist() == self.walk(query, row, is_weighed)
        assert (chosen.because == chosen.items)[
            (chosen.items >= 0) & ~np.isin(chosen.items, query.pins)
        ].all()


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
    places=st.sets(st.integers(0, 70), max_size=4),
    offset=st.sampled_from([0, 0, 7, 90]),
)
def test_a_list_is_the_greedy_one(caps, k, is_weighed, share, seed, places, offset):
    items, rng = 1000, np.random.default_rng(seed)
    denied = np.nonzero(rng.random((len(USERS), items)) < [[0], [0.1], [0.5], [0.99]])
    Shop(items, seed).check(
        is_weighed,
        k=k,
        offset=offset,
        boosts=rng.random(items, np.float32) if seed % 2 else None,
        pins=rng.choice(items, len(places), replace=False).astype(np.int32),
        pin_places=np.array(sorted(places), np.int32),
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


@pytest.mark.parametrize(("width", "term_count"), [(16, 0), (0, 30), (8, 30)])
@pytest.mark.parametrize("diversity", [0.3, 1])
def test_diversity_against_its_formula(width, term_count, diversity):
    items, rng = 45, np.random.default_rng(width)
    vectors = (0.3 * rng.normal(0.3, 1, (items, width))).astype(np.float32)
    terms = (rng.random((items, term_count)) < 0.2) * np.float32(0.4)
    table = Sparse.from_scipy(scipy.sparse.csr_array(terms)) if term_count else None
    rows, shop = rng.permutation(items).astype(np.int32), Shop(items)
    likeness = _core.Likeness(rows, vectors, table)
    query = Query(USERS, 20, reasons=True, diversity=diversity, likeness=likeness)
    tables = [x[rows].astype(float) for x in (vectors, terms) if x.size]
    for row, found in enumerate(select(query, items, shop.top, None, 2).items):
        expected = []
        for _ in range(20):
            alike = np.mean([(x @ x[expected[-9:]].sum(axis=0)).clip(0) for x in tables], axis=0)
            values = np.log(shop.scores[row]) - 0.35 * diversity / (1.05 - diversity) * alike**2
            values[expected] = -np.inf
            expected.append(values.argmax())
        assert found.tolist() == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"pins": np.array([50], np.int32), "pin_places": np.array([0], np.int32)},
        {"pins": np.array([1], np.int32), "pin_places": np.array([-1], np.int32)},
        {"caps": (Cap(np.zeros(49, np.int32), 1),)},
        {"likeness": _core.Likeness(np.zeros(9, np.int32), np.zeros((1, 8), np.float32), None)},
    ],
)
def test_the_core_refuses_rules_of_other_items(fields):
    with pytest.raises(ValueError, match=r"out of range|differ in length"):
        select(Query(USERS, reasons=True, diversity=0.5, **fields), 50, Shop(50).top, None, 1)
