"""Collaborative filtering with the one-dimensional psychometric model (Hu et al., 2010, 2011)."""

from dataclasses import dataclass
from typing import Annotated, Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Codes, Doubles, Floats, cross_counts, lookup
from xdcf.data.index import Pairs
from xdcf.data.scale import LOWEST_STARS, STAR_SPAN
from xdcf.models.classical.neighbours import PearsonNeighbours, RatingResiduals
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.learned import Predictor
from xdcf.models.rating_model import RatingModel
from xdcf.models.settings import setting
from xdcf.models.training import Training
from xdcf.storage.shapes import ByItem, ByUser, Sizes, UserArrays, require

# Made-up ratings of each level, which keep an unused level's threshold finite.
_PSEUDO_COUNT: Final = 0.5


@dataclass(frozen=True, eq=False)
class LearnedRasch(UserArrays, Predictor):
    interest: ByUser[Floats]  # B
    easiness: ByItem[Floats]  # −D
    intercepts: Annotated[Doubles, "domains", "levels"]  # −ΣF
    level_counts: Codes

    @classmethod
    def fit(cls, train: Training, penalty: float | None, rounds: int, threads: int) -> Self:
        """Alternate Newton steps on items and users with proportional fitting of the levels."""
        rows, level_counts = train.rows, train.index.level_counts
        user_penalty = item_penalty = penalty or 0
        if penalty is None:
            # A rating tells a measure as much as its variance, and an offset as much as 1.
            offsets = ShrunkOffsets.fit(train, threads)
            variance = max(float(rows.residuals(offsets.score).var()), 0.1)
            user_penalty = variance * offsets.user_shrink
            item_penalty = variance * offsets.item_shrink
        by_user = train.matrix().arrays, rows.domain
        domain_by_item = rows.domain[rows.item.argsort(kind="stable")]
        by_item = train.matrix().transposed(threads).arrays, domain_by_item
        interest = np.zeros(train.user_count, np.float32)
        easiness = np.zeros(train.item_count, np.float32)

        shares = _level_shares(train)
        intercepts = np.log(shares)
        for _ in range(rounds):
            scales = intercepts, level_counts
            _core.rasch_step(*by_item, *scales, interest, item_penalty, easiness, threads)
            counts = _core.rasch_step(*by_user, *scales, easiness, user_penalty, interest, threads)
            totals = counts.sum(axis=1, keepdims=True)
            # The expected counts are from before the users' step, so a full step would overshoot.
            ratios = np.divide(shares * totals, counts, np.ones_like(counts), where=counts > 0)
            intercepts += 0.5 * np.log(ratios)
        return cls(interest, easiness, intercepts, level_counts)

    def distribution(self, pairs: Pairs, threads: int) -> Floats:
        measures = lookup(self.interest, pairs.user) + lookup(self.easiness, pairs.item)
        scales = self.intercepts, self.level_counts
        return _core.rasch_probabilities(measures, pairs.domain, *scales, threads)

    def score(self, pairs: Pairs, threads: int) -> Floats:
        levels = np.arange(self.intercepts.shape[1], dtype=np.float32)
        level = np.einsum("rk,k->r", self.distribution(pairs, threads), levels)
        steps = (STAR_SPAN / (self.level_counts - 1)).astype(np.float32)
        return LOWEST_STARS + level * steps[pairs.domain]

    def check_shapes(self, sizes: Sizes) -> None:
        require(np.array_equal(self.level_counts, sizes.level_counts), "the levels are miscounted")


def _level_shares(train: Training) -> Doubles:
    """Each level's share of each domain, drawn a little toward domains with as many levels."""
    level_counts, width = train.index.level_counts, int(train.index.level_counts.max())
    counts = cross_counts(train.rows.domain, train.levels(), (train.domain_count, width))
    shares = np.ones(counts.shape)
    for count in np.unique(level_counts):
        alike = counts[level_counts == count, :count]
        pooled = alike.sum(axis=0) + _PSEUDO_COUNT
        drawn = alike + _PSEUDO_COUNT * count * pooled / pooled.sum()
        shares[level_counts == count, :count] = drawn / drawn.sum(axis=1, keepdims=True)
    return shares


@dataclass(kw_only=True, eq=False, repr=False)
class CFOPM_1(RatingModel[LearnedRasch]):
    """The rating-scale model: log(P_k / P_{k−1}) = B_u − D_i − F_k, and r̂ = Σ_k k·P_k.

    Settings:
        penalty: The L2 penalty on B and D in the likelihood. By default it follows the data.
        rounds: Of Newton steps on all items and all users.
    """

    penalty: float | None = setting(None, low=1e-3, search=(0.2, 40))
    rounds: int = setting(20, int, low=1, high=10_000)

    def _fit(self, train: Training) -> LearnedRasch:
        return LearnedRasch.fit(train, self.penalty, self.rounds, self._threads)


@dataclass(frozen=True, eq=False)
class LearnedRaschNeighbours(UserArrays, Predictor):
    rasch: LearnedRasch
    neighbours: PearsonNeighbours

    def score(self, pairs: Pairs, threads: int) -> Floats:
        means = self.neighbours.means(pairs, threads)
        return self.rasch.score(pairs, threads) + np.nan_to_num(means)


@dataclass(kw_only=True, eq=False, repr=False)
class CFOPM_2(RatingModel[LearnedRaschNeighbours]):
    """r̂ = E_ui + Σ_v s_uv (r_vi − E_vi) / (``damping`` + Σ_v s_uv).

    E is ``CFOPM_1``'s expected rating, and s_uv the correlation of the residuals r − E.

    Settings:
        penalty, rounds: As in ``CFOPM_1``.
        neighbours, overlap: As in ``PCC``.
        damping: Draws the correction toward 0 where the neighbours are few or far.
    """

    penalty: float | None = setting(None, low=1e-3, search=(0.2, 40))
    rounds: int = setting(20, int, low=1, high=10_000)
    neighbours: int = setting(40, int, low=1, high=1_000_000, search=(10, 300))
    overlap: float = setting(50.0, search=(0, 200))
    damping: float = setting(1.0, search=(0.05, 10))

    def _fit(self, train: Training) -> LearnedRaschNeighbours:
        rows, threads = train.rows, self._threads
        rasch = LearnedRasch.fit(train, self.penalty, self.rounds, threads)
        residuals = RatingResiduals.of(train, rows.stars - rasch.score(rows.pairs(), threads))
        neighbours = PearsonNeighbours(residuals, self.neighbours, self.overlap, self.damping)
        return LearnedRaschNeighbours(rasch, neighbours)
