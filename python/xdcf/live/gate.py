"""Whether a new model may replace the served one: not if it is clearly worse on later events."""

from typing import Final

import numpy as np
import pandas as pd

from xdcf.arrays import Doubles
from xdcf.data.ids import IdColumn
from xdcf.data.roles import INTEREST, WANTED
from xdcf.data.table import Table
from xdcf.errors import DataError
from xdcf.evaluation.uncertainty import mean_interval
from xdcf.messages import Option, counted
from xdcf.models import following
from xdcf.models.following import Follower

_K: Final = 10
_FEWEST_USERS: Final = 20
_ENOUGH_BUYERS: Final = 100  # with fewer, clicks count too
_MOST_EVENTS: Final = 50_000
_MOST_SHARE: Final = 0.1  # of all events
# The served model's own lists prompted some of the events, which favours it.
_TOLERANCE: Final = 0.05


def start_of_test(times: Doubles, share: float, total: int) -> float:
    """When the test begins, if it takes up to this ``share`` of the new events' ``times``."""
    times = np.sort(times[~np.isnan(times)])
    count = int(min(share * len(times), _MOST_SHARE * total, _MOST_EVENTS))
    return float(times[-count]) if count >= _FEWEST_USERS else np.inf


def check(new: Follower, served: Follower, recent: Table, test: Table, allow_worse: bool) -> str:
    """Both figures, or an error with them. The ``served`` model knows the ``recent`` rows live."""
    wanted = _wanted(served, recent, test)
    if (users := len(wanted.drop_duplicates(["user", "domain"]))) < _FEWEST_USERS:
        return "Too few users have new events to test the new model against the served one."
    live = following.view(served, IdColumn.of_cells(wanted["user"].unique()), recent)
    ours, theirs = _gains(new, wanted), _gains(live, wanted)
    found = f"On the latest {counted(len(test), 'event')}, for {counted(users, 'user')}, "
    found += (
        f"the new model's NDCG@{_K} is {ours.mean():.4f} and the served one's {theirs.mean():.4f}."
    )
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
    frame = pd.DataFrame({"user": _texts(rows, "user"), "item": _texts(rows, "item")})
    frame["domain"] = "" if index.users.shared else np.array(index.domains)[events.domain]
    is_open = is_test & ~rows.user.is_guest() & ~served.seen.holds(events.user, events.item)
    bought = frame[flags & WANTED > 0].drop_duplicates()
    bought = bought[is_open[bought.index]]
    if bought["user"].nunique() >= _ENOUGH_BUYERS:
        return bought
    return pd.concat(
        [bought, frame[is_open & (flags & (INTEREST | WANTED) == INTEREST)]]
    ).drop_duplicates()


def _gains(model: Follower, wanted: pd.DataFrame) -> Doubles:
    """Each user's NDCG. It goes by IDs, since two models have other codes."""
    discounts, gains = 1 / np.log2(np.arange(2, _K + 2)), []
    for domain, rows in wanted.groupby("domain"):
        counts = rows.groupby("user").size()
        found = pd.Series(0.0, counts.index)
        if domain in ("", *model.domains):
            query = model.query(counts.index, _K, domain=domain or None, available_only=False)
            lists = model.lists(query).to_arrow().select(["user", "item", "rank"]).to_pandas()
            hits = (
                lists.astype({"user": str, "item": str})
                .drop_duplicates(["user", "item"])
                .merge(rows)
            )
            found = found.add(
                pd.Series(discounts[hits["rank"] - 1]).groupby(hits["user"]).sum(), fill_value=0
            )
        gains.append(found / discounts.cumsum()[counts.clip(upper=_K) - 1])
    return np.concatenate(gains)


def _texts(table: Table, name: str) -> "pd.Series[str]":
    column = getattr(table, name)
    return column.names.take(column.codes).to_pandas()
