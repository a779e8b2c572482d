"""The contract that every model keeps: settings, ``fit``, IDs and ``save``."""

import logging
import os
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Final, Generic, Self

import numpy as np

from xdcf.data.index import Index, Pairs
from xdcf.data.reading.api import read
from xdcf.data.table import Table
from xdcf.errors import MemoryLimitError, NotFittedError, SettingError, UnsupportedError
from xdcf.memory import require_memory
from xdcf.models.abilities import Abilities
from xdcf.models.settings import Settings, setting
from xdcf.models.state.fitted import Fitted, L
from xdcf.models.state.side_data import with_side_data
from xdcf.models.state.unknown import Unknown as Unknown
from xdcf.models.state.unknown import report_unknown as report_unknown
from xdcf.models.storage.saving import register, save_fitted
from xdcf.models.training import Training
from xdcf.runtime import thread_count

_log = logging.getLogger(__name__)

_NO_RATINGS: Final = "predicts no ratings; BayesCF and DHCD do"
_NO_LISTS: Final = "makes no lists; Ranker and BayesCF do"
_NO_TEXT: Final = "has no model of text; DHCD, CFGCN, WordLSTM and CharLSTM have"
_ABSENT: Final = {
    **dict.fromkeys(["predict", "predict_proba", "predict_interval", "levels"], _NO_RATINGS),
    **dict.fromkeys(["recommend", "query", "lists", "similar_items", "fold_in"], _NO_LISTS),
    **dict.fromkeys(["generate", "perplexity"], _NO_TEXT),
}
_TOO_LARGE: Final = "Use smaller settings, such as fewer factors, or less data."


@dataclass(kw_only=True, eq=False, repr=False)
class Model(Settings, ABC, Generic[L]):
    """A model is a dataclass of its settings, and ``_fit``, which returns its ``learned_type``.

    Settings:
        seed: Fixes every random choice of a fit.
        threads: By default ``OMP_NUM_THREADS``, or else the cores that the process may use.
    """

    seed: int = setting(0, int, high=2**63 - 1)
    threads: int | None = setting(None, int, low=1, high=1024)

    learned_type: ClassVar[type]
    abilities = Abilities()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for parent in cls.__bases__:
            cls.abilities |= getattr(parent, "abilities", Abilities())
        if getattr(cls, "reads_reviews", False):  # TRANSITIONAL
            cls.abilities |= Abilities(reads_reviews=True, writes_text=hasattr(cls, "generate"))
        if getattr(cls, "takes_features", False):  # TRANSITIONAL
            cls.abilities |= Abilities(predicts_from_features=True)
        register(cls)

    @abstractmethod
    def _fit(self, train: Training) -> L:
        """Learn from codes and stars, without changing ``self``."""

    def _memory_needed(self, train: Training) -> int:
        """About how many bytes ``_fit`` will take, so that too large a fit is refused at once."""
        return 0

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
        self.check_settings()
        name, abilities = type(self).__name__, self.abilities
        has_features = item_features is not None or user_features is not None
        if has_features and not abilities.predicts_from_features:
            raise UnsupportedError(f"{name} takes no features; BayesCF does.")
        ratings = read(ratings)
        ratings.require_scale()
        ratings, users, items, touched = with_side_data(
            ratings, user_features, item_features, interactions, self._threads
        )
        train = Training.of(ratings, self._threads, abilities.reads_reviews)
        train = replace(train, user_features=users, item_features=items)
        require_memory(self._memory_needed(train), f"This fit of {name}", _TOO_LARGE)
        _log.info("Fitting %r on %s ratings", self, f"{len(train):,}")
        try:
            learned = self._fit(train)
        except MemoryLimitError:
            raise
        except MemoryError as error:
            raise MemoryLimitError(f"This fit of {name} ran out of memory. {_TOO_LARGE}") from error
        taught = np.zeros(train.item_count, bool)
        taught[train.rows.item] = True
        self._state = Fitted(self.clone(), train.index, train.rows, learned, taught, touched)
        return self

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the model to one file, which ``xdcf.load`` opens. It holds who rated what.

        Args:
            path: A new file, an empty one, or an earlier model.
            force: Replace the file whatever it holds.
        """
        save_fitted(self._complete, Path(path), force)

    @property
    def index(self) -> Index:
        """The users, items, domains and scales that the model's codes stand for."""
        return self._fitted.index

    @property
    def domains(self) -> tuple[str, ...]:
        """The names of the domains that the model was fitted on."""
        return self.index.domains

    def _complete(self) -> Fitted[L]:
        """The state, with every part built that would otherwise wait for its first use."""
        return self._fitted

    def _over(self, fitted: Fitted[Any]) -> Self:
        """A model with these settings, that answers from another fit."""
        other = copy(self)
        other._state = fitted
        return other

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
        pairs = self.index.encode(table)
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


def learned_from(source: Any, fresh: Model[L], taker: str) -> L:
    """For a ``source`` setting: what a fitted model learned, or ``fresh`` learns from ratings."""
    if not isinstance(source, Model):
        return fresh.fit(source)._fitted.learned
    if source.learned_type is not fresh.learned_type:
        raise SettingError(
            f"{taker}'s source must be ratings or a fitted {type(fresh).__name__}, not {source!r}."
        )
    try:
        return source._fitted.learned
    except NotFittedError:
        raise NotFittedError(f"{taker}'s source is not fitted. Fit it first.") from None
