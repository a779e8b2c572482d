"""The commands that measure: evaluate, transfer, compare and reproduce."""

from pathlib import Path
from typing import Annotated, Any, Final

from typer import Argument, Option

import xdcf
from xdcf.cli.inputs import Format, Reading
from xdcf.cli.model_options import ModelOptions, model_of
from xdcf.cli.options import (
    By,
    Domain,
    Files,
    Html,
    Jobs,
    K,
    Like,
    ModelFile,
    Seed,
    Source,
    Unknown,
    given,
    with_groups,
)
from xdcf.cli.output import Output

_USUAL_MODELS: Final = ("Biases", "MF", "CFMPM", "BayesCF")


@with_groups
def evaluate(
    model: ModelFile,
    test: Annotated[str, Argument(help="Ratings that the model was not fitted on.")],
    output: Output,
    form: Format,
    k: K = 10,
    domain: Domain = None,
    by: By = None,
    like: Like = None,
    unknown: Unknown = "warn",
) -> None:
    """Measure a saved model's errors and lists on test ratings.

    \b
    Example:
      xdcf evaluate shop.xdcf test.csv
    """
    output.check(model, test)
    fitted: Any = xdcf.load(model)
    metrics = xdcf.evaluate(
        fitted,
        form.table(test, rated=True),
        k=k,
        domain=domain,
        **given(by=by, like=like, unknown=unknown),
    )
    output.write([metrics.rename_axis("metric").reset_index(name="value")])


@with_groups
def transfer(
    files: Files,
    choice: ModelOptions,
    reading: Reading,
    output: Output,
    target: Annotated[str | None, Option(help="The domain that should gain.")] = None,
    source: Source = None,
    html: Html = None,
    folds: Annotated[int | None, Option(help="Default: by the size of the data.")] = None,
    k: K = 10,
    jobs: Jobs = None,
) -> None:
    """Find out whether the other domains help the target, and whom.

    \b
    Examples:
      xdcf transfer ratings.csv --target music --html report.html
      xdcf transfer books.csv --source movies.csv
    """
    output.check(*files, source, html=html)
    model, ratings = choice.build(), reading.ratings(files)
    report = xdcf.transfer_report(
        ratings,
        target,
        source=reading.source(source),
        model=model,
        k=k,
        folds=folds,
        seed=choice.seed,
        jobs=jobs,
    )
    words = f"Verdict: {report.verdict}.\n{report.summary}"
    output.show(report, report.table.assign(verdict=report.verdict), html, words)


@with_groups
def compare(
    files: Files,
    reading: Reading,
    output: Output,
    models: Annotated[
        list[str] | None,
        Option("--model", "-m", help="NAME or NAME:SETTING=VALUE,...; repeat for more."),
    ] = None,
    metrics: Annotated[
        list[str] | None, Option("--metric", help="Such as rmse, mae or ndcg; repeat for more.")
    ] = None,
    split: Annotated[
        str, Option(help="kfold, random, last, at_time, given, new_users or new_items.")
    ] = "kfold",
    test: Annotated[str | None, Option(help="Test on this file, in place of a split.")] = None,
    folds: Annotated[int, Option(help="For kfold.")] = 5,
    repeats: Annotated[int, Option(help="Runs of each fold, with other seeds.")] = 1,
    trials: Annotated[int, Option(help="Settings to try for each model, in each fold.")] = 0,
    source: Source = None,
    domain: Domain = None,
    k: K = 10,
    html: Html = None,
    seed: Seed = 0,
    jobs: Jobs = None,
) -> None:
    """Compare models, with intervals and paired tests. By default: Biases, MF, CFMPM, BayesCF.

    \b
    Examples:
      xdcf compare ratings.csv --html models.html
      xdcf compare ratings.csv -m BayesCF -m MF:factors=16 --metric ndcg --split last
    """
    output.check(*files, test, source, html=html)
    chosen = {name: model_of(name, seed=seed) for name in models or _USUAL_MODELS}
    if source is not None:
        carried = reading.source(source)
        takers = [model for model in chosen.values() if "source" in model.get_params()]
        for model in takers or chosen.values():  # with no taker, the first says that it is none
            model.set_params(source=carried)
    options: dict[str, Any] = {"split": split, "folds": folds, "repeats": repeats, "trials": trials}
    if test is not None:
        form = Format(**{name: getattr(reading, name) for name in vars(Format())})
        options["test"] = form.table(test, rated=True)
    if metrics:
        options["metrics"] = metrics
    ratings = reading.ratings(files)
    result = xdcf.compare(chosen, ratings, domain=domain, k=k, seed=seed, jobs=jobs, **options)
    output.show(result, result.table, html, result.summary)


def reproduce(
    paper: Annotated[str, Argument(help="tlmpm or dhcd.")],
    data: Annotated[list[Path], Option(help="A folder of the data sets, or a file; may repeat.")],
    more: Annotated[
        list[Path] | None, Argument(metavar="[FILE]...", help="More data files.")
    ] = None,
    out: Annotated[
        Path | None, Option("--output", "--out", "-o", help="A folder. Default: results/PAPER.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Run a small part.")] = False,
    jobs: Jobs = None,
) -> None:
    """Rerun a paper's experiments. A second run takes up where the first stopped.

    \b
    Examples:
      xdcf reproduce tlmpm --data datasets --quick
      xdcf reproduce dhcd --data Books_5.json.gz CDs_and_Vinyl_5.json.gz
    """
    from xdcf.experiments import reproduce as rerun

    paths = [*data, *(more or [])]
    rerun(paper, paths if len(paths) > 1 else paths[0], out, quick=quick, jobs=jobs)
