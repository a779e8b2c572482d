"""What the rules cost, what diversity and variants buy, and whether the report's figures hold."""

import functools
import re
import time
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import xdcf
from bench.events import catalogue, gains, task
from bench.tasks import with_columns

RETAIL = "retail-future"


@functools.cache
def retail():
    return xdcf.Ranker().fit(task(RETAIL)[0], item_features=catalogue(RETAIL))


def new_to_users(train, test):
    tested, known = (pd.MultiIndex.from_frame(x[["user", "item"]]) for x in (test, train))
    return test[~tested.isin(known)]


@pytest.mark.table("Diversity on retail-future")
@pytest.mark.parametrize("diversity", [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1])
@pytest.mark.parametrize("repeats", [True, False])
def test_diversity(repeats, diversity, timed, note):
    """A family is the titles that share two adjacent words, such as "JUMBO BAG"."""
    train, test = task(RETAIL)
    test, model = test if repeats else new_to_users(train, test), retail()
    options = {"exclude_seen": not repeats, "diversity": diversity, "columns": "title"}
    lists = timed(
        lambda: model.recommend(test.user.unique(), **options),
        task="buying again counts" if repeats else "new to the customer",
        library=f"xdcf, {diversity}",
    )
    pairs = lists.title.fillna("").map(lambda x: list(set(pairwise(re.findall("[A-Z]+", x)))))
    largest = pairs.groupby(lists.user).sum().map(lambda x: max(Counter(x).values(), default=0))
    note(diversity=diversity, ndcg=gains(lists, test).mean(), crowded=(largest >= 4).mean())


@pytest.mark.table("retail-future, with each product in four sizes")
@pytest.mark.parametrize("product", [None, "product"])
def test_variants(product, note):
    """A customer takes their usual size in 70% of lines. Lists are scored by product."""
    (train, test), rng = task(RETAIL), np.random.default_rng(0)
    size = np.where(rng.random(len(train)) < 0.7, train.user % 4, rng.integers(4, size=len(train)))
    items = catalogue(RETAIL).rename(columns={"item": "product"})
    items = items.merge(pd.DataFrame({"size": list("0123")}), how="cross")
    items["item"] = items["product"] + "/" + items["size"]
    sized = train.assign(item=train.item + "/" + size.astype(str))
    model, test = (
        xdcf.Ranker(product=product).fit(sized, item_features=items),
        new_to_users(train, test),
    )
    lists = model.recommend(test.user.unique(), columns="product")
    lists = lists.assign(item=lists["product"])
    owned, repeated = (
        1 - len(new_to_users(train, lists)) / len(lists),
        lists.duplicated(["user", "item"]),
    )
    note(
        product=str(product),
        owned=owned,
        repeated=repeated.mean(),
        ndcg=gains(lists[~repeated], test).mean(),
    )


@pytest.mark.table("The report's share of purchases caught, and that of a fit without its period")
@pytest.mark.parametrize("name", [RETAIL, "journey-future"])
@pytest.mark.parametrize("placement", ["home", "again"])
def test_report(name, placement, note):
    figures, past, later, earlier = _reported(name)
    new = new_to_users(past, later)
    wanted = (new if placement == "home" else later.drop(new.index))[
        ["user", "item"]
    ].drop_duplicates()
    caught = len(earlier.recommend(wanted.user.unique(), placement=placement).merge(wanted))
    row = figures.loc[placement]
    note(
        task=name,
        placement=placement,
        report=row.caught,
        margin=row.caught_margin,
        refit=caught / len(wanted),
    )


@functools.cache
def _reported(name):
    train, items = task(name)[0], catalogue(name)
    model = xdcf.Ranker().fit(train, item_features=items)
    start = model.event_log.clock.real(model.ranking.scorers[0].period[0])
    past, later = train[train.timestamp < start], train[train.timestamp >= start]
    later = later[later.user.isin(past.user) & later.item.isin(past.item)]
    earlier = xdcf.Ranker().fit(past, item_features=items)
    return model.report().placements.set_index("placement"), past, later, earlier


@functools.cache
def synthetic(items):
    """Users buy within one of 200 clubs, and every item has sold."""
    rng, count = np.random.default_rng(0), 3 * items
    item = np.append(np.arange(items), (items * rng.random(count) ** 3).astype(int))
    user = item % 200 + 200 * rng.integers(items // 1000, size=len(item))
    return xdcf.Ranker().fit({"user": user, "item": item})


@pytest.mark.table("Rules beside a plain list, in microseconds a list")
@pytest.mark.parametrize("items", [0, 100_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("call", ["one user", "2,000 users", "similar"])
@pytest.mark.parametrize("passing", [500, 1])
def test_cost(items, call, passing, note):
    """Plain has no rule at all. In "first", each request has a limit of price that is new."""
    plain = synthetic(items) if items else retail()
    table, users = with_columns(plain), plain.index.users.values()[:2000]
    model, ids = plain.with_catalogue(table), table.item.tolist()
    rules = {"where": {"price": {"max": passing - 1}}, "boost": "margin", "max_per": {"brand": 2}}
    rules |= {
        "pin": {ids[table.price.argmin()]: 3},
        "diversity": 0.3,
        "offset": 10 * (passing * len(ids) > 30_000),
    }

    def seconds(model, rules):
        asked = {"one user": users[:200].tolist(), "2,000 users": [users], "similar": ids[:10]}[
            call
        ]
        work, start = (
            model.similar_items if call == "similar" else model.recommend,
            time.perf_counter(),
        )
        for each in asked:
            work(each, **(rules() if callable(rules) else rules))
        return (time.perf_counter() - start) / np.size(asked)

    limits = iter(np.linspace(passing - 0.9, passing - 0.1, 2000))
    kinds = {
        "plain": (plain, {}),
        "all rules": (model, rules),
        "first": (model, lambda: rules | {"where": {"price": {"max": next(limits)}}}),
    }
    times = pd.DataFrame([{x: seconds(*y) for x, y in kinds.items()} for _ in range(5)]).min()
    cells = {name: f"{1e6 * x:,.0f} ({x / times.plain:.1f}×)" for name, x in times.items()}
    note(items=f"{len(ids):,}", call=call, passing=f"{passing / 1000:.1%}", **cells)


@pytest.mark.table("with_catalogue, for 100,000 products")
@pytest.mark.parametrize("source", ["DataFrame", "CSV"])
def test_with_catalogue(source, timed, tmp_path):
    model = synthetic(100_000)
    table = with_columns(model)
    model = model.with_catalogue(table.assign(description="word " * 120))
    table.to_csv(path := tmp_path / "stock.csv", index=False)
    given = path if source == "CSV" else table
    timed(
        lambda: model.with_catalogue(given).recommend(0),
        task="and a list",
        library=f"xdcf, {source}",
    )
