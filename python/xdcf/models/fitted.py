"""Everything that a fitted model answers from, and saving it under its class's name."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import Any, Final, Generic, Self, TypeVar

import numpy as np

from xdcf.arrays import UNKNOWN, Array, Codes, lookup
from xdcf.data.index import Index, Pairs
from xdcf.data.log.event_log import EventLog
from xdcf.data.new_ids import old_codes
from xdcf.models.learned import Folding, Learned, Link
from xdcf.output_files import require_writable
from xdcf.ranking.rules.inventory import Inventory
from xdcf.runtime import thread_count
from xdcf.storage.model_file import write_model_file
from xdcf.storage.packing import Stored, pack
from xdcf.storage.shapes import ByItem, ByUser, Sizes, within

L = TypeVar("L", bound=Learned, covariant=True)
_Part = TypeVar("_Part", covariant=True)


class Deferred(Generic[_Part]):
    """Built once, however many threads ask. What it is built from is then let go."""

    def __init__(self, build: Callable[[int], _Part] | None, part: Any = None) -> None:
        """``build`` takes a number of threads. It must be fit for ``pickle``."""
        self._build, self._part, self._lock = build, part, threading.Lock()

    def get(self, threads: int = 1) -> _Part:
        if self._build is not None:
            with self._lock:
                if self._build is not None:
                    self._part = self._build(threads)
                    self._build = None
        return self._part

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return Deferred, (self._build, self._part)


def later(build: Callable[..., _Part], *arguments: Any) -> Deferred[_Part]:
    """The part that ``build(*arguments, threads)`` will give."""
    return Deferred(partial(build, *arguments))


def ready(part: Any) -> Deferred[Any]:
    """A part that is there already."""
    return Deferred(None, part)


ABSENT: Final = ready(None)


@dataclass(frozen=True, eq=False)
class ParameterRows:
    """For each user and item, its row in the learned arrays; -1 if it had no rating in the fit.

    So ``fold_in`` can add IDs to any model, and leave its arrays as they are. A ``Folding`` model
    is renumbered with its index, and needs to know only which codes are -1.
    """

    users: ByUser[Codes]
    items: ByItem[Codes]
    user_count: int  # in the learned arrays
    item_count: int

    @classmethod
    def of(cls, by_user: Array, by_item: Array) -> Self:
        """For arrays in the codes of the index, given how many ratings each code had."""
        user = np.where(by_user, np.arange(len(by_user), dtype=np.int32), UNKNOWN)
        item = np.where(by_item, np.arange(len(by_item), dtype=np.int32), UNKNOWN)
        return cls(user, item, len(user), len(item))

    def check_shapes(self, sizes: Sizes) -> None:
        within(self, users=(-1, self.user_count - 1), items=(-1, self.item_count - 1))


@dataclass(frozen=True, eq=False)
class Fitted(Stored, Generic[L]):
    """A model's data, perhaps a predictor, and its ranking. Some parts are built when needed."""

    settings: Any  # an unfitted model with the settings of this fit
    index: Index
    log: Deferred[EventLog]
    learned: L  # from ratings; an empty ``Learned`` if there were none
    parameter_rows: ParameterRows | None = None  # None if there were no ratings
    link: Deferred[Link | None] = ABSENT
    ranking: Deferred[Any] = ABSENT  # of the model's ``ranking_type``
    notes: tuple[str, ...] = ()

    def parts(self, threads: int) -> dict[str, Any]:
        """Every part, built, under its name in the model file."""
        return {
            "index": self.index,
            "learned": self.learned,
            "taught": self.parameter_rows,
            "evidence": self.log.get(threads),
            "link": self.link.get(threads),
            "ranking": self.ranking.get(threads),
        }

    def save(self, path: Path, force: bool, threads: int) -> None:
        require_writable(path, "model", force=force)  # before the parts, which take long
        arrays: dict[str, Array] = {}
        settings = {name: _plain(value) for name, value in self.settings.get_params().items()}
        parts = {name: pack(part, name, arrays) for name, part in self.parts(threads).items()}
        description = {"model": type(self.settings).__name__, "settings": settings, **parts}
        write_model_file(path, description, arrays, "model", force=force)

    def renumbered(self, index: Index, users: Codes) -> Self:
        """Under ``index``, whose users had these old codes; -1 for a new one.

        Any new items follow the old ones. The ranking is left to the caller.
        """
        learned, rows, log = self.learned, self.parameter_rows, self.log.get().of_users(users)
        items = None
        if len(index.items) > len(self.index.items):
            items = old_codes(len(self.index.items), len(index.items))
            log = replace(log, items=log.items and log.items.rows(items))
        if isinstance(learned, Folding):
            learned = learned.take(index, users, items)
        if rows is not None:
            item_rows = rows.items if items is None else lookup(rows.items, items, UNKNOWN)
            rows = replace(rows, users=lookup(rows.users, users, UNKNOWN), items=item_rows)
        return replace(self, index=index, log=ready(log), learned=learned, parameter_rows=rows)

    def as_learned(self, pairs: Pairs) -> Pairs:
        """These pairs in the codes of the learned arrays."""
        if isinstance(self.learned, Folding) or self.parameter_rows is None:
            return pairs
        user, item = self.parameter_rows.users, self.parameter_rows.items
        return Pairs(lookup(user, pairs.user, -1), lookup(item, pairs.item, -1), pairs.domain)

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.index, self.log.get(thread_count(self.settings.threads)))


def _plain(value: Any) -> Any:
    """A setting as JSON. Data and models given as settings are not kept."""
    if isinstance(value, tuple | list) or getattr(value, "ndim", None) == 1:
        return [_plain(part) for part in value]
    if isinstance(value, Mapping):
        return {str(name): _plain(part) for name, part in value.items()}
    if isinstance(value, timedelta | np.timedelta64):
        return value / np.timedelta64(1, "s")
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str | Real) else None
