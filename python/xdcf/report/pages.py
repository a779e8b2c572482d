"""What each kind of result shows, and in what order."""

from functools import singledispatch
from typing import Final

import pandas as pd

from xdcf.data.description import Description
from xdcf.errors import UnsupportedError
from xdcf.evaluation.comparison import Comparison
from xdcf.evaluation.trial import sign_of
from xdcf.evaluation.verdict import NO_EFFECT, TransferReport
from xdcf.report import plots
from xdcf.report.layout import Page, Plot, Section

# Past these, plots show the largest domains or the strongest sources. The tables keep them all.
_MOST_PANELS: Final = 6
_MOST_ROWS: Final = 30
_FEWEST_IN_A_BIN: Final = 30


@singledispatch
def page_of(result: object) -> Page:
    raise UnsupportedError(f"There is no report for a {type(result).__name__}.")


@page_of.register
def _(found: Description) -> Page:
    table = found.table
    largest = table.nlargest(_MOST_ROWS, "ratings")["domain"].tolist()
    cut = f" The plots show the {_MOST_ROWS} largest domains." * (len(table) > _MOST_ROWS)
    levels = found.levels.loc[largest].dropna(axis=1, how="all")
    if len(levels) <= _MOST_PANELS:
        by_level = [
            plots.shares(str(name) or "All ratings", row.dropna())
            for name, row in levels.iterrows()
        ]
    else:
        shares = levels.div(levels.sum(axis=1), axis=0).rename(columns="{:g}".format)
        by_level = [plots.grid("Share of each domain's ratings", shares, "{:.0%}")]
    overlaps = [
        plots.grid(f"{role} in common", frame.loc[largest, largest], "{:,.0f}")
        for role, frame in [("Users", found.shared_users), ("Items", found.shared_items)]
        if frame is not None
    ]
    sizes = (
        "Likes is the share of ratings that count as a like, and density the share of all pairs of "
        "a user and an item that are rated."
    )
    return Page(
        "The ratings",
        [found.summary, *found.notes],
        [
            Section("Sizes", sizes, table=table if any(largest) else table.drop(columns="domain")),
            Section("Levels", f"How people use the scale.{cut}", by_level),
            Section("Overlap", f"The diagonal counts each domain's own.{cut}", overlaps),
        ],
    )


@page_of.register
def _(result: Comparison) -> Page:
    overall = []
    for metric in result.metrics:
        names = {metric: "value", f"{metric}_low": "low", f"{metric}_high": "high"}
        table = result.table.rename(columns=names)
        overall.append(plots.intervals(metric, table, "model", None, (_better(metric), "")))

    def split_by(table: pd.DataFrame, by: str, label: str) -> list[Plot]:
        kept = table.groupby(by)["users"].max().nlargest(12).index
        parts = table[table[by].isin(kept) & (len(kept) > 1)].groupby("metric", sort=False)
        return [
            plots.intervals(str(m), part, by, "model", (_better(str(m)), label))
            for m, part in parts
        ]

    tests = (
        "Differences between each two models. One p is from the paired t-test, and one from "
        "resampling users; both are corrected for the number of pairs."
    )
    return Page(
        "Which model is best?",
        [result.summary],
        [
            Section(
                "Overall",
                "Held-out results with 95% intervals. Models are tested on the same users, so a "
                "difference can be clear although the intervals overlap.",
                overall,
                result.table,
            ),
            Section("Paired tests", tests, table=result.tests if len(result.tests) else None),
            Section(
                "By activity",
                "Users by their number of training ratings.",
                split_by(result.by_activity, "group", "ratings"),
            ),
            Section(
                "By domain",
                "The domains with most test users, up to twelve.",
                split_by(result.by_domain, "domain", ""),
            ),
            *_diagnostics(result.calibration, result.losses),
        ],
    )


@page_of.register
def _(report: TransferReport) -> Page:
    table, target = report.table, report.target or "the target"
    strength = table.assign(clear=table["effect"] != NO_EFFECT).groupby("source")["clear"].sum()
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
        if report.target in cells and len(cells) > _MOST_ROWS:
            nearest = cells[report.target].abs().nlargest(_MOST_ROWS).index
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
            *_diagnostics(report.calibration, report.losses),
        ],
        report.verdict,
    )


def _diagnostics(bins: pd.DataFrame, losses: pd.DataFrame) -> list[Section]:
    bins = bins[bins["count"] >= _FEWEST_IN_A_BIN]
    return [
        Section(
            "Calibration",
            "One line for each level. On the diagonal, a level that is given a 30% chance turns up "
            f"30% of the time. Points that rest on under {_FEWEST_IN_A_BIN} ratings are left out.",
            [
                plots.calibration(str(name), part)
                for name, part in bins.groupby("model", sort=False)
            ],
        ),
        Section(
            "Loss curves",
            "Each model has a loss of its own, so compare the shapes and not the heights.",
            [plots.losses(str(name), part) for name, part in losses.groupby("model", sort=False)],
        ),
    ]


def _better(metric: str) -> str:
    return "higher is better" if sign_of(metric) > 0 else "lower is better"
