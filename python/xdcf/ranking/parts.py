"""What a signal is fitted on, and what it then is: named columns, links and embeddings of items."""

from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np

from xdcf.arrays import Array, Codes, Domains, Floats, Levels, Mask, lookup, padded, zero_padded
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.ids import Entities
from xdcf.data.sparse import Sparse
from xdcf.ranking.shards import Shard, Shards
from xdcf.ranking.stats import EventStats
from xdcf.storage.shapes import require


@dataclass(frozen=True)
class Weighting:
    """How much each event of a history counts, when its item's links are added up."""

    initial_weight: float = 1.0  # in the blend, until validation says otherwise
    per_event: float = 0.0  # the rate of decay for each later event
    per_span: float = 0.0  # and for each span of all events
    by_rating: bool = False
    # "current" counts only a cart or a visit under way, and "evidence" only views and the like.
    of: Literal["all", "current", "evidence"] = "all"


@dataclass(frozen=True, eq=False)
class Links:
    """Each item's similarities to other items, strongest first, with a mean of about 1.

    Each item of a history adds its row to the scores, under each of up to four ``weightings``.
    The items that it leads to are candidates. With no weightings, the blend does not see them.
    """

    table: Sparse
    weightings: dict[str, Weighting] = field(default_factory=lambda: {"all": Weighting()})
    from_profile: bool = False  # the rows are the terms of users' profiles instead
    similarity_weight: float = 0.0  # in ``similar_items``
    from_listings: bool = False  # the rows are the listings of ``Markets`` instead
    is_sequential: bool = False  # only the lists of the next event and of a visit use them
    budget: int = 6000  # a history with more links than this adds only each item's strongest


@dataclass(frozen=True, eq=False)
class Solver:
    """What finds a user's vector by weighted least squares, as ``Als`` in als.hpp."""

    groups: Levels
    grams: Annotated[Floats, (-1e12, 1e12)]
    confidence: Annotated[float, (1, 1e3)]
    ridge: Annotated[float, (0, 1e9)]


@dataclass(frozen=True, eq=False)
class Embeddings:
    """A vector for each item, strongest dimension first. Zeros say nothing of an item.

    The items nearest a user's vector are candidates. That vector is the mean direction of the
    history's items, unless there is a ``solver``.
    """

    items: Floats
    solver: Solver | None = None
    # The full name of earlier embeddings. These then use their user vector, and stand in for them
    # where an item has no events.
    space: str | None = None
    cells: Codes | None = None  # of the inverted index, which the fit adds
    blocks: Annotated[int, (0, 8)] = 0  # so many domains take turns at the dimensions, if any do
    is_sequential: bool = False  # as in ``Links``

    @classmethod
    def of(cls, vectors: Any) -> Self:
        """From any matrix with a row for each item. Its cosines stay as they are."""
        vectors = np.asarray(vectors.toarray() if hasattr(vectors, "toarray") else vectors, "f4")
        require(vectors.ndim == 2 and np.isfinite(vectors).all(), "embeddings need finite rows")
        strengths, axes = np.linalg.eigh(vectors.T.astype(float) @ vectors)
        mean_length = np.sqrt(strengths.sum() / max(vectors.any(axis=1).sum(), 1))
        rotated = vectors @ (axes[:, ::-1] / (mean_length or 1)).astype(np.float32)
        return cls(zero_padded(rotated, len(rotated), padded(rotated.shape[1])))


@dataclass(frozen=True, eq=False)
class Markets:
    """What differs between domains that sell the same products, as in signals.hpp."""

    listings: Sparse  # by domain, the products that it has sold or offers
    labels: tuple[str, ...]
    # A row for each listing; then one for each market's other products, and one for no market.
    columns: Annotated[Floats, (-50, 50)]
    is_closed: bool  # a market that has listings lists nothing else
    products: Codes | None = None
    own_items: Codes | None = None

    @property
    def names(self) -> list[str]:
        return [f"markets.{label}" for label in self.labels]

    @cached_property
    def lifts(self) -> Floats:
        return self.column("lift").copy()

    def column(self, label: str) -> Floats:
        return self.columns[:, self.labels.index(label)]

    def offer(self, markets: Domains, items: Codes) -> Mask:
        """Whether each of these markets may list its item."""
        is_open = (lookup(self.listings.counts(), markets) == 0) | (not self.is_closed)
        return is_open | self.listings.holds(markets, items)


@dataclass(frozen=True, eq=False)
class Signal:
    """Any number of parts, each with a row for each item. Features are named after them."""

    columns: dict[str, Floats] = field(default_factory=dict)  # one number an item, near -5 to 5
    links: dict[str, Links] = field(default_factory=dict)
    embeddings: dict[str, Embeddings] = field(default_factory=dict)
    sparse_embeddings: dict[str, Sparse] = field(default_factory=dict)  # rows of unit length
    own_history: bool = False  # the features of the user's own events with an item
    markets: Markets | None = None

    def __post_init__(self) -> None:
        columns = {name: np.ascontiguousarray(x, np.float32) for name, x in self.columns.items()}
        object.__setattr__(self, "columns", columns)

    def check(self, item_count: int) -> None:
        """Raise a ``MisfitError`` that names a part which cannot serve so many items."""
        for name, column in self.columns.items():
            is_whole = column.shape == (item_count,) and np.isfinite(column).all()
            need = f"a finite number for each of the {item_count:,} items. Fill any blanks"
            require(is_whole, f"the column {name!r} needs {need}")
        for name, links in self.links.items():
            is_table = isinstance(links, Links) and isinstance(links.table, Sparse)
            require(is_table, f"the links {name!r} must be Links(strongest_links(matrix))")
            rows = item_count if links.from_profile or links.from_listings else len(links.table)
            is_square = rows == links.table.column_count == item_count
            require(is_square, f"the links {name!r} need a row and a column for each item")
            values = links.table.arrays[2]
            is_usable = values.min(initial=0) >= 0 and values.max(initial=0) < np.inf
            require(is_usable, f"the links {name!r} need finite similarities of 0 or more")
            numbers = [astuple(each)[:3] for each in links.weightings.values()]
            require(np.isfinite(numbers).all(), f"the links {name!r} need finite weightings")
        for name, each in self.embeddings.items():
            is_padded = isinstance(each, Embeddings) and each.items.shape[-1] % 8 == 0
            is_prepared = is_padded and each.items.dtype == np.float32
            require(is_prepared, f"the embeddings {name!r} must be Embeddings.of(vectors)")
            is_usable = each.items.min(initial=0) >= -1e4 and each.items.max(initial=0) <= 1e4
            require(is_usable, f"the embeddings {name!r} need numbers from -10,000 to 10,000")
            require(name not in self.sparse_embeddings, f"two embeddings have the name {name!r}")
        counts = [(name, len(each.items)) for name, each in self.embeddings.items()]
        counts += [(name, len(each)) for name, each in self.sparse_embeddings.items()]
        for name, count in counts:
            require(count == item_count, f"the embeddings {name!r} need a row for each item")


@dataclass(frozen=True, eq=False)
class SignalData:
    """The events and items of one fit. An item's code is its row in every part of a signal."""

    shards: Shards[Shard]  # the events, without any that are held out
    items: Entities  # ``items.values()`` has the ID of each code
    catalogue: Catalogue | None  # None without ``item_features`` or reviews
    members: Mask  # the items that this fit lists
    domains: Domains  # by item
    stats: EventStats
    event_count: int  # with the held-out ones, so that settings chosen by it agree across folds
    now: float
    seed: int
    threads: int
    most_links: int = 100  # for an item; chosen by NDCG on validation rows
    offers: Sparse | None = None  # where domains are markets: what the catalogue offers in each
    is_closed: bool = False  # as in ``Markets``
    borrowed: Signal | None = None  # from larger markets
    # With that, the items that the catalogue offers here. The blend learns how many of them sell.
    offered: Mask | np.bool_ = np.False_
    fitted: dict[str, Signal] = field(default_factory=dict)  # the signals before this one
    previous: dict[str, Signal] = field(default_factory=dict)  # an earlier fit, to start from
    is_required: bool = False  # an earlier fold or fit had this signal, or it is the only one
    is_update: bool = False  # by ``fold_in``; new items come after those of ``previous``

    def column(self, name: str) -> Array | None:
        """A column of the catalogue by item code, with None or NaN for blanks, if there is one."""
        if self.catalogue is None or name not in self.catalogue.table.column_names:
            return None
        return np.array(self.catalogue.column(name))

    @cached_property
    def item_users(self) -> Floats:
        """How many users each item has."""
        return self.shards.total(_item_users).astype(np.float32)


def _item_users(shard: Shard) -> Array:
    return shard.by_item.counts()
