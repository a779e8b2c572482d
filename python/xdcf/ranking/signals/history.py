"""Buying again: the user's own events with an item, by kind, number and age.

The core reads them from the history, so there is nothing to fit.
"""

from xdcf.ranking.parts import Signal, SignalData


def fit(data: SignalData) -> Signal | None:
    has_use = data.stats.repeats or data.stats.has_evidence_kinds or data.is_required
    return Signal(own_history=True) if has_use else None
