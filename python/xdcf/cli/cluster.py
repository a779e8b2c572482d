"""``--scheduler``: a fit, or the lists of all users, on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from typer import Option

import xdcf
from xdcf.cli.file_options import split_name
from xdcf.cli.inputs import DataOptions, SideData
from xdcf.cli.messages import say
from xdcf.cli.output import Output

Scheduler: TypeAlias = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="A Dask scheduler, whose workers read and share the work."),
]
KeepUsers: TypeAlias = Annotated[
    bool | None,
    Option(
        "--keep-users/--no-keep-users",
        help="Whether a cluster's model holds the users' events. Default: if they fit a machine.",
    ),
]


def fit_on_cluster(
    scheduler: str,
    model: Any,
    files: list[str],
    data: DataOptions,
    side: SideData,
    keep_users: bool | None,
) -> None:
    _require_ranker(model)
    if data.shared is None and any(split_name(file)[0] for file in files):
        raise xdcf.SettingError("Say what the domains have in common, as in --shared users.")
    with _connected(scheduler) as client, side.tables(data, client=client) as tables:
        model.fit(data.sources(files, main=True), keep_users=keep_users, **tables, **data.policy)


def write_lists(scheduler: str, model: Any, output: Output, **arguments: Any) -> None:
    """``arguments`` are those of ``Ranker.write_lists``."""
    _require_ranker(model)
    folder: Path | None = output.output
    if folder is None or {output.format, folder.suffix[1:]} & {"text", "csv", "json", "jsonl"}:
        raise xdcf.SettingError("The workers write Parquet files. Name their folder with -o.")
    with _connected(scheduler) as client:
        count = model.write_lists(folder, client=client, **arguments)
    say(f"Wrote the lists of {count:,} users to {folder}.")


def _require_ranker(model: Any) -> None:
    if not isinstance(model, xdcf.Ranker):
        raise xdcf.SettingError(f"--scheduler takes a Ranker, not {type(model).__name__}.")


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise xdcf.MissingExtraError.of("--scheduler", "dask") from error
    try:
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise xdcf.SettingError(f"Cannot reach a Dask scheduler at {address}: {error}.") from error
    with client:
        yield client
