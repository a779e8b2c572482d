"""The contract of every model of ratings: predictions, distributions and lists."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
import pandas as pd

from xdcf.arrays import Codes, Doubles, Floats
from xdcf.data.index import Pairs
from xdcf.data.reading import read_ids, read_table
from xdcf.errors import UnsupportedError
from xdcf.models.base import Model, Unknown, report_unknown
from xdcf.models.learned import Predictor
from xdcf.models.link import Link
from xdcf.models.lists import MAX_K, Order, Request, list_frame, rank_by_rating
from xdcf.models.settings import Rule
from xdcf.models.training import Training

P = TypeVar("P", bound=Predictor)


@dataclass(kw_only=True, eq=False, repr=False)
class RatingModel(Model[P]):
    """A model that predicts ratings and recommends."""

    _cache_types: ClassVar[dict[str, Any]] = {"link": Link}

    @property
    def levels(self) -> Doubles:
        """The levels of the model's scales, together."""
        return self._fitted.index.levels.copy()

    def predict(
        self, pairs: Any, *, kind: Literal["mean", "median"] = "mean", unknown: Unknown = "warn"
    ) -> "pd.Series[float]":
        """The expected rating of each pair, or the level that minimises absolute error."""
        Rule(choices=("mean", "median")).check("kind", kind)
        table = read_table(pairs, rated=False)
        codes = self._encode(table, unknown)
        if kind == "mean":
            ratings = self._ratings(codes)
        else:
            below = self._chances(codes).cumsum(axis=1) < 0.5
            ratings = self.levels[below.sum(axis=1)]
        return pd.Series(ratings, table.labels, name="prediction", copy=False)

    def predict_proba(self, pairs: Any, *, unknown: Unknown = "warn") -> pd.DataFrame:
        """The chance of each of ``levels``, for each pair."""
        table = read_table(pairs, rated=False)
        chances = self._chances(self._encode(table, unknown))
        return pd.DataFrame(chances, table.labels, self.levels, copy=False)

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        domain: str | None = None,
        by: Literal["rating"] = "rating",
        allow: Any = None,
        deny: Any = None,
        exclude_seen: bool = True,
        explain: bool = False,
        unknown: Unknown = "warn",
    ) -> pd.DataFrame:
        """The best ``k`` items for each of ``users``, or for every user."""
        Rule(int, low=1, high=MAX_K).check("k", k)
        Rule(choices=("rating",)).check("by", by)
        fitted = self._fitted
        column = None if users is None else read_ids(users, "user")
        request = Request.of(fitted, column, k, domain, allow, deny, exclude_seen)
        if column is not None:
            report_unknown(unknown, user=(column, request.users))
        lists = rank_by_rating(fitted, request, self._threads)
        frame = list_frame(fitted.index, column, request, lists, self._ratings)
        if explain:
            frame["generated_review"] = self._explain(fitted.as_learned(lists.pairs))
        return frame

    def _refit(self, train: Training, learned: P) -> P:
        """Fit again on part of the rows. A model with a ``source`` reuses what it carried over."""
        return self._fit(train)

    def _explain(self, pairs: Pairs) -> list[str]:
        raise UnsupportedError(f"{type(self).__name__} writes no text; DHCD and CFGCN do.")

    def _build_caches(self) -> None:
        self._distribution(self._fitted.rows.pairs().take(slice(1)))

    def _ratings(self, pairs: Pairs) -> Doubles:
        fitted = self._fitted
        return fitted.index.from_stars(fitted.learned.score(pairs, self._threads), pairs.domain)

    def _distribution(self, pairs: Pairs) -> Floats:
        """The chance of each level of each pair's own scale."""
        learned = self._fitted.learned
        own = learned.distribution(pairs, self._threads)
        if own is not None:
            return own
        return self._link().distribution(learned.score(pairs, self._threads), pairs.domain)

    def _chances(self, pairs: Pairs) -> Doubles:
        """The chance of each of ``levels``."""
        index = self._fitted.index
        own = self._distribution(pairs).astype(np.float64)
        own /= own.sum(axis=1, keepdims=True)
        if index.level_counts.min() == len(index.levels):
            return own
        chances = np.zeros((len(own), len(index.levels) + 1))
        np.put_along_axis(chances, index.level_columns[pairs.domain], own, axis=1)
        return chances[:, :-1]

    def _top_items(
        self, users: Codes, k: int, domain: int, by: Order, like: float | None
    ) -> tuple[Codes, int]:
        """Each user's list as a row of item codes, padded with -1, and the number of candidates."""
        fitted = self._fitted
        name = None if domain < 0 else fitted.index.domains[domain]
        request = replace(Request.of(fitted, None, k, name, None, None, True), users=users)
        lists = rank_by_rating(fitted, request, self._threads)
        items = np.full((len(users), request.k), -1, np.int32)
        items[lists.request_row, lists.rank - 1] = lists.pairs.item
        return items, int(request.allowed.sum())

    def _link(self) -> Link:
        fitted = self._fitted

        def build() -> Link:
            kept, held = Training(fitted.index, fitted.rows).hold_out(fitted.recipe.seed)
            pairs = held.rows.pairs()
            scores = fitted.recipe._refit(kept, fitted.learned).score(pairs, self._threads)
            return Link.fit(fitted.index, scores, held.levels(), pairs.domain)

        return fitted.learned.link or fitted.cached("link", build)
