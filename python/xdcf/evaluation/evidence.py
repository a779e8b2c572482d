"""The outcomes of several arms on the same test rows, side by side.

An arm is one model, or one choice of training data, over all the runs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Self

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Doubles, Mask
from xdcf.evaluation.rating_metrics import CALIBRATION_BINS
from xdcf.evaluation.trial import Outcome
from xdcf.evaluation.uncertainty import Resampled

# Users by how many items they have in training: each group's name and its fewest items.
GROUPS: Final = {"0": 0, "1-5": 1, "6-20": 6, "21+": 21}


def group_of(known: Array) -> Array:
    return np.array(list(GROUPS))[np.searchsorted(list(GROUPS.values()), known, "right") - 1]


@dataclass(frozen=True)
class Evidence:
    """One metric. A row is one user in one domain in one run."""

    rows: pd.DataFrame  # run, user, domain, group, count
    totals: Doubles  # by row and arm
    root: bool

    @classmethod
    def of(cls, arms: Sequence[Sequence[Outcome]], metric: str) -> Self:
        """``arms[a][r]`` is arm a's outcome in run r."""
        runs = [outcome.sums[metric].assign(run=run) for run, outcome in enumerate(arms[0])]
        rows = pd.concat(runs, ignore_index=True).drop(columns="total")
        rows["group"] = group_of(rows.pop("known").to_numpy())
        totals = [
            np.concatenate([outcome.sums[metric]["total"] for outcome in arm]) for arm in arms
        ]
        return cls(rows, np.column_stack(totals), metric == "rmse")

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, keep: "Mask | pd.Series[bool]") -> "Evidence":
        return Evidence(self.rows[keep], self.totals[np.asarray(keep)], self.root)

    def capped(self, most: int) -> "Evidence":
        """The same, with no user weighing more than ``most`` test rows in a run."""
        counts = self.rows["count"].to_numpy()
        weights = np.minimum(counts, most)
        totals = self.totals * (weights / counts)[:, None]
        return Evidence(self.rows.assign(count=weights), totals, self.root)

    def resampled(self, seed: int) -> Resampled:
        user, count = self.rows["user"].to_numpy(), self.rows["count"].to_numpy()
        return Resampled.of(user, self.totals, count, self.root, seed)

    def by(self, column: str) -> pd.DataFrame:
        """The metric of each arm, for each run or each user."""
        keys = self.rows[column].to_numpy()
        counts = self.rows["count"].groupby(keys).sum()
        return pd.DataFrame(self.totals).groupby(keys).sum().div(counts, axis=0) ** (
            0.5 if self.root else 1
        )


def calibration_of(arms: Mapping[str, Sequence[Outcome]]) -> pd.DataFrame:
    """Each arm's bins of predicted chance, pooled over its runs."""
    columns = ["model", "level", "predicted", "observed", "count"]
    bins = [
        outcome.calibration.assign(model=name).rename(columns={"rows": "count"})
        for name, arm in arms.items()
        for outcome in arm
        if outcome.calibration is not None
    ]
    if not bins:
        return pd.DataFrame(columns=columns, dtype=float)
    table = pd.concat(bins, ignore_index=True)
    table["bin"] = np.minimum(table["predicted"] * CALIBRATION_BINS // 1, CALIBRATION_BINS - 1)
    shares = ["predicted", "observed"]
    table[shares] = table[shares].mul(table["count"], axis=0)
    table = table.groupby(["model", "level", "bin"], as_index=False).sum()
    table[shares] = table[shares].div(table["count"], axis=0)
    return table[columns]


def losses_of(arms: Mapping[str, Sequence[Outcome]]) -> pd.DataFrame:
    """Each arm's training loss at each step of its first run."""
    rows = [
        (name, step, float(loss))
        for name, arm in arms.items()
        for step, loss in enumerate(arm[0].losses, 1)
    ]
    return pd.DataFrame(rows, columns=["model", "step", "loss"])
