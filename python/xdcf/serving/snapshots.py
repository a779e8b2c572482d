"""What is served, and how it follows the files of the model, its stock and the items to deny."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import compress
from operator import not_
from pathlib import Path
from typing import Any, Final, Generic, TypeAlias, TypeVar

import numpy as np

from xdcf.arrays import Mask
from xdcf.data.ids import IdColumn
from xdcf.data.reading.side_tables import IdTable, read_features, read_id_table
from xdcf.errors import DataError, SettingError
from xdcf.live.store import Row, Store, table_of
from xdcf.live.trials import BEST_SELLERS, Trial
from xdcf.messages import Message, message_of
from xdcf.models import following
from xdcf.models.classical.popular import Popular
from xdcf.models.following import Follower
from xdcf.models.loading import load
from xdcf.models.recommender import Recommender
from xdcf.ranking.memo import Memo, frozen
from xdcf.ranking.ranking import Ranking
from xdcf.serving.schemas import FileStatus
from xdcf.serving.sharing import shared
from xdcf.storage.model_file import version_of

_log = logging.getLogger(__name__)
_Content = TypeVar("_Content")
_Ready: TypeAlias = Callable[[Recommender[Any]], Recommender[Any]]

# A file is read once two looks agree, so a change is noticed within half a second.
POLL_SECONDS: Final = 0.2
# A failed read may be the disk's fault, so it is tried again after ever more looks, up to these.
_LONGEST_PAUSE: Final = 300


@dataclass(frozen=True, eq=False)
class Recent:
    """What the store says of some users. Requests that share it share the work on their events."""

    users: Collection[str]
    events: dict[str, list[Row]]  # of those who have any that a snapshot's models may lack
    store: Store
    deletions: dict[int, int]
    _views: dict[Any, Follower] = field(default_factory=dict)

    def model_for(self, model: Follower, users: Collection[str]) -> Follower:
        """One that knows what these of its users have done since, and nothing of deleted ones."""
        is_quiet = all(
            x.isdisjoint(users) for x in (self.events.keys(), following.just_active(model))
        )
        if is_quiet and not any(self.are_deleted(model, users)):
            return model
        if model not in self._views:
            position = following.mark_of(model).position
            rows = [row for own in self.events.values() for row in own if row[0] > position]
            kept = compress(self.users, map(not_, self.are_deleted(model, self.users)))
            recent = following.usable(model, table_of(rows))
            self._views[model] = following.view(model, IdColumn.of_cells(kept), recent)
        return self._views[model]

    def are_deleted(self, model: Follower, users: Iterable[str]) -> list[bool]:
        """Since the model took their events."""
        return self.store.departed(users, self.deletions, following.mark_of(model).position)


@dataclass(frozen=True)
class Snapshot:
    """Everything that one request is answered from. A swap makes a new one."""

    model: Recommender[Any]
    version: str  # of its file
    allowed: Mask | None  # by item: not in the file of items to deny
    columns: tuple[str, ...]
    rule_columns: tuple[str, ...]
    files: dict[str, FileStatus]  # "model", and perhaps "trial", "catalogue" and "deny"
    long_histories: dict[str, int]  # the events of each user who has enough to slow a request
    trial: Trial | None = None
    other: "Snapshot | None" = None  # what the trial's users get
    is_stopping: bool = False
    recent: Recent | None = None

    @property
    def is_stale(self) -> bool:
        return any(status.error for status in self.files.values())

    @property
    def arms(self) -> list["Snapshot"]:
        return [self, self.other] if self.other else [self]

    def for_users(self, users: Collection[str]) -> "Snapshot":
        """With a model that is up to date for these users, and may know no others."""
        model = self.recent.model_for(self.model, users) if self.recent else self.model
        return self if model is self.model else replace(self, model=model)


class Watcher:
    """Holds the latest good ``snapshot`` of the files. It raises if the first ones are bad.

    If it ``shares``, the models' arrays are in memory that workers can map.
    """

    def __init__(
        self,
        model: Path,
        deny: Path | None,
        columns: Sequence[str],
        catalogue: Path | None = None,
        rule_columns: Sequence[str] = (),
        store: Store | None = None,
        trial: Trial | None = None,
        shares: bool = False,
    ) -> None:
        self._columns, self._rule_columns, self._trial = tuple(columns), tuple(rule_columns), trial
        self._ready = _for_workers if shares else warm_up
        open_model = partial(_open_model, self._ready, store)
        self._files: dict[str, _File[Any]] = {"model": (own := _File(model, open_model))}
        if trial is not None and trial.model != BEST_SELLERS:
            self._files["trial"] = _File(Path(trial.model).absolute(), open_model)
        if catalogue is not None:
            stock = _File(catalogue, lambda x: read_features(x, "item", own.content[0].index))
            self._files["catalogue"] = stock
        if deny is not None:
            self._files["deny"] = _File(deny, _read_items)
        self._thread: threading.Thread | None = None
        self._latest = Memo(1 if trial is None else 2)
        self.snapshot = self._snapshot()

    def refresh(self) -> None:
        """Take what has changed. Call it every ``POLL_SECONDS``."""
        for name, file in reversed(self._files.items()):
            if file.refresh(partial(self._models, name)):
                self.snapshot = self._snapshot()

    def follow(self) -> Snapshot:
        """The snapshot, which a thread keeps fresh from now on. After a fork it starts another."""
        self._thread = polling(self._thread, self.refresh)
        return self.snapshot

    def _models(self, name: str = "", content: Any = None) -> list[tuple[Recommender[Any], str]]:
        """Each arm's, with its version. A file's new ``content`` must go with the other files."""
        parts = {each: file.content for each, file in self._files.items()} | {name: content}
        rest = self._ready, parts.get("catalogue"), self._columns + self._rule_columns
        opened = [parts[each] for each in ("model", "trial") if each in parts]
        models = [(self._latest(_stocked, model, *rest), version) for model, version in opened]
        if self._trial is not None and self._trial.model == BEST_SELLERS:
            models.append((self._latest(Popular.beside, models[0][0]), models[0][1]))
        return models

    def _snapshot(self) -> Snapshot:
        main, *other = (self._arm(*each) for each in self._models())
        return replace(main, trial=self._trial, other=other[0]) if other else main

    def _arm(self, model: Recommender[Any], version: str) -> Snapshot:
        files, allowed = {name: file.status for name, file in self._files.items()}, None
        if "catalogue" in files:
            files["catalogue"] = files["catalogue"].model_copy(update={"notes": list(model.notes)})
        if "deny" in files:
            denied = self._files["deny"].content
            # A row that names a domain which the model lacks would stop a swap to that model.
            if denied.domain is not None and model.index.has_domains:
                known = np.isin(denied.domain.names, model.domains)[denied.domain.codes]
                denied = IdTable(denied.ids.take(known), domain=denied.domain.take(known))
            query = model.query([], deny=denied, available_only=False)
            allowed = frozen(query.allowed)
            files["deny"] = files["deny"].model_copy(update={"notes": list(query.notes)})
        users = model.index.users
        events = np.bincount(users.name, model.histories.counts())
        long = {users.names[at].as_py(): int(events[at]) for at in np.flatnonzero(events > 2000)}
        return Snapshot(model, version, allowed, self._columns, self._rule_columns, files, long)


class _File(Generic[_Content]):
    """The last good content of a file, kept in memory, where no later write can reach it."""

    def __init__(self, path: Path, read: Callable[[Path], _Content]) -> None:
        self._path, self._read = path, read
        self._tried = self._seen = _stamp(path)
        self._pause = self._looks = 0  # between two tries of one version, and since the last
        self.content = read(path)
        self.status = FileStatus(modified=_modified(self._tried))

    def refresh(self, check: Callable[[_Content], Any]) -> bool:
        """Read the file if it has changed or failed, and is at rest. True if ``status`` is new."""
        stamp, before = _stamp(self._path), self._seen
        self._seen, self._looks = stamp, self._looks + 1
        is_retry = stamp == self._tried
        is_due = not is_retry or (self.status.error and self._looks >= self._pause)
        if stamp != before or not is_due:
            return False
        try:
            content, status = self._read(self._path), FileStatus(modified=_modified(stamp))
            check(content)
        except Exception as error:  # whatever is wrong with the file, the service goes on
            cause = message_of(error) or repr(error)
            content, status = self.content, self.status.model_copy(update={"error": cause})
        if _stamp(self._path) != stamp:  # written to meanwhile, so what was read may be a part
            return False
        self._pause = min(2 * self._pause, _LONGEST_PAUSE) if is_retry else 4
        self._looks = 0
        if is_retry and status.error:  # which was reported the first time
            return False
        self._tried, self.content, self.status = stamp, content, status
        if status.error:
            _log.warning(Message(f"Kept the earlier {self._path.name}. ", status.error))
        else:
            _log.info("Took the new %s.", self._path.name)
        return True


def polling(thread: threading.Thread | None, method: Callable[[], None]) -> threading.Thread:
    """A thread that calls a method every ``POLL_SECONDS``: this one, if it is alive."""
    if thread is None or not thread.is_alive():
        thread = threading.Thread(target=_poll, args=[weakref.WeakMethod(method)], daemon=True)
        thread.start()
    return thread


def _poll(method: "weakref.WeakMethod[Callable[[], None]]") -> None:
    """Ends with the application, which a plain reference would keep in memory."""
    while (alive := method()) is not None:
        alive()
        del alive
        time.sleep(POLL_SECONDS)


def _stamp(path: Path) -> tuple[int, ...]:
    """Changes with any write, rename or change of permissions. It is empty for a missing file."""
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino


def _modified(stamp: tuple[int, ...]) -> datetime:
    return datetime.fromtimestamp(stamp[0] / 1e9, UTC) if stamp else datetime.now(UTC)


def _open_model(ready: _Ready, store: Store | None, path: Path) -> tuple[Recommender[Any], str]:
    model: Recommender[Any] = load(path)
    if not model.abilities.recommends:
        raise SettingError(f"{path} holds a {type(model).__name__}, which makes no lists to serve.")
    # A file of xdcf 0.1 has its ranking fitted here, on all cores. A request then uses one.
    model = model.fit_ranker().set_params(threads=1)
    if store is not None:
        model = following.attach(model, store.salt, path.stat().st_mtime)
    return ready(model), version_of(path)[0]


def _stocked(model: Recommender[Any], ready: _Ready, stock: Any, columns: Any) -> Recommender[Any]:
    model = model if stock is None else ready(model.with_catalogue(stock))
    model.query([], columns=columns)  # refuses a column that the catalogue lacks
    return model


def warm_up(model: Recommender[Any]) -> Recommender[Any]:
    """Make one list, so that no request waits for the tables that the first one builds."""
    model.lists(model.query("?", 1, domain=model.domains[0] or None))
    return model


def _for_workers(model: Recommender[Any]) -> Recommender[Any]:
    """Shared, with the tables that lists derive. A passing copy builds them, and the core's own."""
    model = warm_up(shared(model))
    if isinstance(model.ranking, Ranking):
        model.ranking.build_tables()
    return shared(model)


def _read_items(path: Path) -> IdTable:
    table = read_id_table(path, "item")
    if table.user is not None:
        raise DataError(f"{path} has a column of users. It must list items, for everyone.")
    return table
