"""Every call of a fitted model through each interface, beside implicit where it has the same.

A cell is the least CPU time of a few rounds, on one thread. "Many" is 1,000 users or items, but
100 over HTTP, which takes no more, and 10 items for an audience.
"""

import asyncio
import functools
import json
import os
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace

import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import xdcf
from bench.peers import Implicit
from bench.tasks import data, with_columns
from xdcf.serving import create_app

DATA = ["amazon-music", "ciao"]  # 3,600 items, and 105,000 in 28 domains
RULES = {
    "where": {"price": {"max": 499}},
    "boost": "margin",
    "max_per": {"brand": 1},
    "diversity": 0.3,
    "offset": 10,
    "reasons": True,
    "columns": "brand",
}
# The method, and its arguments from those of ``sample``.
CALLS = {
    "recommend": ("recommend", lambda x: {"users": x.users}),
    **{
        name: ("recommend", lambda x, name=name: {"users": x.users, "placement": name})
        for name in ("next", "again", "visit")
    },
    "basket": ("recommend", lambda x: {"users": x.users, "basket": x.page[:3]}),
    "history": ("recommend", lambda x: {"history": x.new[["user", "item"]]}),
    "allow": ("recommend", lambda x: {"users": x.users, "allow": x.page}),
    "deny": ("recommend", lambda x: {"users": x.users, "deny": x.page}),
    "pin": ("recommend", lambda x: {"users": x.users, "pin": {x.page[0]: 2}}),
    **{
        name: ("recommend", lambda x, name=name: {"users": x.users, name: RULES[name]})
        for name in RULES
    },
    "rerank": ("rerank", lambda x: {"users": x.users, "items": x.page}),
    "similar_items": ("similar_items", lambda x: {"items": x.items}),
    "bought_together": ("bought_together", lambda x: {"items": x.items}),
    "audience": ("audience", lambda x: {"items": x.items[:10]}),
    "predict": ("predict", lambda x: {"pairs": pd.DataFrame({"user": x.users, "item": x.items})}),
    "fold_in": ("fold_in", lambda x: {"ratings": x.new}),
    "with_catalogue": ("with_catalogue", lambda x: {"table": x.stock}),
    "forget": ("forget", lambda x: {"users": x.users}),
    "report": ("report", lambda x: {"users": x.users[:10]}),
}
# implicit's keywords, from the codes of the page's items.
PEER = {
    "recommend": lambda page: {},
    "history": lambda page: {"recalculate_user": True},
    "allow": lambda page: {"items": page},
    "deny": lambda page: {"filter_items": page},
    "rerank": lambda page: {"items": page, "N": len(page), "filter_already_liked_items": False},
    "similar_items": None,
}
NAMES = {"similar_items": "similar", "bought_together": "bought-together", "fold_in": "update"}
UNSERVED = ("fold_in", "with_catalogue", "forget", "report")


@functools.cache
def rows(name):
    frame = data(name).drop(columns=["fold", "cold", "review"], errors="ignore")
    if "domain" in frame:  # so that an ID alone names an item
        frame["domain"] = frame.groupby("item").domain.transform("first")
    return frame.drop_duplicates(["user", "item"])


@functools.cache
def fitted(name, predicts):
    model = (xdcf.BayesCF if predicts else xdcf.Ranker)().fit(rows(name))
    return model.with_catalogue(with_columns(model)).set_params(threads=1)


@functools.cache
def saved(name, predicts, folder):
    fitted(name, predicts).save(path := folder / f"{name}-{predicts}.xdcf")
    return path


@functools.cache
def sample(name, count):
    """Users, items, a page of 100 items, the last ratings of new users, and changes of stock."""
    frame = rows(name)
    users, items = (
        frame[x].drop_duplicates().sample(1000, random_state=0) for x in ("user", "item")
    )
    new = frame[frame.user.isin(users[:count])].groupby("user").tail(20)
    return SimpleNamespace(
        users=users[:count].tolist(),
        items=items[:count].tolist(),
        page=items[-100:].tolist(),
        new=new.assign(user="new " + new.user),
        stock=pd.DataFrame({"item": items[:count], "in_stock": False}),
    )


def python(call, name, count, folder):
    method, arguments = CALLS[call]
    work = getattr(fitted(name, call == "predict"), method)
    return partial(work, **arguments(sample(name, count)))


@functools.cache
def peer(name):
    return Implicit(128, 3, 50, iterations=2).fit(
        rows(name).drop(columns="domain", errors="ignore")
    )


def implicit(call, name, count, folder):
    model, seen, given = peer(name).model, peer(name).seen, sample(name, count)
    users, items = seen.users.get_indexer(given.users), seen.items.get_indexer(given.items)
    if PEER[call] is None:
        return partial(model.similar_items, items)
    options = PEER[call](seen.items.get_indexer(given.page))
    return partial(model.recommend, users, peer(name).matrix[users], **options)


@functools.cache
def service(path):
    app = create_app(path, rule_columns=["price", "margin"], columns=["brand"], hosts="*")
    return app, asyncio.new_event_loop()


def http(call, name, count, folder):
    """Straight into the application, since a client would cost more than most answers."""
    (method, arguments), path = CALLS[call], saved(name, call == "predict", folder)
    (app, loop), given = service(path), {"columns": []} if method == "recommend" else {}
    body = json.dumps(
        given | arguments(sample(name, min(count, 100))), default=lambda x: x.to_dict("list")
    )
    scope = {"type": "http", "method": "POST", "path": f"/v1/{NAMES.get(method, method)}"}
    scope |= {"query_string": b"", "headers": [(b"content-type", b"application/json")]}

    async def receive():
        return {"type": "http.request", "body": body.encode()}

    async def send(message):
        assert message.get("status", 200) == 200

    return lambda: loop.run_until_complete(app(dict(scope), receive, send))


def command(call, name, count, folder):
    """A fresh process. A catalogue goes with a list, and a changed model is saved."""
    (method, arguments), given = CALLS[call], sample(name, count)
    options = arguments(given)
    if call == "with_catalogue":
        method, options = "recommend", {"users": given.users[:1], "catalogue": given.stock}
    words = [NAMES.get(method, method), saved(name, call == "predict", folder), "--force", "-o"]
    words.append(
        folder
        / {"fold_in": "out.xdcf", "forget": "out.xdcf", "report": "out.html"}.get(call, "out.csv")
    )
    for key, value in options.items():
        flag = "--" + {"users": "user", "items": "item"}.get(key, key.replace("_", "-"))
        if key in ("allow", "deny") or isinstance(value, pd.DataFrame):
            table = pd.DataFrame({"item": value}) if isinstance(value, list) else value
            table.to_csv(path := folder / f"{key}.csv", index=False)
            words += [path] if key in ("pairs", "ratings") else [flag, path]
        elif key in ("max_per", "pin"):
            words += [f"{flag}={x}={y}" for x, y in value.items()]
        elif isinstance(value, list):
            words += [f"{flag}={x}" for x in value]
        else:
            words += [flag] if value is True else [flag, json.dumps(value).strip('"')]
    words = [sys.executable, "-m", "xdcf", *words]
    return partial(subprocess.run, words, check=True, stdout=subprocess.DEVNULL)


def milliseconds(work):
    def now():
        return time.process_time() + sum(os.times()[2:4])  # with that of finished children

    times = []
    while len(times) < 200 and sum(times[1:]) < 0.1 and sum(times) < 0.4:
        start = now()
        work()
        times.append(now() - start)
    return 1000 * min(times)


CASES = [
    pytest.param(call, way, marks=[pytest.mark.slow] if way is command else [])
    for call in CALLS
    for way in (python, implicit, http, command)
    if (way is not implicit or call in PEER) and (way is not http or call not in UNSERVED)
]


@pytest.mark.table("Each call, in milliseconds of CPU")
@pytest.mark.parametrize(("call", "way"), CASES)
def test_call(call, way, note, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # as in an installed package
    note(call=call, way=way.__name__)
    for name in DATA:
        for size, count in {"one": 1, "many": 1000}.items():
            with threadpool_limits(1):
                work = way(call, name, count, tmp_path_factory.getbasetemp())
                if way is not command:
                    work()  # the first call builds what the others use
                note(**{f"{name}, {size}": f"{milliseconds(work):,.3f}"})
