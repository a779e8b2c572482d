"""The result of ``compare``: each model's figures, with intervals and paired tests."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, Final

import numpy as np
import pandas as pd

from xdcf.evaluation.scoring import calibration, sign_of
from xdcf.evaluation.uncertainty import LEVEL, Arms, Bootstrap, holm, mean_interval, paired_sums
from xdcf.messages import joined
from xdcf.report import plots
from xdcf.report.page import Displayable, Page, Plot, Section, format_intervals, format_p

_FEWEST_IN_A_BIN: Final = 30
_ENDS: Final = ["value", "low", "high"]
_DIRECTIONS: Final = {1: "higher is better", -1: "lower is better"}
_CAPTIONS: Final = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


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
        tied = rest["model"][~(rest["p_users"] < LEVEL)]
        if tied.empty:
            return f"{text} Its lead over every other model is beyond chance."
        return f"{text} Its lead over {', '.join(tied)} could be chance."

    def page(self) -> Page:
        table, overall = self.table.rename(columns={"p_users": "p"}), []
        tests = self.tests.drop(columns="p_t").rename(columns={"p_users": "p"})
        for metric in self.metrics:
            ends = {metric: "value", f"{metric}_low": "low", f"{metric}_high": "high"}
            rows, labels = table.rename(columns=ends), (_DIRECTIONS[sign_of(metric)], "")
            overall.append(plots.intervals(metric, rows, "model", "", labels))
        by_activity = _breakdown(self.by_activity, "group", "training rows")
        sections = [
            Section("Overall", _CAPTIONS["overall"], overall, table),
            Section("Paired tests", _CAPTIONS["paired_tests"], table=tests if len(tests) else None),
            Section("By activity", _CAPTIONS["by_activity"], by_activity),
            Section("By domain", _CAPTIONS["by_domain"], _breakdown(self.by_domain, "domain", "")),
            *diagnostic_sections(self.calibration, self.losses),
        ]
        return Page("Which model is best?", [self.summary, *self.notes], sections)

    def __repr__(self) -> str:
        table, shown = self.table, self.table.filter(["model", "ranker"])
        for metric in self.metrics:
            shown[metric] = format_intervals(table, metric, ".4f")
        shown["p"] = table["p_users"].map(format_p)
        shown["fit_seconds"] = table["fit_seconds"].map("{:.3g}".format)
        return joined("\n", [self.summary, *self.notes, "", shown.to_string(index=False)])


def _breakdown(table: pd.DataFrame, by: str, label: str) -> list[Plot]:
    """A plot of each metric in the largest groups or domains, if there are several."""
    kept = table.groupby(by)["users"].max().nlargest(12).index
    parts = table[table[by].isin(kept) & (len(kept) > 1)].groupby("metric", sort=False)
    labels = {metric: (_DIRECTIONS[sign_of(str(metric))], label) for metric, _ in parts}
    return [plots.intervals(metric, part, by, "model", labels[metric]) for metric, part in parts]


def comparison_of(arms: Arms, domains: Sequence[str] = (), seed: int = 0) -> Comparison:
    """Compare models by their outcomes, each on the same splits in the same order."""
    runs = pd.DataFrame(
        {"model": name, "run": run, **outcome.values(), "fit_seconds": outcome.fit_seconds}
        for name, arm in arms.items()
        for run, outcome in enumerate(arm)
    )
    names, metrics = list(arms), tuple(runs.columns[2:-1])
    table, tests, by_domain, by_activity = pd.DataFrame({"model": names}), [], [], []
    for metric in metrics:
        sums = paired_sums(arms, metric)
        overall = pd.DataFrame(_intervals(sums, names, metric, seed), columns=_ENDS)
        table[[metric, f"{metric}_low", f"{metric}_high"]] = overall.astype(float)
        tests.append(_paired_tests(sums, names, metric, seed))
        for code, name in enumerate(domains):
            by_domain += _intervals(sums[sums["domain"] == code], names, metric, seed, domain=name)
        for group, part in sums.groupby("group", observed=True):
            by_activity += _intervals(part, names, metric, seed, group=group)

    table = table.sort_values(metrics[0], ascending=sign_of(metrics[0]) < 0, kind="stable")
    against_best = tests[0][tests[0]["against"] == table["model"].iloc[0]]
    table = table.merge(against_best[["model", "p_users"]], how="left", on="model")
    table["fit_seconds"] = table["model"].map(runs.groupby("model")["fit_seconds"].mean())
    figures = {"metric": str, "value": float, "low": float, "high": float, "users": int}
    of_domains = pd.DataFrame(by_domain, columns=["model", "domain", *figures]).astype(figures)
    of_groups = pd.DataFrame(by_activity, columns=["model", "group", *figures]).astype(figures)
    paired = pd.concat(tests, ignore_index=True)
    return Comparison(table, paired, of_domains, of_groups, runs, *diagnostics_of(arms), metrics)


def diagnostics_of(arms: Arms) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each arm's calibration, pooled over its runs, and its training loss in the first run."""
    pooled = []
    for name in sorted(arms):
        if each_run := [each.bins for each in arms[name] if each.bins is not None]:
            pooled.append(calibration(sum(each_run[1:], each_run[0])).assign(model=name))
    losses = [(name, *step) for name, arm in arms.items() for step in enumerate(arm[0].losses, 1)]
    bins = pd.concat(pooled, ignore_index=True) if pooled else pd.DataFrame()
    columns = ["model", "level", "predicted", "observed", "count"]
    bins = bins.rename(columns={"rows": "count"}).reindex(columns=columns)
    return bins, pd.DataFrame(losses, columns=["model", "step", "loss"])


def diagnostic_sections(bins: pd.DataFrame, losses: pd.DataFrame) -> list[Section]:
    bins = bins[bins["count"] >= _FEWEST_IN_A_BIN]
    levels = [plots.calibration(name, part) for name, part in bins.groupby("model", sort=False)]
    curves = [plots.losses(name, part) for name, part in losses.groupby("model", sort=False)]
    first = Section("Calibration", _CAPTIONS["calibration"].format(fewest=_FEWEST_IN_A_BIN), levels)
    return [first, Section("Loss curves", _CAPTIONS["losses"], curves)]


def _intervals(
    sums: pd.DataFrame, names: list[str], metric: str, seed: int, **label: Any
) -> list[dict[str, Any]]:
    """A row for each model, with its ``Estimate`` over these users."""
    if sums.empty:
        return []
    found = Bootstrap(sums, metric, seed)
    label |= {"metric": metric, "users": found.users}
    return [
        {"model": name, **label, **found.interval(arm).within(0, _highest(metric))._asdict()}
        for arm, name in enumerate(names)
    ]


def _paired_tests(sums: pd.DataFrame, names: list[str], metric: str, seed: int) -> pd.DataFrame:
    """Each model minus each better one."""
    rows, most = [], _highest(metric)
    if len(sums):
        found = Bootstrap(sums, metric, seed)
        paired = found.by_run if len(found.by_run) > 1 else found.by("user")
        best_first = np.argsort(-sign_of(metric) * found.values, kind="stable")
        for better, worse in combinations(best_first, 2):
            gap = found.difference(worse, better).within(-most, most)
            p_t = mean_interval(paired[:, worse] - paired[:, better]).p
            rows.append((names[worse], names[better], metric, *gap[:3], p_t, gap.p))
    figures = dict.fromkeys(["difference", "low", "high", "p_t", "p_users"], float)
    tests = pd.DataFrame(rows, columns=["model", "against", "metric", *figures]).astype(figures)
    return tests.assign(**{name: holm(tests[name].to_numpy()) for name in ("p_t", "p_users")})


def _highest(metric: str) -> float:
    """No metric is below 0, and those of lists are shares."""
    return 1 if sign_of(metric) > 0 else np.inf
