"""What the lines of an order share: its customer, its time, and a status that may void them."""

from typing import Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, Mask
from xdcf.data.reading.batch import Batch
from xdcf.data.reading.cells import ROUNDED, GrowingArray, are_blank, filled_text
from xdcf.data.reading.column_names import plain, role_of
from xdcf.data.reading.formats.block import Block
from xdcf.data.roles import meaning_of
from xdcf.messages import ColumnOption

_VOID: Final = (
    r"(wc|order|payment)?(cancel(l?ed|lation)?|fail(ed|ure)|void(ed)?|(full?y?)?refund(ed)?|"
    r"declined|trash|(checkout|auto)draft|(suspected)?fraud)(by.*|infull)?"
)
_NO_ID: Final = rf"^\(not set\)$|{ROUNDED}"
# The bits of a row's status.
_GIVEN, _VOID_ORDER, _VOID_LINE = 1, 2, 4


class StatusCollector:
    """Gathers what ``statuses`` gives."""

    def __init__(self) -> None:
        self._bits = GrowingArray(np.int8)

    def add(self, array: pa.Array, start: int) -> None:
        self._bits.add(np.nan_to_num(array.to_numpy(zero_copy_only=False).astype(float)))

    def finish(self, from_text: bool) -> Array:
        return self._bits.array()


def statuses(block: Block, chosen: int, void: str) -> pa.Array:
    """Each row's bits, from the ``chosen`` column and all that are plainly an order's status."""
    bits = np.zeros(len(block), np.int8)
    for at, name in enumerate(map(plain, block.header)):
        if at != chosen and (role_of(name)[0] != "status" or name == "status"):
            continue
        cells = filled_text(block.column(at)).dictionary_encode("encode")
        words = pc.replace_substring_regex(pc.utf8_lower(cells.dictionary), "[^a-z0-9]", "")
        # A column such as "Cancelled at" has a date, or says yes.
        pattern = r"true|t|yes|y|1|0*[1-9]\d{3}.*|[a-z]+\d{4}.*" if "cancel" in name else _VOID
        is_void = pc.match_substring_regex(words, f"^({pattern}|{void or pattern})$")
        is_void = np.asarray(is_void.fill_null(False))
        by_order = _GIVEN * np.asarray(words.is_valid()) + _VOID_ORDER * is_void
        own = _VOID_LINE * is_void if "item" in name or "line" in name else by_order
        bits |= own.astype(np.int8)[cells.indices]
    return pa.array(bits)


def donors(key: Array, filled: Mask, values: Array | None = None) -> Array:
    """Each row, or for a blank one the first filled row of its ``key``, which is -1 for none.

    Filled rows whose ``values`` disagree give nothing.
    """
    givers = np.flatnonzero(filled & (key >= 0))[::-1]
    first = np.full(key.max(initial=0) + 2, -1)
    first[key[givers]] = givers
    if values is not None:
        first[key[givers][values[givers] != values[first[key[givers]]]]] = -1
    return np.where(filled | (first[key] < 0), np.arange(len(key)), first[key])


def fill_down(batch: Batch) -> None:
    """Exports may give an order's customer, time, status and even its ID on its first line only."""
    columns, hints = batch.columns, batch.hints
    if "order" not in batch.faults.names:
        return
    names = columns["order"].names
    no_id = are_blank(names) | np.asarray(pc.match_substring_regex(names, _NO_ID))
    columns["order"] = columns["order"].renamed(pc.if_else(no_id, "", names))
    ids = [(x, role) for x in (columns, hints) for role in ("user", "fallback_user") if role in x]
    blanks = [owner[role].is_guest() for owner, role in ids]
    times, status = columns.get("timestamp"), hints.get("status")
    if times is not None and "user" in batch.faults.names:
        continues = np.isnan(times) & blanks[0] & columns["order"].is_guest()
        if continues.any():
            above = np.maximum.accumulate(np.where(continues, 0, np.arange(len(times))))
            columns["order"] = columns["order"].take(above)
    key = columns["order"].codes
    for part in (batch.faults.row_origins(), getattr(columns.get("domain"), "codes", None)):
        key = key if part is None else pd.factorize(key + (part.astype(np.int64) << 32))[0]
    key = np.where(columns["order"].is_guest(), -1, key)
    for (owner, role), blank in zip(ids, blanks, strict=True):
        if blank.any():
            owner[role] = owner[role].take(donors(key, ~blank, owner[role].codes))
    if times is not None and np.isnan(times).any():
        columns["timestamp"] = times[donors(key, ~np.isnan(times), times)]
    if status is not None:
        voids = status & _VOID_ORDER
        hints["status"] = status | voids[donors(key, status & _GIVEN > 0, voids)]


def leave_out_void(batch: Batch) -> None:
    """A return stays, whatever its status, since it cancels a purchase."""
    if "status" not in batch.hints:
        return
    void, kind = batch.hints["status"] >= _VOID_ORDER, batch.columns.get("kind")
    if "quantity" in batch.columns:
        void &= ~(batch.columns["quantity"] < 0)
    if kind is not None:
        void &= np.array([meaning_of(x) != "return" for x in kind.names.to_pylist()])[kind.codes]
    advice = " To keep them, pass ", ColumnOption("status", False), "."
    rows = "of orders that were cancelled, failed, voided or refunded"
    batch.faults.leave_out(np.flatnonzero(void), rows, *advice)
