"""Zhang, Zhang, Li, Shen and Tian (2016): transfer learning with a psychometric model."""

from itertools import product
from typing import Any, Final

import pandas as pd

from xdcf.data.ratings import Ratings
from xdcf.evaluation.comparison import Comparison, comparison_of
from xdcf.evaluation.trial import Outcome
from xdcf.evaluation.uncertainty import LEVEL
from xdcf.experiments import plots, tlmpm_data
from xdcf.experiments.study import Study
from xdcf.experiments.tlmpm_fits import FOLDS, SOURCE, Cut, Fit, Protocol

_TARGETS: Final = {"MovieLens": "ml", "Book-Crossing": "bx"}
_BESIDE: Final = ["TLMPM", "TLMPM (own histogram)", "Biases", "BayesCF"]
_TABLE_1: Final = ["CFOPM_1", "CFOPM_2", "CFMPM_L", "CFMPM", *_BESIDE, "CFMPM (xdcf's default)"]
_GIVEN_N: Final = ["PCC", "CBS", "CBT", "CBT (random codebook)", *_BESIDE]
_QUICK_ROWS: Final = 50_000


def run(study: Study) -> None:
    data = {
        SOURCE: tlmpm_data.eachmovie(study),
        "MovieLens": tlmpm_data.movielens(study),
        "Book-Crossing": tlmpm_data.book_crossing(study),
    }
    for name in _TARGETS:
        subsets = tlmpm_data.subsets(data[name], at_random=name == "MovieLens")
        data[f"{name} subset"], data[f"{name} tuning users"] = subsets
    _describe(study, data)
    if study.quick:
        study.note(
            f"This is a quick run: no tuning, one fold of about {_QUICK_ROWS:,} ratings, and one "
            "Given-N run with 200 training users. It shows that everything works, and no more."
        )
        for name in _TARGETS:
            every = -(-len(data[name]) // _QUICK_ROWS)
            data[name] = data[name].take(data[name].user % every == 0)

    protocol = Protocol(data, trials=1 if study.quick else 12)
    learned = {
        name: protocol.model("CFMPM").fit(data[name]).thresholds for name in [SOURCE, *_TARGETS]
    }
    title = "The thresholds F that CFMPM learns on each data set, untuned"
    study.table("thresholds", title, pd.DataFrame(learned).rename(index=int).reset_index())

    curves = [_table_1(study, protocol, name) for name in _TARGETS]
    dimensions = pd.concat(curves, ignore_index=True)
    shown = dimensions.pivot(index=["data", "model"], columns="dimensions", values="mae")
    study.table("dimensions", "MAE by the number of dimensions", dimensions, shown.round(4))
    study.plot(
        "dimensions", plots.lines(dimensions, "dimensions", "mae", "model", "data", log_x=True)
    )

    cells = pd.concat([_given_n(study, protocol, name) for name in _TARGETS], ignore_index=True)
    study.plot("given-n", plots.lines(cells, "given", "mae", "model", "training"))


def _describe(study: Study, data: dict[str, Ratings]) -> None:
    sizes = pd.DataFrame(
        [(name, len(r.index.users), len(r.index.items), len(r)) for name, r in data.items()],
        columns=["data", "users", "items", "ratings"],
    )
    study.table(
        "data",
        "The data",
        sizes.assign(percent_rated=100 * sizes["ratings"] / sizes["users"] / sizes["items"]),
    )
    shares = pd.DataFrame(
        [
            (name, level, (data[name].rating == level).mean())
            for name, level in product([SOURCE, *_TARGETS], range(1, 6))
        ],
        columns=["data", "level", "share"],
    )
    shown = shares.pivot(index="data", columns="level", values="share").round(3)
    study.table("levels", "Figure 1: the share of each level", shares, shown)
    study.plot("levels", plots.bars(shares, "level", "share", "data"))


def _table_1(study: Study, protocol: Protocol, name: str) -> pd.DataFrame:
    """Five folds × five runs. Returns MAE by the number of dimensions, from one run a fold."""
    folds, runs = (1, 1) if study.quick else (FOLDS, 5)
    fits = [Fit(model, Cut(name, fold)) for model, fold in product(_TABLE_1, range(folds))]
    fits = [
        fit._replace(settings=best)
        for fit, best in zip(fits, protocol.tune(study, fits), strict=True)
    ]
    repeated = [fit._replace(run=each) for fit, each in product(fits, range(runs))]
    found = comparison_of(protocol.run(study, "table-1", repeated))
    title = f"Table 1, {name}: {folds} fold(s) × {runs} run(s)"
    study.comparison(f"table-1-{_TARGETS[name]}", title, found)

    rows = []
    for size in [1, 8] if study.quick else [1, 2, 4, 8, 16, 32]:
        resized = [
            fit._replace(settings={**(fit.settings or {}), "dimensions": size})
            for fit in fits
            if fit.model in ("CFMPM", "TLMPM")
        ]
        table = comparison_of(protocol.run(study, "table-1", resized)).table.sort_values("model")
        rows.append(_mae(table, data=name, dimensions=size))
    return pd.concat(rows)


def _given_n(study: Study, protocol: Protocol, name: str) -> pd.DataFrame:
    """Figures 2 to 7: each number of training users × Given 5, 10 and 15, ten runs."""
    sizes, runs = ([200], 1) if study.quick else ([100, 200, 300], 10)
    short = _TARGETS[name]
    aside = Cut(f"{name} tuning users", training_users=300, given=5)
    settings = dict(
        zip(_GIVEN_N, protocol.tune(study, [Fit(m, aside) for m in _GIVEN_N]), strict=True)
    )
    grid = list(product(sizes, [5, 10, 15]))
    fits = [
        Fit(model, Cut(f"{name} subset", 0, size, given), each, settings[model])
        for (size, given), each, model in product(grid, range(runs), _GIVEN_N)
    ]
    arms = protocol.run(study, "given-n", fits)

    cells, gaps = [], []
    for place, (size, given) in enumerate(grid):
        found = comparison_of({model: arm[place * runs :][:runs] for model, arm in arms.items()})
        table = found.table.set_index("model").loc[_GIVEN_N].reset_index()
        cells.append(_mae(table, training=f"{short.upper()}_{size}", given=given))
        gaps.append(_behind_tlmpm(found))
    table = pd.concat(cells, ignore_index=True)
    shown = table.pivot(index="model", columns=["training", "given"], values="mae").loc[_GIVEN_N]
    title = f"Figures 2 to 7, {name}: MAE over {runs} run(s)"
    study.table(f"given-n-{short}", title, table, shown.round(3).to_string())

    overall = comparison_of(
        {model: [_pooled(arm[each::runs]) for each in range(runs)] for model, arm in arms.items()}
    )
    study.comparison(f"given-n-{short}-overall", f"{name}: all these settings together", overall)
    clear = pd.concat(gaps).query("p_users < @level", local_dict={"level": LEVEL})
    tally = _behind_tlmpm(overall)
    for column, rows in [
        ("worse_in", clear["difference"] > 0),
        ("better_in", clear["difference"] < 0),
    ]:
        tally[column] = [(clear["model"][rows] == model).sum() for model in tally["model"]]
    title = (
        f"{name}: each model's MAE less TLMPM's, and in how many of {len(grid)} settings it differs"
    )
    study.table(f"given-n-{short}-against-tlmpm", title, tally)
    return table


def _pooled(outcomes: list[Outcome]) -> Outcome:
    sums = {name: pd.concat([each.sums[name] for each in outcomes]) for name in outcomes[0].sums}
    return Outcome(sums, sum(each.fit_seconds for each in outcomes) / len(outcomes))


def _mae(table: pd.DataFrame, **labels: Any) -> pd.DataFrame:
    return table.assign(**labels)[[*labels, "model", "mae", "mae_low", "mae_high"]]


def _behind_tlmpm(found: Comparison) -> pd.DataFrame:
    tests = found.tests[found.tests["metric"] == "mae"]
    ahead = tests[tests["model"] == "TLMPM"]
    turned = ahead.assign(
        model=ahead["against"],
        difference=-ahead["difference"],
        low=-ahead["high"],
        high=-ahead["low"],
    )
    both = pd.concat([tests[tests["against"] == "TLMPM"], turned], ignore_index=True)
    return both[["model", "difference", "low", "high", "p_users"]].sort_values("difference")
