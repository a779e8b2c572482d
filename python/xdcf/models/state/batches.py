"""Recognising a batch of events that a model has already, so that a rerun counts nothing twice."""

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
    if time is None or evidence.now is None or not time.max() <= evidence.now:
        return False
    pairs, named = index.encode(table), table.user.codes != table.user.names.index(GUEST).as_py()
    if not named.any() or min(pairs.user[named].min(), pairs.item[named].min()) < 0:
        return False
    events = evidence.encoded(table, pairs, index, index.rated[pairs.domain], "fold_in")
    new = histories_of(events, len(index.users), 1)
    users = np.where(new.counts() > 0, np.arange(new.user_count), UNKNOWN)
    known = evidence.histories.renumbered(users)
    names = [name for name in ("item", "time", "kind", "stars") if getattr(new, name) is not None]
    return bool(np.isin(_event_hashes(new, names), _event_hashes(known, names)).all())


def _event_hashes(histories: Histories, names: list[str]) -> Offsets:
    columns = {name: getattr(histories, name) for name in names}
    return _row_hashes({"user": owners(histories.starts), **columns})


def _row_hashes(columns: dict[str, Array | None]) -> Offsets:
    rows = pd.DataFrame({name: each for name, each in columns.items() if each is not None})
    return pd.util.hash_pandas_object(rows, index=False).to_numpy().view(np.int64)
