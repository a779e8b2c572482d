"""Recognising a batch of events that a model has already, so that a rerun counts nothing twice."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from xdcf.arrays import UNKNOWN, Array, Offsets, owners
from xdcf.data.ids import GUEST
from xdcf.data.table import Table
from xdcf.models.ranking.histories import Histories
from xdcf.models.state.evidence import histories_of
from xdcf.models.state.fitted import Fitted


def fingerprint(table: Table) -> np.int64:
    """A hash of the rows, whatever their order."""
    columns = {name: getattr(table, name) for name in ("rating", "timestamp", "quantity")}
    for name in ("user", "item", "domain", "kind"):
        if (ids := getattr(table, name)) is not None:
            columns[name] = pd.util.hash_array(ids.names.to_numpy(False))[ids.codes]
    return _row_hashes(columns).sum()


def was_applied(fitted: Fitted[Any], table: Table) -> bool:
    """Whether this batch was folded in, or every row has a time and is in the histories."""
    evidence, index, time = fitted.evidence.get(), fitted.index, table.timestamp
    if fingerprint(table) in evidence.batches:
        return True
    if time is None or evidence.now is None or not time.max(initial=-np.inf) <= evidence.now:
        return False
    pairs, named = index.encode(table), table.user.codes != table.user.names.index(GUEST).as_py()
    if not named.any() or min(pairs.user[named].min(), pairs.item.min()) < 0:
        return False
    events = evidence.encoded(table, pairs, index, index.rated[pairs.domain], "fold_in")
    new = histories_of(events, len(index.users), 1)
    users = np.where(new.counts() > 0, np.arange(new.user_count), UNKNOWN)
    guests = replace(evidence, guests=None).with_guests_and_time(events, 1).guests
    return _holds(evidence.histories.renumbered(users), new) and _holds(evidence.guests, guests)


def _holds(known: Histories | None, new: Histories | None) -> bool:
    """Whether each new event is among the known ones, at least as many times."""
    if known is None or new is None:
        return new is None
    names = [
        x for x in ("item", "time", "kind", "quantity", "stars") if getattr(new, x) is not None
    ]
    hashes, times = np.unique(_event_hashes(new, names), return_counts=True)
    old = np.sort(_event_hashes(known, names))
    return bool((old.searchsorted(hashes, "right") - old.searchsorted(hashes) >= times).all())


def _event_hashes(histories: Histories, names: list[str]) -> Offsets:
    columns = {name: getattr(histories, name) for name in names}
    return _row_hashes({"user": owners(histories.starts), **columns})


def _row_hashes(columns: dict[str, Array | None]) -> Offsets:
    rows = pd.DataFrame({name: each for name, each in columns.items() if each is not None})
    return pd.util.hash_pandas_object(rows, index=False).to_numpy().view(np.int64)
