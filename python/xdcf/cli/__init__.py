"""The ``xdcf`` command. Nothing heavy is imported until a command runs."""

import atexit
import gc
import logging
import sys
import warnings
from collections.abc import Sequence
from functools import partial

import typer

import xdcf
from xdcf.cli import evaluate, fit, live, recommend
from xdcf.cli.command import StrictCommand, with_groups
from xdcf.cli.demo import demo, doctor
from xdcf.cli.messages import say, showing_log
from xdcf.cli.serve import serve
from xdcf.messages import message_of

_BRIEF = ("recommend", "rerank", "similar", "bought-together", "audience", "predict", "forget")

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        print(xdcf.__version__)
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
def _options(
    context: typer.Context,
    verbose: bool = typer.Option(False, "--verbose", "-v", help="Log each step."),
    version: bool = typer.Option(
        False, "--version", help="Show the version.", callback=_show_version, is_eager=True
    ),
) -> None:
    """Cross-domain recommendation from orders, ratings and reviews.

    \b
    Examples:
      xdcf describe orders.csv
      xdcf transfer orders.csv --target music --html report.html
      xdcf fit orders.csv -o shop.xdcf
      xdcf recommend shop.xdcf --user ann -k 10
      xdcf serve shop.xdcf
    """
    context.with_resource(showing_log(logging.INFO if verbose else logging.WARNING))
    if context.invoked_subcommand in _BRIEF:  # collecting during imports would take a seventh
        context.call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
        gc.set_threshold(200_000)


for command in (
    *(fit.describe, evaluate.transfer, fit.fit, serve),
    *(recommend.recommend, recommend.rerank, recommend.similar, recommend.bought_together),
    *(recommend.audience, recommend.report, recommend.matches, recommend.quotes),
    *(recommend.predict, recommend.generate, fit.update, fit.forget),
    *(live.rollback, live.info, live.results),
    *(evaluate.evaluate, evaluate.compare, fit.tune, evaluate.reproduce, doctor, demo),
):
    app.command(cls=StrictCommand)(with_groups(command))


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. Bad input ends it with the cause and the status 1."""
    atexit.register(gc.freeze)  # collecting pandas at exit takes a fifth of a short command
    with warnings.catch_warnings():
        warnings.simplefilter("always", xdcf.XdcfWarning)
        warnings.showwarning = lambda warning, *_, **__: say("Warning: ", message_of(warning))
        try:
            app(arguments, prog_name="xdcf")
        except xdcf.XdcfError as error:
            say("Error: ", error.message)
        except OSError as error:
            say(f"Error: {error}.")
        except MemoryError:
            say("Error: out of memory.")
    sys.exit(1)
