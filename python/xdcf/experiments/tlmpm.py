"""Zhang, Zhang, Li, Shen and Tian (2016): transfer learning with a psychometric model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any, Final

import numpy as np
import pandas as pd

from xdcf import models, split
from xdcf.arrays import Array, Mask
from xdcf.data.events import Ratings
from xdcf.data.reading.api import read
from xdcf.data.scale import Scale
from xdcf.errors import DataError
from xdcf.evaluation.comparison import Comparison, comparison_of
from xdcf.evaluation.harness import Harness, Outcome
from xdcf.evaluation.scoring import Scoring
from xdcf.evaluation.tuning import best_settings
from xdcf.evaluation.uncertainty import LEVEL
from xdcf.experiments.study import Run, Study, bar_chart, line_chart
from xdcf.models.training import Training

_SOURCE: Final = "EachMovie"
_TARGETS: Final = {"MovieLens": "ml", "Book-Crossing": "bx"}
_BESIDE: Final = ["TLMPM", "TLMPM (own histogram)", "Biases", "BayesCF"]
_TABLE_1: Final = ["CFOPM_1", "CFOPM_2", "CFMPM_L", "CFMPM", *_BESIDE, "CFMPM (xdcf's default)"]
_GIVEN_N: Final = ["PCC", "CBS", "CBT", "CBT (random codebook)", *_BESIDE]
_QUICK_ROWS: Final = 50_000
_FOLDS: Final = 5
_UNTUNED: Final = ("BayesCF", "Biases", "CFMPM (xdcf's default)")  # these choose their own settings
# The paper keeps L under 30. Its grids for the rates and the penalty are not in our copy.
_PUBLISHED_SPACE: Final = {
    "dimensions": (4, 29),
    "learning_rate": (0.1, 3),
    "weight_rate": (0.1, 5),
    "regularization": (0.3, 100),
}
SUBSET_USERS: Final = 500
_STARS: Final = Scale(1, 5)
_TESTED_SHARE: Final = 0.4  # 200 of 500


@dataclass(kw_only=True, eq=False, repr=False)
class OwnHistogram(models.CFMPM):
    """The control for TLMPM: F_k = log(n_{k−1} / n_k) on the target's training rows, held still."""

    def _fit(self, train: Training) -> Any:
        counts = np.bincount(train.levels(), minlength=train.index.level_counts.max()) + 0.5
        thresholds = (0, *-np.diff(np.log(counts)))
        frozen = models.CFMPM(**self.get_params()).set_params(freeze_thresholds=thresholds)
        return frozen._fit(train)


def run(study: Study) -> None:
    readers = {_SOURCE: eachmovie, "MovieLens": movielens, "Book-Crossing": book_crossing}
    data = {name: reader(study) for name, reader in readers.items()}
    for name in _TARGETS:
        parts = subsets(data[name], at_random=name == "MovieLens")
        data[f"{name} subset"], data[f"{name} tuning users"] = parts
    _describe(study, data)
    if study.quick:
        study.note(
            f"This is a quick run: no tuning, one fold of about {_QUICK_ROWS:,} ratings, and one "
            "Given-N run with 200 training users. It shows that everything works, and no more."
        )
        for name in _TARGETS:
            every = math.ceil(len(data[name]) / _QUICK_ROWS)
            data[name] = data[name].take(data[name].user % every == 0)

    learned = {x: models.CFMPM.as_published().fit(data[x]).thresholds for x in [_SOURCE, *_TARGETS]}
    title = "The thresholds F that CFMPM learns on each data set, untuned"
    study.table("thresholds", title, pd.DataFrame(learned).rename(index=int).reset_index())

    sizes = pd.concat([_table_1(study, data, name) for name in _TARGETS], ignore_index=True)
    shown = sizes.pivot(index=["data", "model"], columns="dimensions", values="mae")
    study.table("dimensions", "MAE by the number of dimensions", sizes, shown.round(4))
    study.plot("dimensions", line_chart(sizes, "dimensions", "mae", "model", "data", log_x=True))

    cells = pd.concat([_given_n(study, data, name) for name in _TARGETS], ignore_index=True)
    study.plot("given-n", line_chart(cells, "given", "mae", "model", "training"))


def _describe(study: Study, data: dict[str, Ratings]) -> None:
    rows = [(name, len(r.index.users), len(r.index.items), len(r)) for name, r in data.items()]
    sizes = pd.DataFrame(rows, columns=["data", "users", "items", "ratings"])
    sizes["percent_rated"] = 100 * sizes["ratings"] / sizes["users"] / sizes["items"]
    study.table("data", "The data", sizes)
    cells = product([_SOURCE, *_TARGETS], range(1, 6))
    means = [(name, level, (data[name].rating == level).mean()) for name, level in cells]
    shares = pd.DataFrame(means, columns=["data", "level", "share"])
    wide = shares.pivot(index="data", columns="level", values="share")
    study.table("levels", "Figure 1: the share of each level", shares, wide.round(3))
    study.plot("levels", bar_chart(wide.T, "share"))


def _table_1(study: Study, data: dict[str, Ratings], name: str) -> pd.DataFrame:
    """Five folds × five runs. Returns MAE by the number of dimensions, from one run a fold."""
    folds, repeats = (1, 1) if study.quick else (_FOLDS, 5)
    tuned = _tuned(study, data, _TABLE_1, [(name, fold) for fold in range(folds)])
    runs = [each._replace(seed=seed) for each, seed in product(tuned, range(repeats))]
    arms = study.resume("table-1", partial(_measure, data), runs)
    title = f"Table 1, {name}: {folds} fold(s) × {repeats} run(s)"
    study.compare(f"table-1-{_TARGETS[name]}", title, arms)

    rows, kept = [], [each for each in tuned if each.name in ("CFMPM", "TLMPM")]
    for size in [1, 8] if study.quick else [1, 2, 4, 8, 16, 32]:
        runs = [each.with_settings(dimensions=size) for each in kept]
        table = comparison_of(study.resume("table-1", partial(_measure, data), runs)).table
        rows.append(_mae(table.sort_values("model"), data=name, dimensions=size))
    return pd.concat(rows)


def _given_n(study: Study, data: dict[str, Ratings], name: str) -> pd.DataFrame:
    """Figures 2 to 7: each number of training users × Given 5, 10 and 15, ten runs."""
    sizes, repeats = ([200], 1) if study.quick else ([100, 200, 300], 10)
    short, grid = _TARGETS[name], list(product(sizes, [5, 10, 15]))
    tuned = _tuned(study, data, _GIVEN_N, [(f"{name} tuning users", 300, 5)])
    runs = [
        each._replace(split=(f"{name} subset", *cell), seed=seed)
        for cell, seed, each in product(grid, range(repeats), tuned)
    ]
    arms, cells, gaps = study.resume("given-n", partial(_measure, data), runs), [], []
    for at, (size, given) in enumerate(grid):
        found = comparison_of({model: arm[at * repeats :][:repeats] for model, arm in arms.items()})
        table = found.table.set_index("model").loc[_GIVEN_N].reset_index()
        cells.append(_mae(table, training=f"{short.upper()}_{size}", given=given))
        gaps.append(_behind_tlmpm(found))
    table = pd.concat(cells, ignore_index=True)
    shown = table.pivot(index="model", columns=["training", "given"], values="mae").loc[_GIVEN_N]
    title = f"Figures 2 to 7, {name}: MAE over {repeats} run(s)"
    study.table(f"given-n-{short}", title, table, shown.round(3).to_string())

    pooled = {x: [_pooled(arms[x][seed::repeats]) for seed in range(repeats)] for x in arms}
    title = f"{name}: all these settings together"
    tally = _behind_tlmpm(study.compare(f"given-n-{short}-overall", title, pooled))
    every = pd.concat(gaps)
    clear = every["difference"].where(every["p_users"] < LEVEL)
    for column, differs in [("worse_in", clear > 0), ("better_in", clear < 0)]:
        tally[column] = [(every["model"][differs] == model).sum() for model in tally["model"]]
    title = f"each model's MAE less TLMPM's, and in how many of {len(grid)} settings it differs"
    study.table(f"given-n-{short}-against-tlmpm", f"{name}: {title}", tally)
    return table


def _tuned(study: Study, data: dict[str, Ratings], names: list[str], splits: Any) -> list[Run]:
    """A run of each of these models on each split, with its best settings."""
    special = {
        "CFMPM_L": models.CFMPM.as_published(freeze_thresholds="zero"),
        "CFMPM": models.CFMPM.as_published(),
        "CFMPM (xdcf's default)": models.CFMPM(),
        "TLMPM": models.TLMPM.as_published(source=data[_SOURCE]),
        "TLMPM (own histogram)": OwnHistogram.as_published(),
        "CBT": models.CBT(source=data[_SOURCE]),
        "CBT (random codebook)": models.CBT(codebook="random"),
    }
    runs = [Run(x, special.get(x) or getattr(models, x)(), key) for x in names for key in splits]
    arms = study.resume("tuning", partial(_tune, data, 1 if study.quick else 12), runs)
    outcomes = chain(*arms.values())
    return [each.with_settings(**best.details) for each, best in zip(runs, outcomes, strict=True)]


def _tune(data: dict[str, Ratings], trials: int, run: Run, threads: int) -> Outcome:
    """A fold is tuned on part of its training rows, and Given-N on users set aside for that."""
    if run.name in _UNTUNED:
        return Outcome(pd.DataFrame())
    whole, is_fold = _split(data, run), run.split[0] in _TARGETS
    validation = Harness(split.random(whole.train, 0.1) if is_fold else whole, Scoring(("mae",)))
    space = _PUBLISHED_SPACE if "algorithm" in run.model.get_params() else None
    best = best_settings(run.model, validation, trials, 0, threads, space)
    return Outcome(pd.DataFrame(), details=best)


def _measure(data: dict[str, Ratings], run: Run, threads: int) -> Outcome:
    return Harness(_split(data, run), Scoring(("mae", "rmse"))).run(run.model, run.seed, threads)


def _split(data: dict[str, Ratings], run: Run) -> split.Split:
    """Its key is the data's name, and then a fold, or else the training users and Given-N's N."""
    name, *numbers = run.split
    if name in _TARGETS:
        return split.kfold(data[name], _FOLDS)[numbers[0]]
    return given_split(data[name], numbers[0], numbers[1], run.seed)


def _pooled(outcomes: Sequence[Outcome]) -> Outcome:
    seconds = sum(each.fit_seconds for each in outcomes) / len(outcomes)
    return Outcome(pd.concat([each.sums for each in outcomes]), seconds)


def _mae(table: pd.DataFrame, **labels: Any) -> pd.DataFrame:
    return table.assign(**labels)[[*labels, "model", "mae", "mae_low", "mae_high"]]


def _behind_tlmpm(found: Comparison) -> pd.DataFrame:
    """Each other model's MAE less TLMPM's."""
    tests = found.tests[found.tests["metric"] == "mae"]
    swapped = {"model": "against", "against": "model", "low": "high", "high": "low"}
    reverse = tests.rename(columns=swapped)
    reverse[["difference", "low", "high"]] *= -1
    both = pd.concat([tests, reverse]).query("against == 'TLMPM'").reset_index(drop=True)
    return both[["model", "difference", "low", "high", "p_users"]].sort_values("difference")


def eachmovie(study: Study) -> Ratings:
    """The 500 users and 500 films with most ratings, without the zeros."""
    path = study.require("EachMovie", "eachmovie.parquet", "Vote.txt")
    if path.suffix == ".parquet":
        frame = _frame(path)
    else:  # the publisher's scores run from 0 to 1 in fifths
        frame = _frame(path, user=0, item=1, rating=2, timestamp=False, scale=(0, 1, 0.2))
        frame["rating"] = (5 * frame["rating"]).round()
    frame = frame[frame["rating"] > 0]
    # Its IDs are numbers, as are MovieLens's, yet they are other people and other films.
    ratings = read(frame.assign(user="eachmovie " + frame["user"]), scale=_STARS)
    ratings = ratings.take(_busiest(ratings.item, 500))
    return ratings.take(_busiest(ratings.user, 500))


def movielens(study: Study) -> Ratings:
    path = study.require("MovieLens 100K", "ml-100k.parquet", "u.data")
    return read(_frame(path), scale=_STARS)


def book_crossing(study: Study) -> Ratings:
    """The explicit ratings, with 1 and 2 as one star, and so on to 9 and 10 as five."""
    path = study.require("Book-Crossing", "book-crossing.parquet", "BX-Book-Ratings.csv")
    options = {} if path.suffix == ".parquet" else {"encoding": "latin-1", "missing": 0}
    frame = _frame(path, scale=(1, 10), **options)
    return read(frame.assign(rating=np.ceil(frame["rating"] / 2)), scale=_STARS)


def subsets(ratings: Ratings, at_random: bool) -> tuple[Ratings, Ratings]:
    """500 users on the 1,000 most rated items, and the next 500, who serve only for tuning.

    The users are drawn from those with over 40 ratings, or else are the busiest.
    """
    ratings = ratings.take(_busiest(ratings.item, 1000))
    counts = np.bincount(ratings.user)
    order = np.argsort(-counts, kind="stable")
    if at_random:
        np.random.default_rng(0).shuffle(order[: np.count_nonzero(counts > 40)])
    if len(order) < SUBSET_USERS + 50:
        raise DataError(f"The Given-N protocol needs 550 users, and these data have {len(order)}.")
    chosen, spare = np.split(order, [SUBSET_USERS, 2 * SUBSET_USERS])[:2]
    return ratings.take(np.isin(ratings.user, chosen)), ratings.take(np.isin(ratings.user, spare))


def given_split(ratings: Ratings, training_users: int, given: int, run: int) -> split.Split:
    """Users in a random order: the first train, and the last two fifths show ``given`` ratings."""
    count = len(ratings.index.users)
    position = np.random.default_rng([run, 4]).permutation(count)[ratings.user]
    tested = position >= count - round(_TESTED_SHARE * count)
    place, _ = split.shuffled_histories(ratings, np.arange(len(ratings)), run)
    in_train = np.where(tested, place < given, position < training_users)
    return split.Split(ratings, in_train, tested & ~in_train)


def _frame(path: Path, **options: Any) -> pd.DataFrame:
    scale = options.pop("scale", Scale(0, 5))
    ratings = replace(read(path, scale=scale, duplicates="last", **options), timestamp=None)
    return ratings.to_pandas().astype({"user": str, "item": str})


def _busiest(codes: Array, count: int) -> Mask:
    return np.isin(codes, np.argsort(-np.bincount(codes), kind="stable")[:count])
