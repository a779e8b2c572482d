"""The arrays of a psychometric model: where they start, their gradient descent, and their score."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Annotated, Final, Self

import numpy as np

from xdcf import _core, arrays
from xdcf.arrays import Array, Codes, Doubles, Floats, Mask, Offsets, aligned_zeros, lookup
from xdcf.data.index import Index, Pairs
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS, STAR_SPAN
from xdcf.errors import SettingError
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.learned import Folding
from xdcf.models.training import Groups
from xdcf.storage.shapes import MAX_FACTORS, NOT_NEGATIVE, Sizes, require, shaped

_DECAY: Final = 0.9  # of the rates, each epoch

# Our copy of the paper lacks its rates, so all of these were chosen on the benchmarks' data sets.
# The paper's algorithm, for 16 dimensions and five levels:
_PLAIN_ROW_RATE: Final = 0.34
_PLAIN_WEIGHT_RATE: Final = 0.00093
_PLAIN_THRESHOLD_RATE: Final = 0.00065
_PLAIN_PENALTY: Final = 0.00045
_PLAIN_START: Final = 0.065
# The default algorithm, in stars and for a noise of one star:
_RATE: Final = 0.08
_FASTEST_RATE: Final = 0.2
_THRESHOLD_RATE: Final = 0.00005
_START: Final = 0.06
# A row's whole penalty is the first, plus the second times the root of its count.
_ROW_PENALTY: Final = 5
_PENALTY_GROWTH: Final = 0.9
_DIVERGED: Final = 16.0  # no prediction on the scale can be further off than this, squared


@dataclass(frozen=True)
class DescentRates:
    """The first epoch's rates and the penalties, as ``Rates`` in ``psychometric.hpp`` has them."""

    interest: float
    difficulty: float
    weight: float
    threshold: float
    interest_penalty: float
    difficulty_penalty: float
    weight_penalty: float
    threshold_penalty: float
    resting_weight: float
    threshold_stride: Annotated[int, (1, 2**30)]
    start: float  # interests and difficulties start within this of zero
    weight_start: float  # and weights within this of 1 / dimensions
    noise: float | None  # in stars; None penalises every rating alike, whatever its row

    @classmethod
    def published(cls, dimensions: int, sums: bool, level_count: int, strength: float) -> Self:
        """Constant rates that suit 16 dimensions and five levels, rescaled to stay stable."""
        penalty = _PLAIN_PENALTY * strength
        per_level = (STAR_SPAN / (level_count - 1)) ** 2
        rate = _PLAIN_ROW_RATE * (dimensions if sums else 1) / 16 * per_level
        rates = (rate, rate, _PLAIN_WEIGHT_RATE * min(16 / dimensions, 2), _PLAIN_THRESHOLD_RATE)
        penalties = (penalty / per_level, penalty / per_level, penalty, penalty)
        return cls(*rates, *penalties, 0.0, 1, _PLAIN_START, 0.0, None)

    @classmethod
    def adaptive(
        cls, dimensions: int, sums: bool, slope: float, noise: float, strength: float
    ) -> Self:
        """Rates in units of the noise that the offsets leave and of the slope of the curve.

        Near rest, weights times difficulties act as a matrix factorisation, so both get one rate
        and one penalty in stars. With few dimensions, or only one counted, the mean interest and
        difficulty act as second offsets, and must move more slowly.
        """
        rate = min(_RATE / noise, _FASTEST_RATE)
        logit = 1 / max(slope, 0.2) ** 2
        share = min(dimensions / 8, 1) if sums else 1 / 16
        rates = (0.5 * rate * logit * share, rate * logit * share, rate, _THRESHOLD_RATE)
        penalties = (strength / logit / share, strength / logit / share, strength, 0.0)
        start = _START * min(noise, 1) * min((16 / dimensions) ** 0.25, 1)
        return cls(*rates, *penalties, 1 / dimensions, 128, start * logit**0.5, start, noise)

    def scaled(self, rows: float, weights: float, thresholds: float) -> Self:
        """The schedule with its rates multiplied."""
        of_rows = replace(self, interest=self.interest * rows, difficulty=self.difficulty * rows)
        return replace(of_rows, weight=self.weight * weights, threshold=self.threshold * thresholds)

    def row_factors(self, counts: Array) -> Floats:
        """What each of a row's ratings pays of its penalty.

        Noise alone can support factors as strong as the root of a row's count, so the row's whole
        penalty grows as that root. Thin rows then stay at rest.
        """
        if self.noise is None:
            return np.ones(len(counts), np.float32)
        counts = np.maximum(counts, 1).astype(np.float32)
        whole = self.noise * (_ROW_PENALTY + _PENALTY_GROWTH * np.sqrt(counts))
        return np.asarray(whole / counts, np.float32)


def at_rest(thresholds: Floats) -> tuple[float, float]:
    """The expected stars where interest equals difficulty, and how fast they rise from there."""
    probabilities = _softmax(-np.cumsum(thresholds, dtype=np.float64))
    stars = np.linspace(LOWEST_STARS, HIGHEST_STARS, len(probabilities))
    mean = probabilities @ stars
    return float(mean), float(probabilities @ (stars - mean) ** 2 * (len(stars) - 1) / STAR_SPAN)


def resample(thresholds: Floats, level_count: int) -> Floats:
    """The thresholds that give the same curve of log P along a scale with other levels."""
    if len(thresholds) == level_count:
        return thresholds.copy()
    old, new = np.linspace(0, 1, len(thresholds)), np.linspace(0, 1, level_count)
    curve = np.interp(new, old, np.cumsum(thresholds, dtype=np.float64))
    return np.diff(curve, prepend=curve[0]).astype(np.float32)


def most_likely(stars: Floats, residuals: Floats, level_count: int) -> Floats:
    """The most likely F in log(P_k / P_{k-1}) = slope · liking − F_k, by Newton's method.

    The liking is what the offsets explain of each rating. Unlike the shares of the levels, this
    allows for how much users and items differ.
    """
    liking = stars - residuals - stars.mean()
    levels = np.rint((stars - LOWEST_STARS) * ((level_count - 1) / STAR_SPAN)).astype(np.intp)
    grid = np.linspace(-STAR_SPAN, STAR_SPAN, 65)
    nearest = np.rint((np.clip(liking, -STAR_SPAN, STAR_SPAN) + STAR_SPAN) * 8).astype(np.intp)
    table = arrays.cross_counts(nearest, levels, (len(grid), level_count)).astype(np.float64)
    table[len(grid) // 2] += 0.5  # an unused level is rare, not impossible

    # log P_k is linear in (log c_1 ... log c_K, slope), up to a constant.
    design = np.zeros((len(grid), level_count, level_count + 1))
    design[:, :, :-1] = np.eye(level_count)
    design[:, :, -1] = np.outer(grid, np.linspace(0, STAR_SPAN, level_count))
    rows = table.sum(axis=1)
    ridge = np.diag(np.r_[np.full(level_count, 1e-3), 1.0])
    point = np.r_[np.log(table.sum(axis=0) / rows.sum()), 0.0]
    for _ in range(30):
        probabilities = _softmax(design @ point)
        centred = (design - probabilities[:, None] @ design).reshape(-1, len(point))
        curvature = centred.T * (rows[:, None] * probabilities).ravel() @ centred + ridge
        step = np.linalg.solve(curvature, table.ravel() @ centred - ridge @ point)
        point += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-3:
            break
    return np.r_[0, -np.diff(point[:-1])].astype(np.float32)


def _softmax(heights: Array) -> Doubles:
    weights = np.exp(heights - heights.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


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
        shares = self.schedule.row_factors(counts[0]), self.schedule.row_factors(counts[1])
        rated_users, rated_items = (each > 0 for each in counts)
        del counts
        users = self._random_rows(self.resting_user, rated_users, rng)
        items = self._random_rows(self.resting_item, rated_items, rng)
        model = replace(self, users=users, items=items, thresholds=self.thresholds.copy())
        for epoch in count():
            rates = self.schedule.scaled(*[_DECAY**epoch] * 3)
            total = _core.psychometric_epoch(model, rates, *shares, grid, self.seed, epoch, threads)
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
        descent = self.schedule, len(self.losses), _DECAY, self.seed, threads
        _core.psychometric_fit_rows(
            self, groups.of_users, rows, factors, groups.starts, groups.other, targets, *descent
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
