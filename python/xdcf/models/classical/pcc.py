"""User neighbours by Pearson's correlation, and what the neighbourhood models have in common."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Codes, Floats, Offsets, group_means, lookup, owners
from xdcf.data.index import Pairs
from xdcf.data.sparse import Sparse
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.learned import Predictor
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import setting
from xdcf.models.training import Training
from xdcf.storage.shapes import NOT_NEGATIVE, ByItem, ByUser, Sizes, UserArrays, sorted_rows


@dataclass(frozen=True)
class RatingResiduals:
    """How far each training rating lies from what was expected of it."""

    starts: Offsets
    item: Annotated[Codes, "ratings"]
    values: Annotated[Floats, "ratings"]
    item_counts: ByItem[Codes]  # how many ratings each item has

    @classmethod
    def of(cls, train: Training, values: Floats) -> Self:
        return cls(train.rows.starts, train.rows.item, values, train.counts()[1].astype(np.int32))

    @property
    def by_user(self) -> Sparse:
        return Sparse(self.starts, self.item, len(self.item_counts), self.values)

    @cached_property
    def by_item(self) -> Sparse:
        return self.by_user.transposed(1)

    def keep_users(self, users: Codes) -> Self:
        starts, item, values = self.by_user.rows(users).arrays
        counts = np.bincount(item, minlength=len(self.item_counts)).astype(np.int32)
        return type(self)(starts, item, values, counts)

    def check_shapes(self, sizes: Sizes) -> None:
        sorted_rows(self.starts, sizes.users, self.item, sizes.items)


@dataclass(frozen=True)
class Centring(UserArrays):
    """Each user's mean, and the plain offsets that answer where no neighbour does."""

    user_means: ByUser[Floats]  # above the domain's
    fallback: ShrunkOffsets

    @classmethod
    def fit(cls, train: Training, shrink: float, threads: int) -> tuple[Self, RatingResiduals]:
        rows, user = train.rows, owners(train.rows.starts)
        fallback = ShrunkOffsets.fit(train, threads, rounds=4)
        values = rows.stars - fallback.domain[rows.domain]
        means = group_means(user, values, train.user_count, shrink)
        return cls(means, fallback), RatingResiduals.of(train, values - means[user])

    def score(self, pairs: Pairs, deviations: Floats) -> Floats:
        means = self.fallback.domain[pairs.domain] + lookup(self.user_means, pairs.user)
        return np.where(np.isnan(deviations), self.fallback.score(pairs), means + deviations)


@dataclass(frozen=True)
class PearsonNeighbours(UserArrays):
    """Finds a user's neighbours when asked, so that nothing of size users × users is kept."""

    deviations: RatingResiduals
    count: Annotated[int, (1, np.inf)]
    overlap: Annotated[float, NOT_NEGATIVE]
    damping: Annotated[float, NOT_NEGATIVE] = 0

    def means(self, pairs: Pairs, threads: int) -> Floats:
        """The neighbours' mean deviation for each pair, or NaN where there is no neighbour."""
        by_user, by_item = self.deviations.by_user.arrays, self.deviations.by_item.arrays
        known = np.flatnonzero((pairs.user >= 0) & (pairs.item >= 0))
        user, item = pairs.user[known], pairs.item[known]
        starts, order = _core.sort_pairs(user, item, len(self.deviations.by_user), threads)
        means = np.full(len(pairs.user), np.nan, np.float32)
        asked, weighting = (by_user, by_item, starts, item[order]), (self.overlap, self.damping)
        means[known[order]] = _core.pearson_means(*asked, self.count, *weighting, threads)
        return means


@dataclass(frozen=True, eq=False)
class LearnedPCC(UserArrays, Predictor):
    centring: Centring
    neighbours: PearsonNeighbours

    def score(self, pairs: Pairs, threads: int) -> Floats:
        return self.centring.score(pairs, self.neighbours.means(pairs, threads))


@dataclass(kw_only=True, eq=False, repr=False)
class PCC(RatingModel[LearnedPCC]):
    """r̂ = r̄_u + Σ_v s_uv (r_vi − r̄_v) / Σ_v s_uv (Resnick et al., 1994).

    The sum is over the item's raters with the highest positive s_uv.

    Settings:
        neighbours: The most raters in the sum.
        overlap: s_uv is Pearson's r over the n items that both users rated, times
            n / (n + ``overlap``).
        shrink: A user's mean is drawn toward the domain's by so many ratings.
    """

    neighbours: int = setting(40, int, low=1, high=1_000_000, search=(10, 300))
    overlap: float = setting(0.0, search=(0, 100))
    shrink: float = setting(2.0, search=(0, 10))

    learned_type = LearnedPCC

    def _fit(self, train: Training) -> LearnedPCC:
        centring, deviations = Centring.fit(train, self.shrink, self._threads)
        return LearnedPCC(centring, PearsonNeighbours(deviations, self.neighbours, self.overlap))
