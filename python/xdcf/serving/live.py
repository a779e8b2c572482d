"""One process's use of the store: what a request must read first, and its writes in turn.

Lists never depend on the store for long. If it is slow or down, they come from the model, with the
deletions and the products that were last read.
"""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Final, Self
from weakref import WeakKeyDictionary

from xdcf.errors import StoreError
from xdcf.live import trials
from xdcf.live.database import WAIT_SECONDS
from xdcf.live.products import with_products
from xdcf.live.store import Row, Store
from xdcf.models.following import mark_of
from xdcf.models.recommender import Recommender
from xdcf.serving.schemas import StoreStatus
from xdcf.serving.snapshots import Recent, Snapshot, polling

_log = logging.getLogger(__name__)

MAX_WRITES: Final = 256  # that may wait
READ_SECONDS: Final = 1.0  # after which a list goes on without the store
# Of the event loop, for which a read waits for more requests. An idle loop takes no time over them.
_GATHERING_TURNS: Final = 24
_RETRY_SECONDS: Final = 1.0
_MOST_EXPOSURES: Final = 10_000  # in one write
_MOST_REMEMBERED: Final = 500_000  # users who are known to have had a list in the trial


@dataclass
class _Group:
    """Requests that came together, and share one read."""

    after: int
    users: set[str] = field(default_factory=set)
    alone: set[str] = field(default_factory=set)  # those who would slow the others' work
    reading: "asyncio.Task[tuple[Recent, dict[str, list[Row]]]]" = field(init=False)


@dataclass
class _Changes:
    """The store's deletions and products. A new worker has them even while the store is down."""

    revision: int = -1
    deletions: dict[int, int] = field(default_factory=dict)
    # The revision that last brought each, and its cells.
    products: dict[tuple[str, str], tuple[int, dict[str, Any]]] = field(default_factory=dict)


class Live:
    def __init__(self, store: Store, trial: int, changes: _Changes) -> None:
        self._store, self._trial, self._changes = store, trial, changes
        self._process = self._last_deletion = self._scrubbed = 0
        self._read_error = self._write_error = ""
        # By model: the revision of the products that it has, and the model with them.
        self._current = WeakKeyDictionary[Recommender[Any], tuple[int, Recommender[Any] | None]]()
        self._faults: list[str] = []
        self._exposed, self._exposures = set[int](), dict[int, tuple[bool, float]]()
        self._groups: dict[Any, _Group] = {}
        self._writes, self._retry_at = 0, 0.0

    @classmethod
    def of(cls, store: Store | None, trial: trials.Trial | None) -> Self | None:
        return None if store is None else cls(store, trials.begin(store, trial), _Changes())

    def __reduce__(self) -> tuple[Any, ...]:
        return Live, (self._store, self._trial, self._changes)

    def start(self, report: Callable[[bool], None]) -> None:
        """Read what there is, and keep up. ``report`` is told whether the store is failing."""
        self._report = report
        self._note()  # a worker that this one replaces may have left a failure
        self._in_this_process()
        wait([self._reading], WAIT_SECONDS)

    async def up_to_date(self, snapshot: Snapshot, users: Collection[str]) -> Snapshot:
        """With all that the store had acknowledged when the request came."""
        self._in_this_process()
        loop = asyncio.get_running_loop()
        after = min(mark_of(arm.model).position for arm in snapshot.arms)
        if (group := self._groups.get(loop)) is None:
            group = self._groups[loop] = _Group(after)
            group.reading = loop.create_task(self._read_for(group))
        group.after = min(group.after, after)
        is_light = len(users) <= 1 and snapshot.long_histories.keys().isdisjoint(users)
        (group.users if is_light else group.alone).update(users)
        recent, events = await asyncio.shield(group.reading)
        revisions = {self._current.get(arm.model, (-1,))[0] for arm in snapshot.arms}
        if self._changes.products and revisions != {self._changes.revision}:
            await asyncio.to_thread(self.with_products, snapshot)
        return self._with_models(snapshot, recent if is_light else self._recent(users, events))

    def with_products(self, snapshot: Snapshot) -> Snapshot:
        """With the store's products in its models. Each takes only what has changed for it."""
        with self._lock:
            changes = self._changes
            for arm in snapshot.arms:
                since, model = self._current.get(arm.model, (-1, None))
                if new := {
                    key: cells for key, (at, cells) in changes.products.items() if at > since
                }:
                    model, self._faults = with_products(model or arm.model, new)
                self._current[arm.model] = changes.revision, None if model is arm.model else model
        return self._with_models(snapshot, None)

    async def write(self, work: Callable[..., Any], snapshot: Snapshot, given: Any) -> Any:
        """What ``work(store, model, given)`` returns, once it is durable."""
        if self._writes >= MAX_WRITES:
            raise StoreError("Too many writes are waiting for the store.")
        self._writes += 1
        try:
            done = self._writer.submit(self._written, work, self._store, snapshot.model, given)
            return await asyncio.wait_for(asyncio.wrap_future(done), 2 * WAIT_SECONDS)
        except TimeoutError:
            self._note(write="The store does not answer.")
            raise StoreError(self._write_error) from None
        finally:
            self._writes -= 1

    def note_lists(self, trial: trials.Trial, users: Collection[str]) -> None:
        """That these users have had a list. It is written a moment later."""
        if len(self._exposed) > _MOST_REMEMBERED:
            self._exposed.clear()
        for user in users:
            key = self._store.hash_of(user)
            if key not in self._exposed and len(self._exposures) < _MOST_REMEMBERED:
                self._exposures.setdefault(key, (trial.has(user), time.time()))
                self._exposed.add(key)

    def flush(self) -> None:
        """Write down who has had a list, and find out whether the store takes writes again."""
        with suppress(StoreError):
            if (deletions := self._last_deletion) != self._scrubbed:
                self._scrubbed = deletions if self._store.scrub() else self._scrubbed
            if some := dict([*self._exposures.copy().items()][:_MOST_EXPOSURES]):
                self._written(trials.record, self._store, self._trial, some)
                for user in some:
                    self._exposures.pop(user, None)
            elif self._write_error:
                self._written(self._store.try_writing)

    def is_hung(self) -> bool:
        return bool(wait([self._reading], READ_SECONDS).not_done)

    def status(self, is_failing: bool) -> StoreStatus:
        elsewhere = "Another worker cannot use the store." if is_failing else None
        return StoreStatus(
            error=self._read_error or self._write_error or elsewhere, notes=self._faults
        )

    def _in_this_process(self) -> None:
        """Neither threads nor connections outlive a fork."""
        if self._process != os.getpid():
            self._process, self._lock = os.getpid(), threading.Lock()
            self._store.engine.dispose(close=False)
            self._reader, self._writer = (ThreadPoolExecutor(1, "xdcf-store") for _ in range(2))
            self._connection: Any = None
            self._flushing = self._writer.submit(self.flush)
            self._submit_read((), 0)
            polling(None, self._keep_up)

    def _keep_up(self) -> None:
        """Also with no requests, so that an outage finds every deletion known."""
        with suppress(RuntimeError):  # the interpreter is ending
            if self._reading.done():
                self._submit_read((), 0)
            if self._flushing.done() and time.monotonic() > self._retry_at:
                self._flushing = self._writer.submit(self.flush)

    async def _read_for(self, group: _Group) -> tuple[Recent, dict[str, list[Row]]]:
        for _ in range(_GATHERING_TURNS):
            await asyncio.sleep(0)
        del self._groups[asyncio.get_running_loop()]
        events: dict[str, list[Row]] = {}
        if not self._read_error or self._reading.done():  # or it would wait in vain
            reading = self._submit_read(group.users | group.alone, group.after)
            try:
                async with asyncio.timeout(READ_SECONDS):
                    events = await asyncio.wrap_future(reading)
            except TimeoutError:
                self._note(read="The store does not answer.")
        return self._recent(group.users, events), events

    def _recent(self, users: Collection[str], events: dict[str, list[Row]]) -> Recent:
        own = {user: events[user] for user in users if user in events}
        return Recent({*users}, own, self._store, self._changes.deletions)

    def _submit_read(self, users: Collection[str], after: int) -> Future[dict[str, list[Row]]]:
        self._reading = self._reader.submit(self._read, users, after)
        return self._reading

    def _read(self, users: Collection[str], after: int) -> dict[str, list[Row]]:
        try:
            self._connection = self._connection or self._store.reader()
            revision, events = self._store.recent(self._connection, users, after)
            if revision != (known := self._changes).revision:
                since = min(known.revision, revision)  # a backup may have been restored
                gone, new = self._store.deletions(since), self._store.products(since)
                products = known.products | {key: (revision, cells) for key, cells in new.items()}
                self._changes = _Changes(revision, known.deletions | gone, products)
                self._last_deletion = revision if gone else self._last_deletion
        except StoreError as error:
            if self._connection is not None:
                self._connection.invalidate()
                self._connection.close()
            self._connection = None
            self._note(read=str(error))
            return {}
        if self._read_error:
            self._note(read="")
        return events

    def _written(self, work: Callable[..., Any], *arguments: Any) -> Any:
        try:
            result = work(*arguments)
        except StoreError as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._note(write=str(error))
            raise
        self._note(write="")
        return result

    def _note(self, read: str | None = None, write: str | None = None) -> None:
        was = self._read_error or self._write_error
        self._read_error = self._read_error if read is None else read
        self._write_error = self._write_error if write is None else write
        self._report(bool(now := self._read_error or self._write_error))
        if bool(now) != bool(was):
            _log.warning(now or "The store works again.")

    def _with_models(self, snapshot: Snapshot, recent: Recent | None) -> Snapshot:
        model = self._current.get(snapshot.model, (-1, None))[1] or snapshot.model
        other = snapshot.other and self._with_models(snapshot.other, recent)
        return replace(snapshot, model=model, other=other, recent=recent)
