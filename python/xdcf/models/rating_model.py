"""The contract of every model of ratings: predictions, distributions, lists and new ratings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self, TypeVar

import numpy as np
import pandas as pd

from xdcf.arrays import Codes, Doubles, Floats
from xdcf.data.index import Pairs
from xdcf.data.reading.api import read_table
from xdcf.errors import UnsupportedError
from xdcf.models.abilities import Abilities
from xdcf.models.base import Unknown, report_unknown
from xdcf.models.learned import Folding, Predictor
from xdcf.models.link import Link
from xdcf.models.ranking import selection
from xdcf.models.ranking.lists import Lists
from xdcf.models.ranking.query import Order
from xdcf.models.ranking.selection import Request
from xdcf.models.recommender import Recommender
from xdcf.models.settings import Rule
from xdcf.models.state import folding
from xdcf.models.state.fitted import Fitted
from xdcf.models.training import Rows, Training

P = TypeVar("P", bound=Predictor)


@dataclass(kw_only=True, eq=False, repr=False)
class RatingModel(Recommender[P]):
    """A model that predicts ratings and recommends.

    ``history=`` holds ratings that count for one call, beside any that the model has for the same
    users. ``unknown=`` says whether an ID that the model lacks, which gets the prior, draws one
    warning (``"warn"``), an error (``"raise"``) or nothing (``"ignore"``).
    """

    abilities = Abilities(predicts=True)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        learned = getattr(cls, "learned_type", Predictor)
        cls.abilities |= Abilities(
            folds_ratings=issubclass(learned, Folding),
            own_chances=learned.distribution is not Predictor.distribution,
        )

    @property
    def levels(self) -> Doubles:
        """The levels of the model's scales, together."""
        return self._fitted.index.levels.copy()

    def predict(
        self,
        pairs: Any,
        *,
        kind: Literal["mean", "median"] = "mean",
        history: Any = None,
        unknown: Unknown = "warn",
    ) -> "pd.Series[float]":
        """The expected rating of each pair, or the level that minimises absolute error."""
        Rule(choices=("mean", "median")).check("kind", kind)
        model, codes, labels = self._ask(
            pairs, history, unknown, self._prepare_chances if kind == "median" else None
        )
        ratings = model._ratings(codes) if kind == "mean" else model._quantile(codes, 0.5)
        return pd.Series(ratings, labels, name="prediction", copy=False)

    def predict_proba(
        self, pairs: Any, *, history: Any = None, unknown: Unknown = "warn"
    ) -> pd.DataFrame:
        """The chance of each of ``levels``, for each pair."""
        model, codes, labels = self._ask(pairs, history, unknown, self._prepare_chances)
        return pd.DataFrame(model._chances(codes), labels, self.levels, copy=False)

    def predict_interval(
        self,
        pairs: Any,
        coverage: float = 0.9,
        *,
        of: Literal["mean", "rating"] = "mean",
        history: Any = None,
        unknown: Unknown = "warn",
    ) -> pd.DataFrame:
        """``low`` and ``high`` ends that hold ``coverage`` of the model's belief about each pair.

        An interval of the ``"mean"`` (BayesCF only) says how well the expected rating is known, and
        widens for thin users and items. One of the ``"rating"`` holds the level that will be given.
        """
        Rule(low=0.001, high=0.999).check("coverage", coverage)
        Rule(choices=("mean", "rating")).check("of", of)
        model, codes, labels = self._ask(pairs, history, unknown, self._prepare_chances)
        quantile = model._mean_quantile if of == "mean" else model._quantile
        ends = {
            "low": quantile(codes, (1 - coverage) / 2),
            "high": quantile(codes, (1 + coverage) / 2),
        }
        return pd.DataFrame(ends, labels)

    @property
    def rated(self) -> Rows:
        """The training ratings, by user."""
        return self._fitted.rows

    def expected_ratings(self, pairs: Pairs) -> Doubles:
        """As ``predict``, for pairs in this model's codes."""
        return self._ratings(self._fitted.as_learned(pairs))

    def level_chances(self, pairs: Pairs) -> Doubles:
        """As ``predict_proba``, for pairs in this model's codes."""
        return self._chances(self._fitted.as_learned(pairs))

    def _annotated(self, lists: Lists) -> Lists:
        query, entries = lists.query, (lists.items >= 0).nonzero()
        pairs = Pairs(query.users[entries[0]], lists.items[entries], lists.domains[entries])
        if query.ratings:
            ratings = np.full(lists.items.shape, np.nan)
            ratings[entries] = self.expected_ratings(pairs)
            lists = replace(lists, ratings=ratings)
            if query.by == "rating" and (query.domains or len(set(self.index.scales)) == 1):
                lists = replace(lists, scores=ratings)
        if query.explain:
            lists = replace(lists, reviews=self._explain(self._fitted.as_learned(pairs)))
        return lists

    def _refit(self, train: Training, learned: P) -> P:
        """Fit again on part of the rows. A model with a ``source`` reuses what it carried over."""
        return self._fit(train)

    def _explain(self, pairs: Pairs) -> list[str]:
        raise UnsupportedError(f"{type(self).__name__} writes no text; DHCD and CFGCN do.")

    def _mean_quantile(self, pairs: Pairs, share: float) -> Doubles:
        raise UnsupportedError(
            f"{type(self).__name__} does not know how sure it is of a mean. "
            'Use BayesCF, or of="rating".'
        )

    def _ask(
        self, pairs: Any, history: Any, unknown: Unknown, prepare: Callable[[], object] | None
    ) -> tuple[Self, Pairs, "pd.Index[Any] | None"]:
        """The model that answers for these pairs, their codes in it, and the caller's labels."""
        fitted, table = self._fitted, read_table(pairs, rated=False)
        if history is None:
            return self, self._encode(table, unknown), table.labels
        past, codes = folding.History(fitted, history), fitted.index.encode(table)
        if prepare is not None:  # a view holds too few rows to build a cache from
            prepare()
        domain = codes.domain
        if fitted.index.shared == "items":  # the user places the pair, and may be in history alone
            domain = fitted.index.domain_codes(table.domain, len(table))
        view, user = past.view(table.user, domain, codes.user, self._threads)
        asked = {"user": (table.user, user), "item": (table.item, codes.item)}
        report_unknown(unknown, asked | {"history item": (past.table.item, past.pairs.item)})
        return (
            self._over(view),
            Pairs(user, codes.item, view.index.place(user, codes.item, domain)),
            table.labels,
        )

    def _complete(self) -> Fitted[P]:
        self._prepare_chances()
        return super()._complete()

    def _prepare_chances(self) -> None:
        if not self._fitted.learned.has_distribution:
            self._link()

    def _ratings(self, pairs: Pairs) -> Doubles:
        fitted = self._fitted
        return fitted.index.from_stars(fitted.learned.score(pairs, self._threads), pairs.domain)

    def _chances(self, pairs: Pairs) -> Doubles:
        """The chance of each of ``levels``."""
        index, learned = self._fitted.index, self._fitted.learned
        own = learned.distribution(pairs, self._threads)
        if own is None:
            own = self._link().distribution(learned.score(pairs, self._threads), pairs.domain)
        shares = own / own.sum(axis=1, keepdims=True, dtype=np.float64)
        if index.level_counts.min() == len(index.levels):
            return shares
        chances = np.zeros((len(shares), len(index.levels) + 1))
        np.put_along_axis(chances, index.level_columns[pairs.domain], shares, axis=1)
        return chances[:, :-1]

    def _quantile(self, pairs: Pairs, share: float) -> Doubles:
        return self.levels[(self._chances(pairs).cumsum(axis=1) < share).sum(axis=1)]

    def _top_items(
        self, request: Request, users: Codes, by: Order, like: float | None
    ) -> tuple[Codes, Floats]:
        """Each user's list as a row of item codes, padded with -1, and their scores."""
        return selection.in_own_domains(self._fitted, request, users, partial(self._rank, by, like))

    def _rank(
        self, by: Order, like: float | None, request: Request, users: Codes
    ) -> tuple[Codes, Floats]:
        fitted, threads = self._fitted, self._threads
        if by == "rating":
            return selection.by_rating(fitted, request, users, threads)
        learned, disliked = fitted.learned, fitted.index.highest_dislikes(like, request.domain)

        def chance_of_like(pairs: Pairs) -> Floats:
            if learned.has_distribution:
                return learned.chance_above(pairs, disliked, threads)
            return self._link().chance_above(learned.score(pairs, threads), pairs.domain, disliked)

        chance = None if self.ranker_name != "Ranker" else chance_of_like
        return selection.by_relevance(fitted, request, users, self._exposure(), chance, threads)

    def _link(self) -> Link:
        fitted = self._fitted

        def build() -> Link:
            kept, held = Training(fitted.index, fitted.rows).hold_out(fitted.recipe.seed)
            pairs = held.rows.pairs()
            scores = fitted.recipe._refit(kept, fitted.learned).score(pairs, self._threads)
            return Link.fit(fitted.index, scores, held.levels(), pairs.domain)

        return fitted.learned.link or fitted.cached("link", build)
