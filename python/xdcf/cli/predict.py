"""The commands that answer for pairs of user and item: predict and generate."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Final

from typer import Option

from xdcf.cli.inputs import Format, load_model, read_history
from xdcf.cli.options import (
    History,
    ModelFile,
    PairsFile,
    Seed,
    Unknown,
    given,
    with_groups,
)
from xdcf.cli.output import Output

if TYPE_CHECKING:
    import pandas as pd

    from xdcf.data.table import Table

_CHUNK_ROWS: Final = 1 << 18


@with_groups
def predict(
    model: ModelFile,
    pairs: PairsFile,
    output: Output,
    form: Format,
    kind: Annotated[str, Option(help="mean, or median for the least absolute error.")] = "mean",
    proba: Annotated[bool, Option("--proba", help="Add the chance of each level.")] = False,
    history: History = None,
    unknown: Unknown = "warn",
) -> None:
    """Predict the rating of each user and item.

    \b
    Examples:
      xdcf predict shop.xdcf pairs.csv
      xdcf predict shop.xdcf pairs.csv --proba -o predictions.parquet
    """
    output.check(model, pairs, history)
    fitted, table, past = load_model(model), form.table(pairs, rated=False), read_history(history)
    answers = fitted.predict(table, kind=kind, history=past, unknown=unknown).to_frame()
    if proba:
        answers = answers.join(
            fitted.predict_proba(table, history=past, unknown="ignore").rename(
                columns="p_{:g}".format
            )
        )
    output.write(_beside_pairs(table, answers))


@with_groups
def generate(
    model: ModelFile,
    pairs: PairsFile,
    output: Output,
    form: Format,
    temperature: Annotated[float | None, Option(help="0 always takes the likeliest word.")] = None,
    top_p: Annotated[float | None, Option(help="Draw from this share of the chance.")] = None,
    max_words: Annotated[int | None, Option(help="The longest review.")] = None,
    seed: Seed = 0,
    unknown: Unknown = "warn",
) -> None:
    """Write a review for each user and item, with a model of text such as DHCD.

    \b
    Example:
      xdcf generate reviews.xdcf pairs.csv --max-words 40
    """
    output.check(model, pairs)
    write, table = load_model(model).generate, form.table(pairs, rated=False)
    options = given(temperature=temperature, top_p=top_p, max_words=max_words, seed=seed)
    texts = write(table, unknown=unknown, **options)
    output.write(_beside_pairs(table, texts.to_frame("generated_review")))


def _beside_pairs(table: "Table", answers: "pd.DataFrame") -> "Iterator[pd.DataFrame]":
    import pyarrow as pa

    keys = {"user": table.user, "item": table.item, "domain": table.domain}
    for start in range(0, max(len(table), 1), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        columns = {name: ids.ids(rows) for name, ids in keys.items() if ids is not None}
        yield pa.table(columns).to_pandas().join(answers.iloc[rows].reset_index(drop=True))
