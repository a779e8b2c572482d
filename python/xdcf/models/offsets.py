"""Shrunk user and item offsets, which several models start from."""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Floats, lookup
from xdcf.data.index import Pairs
from xdcf.models.training import Training

_SHRINKS: Final = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)


@dataclass(frozen=True)
class ShrunkOffsets:
    """stars ≈ the domain's mean + the user's offset + the item's offset."""

    domain: Floats
    user: Floats
    item: Floats
    user_shrink: float
    item_shrink: float

    @classmethod
    def fit(
        cls, train: Training, user_shrink: float, item_shrink: float, threads: int, rounds: int = 10
    ) -> Self:
        """Each offset is the sum of its residuals over (its count + shrink), alternated."""
        rows, means = train.rows, train.domain_means()
        values = rows.stars - (means[rows.domain] if len(means) > 1 else means)
        user, item = np.zeros(train.user_count, np.float32), np.zeros(train.item_count, np.float32)
        for _ in range(rounds):
            _core.update_offsets(
                rows.starts, rows.item, values, user_shrink, item_shrink, user, item, threads
            )
        return cls(means, user, item, user_shrink, item_shrink)

    @classmethod
    def tuned(cls, train: Training, seed: int, threads: int) -> Self:
        """Fit with the shrinkage that is best on held-out rows."""
        kept, held = train.hold_out(seed)

        def error(shrink: float) -> float:
            scores = cls.fit(kept, shrink, shrink, threads).score(held.rows.pairs())
            return float(np.square(scores - held.rows.stars).mean())

        shrink = min(_SHRINKS, key=error)
        return cls.fit(train, shrink, shrink, threads)

    def score(self, pairs: Pairs) -> Floats:
        users, items = lookup(self.user, pairs.user), lookup(self.item, pairs.item)
        return self.domain[pairs.domain] + users + items
