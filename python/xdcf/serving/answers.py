"""From a request to its answer, by the model's public calls. Nothing here knows of HTTP."""

from typing import Any, Final, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, lookup
from xdcf.data.catalogue.values import as_text, title_column
from xdcf.data.reading.api import read_table
from xdcf.data.reading.side_tables import read_id_table
from xdcf.data.unknown import Unknown, report_unknown, unknown_ids
from xdcf.errors import SettingError, UnsupportedError, XdcfError
from xdcf.models.following import with_visits
from xdcf.models.rating_model import RatingModel
from xdcf.ranking.lists import Lists
from xdcf.ranking.query import Query
from xdcf.serving import schemas
from xdcf.serving.snapshots import Snapshot

Answer: TypeAlias = dict[str, Any]
ARMS: Final = ("control", "trial")
_DEEPEST: Final = 100  # that the token for lists can look into a user's ranking


def recommend(snapshot: Snapshot, request: schemas.UsersBody) -> Answer:
    """The best items for users or a stranger, perhaps with a `history` or a cart, the `basket`.

    A history's items come oldest first. `history_domain` is theirs, for IDs that appear in several.
    """
    if snapshot.trial is None or snapshot.other is None:
        return _recommend(snapshot, request) | {"arm": None}
    arms = {user: ARMS[snapshot.trial.has(user)] for user in users_of(request)}
    answers = {}
    for arm in sorted({*arms.values()} or ARMS[:1]):
        try:
            answer = _recommend(snapshot.other if arm == "trial" else snapshot, request)
        except XdcfError:  # what only the usual model can do must not fail for a few users
            answer = _recommend(snapshot, request)
        answers[arm] = answer | {"arm": arm}
    return answers.popitem()[1] if len(answers) == 1 else _merged(answers, arms)


def _merged(answers: dict[str, Answer], arms: dict[str, str]) -> Answer:
    """Each user's part of their own arm's answer. The entries then say which that is."""
    items, strangers, place = [], [], {user: at for at, user in enumerate(arms)}
    for arm, answer in answers.items():
        labels = {"version": answer["version"], "arm": arm}
        items += [x | labels for x in answer["items"] if arms.get(str(x["user"]), ARMS[0]) == arm]
        strangers += [x for x in answer["fallback_users"] if arms.get(str(x), ARMS[0]) == arm]
    items.sort(key=lambda entry: place.get(str(entry["user"]), 0))
    fallback = {"fallback": bool(strangers), "fallback_users": strangers}
    return answers[ARMS[0]] | fallback | {"items": items, "version": None, "arm": None}


def _recommend(snapshot: Snapshot, request: schemas.UsersBody) -> Answer:
    query = _query(snapshot := snapshot.for_users(users_of(request)), request)
    if snapshot.recent is not None:
        query = with_visits(snapshot.model, query)
    if query.explain and len(query.users) * query.k > schemas.MAX_GENERATED_REVIEWS:
        raise SettingError(f"explain writes at most {schemas.MAX_GENERATED_REVIEWS} reviews.")
    lists = _lists(snapshot, request, query)
    assert query.ids is not None
    strangers = query.ids.ids(lists.fallback).to_pylist() if lists.fallback.any() else []
    fallback = {"fallback": bool(strangers), "fallback_users": strangers}
    return _of_lists(snapshot, lists.to_arrow(), lists) | fallback


def _of_lists(snapshot: Snapshot, entries: pa.Table, lists: Lists) -> Answer:
    about = {"unknown": lists.unknown, "notes": lists.query.notes, "version": snapshot.version}
    return {"items": entries.to_pylist(), **about}


def rerank(snapshot: Snapshot, request: schemas.RerankBody) -> Answer:
    """Every one of some items in order. Those unknown or denied come last, with a score of 0."""
    return recommend(snapshot, request)


def similar(snapshot: Snapshot, request: schemas.ItemsBody, placement: str | None = None) -> Answer:
    """The items most like each of some."""
    query = snapshot.model.similar_query(placement=placement, **_arguments(snapshot, request))
    lists = _lists(snapshot, request, query)
    # "item" is what is listed, as in every other answer.
    entries = lists.to_arrow().rename_columns({"item": "similar_to", "similar_item": "item"})
    return _of_lists(snapshot, entries, lists)


def bought_together(snapshot: Snapshot, request: schemas.SimilarBody) -> Answer:
    """The complements of each of some items."""
    return similar(snapshot, request, "together")


def audience(snapshot: Snapshot, request: schemas.ItemsBody) -> Answer:
    """The likeliest new buyers of each item, as `user`. A denied item has none. This is slow."""
    query = snapshot.model.similar_query(placement="audience", **_arguments(snapshot, request))
    if snapshot.allowed is not None:
        query = query.take(np.flatnonzero(lookup(snapshot.allowed, query.users)))
    if (recent := snapshot.recent) is not None and recent.deletions:
        users = snapshot.model.index.users
        absent = np.array(recent.are_deleted(snapshot.model, users.names.to_pylist()))
        query = query.changed(absent=absent[users.name])
    lists = _lists(snapshot, request, query)
    return _of_lists(snapshot, lists.to_arrow(), lists)


def predict(snapshot: Snapshot, request: schemas.PredictBody) -> Answer:
    """The ratings that users would give items."""
    model = snapshot.for_users(users_of(request)).model
    if not isinstance(model, RatingModel):
        raise UnsupportedError(f"This {type(model).__name__} predicts no ratings.")
    pairs = read_table(request.pairs, holds="pairs")
    history = read_table(request.history, "events", guests=()) if request.history else None
    unknown: Unknown = "raise" if request.unknown == "raise" else "ignore"
    ratings = model.predict(pairs, kind=request.kind, history=history, unknown=unknown)

    given = {"user": pairs.user, "item": pairs.item, "domain": pairs.domain}
    columns = {name: ids.ids() for name, ids in given.items() if ids is not None}
    codes = model.index.encode(pairs)
    lacking = unknown_ids({"user": (pairs.user, codes.user), "item": (pairs.item, codes.item)})
    if history is not None and "user" in lacking:
        described = set(history.user.used_names())
        lacking["user"] = [user for user in lacking["user"] if str(user) not in described]
    rows = pa.table(columns | {"prediction": ratings.to_numpy()}).to_pylist()
    return {"predictions": rows, "unknown": {role: ids for role, ids in lacking.items() if ids}}


def history(snapshot: Snapshot, request: schemas.RecommendBody) -> Answer:
    """The events that one list is made from: the model's, the store's and the request's."""
    snapshot = snapshot.for_users(users_of(request))
    model, index = snapshot.model, snapshot.model.index
    query = _query(snapshot, request)
    is_known = query.users < len(index.users)
    events = model.histories.of_users(np.where(is_known, query.users, -1))
    if query.history is not None:
        events = events.followed_by(query.history.events)
    last = np.arange(len(events))[::-1][: request.k]

    columns = {}
    if events.kind is not None:
        kinds = model.event_log.kinds if query.history is None else query.history.kinds
        columns["event"] = pa.array(kinds).take(events.kind[last])
    if events.quantity is not None:
        columns["quantity"] = pa.array(events.quantity[last])
    if events.stars is not None:
        ratings = index.from_stars(events.stars[last], events.domain[last])
        columns["rating"] = pa.array(ratings.round(4), mask=events.stars[last] == 0)
    rows = _rows(snapshot, events.item[last], events.domain[last], **columns)
    return {"items": rows, "total": len(events), "unknown": unknown_ids(query.asked)}


def items(snapshot: Snapshot, request: schemas.SearchBody) -> Answer:
    """The items whose ID or title holds each word: exact matches first, then shorter titles."""
    items, query = snapshot.model.index.items, snapshot.model.query([], columns=snapshot.columns)
    ids, name = items.names.take(items.name), title_column(snapshot.columns)
    titles = pc.coalesce(as_text(query.columns[name][: len(ids)]), ids) if name else ids
    texts, asked = [pc.utf8_upper(ids), pc.utf8_upper(titles)], pc.utf8_upper(request.q).as_py()
    found = np.arange(len(ids))
    for word in asked.split():
        found = found[np.any([pc.match_substring(x.take(found), word) for x in texts], axis=0)]
    is_exact = np.any([pc.equal(x, asked.strip()).take(found) for x in texts], axis=0)
    best = found[np.lexsort([pc.utf8_length(titles).take(found), ~is_exact])[: request.k]]
    return {"items": _rows(snapshot, best, items.home[best]), "total": len(found), "unknown": {}}


def _rows(snapshot: Snapshot, items: Array, domains: Array, **more: pa.Array) -> list[Any]:
    columns = {"item": snapshot.model.index.items.ids(items)}
    if snapshot.model.index.has_domains:
        columns["domain"] = snapshot.model.index.domain_names.take(domains)
    for name, values in snapshot.model.query([], columns=snapshot.columns).columns.items():
        is_taken = name in ("item", "domain", "event", "quantity", "rating")
        more[f"item_{name}" if is_taken else name] = values.take(items)
    return pa.table(columns | more).to_pylist()


def size(snapshot: Snapshot, request: schemas.Body) -> float:
    """Roughly what a request costs, in entries of lists. It refuses too much, before any queue."""
    given, index = vars(request), snapshot.model.index
    if type(request) is schemas.ItemsBody:
        _limit(len(request.items) * len(index.users), schemas.MAX_AUDIENCE_PAIRS, "item-user pairs")
        return np.inf  # an audience scores every user
    if isinstance(request, schemas.SearchBody):  # each word may pass over every title
        return 50 + request.k + (1 + len(request.q.split())) * len(index.items) / 100
    rows, owners = {}, {}
    for name in ("history", "items", "basket", "allow", "deny", "pairs"):
        rows[name], owners[name] = _shape(given.get(name) or ())
    users = [] if "pairs" in given else users_of(request)
    is_similar = isinstance(request, schemas.SimilarBody)
    count = rows["items"] if is_similar else max(len(users), 1)
    # A table's rows are in every list, or if it has users, in those of a user who is repeated.
    repeats = count + 1 - len(set(users))
    items, basket = (rows[x] * (repeats if owners[x] else count) for x in ("items", "basket"))
    _limit(0 if "pairs" in given else count, schemas.MAX_LISTS, "lists")
    _limit(items, schemas.MAX_LISTS * schemas.MAX_K, "entries")
    events = basket + sum(snapshot.long_histories.get(user, 0) for user in users)
    per_entry = 1000 if given.get("explain") else 1  # a generated review costs so much more
    per_list = 50 + given.get("k", 0) * per_entry + given.get("offset", 0)
    if given.get("by") == "rating" or is_similar:  # every item is scored
        per_list += len(index.items) / 100
    return sum(rows.values()) + items * (not is_similar) + count * per_list + events / 100


def users_of(request: schemas.Body) -> list[str]:
    """Those whom it is about, by their IDs as text."""
    given = vars(request)
    names = ("pairs",) if "pairs" in given else ("history", "items", "basket")
    owners = (_shape(given.get(name) or ())[1] for name in names)
    users = given.get("users") or next(filter(None, owners), ())
    return [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in users]


def _shape(table: Any) -> tuple[int, dict[Any, None]]:
    """The number of its rows, and the users in them."""
    if isinstance(table, dict):
        return max(map(len, table.values())), dict.fromkeys(table.get("user", ()))
    users = (row["user"] for row in table if isinstance(row, dict) and "user" in row)
    return len(table), dict.fromkeys(users)


def _limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise SettingError(f"The request needs {count:,} {what}; the limit is {most:,}.")


def _query(snapshot: Snapshot, request: schemas.UsersBody) -> Query:
    """Rows that name no user belong to the one who is asked about, as bare IDs do."""
    history: Any = request.history or None
    given, users = _arguments(snapshot, request), request.users or ()
    if isinstance(history, list) and isinstance(history[0], dict) and len(users) == 1:
        history = [{"user": users[0]} | row for row in history]
    items = read_id_table(given["items"], "item") if "items" in given else None
    if not (users or history or "basket" in given or (items and items.user)):
        history = []  # a stranger's; with None, the model would list for every user
    given |= {"history": history, "items": items}
    return snapshot.model.query(**given)


def _arguments(snapshot: Snapshot, request: schemas.Body) -> dict[str, Any]:
    """The request as keywords. Any rule gives a column away, by the items that it moves."""
    given = {name: value for name, value in request if name != "unknown" and value is not None}
    ruled, for_rules = _ruled_columns(request), (*snapshot.columns, *snapshot.rule_columns)
    for names, known in [(given.get("columns", ()), snapshot.columns), (ruled, for_rules)]:
        for name in (name for name in names if name not in known):
            served = f"The service was started with these: {list(known)}."
            raise SettingError(f"The column {name!r} is not served. {served}")
    return {"columns": snapshot.columns} | given if "columns" in vars(request) else given


def _ruled_columns(request: schemas.Body) -> list[str]:
    boost, where, caps = (vars(request).get(name) or [] for name in ("boost", "where", "max_per"))
    boosts = boost if isinstance(boost, list) else [boost]
    ruled = [name for x in boosts for name in ([x] if isinstance(x, str) else x)]
    return [*ruled, *where, *(name for name in caps if name != "domain")]


def telling_option(snapshot: Snapshot, request: schemas.Body) -> str | None:
    """Any part of it that would show a user's history, or whether that holds some items."""
    given = vars(request)
    found = {name: bool(given.get(name)) for name in ("reasons", "explain", "allow", "pin")}
    found["exclude_seen"] = given.get("exclude_seen") is not None
    found['the placement "again"'] = given.get("placement") == "again"
    # A list that could hold every other item would show those that it leaves out.
    skipped = sum(_shape(given.get(name) or ())[0] for name in ("deny", "history"))
    depth = given.get("k", 0) + given.get("offset", 0) + skipped
    found[f"over {_DEEPEST} items, with those that it skips,"] = depth > _DEEPEST
    found["a rule on a shown column"] = not {*_ruled_columns(request)} <= {*snapshot.rule_columns}
    return next((name for name, is_asked in found.items() if is_asked), None)


def _lists(snapshot: Snapshot, request: schemas.Body, query: Query) -> Lists:
    """The lists without the items that the service denies, if the query's IDs are acceptable."""
    if request.unknown == "raise":
        report_unknown("raise", query.asked)
    return snapshot.model.lists(query if snapshot.allowed is None else query.only(snapshot.allowed))
