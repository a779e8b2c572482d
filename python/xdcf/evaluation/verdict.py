"""The transfer report's result, in figures and in plain words."""

from dataclasses import dataclass
from typing import Final

import numpy as np
import pandas as pd

from xdcf.evaluation.uncertainty import LEVEL, format_reach, holm
from xdcf.report.page import Displayable, Page, format_p
from xdcf.report.transfer import transfer_page

NO_EFFECT: Final = "no clear effect"
_COUNTS: Final = {"0": "no", "1-5": "1 to 5", "6-20": "6 to 20", "21+": "more than 20"}


def with_effects(table: pd.DataFrame) -> pd.DataFrame:
    """Correct ``p`` for all the rows together, and name each row's effect."""
    p = holm(table["p"].to_numpy())
    direction = np.where(table["gain"] > 0, "helps", "hurts")
    return table.assign(p=p, effect=np.where(p < LEVEL, direction, NO_EFFECT))


@dataclass(frozen=True, eq=False, repr=False)
class TransferReport(Displayable):
    """What ``transfer_report`` found.

    ``table`` has a row for each source, group of users and metric. ``alone``, ``together`` and
    ``control`` are the three arms' values. ``gain`` is how much better ``together`` is than
    ``alone``, with its 95% interval from ``low`` to ``high``; ``control_gain`` is the control's.
    ``p`` is corrected for all the rows, and a gain's ``p`` also asks that it beat the control.
    """

    target: str
    model: str
    k: int
    table: pd.DataFrame
    overlap: pd.DataFrame  # source, ratings, shared_users, shared_items
    correlation: pd.DataFrame | None  # between domains, if the model learns it
    calibration: pd.DataFrame  # model ("alone" or "together"), level, predicted, observed, count
    losses: pd.DataFrame  # model, step, loss

    @property
    def verdict(self) -> str:
        """``"helps"``, ``"hurts"``, ``"mixed"`` or ``"no clear effect"``."""
        effects = set(self.table["effect"]) - {NO_EFFECT}
        return "mixed" if len(effects) > 1 else str(effects.pop()) if effects else NO_EFFECT

    @property
    def summary(self) -> str:
        """Whom the data helps or hurts, one sentence a line."""
        ratings = f"{self.target or 'target'} ratings"
        clear = self.table[self.table["effect"] != NO_EFFECT]
        lines = []
        for (source, effect, group), rows in clear.groupby(
            ["source", "effect", "group"], sort=False
        ):
            changes = " and ".join(self._change(row) for _, row in rows.iterrows())
            lines.append(
                f"Adding {self._name(str(source))} {effect} users with {_COUNTS[str(group)]} "
                f"{ratings}: {changes}."
            )
        if not lines:
            lines.append(
                f"The other data has no clear effect on {ratings}, for any group of users."
            )
        elif unmoved := [g for g in self.table["group"].unique() if g not in set(clear["group"])]:
            counts = ", or ".join(_COUNTS[group] for group in unmoved)
            lines.append(f"There is no clear effect on users with {counts} {ratings}.")
        if "ndcg" not in set(self.table["metric"]):
            lines.append("Lists were not scored, for want of a recommend method or of any like.")
        return "\n".join(lines)

    def page(self) -> Page:
        return transfer_page(self)

    def __repr__(self) -> str:
        table = self.table
        shown = table[["source", "group", "metric", "users", "alone", "together", "control"]].copy()
        shown["gain"] = format_reach(table["gain"], table["high"], "+")
        shown["p"], shown["effect"] = table["p"].map(format_p), table["effect"]
        figures = shown.to_string(index=False, float_format="{:.4f}".format)
        return f"Verdict: {self.verdict} ({self.model}).\n{self.summary}\n\n{figures}"

    def _name(self, source: str) -> str:
        if source == "all" and len(self.overlap) > 1 and self.overlap["source"].iloc[-1] == "all":
            return "all the other domains"
        return "the source" if source == "source" else source

    def _change(self, row: "pd.Series[float]") -> str:
        alone, together = row["alone"], row["together"]
        name = "RMSE" if str(row["metric"]) == "rmse" else f"NDCG@{self.k}"
        share = f" {abs(together / alone - 1):.1%}" if alone > 0 else ""
        way = "rises" if together > alone else "falls"
        return f"{name} {way}{share}, from {alone:.3f} to {together:.3f}"
