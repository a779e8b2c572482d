"""Finds items of other domains that are near each item, without comparing all pairs."""

from collections.abc import Callable
from itertools import combinations
from typing import Any, Final, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf.arrays import Array, Codes, Domains, Floats, Mask, owners, places_within, starts_of
from xdcf.data.catalogue.catalogue import scaled
from xdcf.data.catalogue.counting import count_terms
from xdcf.data.sparse import Sparse, TopEntries
from xdcf.runtime import serial_blas

_IDF_POWER: Final = 0.5  # low, since a shop may drop even a title's rarest word
_RAREST: Final = 4  # words of an item, from which its keys are made
_ITEMS_A_KEY: Final = 32  # bounds the work for a key that many items have
_CANDIDATES: Final = 6  # for each item
_TABLES, _BLOCK = 12, 128  # the hashes of embeddings, and the items that are compared at once


class Space(NamedTuple):
    """One way to compare items."""

    basis: str
    rows: Any  # of unit length, in NumPy or SciPy
    candidates: Callable[[Mask], Array]  # pairs among these items, as two rows
    chance: float = 0  # a cosine that unrelated items reach


def by_words(texts: pa.Array, homes: Domains, threads: int) -> Space:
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
    hashes[rows, places_within(rows)] = pd.util.hash_array(rarest.columns + 1)
    sets = [[*each] for size in (1, 2, 3) for each in combinations(range(_RAREST), size)]
    has = rarest.counts()[:, None] > [each[-1] for each in sets]  # enough words for the set
    key = pd.factorize(np.column_stack([hashes[:, each].sum(axis=1) for each in sets])[has])[0]
    counts, ones = np.bincount(key), np.ones(len(homes), np.float32)
    rarity = np.reciprocal(counts, dtype=np.float32)
    keys = Sparse(starts_of(has.sum(axis=1)), key.astype(np.int32), len(counts), rarity[key])
    keys = keys.take(counts[key] > 1)  # by item, the keys that another has too

    def candidates(among: Mask) -> Array:
        left = keys.take(np.repeat(among, keys.counts()))
        right = left.transposed(threads)
        right = right.take(places_within(owners(right.starts)) < _ITEMS_A_KEY)
        best = TopEntries(ones, np.full(len(ones), _CANDIDATES, np.int32), domains=homes)
        links = best.of_product(left, right, threads)
        return np.array([owners(links.starts), links.columns])

    return Space("words", words, candidates)


def by_embedding(vectors: Floats, homes: Domains) -> Space:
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

    return Space("embedding", vectors, candidates, chance)


def dots(rows: Any, left: Codes, right: Codes) -> Array:
    """The product of each pair of rows, a few at a time."""
    parts = np.array_split(np.array([left, right]), len(left) // 20_000 + 1, axis=1)
    return np.concatenate([(rows[one] * rows[other]).sum(axis=1) for one, other in parts])
