"""What a model declares: its settings, for checking, ``get_params`` and tuning; its abilities."""

from dataclasses import astuple, dataclass, field, fields
from datetime import timedelta
from numbers import Real
from typing import Any, Self

from xdcf.constraints import Constraint
from xdcf.errors import SettingError


def setting(default: Any, kind: type = float, **limits: Any) -> Any:
    """Declare a field of a model. ``kind`` and ``limits`` are those of a ``Constraint``."""
    limits.setdefault("optional", default is None)
    return field(default=default, metadata={"constraint": Constraint(kind, **limits)})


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
            problem = f"{type(self).__name__} has no setting {name!r}."
            raise SettingError(f"{problem} It has: {', '.join(known)}.")
        vars(self).update(settings)
        return self

    def clone(self) -> Self:
        """An unfitted model with the same settings."""
        return type(self)(**self.get_params())

    __sklearn_clone__ = clone

    @classmethod
    def constraints(cls) -> dict[str, Constraint]:
        return {each.name: each.metadata["constraint"] for each in fields(cls) if each.metadata}

    def check_settings(self, loading: bool = False) -> None:
        """Raise ``SettingError`` for a setting that ``fit``, or ``loading`` a file, refuses."""
        for name, constraint in self.constraints().items():
            constraint.check(name, getattr(self, name))

    def __repr__(self) -> str:
        changed = []
        for each in fields(self):
            value = getattr(self, each.name)
            is_names = isinstance(value, list) and all(isinstance(part, str) for part in value)
            is_brief = isinstance(value, str | Real | tuple | timedelta | Settings | None)
            if not (is_names or is_brief):
                changed.append(f"{each.name}=<{type(value).__name__}>")
            elif value != each.default:
                changed.append(f"{each.name}={value!r}")
        return f"{type(self).__name__}({', '.join(changed)})"


@dataclass(frozen=True)
class Abilities:
    """The one record of what a model can do. A subclass declares only what it adds."""

    recommends: bool = False
    predicts: bool = False  # ratings
    fits_events: bool = False  # it needs no ratings
    folds_ratings: bool = False  # its predictions learn from ``history=`` and ``fold_in``
    own_distribution: bool = False  # ``predict_proba`` needs no second fit
    predicts_from_features: bool = False  # every recommender's lists use them
    reads_reviews: bool = False  # ``_fit`` is given them
    writes_text: bool = False

    def __or__(self, other: "Abilities") -> "Abilities":
        return Abilities(*(a or b for a, b in zip(astuple(self), astuple(other), strict=True)))
