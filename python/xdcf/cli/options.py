"""The arguments and options that several commands have."""

import inspect
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

from xdcf.errors import SettingError

Files: TypeAlias = Annotated[
    list[str],
    Argument(
        metavar="DATA",
        help="Ratings, orders or clicks: a file, folder or glob, - for standard input, or "
        "NAME=FILE for each domain.",
    ),
]
ModelFile: TypeAlias = Annotated[Path, Argument(metavar="MODEL", help="A file from xdcf fit.")]
PairsFile: TypeAlias = Annotated[
    str, Argument(metavar="PAIRS", help="A table with user and item columns; - for standard input.")
]
Source: TypeAlias = Annotated[
    str | None, Option(help="Ratings, or a .xdcf model, of a domain that shares no users or items.")
]
History: TypeAlias = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="Events or ratings that the model has not seen; may repeat."),
]
ExcludeSeen: TypeAlias = Annotated[
    bool,
    Option(
        "--exclude-seen/--include-seen",
        " /--no-exclude-seen",
        help="Leave out what the user has, or let buying again count.",
    ),
]
Negatives: TypeAlias = Annotated[
    int | None, Option(help="Rank each test item against so many random ones, not against all.")
]
Ks: TypeAlias = Annotated[
    list[int] | None,
    Option("-k", "--k", metavar="K", help="The length of lists, by default 10; may repeat."),
]
Force: TypeAlias = Annotated[
    bool, Option("--force", help="Let an output replace a file of another kind.")
]
Domain: TypeAlias = Annotated[str | None, Option(help="Only this domain.")]
Html: TypeAlias = Annotated[Path | None, Option(help="Also write a report to this HTML file.")]
Jobs: TypeAlias = Annotated[int | None, Option(help="Fits to run at once. Default: every core.")]
K: TypeAlias = Annotated[int, Option("-k", "--k", help="The length of each list.")]
By: TypeAlias = Annotated[str | None, Option(help="Rank by relevance (the default) or by rating.")]
Like: TypeAlias = Annotated[float | None, Option(help="The lowest rating that is a like.")]
Seed: TypeAlias = Annotated[int, Option(help="One seed gives one result.")]
Unknown: TypeAlias = Annotated[str, Option(help="For an unknown ID: warn, raise or ignore.")]


class StrictCommand(TyperCommand):
    """Refuses a second value for an option that takes one. Typer would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, typed = self.make_parser(ctx).parse_args(list(args))
        for each in typed:
            if not isinstance(each, TyperOption) or each.multiple or typed.count(each) == 1:
                continue
            if each.secondary_opts or not each.is_flag:  # a plain flag loses nothing
                ctx.fail(f"{each.opts[0]} is given more than once, but takes one value.")
        return super().parse_args(ctx, args)


def by_name(pairs: Iterable[tuple[str, Any]], flag: str) -> dict[str, Any]:
    """The ``NAME=VALUE`` pairs of a repeated option. No name may have two values."""
    values: dict[str, Any] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise SettingError(f"{flag} gives two values{name and f' for {name}'}. Keep one.")
    return values


def split_value(argument: str, flag: str, example: str) -> tuple[str, Any]:
    """``NAME=VALUE``, with a number, a list, true, false or none read as such."""
    name, equals, value = argument.partition("=")
    if not equals:
        raise SettingError(f"{flag} takes a name and a value, as in {example}, not {argument!r}.")
    try:
        parsed = json.loads("null" if value.lower() == "none" else value.lower())
    except ValueError:
        parsed = value
    if re.fullmatch(r"\w+(,\w+)+", value):
        parsed = [int(part) if part.isdecimal() else part for part in value.split(",")]
    return name, tuple(parsed) if isinstance(parsed, list) else parsed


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
