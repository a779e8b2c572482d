"""How many want an item, how they rate it, and the mean and spread of its events' dates."""

from collections.abc import Iterator
from functools import partial
from typing import Final

import numpy as np

from xdcf.arrays import Array, Codes, Doubles
from xdcf.data.clock import UNDATED
from xdcf.data.histories import Histories
from xdcf.data.roles import WANTED
from xdcf.ranking.parts import Signal, SignalData
from xdcf.ranking.shards import Shard, add_guests
from xdcf.ranking.stats import EventStats

# Where lists are for the days ahead, an event's weight falls by e over this share of the span.
_FADING: Final = 0.03
# Made-up ratings at the overall mean, which steady the mean of an item that has few.
_RATING_PRIOR: Final = 5


def fit(data: SignalData) -> Signal:
    """Every ranker has this signal: the core finds its most popular items by these columns."""
    stats = data.stats
    weigh = partial(_weights, data.now, stats)
    sums = data.shards.total(Shard.sums, weigh, 5, 1)  # each user once, however often they come
    wanted, recent, events = add_guests(sums[:, [0, 1, 5]])
    dated, dates, squared_dates, users_events = sums[0, 2:]
    users = data.item_users + events - users_events  # each event of a guest counts as a user
    demand = (wanted + 0.1 * events) * (users + 1) / (events + 1)
    share = demand / max(demand.max(), 1e-9)
    if stats.follows_trends:
        share = 0.15 * share + 0.85 * recent / max(recent.max(), 1e-9)
    mean_date = dates / np.maximum(dated, 1)
    variance = np.maximum(squared_dates / np.maximum(dated, 1) - mean_date**2, 0)
    columns = {
        "log_share": np.log(100 * share + 0.05),
        "root_share": np.sqrt(share),
        "share": share,
        "log_users": np.log1p(users),
        "mean_date": mean_date,
        "date_spread": np.sqrt(variance + 0.05 / (dated + 1)) * stats.has_dates,
    }
    if stats.repeats or stats.has_evidence_kinds:
        with_repeats = add_guests(data.shards.total(Shard.sums, weigh, 1))[0]
        columns["repeat_rate"] = np.log((with_repeats + 1) / (users + 1))
    if stats.has_stars:
        rated, stars = data.shards.total(_ratings)
        mean = stars.sum() / max(rated.sum(), 1)
        columns["mean_rating"] = (stars - mean * rated) / (rated + _RATING_PRIOR)
    if stats.has_domains:
        for name, counts in [("domain_users", users), ("domain_items", users > 0)]:
            by_domain = np.bincount(data.domains, counts) + 1
            columns[name] = np.log(by_domain / by_domain.sum())[data.domains]
    return Signal(columns)


def _weights(now: float, stats: EventStats, events: Histories) -> Iterator[tuple[Codes, Array]]:
    """For each event: if it is wanted, its recency, if it is dated, its date, and that squared."""
    wanted = events.having(WANTED)
    yield events.item, wanted
    if stats.has_dates and events.time is not None:
        date = ((events.time - now) / stats.span).astype(np.float32).clip(-1.5, 0)
        dated = events.time > UNDATED
        recent = np.exp(date / _FADING) * np.where(wanted, 1, 0.1)
        yield from ((events.item, x) for x in (recent, dated, dated * date, dated * date * date))


def _ratings(shard: Shard) -> Doubles:
    """Each item's number of ratings, low ones too, and their sum."""
    events = shard.histories
    stars = np.zeros(len(events)) if events.stars is None else events.stars * (shard.later == 0)
    return np.array([np.bincount(events.item, x, shard.item_count) for x in (stars > 0, stars)])
