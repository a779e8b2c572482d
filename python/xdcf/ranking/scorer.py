"""The fitted signals of some related domains, and their blend."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Final, NamedTuple, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Domains, Doubles, Floats, Mask, Offsets, lookup, padded, zero_padded
from xdcf.data.roles import SEEN
from xdcf.data.sparse import Sparse
from xdcf.ranking.lists import Lists
from xdcf.ranking.memo import Memo
from xdcf.ranking.parts import Embeddings, Links, Markets, Signal
from xdcf.ranking.query import STAND_INS, Query, served_by
from xdcf.ranking.stats import LEAST_REPEATS, EventStats
from xdcf.storage.packing import Stored
from xdcf.storage.shapes import ByItem, Sizes, require, shaped

# For the first entries of a list, the blend sees this many items that are new to the user.
DEPTH: Final = 96
_NARROW_SHARE: Final = 0.25  # of the items, that pass a filter
_FEW_ITEMS: Final = 400  # of so few, it sees all
LOG_USERS: Final = "popularity.log_users"
# The blend knows nothing of an item with more users than any that it learned from, such as a hit
# that came with an update. Its probability goes on rising, by this power of them.
_HIT_POWER: Final = 3


@dataclass(frozen=True, eq=False)
class Blend:
    """What turns features into scores. Its arrays follow the names in ``features``."""

    features: tuple[str, ...]
    retrieval_weights: Floats  # of the sum that picks candidates
    weights: Floats  # of the network that ranks them, as in blend.hpp
    limits: Floats  # the least and the greatest of each feature
    depth: Annotated[int, (1, 10_000)] = DEPTH  # how many candidates are picked, at least
    knows_rare_items: bool = True  # it learned from items that had one user alone
    total_weights: Floats | None = None  # as in scorer.hpp; without them, scores are not shares
    cases: int = 0  # that it learned from; with none it is a fixed sum

    def over(self, features: Sequence[str]) -> Self:
        """The same weights, for these features in this order. A new feature has no weight."""
        place = {name: at for at, name in enumerate(self.features)}
        rows = np.array([place.get(name, -1) for name in features])
        and_last, total = np.append(rows, len(self.features)), self.total_weights
        retrieval, weights = lookup(self.retrieval_weights, rows), lookup(self.weights, and_last)
        limits = np.ascontiguousarray(lookup(self.limits.T, rows).T)
        total = None if total is None else lookup(total, and_last)
        moved = replace(self, retrieval_weights=retrieval, weights=weights, total_weights=total)
        return replace(moved, features=tuple(features), limits=limits)

    def check_shapes(self, sizes: Sizes) -> None:
        width = len(self.features)
        shaped(self, retrieval_weights=width, limits=(2, width))
        shaped(self, weights=(width + 1, _core.BLEND_UNITS))
        if self.total_weights is not None:
            shaped(self, total_weights=width + 1)


@dataclass(frozen=True, eq=False)
class Hits:
    """Of some held-out purchases: those in the top ten, among best sellers, and the difference."""

    purchases: Annotated[int, (1, np.inf)]
    counts: Annotated[Offsets, 3]
    variances: Annotated[Doubles, 3, (0, np.inf)]


class Retrieval(NamedTuple):
    """As in scorer.hpp."""

    weights: Floats
    biases: Floats
    market_biases: Floats
    is_sequential: bool


class _SecondStage(NamedTuple):
    """As ``Ranking`` in scorer.hpp."""

    weights: Floats
    limits: Floats
    offsets: Floats
    owned_offset: float
    total_weights: Floats | None


@dataclass(frozen=True, eq=False)
class Signals(Stored):
    """All that turns a history and an item into features. Parts go by ``"signal.part"`` here."""

    fitted: dict[str, Signal]
    members: ByItem[Mask]  # the items that it lists, and takes notice of in a history
    domains: ByItem[Domains]
    stats: EventStats

    @property
    def columns(self) -> dict[str, Floats]:
        return self._parts("columns")

    @property
    def links(self) -> dict[str, Links]:
        return {name: x for name, x in self._parts("links").items() if x.weightings}

    @property
    def embeddings(self) -> dict[str, Embeddings]:
        return self._parts("embeddings")

    @property
    def sparse_embeddings(self) -> dict[str, Sparse]:
        return self._parts("sparse_embeddings")

    @property
    def markets(self) -> Markets | None:
        return self.fitted["markets"].markets if "markets" in self.fitted else None

    @property
    def uses_own_history(self) -> bool:
        return any(signal.own_history for signal in self.fitted.values())

    @cached_property
    def column_matrix(self) -> Floats:
        """A row for each item, padded for the core."""
        columns = np.stack(list(self.columns.values()), axis=1)
        return zero_padded(columns, len(columns), padded(columns.shape[1]))

    @cached_property
    def item_users(self) -> Floats:
        """How many users each item has."""
        return np.expm1(self.columns[LOG_USERS].clip(0, 30))

    @cached_property
    def native(self) -> _core.Scorer:
        return _core.Scorer(self)

    @cached_property
    def features(self) -> tuple[str, ...]:
        """Their names, in the order of the core's rows. The columns come first."""
        return tuple(self.native.features()[0])

    def retrieval(self, weights: Floats, placement: str | None) -> Retrieval:
        """For that placement's blend, with the columns' part of the sum worked out."""
        count, by_listing = len(self.columns), weights[:0]
        if self.markets is not None:  # their columns come last
            of_markets = weights[-len(self.markets.names) :]
            by_listing = np.einsum("ij,j", self.markets.columns, of_markets)
        by_item = np.einsum("ij,j", self.column_matrix[:, :count], weights[:count])
        is_alone = len(self.fitted) <= 2  # beside popularity, a signal must serve every list
        return Retrieval(weights, by_item, by_listing, is_alone or placement in ("next", "visit"))

    def check_shapes(self, sizes: Sizes) -> None:
        for signal in self.fitted.values():
            signal.check(sizes.items)

    def _parts(self, kind: str) -> dict[str, Any]:
        owned = ((owner, getattr(signal, kind)) for owner, signal in self.fitted.items())
        return {f"{owner}.{name}": part for owner, parts in owned for name, part in parts.items()}


@dataclass(frozen=True, eq=False)
class Scorer(Stored):
    signals: Signals
    blends: dict[str, Blend]  # by placement, the default's first
    # By item, the probability that it sells at all: to strangers, and to users. None stands for 1.
    on_sale: Annotated[Floats | None, 2, "items"] = None
    period: tuple[float, ...] = ()  # the first and last time of the events that were held out
    hits: dict[str, Hits] = field(default_factory=dict)  # by placement, for the report

    @property
    def blend(self) -> Blend:
        """That of the default placement."""
        return next(iter(self.blends.values()))

    def top(self, query: Query, k: int, threads: int, depth: int = 0) -> Lists:
        """Each user's best ``k``, from ``depth`` candidates or else the blend's own number."""
        assert query.histories is not None
        default, starts = next(iter(self.blends)), query.histories.starts
        placement = query.placement or (default if self.signals.stats.users_return else "visit")
        if placement not in ("visit", "cart"):
            return self._top(query, placement, k, threads, depth)
        # With nothing in the visit or the cart, the list is the usual one.
        if (is_begun := query.under_way) is None:
            is_begun = lookup(starts[1:], query.users) > lookup(starts, query.users)
        if query.baskets is not None:
            is_begun = query.baskets.counts() > 0
        if is_begun.all():
            return self._top(query, placement, k, threads, depth)
        lists = Lists.blank(query, k)
        for name, rows in [(placement, is_begun.nonzero()[0]), (default, (~is_begun).nonzero()[0])]:
            lists.put(rows, self._top(query.take(rows), name, k, threads, depth))
        return lists

    @property
    def has_all_features(self) -> bool:
        """Whether the signals give every feature that the blends weigh."""
        return all(set(x.features) <= set(self.signals.features) for x in self.blends.values())

    def check_shapes(self, sizes: Sizes) -> None:
        require(self.blends and self.blends.keys() <= STAND_INS.keys(), "a placement is unknown")
        require(self.has_all_features, "the blend is for other signals")  # the core checks the rest

    def _top(self, query: Query, placement: str, k: int, threads: int, depth: int) -> Lists:
        name = served_by(placement, self.blends)
        is_visit_unknown = placement == "visit" and not self.signals.stats.has_carts
        query = query.changed(placement=name if is_visit_unknown else placement)
        if placement == "cart" and name not in ("visit", "cart") and query.histories is not None:
            # This blend cannot tell a cart from a history, so that only says what is seen.
            past = query.histories.of_users(query.users)
            past = replace(past, flags=past.having(SEEN) * np.uint8(SEEN))
            query = query.changed(histories=past, users=np.arange(past.user_count, dtype=np.int32))
        if name not in self._stages:
            self._stages[name] = self._stages_of(name)
        retrieval, second = self._stages[name]
        count, native, shelf = len(self.signals.members), self.signals.native, None
        depth = depth or max(self.blends[name].depth, 2 * count * (count <= _FEW_ITEMS))
        depth = max(depth, 2 * k * (k > _core.LONGEST_PAGE or query.given is not None))
        # Under a wide filter, skipping the other items is as good as a shelf without them.
        narrow = query.allowed if query.allowed_count(count) < _NARROW_SHARE * count else None
        if narrow is not None or query.boosts is not None:
            shelf = self._shelves(_core.Shelf, native, narrow, query.boosts)
        found = native.top(query, retrieval, depth, second, shelf, k, threads)
        return Lists(*found) if query.reasons else Lists(*found[:2])

    @cached_property
    def _shelves(self) -> Memo:
        return Memo()

    @cached_property
    def _stages(self) -> dict[str, tuple[Retrieval, _SecondStage]]:
        return {}

    def _stages_of(self, name: str) -> tuple[Retrieval, _SecondStage]:
        signals, blend = self.signals, self.blends[name].over(self.signals.features)
        on_sale = np.ones((2, 1), "f4") if self.on_sale is None else self.on_sale.clip(1e-9)
        taught_by = next(iter(self.blends)) if name == "again" else name
        first = signals.retrieval(blend.retrieval_weights, taught_by)
        most = blend.limits[1, signals.features.index(LOG_USERS)]
        offsets = _HIT_POWER * (signals.columns[LOG_USERS] - most).clip(0) + np.log(on_sale)
        # Where nobody buys again, no case showed the blend an item that the user has.
        owned = np.log(LEAST_REPEATS) if name == "cart" and not signals.stats.repeats else 0
        second = _SecondStage(blend.weights, blend.limits, offsets, owned, blend.total_weights)
        return first._replace(biases=first.biases + np.log(on_sale[0])), second
