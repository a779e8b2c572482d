"""The step sizes and penalties of the descent: the paper's kind, and those that follow the data."""

from dataclasses import dataclass, replace
from typing import Final, Self

import numpy as np

from xdcf.arrays import Array, Floats
from xdcf.data.scale import STAR_SPAN

DECAY: Final = 0.9


@dataclass(frozen=True)
class Schedule:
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
    threshold_stride: int
    start: float  # interests and difficulties start within this of zero
    weight_start: float  # and weights within this of 1 / dimensions
    noise: float | None  # in stars; None penalises every rating alike, whatever its row

    @classmethod
    def published(cls, dimensions: int, sums: bool, level_count: int, strength: float) -> Self:
        """Constant rates that suit 16 dimensions and five levels, rescaled to stay stable."""
        penalty = 0.00045 * strength
        per_level = (STAR_SPAN / (level_count - 1)) ** 2
        rate = 0.34 * (dimensions if sums else 1) / 16 * per_level
        weight = 0.00093 * min(16 / dimensions, 2)
        penalties = (penalty / per_level, penalty / per_level, penalty, penalty)
        return cls(rate, rate, weight, 0.00065, *penalties, 0.0, 1, 0.065, 0.0, None)

    @classmethod
    def adaptive(
        cls, dimensions: int, sums: bool, slope: float, noise: float, strength: float
    ) -> Self:
        """Rates in units of the noise that the offsets leave and of the slope of the curve.

        Near rest, weights times difficulties act as a matrix factorisation, so both get one rate
        and one penalty in stars. With few dimensions, or only one counted, the mean interest and
        difficulty act as second offsets, and must move more slowly.
        """
        rate = min(0.08 / noise, 0.2)
        logit = 1 / max(slope, 0.2) ** 2
        share = min(dimensions / 8, 1) if sums else 1 / 16
        rates = (0.5 * rate * logit * share, rate * logit * share, rate, 0.00005)
        penalties = (strength / logit / share, strength / logit / share, strength, 0.0)
        start = 0.06 * min(noise, 1) * min((16 / dimensions) ** 0.25, 1)
        return cls(*rates, *penalties, 1 / dimensions, 128, start * logit**0.5, start, noise)

    def hastened(self, rows: float, weights: float, thresholds: float) -> Self:
        """The schedule with its rates multiplied."""
        return replace(
            self,
            interest=self.interest * rows,
            difficulty=self.difficulty * rows,
            weight=self.weight * weights,
            threshold=self.threshold * thresholds,
        )

    def at(self, epoch: int) -> Self:
        return self.hastened(*[DECAY**epoch] * 3)

    def row_factors(self, counts: Array) -> Floats:
        """What each of a row's ratings pays of its penalty.

        Noise alone can support factors as strong as the root of a row's count, so the row's whole
        penalty grows as that root. Thin rows then stay at rest.
        """
        if self.noise is None:
            return np.ones(len(counts), np.float32)
        counts = np.maximum(counts, 1).astype(np.float32)
        return np.asarray(self.noise * (5 + 0.9 * np.sqrt(counts)) / counts, np.float32)
