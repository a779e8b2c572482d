"""A store's events beside those of files, which may hold some of the same."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from xdcf.arrays import Doubles, Mask
from xdcf.data.clock import LEAST_DATE
from xdcf.data.events import Events, Ratings
from xdcf.data.id_types import have_type
from xdcf.data.log.batches import ARRIVAL_SECONDS, end_of, pair_hashes
from xdcf.data.log.event_log import usual_kind, with_kinds
from xdcf.data.reading.api import read, read_events
from xdcf.data.reading.source import Source
from xdcf.data.roles import RATING_KIND, Roles, meaning_of
from xdcf.data.table import Table
from xdcf.models.following import with_domains


def covered(stored: Table, files: list[Table]) -> Mask:
    """Of a kind that the files hold, only the store's later events count.

    Beside a file with no dates, those count whose user and item it lacks.
    """
    is_covered = np.zeros(len(stored), bool)
    for table in files:
        kind = table.filled("kind")
        for code, name in enumerate(kind.names.to_pylist()):
            is_held = _held_by(table.take(kind.codes == code), stored)
            is_covered |= is_held & (stored.filled("kind").places_in([name], np.uint8) == 0)
    return is_covered


def _held_by(file: Table, stored: Table) -> Mask:
    if not _are_dates(file.timestamp):
        return np.isin(pair_hashes(stored), pair_hashes(file))
    times, end = stored.filled("timestamp"), end_of(file.timestamp, time.time())
    is_held = times <= end
    # The file's last rows reached the store a moment later.
    near = np.flatnonzero(~is_held & (times <= end + ARRIVAL_SECONDS))
    last = file.take(file.filled("timestamp") > end - ARRIVAL_SECONDS)
    is_held[near] = np.isin(pair_hashes(stored.take(near)), pair_hashes(last))
    return is_held


def word_for_purchase(table: Table) -> str:
    kinds = table.filled("kind").names.to_pylist()
    return next((kind for kind in kinds if meaning_of(kind) == "purchase"), "purchase")


def named(events: Events, purchase: str) -> Events:
    """Events that name no kind are purchases, so that the store's clicks do not pass for some."""
    if events.kinds or isinstance(events, Ratings):
        return events
    return replace(events, kind=np.zeros(len(events), np.uint8), kinds=(purchase,))


def rows_of(events: Events) -> Table:
    return with_kinds(events.to_table(), events.kinds or (RATING_KIND,), 0)


def in_words_of(files: list[Events], stored: Table) -> Table:
    """The rows that a fit of these ``named`` files can take, with their kinds and domains."""
    main, kinds = files[0], [kind for each in files for kind in each.kinds or [RATING_KIND]]
    bought = [kind for kind in kinds if meaning_of(kind) == "purchase"]
    usual = [*bought, word_for_purchase(stored)][0]
    if main.kinds:
        usual = main.kinds[usual_kind(main, Roles.with_targets(bought or kinds))]
    stored, faults = with_domains(main.index, stored, main.index.rated)
    return with_kinds(stored, (usual, *kinds), 0).take(~np.any([*faults.values()], axis=0))


def combined(main: Events, stored: Table) -> tuple[Events, list[Source]]:
    """A fit's main events with these rows. Beside ratings, the unrated are interactions."""
    if not len(stored):
        return main, []
    stored = stored if _are_dates(main.timestamp) else replace(stored, timestamp=None)
    if not isinstance(main, Ratings):
        events, others = read_events([main, Source(stored, guests=main.index.guests)]), []
    else:
        is_rated = ~np.isnan(stored.filled("rating")) & ~stored.user.is_guest()
        rated = Source(stored.take(is_rated))
        events = read([main, rated], duplicates="last") if is_rated.any() else main
        others = [] if is_rated.all() else [Source(stored.take(~is_rated))]
    # The store keeps every ID as text, which must not turn a model's numbers into text.
    typed: dict[str, Any] = {}
    for name in ("users", "items"):
        side, id_type = getattr(events.index, name), getattr(main.index, name).id_type
        typed[name] = replace(side, id_type=id_type) if have_type(side.names, id_type) else side
    return replace(events, index=replace(events.index, **typed)), others


def _are_dates(times: Doubles | None) -> bool:
    return times is not None and bool((times > LEAST_DATE).any())
