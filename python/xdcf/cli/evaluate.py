"""The commands that measure: evaluate, transfer, compare and reproduce."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import xdcf
from xdcf.cli.file_options import TableOptions
from xdcf.cli.inputs import DataOptions, SideData
from xdcf.cli.model_options import TransferModelOptions, model_of
from xdcf.cli.options import (
    By,
    Domain,
    ExcludeSeen,
    Files,
    Force,
    Html,
    Jobs,
    K,
    Ks,
    Like,
    ModelFile,
    Negatives,
    Seed,
    Source,
    Unknown,
    given,
    with_groups,
)
from xdcf.cli.output import Output


@with_groups
def evaluate(
    model: ModelFile,
    test: Annotated[
        list[str],
        Argument(metavar="TEST", help="Ratings or events that the model was not fitted on."),
    ],
    output: Output,
    files: TableOptions,
    k: Ks = None,
    domain: Domain = None,
    exclude_seen: ExcludeSeen = True,
    negatives: Negatives = None,
    by: By = None,
    like: Like = None,
    unknown: Unknown = "warn",
) -> None:
    """Measure a saved model's errors and lists on test rows.

    \b
    Examples:
      xdcf evaluate shop.xdcf test.csv
      xdcf evaluate shop.xdcf next_week.csv -k 5 -k 20 --include-seen
    """
    output.check(model, test)
    metrics = xdcf.evaluate(
        xdcf.load(model),
        files.sources(test, main=True),
        domain=domain,
        exclude_seen=exclude_seen,
        negatives=negatives,
        **given(k=k, by=by, like=like, unknown=unknown),
    )
    files.require_all_applied()
    output.write([metrics.rename_axis("metric").reset_index(name="value")])


@with_groups
def transfer(
    files: Files,
    choice: TransferModelOptions,
    side: SideData,
    output: Output,
    data: DataOptions,
    target: Annotated[str | None, Option(help="The domain that should gain.")] = None,
    source: Source = None,
    html: Html = None,
    folds: Annotated[int | None, Option(help="Default: by the size of the data.")] = None,
    k: K = 10,
    exclude_seen: ExcludeSeen = True,
    jobs: Jobs = None,
) -> None:
    """Find out whether the other domains help the target, and what to do.

    \b
    Examples:
      xdcf transfer orders.csv --target music --html report.html
      xdcf transfer books.csv --source movies.csv
    """
    output.check(files, source, side.files, html=html)
    if choice == TransferModelOptions(seed=choice.seed):  # then the target's rows choose the model
        model, events = None, data.read(files)
    else:
        model, events = choice.with_data(files, data)
    with side.tables(data, source=data.read_source(source)) as tables:
        report = xdcf.transfer_report(
            events,
            target,
            model=model,
            k=k,
            exclude_seen=exclude_seen,
            folds=folds,
            seed=choice.seed,
            jobs=jobs,
            **tables,
        )
    words = f"Verdict: {report.verdict}.\n{report.summary}"
    output.show(report, report.table.assign(verdict=report.verdict), html, words)


@with_groups
def compare(
    files: Files,
    side: SideData,
    output: Output,
    data: DataOptions,
    models: Annotated[
        list[str] | None,
        Option("--model", "-m", metavar="NAME[:SETTING=VALUE,...]", help="A model; may repeat."),
    ] = None,
    metrics: Annotated[
        list[str] | None,
        Option("--metric", metavar="NAME", help="Such as rmse, mae, ndcg or mrr; may repeat."),
    ] = None,
    split: Annotated[
        str | None, Option(help="kfold, random, last, at_time, given, new_users or new_items.")
    ] = None,
    test: Annotated[
        list[str] | None, Option(metavar="FILE", help="Test on this, not on a split; may repeat.")
    ] = None,
    folds: Annotated[int, Option(help="For kfold.")] = 5,
    repeats: Annotated[int, Option(help="Runs of each fold, with other seeds.")] = 1,
    trials: Annotated[int, Option(help="Settings to try for each model, in each fold.")] = 0,
    target: Annotated[
        str | None, Option("--target", "--target-event", help="The kind of event to predict.")
    ] = None,
    holdout: Annotated[str | None, Option(help="What Ranker learns to predict.")] = None,
    source: Source = None,
    domain: Domain = None,
    k: Ks = None,
    exclude_seen: ExcludeSeen = True,
    negatives: Negatives = None,
    html: Html = None,
    seed: Seed = 0,
    jobs: Jobs = None,
) -> None:
    """Compare models, with intervals and paired tests.

    By default, ratings compare Biases, MF, CFMPM and BayesCF over five folds. Dated events compare
    Ranker with recent best sellers and the user's own history, on the future.

    \b
    Examples:
      xdcf compare orders.csv --include-seen --html models.html
      xdcf compare ratings.csv -m BayesCF -m MF:factors=16 --metric ndcg --split last
    """
    output.check(files, test, source, side.files, html=html)
    chosen = {name: model_of(name, seed=seed) for name in models or []}
    events = data.read(files, *chosen.values())
    if not chosen:
        chosen = {name: model_of(name, seed=seed) for name in _usual_models(events)}
    for name, value in given(
        source=data.read_source(source), target=target, holdout=holdout
    ).items():
        takers = [model for model in chosen.values() if name in model.get_params()]
        for model in takers or chosen.values():  # with no taker, the first says that it is none
            model.set_params(**{name: value})
    with side.tables(data, test=data.sources(test, main=True)) as tables:
        result = xdcf.compare(
            chosen,
            events,
            folds=folds,
            repeats=repeats,
            trials=trials,
            exclude_seen=exclude_seen,
            seed=seed,
            **given(
                split=split, domain=domain, metrics=metrics, k=k, negatives=negatives, jobs=jobs
            ),
            **tables,
        )
    output.show(result, result.table, html, "\n".join([result.summary, *result.notes]))


def reproduce(
    paper: Annotated[str, Argument(metavar="PAPER", help="tlmpm or dhcd.")],
    data: Annotated[
        list[Path], Option(metavar="PATH", help="A folder of the data sets, or a file; may repeat.")
    ],
    more: Annotated[list[Path] | None, Argument(metavar="FILE", help="More data files.")] = None,
    out: Annotated[
        Path | None, Option("--output", "--out", "-o", help="A folder. Default: results/PAPER.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Run a small part.")] = False,
    jobs: Jobs = None,
    force: Force = False,
) -> None:
    """Rerun a paper's experiments. A second run takes up where the first stopped.

    \b
    Examples:
      xdcf reproduce tlmpm --data datasets --quick
      xdcf reproduce dhcd --data Books_5.json.gz CDs_and_Vinyl_5.json.gz
    """
    from xdcf.experiments import reproduce as rerun

    paths = [*data, *(more or [])]
    rerun(paper, paths if len(paths) > 1 else paths[0], out, quick=quick, jobs=jobs, force=force)


def _usual_models(events: "xdcf.Events") -> list[str]:
    if isinstance(events, xdcf.Ratings):
        return ["Biases", "MF", "CFMPM", "BayesCF"]
    # Dated events get their baselines from the comparison itself.
    return ["Ranker", "Popular"] if events.timestamp is None else ["Ranker"]
