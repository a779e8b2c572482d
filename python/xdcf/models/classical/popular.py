"""The baseline that gives everyone the same list: the best sellers, or the recent ones."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Final, Literal, Self

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Codes, Floats, group_means, lookup, owners
from xdcf.data.histories import Histories
from xdcf.data.index import Index
from xdcf.data.log.event_log import EventLog
from xdcf.data.roles import WANTED
from xdcf.data.sparse import Sparse
from xdcf.errors import SettingError, UnsupportedError
from xdcf.models.classical.offsets import LearnedBiases, ShrunkOffsets
from xdcf.models.fitted import Fitted, ready
from xdcf.models.learned import Learned
from xdcf.models.rating_model import RatingModel
from xdcf.models.recommender import Recommender
from xdcf.models.settings import Abilities, setting
from xdcf.models.training import Training
from xdcf.ranking.lists import Lists
from xdcf.ranking.query import Query
from xdcf.ranking.rules.selection import top_of_scores
from xdcf.ranking.shards import Shard, add_guests
from xdcf.storage.shapes import Sizes, compressed, require, shaped

_POOLED: Final = 1e-6  # the weight of all markets together, which breaks ties in one


@dataclass(frozen=True, eq=False)
class BestSellers:
    """The ranking by each item's share of the events."""

    shares: Annotated[Floats, "items", (0, 1)]
    markets: Sparse | None = None  # where domains share only items: each one's own shares

    def top(self, query: Query, k: int, threads: int) -> Lists:
        if query.similar:
            raise UnsupportedError("Popular knows nothing of which items are related; Ranker does.")
        if self.markets is not None and query.markets is not None and query.markets[0] >= 0:
            own = self.markets.rows(query.markets[:1]).to_scipy().toarray()[0]
            shares = own + _POOLED * self.shares if own.any() else self.shares
            return BestSellers(shares).top(query, k, threads)
        items = self._order if query.allowed is None else self._order[query.allowed[self._order]]
        if query.allow is None and query.boosts is None and query.histories is not None:
            # No list reaches further past k than the number that its user has or is denied.
            starts = query.histories.starts
            barred = lookup(starts[1:], query.users) - lookup(starts, query.users)
            barred += sum(x.counts() for x in (query.deny, query.baskets) if x is not None)
            items = items[: k + barred.max(initial=0)]
        pins = query.pins if query.allowed is None else query.pins[query.allowed[query.pins]]
        items = np.union1d(items, pins)
        return top_of_scores(
            query, k, threads, items, lambda some: np.tile(self.shares[items], (len(some.users), 1))
        )

    def check_shapes(self, sizes: Sizes) -> None:
        if (table := self.markets) is not None:
            compressed(table.starts, sizes.domains, table.columns, sizes.items)
            require(table.column_count == sizes.items, "the markets have other items")
            shaped(table, values=len(table.columns))

    @cached_property
    def _order(self) -> Codes:
        return np.argsort(-self.shares, kind="stable").astype(np.int32)


@dataclass(kw_only=True, eq=False, repr=False)
class Popular(RatingModel[LearnedBiases]):
    """Lists the items with most events. With ratings it predicts r̂ = the mean + an item offset.

    Settings:
        half_life: The age at which an event counts half, such as ``"14D"``, a ``timedelta`` or a
            number of seconds. By default all events count alike.
        target: The only kind of event that counts, and counts as seen. By default as in ``Ranker``.
        product: As in ``Ranker``.
        shrink: An item's offset is the sum of its residuals over (its count + ``shrink``).
    """

    half_life: str | timedelta | float | None = None
    target: str | None = setting(None, str)
    product: str | Literal[False] | None = None
    shrink: float = setting(4.0, search=(0.5, 50))

    abilities = Abilities(fits_events=True)
    ranking_type = BestSellers

    @classmethod
    def beside(cls, model: Recommender[Any]) -> Self:
        """The best sellers of a model's last month or so, with its users and its catalogue."""
        log, index = model.event_log, model.index
        popular = cls(half_life="30D" if log.has_dates else None, threads=model.threads)
        ranking = ready(popular._fit_ranking(index, log, 1, "auto"))
        return popular._set_fit(
            Fitted(popular.clone(), index, ready(log), Learned(), ranking=ranking)
        )

    def check_settings(self, loading: bool = False) -> None:
        super().check_settings(loading)
        _seconds(self.half_life)

    def _fit(self, train: Training) -> LearnedBiases:
        rows, means = train.rows, train.domain_means()
        residuals = rows.stars - means[rows.domain]
        item = group_means(rows.item, residuals, train.item_count, self.shrink)
        user = np.zeros(train.user_count, np.float32)
        return LearnedBiases(ShrunkOffsets(means, user, item, 0, self.shrink))

    def _update_ranking(self, earlier: Any, index: Index, log: EventLog, threads: int) -> Any:
        return self._fit_ranking(index, log, threads, "auto")

    def _fit_ranking(self, index: Index, log: EventLog, threads: int, cut: str) -> BestSellers:
        half_life, clock = _seconds(self.half_life), log.clock and log.clock.in_real_time()
        if half_life < np.inf and clock is None:
            raise SettingError("half_life needs the times of the events, and these have none.")

        def weights(events: Histories) -> Iterator[tuple[Codes, Array]]:
            age = (clock.latest - events.time).clip(0) if clock and events.time is not None else 0
            yield events.item, events.having(WANTED) * 0.5 ** (age / half_life)

        shard = Shard.of(replace(log, clock=clock), len(index.items), 1)
        counts = add_guests(shard.sums(weights, 1))[0]
        shares = (counts / (counts.sum() or 1)).astype(np.float32)
        if index.shared != "items" or len(index.domains) == 1:
            return BestSellers(shares)
        listings = shard.listings(len(index.domains))
        counts = add_guests(shard.recoded(listings).sums(weights, 1))[0]
        market = owners(listings.starts)
        own = counts / (np.bincount(market, counts)[market] + 1e-300)
        return BestSellers(shares, replace(listings, values=own.astype(np.float32)))


def _seconds(half_life: Any) -> float:
    if half_life is None:
        return np.inf
    for convert in (float, lambda length: pd.Timedelta(length).total_seconds()):
        with suppress(TypeError, ValueError):
            if (seconds := convert(half_life)) > 0 and not isinstance(half_life, bool):
                return seconds
            break
    raise SettingError(f'half_life must be a length of time, such as "14D", not {half_life!r}.')
