"""A new model from a store and any files, tested against the one that is served."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import numpy as np

from xdcf.arrays import Mask
from xdcf.data.clock import DAY, LEAST_DATE
from xdcf.data.events import Events, Ratings
from xdcf.data.id_types import have_type
from xdcf.data.log.batches import end_of
from xdcf.data.log.event_log import Tombstones, usual_kind, with_kinds
from xdcf.data.matching import among
from xdcf.data.reading.api import read, read_events
from xdcf.data.reading.source import Source
from xdcf.data.roles import RATING_KIND, Roles, meaning_of
from xdcf.data.table import Table
from xdcf.errors import DataError, ModelFileError, SettingError, warn
from xdcf.live import gate
from xdcf.live.database import PER_SECOND
from xdcf.live.kept import kept_files
from xdcf.live.products import as_table, undescribed, with_products
from xdcf.live.store import Store
from xdcf.messages import counted
from xdcf.models import following
from xdcf.models.following import Follower, mark_of
from xdcf.models.loading import load

# A file may be in local time, so a row from before a deletion can seem to be this much later.
_ZONES: Final = 14 * 3600


class Refresh:
    """One run, under the lock of the model at ``path``. It first erases the deleted users there."""

    def __init__(
        self, store: Store, path: Path, allow_worse: bool, say: Callable[[str], None]
    ) -> None:
        self._path, self._say = path, say
        self._store, self._allow_worse, self._position = store, allow_worse, store.position()
        self._deletions, self._products = store.departures(), store.products()
        hashes = np.array([*self._deletions], np.int64) ^ -1  # in every domain
        times = np.array([*self._deletions.values()]) / PER_SECOND + _ZONES
        self._tombstones = Tombstones(store.salt, np.sort(hashes), times[hashes.argsort()])
        self._served: Follower | None = None
        for file in [*(kept_files(path) if self._deletions else ()), path]:
            self._served = self._purged(file)

    def update(self, path: Path, ratings: Any = None, **features: Any) -> Follower:
        """The model at ``path``, as after ``fold_in``, with what the store has gained since."""
        model = (path == self._path and self._served) or self._opened(path)
        position = mark_of(model).position
        gone = self._store.departures(position, joined=True) | self._deletions
        model = following.marked(self._without(model, gone), deleted=self._tombstones)
        stored = following.usable(model, self._store.events(position, self._position))
        new, rows, given = following.rows_to_add(model, ratings)
        stored = self._beside_files(stored, [given])
        rows = Table.stack([part for part in (rows, stored) if len(part)] or [stored])
        times = rows.filled("timestamp")
        start = gate.start_of_test(times, 0.5, len(model.histories) + len(rows))
        earlier, test = rows.take(~(times >= start)), rows.take(times >= start)
        new = following.with_rows(new, earlier, **features)
        return self._finished(new, model, stored.take(stored.filled("timestamp") < start), [test])

    def stored_events(self) -> Table:
        """All of them, for a fit with no files."""
        if not len(table := self._store.events(0, self._position)):
            raise DataError(f"The store {self._store} has no events yet. Give a file of them.")
        return with_kinds(table, (_purchase(table), RATING_KIND), 0)

    def fit(self, model: Any, events: Events, has_files: bool, **tables: Any) -> Follower:
        """``tables`` are those of ``Model.fit``. Without files, the events are the store's own."""
        served, others = self._served, tables.pop("interactions", None) or []
        position = 0 if served is None else mark_of(served).position
        old = self._store.events(0, position if has_files else 0)
        new = self._store.events(position, self._position)
        word = _purchase(Table.stack([old, new]))
        files = [events, *(read_events(each, rating=False) for each in others)]
        files = [_named(self._undeleted(each) if has_files else each, word) for each in files]
        tables_of_files = [_rows_of(each) for each in files]
        stored = [
            self._beside(part, files, tables_of_files, word)
            for part in ([old, new] if has_files else [])
        ]

        # A test row must be new to the served model, in whichever part it is.
        clock = served.event_log.clock if served and served.event_log.has_dates else None
        last = clock.last if clock else np.inf
        times = [
            np.where((at := x.filled("timestamp")) > last, at, np.nan) for x in tables_of_files
        ]
        times = [np.where(x < time.time() + DAY, x, np.nan) for x in times]
        times += [np.full(len(stored[0]), np.nan), stored[1].filled("timestamp")] if stored else []
        total = sum(map(len, times)) if served else 0
        start = gate.start_of_test(np.concatenate(times), 1, total)
        parts = [*zip([*tables_of_files, *stored], [x >= start for x in times], strict=True)]
        files = [
            x.take(~held) if held.any() else x for x, (_, held) in zip(files, parts, strict=False)
        ]
        events, interactions = _joined(files, [x.take(~held) for x, held in parts[len(files) :]])

        if self._products and "item_features" not in tables:
            catalogue = as_table(self._products)
            if catalogue.columns.num_columns and events.index.items.has(catalogue.ids).any():
                tables["item_features"] = catalogue
        model.fit(events, interactions=interactions or None, **tables)
        model = following.marked(
            following.following(model, self._store.salt, 0), deleted=self._tombstones
        )
        if model.event_log.users is not None:  # the deleted whom only their features brought
            barred = self._tombstones.bar(model.index.users.column(), model.index.users.home, None)
            model = following.without(model, barred & (model.histories.counts() == 0))
        recent = new.take(new.filled("timestamp") < start)
        recent = recent if served is None else following.usable(served, recent)
        model = self._finished(model, served, recent, [x.take(held) for x, held in parts])
        ends = [end_of(x.timestamp, time.time()) for x in tables_of_files if has_files]
        return following.marked(model, files_end=max(ends, default=0.0))

    def _finished(
        self, new: Follower, served: Follower | None, recent: Table, test: list[Table]
    ) -> Follower:
        """Test it, and then add the test's rows and the products."""
        notes = [*new.notes]
        if served is not None:
            notes.append(
                gate.check(new, served, recent, _in_words_of(served, test), self._allow_worse)
            )
        new = with_products(new, self._products)[0]
        rows, arrivals = _in_words_of(new, test), undescribed(new, self._products)
        if len(rows) or arrivals:
            new = following.with_rows(following.noted(new, []), rows, arrivals)
            notes.append(f"Then it {new.notes[0][0].lower()}{new.notes[0][1:]}")
        new, faults = with_products(new, self._products)
        for fault in faults:
            warn(fault)
        return following.noted(following.marked(new, position=self._position), notes)

    def _opened(self, path: Path) -> Follower:
        return following.following(load(path), self._store.salt, path.stat().st_mtime)

    def _purged(self, file: Path) -> Follower | None:
        try:
            model = self._opened(file)
        except (ModelFileError, SettingError):  # there is none, or none that could be served
            return None
        if (purged := self._without(model, self._deletions)) is not model:
            purged = following.marked(purged, deleted=self._tombstones)
            purged.save(file)
            count = len(model.index.users) - len(purged.index.users)
            self._say(f"Erased {counted(count, 'deleted user')} from {file}.")
        return purged

    def _without(self, model: Follower, departures: dict[int, int]) -> Follower:
        users, position = model.index.users, mark_of(model).position
        gone = np.array(self._store.departed(users.names.to_pylist(), departures, position), bool)[
            users.name
        ]
        return following.without(model, gone) if gone.any() else model

    def _undeleted(self, events: Events) -> Events:
        if not self._deletions:
            return events
        barred = self._tombstones.bar(
            events.index.users.column(events.user), events.domain, events.timestamp
        )
        if barred.any():
            self._say(f"Left out {counted(int(barred.sum()), 'event')} of deleted users.")
        return events.take(~barred) if barred.any() else events

    def _beside(self, stored: Table, files: list[Events], rows: list[Table], word: str) -> Table:
        """The store's rows that count beside the ``rows`` of a fit's files, in their words."""
        main = files[0]
        kinds = (*dict.fromkeys(x for each in rows for x in each.filled("kind").names.to_pylist()),)
        bought = [x for x in kinds if meaning_of(x) == "purchase"]
        usual = (
            main.kinds[usual_kind(main, Roles.with_targets(bought or kinds))]
            if main.kinds
            else (*bought, word)[0]
        )
        stored, faults = following.placed(main.index, stored, main.index.rated)
        stored = with_kinds(stored, (usual, *kinds), 0)
        barred = sum(faults.values(), following.beyond_the_kinds(stored, len(kinds)))
        for each, table in zip(files, rows, strict=True):
            if not _is_dated(table):  # then only a pair can show that a file has the event
                barred |= among(each.index.find(stored), each.pairs) & _among_kinds(stored, table)
        return self._beside_files(stored.take(~barred), rows)

    def _beside_files(self, stored: Table, files: list[Table]) -> Table:
        """Of a kind that the files hold, only the store's later events count."""
        is_covered = np.zeros(len(stored), bool)
        for table in filter(_is_dated, files):
            kind, times = table.filled("kind"), table.filled("timestamp")
            for code, name in enumerate(kind.names.to_pylist()):
                if (own := times[kind.codes == code]).size:
                    is_earlier = stored.filled("timestamp") <= end_of(own, time.time())
                    is_covered |= is_earlier & (
                        stored.filled("kind").places_in([name], np.uint8) == 0
                    )
        if count := int(is_covered.sum()):
            self._say(f"Left out {counted(count, 'stored event')} that the files cover.")
        return stored.take(~is_covered)


def _is_dated(table: Table) -> bool:
    return bool((table.filled("timestamp") > LEAST_DATE).any())


def _among_kinds(stored: Table, file: Table) -> Mask:
    kinds = file.filled("kind").used_names()
    return stored.filled("kind").places_in(kinds, np.int32) < len(kinds)


def _purchase(stored: Table) -> str:
    """The store's word for one."""
    kinds = stored.filled("kind").names.to_pylist()
    return next((x for x in kinds if meaning_of(x) == "purchase"), "purchase")


def _named(events: Events, purchase: str) -> Events:
    """Events that name no kind are purchases, so that the store's clicks do not pass for some."""
    if events.kinds or isinstance(events, Ratings):
        return events
    return replace(events, kind=np.zeros(len(events), np.uint8), kinds=(purchase,))


def _rows_of(events: Events) -> Table:
    return with_kinds(events.to_table(), events.kinds or (RATING_KIND,), 0)


def _in_words_of(model: Follower, parts: list[Table]) -> Table:
    tables = [following.usable(model, part, are_new=True) for part in parts]
    return Table.stack([table for table in tables if len(table)] or tables[:1])


def _joined(files: list[Events], stored: list[Table]) -> tuple[Events, list[Any]]:
    """The main events and the interactions. Beside ratings, unrated rows are interactions."""
    main, *others = files
    if not (stored := [part for part in stored if len(part)]):
        return main, [*others]
    rows, index = Table.stack(stored), main.index
    if main.timestamp is None or not (main.timestamp > LEAST_DATE).any():
        rows = replace(rows, timestamp=None)
    for role, side in [("user", index.users), ("item", index.items)]:
        ids = getattr(rows, role)
        if have_type(ids.names.filter(np.array([*map(bool, ids.names.to_pylist())])), side.id_type):
            rows = replace(rows, **{role: replace(ids, id_type=side.id_type)})
    if not isinstance(main, Ratings):
        return read_events([main, Source(rows, guests=index.guests)]), [*others]
    is_rated = ~np.isnan(rows.filled("rating")) & ~rows.user.is_guest()
    main = read([main, rows.take(is_rated)], duplicates="last") if is_rated.any() else main
    return main, [*others, *([] if is_rated.all() else [rows.take(~is_rated)])]
