"""Several models on the same splits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from xdcf.constraints import Constraint
from xdcf.data.events import Ratings
from xdcf.data.reading.api import read_ratings_or_events, read_table
from xdcf.errors import SettingError, warn
from xdcf.evaluation import splitting
from xdcf.evaluation.comparison import Comparison, comparison_of
from xdcf.evaluation.harness import BUYING_AGAIN, Harness, Outcome, hide_test_rows
from xdcf.evaluation.list_scoring import PROTOCOLS
from xdcf.evaluation.models_compared import Compared, OwnModel, name_of, named, with_baselines
from xdcf.evaluation.pool import pool
from xdcf.evaluation.scoring import Scoring
from xdcf.evaluation.splitting import Splitter, cut_side, holds_ratings, read_side, splits_by
from xdcf.evaluation.tuning import best_settings
from xdcf.messages import Message, Option, listed
from xdcf.models.classical.popular import Popular
from xdcf.ranking.query import Order
from xdcf.runtime import progress


def compare(
    models: Any,
    ratings: Any,
    *,
    placement: str | None = None,
    test: Any = None,
    split: Splitter | None = None,
    folds: int = 5,
    repeats: int = 1,
    domain: str | None = None,
    metrics: str | Sequence[str] | None = None,
    k: int | Sequence[int] = 10,
    by: Order = "relevance",
    exclude_seen: bool | None = None,
    negatives: int | None = None,
    baselines: bool | None = None,
    interactions: Any = None,
    item_features: Any = None,
    user_features: Any = None,
    trials: int = 0,
    seed: int = 0,
    jobs: int | None = None,
    client: Any = None,
) -> Comparison:
    """Fit copies of each model on the same splits, and say which differences are beyond chance.

    Args:
        models: A list, or a dict by name, of xdcf's models or of your own: any object with
            ``fit``, and ``predict`` or ``recommend``, over DataFrames.
        ratings: Ratings or events, or anything that ``read`` or ``read_events`` takes.
        placement: As in ``evaluate``. It also picks the default split and the baselines.
        test: A test set, in place of ``split``.
        split: The name of a function of ``xdcf.split``, or a function of (ratings, seed) that
            calls one. By default ``"at_time"`` for dated events, and otherwise ``"kfold"``.
        folds: For ``"kfold"``.
        repeats: Each repeat splits and fits with new seeds.
        domain: Test in this domain alone.
        metrics: Such as ``"rmse"``, ``"ndcg"`` or ``"recall@20"``; the first orders the table. By
            default RMSE and MAE on ratings that every model predicts, and else NDCG and recall.
        k: The length of a list, or several.
        by: How lists are ordered, as in ``recommend``.
        exclude_seen, negatives: As in ``evaluate``.
        baselines: Add recent best sellers and plain counting. By default they join a placement,
            and dated events unless ``split`` or ``test`` is given.
        interactions: As in ``fit``. Each fit loses those that its split's cut rules out.
        item_features, user_features: As in ``fit``.
        trials: Tune each xdcf model with this many trials, inside each training set.
        seed: Fixes the splits, the cases, the tuning and the intervals.
        jobs: How many fits run at once. By default one for each usable core.
        client: A Dask client, whose cluster then runs the fits.
    """
    Constraint(int, low=1, high=1000).check("repeats", repeats)
    Constraint(int, high=100_000).check("trials", trials)
    Constraint(int, high=2**31).check("seed", seed)
    Constraint(bool, optional=True).check("baselines", baselines)
    given, data = named(models), read_ratings_or_events(ratings)
    if metrics is None:
        rates = holds_ratings(data, domain) and all(m.abilities.predicts for m in given.values())
        metrics = ("rmse", "mae") if rates and not placement else ("ndcg", "recall")
    options: dict[str, Any] = {"by": by, "exclude_seen": exclude_seen, "negatives": negatives}
    options |= {"domain": domain, "placement": placement, "seed": seed}
    scoring, compared = Scoring.of(given.values(), data, metrics, k, **options), given
    on_future = not scoring.of_ratings and splitting.are_dated_events(data, domain)
    is_usual = placement or (on_future and split is None and test is None)
    if baselines or (baselines is None and is_usual):
        compared = with_baselines(given, data, placement)
        scoring = Scoring.of(compared.values(), data, metrics, k, **options)
    if split is None:
        split = splitting.usual_split(data, placement, on_future)

    if test is None:
        made = [splits_by(split, data, scoring, seed + at, folds) for at in range(repeats)]
    else:
        table = read_table(test, None if isinstance(data, Ratings) else "events", data.index)
        table = table if data.kinds else replace(table, kind=None)
        whole = splitting.ready_made(data, table, data.index.encode(table), scoring.roles)
        made = [[splitting.tested_in(whole, scoring)]] * repeats
    side = read_side(made[0][0].ratings.index, interactions, item_features, user_features)
    if test is not None and interactions is not None:
        side = cut_side(side, splitting.apparent_cut(made[0][0]))
    runs = [Harness(each, scoring, side, test is not None) for repeat in made for each in repeat]
    if warning := runs[0].rated[1]:
        warn(warning)
    notes, cut = _notes(runs[0]) if scoring.of_lists else (), made[0][0].cut
    if placement in ("next", "visit") and test is None and cut and cut.method == "random":
        raise SettingError(Option("placement", placement), " needs a split by time, or by user.")

    # Each training set is split again, in this way, to tune on.
    way = split if isinstance(split, str) and split != "kfold" else "random"
    tuned = [name for name, model in given.items() if trials and not isinstance(model, OwnModel)]

    def work(task: tuple[str, int], threads: int) -> Outcome:
        name, run = task
        if name not in tuned:
            return runs[run].run(compared[name], run, threads)
        model, outer = compared[name].clone(), runs[run]
        hide_test_rows(model, outer.split)
        inner = Harness(splits_by(way, outer.split.train, scoring, seed + run)[0], scoring, side)
        model.set_params(**best_settings(model, inner, trials, seed + run, threads))
        return replace(outer.run(model, run, threads), details={"tuned": repr(model)})

    tasks = [(name, run) for name in compared for run in range(len(runs))]
    rows = len(data) * len(tasks) * (trials + 1)
    with pool(work, fits=len(tasks), rows=rows, jobs=jobs, client=client) as runner:
        outcomes = dict(zip(tasks, progress(runner(tasks), "Comparing", len(tasks)), strict=True))
    arms = {name: [outcomes[name, run] for run in range(len(runs))] for name in compared}
    found = comparison_of(arms, data.domains if data.index.has_domains else (), seed)
    labels = [{"repeat": at, "fold": fold} for at, s in enumerate(made) for fold in range(len(s))]
    details = [labels[run] | each.details for (_, run), each in outcomes.items()]
    if scoring.of_lists:
        rankers = {name: _ranker_of(model, by) for name, model in compared.items()}
        found.table.insert(1, "ranker", found.table["model"].map(rankers))
        found = replace(found, notes=notes)
        if not found.table[scoring.of_lists[0]].count():
            warn("The list metrics are NaN. ", found.notes[-1])
    return replace(found, runs=found.runs.join(pd.DataFrame(details)))


def _ranker_of(model: Compared, by: str) -> str:
    """Whose ranking makes this model's lists."""
    if isinstance(model, OwnModel) or by == "rating":
        return name_of(model)
    return "Popular" if isinstance(model, Popular) else "Ranker"


def _notes(harness: Harness) -> tuple[str, ...]:
    """What a reader needs to know of how the lists were judged."""
    scoring, (kept, why_none), notes = harness.scoring, harness.relevant, []
    if moment := splitting.moment_of(harness.split):
        notes.append(f"Each model was fitted on the rows before {moment}, and tested on the rest.")
    if scoring.placement in PROTOCOLS:
        count = len(pd.unique(harness.cases.owner[harness.cases.wanted]))
        notes.append(f"Each of {count:,} lists should hold {PROTOCOLS[scoring.placement]}.")
    if scoring.targets:
        notes.append(f"Only events of the kind {listed(scoring.targets)} are relevant.")
    if scoring.negatives:
        notes.append(f"Each relevant item is ranked against {scoring.negatives:,} random others.")
    every = scoring.relevant(harness.split.ratings, harness.split.in_test).sum()
    if not every:
        notes.append(why_none)
    elif (seen := every - kept.sum()) and scoring.placement != "audience":
        which = f"{seen:,} of the {every:,} relevant test rows are not counted, since "
        repeats = Message(which, "the user had the item already.", BUYING_AGAIN)
        notes.append(repeats if scoring.exclude_seen else f"{which}they are training rows too.")
    return tuple(notes)
