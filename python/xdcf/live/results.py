"""Whether a trial's users bought more, with an interval that holds however often one looks."""

from dataclasses import dataclass
from itertools import product
from typing import Any, Final, Self

import numpy as np
import pandas as pd
import sqlalchemy as sa

from xdcf.arrays import Array, Mask, lookup
from xdcf.data.clock import date_of
from xdcf.data.events import find_kind
from xdcf.data.roles import meaning_of
from xdcf.errors import DataError
from xdcf.evaluation.uncertainty import LEVEL
from xdcf.live.database import DEPARTURES, EVENTS, EXPOSURES, PER_SECOND, TRIALS
from xdcf.live.store import Store
from xdcf.messages import counted, listed
from xdcf.report import plots

_MEASURES: Final = ("purchases", "revenue")
_CLOCK_SLACK: Final = 60  # seconds by which a shop's clock may be behind the service's
_LOOKS: Final = 60  # that the picture shows
_FEWEST_BUYERS: Final = 10  # that the smaller arm would have, if the arms were equal
_CAPPED_SHARE: Final = 0.01  # of the buyers, so that one wholesaler cannot decide a trial
_MIXTURE_PURCHASES: Final = 100  # the interval is tightest at about ten times as many


@dataclass(frozen=True, eq=False)
class Results:
    name: str
    users: tuple[int, int]  # with the usual lists, and with the trial's
    # By ``time`` and ``measure``: the ``usual`` mean, and the ``gain`` from ``low`` to ``high``.
    looks: pd.DataFrame
    unpriced: int  # purchases

    @classmethod
    def of(cls, store: Store, name: str | None = None, target: str | None = None) -> Self:
        """Of the latest trial, or the latest of this ``name``. ``target`` stands for purchases."""
        with store.connect() as connection:
            name, position, until = _find(connection, name)
            users = _frame(connection, sa.select(EXPOSURES).where(EXPOSURES.c.trial == position))
            joins = sa.select(DEPARTURES.c.user, DEPARTURES.c.account).order_by("position")
            accounts = {user: account for user, account in connection.execute(joins) if account}
            during = (EVENTS.c.position > position) & (EVENTS.c.timestamp < until / PER_SECOND)
            sales = _sales(connection, during, target)
        # A visitor who logs in is one person, in the arm that they met first.
        users["user"] = [accounts.get(user, user) for user in users["user"]]
        users = users.sort_values("timestamp").drop_duplicates("user").set_index("user")
        buyer = users.index.get_indexer(pd.Index([accounts.get(x, x) for x in sales["hash"]]))
        times = np.minimum(sales["timestamp"] + _CLOCK_SLACK, sales["position"] / PER_SECOND)
        is_later = times >= lookup(users["timestamp"].to_numpy(float), buyer, np.inf)
        sales = sales.assign(user=buyer, timestamp=times)[is_later]

        start, in_trial = position / PER_SECOND, int(users["is_trial"].sum())
        end = np.concatenate([[start + 1], users["timestamp"], sales["timestamp"]]).max()
        looks = look_at(users, sales, np.linspace(start, end, _LOOKS))
        return cls(name, (len(users) - in_trial, in_trial), looks, sales["revenue"].isna().sum())

    def picture(self) -> bytes:
        return plots.trial_picture(self.looks, f"The trial {self.name}, against the usual lists")

    def __str__(self) -> str:
        dates = " to ".join(dict.fromkeys(map(date_of, self.looks["time"].iloc[[0, -1]])))
        usual, trial = (counted(count, "user") for count in self.users)
        lines = [
            f"The trial {self.name}, {dates}: {trial} got its lists, and {usual} the usual ones."
        ]
        lines += map(_verdict, self.looks.drop_duplicates("measure", keep="last").itertuples())
        if self.unpriced and "revenue" in self.looks["measure"].values:
            lines.append(f"Revenue leaves out {counted(self.unpriced, 'purchase')} with no price.")
        return "\n".join([*lines, "The ranges hold at 95%, however often you look."])


def look_at(users: pd.DataFrame, sales: pd.DataFrame, moments: Array) -> pd.DataFrame:
    """``Results.looks`` at these moments. A sale's ``user`` is a place among the users."""
    arrival, is_trial = users["timestamp"].to_numpy(), users["is_trial"].to_numpy(bool)
    buyer, times, rows = sales["user"].to_numpy(int), sales["timestamp"].to_numpy(), []
    measures = _MEASURES if sales["revenue"].notna().any() else _MEASURES[:1]
    amounts = {name: sales[name].fillna(0).to_numpy() for name in measures}
    for moment, name in product(moments, measures):
        past, has_come = times <= moment, arrival <= moment
        totals = np.bincount(buyer[past], amounts[name][past], len(users))[has_come]
        rows.append([moment, name, *_difference(totals, is_trial[has_come], past.sum())])
    table = pd.DataFrame(rows, columns=["time", "measure", "usual", "gain", "reach"])
    reach = table.pop("reach")
    return table.assign(low=table["gain"] - reach, high=table["gain"] + reach)


def _difference(totals: Array, is_trial: Mask, purchases: int) -> tuple[float, float, float]:
    """The usual mean, the trial's gain on it, and how far that may be off at any of all the looks.

    That is Robbins's normal mixture, with purchases for its clock. The measures share the risk.
    """
    sizes, bought = np.bincount(is_trial, minlength=2), np.abs(totals[totals != 0])
    if len(bought) * sizes.min() < _FEWEST_BUYERS * max(len(totals), 1):
        return np.nan, np.nan, np.nan
    most = np.quantile(bought, 1 - _CAPPED_SHARE, method="higher")
    arms = (totals := totals.clip(-most, most))[~is_trial], totals[is_trial]
    # A small arm that happens to lack large buyers would seem too certain by its own variance.
    variance = max(totals.var() * (1 / sizes).sum(), sum(arm.var() / len(arm) for arm in arms))
    information, risk = purchases / _MIXTURE_PURCHASES, LEVEL / len(_MEASURES)
    reach = np.sqrt(variance * (1 + 1 / information) * np.log((1 + information) / risk**2))
    return arms[0].mean(), arms[1].mean() - arms[0].mean(), reach


def _verdict(look: Any) -> str:
    if np.isnan(look.gain):
        return f"{look.measure.capitalize()}: too few users have bought to tell."
    words = "the trial sells more" if look.gain > 0 else "the trial sells less"
    words = "no clear difference so far" if look.low <= 0 <= look.high else words
    share = f" ({look.gain / look.usual:+.0%})" if look.usual > 0 else ""
    means = f"It has {look.usual + look.gain:,.3f} for each user, against {look.usual:,.3f}{share}."
    interval = f"The true difference is between {look.low:+,.3f} and {look.high:+,.3f}."
    return f"{look.measure.capitalize()}: {words}. {means} {interval}"


def _find(connection: sa.Connection, name: str | None) -> tuple[str, int, int]:
    """A trial's name, and the positions at which it began and ended."""
    until, trials = 2**62, connection.execute(sa.select(TRIALS).order_by("position")).all()
    for position, own in reversed(trials):
        if own and name in (None, own, own.rpartition("=")[0]):
            return own, position, until
        until = position
    names = listed([own for _, own in trials if own])
    raise DataError(f"The store has no such trial; it has {names}. xdcf serve --trial starts one.")


def _sales(connection: sa.Connection, during: Any, target: str | None) -> pd.DataFrame:
    """With the ``purchases`` and the ``revenue`` of each event. A return counts against both."""
    columns, numbers = EVENTS.c, ("position", "timestamp", "quantity", "price")
    kinds = [x for x in connection.scalars(sa.select(columns.event).where(during).distinct()) if x]
    returns = [] if target else [x for x in kinds if meaning_of(x) == "return"]
    bought = [
        x for x in kinds if (find_kind(x, [target]) if target else meaning_of(x) == "purchase")
    ]
    counts: Any = columns.event.in_(bought + returns)
    if not target:
        counts |= columns.event.is_(None) & columns.rating.is_(None)
    rows = sa.select(*columns["hash", "event", *numbers]).where(during, counts)
    sales = _frame(connection, rows).astype(dict.fromkeys(numbers, float))
    quantity = sales["quantity"].fillna(1)
    sign = np.where(sales["event"].isin(returns) | (quantity < 0), -1, 1)
    return sales.assign(purchases=sign, revenue=sign * quantity.abs() * sales["price"])


def _frame(connection: sa.Connection, rows: Any) -> pd.DataFrame:
    result = connection.execute(rows)
    return pd.DataFrame(result.all(), columns=[*result.keys()])
