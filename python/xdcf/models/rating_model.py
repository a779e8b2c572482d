"""The contract of every model of ratings: predictions, distributions, and lists that weigh them."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self, TypeVar

import numpy as np
import pandas as pd

from xdcf.arrays import Codes, Doubles, Floats, Levels, lookup
from xdcf.constraints import Constraint
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.index import Pairs
from xdcf.data.reading.api import read_table
from xdcf.data.unknown import Unknown, report_unknown
from xdcf.errors import UnsupportedError
from xdcf.messages import Option
from xdcf.models.learned import Folding, Link, Predictor
from xdcf.models.queries import History
from xdcf.models.recommender import Recommender
from xdcf.models.settings import Abilities
from xdcf.models.training import RatingRows, Training
from xdcf.ranking.lists import Lists
from xdcf.ranking.query import Query
from xdcf.ranking.ranking import Ranking
from xdcf.ranking.rules.inventory import Inventory
from xdcf.ranking.rules.selection import answer, top_of_scores

P = TypeVar("P", bound=Predictor)


@dataclass(kw_only=True, eq=False, repr=False)
class RatingModel(Recommender[P]):
    """A model that predicts ratings. Its lists are a ``Ranker``'s, weighted toward likes."""

    abilities = Abilities(predicts=True)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        has_own = issubclass(cls.learned_type, Predictor) and cls.learned_type.has_distribution()
        folds = issubclass(cls.learned_type, Folding)
        cls.abilities |= Abilities(folds_ratings=folds, own_distribution=has_own)

    @property
    def levels(self) -> Doubles:
        """The levels of the model's scales, together."""
        return self.index.levels.copy()

    @property
    def rated(self) -> RatingRows:
        """Each user's latest rating of each item, in this model's codes."""
        return RatingRows.latest(self.histories, self.index, self._threads)

    def predict(
        self,
        pairs: Any,
        *,
        kind: Literal["mean", "median"] = "mean",
        history: Any = None,
        unknown: Unknown = "warn",
    ) -> "pd.Series[float]":
        """The rating of each pair. It is NaN in a domain that has no ratings, and no features.

        Args:
            pairs: A table of user and item, with a domain where an ID appears in several.
            kind: ``"mean"`` is the expected rating; the ``"median"`` minimises absolute error.
            history: Ratings that count for this call, beside any that the model has for the same
                users. BayesCF, CFMPM and TLMPM take them.
            unknown: As in ``recommend``. An ID that the model lacks is predicted as a newcomer.
        """
        Constraint(choices=("mean", "median")).check("kind", kind)
        model, codes, labels = self._read_pairs(pairs, history, unknown)
        ratings = model.expected_ratings(codes) if kind == "mean" else model._quantile(codes, 0.5)
        return pd.Series(ratings, labels, name="prediction", copy=False)

    def predict_proba(
        self, pairs: Any, *, history: Any = None, unknown: Unknown = "warn"
    ) -> pd.DataFrame:
        """The probability of each of ``levels``, for each pair.

        ``pairs``, ``history`` and ``unknown`` are as in ``predict``.
        """
        model, codes, labels = self._read_pairs(pairs, history, unknown)
        return pd.DataFrame(model.level_probabilities(codes), labels, self.levels, copy=False)

    def predict_interval(
        self,
        pairs: Any,
        coverage: float = 0.9,
        *,
        of: Literal["mean", "rating"] = "mean",
        history: Any = None,
        unknown: Unknown = "warn",
    ) -> pd.DataFrame:
        """The ``low`` and ``high`` ends of an interval for each pair.

        Args:
            pairs, history, unknown: As in ``predict``.
            coverage: The share of the model's belief that lies between the ends.
            of: An interval of the ``"mean"`` (BayesCF only) says how well the expected rating is
                known, and widens for thin users and items. One of the ``"rating"`` holds the level
                that will be given.
        """
        Constraint(low=0.001, high=0.999).check("coverage", coverage)
        Constraint(choices=("mean", "rating")).check("of", of)
        model, codes, labels = self._read_pairs(pairs, history, unknown)
        quantile = model._mean_quantile if of == "mean" else model._quantile
        shares = {"low": (1 - coverage) / 2, "high": (1 + coverage) / 2}
        ends = {end: model._blanked(quantile(codes, at), codes) for end, at in shares.items()}
        return pd.DataFrame(ends, labels)

    def expected_ratings(self, pairs: Pairs) -> Doubles:
        """As ``predict``, for ``pairs`` in this model's codes."""
        stars = self._predictor.score(self._fitted.as_learned(pairs), self._threads)
        return self._blanked(self.index.from_stars(stars, pairs.domain), pairs)

    def level_probabilities(self, pairs: Pairs) -> Doubles:
        """As ``predict_proba``, for ``pairs`` in this model's codes."""
        index, learned, known = self.index, self._predictor, self._fitted.as_learned(pairs)
        own = learned.distribution(known, self._threads)
        if own is None:
            own = self._link.distribution(learned.score(known, self._threads), pairs.domain)
        shares = own / own.sum(axis=1, keepdims=True, dtype=np.float64)
        if index.level_counts.min() < len(index.levels):
            spread = np.zeros((len(shares), len(index.levels) + 1))
            np.put_along_axis(spread, index.level_columns[pairs.domain], shares, axis=1)
            shares = spread[:, :-1]
        return self._blanked(shares, pairs)

    @abstractmethod
    def _fit(self, train: Training) -> P: ...

    def _explain(self, pairs: Pairs) -> list[str]:
        raise UnsupportedError(f"{type(self).__name__} writes no text; DHCD and CFGCN do.")

    def _mean_quantile(self, pairs: Pairs, share: float) -> Doubles:
        cause = f"{type(self).__name__} does not know how sure it is of a mean. "
        raise UnsupportedError(cause, "Use BayesCF, or ", Option("of", "rating"), ".")

    def _quantile(self, pairs: Pairs, share: float) -> Doubles:
        below = self.level_probabilities(pairs).cumsum(axis=1) < share
        return self._blanked(self.levels[below.sum(axis=1)], pairs)

    def _read_pairs(
        self, pairs: Any, history: Any, unknown: Unknown
    ) -> tuple[Self, Pairs, "pd.Index[Any] | None"]:
        """The model that answers for these pairs, their codes in it, and the caller's labels."""
        index, table = self.index, read_table(pairs, "pairs")
        codes = index.encode(table)
        asked = {"user": (table.user, codes.user), "item": (table.item, codes.item)}
        if history is None:
            report_unknown(unknown, asked)
            return self, codes, table.labels
        if not self.abilities.folds_ratings:
            lack = f"{type(self).__name__} has no ", Option("history"), " for predictions: "
            cause = "it cannot take new ratings without a refit. BayesCF, CFMPM and TLMPM can."
            raise UnsupportedError(*lack, cause)
        ratings = read_table(history, "ratings", index)
        past = History.of(self._fitted, ratings, None, NO_DOMAIN, self._threads)
        domain = codes.domain
        if index.shared == "items":  # the user places the pair, and may be in the history alone
            domain = index.domain_codes(table.domain, len(table))
        user = past.find(table.user, domain, codes.user)
        view, user = past.view(self._fitted, user, self._threads)
        report_unknown(unknown, asked | {"user": (table.user, user), "history item": past.items})
        codes = Pairs(user, codes.item, view.index.place(user, codes.item, domain))
        return self._with_fit(view), codes, table.labels

    @property
    def _predictor(self) -> P:
        if not self.abilities.predicts:
            raise UnsupportedError(f"This {type(self).__name__} was fitted without ratings.")
        return self._fitted.learned

    @property
    def _link(self) -> Link:
        link = self._predictor.link or self._fitted.link.get(self._threads)
        assert link is not None
        return link

    def _blanked(self, values: Any, pairs: Pairs, blank: float = np.nan) -> Any:
        """With a blank for each rating that would be invented: in a domain that has none."""
        if self.index.unrated:
            unrated = ~self.index.rated[pairs.domain]
            if self.abilities.predicts_from_features and (items := self.event_log.features[1]):
                unrated &= ~lookup(items.described, pairs.item)
            values[unrated] = blank
        return values

    def _answer(self, query: Query, inventory: Inventory, threads: int) -> Lists:
        weigh = None
        if query.by == "rating":
            rank = partial(self._top_by_rating, inventory)
        else:
            rank = self._fitted.ranking.get(threads).top
            if self.ranking_type is Ranking:  # best sellers are the same whatever a user likes
                weigh = partial(self._like_probabilities, inventory)
        lists = answer(query, inventory, rank, weigh, threads)
        if not (query.ratings or query.explain):
            return lists

        entries = (lists.items >= 0).nonzero()
        pairs = Pairs(query.users[entries[0]], lists.items[entries], lists.domains[entries])
        lists.ratings = np.full(lists.items.shape, np.nan)
        lists.ratings[entries] = self.expected_ratings(pairs)
        if query.by == "rating":
            scales = [self.index.scales[code] for code in query.domains] or self.index.scales
            lists.scores = lists.ratings if len(set(scales)) == 1 else lists.scores
        if query.explain:
            lists.reviews = self._explain(self._fitted.as_learned(pairs))
        return lists

    def _top_by_rating(self, inventory: Inventory, query: Query, k: int, threads: int) -> Lists:
        items = np.arange(len(self.index.items), dtype=np.int32)
        items = items if query.allowed is None else items[query.allowed]

        def stars(some: Query) -> Floats:
            shown = items if query.shown is None else query.shown[items]
            pairs = _pairs(inventory, some, np.tile(shown, (len(some.users), 1)))
            scores = self._predictor.score(self._fitted.as_learned(pairs), threads)
            return self._blanked(scores, pairs, -np.inf).reshape(-1, len(items))

        return top_of_scores(query, k, threads, items, stars)

    def _like_probabilities(self, inventory: Inventory, query: Query, items: Codes) -> Floats:
        """The probability of a like, given a row of ``items`` for each of the query's users."""
        pairs, disliked = _pairs(inventory, query, items), _highest_dislikes(inventory, query)
        learned, threads = self._fitted.learned, self._threads
        known = self._fitted.as_learned(pairs)
        if learned.has_distribution():
            likes = learned.probability_above(known, disliked, threads)
        else:
            scores = learned.score(known, threads)
            likes = self._link.probability_above(scores, pairs.domain, disliked)
        if self.index.unrated:  # so that such a domain is neither buried nor favoured
            self._blanked(likes, pairs, _share_of_likes(inventory, disliked, threads))
        return likes.reshape(items.shape)


def _pairs(inventory: Inventory, query: Query, items: Codes) -> Pairs:
    domains = inventory.domains_of(query, items)
    return Pairs(query.users.repeat(items.shape[1]), items.ravel(), domains.ravel())


def _highest_dislikes(inventory: Inventory, query: Query) -> Levels:
    """By domain, the last level below a like."""
    index = inventory.index
    if query.like is not None:  # it need only lie on the scales that are listed
        domains = query.domains or [NO_DOMAIN]
        return np.max([index.highest_dislikes(query.like, code) for code in domains], axis=0)
    return inventory.once("dislikes", lambda: index.highest_dislikes(None, NO_DOMAIN))


def _share_of_likes(inventory: Inventory, disliked: Levels, threads: int) -> float:
    """Among all the model's ratings."""

    def share() -> float:
        rows = RatingRows.latest(inventory.log.histories, inventory.index, threads)
        likes = inventory.index.to_levels(rows.stars, rows.domain) > disliked[rows.domain]
        return (np.count_nonzero(likes) + 1) / (len(rows) + 2)

    return inventory.once(("likes", disliked.tobytes()), share)
