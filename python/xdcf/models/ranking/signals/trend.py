"""What sells now: counts that fade at three speeds, and the item's age."""

from typing import Final

import numpy as np

from xdcf.arrays import Doubles
from xdcf.models.ranking.shards import Shard, add_each
from xdcf.models.ranking.signals.base import Signal, SignalData

# An event's weight falls by e over these shares of the span.
_FADING: Final = (0.004, 0.02, 0.1)


def fit(data: SignalData) -> Signal | None:
    if not data.traits.has_dates:
        return None
    counts, ages = data.shards.total(_sums, data.now, data.traits.span, add=add_each)
    # As shares of an average item's count, so that a busy or quiet last day changes nothing.
    active = max(np.count_nonzero(data.item_users), 1)
    shares = counts * active / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
    columns = [*np.log(shares + 0.1), np.log(np.max(ages, axis=0) + 0.002)]
    return Signal(columns=np.stack(columns, axis=1).astype(np.float32))


def _sums(shard: Shard, now: float, span: float) -> tuple[Doubles, list[np.ndarray]]:
    counts, oldest = np.zeros((len(_FADING), shard.item_count)), np.zeros(shard.item_count, "f4")
    for events in shard.blocks():
        if events.time is not None:
            age = ((now - events.time) / span).astype(np.float32).clip(0, 1.5)
            np.maximum.at(oldest, events.item, age)
            for row, fading in zip(counts, _FADING, strict=True):
                near = np.flatnonzero(age < 12 * fading)
                row += np.bincount(events.item[near], np.exp(-age[near] / fading), shard.item_count)
    return counts, [oldest]
