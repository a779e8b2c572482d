"""Buying again: the user's own events with an item, by kind, number and age.

The core reads them from the history, so there is nothing to fit.
"""

from xdcf.models.ranking.signals.base import Signal, SignalData


def fit(data: SignalData) -> Signal | None:
    traits = data.traits
    return Signal(own_history=True) if traits.repeats or traits.has_evidence_kinds else None
