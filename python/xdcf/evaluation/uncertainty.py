"""Intervals and paired tests. Users are the unit, since one user's errors are alike."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Final, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy

from xdcf.arrays import Array, Doubles, Floats
from xdcf.evaluation.harness import Outcome
from xdcf.evaluation.scoring import mean_of

LEVEL: Final = 0.05
FEWEST_USERS: Final = 5
_RESAMPLES: Final = 2000
# More users than this are put into as many groups, which are resampled in their place.
_MOST_UNITS: Final = 2048

# Each arm's outcome in each run. An arm is one model, or one choice of training data.
Arms = Mapping[str, Sequence[Outcome]]


def group_of(known: Array) -> pd.Categorical:
    """The group of each user, by how many items they have in training."""
    return pd.cut(known, [-1, 0, 5, 20, np.inf], labels=["0", "1-5", "6-20", "21+"])


def paired_sums(arms: Arms, metric: str) -> pd.DataFrame:
    """The rows of one metric, which all arms share, with a column of totals for each arm.

    The other columns are ``run``, ``user``, ``domain``, ``group`` and ``count``.
    """
    first = next(iter(arms.values()))
    runs = [each.sums.dropna(subset=metric).assign(run=run) for run, each in enumerate(first)]
    rows = pd.concat(runs, ignore_index=True)[["run", "user", "domain", "known", "count"]]
    rows["group"] = group_of(rows.pop("known").to_numpy())
    for place, arm in enumerate(arms.values()):
        rows[place] = np.concatenate([each.sums[metric].dropna() for each in arm])
    return rows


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
        if not freedom > 0:
            return cls(float(value), np.nan, np.nan, np.nan, np.nan, 0)
        reach = error * scipy.special.stdtrit(freedom, 1 - LEVEL / claims / 2)
        p = float(not value)
        if error > 0:
            p = 2 * claims * scipy.special.stdtr(freedom, -abs(value) / error)
        ends = float(value - reach), float(value + reach)
        return cls(float(value), *ends, min(float(p), 1), error, freedom)

    def within(self, lowest: float, highest: float) -> Self:
        """With the interval cut to the values that are possible."""
        low, high = np.clip([self.low, self.high], lowest, highest).tolist()
        return self._replace(low=low, high=high)


class Bootstrap:
    """A metric of several arms, over the users of some ``paired_sums`` and resamples of them."""

    def __init__(self, sums: pd.DataFrame, metric: str, seed: int) -> None:
        self._sums, self._metric = sums, metric
        self._arms = [name for name in sums if isinstance(name, int)]
        user, distinct = pd.factorize(sums["user"], sort=True)
        by_unit = [np.bincount(user % _MOST_UNITS, sums[name]) for name in ["count", *self._arms]]
        counts, totals = by_unit[0], np.column_stack(by_unit[1:])
        self.users, self.values = len(distinct), mean_of(metric, totals.sum(axis=0), counts.sum())
        self._draws, self._freedom = np.zeros((2, len(self._arms))), 0.0
        if self.users >= FEWEST_USERS:
            drawn = _times_drawn(len(counts), seed) @ np.column_stack(by_unit)
            self._draws = mean_of(metric, drawn[:, 1:], drawn[:, :1])
            # A few heavy users can hold most rows. Kish's effective sample size allows for that.
            self._freedom = max(counts.sum() ** 2 / (counts @ counts) - 1, 1)
        self.by_run = self.by("run")

    def by(self, column: str) -> Doubles:
        """The metric for each run or each user, by arm."""
        sums = self._sums.groupby(column)[["count", *self._arms]].sum().to_numpy()
        return mean_of(self._metric, sums[:, 1:], sums[:, :1])

    def interval(self, arm: int) -> Estimate:
        error = self._variance(self._draws[:, arm]) ** 0.5
        return Estimate.of(self.values[arm], error, self._freedom)

    def difference(self, arm: int, other: int) -> Estimate:
        """``arm`` minus ``other``.

        A fit's randomness moves all of its users together, which resampling them cannot show. So
        where runs differ by more than users explain, the excess is added.
        """
        variance = self._variance(self._draws[:, arm] - self._draws[:, other])
        freedom, runs = self._freedom, len(self.by_run)
        if runs > 1 and freedom > 0:
            between_runs = np.var(self.by_run[:, arm] - self.by_run[:, other], ddof=1) / runs
            if between_runs > variance:
                share, variance = variance / between_runs, between_runs
                freedom = 1 / (share**2 / freedom + (1 - share) ** 2 / (runs - 1))  # Satterthwaite
        return Estimate.of(self.values[arm] - self.values[other], variance**0.5, freedom)

    def _variance(self, draws: Doubles) -> float:
        # The bootstrap's variance falls short by (n − 1) / n.
        return float(draws.var(ddof=1) * (1 + 1 / max(self._freedom, 1)))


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
