"""A model's settings: declared once, for checking, ``get_params`` and tuning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from numbers import Integral, Real
from types import NoneType
from typing import Any, Self

from xdcf.errors import SettingError


@dataclass(frozen=True)
class Rule:
    """The values that a setting may take, and those worth searching."""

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
            if isinstance(value, (str, Real, NoneType)) and value in choices:
                return
            wanted = "one of " + ", ".join(map(repr, choices))
        elif self.kind is str:
            if isinstance(value, str):
                return
            wanted = "a name"
        else:
            number: Any = Integral if self.kind is int else Real
            allowed = isinstance(value, number) and self.low <= value <= self.high
            if allowed and not isinstance(value, bool) and math.isfinite(value):
                return
            wanted = "a whole number" if self.kind is int else "a number"
            if self.high == math.inf:
                wanted += f" of at least {self.low:,}"
            else:
                wanted += f" from {self.low:,} to {self.high:,}"
        raise SettingError(f"{name} must be {wanted}, not {value!r}.")


def setting(default: Any, kind: type = float, **rule: Any) -> Any:
    """Declare a field of a model, with its ``default``, its ``kind`` and ``Rule``'s keywords."""
    rule.setdefault("optional", default is None)
    return field(default=default, metadata={"rule": Rule(kind, **rule)})


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    """scikit-learn's protocol, for a dataclass whose fields are its settings."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, by name. ``deep`` is for scikit-learn, and changes nothing."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def set_params(self, **settings: Any) -> Self:
        """Change these ``settings`` for the next ``fit``, and return the model."""
        known = self.get_params()
        for name in settings.keys() - known.keys():
            raise SettingError(
                f"{type(self).__name__} has no setting {name!r}. It has: {', '.join(known)}."
            )
        vars(self).update(settings)
        return self

    def clone(self) -> Self:
        """An unfitted model with the same settings."""
        return type(self)(**self.get_params())

    __sklearn_clone__ = clone

    @classmethod
    def rules(cls) -> dict[str, Rule]:
        return {each.name: each.metadata["rule"] for each in fields(cls) if each.metadata}

    def check_settings(self) -> None:
        """Raise ``SettingError`` for a setting that ``fit`` would refuse."""
        self._check_settings()

    def _check_settings(self) -> None:
        for name, rule in self.rules().items():
            rule.check(name, getattr(self, name))

    def __repr__(self) -> str:
        changed = []
        for each in fields(self):
            value = getattr(self, each.name)
            is_names = isinstance(value, list) and all(isinstance(part, str) for part in value)
            if not (
                is_names or isinstance(value, str | Real | tuple | timedelta | Settings | None)
            ):
                changed.append(f"{each.name}=<{type(value).__name__}>")
            elif value != each.default:
                changed.append(f"{each.name}={value!r}")
        return f"{type(self).__name__}({', '.join(changed)})"
