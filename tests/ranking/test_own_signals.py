"""Signals that a program adds from outside the package."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import xdcf
from tests.ranking.planted import clubs, in_own_club
from xdcf.data.sparse import Sparse
from xdcf.ranking import signals
from xdcf.ranking.signals import Embeddings, Links, Signal, Weighting, register, strongest_links

CLUBS, ITEMS = 50, 3000
# Far more items than the pool's most popular, and too few events to learn the clubs from.
EVENTS = clubs(1000, ITEMS, count=CLUBS, each=8)


@pytest.fixture(autouse=True)
def own_registry():
    earlier = signals.SIGNALS.copy()
    yield
    signals.SIGNALS.clear()
    signals.SIGNALS.update(earlier)


def one_hot(columns, width):
    count = len(columns)
    return Sparse(np.arange(count + 1), columns.astype(np.int32), width, np.ones(count, np.float32))


def pictures(data):
    """Stands for an image model, whose vectors are near for the items of one club."""
    ids, centres = data.items.values(), np.random.default_rng(0).normal(size=(CLUBS, 70))
    noise = np.random.default_rng(1).normal(0, 0.3, (2 * ITEMS, 70))
    return Signal(embeddings={"photo": Embeddings.of(centres[ids % CLUBS] + noise[ids])})


def test_embeddings_bring_candidates_and_are_blended_saved_and_updated(tmp_path):
    register("pictures", pictures)
    model = xdcf.Ranker(signals=["popularity", "pictures"]).fit(EVENTS)
    lists = model.recommend(range(200), k=30, reasons=True)
    assert in_own_club(lists, CLUBS) > 0.95  # of 0.02 by chance
    assert (lists.because % CLUBS == lists.item % CLUBS).mean() > 0.95
    # No link leads to these, and they are not among the popular.
    assert (lists.item.map(EVENTS.item.value_counts()) <= 2).mean() > 0.1
    assert (model.similar_items([7], k=20).similar_item % CLUBS == 7).all()
    blend = model.ranking.scorers[0].blend
    assert blend.weights[blend.features.index("pictures.photo.cosine"), -1] not in (0, 3)

    model.save(tmp_path / "model.xdcf")
    del signals.SIGNALS["pictures"]
    opened = xdcf.load(tmp_path / "model.xdcf")
    pd.testing.assert_frame_equal(opened.recommend(range(200), k=30, reasons=True), lists)
    new = pd.DataFrame({"user": [5003, 5003, 5003, 53], "item": [3003, 3053, 3103, 3153]})
    with pytest.raises(xdcf.SettingError, match=r"'pictures'.* Register it"):
        opened.fold_in(new)

    register("pictures", pictures)
    updated = opened.fold_in(new).forget(53)
    assert np.array_equal(updated.ranking.scorers[0].blend.weights, blend.weights)
    assert in_own_club(updated.recommend([5003], k=20), CLUBS) == 1


def test_embeddings_of_a_few_unsold_items_bring_those():
    """No link leads to them, and they are the least popular."""

    def some_pictures(data):
        vectors = pictures(data).embeddings["photo"].items
        has_one = np.isin(data.items.values(), [1, *range(ITEMS + 1, ITEMS + 200, CLUBS)])
        return Signal(embeddings={"photo": Embeddings.of(vectors * has_one[:, None])})

    register("pictures", some_pictures)
    rare = pd.DataFrame({"user": 7, "item": range(ITEMS + 1, ITEMS + 200, CLUBS)})
    model = xdcf.Ranker(signals=["pictures"]).fit(pd.concat([EVENTS, rare]))
    scorer = model.ranking.scorers[0]
    query = model.query(history=[1])
    found = scorer.top(xdcf.Query([0], histories=query.history.events), 4, 1, depth=96)
    assert set(model.index.items.values(found.items[0])) == set(rare.item)


def test_a_signal_reads_a_catalogue_s_column_if_there_is_one():
    def by_brand(data):
        if (brands := data.column("brand")) is not None:
            return Signal(links={"same": Links(strongest_links(brands[:, None] == brands))})

    register("brand", by_brand)
    products = pd.DataFrame({"item": range(120), "brand": np.arange(120) % 6})
    model = xdcf.Ranker(signals=["brand"]).fit(clubs(), item_features=products)
    assert in_own_club(model.recommend(k=3)) > 0.95
    assert "brand" not in xdcf.Ranker().fit(clubs(60)).ranking.signals


def test_sparse_embeddings_alone_order_a_list():
    def tags(data):
        return Signal(sparse_embeddings={"tags": one_hot(data.items.values() % 6, 6)})

    register("tags", tags)
    assert in_own_club(xdcf.Ranker(signals=["tags"]).fit(clubs(items=60)).recommend(k=2)) > 0.9


def test_links_that_name_an_item_twice_in_a_row_are_refused():
    def doubled(data):
        count = len(data.items)
        table = replace(one_hot(np.zeros(2 * count), count), starts=2 * np.arange(count + 1))
        return Signal(links={"twice": Links(table)})

    register("doubled", doubled)
    with pytest.raises(ValueError, match="an item twice"):
        xdcf.Ranker().fit(clubs(60))


def test_a_registered_signal_joins_the_others_with_any_number_of_parts():
    def everything(data):
        bought = data.shards.parts[0].by_user.to_scipy()
        weightings = {f"decay_{x}": Weighting(per_event=x / 10) for x in range(4)}
        links = Links(strongest_links(bought.T @ bought, 5), weightings)
        columns = {f"is_{x}": data.items.values() % 12 == x for x in range(12)}
        photo = pictures(data).embeddings["photo"]
        return Signal(columns, dict.fromkeys("abcdefghij", links), dict.fromkeys("xyz", photo))

    register("everything", everything)
    model = xdcf.Ranker().fit(clubs())
    assert model.ranking.signals[-2:] == ("neighbours", "everything")
    features = model.ranking.scorers[0].blend.features
    assert sum(name.startswith("everything.") for name in features) == 12 + 10 * 4 * 2 + 3 * 5
    assert in_own_club(model.recommend(k=5, reasons=True)) > 0.95


@pytest.mark.parametrize("later", [["extra", "odd"], ["extra"]])
def test_an_update_follows_a_signal_whose_columns_have_changed(later):
    """A new feature has no weight until the next fit. Without an old one, the blend is refitted."""
    register("parity", lambda data: Signal({"odd": data.items.values() % 2}))
    model, row = xdcf.Ranker().fit(clubs()), {"user": [1], "item": [500]}
    expected = model.fold_in(row).recommend(k=3)
    register("parity", lambda data: Signal(dict.fromkeys(later, data.items.values() % 2)))
    updated = model.fold_in(row)
    if "odd" in later:
        pd.testing.assert_frame_equal(updated.recommend(k=3), expected, rtol=1e-4)
    else:
        assert "parity.extra" in updated.ranking.scorers[0].blend.features


def test_a_blend_finds_its_weights_in_any_order():
    model = xdcf.Ranker().fit(clubs())
    scorer, query = model.ranking.scorers[0], xdcf.Query(range(50), histories=model.histories)
    reversed_blend = scorer.blend.over(scorer.blend.features[::-1])
    assert not np.array_equal(reversed_blend.weights, scorer.blend.weights)
    reordered = replace(scorer, blends={"home": reversed_blend})
    found, expected = (x.top(query, 5, 1) for x in (reordered, scorer))
    np.testing.assert_array_equal(found.scores, expected.scores)


def all_pairs(data, value):
    return Sparse.from_scipy(csr_array(np.full((len(data.members),) * 2, value)))


def linked(data, value, **weighting):
    return Signal(links={"all": Links(all_pairs(data, value), {"one": Weighting(**weighting)})})


def embedded(data, value, **sparse):
    vectors = np.full((len(data.members), 8), value, np.float32)
    return Signal(embeddings={"e": Embeddings(vectors)}, sparse_embeddings=sparse)


@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (lambda data: Signal({"price": [1.0]}), "'price' needs a finite number"),
        (lambda data: Signal({"price": data.item_users * np.nan}), "'price' needs a finite number"),
        (lambda data: Signal(embeddings={"e": Embeddings.of(np.eye(3))}), "'e' need a row"),
        (lambda data: Signal(embeddings={"e": Embeddings.of([[np.inf]])}), "finite rows"),
        (lambda data: linked(data, np.nan), "'all' need finite similarities"),
        (lambda data: linked(data, -1), "'all' need finite similarities"),
        (lambda data: linked(data, 1, per_event=np.inf), "'all' need finite weightings"),
        (lambda data: embedded(data, np.nan), "'e' need numbers from"),
        (lambda data: embedded(data, 1e5), "'e' need numbers from"),
        (lambda data: embedded(data, 1, e=all_pairs(data, 1)), "two embeddings have the name 'e'"),
        (lambda data: Signal(links={"l": np.eye(3)}), r"'l' must be Links\("),
        (lambda data: Signal(links={"l": Links(np.eye(3))}), r"'l' must be Links\("),
        (lambda data: Signal(embeddings={"e": np.eye(3)}), r"'e' must be Embeddings\.of"),
        (lambda data: Signal(embeddings={"e": Embeddings(np.eye(3))}), r"must be Embeddings\.of"),
        (lambda data: {}, "'faulty' cannot be used: its fit must return a Signal"),
        (lambda data: Signal({f"c{data.is_required}": data.item_users}), "'faulty.cFalse'"),
    ],
)
def test_a_faulty_signal_is_refused_by_name(fit, cause):
    register("faulty", fit)
    with pytest.raises(xdcf.SettingError, match=cause):
        xdcf.Ranker().fit(clubs(60))


@pytest.mark.parametrize("name", ["als", "user", "two words", 7])
def test_a_name_must_be_new_and_plain(name):
    with pytest.raises(xdcf.SettingError, match="one word that xdcf does not use"):
        register(name, pictures)
