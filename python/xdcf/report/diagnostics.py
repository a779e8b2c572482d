"""The sections on calibration and training loss, which close two pages."""

from typing import Final

import pandas as pd

from xdcf.report import plots
from xdcf.report.page import Section

_FEWEST_IN_A_BIN: Final = 30


def diagnostics(bins: pd.DataFrame, losses: pd.DataFrame) -> list[Section]:
    bins = bins[bins["count"] >= _FEWEST_IN_A_BIN]
    return [
        Section(
            "Calibration",
            "Whether the model's chances can be trusted, with one line for each level of the "
            "scale. On the diagonal, a level that is given a 30% chance turns up 30% of the time. "
            f"Points that rest on under {_FEWEST_IN_A_BIN} ratings are left out.",
            [
                plots.calibration(str(name), part)
                for name, part in bins.groupby("model", sort=False)
            ],
        ),
        Section(
            "Loss curves",
            "The loss is the error that training lowers. Each fit has a loss of its own, so "
            "compare the shapes and not the heights.",
            [plots.losses(str(name), part) for name, part in losses.groupby("model", sort=False)],
        ),
    ]
