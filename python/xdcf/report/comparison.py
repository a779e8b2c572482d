"""The page that compares models."""

from collections.abc import Mapping, Sequence

import pandas as pd

from xdcf.report import plots
from xdcf.report.diagnostics import diagnostics
from xdcf.report.page import Page, Plot, Section


def comparison_page(
    lead: Sequence[str],
    signs: Mapping[str, int],
    *,
    table: pd.DataFrame,
    tests: pd.DataFrame,
    by_activity: pd.DataFrame,
    by_domain: pd.DataFrame,
    calibration: pd.DataFrame,
    losses: pd.DataFrame,
) -> Page:
    """The frames are those of a ``Comparison``. ``signs`` is 1 where more of a metric is better."""
    better = {
        name: f"{'higher' if sign > 0 else 'lower'} is better" for name, sign in signs.items()
    }
    overall = []
    for metric in signs:
        ends = table.rename(
            columns={metric: "value", f"{metric}_low": "low", f"{metric}_high": "high"}
        )
        overall.append(plots.intervals(metric, ends, "model", None, (better[metric], "")))

    def split_by(table: pd.DataFrame, by: str, label: str) -> list[Plot]:
        kept = table.groupby(by)["users"].max().nlargest(12).index
        parts = table[table[by].isin(kept) & (len(kept) > 1)].groupby("metric", sort=False)
        return [
            plots.intervals(str(metric), part, by, "model", (better[str(metric)], label))
            for metric, part in parts
        ]

    tests = tests.drop(columns="p_t").rename(columns={"p_users": "p"})
    return Page(
        "Which model is best?",
        lead,
        [
            Section(
                "Overall",
                "Held-out results with 95% intervals. Models are tested on the same users, so a "
                "difference can be clear although the intervals overlap. p is how often chance "
                "alone would put a model this far from the best.",
                overall,
                table.rename(columns={"p_users": "p"}),
            ),
            Section(
                "Paired tests",
                "The difference between each two models. p comes from resampling users, and is "
                "corrected for the number of pairs.",
                table=tests if len(tests) else None,
            ),
            Section(
                "By activity",
                "Users by their number of training rows.",
                split_by(by_activity, "group", "training rows"),
            ),
            Section(
                "By domain",
                "The domains with most test users, up to twelve.",
                split_by(by_domain, "domain", ""),
            ),
            *diagnostics(calibration, losses),
        ],
    )
