"""Keeping a model up to date: new events or stock, forgetting, and signs of a truncated refit."""

import logging
from collections import defaultdict
from dataclasses import replace
from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from xdcf.arrays import UNKNOWN, Codes, Doubles, Mask, Offsets, counts_of, lookup, owners
from xdcf.data.catalogue.availability import availability_notes
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.clock import DAY, UNDATED, date_of
from xdcf.data.events import Events, encode_kinds
from xdcf.data.histories import Histories
from xdcf.data.ids import Entities, IdColumn
from xdcf.data.index import Index, Role
from xdcf.data.log.batches import fingerprint, giving_way, new_rows
from xdcf.data.log.event_log import Tombstones, histories_of
from xdcf.data.new_ids import NewIds, append_ids, old_codes
from xdcf.data.reading.api import read_table
from xdcf.data.reading.inputs import by_market, described, feature_rows, offers_of
from xdcf.data.reading.side_tables import FeatureTable, IdTable
from xdcf.data.sparse import Sparse
from xdcf.data.table import Table
from xdcf.errors import DataError, UnsupportedError
from xdcf.messages import ByInterface, Message, Option, counted, joined, listed
from xdcf.models.fitted import Fitted, ready
from xdcf.models.learned import Folding
from xdcf.models.training import Groups, RatingRows
from xdcf.ranking.ranking import Ranking

_Features = dict[Role, FeatureTable]

_log = logging.getLogger(__name__)
NO_EVENTS: Final = Table(IdColumn.repeated("none", 0), IdColumn.repeated("none", 0))
_MOST_LOST_TIME: Final = 10 * DAY
# A domain or a kind with fewer events may halve by chance.
_FEWEST: Final = 200
_ROWS_SAMPLED: Final = 10_000


def fold_in(fitted: Fitted[Any], source: Any, features: _Features, threads: int) -> Fitted[Any]:
    batch = NO_EVENTS if source is None else read_new(fitted, source)
    return with_rows(*rows_to_add(fitted, batch, threads), features, threads)


def rows_to_add(fitted: Fitted[Any], batch: Table, threads: int) -> tuple[Fitted[Any], Table]:
    """The model as it is once it has seen the ``batch``, with notes, and the rows that it lacks."""
    fitted.parts(threads)  # a part that is built later would know only the old events
    log = fitted.log.get()
    if log.items_only:
        cause = "This model holds the items' side alone, and an update needs the earlier events too"
        raise UnsupportedError(f"{cause}. Fit it again.")
    events = encoded(fitted, batch)
    is_new, notes = new_rows(log, batch, events)
    if log.store is not None and is_new.any():
        is_new, notes = new_rows(log := giving_way(log, events, is_new), batch, events)
    log = replace(log, batches=np.union1d(log.batches, fingerprint(batch)))
    fitted = replace(fitted, log=ready(log), notes=(*batch.notes, *notes))
    return fitted, batch if is_new.all() else batch.take(is_new)


def encoded(fitted: Fitted[Any], table: Table) -> Events:
    pairs = fitted.index.encode(table)
    rated = takes_ratings(fitted)[pairs.domain]
    return fitted.log.get().encoded(table, pairs, fitted.index, rated, "fold_in")


def with_rows(fitted: Fitted[Any], table: Table, features: _Features, threads: int) -> Fitted[Any]:
    """With all of these rows, and its ranking brought up to date."""
    before, events, notes = fitted.index, encoded(fitted, table), list(fitted.notes)
    if "user" in features:
        features = features | {"user": _without_forgotten(fitted, features["user"])}
    if not len(table) and not features:
        return fitted

    index = append_ids(before, NewIds.of_table(before, table, "fold_in") + described(features))
    if events.rating is not None and index.unrated:
        rated = {index.domains[code] for code in np.unique(events.domain[~np.isnan(events.rating)])}
        index = replace(index, unrated=tuple(name for name in index.unrated if name not in rated))
    events = replace(events, index=index, **index.find(table, events.domain)._asdict())
    fitted = fitted.renumbered(index, old_codes(len(before.users), len(index.users)))
    fitted = _with_features(fitted, events, features)
    new = histories_of(events, len(index.users), threads)
    fitted = with_events(fitted, new, events.kinds, threads, learn_items=True)
    log = fitted.log.get().with_guests(events, threads).with_clock()
    log = replace(log, products=log.items.products(index) if log.items else None)
    ranking = fitted.settings._update_ranking(fitted.ranking.get(), index, log, threads)

    users = counted(len(index.users) - len(before.users), "new user")
    items = counted(len(index.items) - len(before.items), "new item")
    notes.append(f"Added {counted(len(table), 'event')}, {users} and {items}.")
    if isinstance(ranking, Ranking) and ranking.event_count != fitted.ranking.get().event_count:
        notes.append("The events have grown by a tenth, so the ranking was fitted again.")
    notes += log.roles.notes(replace(events, kinds=encode_kinds(table.kind)[1], rating=None))
    notes += log.clock.notes() if log.clock else []
    notes += availability_notes(log.items) if log.items and "item" in features else []
    if new.stars is not None and fitted.parameter_rows and not isinstance(fitted.learned, Folding):
        notes.append("The ratings shape the lists. Predicted ratings learn from them at a fit.")
    _log.info(joined(" ", notes))
    return replace(fitted, log=ready(log), ranking=ready(ranking), notes=tuple(notes))


def with_catalogue(fitted: Fitted[Any], features: FeatureTable, threads: int) -> Fitted[Any]:
    fitted.parts(threads)  # a part that is built later would learn from the new values
    log, index = fitted.log.get(), fitted.index
    row_of = feature_rows(index, "item", features)
    if not (count := int(np.count_nonzero(row_of >= 0))):
        examples = f"{features.ids.at(0)!r}. Its own IDs look like {index.items.names[0].as_py()!r}"
        raise DataError(f"The model has none of the catalogue's items, such as {examples}.")
    earlier = log.items or Catalogue.of("item", None, row_of)
    items = by_market(earlier, earlier.with_values(features.columns, row_of), index, features)
    notes = [f"Took new values for {counted(count, 'item')}.", *availability_notes(items)]
    if added := [column.name for column in items.columns[len(earlier.columns) :]]:
        notes.insert(1, f"New columns: {listed(added)}.")
    if new := len(np.unique(features.ids.codes[~index.items.has(features.ids)])):
        adds = ByInterface("fold_in(item_features=)", "xdcf update --item-features")
        notes.append(Message(f"Left out {counted(new, 'unknown item')}, which ", adds, " can add."))
    stocked = replace(log, items=items)
    vars(stocked)["prepared"] = log.prepared  # spares the next list a pass over all events
    return replace(fitted, log=ready(stocked), notes=tuple(notes))


def with_events(
    fitted: Fitted[Any], new: Histories, kinds: tuple[str, ...], threads: int, learn_items: bool
) -> Fitted[Any]:
    """With these events in its histories. A ``Folding`` model also learns from their ratings."""
    log, learned, index = fitted.log.get(), fitted.learned, fitted.index
    histories = log.histories.followed_by(new, threads)
    if new.stars is not None and new.stars.any() and isinstance(learned, Folding):
        rated = new.take(new.stars > 0)
        users = np.flatnonzero(rated.counts()).astype(np.int32)
        raters = _groups(index, RatingRows.latest(histories.of_users(users), index, threads), users)
        learned = learned.refit(raters, threads)
        # Items that the fit learned stay as they are, and so do the other users' predictions.
        assert fitted.parameter_rows is not None
        late = np.unique(rated.item[fitted.parameter_rows.items[rated.item] < 0])
        if learn_items and len(late):
            rows = RatingRows.latest(histories.take(np.isin(histories.item, late)), index, threads)
            learned = learned.refit(_groups(index, rows, late, by_item=True), threads)
            learned = learned.refit(raters, threads)
    log = replace(log, histories=histories, kinds=kinds)
    return replace(fitted, log=ready(log), learned=learned)


def read_new(fitted: Fitted[Any], source: Any, **options: Any) -> Table:
    """New rows, read as the model's ``fit`` would: no ratings may pass for purchases unnoticed."""
    has_ratings = fitted.parameter_rows is not None
    table = read_table(source, None if has_ratings else "events", index=fitted.index, **options)
    return fitted.log.get().respelt(table)


def takes_ratings(fitted: Fitted[Any]) -> Mask:
    """The domains in which a new rating counts as one. In the others it is a plain event."""
    return fitted.index.rated | isinstance(fitted.learned, Folding)


def _without_forgotten(fitted: Fitted[Any], users: FeatureTable) -> FeatureTable:
    """Features have no date, so they bring nobody back."""
    index = fitted.index
    barred = fitted.log.get().bars(users.ids, index.domain_codes(users.domain, len(users.ids)))
    kept = np.flatnonzero(~barred | index.users.has(users.ids))
    return FeatureTable._make(None if part is None else part.take(kept) for part in users)


def _groups(index: Index, rows: RatingRows, codes: Codes, by_item: bool = False) -> Groups:
    """The rows of the users ``codes``, or by item all the rows, whose items are ``codes``.

    They are sorted by ID and not by code, so that no random draw depends on when an ID arrived.
    """
    user, item_keys = owners(rows.starts), index.items.sort_keys(rows.item)
    if by_item:
        codes = codes[index.items.sort_keys(codes).argsort()]
        order = np.lexsort((index.users.sort_keys(user), item_keys))
        starts = np.append(item_keys[order].searchsorted(index.items.sort_keys(codes)), len(rows))
    else:
        order, starts = np.lexsort((item_keys, user)), rows.starts
    other = user if by_item else rows.item
    other, domain, stars = other[order], rows.domain[order], rows.stars[order]
    return Groups(not by_item, codes, starts, other, domain, stars, index.to_levels(stars, domain))


def _with_features(fitted: Fitted[Any], events: Events, features: _Features) -> Fitted[Any]:
    """The catalogues with new and changed rows, under the encoders of the fit."""
    log, index, learned = fitted.log.get(), fitted.index, fitted.learned
    catalogues = dict(zip(("user", "item"), log.features, strict=True))
    changed = {role: np.zeros(0, np.int32) for role in catalogues}
    for role, table in features.items():
        if (catalogue := catalogues[role]) is None:
            cause = f"The model holds no {role} features, so it has no way to read new ones."
            raise DataError(cause, " Fit it again with ", Option(f"{role}_features"), ".")
        row_of = feature_rows(index, role, table)
        new = catalogue.extended(table.columns, row_of)
        catalogues[role] = by_market(catalogue, new, index, table) if role == "item" else new
        changed[role] = np.flatnonzero(row_of >= 0).astype(np.int32)
    users, items = catalogues.values()
    if features and isinstance(learned, Folding):
        # What has ratings keeps what they taught, also through a match in another shop.
        assert fitted.parameter_rows is not None
        fresh = changed["item"][fitted.parameter_rows.items[changed["item"]] < 0]
        rated = RatingRows.latest(log.histories, index, 1).pairs()
        if users is not None:
            unrated = np.setdiff1d(changed["user"], rated.user)
            learned = learned.with_features(index, "user", users, unrated)
        if items is not None:
            learned = learned.with_features(index, "item", items, np.setdiff1d(fresh, rated.item))
    items = items or log.items  # which may be of reviews alone
    if items is not None and events.review is not None:
        items = items.extended(None, np.full(len(items), -1), (events.item, events.review))
    is_one_range = log.offers is not None and log.offers.counts()[-1] > 0
    if (offers := offers_of(index, features.get("item"), is_one_range)) is not None:
        log = replace(log, offers=offers.union(log.offers or offers))
    return replace(fitted, log=ready(replace(log, users=users, items=items)), learned=learned)


def without_users(fitted: Fitted[Any], gone: Mask, named: IdTable, threads: int) -> Fitted[Any]:
    """Every ID in ``named`` gets a tombstone: one unknown today may be in tonight's rows."""
    fitted.parts(threads)  # a part that is built later would still hold the events of all
    if gone.all() and len(gone):
        raise DataError("These are all the model's users. To forget them, delete the model.")
    events = counted(int(fitted.log.get().histories.counts()[gone].sum()), "event")
    note = f"Forgot {counted(int(gone.sum()), 'user')} and their {events}."
    index = fitted.index.with_users(fitted.index.users.take(~gone))
    fitted = fitted.renumbered(index, np.flatnonzero(~gone).astype(np.int32))

    log, learned, rows = fitted.log.get(), fitted.learned, fitted.parameter_rows
    domain = index.domain_codes(None if index.users.shared else named.domain, len(named.ids))
    forgotten = (log.forgotten or Tombstones()).adding(named.ids, domain, log.clock)
    log = replace(log, forgotten=forgotten)
    if rows is not None and not isinstance(learned, Folding):
        kept = rows.users >= 0
        learned = learned.keep_users(rows.users[kept])
        users = np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, UNKNOWN)
        rows = replace(rows, users=users, user_count=int(kept.sum()))
    return replace(fitted, log=ready(log), learned=learned, parameter_rows=rows, notes=(note,))


def signs_of_truncation(earlier: Fitted[Any], new: Fitted[Any]) -> list[str]:
    """Of the new fit's export, each with its figure in both. Different shops give none."""
    before, now = _times_by_part(earlier), _times_by_part(new)
    parts = [x for x in before if x in now and len(before[x]) >= (1 if x == "events" else _FEWEST)]
    halved = [x for x in parts if len(now[x]) < len(before[x]) / 2]
    found = [f"{len(now[x]):,} {x}, against {len(before[x]):,}" for x in halved[:1]]
    clock, new_clock = earlier.log.get().clock, new.log.get().clock
    if clock and new_clock:
        ends = {"events up to": (new_clock.latest, clock.latest)}
        # One domain or kind may stop early, or weeks may be missing before a last day.
        for part in () if halved else parts:
            own, old = now[part][-len(before[part]) :], before[part]
            ends[f"98% of its {part} by"] = own[-1 - len(own) // 50], old[-1 - len(old) // 50]
        for what, (end, old_end) in ends.items():
            if end > UNDATED and np.diff(clock.read(np.array([end, old_end]))) > _MOST_LOST_TIME:
                found.append(f"{what} {date_of(end)}, against {date_of(old_end)}")
                break
    return found if found and _is_same_shop(earlier, new) else []


def _times_by_part(fitted: Fitted[Any]) -> dict[str, Doubles]:
    """The sorted times of all events, and of those in each domain and of each kind."""
    log = fitted.log.get()
    if log.items_only:
        return {"events": np.broadcast_to(UNDATED, log.left_out)}
    parts = defaultdict[str, list[Doubles]](list)
    for events in filter(None, (log.histories, log.guests)):
        times = np.full(len(events), UNDATED) if events.time is None else events.time
        times = log.clock.in_real_time().read(times) if log.clock else times
        parts["events"].append(times)
        groups: Any = {"in": (fitted.index.domains, events.domain), "of": (log.kinds, events.kind)}
        for word, (names, codes) in groups.items():
            if codes is not None and any(names):
                for code, rows in pd.Series(times).groupby(codes).indices.items():
                    parts[f"events {word} {names[code]!r}"].append(times[rows])
    return {name: np.sort(np.concatenate(times)) for name, times in parts.items()}


def _is_same_shop(earlier: Fitted[Any], new: Fitted[Any]) -> bool:
    """Most of the new items are known. Numbers collide by chance, so then events must agree."""
    old, own = earlier.log.get().histories, new.log.get().histories
    items = _codes_in(earlier.index.items, new.index.items)
    some = own.sampled(len(own) // _ROWS_SAMPLED + 1)
    sampled = items[own.item[some]] if len(own) else items
    if (sampled >= 0).mean() < 0.5:
        return False
    ids = new.index.users.names, new.index.items.names
    if not (len(old) and len(own)) or any(pc.utf8_is_digit(x).false_count for x in ids):
        return True
    users = _codes_in(earlier.index.users, new.index.users)[owners(own.starts)[some]]
    held = Sparse(old.starts, old.item, 0).holds(users, sampled)
    sales = lookup(counts_of(old.item, len(earlier.index.items)), items)
    with np.errstate(invalid="ignore", divide="ignore"):
        agreement = np.corrcoef(np.log1p([sales, counts_of(own.item, len(items))]))[0, 1]
    return bool(held.mean() > 0.5 or agreement > 0.5)


def _codes_in(known: Entities, side: Entities) -> Offsets:
    """For each of ``side``, the first code that its ID has among the ``known``, or -1."""
    rows, codes = known.find_everywhere(side.column())
    first = np.full(len(side), UNKNOWN)
    first[rows[::-1]] = codes[::-1]  # the last to be written stays
    return first
