"""The ``source`` setting: a domain that shares nothing with the target."""

from typing import Any, TypeVar

from xdcf.errors import NotFittedError, SettingError
from xdcf.models.base import Model

_Learned = TypeVar("_Learned", bound=Any)


def learned_from(source: Any, fresh: Model[_Learned], taker: str) -> _Learned:
    """What a fitted source has learned, or what ``fresh`` learns from a source of ratings."""
    if not isinstance(source, Model):
        return fresh.fit(source)._fitted.learned
    if source.learned_type is not fresh.learned_type:
        raise SettingError(
            f"{taker}'s source must be ratings or a fitted {type(fresh).__name__}, not {source!r}."
        )
    try:
        return source._fitted.learned
    except NotFittedError:
        raise NotFittedError(f"{taker}'s source is not fitted. Fit it first.") from None
