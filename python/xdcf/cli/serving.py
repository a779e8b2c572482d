"""The commands that ask a saved model: predict, recommend, similar and generate."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final, TypeAlias

from typer import Option

import xdcf
from xdcf.cli.inputs import Format
from xdcf.cli.options import (
    By,
    Domain,
    K,
    Like,
    ModelFile,
    PairsFile,
    Seed,
    Unknown,
    given,
    with_groups,
)
from xdcf.cli.output import Output
from xdcf.runtime import progress

if TYPE_CHECKING:
    import pandas as pd

    from xdcf.data.table import Table

_CHUNK_ROWS: Final = 1 << 18

History: TypeAlias = Annotated[
    str | None, Option(help="Ratings that the model has not seen, such as those of a new user.")
]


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
    fitted, table, past = _load(model), form.table(pairs, rated=False), _history(history)
    answers = fitted.predict(table, kind=kind, history=past, unknown=unknown).to_frame()
    if proba:
        answers = answers.join(
            fitted.predict_proba(table, history=past, unknown="ignore").rename(
                columns="p_{:g}".format
            )
        )
    output.write(_beside_pairs(table, answers))


@with_groups
def recommend(
    model: ModelFile,
    output: Output,
    user: Annotated[
        list[str] | None, Option("--user", "-u", help="A user; repeat for more. Default: all.")
    ] = None,
    k: K = 10,
    domain: Domain = None,
    by: By = None,
    like: Like = None,
    history: History = None,
    allow: Annotated[Path | None, Option(help="List only these items, one ID a line.")] = None,
    deny: Annotated[Path | None, Option(help="Never list these items, one ID a line.")] = None,
    seen: Annotated[bool, Option("--include-seen", help="Also list what was rated.")] = False,
    explain: Annotated[bool, Option("--explain", help="Add a generated review.")] = False,
    unknown: Unknown = "warn",
) -> None:
    """List the best items for some users, or for all.

    \b
    Examples:
      xdcf recommend shop.xdcf --user ann -k 10
      xdcf recommend shop.xdcf --domain music -o lists.csv
    """
    output.check(model, history, allow, deny)
    fitted, past = _load(model), _history(history)
    if past is not None and not user:  # "all users" then takes in the new ones
        fitted, past = fitted.fold_in(past), None
    options = given(history=past, by=by, allow=_ids(allow), deny=_ids(deny), explain=explain)
    options |= {"exclude_seen": not seen, "like": like, "unknown": unknown}
    batches = [(user, domain)] if user else list(_all_users(fitted, k, domain))
    output.write(
        fitted.recommend(users, k, domain=where, **options)
        for users, where in progress(batches, "Writing")
    )


@with_groups
def similar(
    model: ModelFile,
    item: Annotated[list[str], Option("--item", "-i", help="An item; repeat for more.")],
    output: Output,
    k: K = 10,
    domain: Domain = None,
    item_domain: Annotated[str | None, Option(help="For an ID that stands in several.")] = None,
) -> None:
    """List the items that are most like some others.

    \b
    Example:
      xdcf similar shop.xdcf --item b1 -k 5
    """
    output.check(model)
    output.write([_load(model).similar_items(item, k, domain=domain, item_domain=item_domain)])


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
    write, table = _load(model).generate, form.table(pairs, rated=False)
    options = given(temperature=temperature, top_p=top_p, max_words=max_words, seed=seed)
    texts = write(table, unknown=unknown, **options)
    output.write(_beside_pairs(table, texts.to_frame("generated_review")))


def _load(file: Path) -> Any:
    """Untyped, since the model itself says so if it cannot do what is asked."""
    return xdcf.load(file)


def _history(file: str | None) -> "Table | None":
    return None if file is None else Format().table(file, rated=True)


def _beside_pairs(table: "Table", answers: "pd.DataFrame") -> "Iterator[pd.DataFrame]":
    import pyarrow as pa

    keys = {"user": table.user, "item": table.item, "domain": table.domain}
    for start in range(0, max(len(table), 1), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        columns = {name: ids.ids(rows) for name, ids in keys.items() if ids is not None}
        yield pa.table(columns).to_pandas().join(answers.iloc[rows].reset_index(drop=True))


def _all_users(model: Any, k: int, domain: str | None) -> Iterator[tuple[Any, str | None]]:
    """Every user, in batches. Users who belong to a domain are asked about in that domain."""
    import numpy as np

    index = model._fitted.index
    users, size = index.users, max(_CHUNK_ROWS // max(min(k, len(index.items)), 1), 1)
    groups = {domain: np.arange(len(users))}
    if not users.shared and len(index.domains) > 1:
        names = index.domains if domain is None else [domain]
        groups = {name: np.flatnonzero(users.home == index.domain_code(name)) for name in names}
    for name, codes in groups.items():
        for start in range(0, max(len(codes), 1), size):
            yield users.ids(codes[start : start + size]), name


def _ids(file: Path | None) -> list[str] | None:
    if file is None:
        return None
    try:
        return list(filter(None, map(str.strip, file.read_text("utf-8-sig").split("\n"))))
    except UnicodeError:
        raise xdcf.DataError(f"{file} is not UTF-8 text.") from None
