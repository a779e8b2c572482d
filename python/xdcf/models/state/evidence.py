"""What a model keeps of its data: each user's events, and the catalogues."""

from dataclasses import dataclass, field, replace
from typing import Any, Final, Self

import numpy as np

from xdcf.arrays import Array, Codes, Offsets
from xdcf.data.catalogue.catalogue import REVIEWS, Catalogue
from xdcf.data.events import Events
from xdcf.data.index import Index, Pairs
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS
from xdcf.data.sparse import Sparse
from xdcf.data.table import Table
from xdcf.errors import DataError, SettingError, option
from xdcf.models.ranking.histories import Histories
from xdcf.models.storage.shapes import Sizes, require, shaped, within

# The kind of the ratings' rows, beside interactions that have kinds.
RATING_KIND: Final = "rating"


@dataclass(frozen=True, eq=False)
class Guests(Histories):
    """The events of no known user, as one history. They count toward popularity alone."""

    def check_shapes(self, sizes: Sizes) -> None:
        super().check_shapes(replace(sizes, users=1))


@dataclass(frozen=True, eq=False)
class Evidence:
    """Lists are made from this, and ``history=``, ``fold_in`` and ``forget`` edit it."""

    histories: Histories
    guests: Guests | None = None
    kinds: tuple[str, ...] = ()
    usual_kind: int = 0  # of a new event that names none
    target: int | None = None  # the kind of event that lists predict; None for every kind
    now: float | None = None  # the time of the latest event
    items: Catalogue | None = None
    users: Catalogue | None = None
    batches: Offsets = field(default_factory=lambda: np.zeros(0, np.int64))  # folded in, as hashes
    items_only: bool = False  # the users' events were too many to keep, so there are no users

    @classmethod
    def of(
        cls,
        events: Events,
        target: str | None,
        items: Catalogue | None,
        users: Catalogue | None,
        threads: int,
    ) -> Self:
        """Reviews describe the items here, unless a catalogue has taken them already."""
        code = None if target is None else _target_code(events.kinds, target)
        usual = 0 if events.kind is None else int(np.bincount(events.kind).argmax())
        if items is None and events.review is not None:
            no_rows = np.full(len(events.index.items), -1)
            items = Catalogue.of("item", None, no_rows, (events.item, events.review))
        histories = histories_of(events, len(events.index.users), threads)
        usual = usual if code is None else code
        evidence = cls(histories, None, events.kinds, usual, code, None, items, users)
        return evidence.with_guests_and_time(events, threads)

    def with_guests_and_time(self, events: Events, threads: int) -> Self:
        """With the guests' rows among these events, and the clock moved on to the latest of all."""
        guests, now = self.guests, self.now
        if events.user.min(initial=0) < 0:
            as_one = replace(events, user=np.where(events.user < 0, 0, -1).astype(np.int32))
            new = Guests(**vars(histories_of(as_one, 1, threads)))
            guests = new if guests is None else guests.followed_by(new, threads)
        if events.timestamp is not None:
            latest = np.fmax.reduce(events.timestamp, initial=np.nan if now is None else now)
            now = None if np.isnan(latest) else float(latest)
        return replace(self, guests=guests, now=now)

    @property
    def features(self) -> tuple[Catalogue | None, Catalogue | None]:
        """The catalogues of users and of items that the caller gave, not one of reviews alone."""
        given = self.items is not None and any(c.name != REVIEWS for c in self.items.columns)
        return self.users, self.items if given else None

    def renumbered(self, users: Codes, items: Codes | None = None) -> Self:
        """With the users, and the items, at these old codes. -1 adds one that is not known yet."""
        moved = None if items is None else np.flatnonzero(items >= 0).astype(np.int32)
        guests, catalogue = self.guests, self.items
        if items is not None:
            guests = None if guests is None else guests.renumbered(np.zeros(1, np.int32), moved)
            catalogue = None if catalogue is None else catalogue.renumbered(items)
        return replace(
            self,
            histories=self.histories.renumbered(users, moved),
            guests=guests,
            items=catalogue,
            users=None if self.users is None else self.users.renumbered(users),
        )

    def encoded(self, table: Table, pairs: Pairs, index: Index, rated: Array, what: str) -> Events:
        """New rows with this model's kinds and clock. ``rated`` says which may keep their rating.

        Rows without a time come after all known events, in their own order.
        """
        rating, time, kind = table.rating, table.timestamp, None
        if rating is not None:
            rating = np.where(rated, rating, np.nan)
            index.require_on_scale(rating, pairs.domain, what)
        if self.now is not None:
            time = np.full(len(table), np.nan) if time is None else time
            time = np.nan_to_num(time, nan=np.fmax.reduce(time, initial=self.now))
        if not self.kinds and table.kind is not None and len(table.kind.used_names()) > 1:
            raise DataError(
                f"{what} has events of several kinds, but the model's own events have none. "
                "Keep only the rows of the kind that it knows, or fit again."
            )
        if self.kinds and table.kind is not None:
            for name in set(table.kind.used_names()) - set(self.kinds):
                raise DataError(
                    f"{what} has events of the kind {name!r}, but the model knows only "
                    f"{_listed(self.kinds)}. Leave them out, or fit again."
                )
            kind = table.kind.places_in(self.kinds, np.uint8)
        elif self.kinds:
            is_rating = rating is not None and self.target is None and RATING_KIND in self.kinds
            code = self.kinds.index(RATING_KIND) if is_rating else self.usual_kind
            kind = np.full(len(table), code, np.uint8)
        return Events(index, *pairs, rating, time, table.review, kind, self.kinds, table.quantity)

    def check_shapes(self, sizes: Sizes) -> None:
        last_kind = max(len(self.kinds) - 1, 0)
        shaped(self, batches=len(self.batches))
        within(self, usual_kind=(0, last_kind))
        require(self.target in (None, *range(len(self.kinds))), "the target is no kind of event")
        for events in (each for each in (self.histories, self.guests) if each is not None):
            if events.kind is not None:
                within(events, kind=(0, last_kind))
            if events.stars is not None:
                within(events, stars=(0, HIGHEST_STARS + 0.01))
        for role, catalogue in [("item", self.items), ("user", self.users)]:
            require(catalogue is None or catalogue.role == role, "a catalogue is misplaced")


def histories_of(events: Events, user_count: int, threads: int) -> Histories:
    """The events of known users with known items."""
    known = min(events.user.min(initial=0), events.item.min(initial=0)) >= 0
    rows = slice(None) if known else (events.user >= 0) & (events.item >= 0)
    stars = None
    if events.rating is not None and events.index.rated.any():
        stars = events.index.to_stars(events.rating, events.domain)
        stars.clip(LOWEST_STARS, HIGHEST_STARS, out=stars)
    columns: tuple[Any, ...] = events.timestamp, events.kind, events.quantity, stars
    time, kind, quantity, stars = (None if x is None else x[rows] for x in columns)
    user, item, domain = events.pairs.take(rows)
    return Histories.of(
        user,
        item,
        domain,
        user_count,
        threads,
        time=time,
        kind=kind,
        quantity=quantity,
        stars=stars,
    )


def seen_in(histories: Histories, target: int | None, item_count: int) -> Sparse:
    """Each user's items, with any repeats. With a ``target``, only those of that kind count."""
    seen = Sparse(histories.starts, histories.item, item_count)
    return seen if target is None or histories.kind is None else seen.take(histories.kind == target)


def _target_code(kinds: tuple[str, ...], target: str) -> int:
    if target in kinds:
        return kinds.index(target)
    found = f"The kinds are {_listed(kinds)}." if kinds else "They have no column of kinds."
    raise SettingError(f"{option('target', target)} is no kind of event in these events. {found}")


def _listed(kinds: tuple[str, ...]) -> str:
    return ", ".join(map(repr, kinds[:12])) + ", ..." * (len(kinds) > 12)
