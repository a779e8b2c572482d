"""Searching a model's settings with Optuna, on validation rows."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Final

import pandas as pd

from xdcf.data.reading.api import read
from xdcf.data.split import Split
from xdcf.errors import DataError, SettingError
from xdcf.evaluation.contenders import prepared
from xdcf.evaluation.pool import pool
from xdcf.evaluation.splitting import Way, splits_by
from xdcf.evaluation.trial import Scoring, sign_of, trial
from xdcf.models.base import Model
from xdcf.models.settings import Rule
from xdcf.runtime import progress

# Trials are proposed this many at a time whatever runs them, so that one seed gives one search.
_BATCH: Final = 4


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """The best settings found, the model fitted with them on all the ratings, and every trial."""

    model: Any
    best_params: dict[str, Any]
    best_score: float
    metric: str
    table: pd.DataFrame  # trial, the metric and the settings, best first; trial 0 is the start

    @property
    def summary(self) -> str:
        start = self.table.set_index("trial")[self.metric][0]
        settings = ", ".join(
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}"
            for name, value in self.best_params.items()
        )
        return (
            f"Best of {len(self.table)} trials: validation {self.metric} {self.best_score:.4f}, "
            f"against {start:.4f} at the start, with {settings}."
        )

    def __repr__(self) -> str:
        return self.summary


def tune(
    model: Any,
    ratings: Any,
    *,
    trials: int = 30,
    metric: str = "rmse",
    space: Mapping[str, Any] | None = None,
    split: Way = "random",
    domain: str | None = None,
    k: int = 10,
    seed: int = 0,
    batch: int = _BATCH,
    jobs: int | None = None,
    client: Any = None,
) -> Tuning:
    """Search the settings of an xdcf model. Pass training ratings, and keep the test set apart.

    ``split`` holds validation rows out of ``ratings``. The first trial is the model as given, so
    the search never ends worse than it began. Settings changed from their defaults stay fixed,
    unless ``space`` names them. ``space`` maps settings to ``(low, high)`` or to a list, and
    replaces the model's own ranges. ``batch`` trials run side by side.
    """
    Rule(int, low=1, high=100_000).check("trials", trials)
    Rule(int, low=1, high=1000).check("batch", batch)
    Rule(int, high=2**32 - 1).check("seed", seed)
    if not isinstance(model, Model):
        raise SettingError(f"tune takes an xdcf model, such as xdcf.MF(); not {model!r}.")
    model, ratings = prepared(model), read(ratings)
    ranges = search_space(model, space)
    if not ranges:
        raise SettingError(f"{model!r} has no setting left to search. Name some with space=.")
    scoring = Scoring.of([model], ratings, [metric], k, domain)
    shared = model, splits_by(split, ratings, 5, domain, seed)[0], scoring
    rows = len(ratings) * trials
    with pool(_score, shared, fits=min(batch, trials), rows=rows, jobs=jobs, client=client) as run:
        tried = _search(model, ranges, run, trials, batch, sign_of(metric), seed)
    ranked = sorted(enumerate(tried), key=lambda each: _badness(each[1][1], metric))
    best, score = ranked[0][1]
    table = pd.DataFrame([{"trial": at, metric: value, **each} for at, (each, value) in ranked])
    return Tuning(model.clone().set_params(**best).fit(ratings), best, score, metric, table)


def best_settings(
    model: Model[Any],
    split: Split,
    scoring: Scoring,
    trials: int,
    seed: int,
    threads: int,
    space: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The settings that score best on ``split``, by the first metric, searched in this process."""
    ranges, metric = search_space(model, space), scoring.metrics[0]
    if not ranges:
        return {}
    shared = model, split, replace(scoring, metrics=(metric,))

    def run(batch: Sequence[Any]) -> list[float]:
        return [_score(shared, each, threads) for each in batch]

    tried = _search(model, ranges, run, trials, _BATCH, sign_of(metric), seed)
    return min(tried, key=lambda each: _badness(each[1], metric))[0]


def search_space(model: Model[Any], space: Mapping[str, Any] | None) -> dict[str, Any]:
    """Optuna's distribution for each setting to be searched."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    rules, given, defaults = model.rules(), model.get_params(), type(model)().get_params()
    if space is None:
        space = {
            name: rule.search
            for name, rule in rules.items()
            if rule.search is not None and given[name] == defaults[name]
        }
    ranges: dict[str, Any] = {}
    for name, values in space.items():
        if name not in rules:
            raise SettingError(f"{name!r} cannot be searched. These can: {', '.join(rules)}.")
        listed = isinstance(values, list) and len(values) > 0
        if not (listed or (isinstance(values, tuple) and len(values) == 2 and None not in values)):
            raise SettingError(f"space[{name!r}] must be (low, high) or a list, not {values!r}.")
        for value in values:
            rules[name].check(name, value)
        if listed or rules[name].choices or rules[name].kind is bool:
            ranges[name] = CategoricalDistribution(values)
        else:
            kind: Any = IntDistribution if rules[name].kind is int else FloatDistribution
            ranges[name] = kind(min(values), max(values), log=min(values) > 0)
    return ranges


def _search(
    model: Model[Any],
    ranges: dict[str, Any],
    run: Callable[[Sequence[Any]], Iterable[float]],
    trials: int,
    batch: int,
    sign: int,
    seed: int,
) -> list[tuple[dict[str, Any], float]]:
    import optuna

    tried: list[tuple[dict[str, Any], float]] = []
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(trials // 3, 10))
    with _quiet(optuna):
        study = optuna.create_study(sampler=sampler, direction="maximize")
        for first in progress(range(0, trials, batch), "Tuning"):
            asked = [study.ask(ranges) for _ in range(max(first, 1), min(first + batch, trials))]
            settings = [each.params for each in asked]
            if first == 0:
                settings.insert(0, {name: getattr(model, name) for name in ranges})
            scores = list(run([(first + at, each) for at, each in enumerate(settings)]))
            tried += zip(settings, scores, strict=True)
            for each, score in zip(reversed(asked), reversed(scores), strict=False):
                study.tell(each, -math.inf if math.isnan(score) else sign * score)
    return tried


def _score(shared: tuple[Model[Any], Split, Scoring], task: Any, threads: int) -> float:
    (model, split, scoring), (number, settings) = shared, task
    try:
        outcome = trial(model.clone().set_params(**settings), split, scoring, 0, threads)
    except SettingError:
        if number == 0:
            raise
        return math.nan  # a setting in range may still make a fit diverge
    score = outcome.value(scoring.metrics[0])
    if number == 0 and math.isnan(score):
        raise DataError("No validation rating is a like, so lists cannot be scored.")
    return score


def _badness(score: float, metric: str) -> float:
    return math.inf if math.isnan(score) else -sign_of(metric) * score


@contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
