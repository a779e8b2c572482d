"""The signals that a ranker blends, and all that a program needs to add its own.

A signal's ``fit`` takes ``SignalData``, and returns a ``Signal``, or None where the data cannot
support one.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Final, TypeAlias

from xdcf.errors import SettingError
from xdcf.ranking.parts import Embeddings, Links, Signal, SignalData, Weighting
from xdcf.ranking.signals.pruning import strongest_links

__all__ = ["SIGNALS", "register", "strongest_links"]
__all__ += ["Embeddings", "Links", "Signal", "SignalData", "Weighting"]

FitSignal: TypeAlias = Callable[[SignalData], Signal | None]

# The modules whose ``fit`` is built in. Signals are fitted in this order.
_BUILT_IN: Final = """popularity trend history repurchase als neighbours ease transitions
    sequence conversions together content profile markets elsewhere"""
SIGNALS: Final[dict[str, FitSignal]] = {
    name: import_module(f"{__name__}.{name}").fit for name in _BUILT_IN.split()
}


def register(name: str, fit: FitSignal) -> None:
    """Add a signal to every later fit of this program, unless ``signals=`` leaves it out.

    Args:
        name: A Python identifier. A signal of the program's own with this name is replaced.
        fit: Called for each holdout, for the final fit, and for each update.
    """
    reserved = (*_BUILT_IN.split(), "user", "domain", "date")  # these begin features' names too
    if not (isinstance(name, str) and name.isidentifier()) or name in reserved:
        wanted = "one word that xdcf does not use"
        raise SettingError(f"A signal's name must be {wanted}, not {name!r}.")
    SIGNALS[name] = fit
