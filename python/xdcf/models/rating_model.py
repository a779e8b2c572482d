"""The contract of every model of ratings: predictions, distributions, lists and new ratings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
import pandas as pd

from xdcf.arrays import Codes, Doubles, Floats
from xdcf.data.ids import IdColumn
from xdcf.data.index import Pairs
from xdcf.data.reading.api import read_ids, read_table
from xdcf.errors import UnsupportedError
from xdcf.models import folding, lists
from xdcf.models.base import Model, Unknown, report_unknown
from xdcf.models.exposure.factors import Seen
from xdcf.models.exposure.model import Exposure
from xdcf.models.exposure.tuning import fit_exposure, popularity_alone
from xdcf.models.learned import Predictor
from xdcf.models.link import Link
from xdcf.models.lists import Order, Request
from xdcf.models.settings import Rule
from xdcf.models.training import Training

P = TypeVar("P", bound=Predictor)


@dataclass(kw_only=True, eq=False, repr=False)
class RatingModel(Model[P]):
    """A model that predicts ratings and recommends.

    ``history=`` holds ratings that count for one call, beside any that the model has for the same
    users. ``unknown=`` says whether an ID that the model lacks, which gets the prior, draws one
    warning (``"warn"``), an error (``"raise"``) or nothing (``"ignore"``).
    """

    lists_by_popularity: ClassVar[bool] = False
    _cache_types: ClassVar[dict[str, Any]] = {"link": Link, "exposure": Exposure}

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

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        domain: str | None = None,
        by: Order = "relevance",
        allow: Any = None,
        deny: Any = None,
        exclude_seen: bool = True,
        history: Any = None,
        like: float | None = None,
        explain: bool = False,
        unknown: Unknown = "warn",
    ) -> pd.DataFrame:
        """The best ``k`` items for each of ``users``; by default all, or all in ``history``.

        ``by="relevance"`` ranks by how likely the user is to pick an item up at all, times the
        chance of a like: a rating of at least ``like``, by default any above the scale's middle.
        ``by="rating"`` ranks by the expected rating; across different scales, ``score`` is that
        rating with each scale stretched to 1 to 5. ``explain=True`` adds a generated review.
        """
        request = Request.of(self._fitted, k, domain, allow, deny, exclude_seen)
        if by == "relevance":
            self._build_caches()
        index, model = self._fitted.index, self
        past = None if history is None else folding.History(self._fitted, history, request.domain)
        if users is None:
            everyone = index.users if past is None else past.users
            codes = np.arange(len(everyone), dtype=np.int32)
            if domain is not None and not everyone.shared:
                codes = codes[everyone.home == request.domain]
            column, homes = everyone.column(codes), everyone.home[codes]
        else:
            column = read_ids(users, "user")
            homes = np.full(len(column), request.domain, np.int16)
        if users is not None or past is not None:
            codes = index.users.find(column, homes, "user", "Pass domain=.")
        if past is not None:
            view, codes = past.view(column, homes, codes, self._threads)
            model = self._over(view)
        _report(unknown, {"user": (column, codes)}, past)

        items, scores = model._top_items(request, codes, by, like)
        row, place = (items >= 0).nonzero()
        pairs = request.pairs(model._fitted.index, codes[row], items[row, place])
        ratings = model._ratings(model._fitted.as_learned(pairs))
        score = scores[row, place].astype(float)
        if by == "rating" and (domain is not None or len(set(index.scales)) == 1):
            score = ratings.copy()
        ranking = {"rank": place + 1, "score": score, "rating": ratings}
        frame = lists.as_frame(index, {"user": column.ids(row)}, "item", pairs, ranking)
        if explain:
            frame["generated_review"] = model._explain(model._fitted.as_learned(pairs))
        return frame

    def similar_items(
        self,
        items: Any,
        k: int = 10,
        *,
        domain: str | None = None,
        item_domain: str | None = None,
        unknown: Unknown = "warn",
    ) -> pd.DataFrame:
        """For each of ``items``, the ``k`` others whose audience is most alike.

        ``domain`` limits the answers, and ``item_domain`` places an ID that stands in several.
        """
        index, column = self._fitted.index, read_ids(items, "item")
        request = Request.of(self._fitted, k, domain)
        home = -1 if item_domain is None else index.domain_code(item_domain)
        codes = index.items.find(
            column, np.full(len(column), home, np.int16), "item", "Pass item_domain=."
        )
        report_unknown(unknown, {"item": (column, codes)}, "They get no list.")
        if self.lists_by_popularity:
            raise UnsupportedError(f"{type(self).__name__} does not tell items' audiences apart.")
        found, scores = lists.by_similarity(self._exposure().items, request, codes, self._threads)
        row, place = np.nonzero(found >= 0)
        pairs = request.pairs(index, np.full(len(row), -1, np.int32), found[row, place])
        ranking = {"rank": place + 1, "score": scores[row, place].astype(float)}
        return lists.as_frame(index, {"item": column.ids(row)}, "similar_item", pairs, ranking)

    def fold_in(self, ratings: Any) -> Self:
        """A new model that also knows these ratings, their users and items, without a refit."""
        folding.require_folding(self._fitted, "fold_in")
        self._build_caches()
        return self._over(folding.fold_in(self._fitted, ratings, self._threads))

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
        _report(unknown, {"user": (table.user, user), "item": (table.item, codes.item)}, past)
        return (
            self._over(view),
            Pairs(user, codes.item, view.index.place(user, codes.item, domain)),
            table.labels,
        )

    def _build_caches(self) -> None:
        self._prepare_chances()
        self._exposure()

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
        lists.ORDERS.check("by", by)
        return lists.in_own_domains(self._fitted, request, users, partial(self._rank, by, like))

    def _rank(
        self, by: Order, like: float | None, request: Request, users: Codes
    ) -> tuple[Codes, Floats]:
        fitted, threads = self._fitted, self._threads
        if by == "rating":
            return lists.by_rating(fitted, request, users, threads)
        learned, disliked = fitted.learned, fitted.index.highest_dislikes(like, request.domain)

        def chance_of_like(pairs: Pairs) -> Floats:
            if learned.has_distribution:
                return learned.chance_above(pairs, disliked, threads)
            return self._link().chance_above(learned.score(pairs, threads), pairs.domain, disliked)

        chance = None if self.lists_by_popularity else chance_of_like
        return lists.by_relevance(fitted, request, users, self._exposure(), chance, threads)

    def _link(self) -> Link:
        fitted = self._fitted

        def build() -> Link:
            kept, held = Training(fitted.index, fitted.rows).hold_out(fitted.recipe.seed)
            pairs = held.rows.pairs()
            scores = fitted.recipe._refit(kept, fitted.learned).score(pairs, self._threads)
            return Link.fit(fitted.index, scores, held.levels(), pairs.domain)

        return fitted.learned.link or fitted.cached("link", build)

    def _exposure(self) -> Exposure:
        fitted = self._fitted

        def build() -> Exposure:
            seen = Seen.of(fitted.seen, fitted.index, self._threads)
            return (
                popularity_alone(seen)
                if self.lists_by_popularity
                else fit_exposure(seen, fitted.recipe.seed)
            )

        return fitted.cached("exposure", build)


def _report(
    unknown: Unknown, roles: dict[str, tuple[IdColumn, Codes]], past: folding.History | None
) -> None:
    if past is None or past.pairs.item.min(initial=0) >= 0:
        report_unknown(unknown, roles)
    else:
        roles = roles | {"history item": (past.table.item, past.pairs.item)}
        report_unknown(unknown, roles, "Such history is left out; other unknown IDs get the prior.")
