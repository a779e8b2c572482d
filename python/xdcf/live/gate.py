"""Whether a new model may replace the served one: not if it is clearly worse on later events."""

import time
from dataclasses import dataclass
from typing import Final, Self

import numpy as np
import pandas as pd

from xdcf.arrays import Doubles, Mask
from xdcf.data.clock import DAY, LEAST_DATE
from xdcf.data.ids import IdColumn
from xdcf.data.roles import INTEREST, WANTED
from xdcf.data.table import Table
from xdcf.errors import DataError
from xdcf.evaluation.list_scoring import list_metrics
from xdcf.evaluation.uncertainty import mean_interval
from xdcf.messages import Option, counted
from xdcf.models import following
from xdcf.models.following import Follower

_K: Final = 10
_FEWEST_USERS: Final = 20
FEW_EVENTS: Final = 200  # with fewer in the store, an update is tested on its files' rows too
_ENOUGH_BUYERS: Final = 100  # with fewer, clicks count too
_ENOUGH_EVENTS: Final = 5000
_MOST_EVENTS: Final = 50_000
_MOST_SHARE: Final = 0.1  # of all events
# The served model's own lists prompted some of the events, which favours it.
_TOLERANCE: Final = 0.05


@dataclass(frozen=True)
class Test:
    """The events from ``start`` on, which neither model may know."""

    served: Follower
    start: float
    rows: Table  # with the earlier ones that the served model knows only live

    @classmethod
    def of_update(cls, served: Follower, stored: Table) -> Self:
        """On the later half of the new events, so that the update has the other half."""
        total = len(served.histories) + len(stored)
        return cls(served, _start(stored.filled("timestamp"), 0.5, total), stored)

    @classmethod
    def of_fit(cls, served: Follower, stored: Table) -> Self:
        """On the store's new events. If those are few, the served model gives up its latest."""
        log, times = served.event_log, stored.filled("timestamp")
        total, held = len(log.histories) + len(times), log.histories.time
        if held is None or log.clock is None or not log.has_dates:
            return cls(served, _start(times, 1, total), stored)
        later = times[times > log.clock.last]
        if len(later) >= min(_MOST_SHARE * total / 2, _ENOUGH_EVENTS):
            return cls(served, _start(later, 1, total), stored)
        dated = held[(held > LEAST_DATE) & (held <= log.clock.last)]
        start = _start(np.append(dated, later), 1, total)
        if start > log.clock.last or not (held < start).any():
            return cls(served, _start(later, 1, total), stored)
        served, own = following.rewound(served, start)
        return cls(served, start, Table.stack_filled([own, stored]))

    def holds(self, table: Table) -> Mask:
        times = table.filled("timestamp")
        return (times >= self.start) & (times < time.time() + DAY)


def _start(times: Doubles, share: float, total: int) -> float:
    times = np.sort(times[times < time.time() + DAY])
    count = int(min(share * len(times), _MOST_SHARE * total, _MOST_EVENTS))
    return float(times[-count]) if count >= _FEWEST_USERS else np.inf


def check(new: Follower, test: Test, allow_worse: bool) -> str:
    """Both figures, or an error with them."""
    served, is_held = test.served, test.holds(test.rows)
    recent, latest = test.rows.take(~is_held), test.rows.take(is_held)
    wanted = _wanted(served, recent, latest)
    if (users := len(wanted.drop_duplicates(["user", "domain"]))) < _FEWEST_USERS:
        return "Too few users have new events to test the new model against the served one."
    live = following.view(served, IdColumn.of_cells(wanted["user"].unique()), recent)
    ours, theirs = _gains(new, wanted), _gains(live, wanted)
    cases = f"On the latest {counted(len(latest), 'event')}, for {counted(users, 'user')}"
    figures = f"NDCG@{_K} is {ours.mean():.4f} and the served one's {theirs.mean():.4f}"
    found = f"{cases}, the new model's {figures}."
    if mean_interval(ours - (1 - _TOLERANCE) * theirs).high < 0 and not allow_worse:
        refusal = " That is clearly worse, so the served one stays. To replace it anyway, pass "
        raise DataError(found, refusal, Option("allow_worse", True), ".")
    return found


def _wanted(served: Follower, recent: Table, test: Table) -> pd.DataFrame:
    """Each user's items that are new to them, since lists hold no others."""
    index, log = served.index, served.event_log
    rows = Table.stack_filled([recent, test])
    events = following.encoded(served, rows)
    flags, is_test = log.roles.flags(events, events.kinds), np.arange(len(rows)) >= len(recent)
    frame = pd.DataFrame({"user": rows.user.values(), "item": rows.item.values()}, dtype=str)
    frame["domain"] = "" if index.users.shared else np.array(index.domains)[events.domain]
    is_open = is_test & ~rows.user.is_guest() & ~served.seen.holds(events.user, events.item)
    bought = frame[flags & WANTED > 0].drop_duplicates()
    bought = bought[is_open[bought.index]]
    if bought["user"].nunique() >= _ENOUGH_BUYERS:
        return bought
    clicked = frame[is_open & (flags & (INTEREST | WANTED) == INTEREST)]
    return pd.concat([bought, clicked]).drop_duplicates()


def _gains(model: Follower, wanted: pd.DataFrame) -> Doubles:
    """Each user's NDCG. It goes by IDs, since two models have other codes."""
    gains = []
    for domain, rows in wanted.groupby("domain"):
        owner, users = pd.factorize(rows["user"], sort=True)
        rank = np.full(len(rows), np.inf)
        if domain in ("", *model.domains):
            query = model.query(users, _K, domain=domain or None, available_only=False)
            lists = model.lists(query).to_arrow().to_pandas().astype({"user": str, "item": str})
            listed = lists[["user", "item", "rank"]].drop_duplicates(["user", "item"])
            rank = rows.merge(listed, "left")["rank"].to_numpy(float, na_value=np.inf) - 1
        order = np.lexsort((rank, owner))
        gains.append(list_metrics(owner[order], rank[order], _K)["ndcg"])
    return np.concatenate(gains)
