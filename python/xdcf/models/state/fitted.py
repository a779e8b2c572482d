"""Everything that a fitted model answers from."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from xdcf.arrays import UNKNOWN, Mask, lookup
from xdcf.data.index import Index, Pairs
from xdcf.data.sparse import Sparse
from xdcf.models.learned import Folding, Learned
from xdcf.models.training import Rows

L = TypeVar("L", bound=Learned, covariant=True)
_Part = TypeVar("_Part")


@dataclass(frozen=True, eq=False)
class Fitted(Generic[L]):
    """The result of one fit. It never changes, but for caches that are each built once."""

    recipe: Any  # an unfitted model with the settings of this fit
    index: Index
    rows: Rows
    learned: L
    taught: Mask  # the items that had a rating when the model was fitted
    interactions: Rows | None
    caches: dict[str, Any] = field(default_factory=dict)
    _lock: threading.RLock = field(default_factory=threading.RLock, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return Fitted, tuple(getattr(self, each.name) for each in fields(self) if each.init)

    def parts(self) -> dict[str, Any]:
        """What a model file holds, by name."""
        names = ("index", "rows", "learned", "taught", "interactions")
        return {name: getattr(self, name) for name in names} | self.caches

    def cached(self, name: str, build: Callable[[], _Part]) -> _Part:
        if name not in self.caches:
            with self._lock:
                if name not in self.caches:
                    self.caches[name] = build()
        return self.caches[name]

    @cached_property
    def seen(self) -> Sparse:
        """What each user has rated or interacted with."""
        rows = self.rows
        if self.interactions is not None:
            rows = rows.merged(self.interactions, False, 1)
        seen = Sparse(rows.starts, rows.item, len(self.index.items))
        return seen.distinct() if self.index.shared == "both" else seen

    def items_of(self, domain: int) -> Mask:
        """The items that stand in a domain."""
        if domain not in self._domain_items:
            standing = self.index.items.home == domain
            for rows in (self.rows, self.interactions) if self.index.items.shared else ():
                if rows is not None:
                    standing[rows.item[rows.domain == domain]] = True
            self._domain_items[domain] = standing
        return self._domain_items[domain]

    def as_learned(self, pairs: Pairs) -> Pairs:
        """Mark as unknown the users and items that have an ID but taught the model nothing."""
        if isinstance(self.learned, Folding):  # which keeps such rows at its prior itself
            return pairs
        user, item = (
            codes if rated is None else np.where(lookup(rated, codes), codes, UNKNOWN)
            for codes, rated in zip(pairs[:2], self._rated, strict=True)
        )
        return Pairs(user, item, pairs.domain)

    @cached_property
    def _rated(self) -> tuple[Mask | None, ...]:
        """Which users, and which items, have a rating; None if all do."""
        return tuple(None if x.all() else x for x in (np.diff(self.rows.starts) > 0, self.taught))

    @cached_property
    def _domain_items(self) -> dict[int, Mask]:
        return {}
