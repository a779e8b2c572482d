"""Several models on the same splits, with intervals and paired tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd

from xdcf.data.reading.api import read
from xdcf.data.split import Split
from xdcf.errors import DataError
from xdcf.evaluation.contenders import blind_to, named
from xdcf.evaluation.evidence import GROUPS, Evidence, calibration_of, losses_of
from xdcf.evaluation.pool import pool
from xdcf.evaluation.splitting import Way, joined, splits_by
from xdcf.evaluation.trial import Outcome, Scoring, sign_of, trial
from xdcf.evaluation.tuning import best_settings
from xdcf.evaluation.uncertainty import LEVEL, format_reach, holm, mean_interval
from xdcf.models.base import Model
from xdcf.models.settings import Rule
from xdcf.report.comparison import comparison_page
from xdcf.report.page import Displayable, Page, format_p
from xdcf.runtime import progress


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable):
    """What ``compare`` found. Intervals are 95%, from resampling users.

    ``p_users`` is the paired test that resamples users. ``p_t`` is the paired t-test over runs, or
    over users if there was one run. Holm's method corrects both for all pairs of models.
    """

    table: pd.DataFrame  # one row for each model, best first; p is against the best
    tests: pd.DataFrame  # model, against, metric, difference, low, high, p_t, p_users
    by_domain: pd.DataFrame  # model, domain, metric, value, low, high, users
    by_activity: pd.DataFrame  # the same, by the group of a user's count of training ratings
    runs: pd.DataFrame  # model, run, each metric, fit_seconds, repeat, fold, and any tuned model
    calibration: pd.DataFrame  # model, level, predicted, observed, count
    losses: pd.DataFrame  # model, step, loss
    metrics: tuple[str, ...]

    @property
    def summary(self) -> str:
        """Which model is best on the first metric, and which cannot be told from it."""
        metric, best, rest = self.metrics[0], self.table.iloc[0], self.table.iloc[1:]
        text = f"{best['model']} has the best {metric}, {best[metric]:.4f}."
        if rest.empty:
            return f"{best['model']} has {metric} {best[metric]:.4f}."
        level = rest["model"][~(rest["p_users"] < LEVEL)]
        if level.empty:
            return f"{text} Its lead over every other model is beyond chance."
        return f"{text} Its lead over {', '.join(level)} could be chance."

    def page(self) -> Page:
        return comparison_page(
            [self.summary],
            {metric: sign_of(metric) for metric in self.metrics},
            table=self.table,
            tests=self.tests,
            by_activity=self.by_activity,
            by_domain=self.by_domain,
            calibration=self.calibration,
            losses=self.losses,
        )

    def __repr__(self) -> str:
        shown = self.table[["model"]].copy()
        for metric in self.metrics:
            shown[metric] = format_reach(self.table[metric], self.table[f"{metric}_high"])
        shown["p"] = self.table["p_users"].map(format_p)
        shown["fit_seconds"] = self.table["fit_seconds"].map("{:.3g}".format)
        return f"{self.summary}\n\n{shown.to_string(index=False)}"


@dataclass(frozen=True)
class _Plan:
    models: dict[str, Any]
    splits: list[Split]
    scoring: Scoring
    trials: int
    validation: str
    seed: int


def compare(
    models: Any,
    ratings: Any,
    *,
    test: Any = None,
    split: Way = "kfold",
    folds: int = 5,
    repeats: int = 1,
    domain: str | None = None,
    metrics: str | Sequence[str] = ("rmse", "mae"),
    k: int = 10,
    by: Literal["relevance", "rating"] = "relevance",
    trials: int = 0,
    seed: int = 0,
    jobs: int | None = None,
    client: Any = None,
) -> Comparison:
    """Fit copies of each model on the same splits, and say which differences are beyond chance.

    ``models`` is a list, or a dict by name, of xdcf models or of any objects with ``fit`` and
    ``predict`` over DataFrames. ``split`` names a function of ``xdcf.split``, or is a function of
    (ratings, seed); ``test`` gives the test set instead. Each repeat splits and fits with new
    seeds. ``domain`` scores that domain alone. ``trials`` gives each xdcf model the same tuning
    budget inside each training set. ``jobs`` fits run at once, or a Dask ``client`` runs them.
    """
    Rule(int, low=1, high=1000).check("repeats", repeats)
    Rule(int, high=100_000).check("trials", trials)
    Rule(int, high=2**31).check("seed", seed)
    contenders, ratings = named(models), read(ratings)
    scoring = Scoring.of(contenders.values(), ratings, metrics, k, domain, by)
    if test is None:
        made = [splits_by(split, ratings, folds, domain, seed + each) for each in range(repeats)]
    else:
        made = [[joined(ratings, test, domain)]] * repeats
    labels = [(repeat, fold) for repeat, each in enumerate(made) for fold in range(len(each))]
    splits = [each for repeat in made for each in repeat]
    validation = split if isinstance(split, str) and split != "kfold" else "random"
    plan = _Plan(contenders, splits, scoring, trials, validation, seed)

    tasks = [(name, run) for name in contenders for run in range(len(splits))]
    rows = len(ratings) * len(tasks) * (trials + 1)
    arms: dict[str, list[Outcome]] = {name: [] for name in contenders}
    notes = []
    with pool(_run, plan, fits=len(tasks), rows=rows, jobs=jobs, client=client) as runner:
        done = progress(runner(tasks), "Comparing", len(tasks))
        for (outcome, chosen), (name, run) in zip(done, tasks, strict=True):
            arms[name].append(outcome)
            notes.append({"repeat": labels[run][0], "fold": labels[run][1], **chosen})
    domains = ratings.domains if ratings.index.has_domains else ()
    found = comparison_of(arms, domains, seed)
    return replace(found, runs=found.runs.join(pd.DataFrame(notes)))


def _run(plan: _Plan, task: tuple[str, int], threads: int) -> tuple[Outcome, dict[str, str]]:
    name, run = task
    model, split, chosen = plan.models[name], plan.splits[run], {}
    if plan.trials and isinstance(model, Model):
        seed, model = plan.seed + run, blind_to(model, split.test)
        (inner,) = splits_by(plan.validation, split.train, 0, plan.scoring.domain, seed)
        model.set_params(**best_settings(model, inner, plan.scoring, plan.trials, seed, threads))
        chosen["tuned"] = repr(model)
    return trial(model, split, plan.scoring, run, threads), chosen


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
        found = evidence.resampled(seed)
        return [
            (name, label, metric, *found.interval(arm)[:3], found.users)
            for arm, name in enumerate(names)
        ]

    for metric in metrics:
        evidence = Evidence.of(list(arms.values()), metric)
        if not len(evidence):
            raise DataError(f"No test rating is a like, so there is no {metric}.")
        overall = [row[3:6] for row in rows_of(evidence, metric, "")]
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
    found = evidence.resampled(seed)
    by_run = evidence.by("run").to_numpy()
    paired = by_run if len(by_run) > 1 else evidence.by("user").to_numpy()
    rows = []
    for better, worse in combinations(
        np.argsort(-sign_of(metric) * found.values, kind="stable"), 2
    ):
        *difference, p_users, _ = found.difference(worse, better, by_run)
        p_t = mean_interval(paired[:, worse] - paired[:, better]).p
        rows.append((names[worse], names[better], metric, *difference, p_t, p_users))
    columns = ["model", "against", "metric", "difference", "low", "high", "p_t", "p_users"]
    tests = pd.DataFrame(rows, columns=columns)
    return tests.assign(
        p_t=holm(tests["p_t"].to_numpy()), p_users=holm(tests["p_users"].to_numpy())
    )
