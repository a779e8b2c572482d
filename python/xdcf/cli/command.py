"""What the commands add to Typer: groups of options, and one value for an option."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption


def flag(metavar: str, help: str, *names: str, default: Any = None, **more: Any) -> Any:
    """An option with a value. The metavar FILE marks an input, and PATH an output."""
    return typer.Option(default, *names, metavar=metavar, help=help, **more)


def names_flag(help: str) -> Any:
    return flag("NAME,...", help, callback=lambda values: values and ",".join(values).split(","))


def switch(names: str, help: str) -> Any:
    """False unless it is given. One with two names, as in --a/--no-a, is then None."""
    return typer.Option(None if "/" in names else False, names, help=help)


def argument(metavar: str, help: str, default: Any = ...) -> Any:
    return typer.Argument(default, metavar=metavar, help=help)


def given(**options: Any) -> dict[str, Any]:
    """The options that have a value, so that the library's defaults hold for the others."""
    return {name: value for name, value in options.items() if value is not None}


class Options(SimpleNamespace):
    """A group of options, each a typed attribute. A command takes it as one parameter."""

    def given(self) -> dict[str, Any]:
        return given(**vars(self))

    @property
    def inputs(self) -> dict[str, Any]:
        """The options that name files to read."""
        names = [x.name for x in _fields(type(self)) if x.default.metavar in ("FILE", "DATA")]
        return {name: value for name, value in self.given().items() if name in names}


def with_groups(function: Callable[..., None]) -> Callable[..., None]:
    """The function as Typer takes it. A parameter with no default is a group of ``Options``."""
    own = inspect.signature(function).parameters
    groups = {name: each.annotation for name, each in own.items() if each.default is each.empty}
    parameters = [each for name, each in own.items() if name not in groups]
    parameters += [each for group in groups.values() for each in _fields(group)]

    @wraps(function)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{each.name: values.pop(each.name) for each in _fields(group)})
        function(**values)

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


def _fields(group: type) -> list[inspect.Parameter]:
    """A group's own options first, and then those that it inherits."""
    place = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return [
        inspect.Parameter(name, place, default=getattr(group, name), annotation=kind)
        for each in group.__mro__
        for name, kind in inspect.get_annotations(each).items()
    ]


class StrictCommand(TyperCommand):
    """Refuses a second value for an option that takes one. Typer would drop the first."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for each in self.params:
            if isinstance(each, TyperOption) and each.multiple:
                each.help = f"{each.help}  [may repeat]"

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for before, word in pairwise(["", *args]):
            is_safe = before in ("--database", "--store") or ctx.info_name in ("info", "results")
            if re.match(r"[\w+]+://[^/]*:[^/]*@", word) and not is_safe:  # errors would echo it
                ctx.fail("A URL with a password can only follow --database or --store.")
        own = {name for each in self.params for name in each.opts}
        if "--target-event" in own and "--target" not in own:  # its name in xdcf 0.2
            ctx.token_normalize_func = lambda name: "target-event" if name == "target" else name

        _, _, typed = self.make_parser(ctx).parse_args(list(args))
        for each in typed:
            if not isinstance(each, TyperOption) or each.multiple or typed.count(each) == 1:
                continue
            if each.secondary_opts or not each.is_flag:  # a plain switch loses nothing
                ctx.fail(f"{each.opts[0]} is given more than once, but takes one value.")
        return super().parse_args(ctx, args)
