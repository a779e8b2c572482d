"""Shrunk user and item offsets: the plain baseline, which several models start from."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Codes, Floats, lookup, owners
from xdcf.data.index import Pairs
from xdcf.models.learned import Predictor
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import setting
from xdcf.models.training import Groups, Training
from xdcf.storage.shapes import NOT_NEGATIVE, ByDomain, ByItem, ByUser, UserArrays


@dataclass(frozen=True)
class ShrunkOffsets(UserArrays):
    """stars ≈ the domain's mean + the user's offset + the item's offset."""

    domain: ByDomain[Floats]
    user: ByUser[Floats]
    item: ByItem[Floats]
    user_shrink: Annotated[float, NOT_NEGATIVE]
    item_shrink: Annotated[float, NOT_NEGATIVE]

    @classmethod
    def fit(
        cls, train: Training, threads: int, shrink: float | None = None, rounds: int = 10
    ) -> Self:
        """Each offset is the sum of its residuals over (its count + shrink), alternated.

        By default users and items each get the ratio of the noise's variance to their offsets'.
        """
        user, item = np.zeros(train.user_count, np.float32), np.zeros(train.item_count, np.float32)
        asked = -1.0 if shrink is None else shrink
        return cls(train.domain_means(), user, item, asked, asked).continued(train, threads, rounds)

    def continued(self, train: Training, threads: int, rounds: int) -> Self:
        """More rounds, from these offsets and with their shrinkage."""
        rows, means = train.rows, train.domain_means()
        values = rows.stars - (means[rows.domain] if len(means) > 1 else means)
        user, item = self.user.copy(), self.item.copy()
        ratings, shrinks = (rows.starts, rows.item, values), (self.user_shrink, self.item_shrink)
        used = _core.fit_offsets(*ratings, *shrinks, rounds, user, item, threads)
        return type(self)(means, user, item, *used)

    def take(self, users: Codes, items: Codes | None) -> Self:
        item = self.item if items is None else lookup(self.item, items)
        return replace(self, user=lookup(self.user, users), item=item)

    def refit(self, groups: Groups, stars: Floats) -> Self:
        """New offsets for these users, or items, given the other side's."""
        own, other = (self.user, self.item) if groups.of_users else (self.item, self.user)
        shrink = self.user_shrink if groups.of_users else self.item_shrink
        residuals = stars - self.domain[groups.domain] - other[groups.other]
        own = own.copy()
        totals = np.bincount(owners(groups.starts), residuals, len(groups.codes))
        own[groups.codes] = totals / (np.diff(groups.starts) + shrink)
        return replace(self, user=own) if groups.of_users else replace(self, item=own)

    def score(self, pairs: Pairs) -> Floats:
        users, items = lookup(self.user, pairs.user), lookup(self.item, pairs.item)
        return self.domain[pairs.domain] + users + items


@dataclass(frozen=True, eq=False)
class LearnedBiases(UserArrays, Predictor):
    offsets: ShrunkOffsets

    def score(self, pairs: Pairs, threads: int) -> Floats:
        return self.offsets.score(pairs)


@dataclass(kw_only=True, eq=False, repr=False)
class Biases(RatingModel[LearnedBiases]):
    """r̂ = the domain's mean + a user offset + an item offset (Koren, 2008).

    Settings:
        shrink: Each offset is the sum of its residuals over (its count + ``shrink``). By default
            it follows the data.
    """

    shrink: float | None = setting(None, search=(0.5, 50))

    learned_type = LearnedBiases

    def _fit(self, train: Training) -> LearnedBiases:
        return LearnedBiases(ShrunkOffsets.fit(train, self._threads, self.shrink))
