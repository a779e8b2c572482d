"""Searching a model's settings with Optuna, on validation rows."""

import math
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Final

import pandas as pd

from xdcf.constraints import Constraint
from xdcf.data.reading.api import read_ratings_or_events
from xdcf.errors import DataError, SettingError
from xdcf.evaluation import splitting
from xdcf.evaluation.harness import Harness
from xdcf.evaluation.models_compared import Compared, OwnModel, checked, name_of
from xdcf.evaluation.pool import Runner, pool
from xdcf.evaluation.scoring import Scoring, sign_of
from xdcf.evaluation.splitting import Splitter, are_dated_events, holds_ratings, splits_by
from xdcf.messages import ByInterface, counted
from xdcf.runtime import progress

# Trials are proposed this many at a time whatever runs them, so that one seed gives one search.
_BATCH: Final = 4


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """The best settings found, the model fitted with them on all the rows, and every trial."""

    model: Any
    best_params: dict[str, Any]
    best_score: float
    metric: str
    table: pd.DataFrame  # trial, the metric and the settings, best first; trial 0 is the start

    @property
    def summary(self) -> str:
        trials = counted(len(self.table), "trial")
        best = f"Best of {trials}: validation {self.metric} {self.best_score:.4f}"
        if not self.best_params:
            return f"{best}. The model has nothing to tune."
        start = self.table.set_index("trial")[self.metric][0]
        shown = (f"{x:.4g}" if isinstance(x, float) else repr(x) for x in self.best_params.values())
        settings = ", ".join(map("{}={}".format, self.best_params, shown))
        return f"{best}, against {start:.4f} at the start, with {settings}."

    def __repr__(self) -> str:
        return self.summary


def tune(
    model: Any,
    ratings: Any,
    *,
    trials: int = 30,
    metric: str | None = None,
    space: Mapping[str, Any] | None = None,
    split: Splitter | None = None,
    domain: str | None = None,
    k: int = 10,
    exclude_seen: bool = True,
    negatives: int | None = None,
    interactions: Any = None,
    item_features: Any = None,
    user_features: Any = None,
    seed: int = 0,
    batch: int = _BATCH,
    jobs: int | None = None,
    client: Any = None,
) -> Tuning:
    """Search a model's settings, and fit the best on all the rows.

    The first trial is the model as given, so the search never ends worse than it began.

    Args:
        model: One of xdcf's, or your own as in ``compare``, whose settings are its attributes.
        ratings: Training ratings or events. Keep the test set apart.
        trials: How many settings to try.
        metric: By default RMSE on ratings that the model predicts, and else NDCG.
        space: Maps settings to ``(low, high)`` or to a list. By default the model's own ranges,
            for each setting that is still at its default.
        split: How validation rows are held out, as in ``compare``. By default ``"at_time"`` for
            dated events, and otherwise ``"random"``.
        domain: Validate in this domain alone.
        k: The length of a list.
        seed: Fixes the split and the search.
        batch: How many trials are proposed at a time, and so may run side by side.
        exclude_seen, negatives, interactions, item_features, user_features: As in ``compare``.
        jobs, client: As in ``compare``.
    """
    Constraint(int, low=1, high=100_000).check("trials", trials)
    Constraint(int, low=1, high=1000).check("batch", batch)
    Constraint(int, high=2**32 - 1).check("seed", seed)
    model, data = checked(model), read_ratings_or_events(ratings)
    if not (ranges := _ranges(model, space)):
        if isinstance(model, OwnModel) or any(x.search for x in model.constraints().values()):
            advice = "Name some with space=.", "Only those at their defaults are searched."
            problem = f"{name_of(model)} has no setting left to search. "
            raise SettingError(problem, ByInterface(*advice))
        trials = 1  # the model tunes itself
    if metric is None:
        metric = "rmse" if holds_ratings(data, domain) and model.abilities.predicts else "ndcg"
    placement = None if len(data.index.users) else "cart"  # all that guests' orders can test
    options = {"exclude_seen": exclude_seen, "negatives": negatives, "placement": placement}
    scoring = Scoring.of([model], data, [metric], [k], domain=domain, **options)
    if split is None:
        split = "at_time" if scoring.of_lists and are_dated_events(data, domain) else "random"
    side = splitting.read_side(data.index, interactions, item_features, user_features)
    work = partial(_score, model, Harness(splits_by(split, data, scoring, seed)[0], scoring, side))
    rows = len(data) * trials
    with pool(work, fits=min(batch, trials), rows=rows, jobs=jobs, client=client) as runner:
        tried = _search(model, ranges, runner, trials, batch, metric, seed)
    _, best, score = tried[0]
    table = pd.DataFrame([{"trial": at, metric: value, **each} for at, each, value in tried])
    fitted = model.clone().set_params(**best).fit(data, **splitting.cut_side(side, data.cut))
    return Tuning(fitted, best, score, metric, table)


def best_settings(
    model: Compared, validation: Harness, trials: int, seed: int, threads: int, space: Any = None
) -> dict[str, Any]:
    """The settings that score best by the first metric, searched in this process."""
    ranges, metric = _ranges(model, space), validation.scoring.metrics[0]
    if not ranges:
        return {}
    validation = replace(validation, scoring=replace(validation.scoring, metrics=(metric,)))
    runner = partial(map, partial(_score, model, validation, threads=threads))
    return _search(model, ranges, runner, trials, _BATCH, metric, seed)[0][1]


def _ranges(model: Compared, space: Mapping[str, Any] | None) -> dict[str, Any]:
    """Optuna's distribution for each setting to be searched."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    given = model.get_params()
    constraints = {} if isinstance(model, OwnModel) else model.constraints()
    if space is None:
        space = {
            name: each.search
            for name, each in constraints.items()
            if each.search is not None and given[name] == getattr(type(model), name)
        }
    ranges: dict[str, Any] = {}
    for name, values in space.items():
        if name not in given:
            raise SettingError(f"{name!r} cannot be searched. These can: {', '.join(given)}.")
        is_list = isinstance(values, list) and len(values) > 0
        if not (is_list or (isinstance(values, tuple) and len(values) == 2 and None not in values)):
            raise SettingError(f"space[{name!r}] must be (low, high) or a list, not {values!r}.")
        if constraint := constraints.get(name):
            for value in values:
                constraint.check(name, value)
        numbers = all(isinstance(x, Real) and not isinstance(x, bool) for x in values)
        if is_list or not numbers or (constraint and constraint.choices):
            with warnings.catch_warnings(action="ignore"):  # of values that it could not store
                ranges[name] = CategoricalDistribution(values)
        else:
            integers = all(isinstance(x, Integral) for x in values)
            whole = constraint.kind is int if constraint else integers
            kind: Any = IntDistribution if whole else FloatDistribution
            ranges[name] = kind(min(values), max(values), log=min(values) > 0)
    return ranges


def _search(
    model: Compared, ranges: Any, runner: Runner, trials: int, batch: int, metric: str, seed: int
) -> list[tuple[int, dict[str, Any], float]]:
    """Each trial's number, settings and score, best first. Trial 0 is the model as it is."""
    import optuna

    def merit(score: float) -> float:
        return -math.inf if math.isnan(score) else sign_of(metric) * score

    settings, scores = [{name: model.get_params()[name] for name in ranges}], list[float]()
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(trials // 3, 10))
    with ExitStack() as afterwards:
        afterwards.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(sampler=sampler, direction="maximize")
        for first in progress(range(0, trials, batch), "Tuning"):
            numbers = range(first, min(first + batch, trials))
            asked = {number: study.ask(ranges) for number in numbers if number > 0}
            settings += [each.params for each in asked.values()]
            scores += runner([(number, settings[number]) for number in numbers])
            for number, each in asked.items():
                study.tell(each, merit(scores[number]))
    return sorted(zip(range(trials), settings, scores, strict=True), key=lambda x: -merit(x[2]))


def _score(model: Compared, validation: Harness, task: tuple[int, Any], threads: int) -> float:
    number, settings = task
    try:
        outcome = validation.run(model.clone().set_params(**settings), 0, threads)
    except SettingError:
        if number == 0:
            raise
        return math.nan  # a setting in range may still make a fit diverge
    (score,) = outcome.values().values()
    if number == 0 and math.isnan(score):
        cause = "No validation row is a like or an event new to its user"
        raise DataError(f"{cause}: no list to score.")
    return score
