"""Transitions from an item that was viewed, or the like, to those that were then bought."""

from typing import Final

from xdcf.ranking.parts import Links, Signal, SignalData, Weighting
from xdcf.ranking.signals.transitions import Window, followers

# Chosen by its NDCG on validation rows (bench/README.md). Many views lead to one purchase.
_WINDOW: Final = Window(24, 0.85, 0, converts=True)


def fit(data: SignalData) -> Signal | None:
    if not (data.stats.has_order and data.stats.has_evidence_kinds):
        return None
    weightings = {"recent": Weighting(0.2, per_event=0.16, of="evidence")}
    return Signal(links={"bought": Links(followers(data, _WINDOW), weightings)})
