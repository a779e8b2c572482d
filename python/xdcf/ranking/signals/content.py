"""The catalogue: items that are described alike, and the factors that a description predicts.

These are all that a new item has, so links to new items have a table of their own.
"""

from dataclasses import replace
from typing import Final

import numpy as np
import scipy

from xdcf import _core
from xdcf.arrays import Floats, Mask, padded, zero_padded
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Embeddings, Links, Signal, SignalData, Weighting
from xdcf.ranking.signals.pruning import Pruning

# Chosen by their NDCG on validation items (bench/README.md).
_LINKS: Final = {"sold": 30, "unsold": 50}  # to items that have events, and to new ones
_LINK_POWER: Final = 1.5  # of the cosine
_LINK_UNIT: Final = 10  # raises a usual link's weight to about 1
_TERMS_FOLLOWED: Final = 30  # an item's heaviest
_RIDGE: Final = 2
_RIDGE_STEPS: Final = 8
_MOST_TRAINED: Final = 25_000  # the regression is trained on the items with most users
# All rows of a table together take about this many additions, but one row may take the second.
_BUDGET: Final = (100_000_000, 600)
_LANDMARK_SHARE: Final = 0.3  # of an embedding's terms, beside the others


def fit(data: SignalData) -> Signal | None:
    catalogue, users, threads = data.catalogue, data.item_users, data.threads
    if catalogue is None or not catalogue.described[data.members].any():
        return None
    terms = _terms(catalogue, data.seed, threads)
    followed = terms.heaviest(np.ones(terms.column_count), _TERMS_FOLLOWED * data.members, threads)
    weightings = {"all": Weighting(0.2)}
    if data.stats.has_order:
        weightings["recent"] = Weighting(0.1, per_event=0.3)
    links = {}
    for name, targets in [("sold", users > 0), ("unsold", users == 0)]:
        table = _nearest(followed, users, data.members & targets, _LINKS[name], threads)
        links[name] = Links(table, weightings)

    factors = [data.fitted["als"].embeddings["factors"].items] if "als" in data.fitted else []
    wanted = np.hstack([*factors, np.log1p(users)[:, None]])
    predicted = _regressed(terms, catalogue, wanted, data)
    columns = {
        "term_count": np.log1p(terms.counts()),
        "predicted_users": predicted[:, -1],
        "is_unsold": users == 0,
    }
    stand_ins = Embeddings(np.ascontiguousarray(predicted[:, :-1]), space="als.factors")
    return Signal(columns, links, {"factors": stand_ins} if factors else {}, {"terms": terms})


def _terms(catalogue: Catalogue, seed: int, threads: int) -> Sparse:
    """The catalogue's terms, and those that stand for its embeddings."""
    if not catalogue.vectors.any():
        return catalogue.terms
    marks = catalogue.landmarks(seed, threads)
    share = _LANDMARK_SHARE if len(catalogue.terms.columns) else 1e3
    both = scipy.sparse.hstack([catalogue.terms.to_scipy(), share * marks.to_scipy()])
    return Sparse.from_scipy(both / np.hypot(1, share))


def _nearest(terms: Sparse, users: Floats, targets: Mask, most: int, threads: int) -> Sparse:
    """Each item's nearest among the targets, by cosine. Among equals, the more popular."""
    additions = max(_BUDGET[0] // len(terms), _BUDGET[1]) * len(terms)
    items_a_term = min(additions // max(len(terms.columns), 1), len(terms))
    by_term = terms.take(np.repeat(targets, terms.counts())).transposed(threads)
    tie_breaks = 1 + 0.002 * np.log1p(users)
    by_term = by_term.heaviest(tie_breaks, items_a_term, threads)
    links = Pruning(np.ones_like(users), most).of_product(terms, by_term, threads)
    return replace(links, values=_LINK_UNIT * links.arrays[2] ** np.float32(_LINK_POWER))


def _regressed(terms: Sparse, catalogue: Catalogue, wanted: Floats, data: SignalData) -> Floats:
    """What a ridge regression on each item's description gives for ``wanted``."""
    users, threads = data.item_users, data.threads
    numbers = np.hstack([0.3 * catalogue.dense, 0.5 * catalogue.vectors])
    numbers = zero_padded(numbers, len(terms), padded(numbers.shape[1]))
    trained = np.flatnonzero(catalogue.described & (users > 0))
    trained = np.sort(trained[np.argsort(-users[trained], kind="stable")[:_MOST_TRAINED]])
    rows, known = terms.rows(trained), numbers[trained]
    by_term = rows.transposed(threads)

    def predict(terms: Sparse, numbers: Floats, duals: Floats) -> Floats:
        by_number = _core.cross_product(known, duals, threads).astype(np.float32)
        from_terms = terms.times(by_term.times(duals, threads), threads)
        return from_terms + _core.product(numbers, by_number, threads)

    # Conjugate gradients on the dual, for all columns at once.
    mean = wanted[trained].sum(axis=0) / max(len(trained), 1)
    residual = zero_padded(wanted[trained] - mean, len(trained), padded(len(mean)))
    duals, direction = np.zeros_like(residual), residual.copy()
    size = np.einsum("ij,ij->j", residual, residual)
    for _ in range(_RIDGE_STEPS):
        image = predict(rows, known, direction) + _RIDGE * direction
        length = size / (np.einsum("ij,ij->j", direction, image) + 1e-20)
        duals += length * direction
        residual -= length * image
        before, size = size, np.einsum("ij,ij->j", residual, residual)
        direction = residual + size / (before + 1e-20) * direction
    return (predict(terms, numbers, duals)[:, : len(mean)] + mean) * catalogue.described[:, None]
