"""Each item's usual time until a user buys it again, which the blend sets beside the time since."""

from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Doubles, owners
from xdcf.data.clock import UNDATED
from xdcf.data.roles import WANTED
from xdcf.ranking.parts import Signal, SignalData
from xdcf.ranking.shards import Shard

# Made-up intervals of the overall mean, which steady the mean of an item that has few.
_PRIOR: Final = 3


def fit(data: SignalData) -> Signal | None:
    if not (data.stats.repeats and data.stats.has_dates):
        return None
    counts, logs = data.shards.total(_intervals, data.stats.visit_gap, data.stats.span)
    mean = logs.sum() / max(counts.sum(), 1)
    return Signal({"log_interval": (logs + _PRIOR * mean) / (counts + _PRIOR)})


def _intervals(shard: Shard, least: float, span: float) -> Doubles:
    """By item: how many intervals lie between a user's latest purchases, and their logarithms."""
    sums = np.zeros((2, shard.item_count))
    for events, block in shard.blocks():
        events = events.take(shard.counted[block] & events.having(WANTED))
        user, time = owners(events.starts), events.time
        _, places = _core.sort_pairs(user, events.item, events.user_count, shard.threads)
        item, time = events.item[places], np.zeros(len(user)) if time is None else time[places]
        intervals = np.diff(time)
        again = (np.diff(user) == 0) & (np.diff(item) == 0) & (intervals > least)
        again &= time[:-1] > UNDATED
        logs = np.log(intervals[again] / span)
        sums += [np.bincount(item[1:][again], x, shard.item_count) for x in (None, logs)]
    return sums
