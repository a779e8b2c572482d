"""The contract of every model that makes lists."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from xdcf.arrays import Codes, Floats, Mask, lookup
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.reading.api import read_ids
from xdcf.data.sparse import Sparse
from xdcf.errors import UnsupportedError
from xdcf.models.abilities import Abilities
from xdcf.models.base import Model
from xdcf.models.exposure.factors import Seen
from xdcf.models.exposure.model import Exposure
from xdcf.models.exposure.tuning import fit_exposure, popularity_alone
from xdcf.models.ranking import selection
from xdcf.models.ranking.lists import Lists, as_frame
from xdcf.models.ranking.query import Order, Query
from xdcf.models.ranking.selection import Request
from xdcf.models.state import folding
from xdcf.models.state.fitted import Fitted, L
from xdcf.models.state.unknown import Unknown, report_unknown


@dataclass(kw_only=True, eq=False, repr=False)
class Recommender(Model[L]):
    """A model that makes lists. ``recommend`` is ``query``, ``lists`` and ``Lists.to_pandas``."""

    abilities = Abilities(recommends=True)
    # The model whose ranking makes this one's lists by relevance.
    ranker_name: ClassVar[str] = "Ranker"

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
        """The best ``k`` items for each of ``users``; by default all, or all in ``history``."""
        query = self.query(
            users,
            k,
            domain=domain,
            by=by,
            allow=allow,
            deny=deny,
            exclude_seen=exclude_seen,
            history=history,
            like=like,
            explain=explain,
        )
        query.report(unknown)
        return self.lists(query).to_pandas()

    def query(
        self,
        users: Any = None,
        k: int = 10,
        *,
        domain: str | None = None,
        allow: Any = None,
        deny: Any = None,
        history: Any = None,
        **options: Any,
    ) -> Query:
        """The arguments of ``recommend``, but for ``unknown``, in this model's codes."""
        index, view, asked = self.index, None, {}
        request = Request.of(self._fitted, k, domain, allow, deny)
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
            self._complete()
            view, codes = past.view(column, homes, codes, self._threads)
            asked["history item"] = (past.table.item, past.pairs.item)
        return Query(
            codes,
            k,
            domains=() if domain is None else (request.domain,),
            allowed=request.allowed,
            history=view,
            ratings=True,
            ids=column,
            asked={"user": (column, codes), **asked},
            **options,
        )

    def lists(self, query: Query) -> Lists:
        """Answer a query. It warns of nothing: the result carries what was unknown."""
        model = self if query.history is None else self._over(query.history)
        fitted, allowed = model._fitted, query.allowed
        count = len(self.index.items) if allowed is None else int(allowed.sum())
        request = Request(min(query.k, count), NO_DOMAIN, allowed, count, query.exclude_seen)
        if query.domains:
            request = request.within(fitted, query.domains[0])
        items, scores = model._top_items(request, query.users, query.by, query.like)
        pairs = request.pairs(fitted.index, query.users.repeat(items.shape[1]), items.ravel())
        starts = fitted.seen.starts
        fallback = lookup(starts, query.users) == lookup(starts[1:], query.users)
        lists = Lists(query, self.index, items, scores, pairs.domain.reshape(items.shape), fallback)
        return model._annotated(lists)

    def similar_items(
        self,
        items: Any,
        k: int = 10,
        *,
        domain: str | None = None,
        item_domain: str | None = None,
        unknown: Unknown = "warn",
    ) -> pd.DataFrame:
        """For each of ``items``, the ``k`` others whose audience is most alike."""
        index, column = self.index, read_ids(items, "item")
        request = Request.of(self._fitted, k, domain)
        home = -1 if item_domain is None else index.domain_code(item_domain)
        codes = index.items.find(
            column, np.full(len(column), home, np.int16), "item", "Pass item_domain=."
        )
        report_unknown(unknown, {"item": (column, codes)}, "They get no list.")
        if self.ranker_name != "Ranker":
            raise UnsupportedError(f"{type(self).__name__} does not tell items' audiences apart.")
        table = self._exposure().items
        found, scores = selection.by_similarity(table, request, codes, self._threads)
        row, place = np.nonzero(found >= 0)
        pairs = request.pairs(index, np.full(len(row), -1, np.int32), found[row, place])
        columns = {"item": column.ids(row), "similar_item": index.items.ids(pairs.item)}
        if index.has_domains:
            columns["domain"] = index.domain_names.take(pairs.domain)
        return as_frame(columns | {"rank": place + 1, "score": scores[row, place].astype(float)})

    def fold_in(self, ratings: Any) -> Self:
        """A new model that also knows these ratings, their users and items, without a refit."""
        folding.require_folding(self._fitted, "fold_in")
        return self._over(folding.fold_in(self._complete(), ratings, self._threads))

    def fit_ranker(self) -> Self:
        """Fit the ranking that makes a rating model's lists now, and not at its first use."""
        self._exposure()
        return self

    @property
    def seen(self) -> Sparse:
        """Users by items: what ``exclude_seen`` leaves out."""
        return self._fitted.seen

    def items_of(self, domain: int) -> Mask:
        """Which items appear in the domain of this code."""
        return self._fitted.items_of(domain)

    def _complete(self) -> Fitted[L]:
        return self.fit_ranker()._fitted

    def _top_items(
        self, request: Request, users: Codes, by: Order, like: float | None
    ) -> tuple[Codes, Floats]:
        raise NotImplementedError

    def _annotated(self, lists: Lists) -> Lists:
        """The lists with what else the query asks of each entry."""
        return replace(lists)

    def _exposure(self) -> Exposure:
        fitted = self._fitted

        def build() -> Exposure:
            seen = Seen.of(fitted.seen, fitted.index, self._threads)
            if self.ranker_name != "Ranker":
                return popularity_alone(seen)
            return fit_exposure(seen, fitted.recipe.seed)

        return fitted.cached("exposure", build)
