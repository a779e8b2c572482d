"""The result of ``compare``: each model's figures, with intervals and paired tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from xdcf.evaluation.evidence import GROUPS, Evidence, calibration_of, losses_of
from xdcf.evaluation.scoring import sign_of
from xdcf.evaluation.trial import Outcome
from xdcf.evaluation.uncertainty import LEVEL, holm, mean_interval
from xdcf.report.comparison import comparison_page
from xdcf.report.page import Displayable, Page, format_intervals, format_p


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable):
    """What ``compare`` found. Intervals are 95%, from resampling users.

    ``p_users`` is the paired test that resamples users, corrected for all pairs of models. It is
    the p that is shown. ``tests`` also keeps the t-test that papers report, as ``p_t``.
    """

    # One row for each model, best first; p is against the best. With list metrics, ``ranker``
    # says whose ranking made the model's lists, and ``fit_seconds`` includes its fit.
    table: pd.DataFrame
    tests: pd.DataFrame  # model, against, metric, difference, low, high, p_t, p_users
    by_domain: pd.DataFrame  # model, domain, metric, value, low, high, users
    by_activity: pd.DataFrame  # the same, by the group of a user's count of training items
    runs: pd.DataFrame  # model, run, each metric, fit_seconds, repeat, fold, and any tuned model
    calibration: pd.DataFrame  # model, level, predicted, observed, count
    losses: pd.DataFrame  # model, step, loss
    metrics: tuple[str, ...]
    notes: tuple[str, ...] = ()  # how the models were tested

    @property
    def summary(self) -> str:
        """Which model is best on the first metric, and which cannot be told from it."""
        metric, best, rest = self.metrics[0], self.table.iloc[0], self.table.iloc[1:]
        if np.isnan(best[metric]):
            return f"No {metric} could be measured."
        if rest.empty:
            return f"{best['model']} has {metric} {best[metric]:.4f}."
        text = f"{best['model']} has the best {metric}, {best[metric]:.4f}."
        level = rest["model"][~(rest["p_users"] < LEVEL)]
        if level.empty:
            return f"{text} Its lead over every other model is beyond chance."
        return f"{text} Its lead over {', '.join(level)} could be chance."

    def page(self) -> Page:
        return comparison_page(
            [self.summary, *self.notes],
            {metric: sign_of(metric) for metric in self.metrics},
            table=self.table,
            tests=self.tests,
            by_activity=self.by_activity,
            by_domain=self.by_domain,
            calibration=self.calibration,
            losses=self.losses,
        )

    def __repr__(self) -> str:
        table, shown = self.table, self.table.filter(["model", "ranker"])
        for metric in self.metrics:
            shown[metric] = format_intervals(table, metric, ".4f")
        shown["p"] = table["p_users"].map(format_p)
        shown["fit_seconds"] = table["fit_seconds"].map("{:.3g}".format)
        return "\n".join([self.summary, *self.notes, "", shown.to_string(index=False)])


def comparison_of(
    arms: Mapping[str, Sequence[Outcome]], domains: Sequence[str] = (), seed: int = 0
) -> Comparison:
    """Compare models by their outcomes, each on the same splits in the same order."""
    names = list(arms)
    metrics = tuple(arms[names[0]][0].sums)
    runs = pd.DataFrame(
        {"model": name, "run": run}
        | {metric: outcome.value(metric) for metric in metrics}
        | {"fit_seconds": outcome.fit_seconds}
        for name, arm in arms.items()
        for run, outcome in enumerate(arm)
    )
    table, tests, by_domain, by_activity = pd.DataFrame({"model": names}), [], [], []

    def rows_of(evidence: Evidence, metric: str, label: str) -> list[tuple[Any, ...]]:
        if not len(evidence):
            return []
        found, most = evidence.resampled(seed), _highest(metric)
        return [
            (name, label, metric, *found.interval(arm).within(0, most)[:3], found.users)
            for arm, name in enumerate(names)
        ]

    for metric in metrics:
        evidence = Evidence.of(list(arms.values()), metric)
        overall = [row[3:6] for row in rows_of(evidence, metric, "")] or [(np.nan,) * 3] * len(
            names
        )
        table[[metric, f"{metric}_low", f"{metric}_high"]] = np.array(overall)
        tests.append(_paired_tests(evidence, names, metric, seed))
        for code, domain in enumerate(domains):
            by_domain += rows_of(evidence.take(evidence.rows["domain"] == code), metric, domain)
        for group in GROUPS:
            by_activity += rows_of(evidence.take(evidence.rows["group"] == group), metric, group)

    table = table.sort_values(metrics[0], ascending=sign_of(metrics[0]) < 0, kind="stable")
    against_best = tests[0][tests[0]["against"] == table["model"].iloc[0]]
    table = table.merge(against_best[["model", "p_users"]], how="left", on="model")
    table["fit_seconds"] = table["model"].map(runs.groupby("model")["fit_seconds"].mean())
    figures = {"metric": str, "value": float, "low": float, "high": float, "users": int}
    return Comparison(
        table,
        pd.concat(tests, ignore_index=True),
        pd.DataFrame(by_domain, columns=["model", "domain", *figures]).astype(figures),
        pd.DataFrame(by_activity, columns=["model", "group", *figures]).astype(figures),
        runs,
        calibration_of(arms),
        losses_of(arms),
        metrics,
    )


def _paired_tests(evidence: Evidence, names: list[str], metric: str, seed: int) -> pd.DataFrame:
    """Each model minus each better one."""
    rows, most = [], _highest(metric)
    if len(evidence):
        found, by_run = evidence.resampled(seed), evidence.by("run").to_numpy()
        paired = by_run if len(by_run) > 1 else evidence.by("user").to_numpy()
        best_first = np.argsort(-sign_of(metric) * found.values, kind="stable")
        for better, worse in combinations(best_first, 2):
            gap = found.difference(worse, better, by_run).within(-most, most)
            p_t = mean_interval(paired[:, worse] - paired[:, better]).p
            rows.append((names[worse], names[better], metric, *gap[:3], p_t, gap.p))
    figures = dict.fromkeys(["difference", "low", "high", "p_t", "p_users"], float)
    tests = pd.DataFrame(rows, columns=["model", "against", "metric", *figures]).astype(figures)
    return tests.assign(
        p_t=holm(tests["p_t"].to_numpy()), p_users=holm(tests["p_users"].to_numpy())
    )


def _highest(metric: str) -> float:
    """No metric is below 0, and those of lists are shares."""
    return 1 if sign_of(metric) > 0 else np.inf
