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
from xdcf.live.store import Products, Row, Store
from xdcf.models.following import mark_of
from xdcf.models.recommender import Recommender
from xdcf.serving.schemas import StoreStatus
from xdcf.serving.snapshots import Recent, Snapshot, polling

_log = logging.getLogger(__name__)

MAX_WRITES: Final = 256  # that may wait
READ_SECONDS: Final = 1.0  # after which a list goes on without the store
# Of the event loop, for which a read waits for more requests. An idle loop takes no time over them.
_GATHERING_TURNS: Final = 8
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


class Live:
    def __init__(self, store: Store, trial: int, revision: int = -1, deletions: Any = None) -> None:
        self._store, self._trial = store, trial
        self._revision, self._deletions = revision, dict[int, int](deletions or {})
        self._products: Products = {}
        self._changed: dict[
            tuple[str, str], int
        ] = {}  # the revision that last brought each product
        self._products_revision = -1
        self._process = 0
        self._read_error = self._write_error = ""
        # By model: the revision of the products that it has, and the model with them.
        self._stocked = WeakKeyDictionary[Recommender[Any], tuple[int, Recommender[Any] | None]]()
        self._faults: list[str] = []
        self._exposed, self._exposures = set[str](), dict[str, tuple[bool, float]]()
        self._groups: dict[Any, _Group] = {}
        self._writes, self._retry_at = 0, 0.0

    @classmethod
    def of(cls, store: Store | None, trial: trials.Trial | None) -> Self | None:
        return None if store is None else cls(store, trials.begin(store, trial))

    def __reduce__(self) -> tuple[Any, ...]:
        return Live, (self._store, self._trial, self._revision, self._deletions.copy())

    def start(self, report: Callable[[bool], None]) -> None:
        """Read what there is, and keep up. ``report`` is told whether the store is failing."""
        self._report = report
        self._in_this_process()
        wait([self._submit_read((), 0)], WAIT_SECONDS)

    async def up_to_date(self, snapshot: Snapshot, users: Collection[str]) -> Snapshot:
        """With all that the store had acknowledged when the request came."""
        self._in_this_process()
        loop, after = (
            asyncio.get_running_loop(),
            min(mark_of(x.model).position for x in snapshot.arms),
        )
        if (group := self._groups.get(loop)) is None:
            group = self._groups[loop] = _Group(after)
            group.reading = loop.create_task(self._read_for(group))
        group.after = min(group.after, after)
        is_light = len(users) <= 1 and snapshot.long_histories.keys().isdisjoint(users)
        (group.users if is_light else group.alone).update(users)
        recent, events = await asyncio.shield(group.reading)
        if self._products and not all(self._is_stocked(arm.model) for arm in snapshot.arms):
            await asyncio.to_thread(self.stocked, snapshot)
        return self._with_models(snapshot, recent if is_light else self._recent(users, events))

    def stocked(self, snapshot: Snapshot) -> Snapshot:
        """With the store's products in its models. Each takes only what has changed for it."""
        with self._stocking:
            revision, changed = self._products_revision, self._changed.copy()
            for arm in snapshot.arms:
                since, model = self._stocked.get(arm.model, (-1, None))
                if new := {key: self._products[key] for key, at in changed.items() if at > since}:
                    model, self._faults = with_products(model or arm.model, new)
                self._stocked[arm.model] = revision, None if model is arm.model else model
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
        for user in (x for x in users if x not in self._exposed):
            if len(self._exposures) < _MOST_REMEMBERED:
                self._exposures.setdefault(user, (trial.has(user), time.time()))
                self._exposed.add(user)

    def flush(self) -> None:
        """Write down who has had a list, or find out whether the store takes writes again."""
        with suppress(StoreError):
            if some := dict([*self._exposures.copy().items()][:_MOST_EXPOSURES]):
                self._written(trials.record, self._store, self._trial, some)
                for user in some:
                    self._exposures.pop(user, None)
            elif self._write_error:
                self._written(self._store.try_writing)

    def status(self, is_failing: bool) -> StoreStatus:
        elsewhere = "Another worker cannot use the store." if is_failing else None
        return StoreStatus(
            error=self._read_error or self._write_error or elsewhere, notes=self._faults
        )

    def _in_this_process(self) -> None:
        """Neither threads nor connections outlive a fork."""
        if self._process != os.getpid():
            self._process, self._stocking = os.getpid(), threading.Lock()
            self._store.engine.dispose(close=False)
            self._reader, self._writer = (ThreadPoolExecutor(1, "xdcf-store") for _ in range(2))
            self._connection: Any = None
            self._reading: Future[Any] = self._reader.submit(int)
            self._flushing: Future[Any] = self._reading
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
        return Recent({*users}, own, self._store, self._deletions)

    def _submit_read(self, users: Collection[str], after: int) -> Future[dict[str, list[Row]]]:
        self._reading = self._reader.submit(self._read, users, after)
        return self._reading

    def _read(self, users: Collection[str], after: int) -> dict[str, list[Row]]:
        try:
            self._connection = self._connection or self._store.reader()
            revision, events = self._store.recent(self._connection, users, after)
            if revision != self._revision:
                self._deletions |= self._store.departures(min(self._revision, revision))
                self._revision = revision
            if revision != self._products_revision:
                self._products |= (
                    new := self._store.products(min(self._products_revision, revision))
                )
                self._changed |= dict.fromkeys(new, revision)
                self._products_revision = revision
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

    def _is_stocked(self, model: Recommender[Any]) -> bool:
        return self._stocked.get(model, (-1,))[0] == self._products_revision

    def _with_models(self, snapshot: Snapshot, recent: Recent | None) -> Snapshot:
        model = self._stocked.get(snapshot.model, (-1, None))[1] or snapshot.model
        other = snapshot.other and self._with_models(snapshot.other, recent)
        return replace(snapshot, model=model, other=other, recent=recent)
