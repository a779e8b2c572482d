"""From a model's name and settings to the model."""

import json
import re
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

import xdcf
from xdcf.cli.options import by_name


@dataclass(frozen=True)
class ModelOptions:
    model: Annotated[str, Option("--model", "-m", help="Such as BayesCF, TLMPM, MF or DHCD.")] = (
        "BayesCF"
    )
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting of the model.")
    ] = None
    seed: Annotated[int, Option(help="One seed gives one result.")] = 0
    threads: Annotated[int | None, Option(help="Threads for a fit. Default: every core.")] = None

    def build(self, source: Any = None) -> Any:
        model = model_of(self.model, *self.settings or [], seed=self.seed, threads=self.threads)
        return model if source is None else model.set_params(source=source)


def model_of(text: str, *settings: str, **defaults: Any) -> Any:
    """The model that ``Name`` or ``Name:setting=value,...`` stands for."""
    name, _, own = text.partition(":")
    names = [each for each in dir(xdcf.models) if each[0].isupper() and "Model" not in each]
    found = next((each for each in names if each.lower() == name.lower()), None)
    if found is None:
        raise xdcf.SettingError(f"There is no model {name!r}. There are: {', '.join(names)}.")
    pairs = map(_setting, [*filter(None, re.split(r",(?=\w+=)", own)), *settings])
    return getattr(xdcf, found)().set_params(**(defaults | by_name(pairs, "--set")))


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise xdcf.SettingError(f"Write a setting with its value, as in factors=32, not {text!r}.")
    try:
        parsed = json.loads(value.lower().replace("none", "null"))
    except ValueError:
        parsed = value
    return name.replace("-", "_"), tuple(parsed) if isinstance(parsed, list) else parsed
