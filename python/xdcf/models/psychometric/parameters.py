"""The arrays of a psychometric model: its score, its gradient descent, and rows fitted later."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Annotated, Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Codes, Floats, Mask, Offsets, aligned_zeros, lookup
from xdcf.data.index import Index, Pairs
from xdcf.errors import SettingError
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.learned import Folding
from xdcf.models.psychometric.start import DECAY, DescentRates
from xdcf.models.training import Groups
from xdcf.storage.shapes import MAX_FACTORS, NOT_NEGATIVE, Sizes, require, shaped

_DIVERGED: Final = 16.0  # no prediction on the scale can be further off than this, squared


def resting_rows(dimensions: int) -> tuple[Floats, Floats]:
    """The row of a user, and of an item, about whom nothing is known. The core pads them to 16."""
    width = -(-dimensions // 16) * 16
    user = np.zeros(2 * width, np.float32)
    user[width : width + dimensions] = 1 / dimensions
    return user, np.zeros(width, np.float32)


@dataclass(frozen=True, eq=False)
class LearnedCFMPM(Folding):
    """stars = offsets + Σ weight · (E − centre); ``psychometric.hpp`` gives E and the layout."""

    users: Annotated[Floats, "users", "interests and weights"]
    items: Annotated[Floats, "items", "difficulties"]
    resting_user: Annotated[Floats, "interests and weights"]
    resting_item: Annotated[Floats, "difficulties"]
    thresholds: Annotated[Floats, "levels"]
    dimensions: Annotated[int, (1, MAX_FACTORS)]
    combine: str
    most_probable: bool
    centre: float
    offsets: ShrunkOffsets | None
    schedule: DescentRates
    losses: Annotated[Floats, "epochs"]
    seed: Annotated[int, NOT_NEGATIVE]

    def descend(
        self, grid: _core.BlockGrid, counts: tuple[Offsets, Offsets], threads: int
    ) -> Iterator[Self]:
        """From random rows, yield the model after each epoch. Each shares its arrays with the next.

        The rows are made at the first step, by when the caller can have let go of the ratings.
        """
        rng, ratings = np.random.default_rng(self.seed), int(counts[0].sum())
        by_user, by_item = map(self.schedule.row_factors, counts)
        rated_users, rated_items = (each > 0 for each in counts)
        del counts
        users = self._random_rows(self.resting_user, rated_users, rng)
        items = self._random_rows(self.resting_item, rated_items, rng)
        model = replace(self, users=users, items=items, thresholds=self.thresholds.copy())
        for epoch in count():
            rates = self.schedule.scaled(*[DECAY**epoch] * 3)
            total = _core.psychometric_epoch(
                model, rates, by_user, by_item, grid, self.seed, epoch, threads
            )
            if not (total / ratings < _DIVERGED and np.isfinite(model.thresholds).all()):
                advice = "Lower learning_rate, weight_rate or threshold_rate."
                raise SettingError(f"The fit diverged in epoch {epoch + 1}. {advice}")
            model = replace(model, losses=np.append(model.losses, np.float32(total / ratings)))
            yield model

    def _random_rows(self, resting: Floats, rated: Mask, rng: np.random.Generator) -> Floats:
        reach, width = np.zeros_like(resting), len(self.resting_item)
        reach[: self.dimensions] = self.schedule.start
        reach[width : width + self.dimensions] = self.schedule.weight_start  # only users have these
        table = aligned_zeros(len(rated), len(resting))
        rng.random(dtype=np.float32, out=table)
        table *= 2 * reach
        table += resting - reach
        table[~rated] = resting
        return table

    def score(self, pairs: Pairs, threads: int) -> Floats:
        scores = self.psychometric_score(pairs, threads)
        return scores if self.offsets is None else scores + self.offsets.score(pairs)

    def psychometric_score(self, pairs: Pairs, threads: int) -> Floats:
        """The score without the offsets."""
        resting = (self.resting_user, self.resting_item)
        scores = _core.psychometric_score(self, self.most_probable, *resting, *pairs[:2], threads)
        return scores if self.offsets is None else scores - np.float32(self.centre)

    def take(self, index: Index, users: Codes, items: Codes | None) -> Self:
        user_rows = lookup(self.users, users, self.resting_user)
        item_rows = self.items if items is None else lookup(self.items, items, self.resting_item)
        offsets = self.offsets and self.offsets.take(users, items)
        return replace(self, users=user_rows, items=item_rows, offsets=offsets)

    def refit(self, groups: Groups, threads: int) -> Self:
        pairs, targets = groups.pairs(), groups.stars
        if self.offsets is not None:
            targets = targets - self.offsets.refit(groups, targets).score(pairs) + self.centre
        side = "users" if groups.of_users else "items"
        resting = self.resting_user if groups.of_users else self.resting_item
        rows = np.tile(resting, (len(groups.codes), 1))
        factors = self.schedule.row_factors(np.diff(groups.starts))
        ratings = groups.starts, groups.other, targets
        rates, epochs = self.schedule, len(self.losses)
        _core.psychometric_fit_rows(
            self, groups.of_users, rows, factors, *ratings, rates, epochs, DECAY, self.seed, threads
        )
        table = getattr(self, side).copy()
        table[groups.codes] = rows
        fitted = replace(self, **{side: table})
        if self.offsets is None:
            return fitted
        left = groups.stars - fitted.psychometric_score(pairs, threads)
        return replace(fitted, offsets=self.offsets.refit(groups, left))

    def check_shapes(self, sizes: Sizes) -> None:
        user, item = resting_rows(self.dimensions)
        shaped(self, resting_user=len(user), resting_item=len(item))
        require(self.combine in ("sum", "max", "min"), "there is no such way to combine dimensions")
