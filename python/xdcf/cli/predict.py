"""The commands that answer for pairs of user and item: predict, generate and quotes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import xdcf
from xdcf.cli import options
from xdcf.cli.command import Options, argument, flag, given, switch
from xdcf.cli.file_options import FileOptions
from xdcf.cli.output import Output

_PAIRS: Final = argument("PAIRS", "A table of users and items; - for standard input.", None)
_CHUNK_ROWS: Final = 1 << 18


def predict(
    output: Output,
    files: FileOptions,
    model: Path = options.MODEL_FILE,
    pairs: list[str] | None = _PAIRS,
    kind: str = flag("NAME", "mean, or median for the least absolute error.", default="mean"),
    proba: bool = switch("--proba", "Add the probability of each level."),
    history: list[str] | None = options.HISTORY,
    unknown: str = options.UNKNOWN,
) -> None:
    """Predict the rating of each user and item.

    \b
    Examples:
      xdcf predict shop.xdcf pairs.csv
      xdcf predict shop.xdcf pairs.csv --proba -o predictions.parquet
    """
    from xdcf.data.reading.api import read_table

    output.check(model, pairs, history)
    fitted: Any = xdcf.load(model)
    table = read_table(files.sources(files.main(pairs), main=True), "pairs")
    past = history and read_table(files.sources(history), "ratings", fitted.index)
    answers = fitted.predict(table, history=past, kind=kind, unknown=unknown).to_frame()
    files.require_all_applied("rating", "event", "quantity", "order")
    if proba:
        probabilities = fitted.predict_proba(table, history=past, unknown="ignore")
        answers = answers.join(probabilities.rename(columns="p_{:g}".format))
    output.write(_beside_pairs(table, answers))


class SamplingOptions(Options):
    temperature: float | None = flag("NUMBER", "0 always takes the likeliest word.")
    top_p: float | None = flag("SHARE", "Nucleus sampling: the share of probability to draw from.")
    max_words: int | None = options.MAX_WORDS
    seed: int = options.SEED
    unknown: str = options.UNKNOWN


def generate(
    sampling: SamplingOptions,
    output: Output,
    files: FileOptions,
    model: Path = options.MODEL_FILE,
    pairs: list[str] | None = _PAIRS,
) -> None:
    """Invent a review for each user and item, with a model of text such as DHCD.

    Nobody wrote these texts. For real sentences to show to customers, see xdcf quotes.

    \b
    Example:
      xdcf generate reviews.xdcf pairs.csv --max-words 40
    """
    from xdcf.data.reading.api import read_table

    output.check(model, pairs)
    fitted: Any = xdcf.load(model)  # which says so itself if it writes no text
    write, table = fitted.generate, read_table(files.sources(files.main(pairs), main=True), "pairs")
    files.require_all_applied("rating", "event", "quantity", "order")
    texts = write(table, **sampling.given())
    output.write(_beside_pairs(table, texts.to_frame("generated_review")))


def quotes(
    output: Output,
    files: FileOptions,
    lists: str = argument("LISTS", "As xdcf recommend writes them; - for standard input."),
    reviews: list[str] | None = argument("REVIEWS", "With reviews; NAME=FILE by domain.", None),
    sentences: int | None = flag("N", "The most sentences for an entry."),
    max_words: int | None = options.MAX_WORDS,
) -> None:
    """Quote real sentences from each listed item's reviews, chosen for the user.

    \b
    Example:
      xdcf recommend shop.xdcf --user ann | xdcf quotes - reviews.csv
    """
    output.check(lists, reviews := files.main(reviews))
    limits = given(sentences=sentences, max_words=max_words)
    found = xdcf.quotes(files.source_of(lists), files.sources(reviews, main=True), **limits)
    files.require_all_applied()
    output.write([found])


def _beside_pairs(table: Any, answers: Any) -> Iterator[Any]:
    import pyarrow as pa

    keys = {"user": table.user, "item": table.item, "domain": table.domain}
    for start in range(0, max(len(table), 1), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        columns = {name: ids.ids(rows) for name, ids in keys.items() if ids is not None}
        yield pa.table(columns | {name: answers[name].iloc[rows] for name in answers})
