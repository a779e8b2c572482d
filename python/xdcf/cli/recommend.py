"""The commands that list items: recommend and similar."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final

from typer import Option

import xdcf
from xdcf.cli.inputs import load_model, read_history
from xdcf.cli.options import (
    By,
    Domain,
    History,
    K,
    Like,
    ModelFile,
    Unknown,
    given,
    with_groups,
)
from xdcf.cli.output import Output
from xdcf.runtime import progress

if TYPE_CHECKING:
    pass

_CHUNK_ROWS: Final = 1 << 18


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
    fitted, past = load_model(model), read_history(history)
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
    output.write([load_model(model).similar_items(item, k, domain=domain, item_domain=item_domain)])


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
