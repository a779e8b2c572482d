"""The commands that make a model or change one: describe, fit, tune, update and forget."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import xdcf
from xdcf.cli import options
from xdcf.cli.command import Options, argument, flag, given, switch
from xdcf.cli.data_options import DataOptions, ModelOptions, TrainingData, model_of
from xdcf.cli.file_options import FeatureOptions, FileOptions, split_name
from xdcf.cli.messages import say
from xdcf.cli.output import Output, OutputWithPage, check_outputs
from xdcf.live.kept import kept_files, save_keeping
from xdcf.messages import joined, message_of
from xdcf.output_files import file_kind


def describe(output: OutputWithPage, data: DataOptions, model: str | None = options.MODEL) -> None:
    """Show how data are read: their sizes, scales, kinds of event, repeats and overlap.

    With --model Ranker, the rows are read as events in any case.

    \b
    Examples:
      xdcf describe orders.csv --item-features products.csv
      xdcf describe books=books.csv music=music.csv --shared users --html data.html
    """
    output.check(data)
    events = data.read(model and model_of(model), quiet=True)
    with data.side_tables() as tables:
        found = xdcf.describe(events, **tables)
    output.show(found, found.table, joined("\n", [found.summary, *found.notes]))


class ReplacingOptions(Options):
    """How a model takes the place of the one that is served."""

    store: str | None = options.STORE
    keep: int | None = flag("N", "Keep so many earlier models, for xdcf rollback.", min=0)
    allow_worse: bool = switch("--allow-worse", "Replace a model that does better on new events.")

    @contextmanager
    def refreshing(self, path: Path) -> Iterator[Any]:
        """Holds the lock of the model at ``path``. Gives a ``Refresh`` if there is a store."""
        with xdcf.lock(path):
            if self.store is None:
                yield None
                return
            from xdcf.live.refresh import Refresh
            from xdcf.live.store import Store

            yield Refresh(Store.open(self.store), path, self.allow_worse, say)


def fit(
    choice: ModelOptions,
    data: TrainingData,
    replacing: ReplacingOptions,
    output: Path | None = options.OUTPUT,
    scheduler: str | None = options.SCHEDULER,
    keep_users: bool | None = switch(
        "--keep-users/--no-keep-users",
        "Whether a cluster's model holds the users' events. Default: if they fit a machine.",
    ),
    force: bool = options.FORCE,
    allow_smaller: bool = options.ALLOW_SMALLER,
) -> None:
    """Fit a model and save it.

    By default it is BayesCF for ratings and Ranker for events, and orders.csv gives orders.xdcf.

    \b
    Examples:
      xdcf fit ratings.csv -o shop.xdcf
      xdcf fit orders.csv --target-event buy --item-features products.csv -o shop.xdcf
      xdcf fit orders.csv --store events.db --keep 3 -o shop.xdcf
      xdcf fit --sql "select * from orders" --database postgresql://ann@localhost/shop
      xdcf fit books=books.csv music=music.csv --shared users -o shop.xdcf
      xdcf fit books.csv --model TLMPM --source movies.csv -o books.xdcf
      xdcf fit events/ --scheduler tcp://scheduler:8786 -o shop.xdcf
    """
    files = data.main(data.data, needed=replacing.store is None)
    if output is None:  # in the current folder, and named after the data if they are one path
        file = Path(split_name(files[0])[1] if len(files) == 1 else "")
        stem = file.name.partition(".")[0] if os.path.exists(file) else ""
        output = Path(f"{stem or 'model'}.xdcf")
    check_outputs({"model": output}, [data, replacing.store], force)
    if scheduler is not None and replacing.store is not None:
        raise xdcf.SettingError("A cluster reads files alone. Run xdcf update --store after it.")
    if scheduler is None and keep_users is not None:
        raise xdcf.SettingError("--keep-users and --no-keep-users need --scheduler.")
    with replacing.refreshing(output) as refresh:
        if scheduler is None:
            model, notes = _fit_here(choice, data, refresh, has_files=bool(files))
        else:
            model = choice.build(choice.model or "Ranker")
            fit_on_cluster(scheduler, model, data, keep_users)
            notes = model.notes
        _replace(output, model, force, allow_smaller, replacing.keep)
    say(joined(" ", [*notes, f"Wrote {output}."]))


class TuneOptions(options.ScoringOptions):
    trials: int | None = options.TRIALS
    metric: str | None = options.METRIC
    k: int | None = options.K
    jobs: int | None = options.JOBS


def tune(
    search: TuneOptions,
    choice: ModelOptions,
    output: Output,
    data: TrainingData,
    save: Path | None = flag("PATH", "Write the best model, refitted, here."),
    allow_smaller: bool = options.ALLOW_SMALLER,
) -> None:
    """Search a model's settings, on validation rows taken from the data.

    By default the metric is rmse for ratings, and ndcg for events.

    \b
    Example:
      xdcf tune ratings.csv --model MF --trials 30 --save shop.xdcf
    """
    if save is None and output.output and output.output.suffix == ".xdcf":
        save, output.output = output.output, None
    output.check(data, model=save)
    with nullcontext() if save is None else xdcf.lock(save):
        model, events = choice.with_data(data)
        model.set_params(**given(source=data.read_source()))
        with data.side_tables() as tables:
            tuning = xdcf.tune(model, events, seed=choice.seed, **search.given(), **tables)
        output.show(tuning, tuning.table, tuning.summary)
        if save is not None:
            _replace(save, tuning.model, output.force, allow_smaller)
            say(f"Wrote {save}.")


def update(
    files: FeatureOptions,
    replacing: ReplacingOptions,
    model: Path = options.MODEL_FILE,
    events: list[str] | None = argument("DATA", "New events; NAME=FILE by domain.", None),
    output: Path | None = options.OUTPUT,
    force: bool = options.FORCE,
) -> None:
    """Add the day's events, ratings and new products to a model, without a refit.

    Without --output, the new model replaces MODEL. With --store it must not be clearly worse.

    \b
    Examples:
      xdcf update shop.xdcf --store events.db --keep 3
      xdcf update shop.xdcf today.csv --item-features new_products.csv
      xdcf update shop.xdcf music=plays.csv -o tomorrow.xdcf
    """
    if not ((events := files.main(events, needed=False)) or files.inputs or replacing.store):
        raise xdcf.SettingError("Give a file of new events, --store or a file of features.")
    output = output or model
    check_outputs({"model": output}, [events, files, replacing.store], force)
    with replacing.refreshing(output) as refresh:
        side_tables = files.side_tables(ratings=files.sources(events, main=True))
        with warnings.catch_warnings(record=True) as caught, side_tables as tables:
            fold_in = partial(refresh.update, model) if refresh else xdcf.load(model).fold_in
            fitted = fold_in(**tables)
        for text in (message_of(warning.message) for warning in caught):
            if text not in fitted.notes:  # which follow
                say("Warning: ", text)
        _save(fitted, output, force, replacing.keep)


def forget(
    files: FileOptions,
    model: Path = options.MODEL_FILE,
    ids: list[str] | None = argument("USER", "Users' IDs.", None),
    user: list[str] | None = options.USER,
    users: list[str] | None = flag("FILE", "Users: an ID a line, or a table of them."),
    output: Path | None = options.OUTPUT,
    force: bool = options.FORCE,
    unknown: str = options.UNKNOWN,
) -> None:
    """Remove users from a model: their IDs, their events and their parameters.

    Without --output, the new model replaces MODEL.

    \b
    Examples:
      xdcf forget shop.xdcf ann bob
      xdcf forget shop.xdcf --users closed_accounts.csv
    """
    named, users = [*(ids or []), *(user or [])], files.main(users, needed=False)
    if not named and not users:
        raise xdcf.SettingError("Name the users to forget, or give a file of them with --users.")
    output = output or model
    check_outputs({"model": output}, [users], force)
    tables = [xdcf.Source({"user": named})] if named else []
    tables += files.sources(users, main=True) or []
    # Taking a lock removes its model's stale drafts. Two held at once could deadlock.
    if output != model:
        with suppress(xdcf.ModelFileError), xdcf.lock(model):  # it may be read-only
            pass
    with xdcf.lock(output):
        for draft in output.resolve().parent.glob(".tmp??????"):  # nothing tells whose it is
            with suppress(OSError):
                if draft.is_file() and file_kind(draft) == "model":
                    say(f"Warning: {draft} is a model's draft, left by an earlier xdcf. Delete it.")
        fitted = xdcf.load(model).forget(tables, unknown=unknown)  # type: ignore[arg-type]
        files.require_all_applied()
        _save(fitted, output, force)
        for kept in kept_files(output):  # or a rollback would bring them back
            xdcf.load(kept).forget(tables, unknown="ignore").save(kept)
    if fitted.abilities.recommends and fitted.event_log.store is not None:
        say("Warning: its store still has their events. DELETE /v1/users/ID erases them there.")


def _save(model: Any, path: Path, force: bool, keep: int | None = None) -> None:
    save_keeping(model, path, keep, force)
    say(joined(" ", [*model.notes, f"Wrote {path}, with {_sizes_of(model)}."]))


def _sizes_of(model: Any) -> str:
    """All the users and items that a model knows, whichever file they came from."""
    index = model.index
    sizes = f"{len(index.users):,} users, {len(index.items):,} items"
    if len(index.domains) > 1:
        return f"{sizes}, {len(index.domains)} domains"
    return sizes if index.unrated else f"{sizes}, scale {index.scales[0]}"


def fit_on_cluster(scheduler: str, model: Any, data: TrainingData, keep_users: bool | None) -> None:
    model.set_params(**given(source=data.source))  # which a Ranker refuses
    if data.shared is None and any(split_name(file)[0] for file in data.files):
        raise xdcf.SettingError("Say what the domains have in common, as in --shared users.")
    with options.connect(scheduler, model) as client, data.side_tables(client=client) as tables:
        events = data.sources(data.files, main=True)
        model.fit(events, keep_users=keep_users, **tables, **data.policy)


def _fit_here(
    choice: ModelOptions, data: TrainingData, refresh: Any, has_files: bool
) -> tuple[Any, list[str]]:
    """The model and what to say of it. The events are let go, since saving takes memory too."""
    model, events = choice.with_data(data, None if has_files else refresh.stored_events())
    rows = f"{len(events):,} {type(events).__name__.lower()}"
    rows += " and the store" if refresh and has_files else ""
    if data.source is not None:
        model.set_params(source=data.read_source())
        rows += f", with {data.source} as the source"
    if not isinstance(events, xdcf.Ratings):
        advice = " To list what users may buy again, give xdcf recommend --include-seen."
        repeats = f"{events.repeat_share:.1%} of the events are repeats of a user and item."
        say(repeats, advice if events.repeat_share else "")
    with data.side_tables() as tables:
        fit = partial(refresh.fit, model, has_files=has_files) if refresh else model.fit
        model = fit(events, **tables)
    return model, [f"Fitted {type(model).__name__} on {rows}: {_sizes_of(model)}.", *model.notes]


def _replace(
    path: Path, model: Any, force: bool, allow_smaller: bool, keep: int | None = None
) -> None:
    """Save a new fit, unless it has lost much of what the same shop's model at ``path`` holds."""
    with suppress(xdcf.ModelFileError, xdcf.MissingExtraError):  # there is none to compare with
        if not allow_smaller and (lost := model.lost_since(xdcf.load(path))):
            raise xdcf.DataError(
                f"The new model has {', and '.join(lost)} in {path}, which is of the same shop and "
                "was left as it is. If the export is not truncated, pass --allow-smaller."
            )
    save_keeping(model, path, keep, force)
