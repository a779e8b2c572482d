"""The arguments and options that several commands have."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from typer import Argument, Option

Files: TypeAlias = Annotated[
    list[str],
    Argument(
        metavar="RATINGS...",
        help="Files, folders or globs of ratings; - for standard input; NAME=FILE for a domain.",
    ),
]
ModelFile: TypeAlias = Annotated[Path, Argument(metavar="MODEL", help="A file from xdcf fit.")]
PairsFile: TypeAlias = Annotated[
    str, Argument(metavar="PAIRS", help="A table with user and item columns; - for standard input.")
]
Domain: TypeAlias = Annotated[str | None, Option(help="Only this domain.")]
Html: TypeAlias = Annotated[Path | None, Option(help="Also write a report to this HTML file.")]
Jobs: TypeAlias = Annotated[int | None, Option(help="Fits to run at once. Default: every core.")]
K: TypeAlias = Annotated[int, Option("-k", "--k", help="The length of each list.")]
By: TypeAlias = Annotated[str | None, Option(help="Rank by relevance (the default) or by rating.")]
Like: TypeAlias = Annotated[float | None, Option(help="The lowest rating that is a like.")]
Seed: TypeAlias = Annotated[int, Option(help="One seed gives one result.")]
Unknown: TypeAlias = Annotated[str, Option(help="For an unknown ID: warn, raise or ignore.")]


def given(**options: Any) -> dict[str, Any]:
    """The options that were given, so that the library's defaults hold for the others."""
    return {name: value for name, value in options.items() if value is not None}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass, whose fields become its options. Typer has no groups."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    parameters = [parameter for name, parameter in own.items() if name not in groups]
    for group in groups.values():
        parameters += inspect.signature(group).parameters.values()

    @wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{each.name: values.pop(each.name) for each in fields(group)})
        command(**values)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call
