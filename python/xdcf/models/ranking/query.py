"""A request for lists, in arrays. Python, the command, Spark, HTTP and evaluation all make one."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal, Self, TypeAlias, get_args

import numpy as np

from xdcf.arrays import Array, Codes, Mask
from xdcf.data.ids import IdColumn
from xdcf.errors import warn
from xdcf.models.settings import Rule
from xdcf.models.state.unknown import Asked, Unknown, report_unknown

Order: TypeAlias = Literal["relevance", "rating"]

ORDERS: Final = Rule(choices=get_args(Order))
LENGTHS: Final = Rule(int, low=1, high=1_000_000)


@dataclass(frozen=True, eq=False)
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
    history: Any = None
    ratings: bool = False  # also predict each entry's rating
    explain: bool = False
    ids: IdColumn | None = None  # the users, as the caller wrote them
    asked: Asked = field(default_factory=dict)  # every ID that the caller gave, with its code
    notes: tuple[str, ...] = ()  # what deserves a warning, such as a filter that matches nothing

    def __post_init__(self) -> None:
        LENGTHS.check("k", self.k)
        ORDERS.check("by", self.by)

    def take(self, rows: Array) -> Self:
        """The same request for some of its users."""
        ids = None if self.ids is None else self.ids.take(rows)
        return replace(self, users=self.users[rows], ids=ids)

    def chunks(self, entries: int = 1 << 18) -> Iterator[Self]:
        """This query in one part or more, each with about so many entries in its lists."""
        step = max(entries // self.k, 1)
        for start in range(0, max(len(self.users), 1), step):
            yield self.take(np.arange(start, min(start + step, len(self.users))))

    def report(self, unknown: Unknown = "warn") -> None:
        """Warn of the ``notes``, and treat unknown IDs as ``unknown`` says."""
        for note in self.notes:
            warn(note)
        report_unknown(unknown, self.asked)
