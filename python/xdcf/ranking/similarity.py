"""An item's alternatives and its complements."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Floats, lookup, owners, padded, unit_rows, zero_padded
from xdcf.data.sparse import Sparse
from xdcf.ranking.scorer import Signals

# An item with this many users is placed half by its own vector and half by one that stands in.
_HALFWAY_USERS: Final = 3
# The weights of having the same complements, and of being complements.
_SHARED: Final = 0.5
_APART: Final = 1.0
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
        if self._complements is not None:
            # Alternatives go with the same things, and not with each other.
            own, shared = self._complements.rows(items).to_scipy().toarray(), self._shared
            cosines = (shared[0][items] @ shared[1]).toarray()
            cells += _SHARED * cosines - _APART * own / (own + 3) * (1 - cosines) * cells.clip(0)
        for terms, by_term in self._terms:
            cells += (terms[items] @ by_term).toarray() ** 2
        return np.tanh(cells / 1.5)

    def complements(self, items: Codes, threads: int) -> Floats:
        """By shared orders; then by those of its alternatives, and by what its buyers like."""
        alike = self.alternatives(items, threads)
        if self._complements is None:  # the data shows no orders
            return alike
        alike[np.arange(len(items)), items] = 0
        alike, table = alike.clip(0), self._complements
        lenders, weights = _core.top_k(alike, min(_LENDERS, alike.shape[1]), threads)
        borrowed = table.rows(lenders.ravel())
        popularity = self.signals.columns["popularity.root_share"]
        guesses = 0.1 * (alike + 1e-3 * weights[:, :1]) * popularity
        lender = owners(borrowed.starts)
        loans = _BORROWED * weights.ravel()[lender] ** 2 * borrowed.arrays[2]
        np.add.at(guesses, (lender // lenders.shape[1], borrowed.columns), loans)
        # A close alternative is a complement only as far as orders show it.
        guesses *= (1.001 - alike / (weights[:, :1] + 1e-9)) ** 2
        cells = guesses + table.rows(items).to_scipy().toarray() * (1 - 0.75 * alike)
        return cells / (cells + 3)

    @property
    def _complements(self) -> Sparse | None:
        together = self.signals.fitted.get("together")
        return together.links["complements"].table if together else None

    @cached_property
    def _shared(self) -> tuple[Any, Any]:
        """Each item's complements at about unit length, by rows and by columns."""
        assert self._complements is not None
        rows = self._complements.to_scipy()
        rows = (rows / np.sqrt((rows * rows).sum(axis=1) + 1)[:, None]).tocsr()
        return rows, rows.T.tocsr()

    @cached_property
    def _units(self) -> Floats:
        """All spaces side by side: unit vectors, but shorter for items of which little is known."""
        signals = self.signals
        stand_in_share = (_HALFWAY_USERS / (_HALFWAY_USERS + signals.item_users))[:, None]
        spaces: dict[str, Array] = {}
        for name, each in signals.embeddings.items():
            if each.space is None and not each.blocks:
                spaces[name] = each.items
            elif each.space in spaces:
                spaces[each.space] = spaces[each.space] + stand_in_share * each.items
        units = []
        for vectors in spaces.values():
            # Best sellers all point one way, since everyone buys them.
            popular = unit_rows(np.einsum("i,ij->j", signals.item_users, vectors)[None])
            squares = np.einsum("ij,ij->i", vectors, vectors)
            vectors = vectors - np.einsum("ij,kj->ik", vectors, popular) * popular
            lengths = np.sqrt(len(spaces) * (squares + 0.2 * squares.mean() + 1e-12))
            units.append(vectors / lengths[:, None])
        return np.hstack(units or [np.zeros((len(signals.members), 8), np.float32)])

    @cached_property
    def _terms(self) -> list[tuple[Any, Any]]:
        rows = [each.to_scipy() for each in self.signals.sparse_embeddings.values()]
        return [(each, each.T.tocsr()) for each in rows]
