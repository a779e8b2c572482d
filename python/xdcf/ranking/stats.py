"""What a fit must know about all its events before it learns anything from them."""

from dataclasses import dataclass, replace
from typing import Final, NamedTuple

import numpy as np

from xdcf.arrays import Array, Domains, Doubles, Floats, Offsets, owners
from xdcf.data.clock import LEAST_DATE, UNDATED
from xdcf.data.histories import VISIT_GAP, Histories, order_numbers, visit_numbers
from xdcf.data.roles import WANTED
from xdcf.data.sparse import Sparse
from xdcf.ranking.shards import Shard, Shards, add_each

_KINDS: Final = 256
# Enough times to place a cut within a tenth of a percent of the events.
_TIMES_SAMPLED: Final = 20_000
# Shares of events are measured on the first users of each shard.
_EVENTS_SAMPLED: Final = 1_000_000
# With a smaller share of repeats than this, buying again is taken for an accident.
LEAST_REPEATS: Final = 0.005
_LEAST_RETURNING: Final = 0.05  # of the users
LEAST_EVENTS: Final = 500  # for a domain to stand alone
THIN_SHARE: Final = 0.2  # a domain is thin below this share of the largest's events
_DOMINANT_SHARE: Final = 0.8  # of the events; then the joint signals are as good as its own
_FEW_DOMAINS: Final = 4  # own signals for more would slow the fit too much


@dataclass(frozen=True, eq=False)
class EventStats:
    """What decides which features there are. It stays as it is until the next fit."""

    kind_weights: Floats  # what an event of each kind weighs, if it is not wanted
    has_order: bool
    has_dates: bool  # the times are on one clock, and not positions in each user's history
    has_stars: bool
    has_domains: bool
    has_evidence_kinds: bool
    repeats: bool
    span: float  # the seconds that the events cover, but for a few stray early ones
    follows_trends: bool = False  # the lists are for the time just after the last event
    has_orders: bool = False  # some events name theirs
    has_carts: bool = False  # items are bought in one order, or close in time
    has_markets: bool = False
    own_domains: tuple[int, ...] = ()  # those that also get the signals which they would have alone
    users_return: bool = True  # or else each has one visit, as when users are sessions

    @property
    def visit_gap(self) -> float:
        """The longest pause within a visit. It is less where all events span a few days."""
        return min(VISIT_GAP, self.span / 200) if self.has_dates else 0


class _Totals(NamedTuple):
    """What adds up over shards."""

    item_events: Offsets
    ratings: int
    pairs: int
    repeats: int
    unwanted: Array  # by kind: the events that are not wanted
    converted: Array  # and those of them whose user and item also have a wanted one
    first_times: list[Doubles]


def event_stats(shards: Shards[Shard], now: float, domains: Domains) -> EventStats:
    totals = _Totals(*shards.total(_totals, add=add_each))
    times = sampled_times(shards, now)
    has_order, starts = len(times) > 0, np.concatenate(totals.first_times)
    all_start_together = len(starts) >= 10 and (starts == starts.min()).mean() > 0.9
    are_positions = all_start_together and now < LEAST_DATE
    conversion_rates = (totals.converted + 1) / (totals.unwanted + 4)
    by_domain = np.bincount(domains, totals.item_events)
    large = np.flatnonzero(by_domain >= LEAST_EVENTS)
    is_dominant = by_domain[large] >= _DOMINANT_SHARE * by_domain.sum()
    own = large[~is_dominant & (len(large) <= _FEW_DOMAINS)]
    stats = EventStats(
        np.sqrt(conversion_rates).clip(0.3, 1).astype(np.float32),
        has_order,
        has_dates=bool(has_order and times[-1] > times[0] and not are_positions),
        has_stars=totals.ratings > 0,
        has_domains=len(np.unique(domains[totals.item_events > 0])) > 1,
        own_domains=tuple(own.tolist()),
        has_evidence_kinds=bool(totals.unwanted.any()),
        repeats=totals.repeats > LEAST_REPEATS * totals.pairs,
        span=float(max(now - times[len(times) // 100], 1e-3)) if has_order else 1.0,
    )
    users, returning, named, second_lines = shards.total(_habits, stats).tolist()
    has_carts = second_lines > 0 and (named > 0 or stats.has_dates)
    users_return = returning > _LEAST_RETURNING * users or not stats.has_dates
    return replace(stats, has_orders=named > 0, has_carts=has_carts, users_return=users_return)


def sampled_times(shards: Shards[Shard], now: float) -> Doubles:
    """A sorted sample of the wanted events' times."""
    return np.minimum(np.sort(np.concatenate(shards.total(_times))), now)


def _times(shard: Shard) -> list[Doubles]:
    if (events := shard.histories).time is None:
        return [np.zeros(0)]
    places = events.sampled(len(events) // _TIMES_SAMPLED + 1)
    places = places[(events.time[places] > UNDATED) & shard.counted[places]]
    wanted = events.having(WANTED)[places]
    return [events.time[places[wanted] if wanted.any() else places]]


def _habits(shard: Shard, stats: EventStats) -> Offsets:
    """Of some users: how many they are, who return, their named orders' lines, and second lines."""
    some = _first_users(shard)
    visits, bought = visit_numbers(some, stats.visit_gap), some.take(some.having(WANTED))
    users = np.flatnonzero(some.counts()[: shard.histories.user_count - shard.guest_orders])
    returning = visits[some.starts[users]] < visits[some.starts[users + 1] - 1]
    named = 0 if bought.order is None else np.count_nonzero(bought.order)
    second_lines = len(bought) - order_numbers(bought, stats.visit_gap).max(initial=-1) - 1
    return np.array([len(users), returning.sum(), named, second_lines])


def _first_users(shard: Shard) -> Histories:
    events = shard.histories
    some = events.of_users(np.arange(np.searchsorted(events.starts[:-1], _EVENTS_SAMPLED)))
    return some.take(shard.counted[: len(some)])


def _totals(shard: Shard) -> _Totals:
    events, firsts = shard.histories, np.zeros(0)
    if events.time is not None:
        firsts = events.time[events.starts[:-1][events.counts() > 0][:_TIMES_SAMPLED]]

    some = _first_users(shard)
    user, wanted = owners(some.starts), some.having(WANTED)
    reached = Sparse.of_pairs(user[wanted], some.item[wanted], some.user_count, shard.item_count)
    kinds = np.zeros(0, np.uint8) if some.kind is None else some.kind[~wanted]
    is_converted = reached.holds(user[~wanted], some.item[~wanted])
    unwanted, converted = (np.bincount(kinds, x, _KINDS) for x in (None, is_converted))
    ratings = 0 if events.stars is None else int(np.count_nonzero(events.stars))
    pairs, repeats = len(reached.columns), int(wanted.sum()) - len(reached.columns)
    return _Totals(shard.item_events, ratings, pairs, repeats, unwanted, converted, [firsts])
