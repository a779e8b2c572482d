"""The commands beside a live service: rollback, info and results."""

import os
from pathlib import Path

import xdcf
from xdcf.cli import options
from xdcf.cli.command import argument, flag
from xdcf.cli.messages import printable, say
from xdcf.live.kept import latest_kept
from xdcf.output_files import replacing


def rollback(model: Path = options.MODEL_FILE) -> None:
    """Put back the model before this one, which fit or update kept with --keep.

    The service takes it at once. A store's later events and deletions go on counting.

    \b
    Example:
      xdcf rollback shop.xdcf
    """
    with xdcf.lock(model):
        xdcf.load(earlier := latest_kept(model))  # a damaged one must not replace anything
        os.replace(earlier, os.path.realpath(model))
    say(f"Put {earlier} back as {model}.")


def info(file: str = argument("FILE", "A model, or a store's SQLite file or URL.")) -> None:
    """Show the version, the events and the dates of a model or a store.

    \b
    Examples:
      xdcf info shop.xdcf
      xdcf info events.db
    """
    from xdcf.live.facts import facts_of

    for name, value in facts_of(file).items():
        print(f"{name:<14} {printable(value)}")


def results(
    store: str = argument("STORE", "The service's SQLite file or URL."),
    trial: str | None = options.TRIAL,
    count: str | None = flag("KIND", "The kind of event to count. Default: purchases."),
    picture: Path = flag("PATH", "Where to draw it, as a PNG.", default=Path("trial.png")),
    force: bool = options.FORCE,
) -> None:
    """Say whether a trial's users bought more than the others. It is safe to look every day.

    It is the latest trial, unless --trial names another.

    \b
    Example:
      xdcf results events.db
    """
    from xdcf.live.results import Results
    from xdcf.live.store import Store

    found = Results.of(Store.open(store), trial, count)
    print(printable(str(found)), flush=True)
    with replacing(picture, "picture", force=force) as file:
        file.write(found.picture())
    say(f"Wrote {picture}.")
