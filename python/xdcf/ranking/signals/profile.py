"""Users' features: the items that users with each term pick more than others do."""

from typing import Final

import numpy as np

from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Links, Signal, SignalData, Weighting
from xdcf.ranking.shards import Shard
from xdcf.ranking.signals.pruning import Pruning, normalised

_LINKS: Final = 200
_ITEM_POWER: Final = 0.5  # a link is divided by this power of its item's users
_TERM_PRIOR: Final = 10  # made-up users who have the term and no item, so that rare terms say less
_BUDGET: Final = 2_000_000  # additions for one term


def fit(data: SignalData) -> Signal | None:
    totals = data.shards.total(_term_totals)
    if not len(totals):
        return None
    weights = np.maximum(data.item_users, 1) ** -_ITEM_POWER
    pruning = Pruning(weights, _LINKS, _BUDGET, square=False)
    picks = pruning.over_shards(data.shards, data.threads, _picks)
    table = normalised(picks, 1 / (totals + _TERM_PRIOR))
    return Signal(links={"picks": Links(table, {"all": Weighting(0.3)}, from_profile=True)})


def _term_totals(shard: Shard) -> np.ndarray:
    if (terms := shard.profiles) is None:
        return np.zeros(0, np.float32)
    return np.bincount(terms.columns, terms.values, terms.column_count).astype(np.float32)


def _picks(shard: Shard, pruning: Pruning) -> Sparse:
    assert shard.profiles is not None
    by_term = shard.profiles.transposed(shard.threads)
    return pruning.of_product(by_term, shard.by_user, shard.threads)
