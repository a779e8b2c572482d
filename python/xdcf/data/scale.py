"""A domain's rating scale, and the common axis on which models see every scale."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Final, TypeAlias

import numpy as np

from xdcf.arrays import Doubles
from xdcf.errors import SettingError
from xdcf.messages import ByInterface, Option

MAX_LEVELS: Final = 32
CONTINUOUS_LEVELS: Final = 21

# Models see each scale stretched to run from 1 to 5 "stars". Domains on different scales can then
# be pooled, and a default setting means the same on every scale.
LOWEST_STARS: Final = 1.0
HIGHEST_STARS: Final = 5.0
STAR_SPAN: Final = HIGHEST_STARS - LOWEST_STARS


@dataclass(frozen=True)
class Scale:
    """Ratings from ``low`` to ``high`` in steps of ``step``, or continuous if ``step`` is None.

    ``like`` is the lowest rating that counts as a like; by default, any above the middle.
    """

    low: float
    high: float
    step: float | None = 1.0
    like: float | None = None

    def __post_init__(self) -> None:
        if not (math.isfinite(self.high - self.low) and self.low < self.high):
            raise SettingError(f"A scale must run from low to high, not {self.low} to {self.high}.")
        if self.step is None:
            return
        steps = (self.high - self.low) / self.step if self.step > 0 else math.nan
        if not (math.isfinite(steps) and steps > 0.5 and abs(steps - round(steps)) < 1e-6):
            raise SettingError(f"Steps of {self.step} do not lead from {self.low} to {self.high}.")
        if round(steps) >= MAX_LEVELS:
            size = f"The scale {self} has {round(steps) + 1} levels, and the limit is {MAX_LEVELS}."
            no_step = ByInterface("step=None.", "the step none.")
            raise SettingError(size, " To treat it as continuous, use ", no_step)

    def __str__(self) -> str:
        steps = "continuous" if self.step is None else f"in steps of {self.step:g}"
        return f"{self.low:g} to {self.high:g}" + ("" if self.step == 1 else f", {steps}")

    @property
    def level_count(self) -> int:
        if self.step is None:
            return CONTINUOUS_LEVELS
        return round((self.high - self.low) / self.step) + 1

    @property
    def levels(self) -> Doubles:
        """Each level's rating; for a continuous scale, the centres of its bins."""
        # Rounding makes 0.1 + 0.2 the same level as another scale's 0.3.
        digits = 10 - math.floor(math.log10(self.high - self.low))
        return np.linspace(self.low, self.high, self.level_count).round(digits)

    def lowest_like(self, like: float | None = None) -> float:
        """The lowest rating that is a like: ``like`` if given, else this scale's own."""
        like = self.like if like is None else like
        if like is None:
            return (self.low + self.high) / 2 + 1e-6 * (self.high - self.low)
        if not (isinstance(like, Real) and self.low < like <= self.high):
            problem = f" must lie on the scale {self}, above its lowest level."
            raise SettingError(Option("like", like), problem)
        return like - 1e-6 * (self.high - self.low)


OneScale: TypeAlias = Scale | tuple[float, float] | tuple[float, float, float | None]
Scales: TypeAlias = OneScale | Mapping[str, OneScale] | None
Likes: TypeAlias = float | Mapping[str, float] | None
