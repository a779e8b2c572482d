"""How many want an item, how they rate it, and when it had its day. Every ranker has this."""

from typing import Final

import numpy as np

from xdcf.arrays import Array, Doubles
from xdcf.models.ranking.census import of_target
from xdcf.models.ranking.shards import Shard
from xdcf.models.ranking.signals.base import Signal, SignalData

# Where lists are for the days ahead, an event's weight falls by e over this share of the span.
_FADING: Final = 0.03
# Made-up ratings at the overall mean, which steady the mean of an item that has few.
_RATING_PRIOR: Final = 5


def fit(data: SignalData) -> Signal:
    """The first four columns are ``ItemColumn`` of signals.hpp."""
    traits = data.traits
    sums = data.shards.total(_sums, traits.target, data.now, traits.span, traits.has_dates)
    events, wanted, recent, eras, squares, rated, stars, guests = sums
    users = data.item_users + guests
    # Each user counts once in the long run, however often they come back.
    demand = (wanted + 0.1 * events) * (users + 1) / (events + 1)
    popularity = demand / max(demand.max(), 1e-9)
    if traits.follows_trends:
        popularity = 0.15 * popularity + 0.85 * recent / max(recent.max(), 1e-9)
    era = eras / np.maximum(events, 1)
    spread = np.sqrt(np.maximum(squares / np.maximum(events, 1) - era**2, 0) + 0.05 / (events + 1))
    columns = [popularity, np.log1p(users), era, spread * traits.has_dates]
    if traits.repeats or traits.has_evidence_kinds:
        columns.append(np.log((wanted + 1) / (users + 1)))
    if traits.has_stars:
        mean = stars.sum() / max(rated.sum(), 1)
        columns.append((stars - mean * rated) / (rated + _RATING_PRIOR))
    if data.traits.has_domains:
        totals, sizes = (np.bincount(data.domains, x) + 1 for x in (users, users > 0))
        columns += [np.log(x / x.sum())[data.domains] for x in (totals, sizes)]
    return Signal(columns=np.stack(columns, axis=1).astype(np.float32))


def _sums(shard: Shard, target: int | None, now: float, span: float, dated: bool) -> Doubles:
    sums = np.zeros((8, shard.item_count))
    for events in shard.blocks():
        wanted = of_target(events, target)
        weights: dict[int, Array | None] = {0: None, 1: wanted}
        if dated and events.time is not None:
            era = ((events.time - now) / span).astype(np.float32).clip(-1.5, 0)
            weights |= {2: np.exp(era / _FADING) * np.where(wanted, 1, 0.1), 3: era, 4: era * era}
        if events.stars is not None:
            weights |= {5: events.stars > 0, 6: events.stars}
        for row, weight in weights.items():
            sums[row] += np.bincount(events.item, weight, shard.item_count)
    if shard.guests:  # each of their events counts as a user
        sums[7] = np.bincount(shard.guests.item, minlength=shard.item_count)
    return sums
