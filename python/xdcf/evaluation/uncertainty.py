"""Intervals and paired tests. Users are the unit, since one user's errors are alike."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Final, NamedTuple, Self

import numpy as np

from xdcf.arrays import Array, Doubles, Floats

LEVEL: Final = 0.05
FEWEST_USERS: Final = 5
_RESAMPLES: Final = 2000
# More users than this are put into as many groups, which are resampled in their place.
_MOST_UNITS: Final = 2048


class Estimate(NamedTuple):
    """A value with its 95% interval, and the two-sided p-value of its being 0."""

    value: float
    low: float
    high: float
    p: float
    error: float
    freedom: float

    @classmethod
    def of(cls, value: float, error: float, freedom: float, claims: int = 1) -> Self:
        """From a standard error, by Student's t. With no degrees of freedom, only the value.

        With several ``claims``, Bonferroni's correction makes the 95% hold for all together.
        """
        from scipy.special import stdtr, stdtrit

        if not freedom > 0:
            return cls(float(value), np.nan, np.nan, np.nan, np.nan, 0)
        reach = error * stdtrit(freedom, 1 - LEVEL / claims / 2)
        p = 2 * claims * stdtr(freedom, -abs(value) / error) if error > 0 else value == 0
        ends = float(value - reach), float(value + reach)
        return cls(float(value), *ends, min(float(p), 1), error, freedom)

    def within(self, lowest: float, highest: float) -> Self:
        """With the interval cut to the values that are possible."""
        low, high = np.clip([self.low, self.high], lowest, highest).tolist()
        return self._replace(low=low, high=high)


@dataclass(frozen=True)
class Resampled:
    """One metric of several arms, over the same users and over bootstrap samples of them."""

    values: Doubles  # by arm
    draws: Doubles  # by sample and arm
    users: int
    freedom: float

    @classmethod
    def of(cls, user: Array, totals: Doubles, counts: Array, root: bool, seed: int) -> Self:
        """The metric is the sum of an arm's column of ``totals`` over that of ``counts``.

        ``root`` takes its square root. A user may have several rows, which stay together.
        """
        distinct, unit = np.unique(user, return_inverse=True)
        unit %= _MOST_UNITS
        sums = np.column_stack([np.bincount(unit, column) for column in totals.T])
        sizes = np.bincount(unit, counts)
        power = 0.5 if root else 1
        values = (sums.sum(axis=0) / sizes.sum()) ** power
        if len(distinct) < FEWEST_USERS:
            return cls(values, np.zeros((2, len(values))), len(distinct), 0)
        resampled = _times_drawn(len(sizes), seed) @ np.column_stack([sizes, sums])
        # A few heavy users can hold most rows. Kish's effective number of users allows for that.
        freedom = max(sizes.sum() ** 2 / (sizes @ sizes) - 1, 1)
        return cls(values, (resampled[:, 1:] / resampled[:, :1]) ** power, len(distinct), freedom)

    def interval(self, arm: int) -> Estimate:
        return Estimate.of(
            self.values[arm], self._variance(self.draws[:, arm]) ** 0.5, self.freedom
        )

    def difference(self, arm: int, other: int, by_run: Doubles | None = None) -> Estimate:
        """``arm`` minus ``other``. ``by_run`` holds each arm's value in each run.

        Luck in a fit moves all of its users together, which resampling them cannot show. So where
        runs differ by more than users explain, the excess is added, with Satterthwaite's freedom.
        """
        variance, freedom = self._variance(self.draws[:, arm] - self.draws[:, other]), self.freedom
        if by_run is not None and len(by_run) > 1 and freedom > 0:
            total = np.var(by_run[:, arm] - by_run[:, other], ddof=1) / len(by_run)
            if total > variance:
                users = variance / total
                variance, freedom = (
                    total,
                    1 / (users**2 / freedom + (1 - users) ** 2 / (len(by_run) - 1)),
                )
        return Estimate.of(self.values[arm] - self.values[other], variance**0.5, freedom)

    def _variance(self, draws: Doubles) -> float:
        # The bootstrap's variance falls short by (n − 1) / n.
        return float(draws.var(ddof=1) * (1 + 1 / max(self.freedom, 1)))


def mean_interval(values: Array) -> Estimate:
    """The mean of independent values. Of paired differences, it is the paired t-test."""
    values = np.asarray(values, np.float64)
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return Estimate.of(values.mean(), error, len(values) - 1)


def holm(p_values: Array) -> Doubles:
    """Holm's correction for several comparisons. A NaN is a test that was not made."""
    p_values = np.asarray(p_values, np.float64)
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    corrected = np.full(len(p_values), np.nan)
    scaled = p_values[order] * np.arange(len(order), 0, -1)
    corrected[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return corrected


@lru_cache(maxsize=2)
def _times_drawn(units: int, seed: int) -> Floats:
    draws = np.random.default_rng(seed).integers(0, units, (_RESAMPLES, units))
    draws += np.arange(_RESAMPLES)[:, None] * units
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.float32)
