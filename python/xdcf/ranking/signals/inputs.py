"""What a signal is fitted on."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from xdcf.arrays import Array, Domains, Floats, Mask
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.ids import Entities
from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Signal
from xdcf.ranking.shards import Shard, Shards
from xdcf.ranking.stats import EventStats


@dataclass(frozen=True, eq=False)
class SignalData:
    """The events and items of one fit. An item's code is its row in every part of a signal."""

    shards: Shards[Shard]  # the events, without any that are held out
    items: Entities  # ``items.values()`` has the ID of each code
    catalogue: Catalogue | None  # None without ``item_features`` or reviews
    members: Mask  # the items that this fit lists
    domains: Domains  # by item
    stats: EventStats
    event_count: int  # with the held-out ones, so that settings chosen by it agree across folds
    now: float
    seed: int
    threads: int
    most_links: int = 100  # for an item; chosen by NDCG on validation rows
    offers: Sparse | None = None  # where domains are markets: what the catalogue offers in each
    is_closed: bool = False  # as in ``Markets``
    borrowed: Signal | None = None  # from larger markets
    # With that, the items that the catalogue offers here. The blend learns how many of them sell.
    offered: Mask | np.bool_ = np.False_
    fitted: dict[str, Signal] = field(default_factory=dict)  # the signals before this one
    previous: dict[str, Signal] = field(default_factory=dict)  # an earlier fit, to start from
    is_required: bool = False  # an earlier fold or fit had this signal, or it is the only one
    is_update: bool = False  # by ``fold_in``; new items come after those of ``previous``

    def column(self, name: str) -> Array | None:
        """A column of the catalogue by item code, with None or NaN for blanks, if there is one."""
        if self.catalogue is None or name not in self.catalogue.table.column_names:
            return None
        return np.array(self.catalogue.column(name))

    @cached_property
    def item_users(self) -> Floats:
        """How many users each item has."""
        return self.shards.total(_item_users).astype(np.float32)


def _item_users(shard: Shard) -> Array:
    return shard.by_item.counts()
