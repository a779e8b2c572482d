"""What a model keeps of its data: each user's events, and the catalogues."""

import secrets
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from typing import Annotated, Any, Final, Self

import numpy as np
import pyarrow as pa

from xdcf.arrays import Array, Codes, Domains, Doubles, Levels, Mask, Offsets, counts_of, lookup
from xdcf.data.catalogue.catalogue import REVIEWS, Catalogue
from xdcf.data.clock import DAY, LEAST_DATE, UNDATED, Clock
from xdcf.data.events import MAX_KINDS, Events, encode_kinds, find_kind, kind_codes
from xdcf.data.histories import CLOCK_SAMPLE, VISIT_GAP, Histories, clock_sample
from xdcf.data.ids import NO_DOMAIN, IdColumn
from xdcf.data.index import Index, Pairs
from xdcf.data.roles import INTEREST, RATING_KIND, ROLES, Roles, meaning_of
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS
from xdcf.data.sparse import Sparse
from xdcf.data.table import OTHER_KIND, Table, take_columns
from xdcf.errors import DataError
from xdcf.messages import listed
from xdcf.storage.shapes import ByItem, Sizes, compressed, require, within

_MOST_OPEN_KINDS: Final = 200  # past these, a store's rarest kinds count for nothing
_FURTHEST: Final = 31 * DAY  # a row dated further ahead has a wrong date, and may be an old one


@dataclass(frozen=True, eq=False)
class Tombstones:
    """What is kept of forgotten users, so that an update does not bring them back.

    That is a salted hash of each ID with its domain, in order, and when it was forgotten.
    """

    salt: Annotated[int, (0, 2**63)] = field(default_factory=lambda: secrets.randbits(63))
    hashes: Annotated[Offsets, "hashes"] = field(default_factory=lambda: np.zeros(0, np.int64))
    times: Annotated[Doubles, "hashes"] = field(default_factory=lambda: np.zeros(0))

    def adding(self, users: IdColumn, domain: Domains, clock: Clock | None) -> Self:
        """``NO_DOMAIN`` is every domain. No time is before the last on the model's ``clock``."""
        now = np.full(len(users), max(time.time(), clock.last if clock else 0))
        return replace(self, hashes=self._hashes(users, domain), times=now).union(self)

    def union(self, earlier: "Tombstones") -> Self:
        """In order, and with those ``earlier`` ones that it lacks. They have the same salt."""
        hashes, newest = np.unique(np.append(self.hashes, earlier.hashes), return_index=True)
        return replace(self, hashes=hashes, times=np.append(self.times, earlier.times)[newest])

    def bar(self, users: IdColumn, domain: Domains, times: Doubles | None) -> Mask:
        """The rows of forgotten users, but for those dated after that."""
        barred = np.zeros(len(users), bool)
        times = np.full(len(users), np.nan) if times is None else times
        for where in (np.full_like(domain, NO_DOMAIN), domain):
            hashes = self._hashes(users, where)
            places = self.hashes.searchsorted(hashes)
            since = lookup(self.times, places)
            is_new = (times > since) & (times < np.maximum(since, time.time()) + _FURTHEST)
            barred |= (lookup(self.hashes, places) == hashes) & ~is_new
        return barred

    def _hashes(self, users: IdColumn, domain: Domains) -> Offsets:
        hashes = [salted_hash(self.salt, name) for name in users.names.to_pylist()]
        return np.array(hashes, np.int64)[users.codes] ^ domain


def salted_hash(salt: int, name: str) -> int:
    digest = blake2b(name.encode(), digest_size=8, key=salt.to_bytes(8)).digest()
    return int.from_bytes(digest, "little", signed=True)


@dataclass(frozen=True, eq=False)
class StoreMark:
    """How far a model has followed the store of a live service."""

    deleted: Tombstones  # under the store's own salt
    position: int = 0  # later events are not in the model
    files_end: float = 0.0  # the events of its files end at this time


@dataclass(frozen=True, eq=False)
class EventLog:
    """Lists are made from this, and ``history=``, ``fold_in`` and ``forget`` edit it.

    Its events are as they were given. ``prepared`` gives them as a ranking sees them.
    """

    histories: Histories
    guests: Histories | None = None  # of no known user, as one history
    kinds: tuple[str, ...] = ()
    usual_kind: int = 0  # of a new event that names none
    roles: Roles = field(default_factory=Roles)
    clock: Clock | None = None  # None if no event has a time
    items: Catalogue | None = None
    users: Catalogue | None = None
    # The fingerprints of the undated batches that updates have added.
    batches: Annotated[Offsets, "batches"] = field(default_factory=lambda: np.zeros(0, np.int64))
    items_only: bool = False  # the users' events were too many to keep, so there are no users
    left_out: int = 0  # how many events those were
    forgotten: Tombstones | None = None
    # Of shared items: those that the catalogue offers in each domain, and last those in all.
    offers: Sparse | None = None
    products: ByItem[Codes | None] = None  # the variant as which a ranking knows each item
    store: StoreMark | None = None  # with one, it takes any kind of event

    @classmethod
    def of(
        cls,
        events: Events,
        roles: Roles,
        items: Catalogue | None,
        users: Catalogue | None,
        offers: Sparse | None,
        threads: int,
    ) -> Self:
        """Reviews describe the items here, unless a catalogue holds them already."""
        if items is None and events.review is not None:
            no_rows = np.full(len(events.index.items), -1)
            items = Catalogue.of("item", None, no_rows, (events.item, events.review))
        histories = histories_of(events, len(events.index.users), threads)
        usual = usual_kind(events, roles)
        log = cls(histories, None, events.kinds, usual, roles, None, items, users, offers=offers)
        log = replace(log, products=items.products(events.index) if items else None)
        return log.with_guests(events, threads).with_clock()

    def with_guests(self, events: Events, threads: int) -> Self:
        """With the guests' rows among these events."""
        if events.user.min(initial=0) >= 0:
            return self
        as_one = replace(events, user=np.where(events.user < 0, 0, -1).astype(np.int32))
        new = histories_of(as_one, 1, threads)
        return replace(self, guests=self.guests.followed_by(new, threads) if self.guests else new)

    def with_clock(self) -> Self:
        """With the clock set by all its events, so that an update's is the one of a new fit."""
        return replace(self, clock=Clock.of(*clock_sample(self.histories, self.guests)))

    @cached_property
    def prepared(self) -> Histories:
        return self.prepare(self.histories)

    @cached_property
    def last_active(self) -> Doubles:
        """By user, when they showed interest, if that was just now. A last 0 is a stranger's."""
        events, times = self.prepared, np.zeros(self.histories.user_count + 1)
        if events.time is not None:
            late = np.flatnonzero((events.time > time.time() - VISIT_GAP) & events.having(INTEREST))
            times[events.starts.searchsorted(late, "right") - 1] = events.time[late]
        return times

    def prepared_with_guests(self) -> list[Histories]:
        """The users' events, and then the guests' if there are any."""
        return [self.prepared, self.prepare(self.guests)] if self.guests else [self.prepared]

    def prepare(self, events: Histories) -> Histories:
        """The events with their flags, and with their times on the clock."""
        has_returns = events.quantity is not None and events.quantity.min(initial=0) < 0
        if self.kinds or has_returns or events.stars is not None:
            events = events.flagged(self.roles.flags(events, self.kinds))
        if self.clock and self.clock.changes_times and events.time is not None:
            events = events.retimed(self.clock.read(events.time))
        return events

    def product_codes(self, item_count: int) -> Codes:
        """``products``, also where there are no variants."""
        return np.arange(item_count, dtype=np.int32) if self.products is None else self.products

    def by_product(self) -> Self:
        """With no description or offer of the variants that a ranking knows as others."""
        if (products := self.products) is None or self.items is None:
            return self
        items = self.items.rows(np.where(products == np.arange(len(products)), products, -1))
        offers = self.offers and replace(self.offers, columns=products[self.offers.columns])
        return replace(self, items=items, offers=offers and offers.sorted())

    @property
    def features(self) -> tuple[Catalogue | None, Catalogue | None]:
        """The catalogues of users and of items that the caller gave, not one of reviews alone."""
        given = self.items is not None and any(c.name != REVIEWS for c in self.items.columns)
        return self.users, self.items if given else None

    @property
    def has_dates(self) -> bool:
        """Whether it has times, and they are no mere positions."""
        return self.clock is not None and self.clock.last > LEAST_DATE

    @property
    def now(self) -> float:
        """The present on the clock, or 0 if no event has a time."""
        return 0.0 if self.clock is None else self.clock.latest

    def of_users(self, users: Codes) -> Self:
        """With only these users, in this order. -1 adds one who has no events yet."""
        catalogue = None if self.users is None else self.users.rows(users)
        return replace(self, histories=self.histories.of_users(users), users=catalogue)

    def encoded(self, table: Table, pairs: Pairs, index: Index, rated: Array, what: str) -> Events:
        """New rows with this model's kinds and clock. ``rated`` says which may keep their rating.

        Rows without a time come after all known events, in their own order.
        """
        rating, times = table.rating, table.timestamp
        if rating is not None:
            rating = np.where(rated, rating, np.nan)
            index.require_on_scale(rating, pairs.domain, what)
        if self.clock is not None:
            times = table.filled("timestamp")
            last = times.max(initial=self.clock.last, where=times < time.time() + DAY)
            times = np.where(np.isnan(times), last, times)
        kind, kinds = self._kinds_of(table, what)
        details: dict[str, Any] = table.details() | {"rating": rating, "timestamp": times}
        return Events(index, *pairs, kind=kind, kinds=kinds, **details)

    def events_at(self, rows: Array, index: Index) -> Events:
        """Some of the users' events, as they were read but for their orders."""
        past = self.histories
        user = (past.starts.searchsorted(rows, "right") - 1).astype(np.int32)
        columns = take_columns(past, ["item", "domain", "stars", "time", "kind", "quantity"], rows)
        if (stars := columns.pop("stars", None)) is not None:
            ratings = index.from_stars(stars, columns["domain"])
            columns["rating"] = np.where(stars > 0, ratings, np.nan)
        if (times := columns.pop("time", None)) is not None:
            columns["timestamp"] = np.where(times == UNDATED, np.nan, times)
        return Events(index, user, kinds=self.kinds, **columns)

    def bars(self, users: IdColumn, domain: Domains, times: Doubles | None = None) -> Mask:
        """As ``Tombstones.bar``, for the users who were forgotten here or deleted in its store."""
        barred = np.zeros(len(users), bool)
        for gone in filter(None, [self.forgotten, self.store.deleted if self.store else None]):
            barred |= gone.bar(users, domain, times)
        return barred

    def respelt(self, table: Table) -> Table:
        """With each row's kind under this model's name for it, if the model follows a store."""
        return with_kinds(table, self.kinds, self.usual_kind) if self.store else table

    def _kinds_of(self, table: Table, what: str) -> tuple[Levels | None, tuple[str, ...]]:
        """Each row's kind, and the model's kinds with any new ones that have a plain role."""
        if table.kind is None:
            wants_ratings = RATING_KIND in self.kinds and RATING_KIND in self.roles.targets
            are_ratings = wants_ratings and table.rating is not None
            code = self.kinds.index(RATING_KIND) if are_ratings else self.usual_kind
            return np.full(len(table), code, np.uint8) if self.kinds else None, self.kinds
        kinds, unknown = list(self.kinds or [OTHER_KIND]), list[str]()
        for name in encode_kinds(table.kind)[1]:
            if not find_kind(name, kinds):
                (kinds if self.store or self.roles.is_plain(name) else unknown).append(name)
        # To a model whose own events name no kind, any one kind of interest is theirs.
        is_kindless = kinds[0] == OTHER_KIND and OTHER_KIND not in self.roles.by_kind
        if is_kindless and len(unknown) > 1:
            problem = f"{what} has events of several kinds, but the model's own events have none."
            raise DataError(problem, " Keep only the rows of the kind that it knows, or fit again.")
        if (unknown and not is_kindless) or len(kinds) > MAX_KINDS:
            found = f"{what} has events of the kind {(kinds + unknown)[-1]!r}"
            known = f"the model knows only {listed(self.kinds)}"
            raise DataError(f"{found}, but {known}. Leave them out, or fit again.")
        if not self.kinds and len(kinds) == 1:
            return None, ()
        return kind_codes(table.kind, kinds), tuple(kinds)

    def check_shapes(self, sizes: Sizes) -> None:
        last_kind = max(len(self.kinds) - 1, 0)
        require(self.histories.user_count == sizes.users, "each user needs one history")
        require(self.guests is None or self.guests.user_count == 1, "guests need one history")
        within(self, usual_kind=(0, last_kind))
        require({self.roles.usual, *self.roles.by_kind.values()} <= {*ROLES}, "a role is unknown")
        for events in (self.histories, self.guests):
            if events is not None and events.kind is not None:
                require(self.kinds, "the kinds have no names")
                within(events, kind=(0, last_kind))
        if self.products is not None:
            within(self, products=(0, sizes.items - 1))
        if self.offers is not None:
            compressed(self.offers.starts, sizes.domains + 1, self.offers.columns, sizes.items)
        for role, catalogue in [("item", self.items), ("user", self.users)]:
            require(catalogue is None or catalogue.role == role, "a catalogue is misplaced")


def with_kinds(table: Table, kinds: tuple[str, ...], usual: int) -> Table:
    """A row with no kind gets the ``usual`` one, and a purchase the word that ``kinds`` have."""
    bought = [x for x in kinds if meaning_of(x) == "purchase"] or [*{OTHER_KIND} & {*kinds}]

    def spelling(name: str) -> str:
        if found := find_kind(name, kinds):
            return found
        if name in ("", OTHER_KIND, RATING_KIND):
            return kinds[usual]
        return bought[0] if bought and meaning_of(name) == "purchase" else name

    given = table.kind or IdColumn.repeated("" if table.rating is None else RATING_KIND, len(table))
    names = given.names.to_pylist()
    spelt = [*map(spelling, names)]
    if len({*kinds, *spelt}) > _MOST_OPEN_KINDS:  # as when a page's address is sent for a kind
        places = (-counts_of(given.codes, len(names))).argsort().argsort() + len(kinds)
        fits = np.isin(spelt, kinds) | (places < _MOST_OPEN_KINDS)
        spelt = np.where(fits, spelt, "skipped").tolist()
    if spelt != names:
        given = given.renamed(pa.array(spelt, given.names.type))
    return replace(table, kind=given)


def clock_of(events: Events) -> Clock | None:
    """The clock of a model that is fitted on these events, or on a sample if they are many."""
    if events.timestamp is None or not len(events):
        return None
    times = np.where(np.isnan(events.timestamp), UNDATED, events.timestamp)
    sampled = np.zeros(len(events), bool)
    sampled[:: len(events) // CLOCK_SAMPLE + 1] = sampled[[times.argmin(), times.argmax()]] = True
    rows = np.flatnonzero(sampled)
    some = Events(events.index, *events.pairs.take(rows), timestamp=events.timestamp[rows])
    return EventLog.of(some, Roles(), None, None, None, 1).clock


def histories_of(events: Events, user_count: int, threads: int) -> Histories:
    """The events of known users with known items."""
    rows, user = in_row_order(events), events.user
    if min(user.min(initial=0), events.item.min(initial=0)) < 0:
        known = (user >= 0) & (events.item >= 0)
        rows, user = rows.at(rows.starts, known), user[known]
    return rows.by_user(user, user_count, threads)


def in_row_order(events: Events) -> Histories:
    """All the rows as if they were one user's, with their ratings as stars."""
    stars = None
    if events.rating is not None and events.index.rated.any():
        stars = events.index.to_stars(events.rating, events.domain)
        stars.clip(LOWEST_STARS, HIGHEST_STARS, out=stars)
    columns = events.item, events.domain, events.timestamp, events.kind, events.quantity, stars
    order = None if events.order is None else events.order.hashes()
    return Histories(np.array([0, len(events)]), *columns, order=order)


def usual_kind(events: Events, roles: Roles, rows: Array | None = None) -> int:
    """The kind of a later event that names none: that of such events here, or the main target."""
    if events.kind is None:
        return 0
    if OTHER_KIND in roles.targets:
        return events.kinds.index(OTHER_KIND)
    counts = np.bincount(events.kind, rows, len(events.kinds))
    return int((counts * np.isin(events.kinds, roles.targets)).argmax())
