"""The probability that a product is on sale: not withdrawn, yet to come or never wanted.

The blend learns how a product sells if it sells at all, and this multiplies that.
"""

import re
from typing import Any, Final

import numpy as np

from xdcf.arrays import Domains, Doubles, Floats, Offsets, counts_of
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.catalogue.values import as_days
from xdcf.data.clock import DAY, UNDATED
from xdcf.data.log.event_log import EventLog
from xdcf.data.reading.column_names import plain
from xdcf.data.roles import DISLIKE, INTEREST, RETURN
from xdcf.ranking.scorer import Scorer
from xdcf.ranking.shards import Shard, backed_by_users, first_times
from xdcf.ranking.signals import SignalData

# Names of a catalogue's launch date, the likeliest first.
_LAUNCH_NAMES: Final = (
    *("launch", "releas", "available(from|on|since)|onsale|firstavail"),
    *("publi", "listed|added", "creat"),
)
# The time ahead that lists are for, as a share of the span.
_HORIZON: Final = 0.05
# Products are grouped by their age in horizons: yet to come, new, old, and with no launch date.
_AGES: Final = (-1, 2, np.inf)
# Each group's rate until the data says otherwise, and how many products that counts for.
_PRIOR_RATES: Final = np.array([0.01, 1, 0.01, 0.5])
_PRIOR_PRODUCTS: Final = 2
# Of an item with no sales and no description, as one that was only shown.
_LEAST_PROBABILITY: Final = 1e-6


def on_sale_of(
    scorer: Scorer, data: SignalData, domains: Domains, log: EventLog, added: Doubles | None
) -> Floats | None:
    """``domains`` has each item's, as the catalogue gave it. ``added`` is ``Ranking``'s."""
    of_users, of_guests, objections = data.shards.total(_sales_and_objections)
    sales, backed = of_users + of_guests, backed_by_users(of_users, of_guests)
    if not scorer.blend.knows_rare_items:
        # The blend would only guess at one user's item, and a robot could fill every list.
        sales[np.rint(scorer.signals.item_users) == 1] = 0
    if (sales >= objections.clip(1))[scorer.signals.members].all() and backed.min() == 1:
        return None
    unsold: Any = _LEAST_PROBABILITY
    if log.items is not None:
        rates = _start_rates(data, sales, log, added)
        # A whole domain with no events is about to open.
        rates[(np.bincount(domains, sales) == 0)[domains]] = 1
        unsold = np.where(log.items.described, rates, unsold)
    # What is mostly returned or disliked has few sales left, but is no newcomer.
    kept_share = np.minimum((sales + 1) / (objections + 1), 1)
    on_sale = np.where((sales > 0) | data.offered, 1, unsold) * kept_share**2
    return np.array([on_sale, on_sale * backed**3], np.float32)


def _start_rates(data: SignalData, sales: Offsets, log: EventLog, added: Doubles | None) -> Doubles:
    """For each item: of the unsold products of its age, the share that began to sell of late."""
    clock, now, stats, items = log.clock, log.now, data.stats, log.items
    assert items is not None
    launch = np.full(len(sales), UNDATED) if added is None else added
    if clock is not None and stats.has_dates:
        horizon = _HORIZON * stats.span
        first, listed = first_times(data.shards), _launch_dates(items)
        started = (first >= now - horizon) & (first < np.inf) & (sales > 0)
        launch = np.where(np.isnan(listed), launch, clock.read(listed))
    else:  # had the events come in any order, so many would have had their only sale just now
        horizon, started = np.inf, _HORIZON * (sales == 1)
    ages = np.where(launch > UNDATED, (now - launch) / horizon, np.inf)
    groups, earlier = np.digitize(ages, _AGES), np.digitize(ages - 1, _AGES)
    counts = items.described & data.members & ~data.offered
    starts = np.bincount(earlier, counts * started, len(_PRIOR_RATES))
    waiting = np.bincount(earlier, counts * (started + (sales == 0)), len(_PRIOR_RATES))
    return ((starts + _PRIOR_PRODUCTS * _PRIOR_RATES) / (waiting + _PRIOR_PRODUCTS))[groups]


def _launch_dates(items: Catalogue) -> Doubles:
    """In seconds since 1970, or NaN."""
    for words in _LAUNCH_NAMES:
        for column in (each for each in items.columns if re.search(words, plain(each.name))):
            if column.kind == "date":
                return DAY * as_days(items.column(column.name), column.notation)
    return np.full(len(items), np.nan)


def _sales_and_objections(shard: Shard) -> Offsets:
    """By item: users' events of interest, guests', and the users who returned or disliked it."""
    events, guests, count = shard.histories, shard.guests, shard.item_count
    against = events.item[events.having(RETURN | DISLIKE) & (shard.later == 0)]
    of_guests = guests.item[guests.having(INTEREST)] if guests else against[:0]
    return np.stack([shard.item_events, counts_of(of_guests, count), counts_of(against, count)])
