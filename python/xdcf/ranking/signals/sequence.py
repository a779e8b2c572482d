"""What else comes next, from the counts of items that follow within twenty events.

Where those counts are dense, the sum of their logarithms favours an item that suits all the latest
events (PCTM; Petrov et al., 2026). Where they are sparse, short walks over them reach the items
that no history has joined yet, as embeddings by random projection (FastRP; Chen et al., 2019).
"""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf.arrays import Floats, Offsets, lookup
from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Embeddings, Links, Signal, SignalData, Weighting
from xdcf.ranking.shards import Shard
from xdcf.ranking.signals.pruning import normalised
from xdcf.ranking.signals.transitions import Window, follower_counts

# Chosen by their NDCG on validation rows (bench/README.md).
_WINDOW: Final = Window(20, 0.85, 0)
_BUDGETS: Final = (10**9, 5000)  # the additions for all items, and the least for one
_DENSE_LINKS: Final = 300
_LEAST_DENSITY: Final = 0.02  # events for each pair of items
_LINK_SMOOTHING, _WALK_SMOOTHING = 0.3, 2  # added to a count before its logarithm
_PER_EVENT: Final = 0.2
_PER_PAUSE: Final = 2  # the rate of decay for the longest pause within a visit
_RANK: Final = 64
_STEPS: Final = 3
_STAYING: Final = 0.1  # or along a chain, every other item would be out of step
# The lines of an order are no sequence. So a user may have this many events at a time, on average:
# where ties may come from a coarse clock, and where orders are named.
_MOST_LINES: Final = (4, 1.5)


def fit(data: SignalData) -> Signal | None:
    if not data.stats.has_order:
        return None
    items = int(data.members.sum())
    is_dense = data.event_count >= _LEAST_DENSITY * items**2
    if "sequence" in data.previous:
        is_dense = bool(data.previous["sequence"].links)
    elif not data.is_required:
        events, moments = data.shards.total(_moments)
        if events > _MOST_LINES[data.stats.has_orders] * moments:
            return None
    most = _DENSE_LINKS if is_dense else data.most_links
    counts = follower_counts(data, _WINDOW, most, 0, max(_BUDGETS[0] // items, _BUDGETS[1]))
    steps = replace(counts, values=np.log1p(counts.arrays[2] / _WALK_SMOOTHING))
    walks = replace(Embeddings.of(_walked(steps, data)), is_sequential=True)
    if not is_dense:
        return Signal(embeddings={"walks": walks})
    # An item that a full row lacks counts as its weakest link does.
    logs, lengths = np.log1p(counts.arrays[2] / _LINK_SMOOTHING), counts.counts()
    logs -= lookup(logs, np.where(lengths == most, counts.starts[1:] - 1, -1)).repeat(lengths)
    table = normalised(replace(counts, values=logs).take(logs > 0))
    pauses = data.stats.span / data.stats.visit_gap if data.stats.has_dates else 0
    recent = Weighting(0.3, _PER_EVENT, _PER_PAUSE * pauses)
    links = Links(table, {"recent": recent}, is_sequential=True)
    return Signal(links={"logs": links}, embeddings={"walks": walks})


def _walked(links: Sparse, data: SignalData) -> Floats:
    """Random vectors, spread along the links in both directions."""
    ways = links, links.transposed(data.threads)
    degrees = np.add(*(np.bincount(x.columns, x.values, len(links)) for x in ways))
    scales = (1 + degrees[:, None]).astype(np.float32) ** -0.5
    vectors = np.random.default_rng([data.seed, 8]).standard_normal((len(links), _RANK), "f4")
    for step in range(_STEPS):
        if step:  # or all would soon point the same way
            strengths, axes = np.linalg.eigh(vectors.T @ vectors)
            vectors = vectors @ (axes / np.sqrt(strengths.clip(1e-4 * strengths[-1] + 1e-9)))
        moved = scales * sum(x.times(scales * vectors, data.threads) for x in ways)
        vectors = moved + vectors * (scales < 1) * _STAYING
    return vectors


def _moments(shard: Shard) -> Offsets:
    """Its events, and the distinct times of each user."""
    time = shard.histories.time
    return np.array([0, 0] if time is None else [len(time), np.count_nonzero(np.diff(time))])
