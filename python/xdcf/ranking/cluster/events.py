"""The events of a fit as shards on the workers, and what the model keeps of them."""

from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, Final, Self, TypeAlias

import numpy as np
import pyarrow as pa
import scipy

from xdcf.arrays import Offsets, starts_of
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.clock import UNDATED, Clock
from xdcf.data.events import Events, kind_codes
from xdcf.data.histories import Histories, clock_sample
from xdcf.data.ids import Entities, IdColumn, concatenate
from xdcf.data.index import Index
from xdcf.data.log.event_log import EventLog, histories_of, usual_kind
from xdcf.data.new_ids import merge_ids
from xdcf.data.reading.inputs import Inputs, described, feature_rows
from xdcf.data.reading.prepare import Policy, encode
from xdcf.data.reading.side_tables import FeatureTable, read_features
from xdcf.data.reading.source import as_sources
from xdcf.data.readings import Reading
from xdcf.data.roles import Roles
from xdcf.data.sparse import Sparse
from xdcf.data.table import Table
from xdcf.errors import DataError, MemoryLimitError
from xdcf.messages import ColumnOption, Message, Option
from xdcf.ranking.cluster.shuffle import read_shuffled
from xdcf.ranking.cluster.workers import ClusterShards, Named, Parcel, Workers
from xdcf.ranking.shards import Shard, Shards, add_each
from xdcf.runtime import free_memory, require_memory

# The users' rows fit a machine if they take this share of its memory. Joining them takes three
# copies, and a worker that writes lists must hold the model too.
_KEPT_SHARE: Final = 0.25
# The least that a fit needs: five matrices of 128 factors, while two sums of a pass are added.
BYTES_PER_ITEM: Final = 2500

# Some users' IDs, which no other process knows, and their events as they were given.
_Users: TypeAlias = tuple[Entities, Shard]
# One row for each item, domain and kind, at its latest time, and how many events each stands for.
_StandIns: TypeAlias = tuple[Table, Offsets]
_Terms: TypeAlias = tuple[FeatureTable, Sparse] | None  # the users' features, and each row's terms


@dataclass(frozen=True)
class ClusterEvents:
    users: ClusterShards[_Users]
    index: Index  # with no users
    log: EventLog  # the same; it has left out all the events
    profiles: tuple[FeatureTable, Catalogue] | None  # the users' features, and each row encoded
    size: int  # of the users' IDs and events, in bytes
    notes: tuple[str, ...]

    @classmethod
    def read(cls, client: Any, source: Any, options: Named, settings: Named, sides: Named) -> Self:
        """``options`` are as in ``read_events``, ``settings`` the model's, ``sides`` its fit's."""
        workers, policy = Workers.of(client), Policy.pop(options)
        sources = as_sources(source, **options)
        if sides["interactions"] is not None:
            sources += [replace(each, rating=False) for each in as_sources(sides["interactions"])]
        profiles, readings = None, list[Reading]()
        if sides["user_features"] is not None:
            features = read_features(sides["user_features"], "user", readings=readings)
            encoded = Catalogue.of("user", features.columns, np.arange(len(features.ids)))
            profiles = features._replace(columns=pa.table({})), encoded

        tables, survey, notes = read_shuffled(workers, sources, options, policy)
        # Interactions are read without their ratings, which later rows need not be.
        own = (x if sources[0].rating is False else x.heeding("rating") for x in survey.readings)
        survey, shared = replace(survey, readings=(*own, *readings)), policy.shared or "users"
        table, rows = tables.total(_stand_ins, add=_add_stand_ins)
        events = encode(table, survey, shared)
        inputs = Inputs.of(events, sides["item_features"], None, None, settings["product"])
        index, log, more = _item_side(inputs, rows, settings)
        _require_room_for_items(len(index.items), workers)
        terms = profiles and (profiles[0], profiles[1].terms)
        threads = settings["threads"] or workers.threads
        users = tables.map(_encode, index, replace(log, items=None), terms, threads)
        del tables  # so that the workers free them
        count, profiled, size, times, ratings = users.total(_summary, len(users), add=add_each)
        if not count and not users.total(_guests_in_orders):
            raise DataError("No row has a user. Name their column with ", ColumnOption("user"), ".")
        if profiles and not profiled:
            problem = " describes no user that has an event, so nothing can be learned from it."
            example = f" Its IDs look like {profiles[0].ids.at(0)!r}."
            raise DataError(Option("user_features"), problem, example)
        roles = log.roles.with_ratings(*map(np.concatenate, zip(*ratings, strict=True)))
        log = replace(log, clock=Clock.of(*np.hstack(times)), roles=roles, items_only=True)
        where = f"in {len(users):,} shard(s) on {len(workers):,} worker(s)"
        fitted = f"Fitted on {log.left_out:,} events of {count:,} users, {where}."
        return cls(users, index, log, profiles, size, (fitted, *notes, *more))

    def shards(self) -> Shards[Shard]:
        """The events as the ranking sees them."""
        return self.users.map(_prepared, replace(self.log, items=None))

    def kept(self, keep_users: bool | None) -> tuple[Index, EventLog, tuple[str, ...]]:
        """The model's index and log, with the users if they fit one machine, and its notes."""
        room = _KEPT_SHARE * min(self.users.workers.memory, free_memory())
        if keep_users or (keep_users is None and self.size <= room):
            advice = Message("Pass ", Option("keep_users", False), ".")
            require_memory(3 * self.size, "Keeping the users", advice)
            return *self._gathered(), self.notes
        need = f"The users' events take {self.size / 1e6:,.0f} MB"
        cause = f"{need}, and the smallest machine has room for {room / 1e6:,.0f} MB, so the"
        outcome = f"{cause if keep_users is None else 'The'} model holds the items' side alone."
        note = Message(outcome, " Give it a user's events with ", Option("history"), ".")
        nobody = self.profiles and self.profiles[1].rows(np.zeros(0, np.int32))
        log = replace(self.log, users=nobody)
        if self.index.items.shared:  # no event will be there to say what each market sells
            rows = len(self.index.domains) + 1
            sold = self.shards().total(Shard.listings, rows, add=Sparse.union)
            log = replace(log, offers=sold.union(log.offers or sold))
        return self.index, log, (*self.notes, note)

    def _gathered(self) -> tuple[Index, EventLog]:
        index, catalogue = self.index, None
        sides, parts, guests = zip(*self.users.map(_kept).fetch(), strict=True)
        ids, homes = concatenate([x.column() for x in sides]), np.hstack([x.home for x in sides])
        users, codes = Entities.encode(ids, homes, len(index.domains), index.users.shared)
        index = replace(index, users=replace(users, id_type=index.users.id_type))
        if self.profiles is not None:
            features, encoded = self.profiles
            index, moved, *_ = merge_ids(index, described({"user": features}))
            codes, catalogue = moved[codes], encoded.rows(feature_rows(index, "user", features))
        places = np.full(len(index.users), -1)
        places[codes] = np.arange(len(codes))
        some = [each for each in guests if each is not None]
        log = replace(self.log, histories=_stacked(parts).of_users(places), users=catalogue)
        log = replace(log, guests=reduce(Histories.followed_by, some) if some else None)
        return index, replace(log, items_only=False, left_out=0)


def _item_side(inputs: Inputs, rows: Offsets, settings: Named) -> tuple[Index, EventLog, list[str]]:
    """An index and a log with no users, and notes. Stand-ins go the way of a local fit's data."""
    events, index = inputs.events, inputs.events.index
    # The roles, the usual kind and the homes depend on how many events each row stands for.
    roles, nobody = Roles.of(events, settings, rows), np.zeros(0, np.int32)
    log = EventLog.of(events, roles, inputs.items, None, inputs.offers, 1).of_users(nobody)
    log = replace(log, usual_kind=usual_kind(events, roles, rows), left_out=int(rows.sum()))
    if index.items.shared:  # an item's home is its busiest domain, if it has events
        shape = len(index.items), len(index.domains)
        counts = scipy.sparse.csr_array((rows, (events.item, events.domain)), shape)
        busiest = counts.argmax(axis=1).ravel().astype(np.int16)
        home = np.where(np.diff(counts.indptr) > 0, busiest, index.items.home)
        index = replace(index, items=replace(index.items, home=home))
    return index.with_users(index.users.take(nobody)), log, [*inputs.notes, *roles.notes(events)]


def _stand_ins(numbered: tuple[int, Table]) -> _StandIns:
    return _grouped(numbered[1], np.ones(len(numbered[1]), np.int8))


def _add_stand_ins(left: _StandIns, right: _StandIns) -> _StandIns:
    return _grouped(Table.stack([left[0], right[0]]), np.append(left[1], right[1]))


def _grouped(table: Table, rows: Offsets) -> _StandIns:
    ids = {x: each for x in ("item", "domain", "kind") if (each := getattr(table, x)) is not None}
    times = pa.array(table.filled("timestamp"), from_pandas=True)  # NaN as null
    codes = pa.table({x: each.codes for x, each in ids.items()} | {"rows": rows, "time": times})
    groups = codes.group_by([*ids], use_threads=False).aggregate([("rows", "sum"), ("time", "max")])
    columns = {x: replace(each, codes=groups[x].to_numpy()) for x, each in ids.items()}
    user = replace(IdColumn.repeated("1", len(groups)), id_type=table.user.id_type)
    stand_ins = Table(user, timestamp=groups["time_max"].to_numpy(), **columns)
    return stand_ins, groups["rows_sum"].to_numpy()


def _require_room_for_items(count: int, workers: Workers) -> None:
    needed = count * BYTES_PER_ITEM
    if needed > workers.memory:
        raise MemoryLimitError(
            f"Every worker holds the side of all {count:,} items, which needs about "
            f"{needed / 1e9:,.2f} GB, but one may use only {workers.memory / 1e9:,.2f} GB. Give "
            "the workers more memory, or leave out the rarest items."
        )
    require_memory(needed, "The items' side of this fit", "Leave out the rarest items.")


def _encode(
    numbered: tuple[int, Table], index: Index, log: EventLog, profiles: _Terms, threads: int
) -> _Users:
    number, table = numbered
    domain = np.zeros(len(table), np.int16)
    if table.domain is not None:
        domain = table.domain.places_in(index.domains, np.int16)
    users, user = Entities.encode(table.user, domain, len(index.domains), index.users.shared)
    index, item = index.with_users(users), index.items.find(table.item, domain, "item")
    kind = None if table.kind is None else kind_codes(table.kind, log.kinds)
    # Every shard has times, or none.
    details: dict[str, Any] = table.details() | ({} if log.clock else {"timestamp": None})
    events = Events(index, user, item, domain, kind=kind, **details)
    histories = histories_of(events, len(users), threads)
    if log.clock is not None and histories.time is None:
        histories = replace(histories, time=np.full(len(histories), UNDATED))
    terms = profiles and profiles[1].rows(feature_rows(index, "user", profiles[0]))
    guests = log.with_guests(events, threads).guests
    return users, Shard(histories, len(index.items), threads, number, terms, guests)


def _summary(part: _Users, shard_count: int) -> tuple[Any, ...]:
    """Its users, the terms of their profiles, its bytes, and samples of its times and ratings."""
    users, shard = part
    terms = 0 if shard.profiles is None else len(shard.profiles.columns)
    times = clock_sample(shard.histories, shard.guests, shard.number, shard_count)
    return len(users), terms, Parcel(_kept(part)).size, [times], [shard.histories.sampled_ratings()]


def _guests_in_orders(part: _Users) -> int:
    return int(np.count_nonzero(part[1].guests.columns.get("order", 0))) if part[1].guests else 0


def _kept(part: _Users) -> tuple[Entities, Histories, Histories | None]:
    return part[0], part[1].histories, part[1].guests


def _prepared(part: _Users, log: EventLog) -> Shard:
    shard = part[1]
    log = replace(log, histories=shard.histories, guests=shard.guests)
    return Shard.of(log, shard.item_count, shard.threads, shard.number, shard.profiles)


def _stacked(parts: tuple[Histories, ...]) -> Histories:
    """The users of all parts, one after another."""
    columns = ([getattr(part, each.name) for part in parts] for each in fields(Histories)[1:])
    joined: list[Any] = [None if each[0] is None else np.concatenate(each) for each in columns]
    return Histories(starts_of(np.concatenate([part.counts() for part in parts])), *joined)
