"""What sells now: counts with three half-lives, and the item's age."""

from collections.abc import Iterator
from functools import partial
from typing import Final

import numpy as np

from xdcf.arrays import Array, Codes, Doubles
from xdcf.data.histories import Histories
from xdcf.ranking.parts import Signal, SignalData
from xdcf.ranking.shards import Shard, add_guests, first_times

# An event's weight falls by e over these shares of the span.
_FADING: Final = {"medium": 0.02, "fast": 0.004, "slow": 0.1}


def fit(data: SignalData) -> Signal | None:
    if not data.stats.has_dates:
        return None
    now, span = data.now, data.stats.span
    ages = ((now - first_times(data.shards)) / span).clip(0, 1.5)
    # As shares of an average item's count, so that a busy or quiet last day changes nothing.
    active = max(int(np.count_nonzero(data.item_users)), 1)
    shares = {name: x * active / max(x.sum(), 1e-9) for name, x in faded_counts(data).items()}
    columns = {name: np.log(x + 0.1) for name, x in shares.items()}
    return Signal(columns | {"age": np.log(ages + 0.002)})


def faded_counts(data: SignalData) -> dict[str, Doubles]:
    weigh = partial(_weights, data.now, data.stats.span)
    sums = data.shards.total(Shard.sums, weigh, len(_FADING), 1)
    return dict(zip(_FADING, add_guests(sums), strict=False))


def _weights(now: float, span: float, events: Histories) -> Iterator[tuple[Codes, Array]]:
    if events.time is not None:
        age = ((now - events.time) / span).astype(np.float32).clip(0)
        for fading in _FADING.values():
            near = np.flatnonzero(age < 12 * fading)
            yield events.item[near], np.exp(-age[near] / fading)
