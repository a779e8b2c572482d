"""What other domains gain a ranker: markets, separate shops and shared users, and their cost."""

import time
import warnings

import numpy as np
import pandas as pd
import pytest

import xdcf
from bench.events import catalogue, gains, task
from bench.tasks import data

pytestmark = pytest.mark.slow
SEEDS = range(5)


def alone_and_together(rows, items, domain, shared, seed):
    """The first is None where the domain has no events."""
    own, own_items = (x if x is None else x[x.domain == domain] for x in (rows, items))
    alone = xdcf.Ranker(seed=seed).fit(own, item_features=own_items) if len(own) else None
    return alone, xdcf.Ranker(seed=seed).fit(rows, item_features=items, shared=shared)


def ndcg(model, test, domain):
    return gains(model.recommend(test.user.unique(), domain=domain), test).mean()


def stranger(model, test, domain):
    """The share of test rows that the strangers' top ten holds."""
    return test.item.isin(model.recommend(history=[], domain=domain).item).mean()


def noted(note, name, pairs):
    alone, together = np.mean(pairs, axis=0)
    note(**{name: f"{alone:.4f} → {together:.4f} ({together / alone - 1:+.1%})"})


@pytest.fixture(scope="module")
def all_markets():
    rows = task("cup-markets")[0]
    return [xdcf.Ranker(seed=seed).fit(rows, shared="items") for seed in SEEDS]


@pytest.mark.table("Markets: alone → together")
@pytest.mark.parametrize("market", ["s1", "s2", "s3", "t1", "t2"])
def test_markets(note, all_markets, market):
    rows, test = (part[part.domain == market] for part in task("cup-markets"))
    pairs = list(zip((xdcf.Ranker(seed=x).fit(rows) for x in SEEDS), all_markets, strict=True))
    note(market=market)
    for name, measure in [("users", ndcg), ("strangers", stranger)]:
        noted(note, name, [[measure(model, test, market) for model in pair] for pair in pairs])
    if market == "t1":
        allow = data("events/cup-markets-candidates")[["user", "item"]]

        def among_candidates(model):
            lists = model.recommend(test.user, domain=market, allow=allow, unknown="ignore")
            return gains(lists, test).mean()

        noted(note, "among candidates", [[*map(among_candidates, pair)] for pair in pairs])


def beside(small, large):
    """One task's small shop and another's large one: the rows, the catalogue and the test."""
    parts = [
        pd.concat([read(small).query("domain == 'small'"), read(large).query("domain == 'large'")])
        for read in (lambda name: task(name)[0], catalogue)
    ]
    return *parts, task(small)[1]


@pytest.mark.table("Shops that share no ID: alone → together")
@pytest.mark.parametrize("large", ["gifts", "films"])
@pytest.mark.parametrize("small", ["gifts", "films"])
def test_shops(note, small, large):
    rows, items, test = beside(f"{small}-two-shops", f"{large}-two-shops")
    pairs = [alone_and_together(rows, items, "small", "none", seed) for seed in SEEDS]
    note(small=small, large=large, matches=len(pairs[0][1].matches))
    for name, measure in [("users", ndcg), ("strangers", stranger)]:
        noted(note, name, [[measure(model, test, "small") for model in pair] for pair in pairs])


@pytest.mark.table("douban's music, with books and alone, by a user's music in training")
def test_shared_users(note):
    """Users keep none, a few or all of their music, in ten draws. The error is by user."""
    events, rows = data("douban")[["user", "item", "domain"]], []
    is_music, users = events.domain == "music", events.user.unique()
    for seed in range(10):
        rng = np.random.default_rng(seed)
        kept = pd.Series(rng.choice([0, 3, 12, 10**6], len(users), p=[0.15] * 3 + [0.55]), users)
        place = events.sample(frac=1, random_state=seed).groupby(["user", "domain"]).cumcount()
        held = is_music & (rng.random(len(events)) < 0.2)
        train = events[~held & ~(is_music & (place.sort_index() >= events.user.map(kept)))]
        test = events[held & events.user.isin(train.user[train.domain == "book"])]
        music, asked = train[train.domain == "music"], test.user.unique()
        both, alone = (
            gains(model.recommend(asked, domain="music", unknown="ignore"), test)
            for model in (xdcf.Ranker(seed=seed).fit(part) for part in (train, music))
        )
        count = music.groupby("user").size().reindex(both.index, fill_value=0)
        group = pd.cut(count, [-1, 0, 5, 20, np.inf], labels=["0", "1-5", "6-20", "more"])
        rows.append(pd.DataFrame({"group": group, "gain": both - alone, "alone": alone}))
    for group, part in pd.concat(rows).groupby("group", observed=True):
        gain, base = part.gain.groupby(level=0).mean(), part.alone.mean()
        note(**{group: f"{gain.mean() / base:+.1%} ± {2 * gain.sem() / base:.1%}"})


@pytest.mark.table("2,000 events, alone and beside an unrelated domain whose user IDs collide")
@pytest.mark.parametrize("name", ["ml-100k", "amazon-music"])
def test_unrelated_domain(name, note):
    frame, scores = data(name)[["user", "item"]], []
    other = task("beauty-next")[0][["user", "item"]].assign(domain="other")
    for seed in range(5):
        rng = np.random.default_rng(seed)
        some = frame[frame.user.isin(rng.permutation(frame.user.unique())[:250])]
        some = some.assign(user=rng.permutation(250)[pd.factorize(some.user)[0]], domain="thin")
        some = some.sample(frac=1, random_state=seed)
        train, test = some[:2000], some[2000:]
        test = test[test.user.isin(train.user)]
        models = (
            xdcf.Ranker().fit(x) for x in (train, pd.concat([train, other.astype({"item": str})]))
        )
        scores.append(
            [gains(x.recommend(test.user.unique(), domain="thin"), test).mean() for x in models]
        )
    alone, beside = np.mean(scores, axis=0)
    note(task=name, alone=alone, beside=beside, change=f"{beside / alone - 1:+.1%}")


@pytest.mark.table("Users who are new to a domain: alone → together")
def test_new_users(note):
    rows, test = task("douban-new-users")
    pairs = [alone_and_together(rows, None, "music", "users", seed) for seed in SEEDS]
    with warnings.catch_warnings(action="ignore"):  # the fit alone never met them
        noted(note, "music", [[ndcg(model, test, "music") for model in pair] for pair in pairs])


CURVES = {
    "Markets (cup-markets, t1)": ("cup-markets", "t1", "items", [0, 0.003, 0.03, 0.1, 0.3, 1]),
    "No shared ID (gifts-two-shops)": ("gifts-two-shops", "small", "none", [0, 0.03, 0.1, 0.3, 1]),
    "Shared users (douban-new-users)": (
        "douban-new-users",
        "music",
        "users",
        [0, 0.01, 0.03, 0.1, 0.3, 1],
    ),
}


@pytest.mark.table("The gain by the thin domain's size")
@pytest.mark.parametrize(("title", "share"), [(x, y) for x in CURVES for y in CURVES[x][3]])
def test_sizes(timed, note, title, share):
    """A share of the domain's users is fitted. The other test users come as histories."""
    name, domain, shared, _ = CURVES[title]
    rows, test = task(name)
    own, test = rows[rows.domain == domain], test[test.domain == domain]
    # Without descriptions, a catalogue only says which items the domain offers.
    items = rows[["item", "domain"]].drop_duplicates().assign(on_offer=True)
    if shared == "none":
        items = catalogue(name)
    elif shared == "users" and share:
        items = None

    def scores(seed):
        users = np.random.default_rng(seed).permutation(own.user.unique())
        later = own[own.user.isin(users[round(share * len(users)) :])]
        pair = alone_and_together(rows.drop(later.index), items, domain, shared, seed)
        history = later[later.user.isin(test.user)]
        options = {"domain": domain, "history": history if len(history) else None}
        with warnings.catch_warnings(action="ignore"):  # users whom the fit alone never met
            lists = [x and x.recommend(test.user.unique(), **options) for x in pair]
        return len(own) - len(later), *(
            np.nan if x is None else gains(x, test).mean() for x in lists
        )

    found = timed(lambda: [*map(scores, SEEDS)], task=title, library=f"xdcf, {share:g}", rounds=1)
    note(**dict(zip(["events", "alone", "together"], np.mean(found, axis=0), strict=True)))


def dealt(rows, count):
    """The users of these rows, dealt into so many markets."""
    return rows.assign(domain=pd.factorize(rows.user)[0] % count)


FITS = {
    "cup-markets": lambda: (task("cup-markets")[0], None, "items"),
    "cup-markets, in 100": lambda: (dealt(task("cup-markets")[0], 100), None, "items"),
    "retail-future, in 100": lambda: (dealt(task("retail-future")[0], 100), None, "items"),
    "gifts-two-shops": lambda: (task("gifts-two-shops")[0], catalogue("gifts-two-shops"), "none"),
    "films-two-shops": lambda: (task("films-two-shops")[0], catalogue("films-two-shops"), "none"),
    "douban-new-users": lambda: (task("douban-new-users")[0], None, "users"),
    "sport-cloth": lambda: (task("sport-cloth")[0], None, "users"),
}


@pytest.mark.table("A fit, against the same events in one domain")
@pytest.mark.parametrize("name", FITS)
def test_fit_time(note, name):
    rows, items, shared = FITS[name]()
    one = [x if x is None else x.drop(columns="domain") for x in (rows, items)]

    def seconds(rows, items, **options):
        start = time.perf_counter()
        xdcf.Ranker().fit(rows, item_features=items, **options)
        return time.perf_counter() - start

    rounds = [(seconds(*one), seconds(rows, items, shared=shared)) for _ in range(3)]
    plain, several = np.min(rounds, axis=0)
    note(
        task=name, one=f"{plain:.2f} s", several=f"{several:.2f} s", ratio=f"{several / plain:.2f}"
    )
