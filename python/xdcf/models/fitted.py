"""Everything that a fitted model answers from."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from xdcf.arrays import UNKNOWN, Mask, lookup
from xdcf.data.index import Index, Pairs
from xdcf.models.learned import Learned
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
    caches: dict[str, Any] = field(default_factory=dict)
    _lock: threading.RLock = field(default_factory=threading.RLock, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted, (self.recipe, self.index, self.rows, self.learned, dict(self.caches))

    def cached(self, name: str, build: Callable[[], _Part]) -> _Part:
        if name not in self.caches:
            with self._lock:
                if name not in self.caches:
                    self.caches[name] = build()
        return self.caches[name]

    def as_learned(self, pairs: Pairs) -> Pairs:
        """Mark as unknown the users and items that have an ID but taught the model nothing."""
        if self.recipe.takes_features:
            return pairs
        user, item = (
            codes if rated is None else np.where(lookup(rated, codes), codes, UNKNOWN)
            for codes, rated in zip(pairs[:2], self._rated, strict=True)
        )
        return Pairs(user, item, pairs.domain)

    @cached_property
    def _rated(self) -> tuple[Mask | None, ...]:
        """Which users, and which items, have a rating; None if all do."""
        items = np.zeros(len(self.index.items), bool)
        items[self.rows.item] = True
        return tuple(None if x.all() else x for x in (np.diff(self.rows.starts) > 0, items))
