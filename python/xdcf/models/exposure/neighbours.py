"""Item neighbours, by a walk from item to user to item."""

from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import starts_of
from xdcf.models.exposure.factors import Seen
from xdcf.models.exposure.model import Neighbours

_MOST: Final = 100
_STEPS: Final = 4_000_000_000  # of all walks together


def find_neighbours(seen: Seen) -> Neighbours:
    """Each item's, strongest first."""
    by_item, by_user = seen.by_item, seen.by_user
    users, items = (np.maximum(side.counts(), 1).astype(np.float32) for side in (by_user, by_item))
    budget = max(20_000, _STEPS // len(items))
    near, weights = _core.find_neighbours(
        by_item.starts,
        by_item.columns,
        by_user.starts,
        by_user.columns,
        users**-0.5,
        items**-0.4,
        budget,
        _MOST,
        seen.threads,
    )
    # An item that few have seen has few neighbours worth their space.
    kept = (near >= 0) & (np.arange(_MOST) < 8 * np.square(items)[:, None])
    weights *= (items**-0.75)[:, None]
    return Neighbours(starts_of(kept.sum(axis=1)), near[kept], weights[kept])
