"""The signals that a ranker blends, and all that a program needs to add its own.

A signal's ``fit`` takes ``SignalData``, and returns a ``Signal``, or None where the data cannot
support one.
"""

from collections.abc import Callable
from typing import Final, TypeAlias

from xdcf.errors import SettingError
from xdcf.ranking.parts import Embeddings, Links, Signal, SignalData, Weighting
from xdcf.ranking.signals import (
    als,
    content,
    ease,
    elsewhere,
    history,
    markets,
    neighbours,
    popularity,
    profile,
    repurchase,
    together,
    transitions,
    trend,
)
from xdcf.ranking.signals.pruning import strongest_links

__all__ = [
    "SIGNALS",
    "Embeddings",
    "Links",
    "Signal",
    "SignalData",
    "Weighting",
    "register",
    "strongest_links",
]

FitSignal: TypeAlias = Callable[[SignalData], Signal | None]

_BUILT_IN: Final[dict[str, FitSignal]] = {
    "popularity": popularity.fit,
    "trend": trend.fit,
    "history": history.fit,
    "repurchase": repurchase.fit,
    "als": als.fit,
    "neighbours": neighbours.fit,
    "ease": ease.fit,
    "transitions": transitions.fit,
    "conversions": transitions.fit_conversions,
    "together": together.fit,
    "content": content.fit,
    "profile": profile.fit,
    "markets": markets.fit,
    "elsewhere": elsewhere.fit,
}
# Signals are fitted in this order.
SIGNALS: Final = _BUILT_IN.copy()


def register(name: str, fit: FitSignal) -> None:
    """Add a signal to every later fit of this program, unless ``signals=`` leaves it out.

    Args:
        name: A Python identifier. A signal of the program's own with this name is replaced.
        fit: Called for each holdout, for the final fit, and for each update.
    """
    reserved = (*_BUILT_IN, "user", "domain", "date")  # these begin the names of features too
    if not (isinstance(name, str) and name.isidentifier()) or name in reserved:
        raise SettingError(
            f"A signal's name must be one word that xdcf does not use, not {name!r}."
        )
    SIGNALS[name] = fit
