"""The commands that go from ratings to a model: describe, fit and tune."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

import xdcf
from xdcf.cli.inputs import Reading
from xdcf.cli.messages import say
from xdcf.cli.model_options import ModelOptions
from xdcf.cli.options import Domain, Files, Force, Html, Jobs, K, Source, given, with_groups
from xdcf.cli.output import Output, check_outputs


@with_groups
def describe(files: Files, reading: Reading, output: Output, html: Html = None) -> None:
    """Show how ratings are read: their sizes, scales, levels and overlap.

    \b
    Examples:
      xdcf describe ratings.csv
      xdcf describe books=books.csv music=music.csv --shared users --html data.html
    """
    output.check(*files, html=html)
    found = reading.ratings(files, quiet=True).describe()
    output.show(found, found.table, html, "\n".join([found.summary, *found.notes]))


@with_groups
def fit(
    files: Files,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    choice: ModelOptions,
    reading: Reading,
    source: Source = None,
    item_features: Annotated[str | None, Option(help="A table by item.")] = None,
    user_features: Annotated[str | None, Option(help="A table by user.")] = None,
    interactions: Annotated[str | None, Option(help="Purchases or views with no rating.")] = None,
    force: Force = False,
) -> None:
    """Fit a model and save it.

    \b
    Examples:
      xdcf fit ratings.csv -o shop.xdcf
      xdcf fit books=books.csv music=music.csv --shared users -o shop.xdcf
      xdcf fit books.csv --model TLMPM --source movies.csv -o books.xdcf
    """
    extras = {
        "item_features": item_features,
        "user_features": user_features,
        "interactions": interactions,
    }
    check_outputs({"model": output}, [files, source, *extras.values()], force)
    model = choice.build(reading.source(source))
    ratings = reading.ratings(files)
    summary = repr(ratings).strip("<>").removeprefix("Ratings: ")
    model.fit(ratings, **given(**extras))
    del ratings  # the model has what it needs, and saving takes memory of its own
    model.save(output)
    say(f"Fitted {type(model).__name__} on {summary}. Wrote {output}.")


@with_groups
def tune(
    files: Files,
    choice: ModelOptions,
    reading: Reading,
    output: Output,
    trials: Annotated[int, Option(help="How many settings to try.")] = 30,
    metric: Annotated[str, Option(help="Such as rmse, mae, log_loss or ndcg.")] = "rmse",
    save: Annotated[Path | None, Option(help="Write the best model, refitted, here.")] = None,
    source: Source = None,
    domain: Domain = None,
    k: K = 10,
    jobs: Jobs = None,
) -> None:
    """Search a model's settings, on validation rows taken from the ratings.

    \b
    Example:
      xdcf tune ratings.csv --model MF --trials 30 --save shop.xdcf
    """
    if save is None and output.output and output.output.suffix == ".xdcf":
        save, output = output.output, replace(output, output=None)
    output.check(*files, source, model=save)
    model, ratings = choice.build(reading.source(source)), reading.ratings(files)
    tuning = xdcf.tune(
        model,
        ratings,
        trials=trials,
        metric=metric,
        domain=domain,
        k=k,
        seed=choice.seed,
        jobs=jobs,
    )
    output.show(tuning, tuning.table, None, tuning.summary)
    if save is not None:
        tuning.model.save(save)
        say(f"Wrote {save}.")
