"""What comes next: the items that follow an item within a few events."""

from typing import Final

import numpy as np

from xdcf import _core
from xdcf.data.roles import WANTED
from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Links, Signal, SignalData, Weighting
from xdcf.ranking.shards import Shard
from xdcf.ranking.signals.pruning import Pruning, normalised

# Chosen by their NDCG on validation rows (bench/README.md).
_STEPS: Final = 8
_STEP_DECAY: Final = 0.55
_BACKWARD: Final = 0.25  # the weight of an item that came before
_CONVERSION_WINDOW: Final = (24, 0.85, 0.0)  # the same three, since many views lead to one purchase
_CLOSE_IN_TIME: Final = 0.001  # as a share of the span; such events count more
_SOURCE_POWER: Final = 0.7
_TARGET_POWER: Final = 0.3
_WEIGHTINGS: Final = {
    "latest": Weighting(0.3, per_event=1.0),
    "recent": Weighting(0.3, per_event=0.16),
    "last": Weighting(0.1, per_event=4),
}
_BUDGET: Final = 400_000  # additions for one item


def fit(data: SignalData) -> Signal | None:
    if not data.stats.has_order:
        return None
    return Signal(links={"next": Links(links_table(data, converts=False), _WEIGHTINGS)})


def links_table(data: SignalData, converts: bool) -> Sparse:
    users = np.maximum(data.item_users, 1)
    most = np.minimum(data.most_links, 8 * users).astype(np.int32)
    pruning = Pruning(users**-_TARGET_POWER, most, _BUDGET // len(data.shards))
    close = _CLOSE_IN_TIME * data.stats.span
    table = pruning.over_shards(data.shards, data.threads, _follow, close, converts)
    return normalised(table, users**-_SOURCE_POWER)


def _follow(shard: Shard, pruning: Pruning, close: float, converts: bool) -> Sparse:
    events, ends, window = shard.histories, [shard.counted] * 2, (_STEPS, _STEP_DECAY, _BACKWARD)
    if converts:
        wanted = events.having(WANTED)
        ends, window = [shard.counted & ~wanted, shard.counted & wanted], _CONVERSION_WINDOW
    time = np.zeros(len(events)) if events.time is None else events.time
    rows = events.starts, events.item, time, ends[0], ends[1]
    return pruning.table(_core.top_transitions(*rows, *window, close, pruning, shard.threads))
