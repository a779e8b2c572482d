"""Which rows of a batch are new to a model, however exports overlap or a job is run again."""

import time
from dataclasses import replace
from typing import Final

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Doubles, Mask, Offsets, owners
from xdcf.data.clock import DAY, LEAST_DATE
from xdcf.data.events import Events
from xdcf.data.histories import Histories
from xdcf.data.log.event_log import EventLog, in_row_order
from xdcf.data.roles import INTEREST, RETURN
from xdcf.data.table import Table
from xdcf.errors import warn
from xdcf.messages import counted

ARRIVAL_SECONDS: Final = 30  # by which an event's time in a store may be later than in a file


def new_rows(log: EventLog, table: Table, events: Events) -> tuple[Mask, list[str]]:
    """The rows to add, and notes on the others. ``events`` are the table in the model's codes."""
    known, notes = _known_rows(replace(log, kinds=events.kinds), table, events), []
    rows = counted(int(known.sum()), "event")
    if len(table) and known.all():
        notes.append(f"This batch of {rows} was already applied, so it is skipped.")
        warn(notes[0])
    elif known.any():
        notes.append(f"Left out {rows} that the model had already.")
    barred = log.bars(table.user, events.domain, table.timestamp) & ~known
    if barred.any():
        notes.append(f"Left out {counted(int(barred.sum()), 'earlier event')} of forgotten users.")
    return ~(known | barred), notes


def end_of(times: Doubles | None, written: float) -> float:
    """The latest moment that files with these times can hold, given when they were ``written``."""
    dates = np.zeros(0) if times is None else times[(times > LEAST_DATE) & (times < written + DAY)]
    if not len(dates):
        return written
    last = float(dates.max())
    return min(last + DAY * (last % DAY == 0), written)  # a date alone stands for its whole day


def giving_way(log: EventLog, events: Events, rows: Mask) -> EventLog:
    """Without the events that it took from a store and that these ``rows`` of files hold too.

    The two seldom agree on a time, so they are told by their item, kind, and user or order.
    """
    assert log.store is not None
    start, end = log.store.files_end, end_of(events.timestamp, time.time())
    kept = {}
    for name, user in [("histories", events.user), ("guests", np.where(events.user < 0, 0, -1))]:
        if (held := getattr(log, name)) is not None and held.time is not None:
            is_stored = (held.time > start) & (held.time <= end + ARRIVAL_SECONDS)
            late = held.take(is_stored)
            is_twin = np.isin(event_keys(owners(late.starts), late), event_keys(user, events)[rows])
            if held.order is not None and events.order is not None:  # whoever is named as its buyer
                lines = event_keys(events.order.hashes(), events)[rows & events.in_order]
                is_twin |= np.isin(event_keys(held.order[is_stored], late), lines)
            is_stored[is_stored] = is_twin
            kept[name] = held.take(~is_stored)
    return replace(log, store=replace(log.store, files_end=max(start, end)), **kept)


def pair_hashes(table: Table) -> Offsets:
    return _table_hashes(Table(table.user, table.item))


def event_keys(user: Array, events: Events | Histories) -> Offsets:
    kind = np.zeros(len(user), np.uint8) if events.kind is None else events.kind
    return _row_hashes({"user": user.astype(np.int64), "item": events.item, "kind": kind})


def fingerprint(table: Table, sought: bool = False) -> Offsets:
    """Hashes of all the rows that have no time, to be kept, or ``sought`` among those kept.

    The same rows match, however they are sorted, unless both have orders and these differ.
    """
    table = table.take(np.isnan(table.filled("timestamp")))
    if not len(table):
        return np.zeros(0, np.int64)
    rows, order = _table_hashes(table), table.filled("order").hashes()
    plain = rows.sum()  # its complement stands for these rows with any orders
    if order.any():
        return np.array([(rows * order).sum(), plain if sought else ~plain])
    return np.array([plain, ~plain] if sought else [plain])


def _known_rows(log: EventLog, table: Table, events: Events) -> Mask:
    """A row that stands three times in the batch and twice in the model is new once.

    Rows with no time cannot be told from repeats, so they are known only as a whole.
    """
    undated = np.isnan(table.filled("timestamp"))
    known = undated & (undated.any() and np.isin(fingerprint(table, True), log.batches).any())
    if table.origin is not None:  # each file is a batch after the earlier ones
        hashes = _by_order(_table_hashes(table, "timestamp"), table.filled("order").hashes())
        rows = pd.DataFrame({"hash": hashes, "file": table.origin})
        rows["copy"] = rows.groupby(["hash", "file"]).cumcount()
        known |= rows.duplicated(["hash", "copy"]).to_numpy() & ~undated

    as_guest = np.where(table.user.is_guest(), 0, -1)
    for held, owner in [(log.histories, events.user), (log.guests, as_guest)]:
        asked = (owner >= 0) & (events.item >= 0) & ~undated & ~known
        if held is None or held.time is None or not asked.any():
            continue
        users, user = np.unique(owner[asked], return_inverse=True)
        held = held.of_users(users)
        # A detail tells rows apart only if both sides have it.
        given = {"kind": table.kind, "quantity": table.quantity, "stars": table.rating}
        details = [x for x in given if given[x] is not None and getattr(held, x) is not None]
        new = in_row_order(events).take(asked)
        hashes = _event_hashes(log, new, user, details)
        hashes = np.append(hashes, _event_hashes(log, held, owners(held.starts), details))
        if new.order is not None and held.order is not None:
            hashes = _by_order(hashes, np.append(new.order, held.order))
        hashes, old = hashes[: len(new)], np.sort(hashes[len(new) :])
        copies_held = old.searchsorted(hashes, "right") - old.searchsorted(hashes)
        known[asked] = pd.Series(hashes).groupby(hashes).cumcount() < copies_held
    return known


def _by_order(hashes: Offsets, order: Array) -> Offsets:
    """Orders tell equal rows apart, unless one of those rows has none."""
    return hashes + order * ~pd.Index(hashes).isin(hashes[order == 0]) if order.any() else hashes


def _table_hashes(table: Table, *more: str) -> Offsets:
    columns = {name: getattr(table, name) for name in ("rating", "quantity", *more)}
    for name in ("user", "item", "domain", "kind"):
        if (ids := getattr(table, name)) is not None:
            columns[name] = ids.name_hashes[ids.codes]
    return _row_hashes({name: each for name, each in columns.items() if each is not None})


def _event_hashes(log: EventLog, events: Histories, user: Array, details: list[str]) -> Offsets:
    assert events.time is not None
    columns = {name: getattr(events, name) for name in ("item", "domain", *details)}
    # The same time, read from text and from a number, may differ in its last bits.
    columns |= {"user": user, "time": np.rint(events.time * 1000)}
    columns["role"] = log.roles.flags(replace(events, stars=None), log.kinds) & (INTEREST | RETURN)
    return _row_hashes({name: np.nan_to_num(x.astype(float)) for name, x in columns.items()})


def _row_hashes(columns: dict[str, Array]) -> Offsets:
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).to_numpy().view(np.int64)
