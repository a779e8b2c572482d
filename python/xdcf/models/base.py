"""The contract that every model keeps: settings, ``fit``, IDs and ``save``."""

import logging
import os
from abc import ABC
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Final, Generic, Self, cast, get_args

import numpy as np

from xdcf import errors, models
from xdcf.data.events import Events, Ratings
from xdcf.data.index import Index
from xdcf.data.log.event_log import EventLog
from xdcf.data.reading.api import read, read_events, read_ratings_or_events
from xdcf.data.reading.inputs import Inputs
from xdcf.data.reading.side_tables import read_id_table
from xdcf.data.roles import Roles
from xdcf.data.unknown import Unknown, report_unknown
from xdcf.errors import MemoryLimitError, NotFittedError, SettingError, UnsupportedError
from xdcf.models.fitted import ABSENT, Deferred, Fitted, L, ParameterRows, later
from xdcf.models.learned import Learned, Link, Predictor
from xdcf.models.settings import Abilities, Settings, setting
from xdcf.models.training import RatingRows, Training
from xdcf.models.updating import signs_of_truncation, without_users
from xdcf.ranking.ranking import Ranking
from xdcf.ranking.rules.given_items import codes_of
from xdcf.runtime import require_memory, thread_count

_log = logging.getLogger(__name__)

_NO_RATINGS: Final = "predicts no ratings; BayesCF and DHCD do"
_NO_LISTS: Final = "makes no lists; Ranker and BayesCF do"
_NO_TEXT: Final = "has no model of text; DHCD, CFGCN, WordLSTM and CharLSTM have"
_MISSING_METHODS: Final = {
    **dict.fromkeys(["predict", "predict_proba", "predict_interval", "levels"], _NO_RATINGS),
    **dict.fromkeys(["recommend", "query", "lists", "similar_items", "fold_in"], _NO_LISTS),
    **dict.fromkeys(["bought_together", "rerank", "audience", "matches"], _NO_LISTS),
    **dict.fromkeys(["with_catalogue", "report"], _NO_LISTS),
    **dict.fromkeys(["generate", "perplexity"], _NO_TEXT),
}
_TOO_LARGE: Final = "Use smaller settings, such as fewer factors, or less data."
_LISTED: Final = models.__all__  # type: ignore[attr-defined]
# The models that the running program has defined itself. A later class replaces one of its name.
_OWN_MODELS: dict[str, type] = {}


@dataclass(kw_only=True, eq=False, repr=False)
class Model(Settings, ABC, Generic[L]):
    """A model is a dataclass of its settings, and ``_fit``, which returns its ``learned_type``.

    Settings:
        seed: Fixes every random choice of a fit.
        threads: By default ``OMP_NUM_THREADS``, or else the cores that the process may use.
    """

    seed: int = setting(0, int, high=2**63 - 1)
    threads: int | None = setting(None, int, low=1, high=1024)

    learned_type: ClassVar[type] = Learned  # unless set, the argument of ``RatingModel[...]``
    ranking_type: ClassVar[type | None] = None  # a dataclass with ``top(query, k, threads)``
    abilities = Abilities()
    _state = cast("Fitted[Any] | None", None)  # an annotation would make it a setting

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for kind in (x for base in vars(cls).get("__orig_bases__", ()) for x in get_args(base)):
            if cls.learned_type is Learned and isinstance(kind, type) and issubclass(kind, Learned):
                cls.learned_type = kind
        for parent in cls.__bases__:
            cls.abilities |= getattr(parent, "abilities", Abilities())
        if cls.__module__.partition(".")[0] != "xdcf":
            _OWN_MODELS[cls.__name__] = cls

    def _fit(self, train: Training) -> L:
        """Learn from ratings as codes and stars, without changing ``self``."""
        raise NotImplementedError

    def _refit(self, train: Training, learned: Any) -> L:
        """Fit again on part of the rows. A model with a ``source`` reuses what it carried over."""
        return self._fit(train)

    def _fit_ranking(self, index: Index, log: EventLog, threads: int, cut: str) -> Any:
        """``cut`` is the method of the split that made the events."""
        raise NotImplementedError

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
        """Learn from the data, and return the model. A failed fit leaves it as it was.

        Args:
            ratings: Anything that ``read`` takes; for ``Ranker`` and ``Popular``, anything that
                ``read_events`` takes. Other models take events if some domain has ratings.
            item_features: A table by item of text, tags, categories, numbers or embeddings. It
                shapes lists, and BayesCF's predicted ratings too. It may hold new items.
            user_features: The same by user.
            interactions: More events, such as purchases, in one source or a list of them. They
                shape lists and count as seen. A training part of a split cuts them as it was cut.
        """
        self.check_settings()
        settings, recommends = self.clone(), self.abilities.recommends
        if not recommends and (item_features is not None or user_features is not None):
            raise UnsupportedError(f"{type(self).__name__} takes no features; BayesCF does.")
        with self._within_memory():
            sides = item_features, user_features, interactions
            inputs = Inputs.of(self._read(ratings), *sides, self.variant_column)
            events, index, notes = inputs.events, inputs.events.index, inputs.notes
            _log.info("Fitting %r on %r", self, events)
            roles = Roles.of(events, self.get_params())
            learned, rows = self._learn(inputs)

        # The other parts wait until they are needed: a program that only predicts never needs them.
        if self.ranking_type is not Ranking:  # which alone takes reviews as descriptions
            events = replace(events, review=None)
        log = later(EventLog.of, events, roles, inputs.items, inputs.users, inputs.offers)
        link = ranking = ABSENT
        if isinstance(learned, Predictor) and learned.needs_link:
            link = later(settings._fit_link, index, log, learned)
        if recommends:
            ranking = later(settings._rank, index, log, events.cut.method if events.cut else "auto")
            notes = (*notes, *roles.notes(events))
        if self.abilities.fits_events:  # the ranking is then the fit, and may fail as one
            ranking.get(self._threads)
        return self._set_fit(Fitted(settings, index, log, learned, rows, link, ranking, notes))

    def forget(self, users: Any, *, unknown: Unknown = "warn") -> Self:
        """A new model with no ID, event or parameter of these users.

        What was learned from them about the items stays, in aggregate, until the next fit. A
        salted hash of each ID stays too, so that ``fold_in`` leaves out their earlier rows.

        Args:
            users: One ID, a list of them, or a table with a column of users.
            unknown: What an ID that the model lacks draws: ``"warn"``, ``"raise"`` or ``"ignore"``.
        """
        table = read_id_table(users, "user")
        table = table._replace(ids=self.index.users.respelt(table.ids))
        rows, codes = codes_of(self.index, "user", table)
        found, gone = np.full(len(table.ids), -1, np.int32), np.zeros(len(self.index.users), bool)
        found[rows], gone[codes] = codes, True
        report_unknown(unknown, {"user": (table.ids, found)}, "There is nothing of them to forget.")
        return self._with_fit(without_users(self._fitted, gone, table, self._threads))

    def lost_since(self, earlier: "Model[Any]") -> list[str]:
        """What shows that this fit had a truncated export: most events, or the latest weeks, gone.

        ``earlier`` is the model that this one would replace. One of another shop gives nothing.
        """
        return signs_of_truncation(earlier._fitted, self._fitted)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the model to one file, which ``xdcf.load`` opens. It holds each user's events.

        Args:
            path: A new file, an empty one, or an earlier model.
            force: Replace the file whatever it holds.
        """
        kind = type(self._fitted.settings)
        if kind.__name__ in _LISTED and model_class(kind.__name__) is not kind:
            cause = f"it would open as xdcf's {kind.__name__}"
            raise errors.ModelFileError(f"Cannot write {Path(path)}: {cause}. Rename your class.")
        self._fitted.save(Path(path), force, self._threads)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the last ``fit``, ``fold_in`` or ``forget`` took in and chose. Not saved."""
        return self._fitted.notes

    @property
    def index(self) -> Index:
        """The users, items, domains and scales that the model's codes stand for."""
        return self._fitted.index

    @property
    def domains(self) -> tuple[str, ...]:
        """The names of the domains that the model was fitted on."""
        return self.index.domains

    @property
    def variant_column(self) -> Any:
        """Its setting ``product``, where that is for variants. DHCD's is another thing."""
        return self.get_params().get("product") if self.abilities.fits_events else None

    def _read(self, source: Any) -> Events:
        if self.abilities.fits_events:
            return read_events(source)
        events = read_ratings_or_events(source)
        if not events.index.rated.any():
            events = read(source)  # which names the cause
        if isinstance(events, Ratings):
            events.require_scale()
        return events

    def _learn(self, inputs: Inputs) -> tuple[Any, ParameterRows | None]:
        """What ``_fit`` learns from the ratings, and which users and items had any."""
        if self.learned_type is Learned or not inputs.given.index.rated.any():
            return Learned(), None
        train = Training.of(inputs.given, self._threads, self.abilities.reads_reviews)
        if self.abilities.predicts_from_features:
            train = replace(train, user_features=inputs.users, item_features=inputs.items)
            train = train.with_products(self._threads)
        by_user, by_item = train.counts()
        if train.products is not None:  # an item is then learned from its matches' ratings too
            by_item = np.bincount(train.products, by_item, len(by_item))[train.products]
        with self._within_memory(self._memory_needed(train)):
            return self._fit(train), ParameterRows.of(by_user, by_item)

    def _fit_link(self, index: Index, log: Deferred[EventLog], learned: Any, threads: int) -> Link:
        """On held-out ratings, which a second fit scores."""
        events = log.get(threads).histories
        kept, held = Training(index, RatingRows.latest(events, index, threads)).hold_out(self.seed)
        pairs = held.rows.pairs()
        with self._within_memory():
            predictor: Any = self._refit(kept, learned)
        return Link.fit(index, predictor.score(pairs, threads), held.levels(), pairs.domain)

    def _rank(self, index: Index, log: Deferred[EventLog], cut: str, threads: int) -> Any:
        with self._within_memory():
            return self._fit_ranking(index, log.get(threads), threads, cut)

    @contextmanager
    def _within_memory(self, needed: int = 0) -> Iterator[None]:
        """Refuse work that needs more bytes than are free, and name the cause if they run out."""
        what = f"This fit of {type(self).__name__}"
        require_memory(needed, what, _TOO_LARGE)
        try:
            yield
        except MemoryLimitError:
            raise
        except MemoryError as error:
            raise MemoryLimitError(f"{what} ran out of memory. {_TOO_LARGE}") from error

    def _set_fit(self, fitted: Fitted[Any]) -> Self:
        self._state, self.abilities = fitted, type(self).abilities
        if fitted.parameter_rows is None:
            self.abilities = replace(self.abilities, predicts=False)
        return self

    def _with_fit(self, fitted: Fitted[Any]) -> Self:
        """A model with these settings, that answers from another fit."""
        return copy(self)._set_fit(fitted)

    @property
    def _fitted(self) -> Fitted[L]:
        if (state := self._state) is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit first.")
        return state

    @property
    def _threads(self) -> int:
        return thread_count(self.threads)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            reason = _MISSING_METHODS.get(name)
            if reason is None:
                return object.__getattribute__(self, name)
            raise UnsupportedError(f"{type(self).__name__} {reason}.")


def model_class(name: str) -> Any:
    """xdcf's model of this name, else the program's own, else None.

    A file gives only a name, so it cannot make anything be imported but xdcf's own models.
    """
    found = getattr(models, name) if name in _LISTED else _OWN_MODELS.get(name)
    return found if hasattr(found, "learned_type") else None


def learned_from(source: Any, fresh: Model[L], taker: str) -> L:
    """For a ``source`` setting: what a fitted model learned, or ``fresh`` learns from ratings."""
    if not isinstance(source, Model):
        return fresh.fit(source)._fitted.learned
    if source.learned_type is not fresh.learned_type:
        wanted = f"ratings or a fitted {type(fresh).__name__}"
        raise SettingError(f"{taker}'s source must be {wanted}, not {source!r}.")
    try:
        return source._fitted.learned
    except NotFittedError:
        raise NotFittedError(f"{taker}'s source is not fitted. Fit it first.") from None
