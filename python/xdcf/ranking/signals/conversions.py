"""Transitions from an item that was viewed, or the like, to those that were then bought."""

from xdcf.ranking.parts import Links, Signal, SignalData, Weighting
from xdcf.ranking.signals.transitions import links_table


def fit(data: SignalData) -> Signal | None:
    if not (data.stats.has_order and data.stats.has_evidence_kinds):
        return None
    weightings = {"recent": Weighting(0.2, per_event=0.16, of="evidence")}
    return Signal(links={"bought": Links(links_table(data, converts=True), weightings)})
