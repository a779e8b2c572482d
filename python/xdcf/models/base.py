"""The contract that every model keeps: settings, ``fit``, IDs and ``save``."""

import os
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Final, Generic, Literal, Self, TypeAlias, get_args

import numpy as np

from xdcf.arrays import Array, Codes, Mask
from xdcf.data.ids import IdColumn
from xdcf.data.index import Index, Pairs
from xdcf.data.reading.api import read
from xdcf.data.table import Table
from xdcf.errors import NotFittedError, UnknownIdError, UnsupportedError, warn
from xdcf.models.fitted import Fitted, L
from xdcf.models.settings import Rule, Settings, setting
from xdcf.models.side_data import with_side_data
from xdcf.models.storage.model_file import write_model_file
from xdcf.models.storage.packing import pack, unpack
from xdcf.models.training import Rows, Training
from xdcf.runtime import thread_count

Unknown: TypeAlias = Literal["warn", "raise", "ignore"]

_UNKNOWN: Final = Rule(choices=get_args(Unknown))
_OF_RATINGS: Final = "predicts no ratings; BayesCF and DHCD do"
_OF_TEXT: Final = "has no model of text; DHCD, CFGCN, WordLSTM and CharLSTM have"
_ABSENT: Final = {
    **dict.fromkeys(["predict", "predict_proba", "predict_interval", "levels"], _OF_RATINGS),
    **dict.fromkeys(["recommend", "similar_items", "fold_in"], _OF_RATINGS),
    **dict.fromkeys(["generate", "perplexity"], _OF_TEXT),
}


@dataclass(kw_only=True, eq=False, repr=False)
class Model(Settings, ABC, Generic[L]):
    """A model is a dataclass of its settings, and ``_fit``, which returns its ``learned_type``."""

    seed: int = setting(0, int, high=2**63 - 1)
    threads: int | None = setting(None, int, low=1, high=1024)

    learned_type: ClassVar[type]
    reads_timestamps: ClassVar[bool] = False
    reads_reviews: ClassVar[bool] = False
    takes_features: ClassVar[bool] = False
    # The parts that are built on first use and saved, with their types.
    _cache_types: ClassVar[dict[str, Any]] = {}

    @abstractmethod
    def _fit(self, train: Training) -> L:
        """Learn from codes and stars, without changing ``self``."""

    def fit(
        self,
        ratings: Any,
        *,
        item_features: Any = None,
        user_features: Any = None,
        interactions: Any = None,
    ) -> Self:
        """Learn from anything that ``read`` takes. A failed fit leaves the model as it was.

        The features are tables by ID of numbers, categories or embeddings. ``interactions`` are
        pairs without a rating, such as purchases: they shape lists, and count as seen.
        """
        self._check_settings()
        if not self.takes_features and (item_features is not None or user_features is not None):
            raise UnsupportedError(f"{type(self).__name__} takes no features; BayesCF does.")
        ratings = read(ratings)
        ratings.require_scale()
        ratings, users, items, touched = with_side_data(
            ratings, user_features, item_features, interactions, self._threads
        )
        train = Training.of(ratings, self._threads, self.reads_timestamps, self.reads_reviews)
        learned = self._fit(replace(train, user_features=users, item_features=items))
        taught = np.zeros(train.item_count, bool)
        taught[train.rows.item] = True
        self._state = Fitted(self.clone(), train.index, train.rows, learned, taught, touched)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which ``xdcf.load`` opens. It holds who rated what."""
        fitted = self._fitted
        self._build_caches()
        arrays: dict[str, Array] = {}
        parts = {name: getattr(fitted, name) for name in self._part_types()}
        description = {
            "model": type(self).__name__,
            "settings": {name: _plain(value) for name, value in fitted.recipe.get_params().items()},
            **{name: pack(part, name, arrays) for name, part in (parts | fitted.caches).items()},
        }
        write_model_file(Path(path), description, arrays)

    @property
    def domains(self) -> tuple[str, ...]:
        """The names of the domains that the model was fitted on."""
        return self._fitted.index.domains

    @classmethod
    def _restore(cls, description: dict[str, Any], arrays: dict[str, Array]) -> Self:
        saved = description["settings"].items()
        model = cls().set_params(**{k: tuple(x) if isinstance(x, list) else x for k, x in saved})
        model._check_settings()
        parts = {
            name: unpack(kind, description[name], name, arrays)
            for name, kind in cls._part_types().items()
        }
        caches = {
            name: unpack(kind, description[name], name, arrays)
            for name, kind in cls._cache_types.items()
            if name in description
        }
        model._state = Fitted(model.clone(), **parts, caches=caches)
        return model

    @classmethod
    def _part_types(cls) -> dict[str, Any]:
        return {
            "index": Index,
            "rows": Rows,
            "learned": cls.learned_type,
            "taught": Mask,
            "interactions": Rows | None,
        }

    def _over(self, fitted: Fitted[Any]) -> Self:
        """A model with these settings, that answers from another fit."""
        other = copy(self)
        other._state = fitted
        return other

    def _build_caches(self) -> None:
        """Build what an opened model should not have to."""

    @property
    def _fitted(self) -> Fitted[L]:
        if "_state" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit first.")
        return self._state

    @property
    def _threads(self) -> int:
        return thread_count(self.threads)

    def _encode(self, table: Table, unknown: Unknown) -> Pairs:
        """The codes of a table's rows, as the learned arrays know them."""
        pairs = self._fitted.index.encode(table)
        report_unknown(
            unknown, {"user": (table.user, pairs.user), "item": (table.item, pairs.item)}
        )
        return self._fitted.as_learned(pairs)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            reason = _ABSENT.get(name)
            if reason is None:
                return object.__getattribute__(self, name)
            raise UnsupportedError(f"{type(self).__name__} {reason}.")


def report_unknown(
    unknown: Unknown,
    roles: dict[str, tuple[IdColumn, Codes]],
    outcome: str = "They get the model's prior.",
) -> None:
    """Warn once, or refuse, if any of these codes is unknown."""
    _UNKNOWN.check("unknown", unknown)
    found = []
    for role, (column, codes) in roles.items():
        if unknown != "ignore" and codes.min(initial=0) < 0:
            names = np.unique(column.codes[codes < 0])
            example = column.names[names[0]].as_py()
            plural = "s such as" if len(names) > 1 else ","
            rows = np.count_nonzero(codes < 0)
            found.append(f"{len(names):,} unknown {role}{plural} {example!r} (rows: {rows:,})")
    if found and unknown == "raise":
        raise UnknownIdError(f'Found {" and ".join(found)}. unknown="warn" gives them the prior.')
    if found:
        warn(f"Found {' and '.join(found)}. {outcome}")


def _plain(value: Any) -> Any:
    """A setting as JSON. Data and models given as settings are not kept."""
    if isinstance(value, tuple | list) or getattr(value, "ndim", None) == 1:
        return [_plain(part) for part in value]
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str | Real) else None
