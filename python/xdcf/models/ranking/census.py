"""What a fit must know about all its events before it learns anything from them."""

from dataclasses import dataclass
from typing import Any, Final, NamedTuple, Self

import numpy as np

from xdcf.arrays import Array, Domains, Doubles, Floats, Mask, Offsets, owners
from xdcf.data.sparse import Sparse
from xdcf.models.ranking.histories import UNDATED, Histories, present
from xdcf.models.ranking.shards import Shard, Shards, add_each

_KINDS: Final = 256
# Enough times to place a cut within a tenth of a percent of the events.
_TIMES_SAMPLED: Final = 20_000
# Shares of events are measured on the first users of each shard.
_EVENTS_SAMPLED: Final = 1_000_000
# With a smaller share of repeats than this, buying again is taken for an accident.
_LEAST_REPEATS: Final = 0.005
# Times past this are taken for dates, even if all users start at the same one.
_HIGHEST_POSITION: Final = 1e6


@dataclass(frozen=True, eq=False)
class Traits:
    """What decides which features there are. It stays as it is until the next fit."""

    target: int | None  # the kind of event to predict; None for all
    kind_weights: Floats  # as in signals.hpp
    has_order: bool
    has_dates: bool  # the times are on one clock, and not positions in each user's history
    has_stars: bool
    has_domains: bool
    has_evidence_kinds: bool
    pools_kinds: bool  # several kinds count alike, so an event need not be a purchase
    repeats: bool
    span: float  # the seconds that the events cover, but for a few stray early ones
    follows_trends: bool = False  # the lists are for the time just after the last event


@dataclass(frozen=True)
class Census:
    traits: Traits
    item_events: Offsets
    times: Doubles  # a sorted sample of the dated events of the target kind
    now: float  # the latest time

    @classmethod
    def of(cls, shards: Shards[Shard], target: int | None, domains: Domains) -> Self:
        found = _Tally(*shards.total(_tally, target, add=add_each))
        times, starts = np.sort(np.concatenate(found.times)), np.concatenate(found.first_times)
        has_order = len(times) > 0
        now = float(max(found.latest)) if has_order else 0.0
        times = np.minimum(times, now)
        all_start_together = len(starts) >= 10 and (starts == starts.min()).mean() > 0.9
        are_positions = all_start_together and now < _HIGHEST_POSITION
        # Another kind counts by the root of the share of its events whose pair reaches the target.
        weights = np.ones(_KINDS + 1, np.float32)
        if target is not None:
            weights[:_KINDS] = -np.sqrt((found.converted + 1) / (found.by_kind + 4)).clip(0.3, 1)
            weights[target] = 1
        traits = Traits(
            target,
            weights,
            has_order,
            has_dates=bool(has_order and times[-1] > times[0] and not are_positions),
            has_stars=found.rated > 0,
            has_domains=len(np.unique(domains[found.item_events > 0])) > 1,
            has_evidence_kinds=bool(found.by_kind[weights[:_KINDS] < 0].any()),
            pools_kinds=bool(target is None and np.count_nonzero(found.by_kind) > 1),
            repeats=found.repeated > _LEAST_REPEATS * found.pairs,
            span=float(max(now - times[len(times) // 100], 1e-3)) if has_order else 1.0,
        )
        return cls(traits, found.item_events, times, now)

    @property
    def events(self) -> int:
        return int(self.item_events.sum())


class _Tally(NamedTuple):
    """What adds up over shards."""

    item_events: Offsets
    rated: int
    pairs: int
    repeated: int
    by_kind: Array
    converted: Array
    times: list[Doubles]
    first_times: list[Doubles]
    latest: list[float]


def of_target(events: Histories, target: int | None) -> Mask:
    """Which events are of the kind to predict."""
    if target is None or events.kind is None:
        return np.ones(len(events), bool)
    return events.kind == target


def _tally(shard: Shard, target: int | None) -> tuple[Any, ...]:
    events, counts = shard.histories, shard.histories.counts()
    item_events = shard.item_events()
    times, latest, firsts = np.zeros(0), -np.inf, np.zeros(0)
    if events.time is not None and len(events):
        step = len(events) // _TIMES_SAMPLED + 1
        times = events.time[::step]
        wanted = (times > UNDATED) & of_target(events, target)[::step]
        times, latest = (
            times[wanted if wanted.any() else times > UNDATED],
            present(events, shard.guests),
        )
        firsts = events.time[events.starts[:-1][counts > 0][:_TIMES_SAMPLED]]

    some = events.renumbered(np.arange(np.searchsorted(events.starts[:-1], _EVENTS_SAMPLED)))
    user, wanted = owners(some.starts), of_target(some, target)
    reached = Sparse.of_pairs(user[wanted], some.item[wanted], some.user_count, shard.item_count)
    by_kind: Array = np.zeros(_KINDS)
    converted: Array = np.zeros(_KINDS)
    if some.kind is not None:
        hit = reached.holds(user, some.item)
        by_kind, converted = (np.bincount(some.kind, x, _KINDS) for x in (None, hit))
    pairs = len(reached.columns)
    rated = 0 if events.stars is None else int(np.count_nonzero(events.stars))
    repeated = int(wanted.sum()) - pairs
    return _Tally(
        item_events, rated, pairs, repeated, by_kind, converted, [times], [firsts], [latest]
    )
