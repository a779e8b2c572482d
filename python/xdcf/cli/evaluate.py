"""The commands that measure: evaluate, transfer, compare and reproduce."""

from pathlib import Path
from typing import Final

import xdcf
from xdcf.cli import options
from xdcf.cli.command import argument, flag, given, switch
from xdcf.cli.data_options import ModelOptions, SettingOptions, TrainingData, model_of
from xdcf.cli.file_options import FileOptions
from xdcf.cli.output import Output, OutputWithPage
from xdcf.messages import Message, joined

_PLACEMENTS: Final = "home, next, again or visit.  [or cart, or audience]"
_PLACEMENT: Final = flag("NAME", f"Where the list is shown: {_PLACEMENTS}")
_SPLITS: Final = "kfold, random, last, last_order, at_time, given, new_users or new_items."


class EvaluateOptions(options.ScoringOptions):
    placement: str | None = _PLACEMENT
    k: list[int] | None = options.K
    by: str | None = options.BY
    like: float | None = options.LIKE
    unknown: str = options.UNKNOWN


def evaluate(
    scoring: EvaluateOptions,
    output: Output,
    files: FileOptions,
    model: Path = options.MODEL_FILE,
    test: list[str] | None = argument("TEST", "Rows that the model was not fitted on.", None),
) -> None:
    """Measure a saved model's errors and lists on test rows.

    \b
    Examples:
      xdcf evaluate shop.xdcf test.csv
      xdcf evaluate shop.xdcf next_week.csv -k 5 -k 20 --include-seen
    """
    output.check(model, test := files.main(test))
    metrics = xdcf.evaluate(xdcf.load(model), files.sources(test, main=True), **scoring.given())
    files.require_all_applied()
    output.write([metrics.rename_axis("metric").reset_index(name="value")])


class TransferOptions(options.RankingOptions):
    target: str | None = flag("DOMAIN", "The domain that should gain.")
    folds: int | None = options.FOLDS
    k: int | None = options.K
    jobs: int | None = options.JOBS


def transfer(
    experiment: TransferOptions, choice: ModelOptions, output: OutputWithPage, data: TrainingData
) -> None:
    """Find out whether the other domains help the target, and what to do.

    \b
    Examples:
      xdcf transfer orders.csv --target music --html report.html
      xdcf transfer uk=uk.csv de=de.csv --shared items --target de
      xdcf transfer old=old.csv new=new.csv --shared none --target new \\
        --item-features old=old_products.csv --item-features new=new_products.csv
      xdcf transfer books.csv --source movies.csv
    """
    output.check(data)
    is_chosen = choice.given().keys() != {"seed"}  # otherwise the target's rows choose the model
    model, events = choice.with_data(data) if is_chosen else (None, data.read())
    with data.side_tables(source=data.read_source()) as tables:
        keywords = experiment.given() | tables
        report = xdcf.transfer_report(events, model=model, seed=choice.seed, **keywords)
    summary = Message(f"Verdict: {report.verdict}.\n", report.summary)
    output.show(report, report.table.assign(verdict=report.verdict), summary)


class CompareOptions(options.ScoringOptions):
    placement: str | None = _PLACEMENT
    metrics: list[str] | None = options.METRIC
    split: str | None = flag("NAME", _SPLITS)
    folds: int | None = options.FOLDS
    repeats: int = flag("N", "Runs of each fold, with other seeds.", default=1)
    trials: int | None = options.TRIALS
    k: list[int] | None = options.K
    jobs: int | None = options.JOBS


def compare(
    experiment: CompareOptions,
    settings: SettingOptions,
    output: OutputWithPage,
    data: TrainingData,
    models: list[str] | None = options.MODEL,
    test: list[str] | None = flag("FILE", "Test on this, not on a split."),
) -> None:
    """Compare models, with intervals and paired tests.

    By default, ratings compare Biases, MF, CFMPM and BayesCF over five folds. Dated events compare
    Ranker with recent best sellers and the user's own history, on the future.

    \b
    Examples:
      xdcf compare orders.csv --include-seen --html models.html
      xdcf compare orders.csv --placement cart
      xdcf compare ratings.csv -m BayesCF -m MF:factors=16 --metric ndcg --split last
    """
    output.check(data, test)
    chosen = {name: model_of(name, seed=settings.seed) for name in models or []}
    events = data.read(*chosen.values())
    usual = ["Ranker"]  # placements and dated events get their baselines from the comparison itself
    if isinstance(events, xdcf.Ratings) and not experiment.placement:
        usual = ["Biases", "MF", "CFMPM", "BayesCF"]
    elif events.timestamp is None and not experiment.placement:
        usual = ["Ranker", "Popular"]
    chosen = chosen or {name: model_of(name, seed=settings.seed) for name in usual}
    for name, value in given(source=data.read_source(), **settings.of_ranker).items():
        takers = [model for model in chosen.values() if name in model.get_params()]
        for model in takers or chosen.values():  # with no taker, the first says that it is none
            model.set_params(**{name: value})
    with data.side_tables(test=data.sources(test, main=True)) as tables:
        result = xdcf.compare(chosen, events, seed=settings.seed, **experiment.given(), **tables)
    output.show(result, result.table, joined("\n", [result.summary, *result.notes]))


def reproduce(
    paper: str = argument("PAPER", "tlmpm or dhcd."),
    data: list[Path] = flag("FILE", "A folder of the data sets, or a file.", default=...),
    more: list[Path] | None = argument("FILE", "More data files.", None),
    out: Path | None = options.OUTPUT,
    quick: bool = switch("--quick", "Run a small part."),
    jobs: int | None = options.JOBS,
    force: bool = options.FORCE,
) -> None:
    """Rerun a paper's experiments. A second run takes up where the first stopped.

    The output is a folder, by default results/PAPER.

    \b
    Examples:
      xdcf reproduce tlmpm --data datasets --quick
      xdcf reproduce dhcd --data Books_5.json.gz CDs_and_Vinyl_5.json.gz
    """
    from xdcf.experiments import reproduce as rerun

    paths = [*data, *(more or [])]
    rerun(paper, paths if len(paths) > 1 else paths[0], out, quick=quick, jobs=jobs, force=force)
