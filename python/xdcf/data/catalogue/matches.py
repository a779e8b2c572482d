"""Which items of separate shops are one product, or at least alike: by their codes and words."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Any, Final, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf import arrays
from xdcf.arrays import Array, Codes, Domains, Floats, Levels, Mask, owners
from xdcf.data.catalogue.catalogue import Catalogue, scaled
from xdcf.data.catalogue.values import as_text
from xdcf.data.catalogue.words import count_terms
from xdcf.data.ids import as_column
from xdcf.data.index import Index
from xdcf.data.sparse import Sparse, TopEntries
from xdcf.data.vocabulary import CELLS, LISTS, NAMES
from xdcf.runtime import serial_blas
from xdcf.storage.packing import Stored
from xdcf.storage.shapes import ByItem, Sizes, require, within

LEAST_SIMILARITY: Final = 0.6  # the cosine down to which items are paired
BASES: Final = ("", "code", "words", "embedding")
_ROUNDS: Final = 4  # of joining, each down to a lower similarity
_TIE_BREAK: Final = 0.1  # the weight of brands, prices and the like, which only order the pairs

_IDF_POWER: Final = 0.5  # low, since a shop may drop even a title's rarest word
_RAREST: Final = 4  # words of an item, from which its keys are made
_ITEMS_A_KEY: Final = 32  # bounds the work for a key that many items have
_CANDIDATES: Final = 6  # for each item
_TABLES, _BLOCK = 12, 128  # the hashes of embeddings, and the items that are compared at once

_MOST_SHARING: Final = 3  # a code on more items of one shop is a placeholder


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
        titles, columns = _wordings(catalogue, homes)[:1] if catalogue else [], {}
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
    products, codes = _Products(homes, item_events), _shared_codes(catalogue, homes)
    items, code = codes.index.to_numpy(), pd.factorize(codes)[0]
    firsts = items[np.unique(code, return_index=True)[1]][code]  # the first with each code
    products.join(items, firsts, np.ones(len(items)), np.full(len(items), BASES.index("code")))

    spaces = [_by_words(texts, homes, threads) for texts in _wordings(catalogue, homes)]
    spaces += [_by_embedding(catalogue.embedding, homes)] if catalogue.vectors.any() else []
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
        cosines = np.array([_dots(space.rows, left, right) for space in spaces])
        cosines = np.minimum(cosines * (cosines > chances), 1)  # a row for each space
        best, basis = cosines.max(axis=0), bases[cosines.argmax(axis=0)]
        near = np.flatnonzero(best >= bar)
        scores = cosines[:, near].sum(axis=0) + _TIE_BREAK * _dots(terms, left[near], right[near])
        order = near[np.argsort(-scores, kind="stable")]
        products.join(left[order], right[order], best[order], basis[order])
    return products.matches()


def title_columns(names: list[Any]) -> list[str]:
    """Those that are named like a title, the likeliest first."""
    return [x for pattern in LISTS["titles"] for x in names if re.search(pattern, str(x), re.I)]


def _wordings(catalogue: Catalogue, homes: Domains) -> list[pa.Array]:
    """Each item's title, and its title with its other texts if it has any.

    Labels, numbers and links are left out: shops have them in common by chance.
    """
    texts, titles = {}, title_columns(catalogue.table.column_names)
    for name, values in _texts(catalogue, "text", "tags", "category"):
        cells = pd.DataFrame({"home": homes, "text": values.to_pandas()}).dropna()
        is_title = re.search("|".join(LISTS["titles"][:2]), name, re.I)  # which variants may share
        is_varied = cells.duplicated().mean() < (0.9 if is_title else 0.5)
        # Links and codes have no spaces, and are in ASCII.
        has_words = is_title or cells["text"].str.contains("[^!-~]").mean() > 0.5
        if is_varied and has_words and not re.search(NAMES["label"], name.removesuffix("_name")):
            texts[name] = values
    if not (columns := [texts[x] for x in dict.fromkeys([*titles, *texts]) if x in texts]):
        return []
    first, space = pc.coalesce(*columns), pa.scalar(" ", pa.large_string())
    whole = pc.binary_join_element_wise(*(x.fill_null("") for x in columns), space)
    has_several = sum(pc.count(each).as_py() for each in columns) > pc.count(first).as_py()
    return [first, whole] if has_several else [first]


def _shared_codes(catalogue: Catalogue, homes: Domains) -> "pd.Series[str]":
    """By item, its codes from columns whose name or digits show that all shops use them."""
    found = [pd.Series([], dtype=str)]
    for name, values in _texts(catalogue, "text", "tags", "category", "number"):
        sample = values.drop_null()[:200].to_pylist()
        # A shop's running numbers differ only in their last digits, and so collide with another's.
        scattered = {re.sub(r"\D", "", x)[:-6] for x in sample if re.match(NAMES["own_code"], name)}
        enough = max(len(set(sample)) / 2, len(sample) / 10, 2)  # more than chance would give
        barcodes = sum(map(_is_gtin, {*sample}))
        if re.search(NAMES["code"], name) or max(len(scattered), barcodes) > enough:
            codes = values.to_pandas().dropna().str.upper()
            codes = codes.str.replace(r"\.0+$|[^0-9A-Z]", "", regex=True)
            codes = codes[~codes.str.contains(CELLS["no_code"])]
            # Both forms of an ISBN hold the same nine digits, and spreadsheets drop leading zeros.
            if "isbn" in name.lower():
                codes = codes.str.replace(r"^(\d{5,9})[\dX]$", r"\1", regex=True)
            codes = codes.str.replace(r"^0?978(\d{9})\d$", r"\1", regex=True).str.lstrip("0")
            sharing = codes.groupby([homes[codes.index], codes]).transform("size")
            found.append(codes[(sharing <= _MOST_SHARING) & (codes != "")])
    return pd.concat(found)


def _texts(catalogue: Catalogue, *kinds: str) -> Iterator[tuple[str, pa.Array]]:
    for column in catalogue.columns:
        if column.kind in kinds and column.name in catalogue.table.column_names:
            values = as_text(catalogue.column(column.name))
            yield column.name, pc.if_else(pc.equal(values, ""), None, values)


def _is_gtin(text: str) -> bool:
    """Whether this has a barcode's length and check digit."""
    digits = re.sub("[ -]", "", text)[::-1]
    weighted = digits + digits[1::2] * 2  # every second digit counts three times
    return bool(re.fullmatch(r"\d{8,14}", digits)) and sum(map(int, weighted)) % 10 == 0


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


class _Space(NamedTuple):
    """One way to find near items of other domains, without comparing all pairs."""

    basis: str
    rows: Any  # of unit length, in NumPy or SciPy
    candidates: Callable[[Mask], Array]  # pairs among these items, as two rows
    chance: float = 0  # a cosine that unrelated items reach


def _by_words(texts: pa.Array, homes: Domains, threads: int) -> _Space:
    """TF-IDF, with the words of a single item too. Candidates share some of their rarest words."""
    words = count_terms(texts, "text").matrix.sorted_indices()
    idf = np.log1p(len(homes) / np.bincount(words.indices).clip(1)) ** _IDF_POWER
    words.data = idf[words.indices].astype(np.float32)
    terms = Sparse.from_scipy(scaled(words, 1))
    # Only a word that crosses domains can lead to a match. ``a_home`` is any one of its domains.
    home, a_home = homes[owners(terms.starts)], np.zeros(terms.column_count, homes.dtype)
    a_home[terms.columns] = home
    crosses = np.bincount(terms.columns, home != a_home[terms.columns], len(a_home)) > 0
    rarest = terms.take(crosses[terms.columns]).heaviest(crosses, _RAREST, threads)
    # The keys are words, and their twos and threes, which stay rare however large the shops are.
    rows, hashes = owners(rarest.starts), np.zeros((len(homes), _RAREST), np.uint64)
    hashes[rows, arrays.places_within(rows)] = pd.util.hash_array(rarest.columns + 1)
    sets = [[*each] for size in (1, 2, 3) for each in combinations(range(_RAREST), size)]
    has = rarest.counts()[:, None] > [each[-1] for each in sets]  # enough words for the set
    key = pd.factorize(np.column_stack([hashes[:, each].sum(axis=1) for each in sets])[has])[0]
    counts, ones = np.bincount(key), np.ones(len(homes), np.float32)
    rarity = np.reciprocal(counts, dtype=np.float32)
    starts = arrays.starts_of(has.sum(axis=1))
    keys = Sparse(starts, key.astype(np.int32), len(counts), rarity[key])
    keys = keys.take(counts[key] > 1)  # by item, the keys that another has too

    def candidates(among: Mask) -> Array:
        left = keys.take(np.repeat(among, keys.counts()))
        right = left.transposed(threads)
        right = right.take(arrays.places_within(owners(right.starts)) < _ITEMS_A_KEY)
        best = TopEntries(ones, np.full(len(ones), _CANDIDATES, np.int32), domains=homes)
        links = best.of_product(left, right, threads)
        return np.array([owners(links.starts), links.columns])

    return _Space("words", words, candidates)


def _by_embedding(vectors: Floats, homes: Domains) -> _Space:
    """Candidates are the nearest within blocks of items, in the order of a random hash of signs."""
    rng, width = np.random.default_rng(0), vectors.shape[1]
    # About the cosine of the nearest among this many random directions.
    chance = min(np.sqrt(1 - len(vectors) ** (-2 / max(width - 1, 1))), 0.99)

    @serial_blas()
    def candidates(among: Mask) -> Array:
        items = np.flatnonzero(among & vectors.any(axis=1)).astype(np.int32)
        found, known = [np.zeros((2, 0), np.int32)], vectors[items]
        for _ in range(_TABLES):
            signs = known @ rng.standard_normal((width, 32), np.float32) > 0
            order = np.lexsort([rng.random(len(items)), np.packbits(signs).view(">u4")])
            for start in range(0, len(items), _BLOCK):
                block = items[order[start : start + _BLOCK]]
                cosines = vectors[block] @ vectors[block].T * (homes[block, None] != homes[block])
                pairs = np.array([block, block[cosines.argmax(axis=1)]])
                found.append(pairs[:, cosines.max(axis=1) > chance])
        return np.hstack(found)

    return _Space("embedding", vectors, candidates, chance)


def _dots(rows: Any, left: Codes, right: Codes) -> Array:
    """The product of each pair of rows, a few at a time."""
    parts = np.array_split(np.array([left, right]), len(left) // 20_000 + 1, axis=1)
    return np.concatenate([(rows[one] * rows[other]).sum(axis=1) for one, other in parts])
