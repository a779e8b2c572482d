"""The options that several commands have, each declared once, and what their values mean."""

import json
import re
from collections.abc import Iterable
from typing import Any, Final

import xdcf
from xdcf.cli.command import Options, argument, flag, names_flag, switch
from xdcf.errors import MissingExtraError, SettingError

MODEL_FILE: Final = argument("MODEL", "A file from xdcf fit.")

ALLOW_SMALLER: Final = switch("--allow-smaller", "Replace a model of far more, or later, events.")
BY: Final = flag("ORDER", "Rank by relevance (the default) or by rating.")
CATALOGUE: Final = flag("FILE", "New values for the catalogue, such as today's stock and prices.")
COLUMNS: Final = names_flag("Columns of the catalogue to show.")
DENY: Final = flag("FILE", "Never list these items: an ID a line, or a table.")
DOMAIN: Final = flag("NAME", "Only this domain.")
EVENT_ROLE: Final = flag("KIND=ROLE", "target, evidence, ignored, return or dislike.")
FOLDS: Final = flag("N", "Folds of cross-validation: 5 in compare, and in transfer by the data.")
FORCE: Final = switch("--force", "Let an output replace a file of another kind.")
HISTORY: Final = flag("FILE", "Events or ratings that the model has not seen.")
JOBS: Final = flag("N", "Fits to run at once. Default: every core.")
K: Final = flag("N", "The length of each list. Default: 10.", "-k", "--k")
LIKE: Final = flag("RATING", "The lowest rating that is a like.")
MAX_WORDS: Final = flag("N", "The most words in each text.")
METRIC: Final = flag("NAME", "Such as rmse, mae, ndcg or mrr. Default: by the data.", "--metric")
MODEL: Final = flag("NAME[:SETTING=VALUE,...]", "A model. Default: by the data.", "--model", "-m")
OUTPUT: Final = flag("PATH", "Where to write the result.", "--output", "-o")
SCHEDULER: Final = flag("ADDRESS", "A Dask scheduler, whose workers read and share the work.")
SEED: Final = flag("N", "One seed gives one result.", default=0)
STORE: Final = flag("URL", "The store of live events: an SQLite file, or a PostgreSQL URL.")
TRIAL: Final = flag("MODEL=SHARE", "Another model, or best-sellers, for a share of the users.")
TRIALS: Final = flag("N", "Settings to try for each model: 30 in tune, and none in compare.")
UNKNOWN: Final = flag("ACTION", "For an unknown ID: warn, raise or ignore.", default="warn")
USER: Final = flag("ID", "A user.", "--user", "-u")
_SEEN_HELP: Final = "Leave out what the user has, or let repeats count."


class RankingOptions(Options):
    """How items are ranked, alike for lists that are written and those that are scored."""

    exclude_seen: bool | None = switch("--exclude-seen/--include-seen", _SEEN_HELP)


class ScoringOptions(RankingOptions):
    """How test rows are scored."""

    domain: str | None = DOMAIN
    negatives: int | None = flag("N", "Rank each test item against so many random ones, not all.")


def by_name(pairs: Iterable[tuple[str, Any]], option: str) -> dict[str, Any]:
    """The ``NAME=VALUE`` pairs of a repeated option. No name may have two values."""
    values: dict[str, Any] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise SettingError(f"{option} gives two values{name and f' for {name}'}. Keep one.")
    return values


def split_value(text: str, option: str, example: str) -> tuple[str, Any]:
    """``NAME=VALUE``, with a number, a list, true, false or none read as such."""
    name, equals, value = text.partition("=")
    if not equals:
        raise SettingError(f"{option} takes a name and a value, as in {example}, not {text!r}.")
    try:
        parsed = json.loads("null" if value.lower() == "none" else value.lower())
    except ValueError:
        parsed = value
    if re.fullmatch(r"\w+(,\w+)+", value):
        parsed = [int(part) if part.isdecimal() else part for part in value.split(",")]
    return name, tuple(parsed) if isinstance(parsed, list) else parsed


def named_values(texts: list[str] | None, option: str, example: str) -> dict[str, Any] | None:
    return by_name((split_value(each, option, example) for each in texts or []), option) or None


def rules(texts: list[str] | None, option: str) -> dict[str, Any] | None:
    """Each is a JSON object, or ``NAME=VALUE`` with a value that is JSON or else plain text."""
    pairs: list[tuple[str, Any]] = []
    for text in texts or []:
        name, equals, value = text.partition("=")
        try:
            if text.lstrip().startswith("{"):
                pairs += json.loads(text).items()
            elif not equals or name.endswith(("<", ">", "!")):
                raise ValueError
            else:
                is_json = re.fullmatch(r'[\[{"].*|true|false|-?(0|[1-9]\d*)(\.\d+)?', value)
                pairs.append((name, json.loads(value) if is_json else value))
        except (ValueError, RecursionError):
            forms = """brand=own, or JSON in quotes: '{"price": {"max": 20}}'"""
            problem = f"--{option} cannot read {text!r}."
            raise SettingError(f"{problem} It takes forms like {forms}.") from None
    return by_name(pairs, f"--{option}") or None


def connect(address: str, model: Any) -> Any:
    """``--scheduler``'s client, for work with this ``model``. Use it in a ``with`` block."""
    if not isinstance(model, xdcf.Ranker):
        raise SettingError(f"--scheduler takes a Ranker, not {type(model).__name__}.")
    try:
        from distributed import Client
    except ImportError as error:
        raise MissingExtraError.of("--scheduler", "dask") from error
    try:
        return Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise SettingError(f"Cannot reach a Dask scheduler at {address}: {error}.") from error
