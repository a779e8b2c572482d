"""The scale that a domain's ratings are on, and the values that do not belong to it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Final, Self

import numpy as np

from xdcf.arrays import Doubles, Mask, Offsets
from xdcf.data.scale import MAX_LEVELS, Scale

_USUAL: Final = (Scale(1, 5), Scale(1, 10))
# Ratings are within this share of a step from their level. It allows for single precision.
_SLACK: Final = 1e-3
_MANY: Final = 30
# Every continuous domain has ends of its own, and trying them all would take quadratic time.
_MOST_CANDIDATES: Final = 20


@dataclass(frozen=True)
class Histogram:
    """The distinct ratings of one domain, rising, and how many rows have each."""

    values: Doubles
    counts: Offsets

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    def where(self, keep: Mask) -> Self:
        return type(self)(self.values[keep], self.counts[keep])

    def between(self, low: float, high: float) -> int:
        return int(self.counts[(self.values >= low) & (self.values <= high)].sum())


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


def infer_scales(
    histograms: Mapping[str, Histogram], declared: Mapping[str, Scale]
) -> dict[str, Scale]:
    """A scale for every domain. A thin one takes that of a larger domain, if it may be on it."""
    scales = dict(declared)
    known = dict.fromkeys(Scale(each.low, each.high, each.step) for each in declared.values())
    # Largest first, but a domain with one level has no scale to give.
    rank = {name: (len(own.values) < 2, -own.rows, name) for name, own in histograms.items()}
    for name in sorted(histograms.keys() - declared.keys(), key=rank.__getitem__):
        own = histograms[name]
        usual = [scale for scale in _USUAL if scale.high == own.values[-1]]
        fitting = (
            each for each in [*islice(known, _MOST_CANDIDATES), *usual] if _may_be_on(own, each)
        )
        scales[name] = next(fitting, None) or _observed_scale(own)
        known[scales[name]] = None
    given = set(declared.values())
    free = {name: each for name, each in scales.items() if each.step is None and each not in given}
    return scales | _joined(free)


def find_strays(histogram: Histogram) -> Mask:
    """Values that stand apart from the scale of the others, such as 55 or -1 among 1 to 5."""
    keep = np.ones(len(histogram.values), bool)
    while np.count_nonzero(keep) > 1:
        rest = histogram.where(keep)
        rules = _beyond_a_gap, _negative_code, _over_the_top, _between_levels
        strays = next((found for rule in rules if (found := rule(rest)) is not None), None)
        if strays is None:
            break
        keep[keep] = ~strays
    return ~keep


def has_zero_spike(histogram: Histogram) -> bool:
    """Whether zeros tower over the lowest ratings, as they do where 0 means "not rated"."""
    values, zeros = histogram.values, int(histogram.counts[0])
    if values[0] != 0 or len(values) < 3:
        return False
    high = values[-1]
    step = find_step(values, 0, high) or high / 10
    # From 0 to 4 is five stars counted from zero, where one star often outnumbers two.
    if high / step < 4.5:
        return False
    width = max(step, high / 10) * (1 + _SLACK)
    lowest, rest = histogram.between(0, width) - zeros, histogram.rows - zeros
    falling = lowest > 1.5 * rest * width / high  # zero is then just the commonest level
    return not falling and zeros > 1.5 * lowest + 2 * math.sqrt(zeros + lowest)


def _joined(continuous: dict[str, Scale]) -> dict[str, Scale]:
    """Continuous ranges that nearly coincide are one scale, whose ends no domain quite reached."""
    groups: dict[Scale, list[str]] = {}
    for name, scale in continuous.items():
        for first in groups:
            common = min(first.high, scale.high) - max(first.low, scale.low)
            if common > 0.6 * (max(first.high, scale.high) - min(first.low, scale.low)):
                groups[first].append(name)
                break
        else:
            groups[scale] = [name]
    joined: dict[str, Scale] = {}
    for names in groups.values():
        ends = [end for name in names for end in (continuous[name].low, continuous[name].high)]
        joined |= dict.fromkeys(names, Scale(min(ends), max(ends), None))
    return joined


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


def _beyond_a_gap(histogram: Histogram) -> Mask | None:
    """Past a gap twice as wide as all the rest, unless the ends are those of a usual scale."""
    values, rows = histogram.values, histogram.rows
    low, high = values[0], values[-1]
    if -10 <= low == -high or (low >= 0 and high <= 10):
        return None
    at = int(np.diff(values).argmax())
    under, over = values[at], values[at + 1]
    gap, most_are_under = (over - under) * (1 - _SLACK), 2 * histogram.between(low, under) >= rows
    # A few rows can leave any gap, so they must also look like stars beside a far larger number.
    stars = (
        low >= 0 and under <= 10 and over > 3 * under > 0 and _on_grid(values[: at + 1], 0.5).all()
    )
    if gap > 2 * (under - low) and (stars or (rows >= _MANY and at > 0)):
        return values > under if most_are_under or under == 5 else None
    percent = low >= 0 and high <= 100
    far = rows >= _MANY or (under < -3 * high and over >= 0)
    return (
        values <= under
        if gap > 2 * (high - over) > 0 and far and not (most_are_under or percent)
        else None
    )


def _negative_code(histogram: Histogram) -> Mask | None:
    """One negative whole number, apart from a positive scale or rare beside it."""
    values = histogram.values
    low, high = values[0], values[-1]
    if not (low < 0 <= values[1] and low % 1 == 0 and high > -3 * low):
        return None
    rare = 20 * histogram.counts[0] * high < histogram.rows and high in (5, 10, 100)
    return values < 0 if values[1] >= 0.5 or rare else None


def _over_the_top(histogram: Histogram) -> Mask | None:
    """A few values above a well-used 5, 10 or 100."""
    values = histogram.values
    for top in (5, 10, 100):
        at_top, over = histogram.between(top, top), values > top
        if over.any() and at_top >= max(0.02 * histogram.rows, 8):
            apart = values[over][0] - top > 1.5 * max(np.median(np.diff(values)), 1)
            if histogram.counts[over].sum() * (5 if apart else 100) <= at_top:
                return over
    return None


def _between_levels(histogram: Histogram) -> Mask | None:
    """A rare value between the levels, which would make the whole scale continuous."""
    between = ~_on_grid(histogram.values, 0.5)
    rare = 0 < 200 * histogram.counts[between].sum() < histogram.rows
    return between if rare and np.ptp(histogram.values) <= 10 and (~between).sum() > 2 else None


def _on_grid(offsets: Doubles, step: float) -> Mask:
    steps = offsets / step
    return np.abs(steps - np.rint(steps)) < _SLACK
