"""The answer to a ``Query``: arrays of codes, and the same as a table of IDs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Final, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf import _core
from xdcf.arrays import Array, Codes, Domains, Doubles, Levels, Mask, owners, places_within
from xdcf.data.ids import IdColumn, as_column, concatenate
from xdcf.data.index import Index
from xdcf.data.sparse import Sparse
from xdcf.data.unknown import unknown_ids
from xdcf.ranking.query import Query

# The first six are ``Reason`` of query.hpp.
POPULAR, SIMILAR, BOUGHT_BEFORE, VIEWED_BEFORE, TASTE, TOGETHER = range(6)
NEW_AND_SIMILAR, NEW, SEEN_BEFORE, PINNED, NO_REASON = range(6, 11)
_REASONS: Final = pa.array(
    [
        *("popular", "similar", "bought before", "viewed before", "suits your taste"),
        *("bought together", "new and similar", "new", "seen before", "pinned", None),
    ],
    pa.large_string(),
)


@dataclass(eq=False, repr=False)
class Lists:
    """A row for each of the query's users, best first. A short list is padded with the item -1."""

    items: Codes
    scores: Array
    reasons: Levels | None = None
    because: Codes | None = None  # an item of the user's, or -1

    # A ranking gives the arrays above, and ``model.lists`` adds the rest.
    query: Query = field(init=False)
    index: Index = field(init=False)
    domains: Domains = field(init=False)
    find_fallback: Callable[[], Mask] = field(init=False)
    ratings: Doubles | None = field(default=None, init=False)
    reviews: list[str] | None = field(default=None, init=False)  # generated; by row of the table

    @classmethod
    def blank(cls, query: Query, k: int) -> Self:
        """Empty lists for the users of ``query``, with room for ``k`` entries."""
        shape = len(query.users), k
        lists = cls(np.full(shape, -1, np.int32), np.zeros(shape, np.float32))
        if query.reasons:
            lists.reasons, lists.because = np.full(shape, POPULAR, np.uint8), lists.items.copy()
        return lists

    @property
    def arrays(self) -> list[Array]:
        """The items and scores, and the two arrays of reasons if there are any."""
        return [x for x in (self.items, self.scores, self.reasons, self.because) if x is not None]

    def entries(self, columns: Array) -> "Lists":
        """Each list's entries at its row of ``columns``."""
        rows = np.arange(len(columns))[:, None]
        return Lists(*(x[rows if len(x) > 1 else 0, columns] for x in self.arrays))

    def best(self, query: Query, k: int, threads: int) -> "Lists":
        """The first ``k`` of these entries under the query's boosts and pins.

        A score of minus infinity rules one out. All rows may share one row of ``items``.
        """
        priorities = query.boosted(self.items, self.scores)
        if len(query.pins):
            is_pinned = np.isin(self.items, query.pins, kind="sort") & (self.scores > -np.inf)
            priorities = np.where(is_pinned, np.float32(np.inf), priorities)
        columns = _core.top_k(priorities, min(k, priorities.shape[1]), threads)[0]
        best = self.entries(columns)
        best.items[columns < 0], best.scores[columns < 0] = -1, 0
        return best

    def put(self, rows: Array | slice, other: "Lists") -> None:
        """Write ``other`` into the first places of these ``rows``."""
        for own, given in zip(self.arrays, other.arrays, strict=False):
            own[rows, : given.shape[1]] = given

    def complete(self, given: Sparse) -> None:
        """End each row, which holds only ``given`` items, with the rest at a score of 0."""
        listed = Sparse.of_lists(self.items, given.column_count)
        if len(listed.columns) == len(given.columns):
            return
        rest = given.take(~listed.holds(owners(given.starts), given.columns))
        row = owners(rest.starts)
        place = listed.counts()[row] + places_within(row)
        more = len(given), max(place.max(initial=-1) + 1 - self.items.shape[1], 0)
        fillers = {"items": -1, "scores": 0, "reasons": NO_REASON, "because": -1, "ratings": np.nan}
        for name, filler in (fillers | {"domains": -1}).items():
            if (array := getattr(self, name)) is not None:
                array = np.concatenate([array, np.full(more, filler, array.dtype)], axis=1)
                setattr(self, name, array)
                array[row, place] = rest.columns if name == "items" else filler

    @cached_property
    def fallback(self) -> Mask:
        """By user: nothing is known, so the list is for strangers."""
        return np.zeros(len(self.items), bool) if self.query.similar else self.find_fallback()

    @property
    def unknown(self) -> dict[str, list[Any]]:
        """The IDs that the model lacks, by role: ``"user"``, ``"item"`` or ``"history item"``."""
        return unknown_ids(self.query.asked)

    def to_arrow(self) -> pa.Table:
        """The table that ``recommend`` gives, with IDs as integers or text and null for missing."""
        columns = self._columns()
        for name, values in columns.items():
            is_ids = isinstance(values, IdColumn)
            columns[name] = values.ids() if is_ids else pa.array(values, from_pandas=True)
        if (rows := self._rows_with_because()) is not None:
            columns["because"] = columns["because"].take(pa.array(rows, mask=rows < 0))
        return pa.table(columns)

    def to_pandas(self) -> pd.DataFrame:
        """The table that ``recommend`` gives."""
        columns = self._columns()
        for name, values in columns.items():
            if isinstance(values, IdColumn):
                columns[name] = values.values()
            elif isinstance(values, pa.Array):
                columns[name] = _for_pandas(values)
        if (rows := self._rows_with_because()) is not None:
            columns["because"] = pd.array(columns["because"]).take(rows, allow_fill=True)
        # Making an index of the names would take half the time of one user's table.
        frame = pd.DataFrame(dict(enumerate(columns.values())), copy=False)
        frame.columns = _labels(*columns).view()
        return frame

    def _columns(self) -> dict[str, Any]:
        """A row for each entry. Where ``because`` is missing, the first item holds its place."""
        index, query = self.index, self.query
        entries = row, place = (self.items >= 0).nonzero()
        names, asked, listed = ("user", "item"), index.users, index.items
        if query.placement == "audience":
            names, asked, listed = ("item", "user"), index.items, index.users
        elif query.similar:
            names, asked = ("item", "similar_item"), index.items
        users = asked.column(query.users) if query.ids is None else query.ids
        items, domains = self.items[entries], self.domains[entries]
        if query.unknown_items:
            known = items < len(listed)
            ids = concatenate([listed.column(), query.unknown_items]).take(items)
            items = pa.array(items, mask=~known)
        else:
            ids = listed.column(items)
        columns: dict[str, Any] = {names[0]: users.take(row), names[1]: ids}
        if index.has_domains and not (listed is index.users and listed.shared):
            codes = domains if query.given is None else pa.array(domains, mask=domains < 0)
            columns["domain"] = index.domain_names.take(codes)
        columns |= {"rank": place + (1 + query.offset), "score": self.scores[entries].astype(float)}
        if self.ratings is not None:
            columns["rating"] = self.ratings[entries]
        if self.reasons is not None and self.because is not None:
            because = self.because[entries]
            columns["reason"] = _REASONS.take(self.reasons[entries])
            columns["because"] = index.items.column(because.clip(0))
            if len(index.items.names) < len(index.items):  # an ID alone may name two items
                homes = pa.array(index.items.home[because], mask=because < 0)
                columns["because_domain"] = index.domain_names.take(homes)
        if self.reviews is not None:
            columns["generated_review"] = pa.array(self.reviews, pa.large_string())
        for name, values in query.columns.items():
            rows = items
            if len(values) > len(listed):  # each market's values follow
                rows = pc.add(items, len(listed) * (1 + domains.astype(np.int64)))
            columns[f"item_{name}" if name in columns else name] = values.take(rows)
        return columns

    def _rows_with_because(self) -> Array | None:
        """The number of each row of the table, or -1 if its reason names no item."""
        if self.because is None:
            return None
        because = self.because[self.items >= 0]
        return np.where(because < 0, -1, np.arange(len(because)))


# A ranking's ``top``: given a query, k and threads, the best k that pass its filters. Its order
# follows the boosts, after any pins, and is the same for any k up to ``_core.LONGEST_PAGE``.
Rank: TypeAlias = Callable[[Query, int, int], Lists]


def _for_pandas(values: pa.Array) -> Any:
    if values.type == pa.large_string():
        return as_column(values)
    column = values.to_pandas()
    if values.type == pa.int64() and values.null_count and column.abs().max() >= 2**53:
        return pd.Int64Dtype().__from_arrow__(values)  # type: ignore[attr-defined]  # floats round
    return column.array


@lru_cache(maxsize=64)
def _labels(*names: str) -> "pd.Index[str]":
    return pd.Index(names)
