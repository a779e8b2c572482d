"""What comes next: the items that follow an item within a few events."""

from typing import Final, NamedTuple

import numpy as np

from xdcf import _core
from xdcf.data.roles import WANTED
from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Links, Signal, SignalData, Weighting
from xdcf.ranking.shards import Shard
from xdcf.ranking.signals.pruning import Pruning, normalised


class Window(NamedTuple):
    """As in links.hpp."""

    steps: int
    decay: float
    backward: float
    converts: bool = False  # links lead from views and the like, to wanted events


# Chosen by their NDCG on validation rows (bench/README.md).
_WINDOW: Final = Window(8, 0.55, 0.25)
_CLOSE_IN_TIME: Final = 0.001  # as a share of the span; such events count more
_SOURCE_POWER: Final = 0.7
_TARGET_POWER: Final = 0.3
_WEIGHTINGS: Final = {
    "latest": Weighting(0.3, per_event=1.0),
    "recent": Weighting(0.3, per_event=0.16),
    "last": Weighting(0.1, per_event=4),
}
_BUDGET: Final = 400_000  # additions for one item
_LIST_BUDGET: Final = 600


def fit(data: SignalData) -> Signal | None:
    if not data.stats.has_order:
        return None
    return Signal(links={"next": Links(followers(data, _WINDOW), _WEIGHTINGS, budget=_LIST_BUDGET)})


def followers(data: SignalData, window: Window) -> Sparse:
    counts = follower_counts(data, window, data.most_links, _TARGET_POWER, _BUDGET)
    return normalised(counts, np.maximum(data.item_users, 1) ** -_SOURCE_POWER)


def follower_counts(
    data: SignalData, window: Window, most: int, power: float, budget: int
) -> Sparse:
    """Each item's ``most`` largest, divided by this power of the follower's users."""
    users = np.maximum(data.item_users, 1)
    kept = np.minimum(most, 8 * users).astype(np.int32)
    pruning = Pruning(users**-power, kept, budget // len(data.shards) + 1)
    close = _CLOSE_IN_TIME * data.stats.span
    return pruning.over_shards(data.shards, data.threads, _follow, window, close)


def _follow(shard: Shard, pruning: Pruning, window: Window, close: float) -> Sparse:
    events, ends = shard.histories, [shard.counted] * 2
    if window.converts:
        wanted = events.having(WANTED)
        ends = [shard.counted & ~wanted, shard.counted & wanted]
    time = np.zeros(len(events)) if events.time is None else events.time
    rows = events.starts, events.item, time, ends[0], ends[1]
    return pruning.table(_core.top_transitions(*rows, *window[:3], close, pruning, shard.threads))
