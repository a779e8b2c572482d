"""The commands that list items: recommend, similar and quotes."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

import xdcf
from xdcf.cli.cluster import Scheduler, write_lists
from xdcf.cli.file_options import FileOptions, TableOptions
from xdcf.cli.options import (
    By,
    ExcludeSeen,
    History,
    K,
    Like,
    ModelFile,
    Unknown,
    by_name,
    given,
    split_value,
    with_groups,
)
from xdcf.cli.output import Output
from xdcf.runtime import progress


@dataclass(frozen=True)
class ListOptions:
    """What a list may hold, and what it shows."""

    k: K = 10
    domain: Annotated[
        list[str] | None, Option(metavar="NAME", help="List only this domain; may repeat.")
    ] = None
    allow: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="List only these items: an ID a line, or a table; may repeat."),
    ] = None
    deny: Annotated[
        list[str] | None, Option(metavar="FILE", help="Never list these items; may repeat.")
    ] = None
    columns: Annotated[
        list[str] | None,
        Option("--columns", "--column", metavar="NAME,...", help="Show these catalogue columns."),
    ] = None
    max_per: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=N", help="At most N items with one value, as in brand=2."),
    ] = None

    def keywords(self, files: FileOptions) -> dict[str, Any]:
        caps = (split_value(each, "--max-per", "brand=2") for each in self.max_per or [])
        return given(
            k=self.k,
            domain=self.domain,
            allow=files.sources(self.allow),
            deny=files.sources(self.deny),
            columns=self.columns and ",".join(self.columns).split(","),
            max_per=by_name(caps, "--max-per") or None,
        )


@with_groups
def recommend(
    model: ModelFile,
    lists: ListOptions,
    output: Output,
    files: FileOptions,
    user: Annotated[
        list[str] | None,
        Option(
            "--user",
            "-u",
            metavar="ID",
            help="A user; may repeat. Default: all, or all in --history.",
        ),
    ] = None,
    history: History = None,
    basket: Annotated[
        list[str] | None,
        Option("--basket", "-b", metavar="ITEM", help="An item in a visitor's basket; may repeat."),
    ] = None,
    reasons: Annotated[bool, Option("--reasons", help="Say why each item is listed.")] = False,
    exclude_seen: ExcludeSeen = True,
    by: By = None,
    like: Like = None,
    explain: Annotated[bool, Option("--explain", help="Add an invented review.")] = False,
    unknown: Unknown = "warn",
    scheduler: Scheduler = None,
) -> None:
    """List the best items for some users, for all, or for a visitor's basket.

    \b
    Examples:
      xdcf recommend shop.xdcf --user ann -k 10 --reasons --columns title
      xdcf recommend shop.xdcf --basket b1 --basket b2
      xdcf recommend shop.xdcf --domain music --deny sold_out.txt -o lists.csv
      xdcf recommend shop.xdcf --scheduler tcp://scheduler:8786 -o lists/
    """
    if basket and history:
        raise xdcf.SettingError("Give --basket or --history, not both.")
    past = basket or files.sources(history, main=True)
    options = lists.keywords(files) | given(
        history=past, exclude_seen=exclude_seen, reasons=reasons, explain=explain, by=by, like=like
    )
    if scheduler is not None:
        if user or basket:
            raise xdcf.SettingError("--scheduler lists all users: leave out --user and --basket.")
        write_lists(scheduler, xdcf.load(model), output, **options)
        return files.require_all_applied()
    output.check(model, history, lists.allow, lists.deny)
    fitted = xdcf.load(model)
    _write_lists(fitted, fitted.query(user, **options), files, unknown, output)


@with_groups
def similar(
    model: ModelFile,
    item: Annotated[list[str], Option("--item", "-i", metavar="ID", help="An item; may repeat.")],
    lists: ListOptions,
    output: Output,
    files: FileOptions,
    item_domain: Annotated[str | None, Option(help="For an ID that appears in several.")] = None,
    unknown: Unknown = "warn",
) -> None:
    """List the items that are most like some others.

    \b
    Example:
      xdcf similar shop.xdcf --item b1 -k 5 --columns title
    """
    output.check(model, lists.allow, lists.deny)
    fitted = xdcf.load(model)
    query = fitted.similar_query(item, item_domain=item_domain, **lists.keywords(files))
    _write_lists(fitted, query, files, unknown, output)


@with_groups
def quotes(
    lists: Annotated[
        str,
        Argument(
            metavar="LISTS",
            help="Users and items, as xdcf recommend writes them; - for standard input.",
        ),
    ],
    reviews: Annotated[
        list[str],
        Argument(metavar="REVIEWS", help="Users, items and reviews; NAME=FILE by domain."),
    ],
    output: Output,
    files: TableOptions,
    sentences: Annotated[int | None, Option(help="The most sentences for an entry.")] = None,
    max_words: Annotated[int | None, Option(help="The most words for an entry.")] = None,
) -> None:
    """Quote real sentences from each listed item's reviews, chosen for the user.

    \b
    Example:
      xdcf recommend shop.xdcf --user ann | xdcf quotes - reviews.csv
    """
    output.check(lists, reviews)
    limits = given(sentences=sentences, max_words=max_words)
    found = xdcf.quotes(files.source(lists), files.sources(reviews, main=True), **limits)
    files.require_all_applied()
    output.write([found])


def _write_lists(
    model: Any, query: "xdcf.Query", files: FileOptions, unknown: Any, output: Output
) -> None:
    files.require_all_applied()
    query.report(unknown)
    chunks = progress(list(query.chunks()), "Writing")
    output.write(model.lists(chunk).to_arrow() for chunk in chunks)
