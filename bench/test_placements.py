"""Every placement of one default fit, beside tuned counting; and what the fit and a cart cost."""

import functools

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import xdcf
from bench import placements
from bench.events import ranker, score, task
from bench.peers import Implicit
from bench.placements import SHOPS, orders, past
from bench.tasks import data

SEEDS = range(3)


@functools.cache
def fitted(name, seed=0):
    return xdcf.Ranker(seed=seed).fit(past(orders(name)))


def beside(found, counted):
    return f"{found:.4f} ÷ {counted:.4f} = {found / counted:.3f}"


@pytest.mark.table("Placements ÷ tuned counting, as means of three seeds")
@pytest.mark.parametrize("name", SHOPS)
def test_shops(name, note):
    rows, last = orders(name), placements.last_orders(orders(name))
    carts = np.mean([placements.cart_scores(fitted(name, x), rows) for x in SEEDS], axis=0)
    stranger, customer = map(beside, carts, placements.counted_carts(rows))
    audiences = [placements.audience_score(fitted(name, x), rows) for x in SEEDS]
    models = (xdcf.Ranker(seed=x).fit(past(last)) for x in SEEDS)
    next_orders = [placements.next_order_score(model, last) for model in models]
    note(task=name, stranger=stranger, customer=customer)
    note(next=beside(np.mean(next_orders), placements.counted_next_orders(last)))
    note(audience=beside(np.mean(audiences), placements.counted_audiences(rows)))


@pytest.mark.table('placement="next" of a default fit ÷ holdout="last"')
@pytest.mark.parametrize("name", ["ml-1m-next", "retailrocket-next", "food-kitchen-next"])
def test_next(name, note):
    """On beauty-next, whose times are positions, the two fits are one."""
    scores = []
    for seed in range(8) if name == "retailrocket-next" else SEEDS:
        told = ranker(name, seed=seed).fit(task(name)[0])
        default = told.clone().set_params(holdout="auto").fit(task(name)[0])
        default.recommend = functools.partial(default.recommend, placement="next")
        scores.append([score(default, name), score(told, name)])
    note(task=name, NDCG=beside(*np.mean(scores, axis=0)))


@pytest.mark.table("diginetica-sessions at 20")
def test_sessions(note):
    rows = data("events/diginetica-sessions")
    models = (xdcf.Ranker(seed=x).fit(past(rows)) for x in SEEDS)
    hit_rate, mrr = np.mean([placements.session_scores(model, rows) for model in models], axis=0)
    note(**{"hit rate": hit_rate, "MRR": mrr})


@pytest.mark.table("Scores as shares: 300 users' sums, and the top ten's predicted ÷ observed")
@pytest.mark.parametrize("name", SHOPS)
def test_shares(name, note):
    model, rows = fitted(name), orders(name)
    test = rows[rows.test & rows.user.isin(past(rows).user)]
    users = test.user.drop_duplicates().sample(300, random_state=0)
    lists = model.lists(model.query(users, len(model.index.items), exclude_seen=False))
    sums = np.quantile(lists.scores.sum(axis=1), [0.05, 0.5, 0.95])
    top = model.recommend(test.user.unique(), exclude_seen=False)
    shares = test.assign(share=1 / test.groupby("user").item.transform("size"))
    note(task=name, **dict(zip(["5%", "median", "95%"], sums, strict=True)))
    note(ratio=top.score.sum() / top.merge(shares, on=["user", "item"]).share.sum())


@pytest.mark.table("journey-future: the top ten of 300 items, drawn by their sales")
@pytest.mark.parametrize("described", [False, True])
def test_related_items(described, note):
    train, items = past(orders(SHOPS[1])), data(f"events/{SHOPS[1]}-items")
    model = xdcf.Ranker().fit(train, item_features=items) if described else fitted(SHOPS[1])
    asked, category = train.item.sample(300, random_state=0), items.set_index("item").categories
    note(catalogue=str(described))
    for call in (model.similar_items, model.bought_together):
        lists = call(asked.unique())
        same = (lists.item.map(category) == lists.similar_item.map(category)).mean()
        best = lists.similar_item.isin(train.item.value_counts().index[:20]).mean()
        note(**{call.__name__: f"{same:.0%} of its category, {best:.0%} of the 20 best sellers"})


@pytest.mark.table("Fitting with orders; implicit at 128 factors")
@pytest.mark.parametrize("library", ["xdcf", "implicit"])
@pytest.mark.parametrize("name", SHOPS)
def test_fit(name, library, timed):
    train = past(orders(name))
    if library == "xdcf":
        timed(lambda: xdcf.Ranker().fit(train), task=name, library=library)
        return
    matrix = Implicit(8, 10, 50, iterations=0).fit(train[["user", "item"]].assign(rating=1)).matrix
    with threadpool_limits(1, "blas"):
        peer = Implicit(128, 10, 50).model
        timed(lambda: peer.fit(matrix, show_progress=False), task=name, library=library)


@pytest.mark.table("200 calls for one list each")
@pytest.mark.parametrize("call", ["stored user", "their cart", "a stranger's cart", "a visit"])
@pytest.mark.parametrize("name", SHOPS)
def test_one_list(name, call, timed):
    model, given = fitted(name), placements.carts(orders(name))[0]
    baskets = given.groupby("user").item.agg(list).head(200).to_dict()
    ask = {
        "stored user": lambda user, _: model.recommend(user),
        "their cart": lambda user, basket: model.recommend(user, basket=basket),
        "a stranger's cart": lambda _, basket: model.recommend(basket=basket),
        "a visit": lambda _, clicks: model.recommend(history=clicks),
    }[call]
    timed(lambda: [ask(*each) for each in baskets.items()], task=name, library=f"xdcf, {call}")
