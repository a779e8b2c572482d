"""A new model from a store and any files, tested against the one that is served."""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import numpy as np

from xdcf.arrays import Mask
from xdcf.data.events import Events
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.log.batches import end_of
from xdcf.data.log.event_log import Tombstones, with_kinds
from xdcf.data.reading.api import read_events
from xdcf.data.roles import RATING_KIND
from xdcf.data.table import Table
from xdcf.errors import DataError, ModelFileError, SettingError, warn
from xdcf.live import beside_files, gate
from xdcf.live.database import PER_SECOND
from xdcf.live.kept import kept_files
from xdcf.live.products import as_table, undescribed, with_products
from xdcf.live.store import Store
from xdcf.messages import counted
from xdcf.models import following
from xdcf.models.following import Follower, mark_of, with_mark
from xdcf.models.loading import load
from xdcf.models.updating import NO_EVENTS

# A file may be in local time, so a row from before a deletion can seem to be this much later.
_ZONES: Final = 14 * 3600


class Refresh:
    """One run, under the lock of the model at ``path``. It first erases the deleted users there."""

    def __init__(self, store: Store, path: Path, allow_worse: bool, say: Callable[[str], None]):
        self._store, self._path, self._allow_worse, self._say = store, path, allow_worse, say
        self._position = store.position()  # whatever comes later is for the next run
        self._deletions, self._products = store.deletions(), store.products()
        hashes = np.array([*self._deletions], np.int64) ^ NO_DOMAIN
        times = np.array([*self._deletions.values()]) / PER_SECOND + _ZONES
        self._deleted = Tombstones(store.salt, hashes, times).union(Tombstones())
        for file in kept_files(path) if self._deletions else ():
            self._purged(file)
        self._served = self._purged(path)
        if self._served is not None:  # it may know of deletions that a restored backup lacks
            self._deleted = self._deleted.union(mark_of(self._served).deleted)

    def update(self, path: Path, ratings: Any = None, **features: Any) -> Follower:
        """The model at ``path``, as after ``fold_in``, with what the store has gained since."""
        model = (path == self._path and self._served) or self._without_deleted(self._opened(path))
        model = with_mark(model, deleted=self._deleted)
        mark, recent = mark_of(model), self._new_to(model)
        if (visitors := self._departed(model, self._store.logins(mark.position))).any():
            model = following.without_moved(model, visitors, recent)
        new, rows, given = following.rows_to_add(model, ratings)
        if len(rows) and not model.event_log.has_dates:  # it cannot tell which came from the store
            taken = self._store.events(int(mark.files_end * PER_SECOND), mark.position)
            taken = replace(following.usable(model, taken, are_new=True), timestamp=None)
            rows = rows.take(~beside_files.covered(rows, [taken]))
        rows = Table.stack_filled([rows, self._uncovered(recent, [given])])
        test = gate.Test.of_update(model, rows if len(recent) < gate.FEW_EVENTS else recent)
        is_held = test.holds(rows)
        new = following.with_rows(new, rows.take(~is_held), **features)
        return self._finished(new, [gate.check(new, test, self._allow_worse)], rows.take(is_held))

    def fit(self, model: Any, events: Events, has_files: bool, **tables: Any) -> Follower:
        """As ``Model.fit``, with the store. With no files, the events are ``stored_events``."""
        files = [self._undeleted(events) if has_files else events]
        for source in tables.pop("interactions", []):
            files.append(self._undeleted(read_events(source, rating=False)))
        purchase = beside_files.word_for_purchase(self._all)
        files = [beside_files.named(x, purchase) for x in files]
        parts, stored = [*map(beside_files.rows_of, files)], NO_EVENTS
        if has_files:
            stored = self._uncovered(beside_files.in_words_of(files, self._all), parts)
        if self._products and "item_features" not in tables:
            catalogue = as_table(self._products)
            if catalogue.columns.num_columns and events.index.items.has(catalogue.ids).any():
                tables["item_features"] = catalogue

        def fitted(files: list[Events], stored: Table) -> Follower:
            main, unrated = beside_files.combined(files[0], stored)
            own = model.clone().fit(main, interactions=[*files[1:], *unrated] or None, **tables)
            return following.attach(own, self._store.salt, 0)

        new, notes = fitted(files, stored), []
        if self._served is not None:
            test, candidate = gate.Test.of_fit(self._served, self._new_to(self._served)), new
            *held, is_held = map(test.holds, [*parts, stored])
            if any(map(np.any, [*held, is_held])) and not held[0].all():
                earlier = [x.take(~y) if y.any() else x for x, y in zip(files, held, strict=True)]
                with warnings.catch_warnings(action="ignore"):  # the whole fit has given them
                    candidate = fitted(earlier, stored.take(~is_held))
            notes.append(gate.check(candidate, test, self._allow_worse))
        if new.event_log.users is not None:  # the deleted whom only their features brought
            barred = self._deleted.bar(new.index.users.column(), new.index.users.home, None)
            new = following.without(new, barred & (new.histories.counts() == 0))
        ends = [end_of(x.timestamp, time.time()) for x in (parts if has_files else parts[1:])]
        new = with_mark(new, deleted=self._deleted, files_end=max(ends, default=0.0))
        return self._finished(new, notes, NO_EVENTS)

    def stored_events(self) -> Table:
        """All of them, for a fit with no files."""
        if not len(table := self._all):
            raise DataError(f"The store {self._store} has no events yet. Give a file of them.")
        return with_kinds(table, (beside_files.word_for_purchase(table), RATING_KIND), 0)

    @cached_property
    def _all(self) -> Table:
        return self._store.events(0, self._position)

    def _new_to(self, model: Follower) -> Table:
        return following.usable(model, self._store.events(mark_of(model).position, self._position))

    def _finished(self, new: Follower, notes: list[str], rows: Table) -> Follower:
        """With the ``rows`` that its test held back, and with the store's products."""
        notes = [*new.notes, *notes]
        new, faults = with_products(new, self._products)
        if (arrivals := undescribed(new, self._products)) or len(rows):
            new = following.with_rows(with_mark(new, notes=()), rows, arrivals)
            if not new.notes[0].startswith("Added 0 events, 0 new users and 0 "):
                notes.append(new.notes[0].replace("Added", "Then it added"))
            new, faults = with_products(new, self._products)  # it may know more items now
        for fault in faults:
            warn(fault)
        return with_mark(new, notes, position=self._position)

    def _opened(self, path: Path) -> Follower:
        return following.attach(load(path), self._store.salt, path.stat().st_mtime)

    def _purged(self, file: Path) -> Follower | None:
        try:
            model = self._opened(file)
        except (ModelFileError, SettingError):  # there is none, or none that could be served
            return None
        if (purged := self._without_deleted(model)) is not model:
            with_mark(purged, deleted=self._deleted.union(mark_of(model).deleted)).save(file)
            count = len(model.index.users) - len(purged.index.users)
            self._say(f"Erased {counted(count, 'deleted user')} from {file}.")
        return purged

    def _without_deleted(self, model: Follower) -> Follower:
        gone = self._departed(model, self._deletions)
        return following.without(model, gone) if gone.any() else model

    def _departed(self, model: Follower, departures: dict[int, int]) -> Mask:
        users, position = model.index.users, mark_of(model).position
        gone = self._store.departed(users.names.to_pylist(), departures, position)
        return np.array(gone, bool)[users.name]

    def _undeleted(self, events: Events) -> Events:
        users = events.index.users.column(events.user)
        if not (barred := self._deleted.bar(users, events.domain, events.timestamp)).any():
            return events
        self._say(f"Left out {counted(int(barred.sum()), 'event')} of deleted users.")
        return events.take(~barred)

    def _uncovered(self, stored: Table, files: list[Table]) -> Table:
        # The files' own rows are left out for a user who has come back soon after a deletion.
        are_back = self._deleted.bar(stored.user, np.zeros(len(stored), np.int16), stored.timestamp)
        if count := int((is_covered := beside_files.covered(stored, files) & ~are_back).sum()):
            self._say(f"Left out {counted(count, 'stored event')} that the files cover.")
        return stored.take(~is_covered)
