"""The scale that a domain's ratings are on, and the values that do not belong to it."""

import math
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Doubles, Mask, Offsets
from xdcf.data.index import UNNAMED
from xdcf.data.scale import MAX_LEVELS, Scale
from xdcf.data.table import Table

_USUAL: Final = (Scale(1, 5), Scale(1, 10))
# Ratings are within this share of a step from their level. It allows for single precision.
_SLACK: Final = 1e-3
# The scales against which a rating may be a stray, narrowest first.
_COMMON: Final = (Scale(0, 5, 0.5), Scale(0, 10, 0.5), Scale(-10, 10, None), Scale(0, 100, None))
# Values off a scale are few while they are under both shares: of all the rows, and of those at the
# scale's top. A level that is really in use, such as the 6 of 1 to 6, passes one of them easily.
_FEW_OF_ALL: Final = 0.02
_FEW_OF_TOP: Final = 0.125
# A value this many times a scale's top is a code or a slip, however many rows have it.
_FAR: Final = 3
# Every continuous domain has ends of its own, and trying them all would take quadratic time.
_MOST_CANDIDATES: Final = 20
# In a sum over batches, so many values stand for all. Levels are far fewer, and stay exact.
_MOST_SUMMED_VALUES: Final = 2000

Histograms: TypeAlias = dict[str, "Histogram"]  # by domain


@dataclass(frozen=True)
class Histogram:
    """The distinct ratings of one domain, rising, and how many rows have each."""

    values: Doubles
    counts: Offsets

    @classmethod
    def of(cls, values: Any, counts: Any) -> Self:
        """From values in any order, which may repeat. NaN is no rating, and -0.0 is 0."""
        rated = ~np.isnan(values := np.asarray(values) + 0.0)
        distinct, places = np.unique(values[rated], return_inverse=True)
        return cls(distinct, np.bincount(places, np.asarray(counts)[rated]).astype(np.int64))

    @classmethod
    def summed(cls, *parts: Self | None) -> Self:
        """Their sum, thinned if it has many values. The lowest and the highest stay."""
        whole = cls.of(*np.hstack([(part.values, part.counts) for part in parts if part]))
        count = len(whole.values)
        kept = np.union1d(np.arange(0, count, count // _MOST_SUMMED_VALUES + 1), [count - 1])
        return cls(whole.values[kept], np.diff(whole.counts.cumsum()[kept], prepend=0))

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    def where(self, keep: Mask) -> Self:
        return type(self)(self.values[keep], self.counts[keep])

    def between(self, low: float, high: float) -> int:
        return int(self.counts[(self.values >= low) & (self.values <= high)].sum())

    def has_zero_spike(self) -> bool:
        """Whether zeros tower over the lowest ratings, as they do where 0 means "not rated"."""
        values, zeros = self.values, int(self.counts[0])
        if values[0] != 0 or len(values) < 3:
            return False
        high = values[-1]
        step = find_step(values, 0, high) or high / 10
        # From 0 to 4 is five stars counted from zero, where one star often outnumbers two.
        if high / step < 4.5:
            return False
        width = max(step, high / 10) * (1 + _SLACK)
        lowest, rest = self.between(0, width) - zeros, self.rows - zeros
        falling = lowest > 1.5 * rest * width / high  # zero is then just the commonest level
        return not falling and zeros > 1.5 * lowest + 2 * math.sqrt(zeros + lowest)

    def strays(self) -> Mask:
        """Values such as 0, 3.7, 55 or -1 among 1 to 5.

        They are off a common scale that the others evidently use, and either few or far from it.
        """
        values, counts, rows = self.values, self.counts, self.rows
        half_stars = np.isin(values, [1.5, 2.5, 3.5, 4.5]).any()
        # One negative number below ratings that start above 0 counts as far: it means "not rated".
        code = (values < 0) & (np.count_nonzero(values <= 0) == 1) & (-_FAR * values < values[-1:])
        for scale in (Scale(0.5 if half_stars else 1, 5, 0.5), *_COMMON):
            on = on_scale(values, scale)
            if on.all():
                break
            at_top = self.between(scale.high, scale.high)
            signs = [at_top > 0, 2 * counts[on].sum() > rows, 2 * on.sum() > len(values)]
            near = counts[~on & ~code & (np.abs(values) <= _FAR * scale.high)].sum()
            if sum(signs) >= 2 and near <= min(max(_FEW_OF_ALL * rows, 1), _FEW_OF_TOP * at_top):
                return ~on
        return np.zeros(len(values), bool)


def count_ratings(table: Table, keep: Mask | None) -> Histograms:
    """The histogram of each domain that has ratings in the rows to ``keep``."""
    if table.rating is None:
        return {}
    ratings = pa.array(table.rating, mask=None if keep is None else ~keep)
    if table.domain is None:
        found = {UNNAMED: Histogram.of(*pc.value_counts(ratings).flatten())}
    else:
        rows = pa.table({"rating": ratings, "domain": table.domain.codes})
        groups = rows.group_by(rows.column_names, False).aggregate([([], "count_all")]).to_pandas()
        names, by_domain = table.domain.names.to_pylist(), groups.groupby("domain")
        found = {names[code]: Histogram.of(each.rating, each.count_all) for code, each in by_domain}
    return {name: histogram for name, histogram in found.items() if histogram.rows}


def on_scale(values: Doubles, scale: Scale) -> Mask:
    slack = 1e-6 * (scale.high - scale.low)
    inside = (values >= scale.low - slack) & (values <= scale.high + slack)
    return inside if scale.step is None else inside & _on_grid(values - scale.low, scale.step)


def find_step(values: Doubles, low: float, high: float) -> float | None:
    """The step of the levels from ``low`` to ``high`` that holds these values, if any does."""
    span = high - low
    if len(values) > 4 * MAX_LEVELS:
        return None
    # Whole and half steps come first, so that a level which nobody used keeps its place.
    steps = [1.0, 0.5] if span <= 10 else []
    for step in steps + [span / count for count in range(1, MAX_LEVELS)]:
        if step <= span and _on_grid(np.append(values, high) - low, step).all():
            return span / round(span / step)
    return None


def infer_scales(histograms: Histograms, declared: dict[str, Scale]) -> dict[str, Scale]:
    """A scale for every domain. A thin one takes that of a larger domain, if it may be on it."""
    scales = dict(declared)
    known = dict.fromkeys(Scale(each.low, each.high, each.step) for each in declared.values())
    # Largest first, but a domain with one level has no scale to give.
    rank = {name: (len(own.values) < 2, -own.rows, name) for name, own in histograms.items()}
    for name in sorted(histograms.keys() - declared.keys(), key=rank.__getitem__):
        own = histograms[name]
        usual = [scale for scale in _USUAL if scale.high == own.values[-1]]
        candidates = [*islice(known, _MOST_CANDIDATES), *usual]
        fitting = (each for each in candidates if _may_be_on(own, each))
        scales[name] = next(fitting, None) or _observed_scale(own)
        known[scales[name]] = None
    given = set(declared.values())
    free = {name: each for name, each in scales.items() if each.step is None and each not in given}
    return scales | _joined(free)


def _joined(continuous: dict[str, Scale]) -> dict[str, Scale]:
    """Continuous ranges that nearly coincide are one scale, whose ends no domain quite reached."""
    firsts, spans = dict[str, Scale](), dict[Scale, Scale]()  # a group goes by its first range
    for name, scale in continuous.items():
        first = firsts[name] = next((each for each in spans if _coincide(each, scale)), scale)
        span = spans.get(first, scale)
        spans[first] = Scale(min(span.low, scale.low), max(span.high, scale.high), None)
    return {name: spans[first] for name, first in firsts.items()}


def _coincide(one: Scale, other: Scale) -> bool:
    common = min(one.high, other.high) - max(one.low, other.low)
    return common > 0.6 * (max(one.high, other.high) - min(one.low, other.low))


def _observed_scale(histogram: Histogram) -> Scale:
    # Seven digits take off what single precision adds to 0.1.
    low, high = (float(histogram.values[at]) for at in (0, -1))
    short = [float(f"{end:.7g}") for end in (low, high)]
    if abs(short[0] - low) + abs(short[1] - high) < 1e-7 * (high - low):
        low, high = short
    if low < high:
        return Scale(low, high, find_step(histogram.values, low, high))
    # One level says nothing of the scale, so a model refuses to be fitted on it.
    usual = (scale for scale in _USUAL if on_scale(histogram.values, scale).all())
    low, high = (min(low, 0), max(high, 0)) if low else (0, 1)
    return next(usual, Scale(low, high, high - low))


def _may_be_on(histogram: Histogram, scale: Scale) -> bool:
    """Whether the ratings fit the scale, and are too few to rule out the levels that they miss."""
    values = histogram.values
    if not on_scale(values, scale).all():
        return False
    if len(values) == 1:
        return True
    own = _observed_scale(histogram)
    if own in _USUAL and histogram.rows >= 20:
        return own == scale
    levels = scale.levels
    below, above = (levels < own.low).sum(), (levels > own.high).sum()
    between = (~on_scale(levels, own)).sum() - below - above if own.step else 0
    if scale in _USUAL and below == 1 and not above:
        return True
    # People lean to high ratings, so an unused low level is weak evidence.
    unused = min(0.01 * below + 0.05 * between + 0.1 * above, 0.5)
    return bool((1 - unused) ** histogram.rows > 0.01)


def _on_grid(offsets: Doubles, step: float) -> Mask:
    steps = offsets / step
    return np.abs(steps - np.rint(steps)) < _SLACK
