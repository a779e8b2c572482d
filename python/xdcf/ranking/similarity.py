"""An item's alternatives and its complements."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

import numpy as np

from xdcf import _core
from xdcf.arrays import (
    Array,
    Codes,
    Floats,
    lookup,
    owners,
    padded,
    unit_rows,
    zero_padded,
)
from xdcf.data.sparse import Sparse
from xdcf.ranking.scorer import Signals

COMPLEMENTS: Final = ("together", "complements")  # the signal, and its links
# An item with this many users is placed half by its own vector and half by one that stands in.
_HALFWAY_USERS: Final = 3
_TERMS_WEIGHT: Final = 1.0
# An item borrows the complements of so many alternatives, which matters if it has few orders.
_LENDERS: Final = 10
_BORROWED: Final = 0.3


@dataclass(frozen=True, eq=False)
class Similarity:
    """Each method gives a row of scores, up to 1, for each of some items."""

    signals: Signals

    def alternatives(self, items: Codes, threads: int) -> Floats:
        """By their audiences and their descriptions."""
        asked = zero_padded(lookup(self._units, items).T, self._units.shape[1], padded(len(items)))
        cells = np.ascontiguousarray(_core.product(self._units, asked, threads).T[: len(items)])
        # The strongest of a row's links may be mere chance, so they count where embeddings agree.
        support = 0.1 + cells.clip(0)
        for links in self.signals.links.values():
            if links.similarity_weight and not links.from_profile:
                table = links.table.rows(items)
                at = owners(table.starts), table.columns
                strengths = table.arrays[2] / (table.arrays[2][table.starts[at[0]]] + 1e-12)
                cells[at] += links.similarity_weight * support[at] * strengths
        for terms, by_term in self._terms:
            cells += _TERMS_WEIGHT * (terms.rows(items).to_scipy() @ by_term).toarray() ** 2
        return np.tanh(cells / 1.5)

    def complements(self, items: Codes, threads: int) -> Floats:
        """By shared orders, then by popularity with its audience; less for close alternatives."""
        alike, (signal, part) = self.alternatives(items, threads), COMPLEMENTS
        if signal not in self.signals.fitted:  # the data shows no orders
            return alike
        table, rows = self.signals.fitted[signal].links[part].table, np.arange(len(items))
        alike[rows, items] = 0
        lenders, weights = _core.top_k(alike, _LENDERS, threads)
        weights = np.c_[np.ones(len(items)), _BORROWED * weights.clip(0) ** 2].ravel()
        links, cells = table.rows(np.c_[items, lenders].ravel()), np.zeros_like(alike)
        source = owners(links.starts)
        np.add.at(
            cells, (source // (_LENDERS + 1), links.columns), links.arrays[2] * weights[source]
        )
        alike = alike.clip(0)
        cells += 0.1 * (alike + 1e-3) * self.signals.columns["popularity.root_share"]
        cells *= 1 - 0.75 * alike
        return cells / (cells + 3)

    @cached_property
    def _units(self) -> Floats:
        """All spaces side by side: unit vectors, but shorter for items of which little is known."""
        signals = self.signals
        stand_in_share = (_HALFWAY_USERS / (_HALFWAY_USERS + signals.item_users))[:, None]
        spaces: dict[str, Array] = {}
        for name, each in signals.embeddings.items():
            if each.space is None:
                spaces[name] = each.items
            elif each.space in spaces:
                spaces[each.space] = spaces[each.space] + stand_in_share * each.items
        units = []
        for vectors in spaces.values():
            # Best sellers all point one way, since everyone buys them.
            popular = unit_rows(np.einsum("i,ij->j", signals.item_users, vectors)[None])
            vectors = vectors - np.einsum("ij,kj->ik", vectors, popular) * popular
            squares = np.einsum("ij,ij->i", vectors, vectors)
            units.append(
                vectors / np.sqrt(len(spaces) * (squares + 0.2 * squares.mean() + 1e-12))[:, None]
            )
        return np.hstack(units or [np.zeros((len(signals.members), 8), np.float32)])

    @cached_property
    def _terms(self) -> list[tuple[Sparse, Any]]:
        return [(x, x.transposed(1).to_scipy()) for x in self.signals.sparse_embeddings.values()]
