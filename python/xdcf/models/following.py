"""A model that follows a store: the events that count in it, for one list or for good."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from xdcf.arrays import UNKNOWN, Mask, counts_of, lookup, owners
from xdcf.data.events import Events
from xdcf.data.histories import VISIT_GAP
from xdcf.data.ids import NO_DOMAIN, Entities, IdColumn, concatenate
from xdcf.data.index import Index
from xdcf.data.log.batches import end_of, event_keys
from xdcf.data.log.event_log import EventLog, StoreMark, Tombstones, histories_of
from xdcf.data.reading.inputs import read_all_features
from xdcf.data.reading.side_tables import IdTable
from xdcf.data.roles import INTEREST, SEEN
from xdcf.data.table import OTHER_KIND, Table
from xdcf.errors import DataError, SettingError
from xdcf.models import updating
from xdcf.models.fitted import ready
from xdcf.models.recommender import Recommender
from xdcf.ranking.query import Query

Follower: TypeAlias = Recommender[Any]  # as ``attach`` gives it


def attach(model: Recommender[Any], salt: int, written: float) -> Follower:
    """Ready for the store with this ``salt``. If it is new to it, its events came from files."""
    if not model.abilities.recommends:
        raise SettingError(f"A store needs a model of lists, and not a {type(model).__name__}.")
    log = model.event_log
    if log.store is not None and log.store.deleted.salt == salt:
        return model
    if not log.kinds or (log.kinds[0] == OTHER_KIND and OTHER_KIND not in log.roles.by_kind):
        # Events that name no kind are purchases, so that a click does not pass for one.
        kinds = (OTHER_KIND if model.index.rated.any() else "purchase", *log.kinds[1:])
        by_kind = log.roles.by_kind | {kinds[0]: "target"}
        log = replace(log, kinds=kinds, roles=replace(log.roles, by_kind=by_kind, usual="evidence"))
    end = end_of(np.array([log.clock.last]) if log.clock else None, written)
    return _with_log(model, replace(log, store=StoreMark(Tombstones(salt), 0, end)))


def mark_of(model: Follower) -> StoreMark:
    mark = model.event_log.store
    assert mark is not None
    return mark


def with_mark(model: Follower, notes: Sequence[str] | None = None, **changes: Any) -> Follower:
    """With these changes to its mark, and perhaps other notes."""
    log = replace(model.event_log, store=replace(mark_of(model), **changes))
    return _with_log(model, log, notes=model.notes if notes is None else tuple(notes))


def with_domains(index: Index, table: Table, rated: Mask) -> tuple[Table, dict[str, Mask]]:
    """With each row's domain, and a rating only in those that are ``rated``.

    Also gives the rows that cannot be used, by the column at fault.
    """
    count, faults = len(index.domains), {"domain": np.zeros(len(table), bool)}
    domain, names = np.zeros(len(table), np.int16), None
    if index.has_domains:
        domain = table.filled("domain").places_in(["", *index.domains], np.int16) - 1
        for side, ids in [(index.items, table.item), (index.users, table.user)]:
            if count > 1 and not side.shared and (domain == NO_DOMAIN).any():
                rows, codes = side.find_everywhere(ids)
                is_clear = (counts_of(rows, len(ids))[rows] == 1) & (domain[rows] == NO_DOMAIN)
                domain[rows[is_clear]] = side.home[codes[is_clear]]
        if count == 1 or index.shared == "both":
            domain = np.where(domain == NO_DOMAIN, index.place(*index.find(table, domain)), domain)
        faults["domain"] = (domain == NO_DOMAIN) | (domain >= count)
        names = IdColumn.of(index.domains, domain := domain.clip(0, count - 1))
    if (rating := table.rating) is not None:
        rating = np.where(rated[domain], rating, np.nan)
        low, step = np.array([(x.low, x.step or np.nan) for x in index.scales])[domain].T
        steps = (rating - low) / step  # a fit would refuse a rating between two levels
        faults["rating"] = index.are_off_scale(rating, domain) | (abs(steps - steps.round()) > 1e-3)
    return replace(table, domain=names, rating=rating), faults


def checked_by(model: Recommender[Any], table: Table) -> tuple[Table, dict[str, Mask]]:
    return with_domains(model.index, table, updating.takes_ratings(model._fitted))


def usable(model: Follower, stored: Table, are_new: bool = False) -> Table:
    """The rows that count in this model, in its own words. None can raise an error.

    Unless they ``are_new``, some may be of forgotten users, or have come with the model's files.
    """
    log, (table, faults) = model.event_log, checked_by(model, stored)
    table = log.respelt(table)
    if (barred := np.any([*faults.values()], axis=0)).any():
        table = table.take(~barred)
    times = table.filled("timestamp")
    is_early = times <= mark_of(model).files_end
    if are_new or not (log.forgotten or is_early.any()):
        return table
    events, barred = encoded(model, table), np.zeros(len(table), bool)
    as_guest = np.where(table.user.is_guest(), 0, UNKNOWN)
    for held, user in [(log.histories, events.user), (log.guests, as_guest)]:
        if held is not None and is_early.any():
            held = held.of_users(users := np.unique(user))
            keys = event_keys(users[owners(held.starts)], held)
            barred |= np.isin(event_keys(user, events), keys) & is_early
    if log.forgotten:
        barred |= log.forgotten.bar(table.user, events.domain, times)
    return table.take(~barred)


def encoded(model: Recommender[Any], table: Table) -> Events:
    return updating.encoded(model._fitted, table)


def view(model: Follower, users: IdColumn, recent: Table) -> Follower:
    """A model of only these users, and of those in the ``usable`` rows, which it knows too.

    It shares the items' arrays with the whole model, so its cost ignores the model's size.
    """
    fitted, everyone = model._fitted, model.index.users
    rows, old = everyone.find_everywhere(users)
    events = encoded(model, _timed(model, recent))
    ids = concatenate([users.take(rows), recent.user])
    homes = np.append(everyone.home[old], events.domain)
    some, codes = Entities.encode(ids, homes, len(model.domains), everyone.shared)
    known, old_codes = codes[: len(old)], np.full(len(some), UNKNOWN, np.int32)
    old_codes[known], some.home[known] = old, everyone.home[old]

    own = fitted.renumbered(index := fitted.index.with_users(some), old_codes)
    if (log := own.log.get()).clock is not None and log.has_dates:
        # A request's own undated events come after these.
        own = replace(own, log=ready(replace(log, clock=replace(log.clock, last=time.time()))))
    new = histories_of(replace(events, user=codes[len(old) :]), len(some), 1)
    own = updating.with_events(own, new, events.kinds, 1, learn_items=False)
    vars(own)["inventory"] = replace(fitted.inventory, index=index)
    held, scorers = own.log.get().prepared, getattr(model.ranking, "scorers", ())
    if held.flags is not None and not any(x.signals.stats.has_evidence_kinds for x in scorers):
        # A blend that has never met a click would put the item just clicked at the top.
        is_late = held.time is None or not log.has_dates or held.time > time.time() - VISIT_GAP
        held.flags[held.having(INTEREST) & is_late] |= SEEN
    return model._with_fit(own)


def just_active(model: Follower) -> set[str]:
    """The users who were in a visit when the model came into use."""

    def find() -> set[str]:
        codes = np.flatnonzero(model.event_log.last_active)
        return {*model.index.users.column(codes).used_names()}

    return model._fitted.inventory.once("active", find)


def with_visits(model: Follower, query: Query) -> Query:
    """Users who have just been active get the list of a visit, unless the query names its place."""
    log, since = model.event_log, time.time() - VISIT_GAP
    is_named = query.placement is not None and query.under_way is None
    if is_named or log.clock is None or log.clock.last < since:
        return query
    if not (active := lookup(log.last_active, query.users) > since).any():
        return query
    active = active if query.under_way is None else active | query.under_way
    return query.changed(placement="visit", under_way=active)


def rows_to_add(model: Follower, files: Any) -> tuple[Follower, Table, Table]:
    """The model once it has seen these files, their rows that it lacks, and all their rows.

    Each row has its domain and its kind, so that those of a store can join them.
    """
    given = updating.NO_EVENTS if files is None else updating.read_new(model._fitted, files)
    fitted, table = updating.rows_to_add(model._fitted, given, model._threads)
    if fitted.index.has_domains and table.domain is None:
        table, faults = checked_by(model, table)
        if faults["domain"].any():
            item = table.item.at(faults["domain"].argmax())
            raise DataError(
                f"The files do not say which domain the item {item!r} is in. Add a domain column."
            )
    return model._with_fit(fitted), table, given


def with_rows(
    model: Follower, table: Table, item_features: Any = None, user_features: Any = None
) -> Follower:
    """As ``fold_in``, for rows that are all known to be new."""
    features = read_all_features(item_features, user_features, model.index)
    with model._within_memory():
        fitted = updating.with_rows(model._fitted, _timed(model, table), features, model._threads)
    return model._with_fit(fitted)


def rewound(model: Follower, start: float) -> tuple[Follower, Table]:
    """With its ranking fitted again on the events before ``start``; and the users' later ones."""
    log, kept = model.event_log, dict[str, Any]()
    for name in ("histories", "guests"):
        if (events := getattr(log, name)) is not None and events.time is not None:
            kept[name] = events.take(events.time < start)
    assert log.histories.time is not None
    later = log.events_at(np.flatnonzero(log.histories.time >= start), model.index)
    log, settings = replace(log, **kept).with_clock(), model._fitted.settings
    ranking = settings._rank(model.index, ready(log), "auto", model._threads)
    return _with_log(model, log, ranking=ready(ranking)), model.event_log.respelt(later.to_table())


def without(model: Recommender[Any], users: Mask) -> Recommender[Any]:
    """As ``forget``, by code. The store has the tombstones."""
    nobody = IdTable(updating.NO_EVENTS.user)
    fitted = updating.without_users(model._fitted, users, nobody, model._threads)
    return model._with_fit(replace(fitted, notes=model.notes))


def without_moved(model: Follower, visitors: Mask, moved: Table) -> Follower:
    """Without those of the visitors' events that a login has made some of these rows."""
    log, events = model.event_log, encoded(model, _timed(model, moved))
    theirs = np.flatnonzero(visitors[owners(log.histories.starts)])
    is_moved = np.zeros(len(log.histories), bool)
    is_moved[theirs] = np.isin(log.histories.item[theirs], events.item)
    if log.has_dates and log.histories.time is not None:
        is_moved[theirs] &= np.isin(log.histories.time[theirs], moved.filled("timestamp"))
    log = replace(log, histories=log.histories.take(~is_moved))
    return without(_with_log(model, log), visitors & (log.histories.counts() == 0))


def _with_log(model: Follower, log: EventLog, **changes: Any) -> Follower:
    return model._with_fit(replace(model._fitted, log=ready(log), **changes))


def _timed(model: Follower, table: Table) -> Table:
    """Dates would make all the events of a model that has none look ancient."""
    return table if model.event_log.has_dates else replace(table, timestamp=None)
