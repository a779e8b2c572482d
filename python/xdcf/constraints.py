"""The values that a setting or an argument may take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from types import NoneType
from typing import Any

from xdcf.errors import SettingError


@dataclass(frozen=True)
class Constraint:
    """The values that are allowed, and for a setting those that ``tune`` searches."""

    kind: type = float  # int, float, bool or str; unused if there are choices
    low: float = 0
    high: float = math.inf
    choices: Sequence[Any] = ()
    optional: bool = False  # None is allowed, and means "follow the data"
    # A (low, high) tuple is a range, searched on a log scale if low > 0; a list gives choices.
    search: tuple[float, float] | list[Any] | None = None

    def check(self, name: str, value: Any) -> None:
        if value is None and self.optional:
            return
        choices = (False, True) if self.kind is bool else self.choices
        if choices:
            if isinstance(value, (str, int, NoneType, Real)) and value in choices:
                return
            wanted = "one of " + ", ".join(map(repr, choices))
        elif self.kind is str:
            if isinstance(value, str):
                return
            wanted = "a name"
        else:
            # The plain types come first, since the test for an abstract one is slow.
            number: Any = (int, Integral) if self.kind is int else (int, float, Real)
            allowed = isinstance(value, number) and self.low <= value <= self.high
            if allowed and not isinstance(value, bool) and math.isfinite(value):
                return
            low, high = f"{self.low:,}", f"{self.high:,}"
            limits = f"of at least {low}" if self.high == math.inf else f"from {low} to {high}"
            wanted = f"a whole number {limits}" if self.kind is int else f"a number {limits}"
        raise SettingError(f"{name} must be {wanted}, not {value!r}.")
