"""All that a model knows of its events but their users, learned without gathering them."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from xdcf.arrays import Offsets
from xdcf.data.ids import IdColumn
from xdcf.data.index import Index, Sharing
from xdcf.data.log.event_log import EventLog, usual_kind
from xdcf.data.reading.batch import Survey
from xdcf.data.reading.inputs import Inputs
from xdcf.data.reading.prepare import encode
from xdcf.data.roles import Roles
from xdcf.data.table import Table
from xdcf.ranking.shards import Shards

# One row for each item, domain and kind, at its latest time, and how many events each stands for.
StandIns: TypeAlias = tuple[Table, Offsets]


def item_side(
    tables: Shards[tuple[int, Table]],
    survey: Survey,
    shared: Sharing,
    settings: dict[str, Any],
    item_features: Any,
) -> tuple[Index, EventLog, list[str]]:
    """An index and a log with no users, and notes. Stand-ins go the way of a local fit's data."""
    table, rows = tables.total(_stand_ins, add=_add)
    inputs = Inputs.of(encode(table, survey, shared), item_features, None, None)
    events, index = inputs.events, inputs.events.index
    # The roles, the usual kind and the homes depend on how many events each row stands for.
    roles = Roles.of(events, settings, rows)
    log = EventLog.of(events, roles, inputs.items, None, inputs.offers, 1).of_users(
        np.zeros(0, np.int32)
    )
    log = replace(log, usual_kind=usual_kind(events, roles, rows), left_out=int(rows.sum()))
    if index.items.shared:  # an item's home is its busiest domain, if it has events
        from scipy.sparse import csr_array

        shape = len(index.items), len(index.domains)
        counts = csr_array((rows, (events.item, events.domain)), shape)
        busiest = counts.argmax(axis=1).ravel().astype(np.int16)
        home = np.where(np.diff(counts.indptr) > 0, busiest, index.items.home)
        index = replace(index, items=replace(index.items, home=home))
    index = index.with_users(index.users.take(np.zeros(0, np.int32)))
    return index, log, [*inputs.notes, *roles.notes(events)]


def _stand_ins(numbered: tuple[int, Table]) -> StandIns:
    return _grouped(numbered[1], np.ones(len(numbered[1]), np.int8))


def _add(left: StandIns, right: StandIns) -> StandIns:
    return _grouped(Table.stack([left[0], right[0]]), np.append(left[1], right[1]))


def _grouped(table: Table, rows: Offsets) -> StandIns:
    ids = {x: each for x in ("item", "domain", "kind") if (each := getattr(table, x)) is not None}
    times = pa.array(table.filled("timestamp"), from_pandas=True)  # NaN as null
    codes = pa.table({x: each.codes for x, each in ids.items()} | {"rows": rows, "time": times})
    groups = codes.group_by([*ids], use_threads=False).aggregate([("rows", "sum"), ("time", "max")])
    columns = {x: replace(each, codes=groups[x].to_numpy()) for x, each in ids.items()}
    user = replace(IdColumn.repeated("1", len(groups)), id_type=table.user.id_type)
    stand_ins = Table(user, timestamp=groups["time_max"].to_numpy(), **columns)
    return stand_ins, groups["rows_sum"].to_numpy()
