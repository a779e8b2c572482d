"""Which items of separate shops are one product, or at least alike."""

from dataclasses import dataclass
from typing import Annotated, Final

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf.arrays import Array, Codes, Domains, Floats, Levels, owners
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.catalogue.identity import shared_codes, wordings
from xdcf.data.catalogue.nearest import by_embedding, by_words, dots
from xdcf.data.ids import as_column
from xdcf.data.index import Index
from xdcf.data.sparse import Sparse
from xdcf.storage.packing import Stored
from xdcf.storage.shapes import ByItem, Sizes, require, within

LEAST_SIMILARITY: Final = 0.6  # the cosine down to which items are paired
BASES: Final = ("", "code", "words", "embedding")
_ROUNDS: Final = 4  # of joining, each down to a lower similarity
_TIE_BREAK: Final = 0.1  # the weight of brands, prices and the like, which only order the pairs


@dataclass(frozen=True, eq=False)
class Matches(Stored):
    """Items grouped into products, each of which has at most one item in a domain."""

    product: ByItem[Codes]  # the item that stands for this one's product: itself, if unmatched
    # Of the pair that joined it to its product, or 0 for an item that stands for one.
    similarity: Annotated[Floats, "items", (0, 1)]
    basis: Annotated[Levels, "items", (0, len(BASES) - 1)]  # a place in ``BASES``

    def table(self, index: Index, catalogue: Catalogue | None) -> pd.DataFrame:
        """Each matched item beside the one that stands for its product, the most similar first."""
        items = np.flatnonzero(self.product != np.arange(len(self.product)))
        similarity, homes = self.similarity.astype(float).round(4), index.items.home
        items = items[np.argsort(-similarity[items], kind="stable")]
        titles, columns = wordings(catalogue, homes)[:1] if catalogue else [], {}
        for prefix, codes in [("", items), ("matched_", self.product[items].astype(np.intp))]:
            columns[f"{prefix}item"] = index.items.values(codes)
            columns[f"{prefix}domain"] = as_column(index.domain_names.take(homes[codes]))
            columns |= {f"{prefix}title": as_column(each.take(codes)) for each in titles}
        by = as_column(pa.array(BASES).take(self.basis[items]))
        return pd.DataFrame(columns | {"similarity": similarity[items], "by": by})

    def check_shapes(self, sizes: Sizes) -> None:
        within(self, product=(0, sizes.items - 1))
        require((self.product[self.product] == self.product).all(), "a product stands for another")


NO_MATCHES: Final = Matches(np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(0, np.uint8))


def match_items(catalogue: Catalogue, homes: Domains, item_events: Array, threads: int) -> Matches:
    """Join items by their codes, and then the most similar first, in about linear time.

    The item of the domain with most events stands for a product.
    """
    products, codes = _Products(homes, item_events), shared_codes(catalogue, homes)
    items, code = codes.index.to_numpy(), pd.factorize(codes)[0]
    firsts = items[np.unique(code, return_index=True)[1]][code]  # the first with each code
    products.join(items, firsts, np.ones(len(items)), np.full(len(items), BASES.index("code")))

    spaces = [by_words(texts, homes, threads) for texts in wordings(catalogue, homes)]
    spaces += [by_embedding(catalogue.embedding, homes)] if catalogue.vectors.any() else []
    bases = np.array([BASES.index(space.basis) for space in spaces])
    chances, terms = [[space.chance] for space in spaces], catalogue.terms.to_scipy()
    # A product's copies hide other candidates, so each round looks only at what stands for them.
    for bar in np.linspace(max(0.9, LEAST_SIMILARITY), LEAST_SIMILARITY, _ROUNDS * bool(spaces)):
        sizes = np.bincount(products.matches().product, minlength=len(homes))
        is_open = (sizes > 0) & (sizes < len(np.unique(homes)))  # products that lack a domain
        found = np.hstack([space.candidates(is_open) for space in spaces])
        found = found[:, homes[found[0]] != homes[found[1]]]
        pairs = Sparse.of_pairs(found.min(axis=0), found.max(axis=0), len(homes), len(homes))
        left, right = owners(pairs.starts), pairs.columns
        cosines = np.array([dots(space.rows, left, right) for space in spaces])
        cosines = np.minimum(cosines * (cosines > chances), 1)  # a row for each space
        best, basis = cosines.max(axis=0), bases[cosines.argmax(axis=0)]
        near = np.flatnonzero(best >= bar)
        scores = cosines[:, near].sum(axis=0) + _TIE_BREAK * dots(terms, left[near], right[near])
        order = near[np.argsort(-scores, kind="stable")]
        products.join(left[order], right[order], best[order], basis[order])
    return products.matches()


class _Products:
    """Disjoint sets of items, which are never joined if they have a domain in common."""

    def __init__(self, homes: Domains, item_events: Array) -> None:
        # A set's domains are the bits of one number, the busiest highest.
        ranks = np.bincount(homes, item_events).argsort(kind="stable").argsort()
        self.domains = [1 << rank for rank in ranks[homes].tolist()]
        self.parent = list(range(len(homes)))
        self.links = np.zeros((2, len(homes)), np.float32)  # by item: its similarity and its basis

    def join(self, *pairs: Array) -> None:
        """Take in turn each pair of items, with its similarity and its basis."""
        parent, domains = self.parent, self.domains
        for one, other, *link in zip(*(each.tolist() for each in pairs), strict=True):
            while one != parent[one] or other != parent[other]:
                one, other = parent[one], parent[other]
            if not domains[one] & domains[other]:
                one, other = (one, other) if domains[one] > domains[other] else (other, one)
                parent[other], self.links[:, other] = one, link
                domains[one] |= domains[other]

    def matches(self) -> Matches:
        product = np.array(self.parent, np.int32)
        while (product[product] != product).any():
            product = product[product]
        return Matches(product, self.links[0], self.links[1].astype(np.uint8))
