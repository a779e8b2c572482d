"""The page of the transfer report."""

from typing import Any, Final

import pandas as pd

from xdcf.report import plots
from xdcf.report.diagnostics import diagnostics
from xdcf.report.page import Page, Section

_MOST_PANELS: Final = 6


def transfer_page(report: Any) -> Page:
    table, target = report.table, report.target or "the target"
    strength = (
        table.assign(clear=table["effect"] != "no clear effect").groupby("source")["clear"].sum()
    )
    sources = sorted(strength.index, key=lambda name: (name != "all", -strength[name]))
    gains = []
    for source in sources[:_MOST_PANELS]:
        for metric, rows in table[table["source"] == source].groupby("metric", sort=False):
            arms = [
                rows[["group", f"{arm}gain", f"{arm}low", f"{arm}high"]]
                .set_axis(["group", "value", "low", "high"], axis=1)
                .assign(arm=name)
                for arm, name in [("", "together"), ("control_", "control")]
            ]
            measure = "fall in RMSE" if metric == "rmse" else f"rise in NDCG@{report.k}"
            labels = f"{measure} (right of 0 is a gain)", "ratings in the target"
            gains.append(
                plots.intervals(
                    f"{str(metric).upper()}, adding {source}",
                    pd.concat(arms),
                    "group",
                    "arm",
                    labels,
                    True,
                )
            )

    correlation = []
    if report.correlation is not None and len(report.correlation) > 1:
        cells = report.correlation
        if report.target in cells and len(cells) > plots.MOST_ROWS:
            nearest = cells[report.target].abs().nlargest(plots.MOST_ROWS).index
            cells = cells.loc[nearest, nearest]
        correlation.append(plots.grid("Correlation between domains", cells, "{:.2f}", -1, 1))
    figures = ["source", "group", "metric", "effect", "users", "alone", "together", "control"]
    return Page(
        f"Does the other data help {target}?",
        report.summary.splitlines(),
        [
            Section(
                "Gain by user activity",
                f"{report.model} fitted with the other data, against {target} alone, with 95% "
                "intervals. In the control the link between the domains is broken; a gain counts "
                "only if it beats that too.",
                gains,
                table[[*figures, "gain", "low", "high", "p"]],
            ),
            Section(
                "Overlap", f"What each source has in common with {target}.", table=report.overlap
            ),
            Section(
                "What transfers",
                "How far users' leanings agree, as the model learned.",
                correlation,
            ),
            *diagnostics(report.calibration, report.losses),
        ],
        report.verdict,
    )
