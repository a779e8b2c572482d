"""A thin shop that shares no ID with a large one learns from it through the catalogue."""

import numpy as np
import pandas as pd
import pytest

import xdcf

ITEMS = 150
KEYS = ["user", "item", "domain"]


@pytest.fixture(scope="module")
def shops():
    """Training ratings, the small shop's other ratings, and titles. Its item 0 has no rating."""
    rng = np.random.default_rng(0)
    quality, factors = rng.normal(0, 0.7, ITEMS), rng.normal(0, 0.6, (ITEMS, 2))
    quality[0] = 2
    user, item = np.divmod(rng.permutation(300 * ITEMS)[:15_000], ITEMS)
    taste = (rng.normal(size=(300, 2))[user] * factors[item]).sum(axis=1)
    rating = np.rint(3 + quality[item] + taste + rng.normal(0, 0.5, len(user))).clip(1, 5)
    domain = np.where(user < 60, "small", "large")
    rows = pd.DataFrame({"user": user, "item": item, "domain": domain, "rating": rating})
    held = (user < 60) & ((rng.random(len(user)) < 0.8) | (item == 0))
    titles = [f"a{x} b{x} c{x}" for x in range(ITEMS)]
    catalogue = pd.DataFrame({"item": [*range(ITEMS)] * 2, "title": titles * 2})
    return rows[~held], rows[held], catalogue.assign(domain=np.repeat(["small", "large"], ITEMS))


def fit(train, catalogue):
    model = xdcf.BayesCF(factors=2, sweeps=40)
    return model.fit(xdcf.read(train, shared="none"), item_features=catalogue)


def rmse(model, test, **more):
    return np.sqrt(np.mean(np.square(model.predict(test[KEYS], **more) - test["rating"])))


@pytest.fixture(scope="module")
def model(shops):
    return fit(shops[0], shops[2])


def test_matches_help_and_wrong_ones_are_ignored(shops, model):
    train, test, catalogue = shops
    wrong = catalogue.assign(item=np.append(np.roll(range(ITEMS), 1), range(ITEMS)))
    control = fit(train, wrong)
    assert control._fitted.learned.items.slots is None
    assert rmse(model, test) < 0.8 * rmse(control, test)
    assert model.predict(test[test["item"] == 0][KEYS]).mean() > 4.3


def test_what_matches_taught_outlasts_saving_updating_and_forgetting(shops, model, tmp_path):
    _, test, catalogue = shops
    asked = test[test["user"] > 1][KEYS]
    new = pd.DataFrame({"user": 0, "item": [0, ITEMS], "domain": "small", "rating": 1})
    changed = model.fold_in(item_features=catalogue).fold_in(new).forget(1)
    changed.save(tmp_path / "shops.xdcf")
    assert np.allclose(xdcf.load(tmp_path / "shops.xdcf").predict(asked), model.predict(asked))


def test_a_history_finds_tastes_that_only_the_large_shop_showed(shops, model):
    test = shops[1].assign(user=shops[1]["user"] + 1000)
    assert rmse(model, test[::2], history=test[1::2]) < 0.75
