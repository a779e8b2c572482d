"""A request for lists, in arrays. Python, the command, Spark, HTTP and training all make one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Literal, NamedTuple, Self, TypeAlias, get_args

import numpy as np
import pyarrow as pa

from xdcf.arrays import Array, Codes, Domains, Floats, Mask
from xdcf.constraints import Constraint
from xdcf.data.histories import Histories
from xdcf.data.ids import IdColumn
from xdcf.data.sparse import Sparse
from xdcf.data.unknown import GivenIds, Unknown, report_unknown
from xdcf.errors import SettingError, warn
from xdcf.messages import Message, Option, Part
from xdcf.ranking.memo import Memo

Placement: TypeAlias = Literal["home", "next", "again", "visit"]  # where a shop shows a list
Order: TypeAlias = Literal["relevance", "rating"]

ORDERS: Final = Constraint(choices=get_args(Order))
LENGTHS: Final = Constraint(int, low=1, high=1_000_000)
_CHECKS: Final = {
    **{"k": LENGTHS, "by": ORDERS, "offset": Constraint(int, high=LENGTHS.high)},
    "diversity": Constraint(high=1),
    **dict.fromkeys(["exclude_seen", "reasons", "ratings", "explain"], Constraint(bool)),
}
_NO_PINS: Final = np.zeros(0, np.int32)
_masks: Final = Memo()

# The placements whose blends can stand in for each one's own, best first.
STAND_INS: Final = {
    "home": (),
    "next": (),
    "again": (),
    "visit": ("cart", "next"),
    "cart": ("visit",),
}


class Cap(NamedTuple):
    """A list may hold at most ``limit`` items of one group."""

    groups: Codes  # by item; -1 is in no group
    limit: int


@dataclass(eq=False)  # never changed once made, but ``frozen`` makes that five times as slow
class Query:
    """Whose lists are wanted and what they may hold, in one model's codes.

    ``model.query`` makes one from IDs and takes the arguments of ``recommend``, which says what
    each means. A caller that has codes already builds it directly.
    """

    users: Codes  # -1 is a user whom the model lacks
    k: int = 10
    domains: tuple[int, ...] = ()  # none means all
    by: Order = "relevance"
    like: float | None = None
    exclude_seen: bool = True
    allowed: Mask | None = None  # by item, for all users; None allows every item
    allow: Sparse | None = None  # a row of items for each of ``users``
    deny: Sparse | None = None
    caps: tuple[Cap, ...] = ()
    offset: int = 0
    boosts: Floats | None = None  # by item
    pins: Codes = field(default_factory=lambda: _NO_PINS)
    pin_places: Codes = field(default_factory=lambda: _NO_PINS)  # rising, from 0
    diversity: float = 0
    history: Any = None  # the model's ``History`` of events that count for this call alone
    reasons: bool = False
    ratings: bool = False  # also predict each entry's rating
    explain: bool = False
    columns: Mapping[str, pa.Array] = field(default_factory=dict)  # each with a row for each item
    # Where markets have their own rows in the catalogue, its rules wait until the market is known.
    market_rules: Mapping[str, Any] = field(default_factory=dict)
    similar: bool = False  # ``users`` are then items, and the lists are of others like them
    placement: str | None = None  # also "cart"; and of items, "together" or "audience"
    baskets: Sparse | None = None
    under_way: Mask | None = None  # by user: a cart or a visit has begun; by default, any history
    given: Sparse | None = None  # the items to rerank; codes past the model's are ``unknown_items``
    absent: Mask | None = None  # by user code: those whom no audience may hold
    unknown_items: IdColumn | None = None
    ids: IdColumn | None = None  # the users, as the caller wrote them
    asked: GivenIds = field(default_factory=dict)  # every ID that the caller gave, with its code
    notes: tuple[str, ...] = ()  # what deserves a warning, such as a filter that matches nothing

    # What a ranking is told of the users. ``model.lists`` fills these in.
    histories: Histories | None = None  # by user code, as in ``EventLog.prepared``
    profiles: Sparse | None = None  # a row of the terms of their features for each of ``users``
    markets: Domains | None = None  # the domain where each of ``users`` shops, or -1
    now: float = 0.0  # the present, on the clock of ``histories``
    likeness: Any = None  # of the items, for ``diversity``: a ``_core.Likeness``
    shown: Codes | None = None  # where the items are products: the variant that stands for each

    def __post_init__(self) -> None:
        fields, defaults = self.__dict__, Query.__dict__
        for name, constraint in _CHECKS.items():
            if (value := fields[name]) is not defaults[name]:
                is_flag = constraint.kind is bool and type(value) is np.bool_
                constraint.check(name, bool(value) if is_flag else value)
        self.users = np.ascontiguousarray(self.users, np.int32)
        if self.reasons and self.by == "rating":
            by_rating = Option("by", "rating")
            raise SettingError("Lists with ", by_rating, " have no reasons but the rating.")

    def changed(self, **fields: Any) -> Self:
        """As ``dataclasses.replace``, without the checks, which would slow one user's list."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__ | fields
        return other

    def only(self, items: Any) -> Self:
        """The same request, allowing no other ``items``: booleans by code, of NumPy or Arrow."""
        items = np.asarray(items.fill_null(False) if isinstance(items, pa.Array) else items)
        if items.dtype != bool:
            raise SettingError("A filter must give a boolean for each item.")
        both = items if self.allowed is None else _masks(np.logical_and, self.allowed, items)
        return self.changed(allowed=both)

    def allowed_count(self, otherwise: int) -> int:
        """How many items are ``allowed``, or ``otherwise`` if that is not said."""
        return otherwise if self.allowed is None else int(_masks(np.count_nonzero, self.allowed))

    def boosted(self, items: Codes, scores: Array) -> Array:
        """What these ``items`` are ranked by, given their ``scores``. Pins are left aside."""
        if self.boosts is None:
            return scores
        return np.where(scores > 0, scores * self.boosts[items], scores)

    def with_note(self, *parts: Part) -> Self:
        """The same request, with a warning made of these ``parts``."""
        return self.changed(notes=(*self.notes, Message(*parts)))

    def take(self, rows: Array) -> Self:
        """The same request for the users in these ``rows``."""
        by_user = {x: getattr(self, x) for x in ("allow", "deny", "baskets", "given", "profiles")}
        taken = {name: table.rows(rows) for name, table in by_user.items() if table is not None}
        ids = None if self.ids is None else self.ids.take(rows)
        arrays = {x: getattr(self, x) for x in ("users", "under_way", "markets")}
        taken |= {name: array[rows] for name, array in arrays.items() if array is not None}
        return self.changed(ids=ids, **taken)

    def chunks(self, entries: int = 1 << 18) -> Iterator[Self]:
        """This query in one part or more, each with about so many ``entries`` in its lists."""
        step = max(entries // (self.offset + self.k), 1)
        for start in range(0, max(len(self.users), 1), step):
            yield self.take(np.arange(start, min(start + step, len(self.users))))

    def report(self, unknown: Unknown = "warn") -> None:
        """Warn of the ``notes``, and treat unknown IDs as ``unknown`` says."""
        for note in self.notes:
            warn(note)
        gets_none = self.similar or self.placement == "again"
        outcome = "They get no list." if gets_none else "They get the best sellers."
        report_unknown(unknown, self.asked, outcome if self.by == "relevance" else None)


def served_by(placement: str, blends: Mapping[str, Any]) -> str:
    """The placement whose blend ranks this one's lists. The last resort is the default."""
    if placement in blends:
        return placement
    return next(name for name in (*STAND_INS[placement], *blends) if name in blends)
