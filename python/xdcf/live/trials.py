"""A trial of two models: who gets which, and whether they then buy more."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Self

import numpy as np
import pandas as pd
import sqlalchemy as sa

from xdcf.arrays import Array, Mask
from xdcf.data.clock import date_of
from xdcf.data.events import find_kind
from xdcf.data.log.event_log import salted_hash
from xdcf.data.roles import meaning_of
from xdcf.errors import DataError, SettingError
from xdcf.evaluation.uncertainty import LEVEL
from xdcf.live.database import DEPARTURES, EVENTS, EXPOSURES, PER_SECOND, TRIALS
from xdcf.live.store import Store
from xdcf.messages import counted, listed
from xdcf.report import plots

BEST_SELLERS: Final = "best-sellers"
_MEASURES: Final = ("purchases", "revenue")
_CLOCK_SLACK: Final = 60  # seconds by which a shop's clock may be behind the service's
_LOOKS: Final = 60  # that the picture shows
_FEWEST_BUYERS: Final = 10  # that the smaller arm would have, if the arms were equal
_CAPPED_SHARE: Final = 0.01  # of the buyers, so that one wholesaler cannot decide a trial
_MIXTURE_PURCHASES: Final = 100  # the interval is tightest at about ten times as many


@dataclass(frozen=True)
class Trial:
    model: str  # a path, or ``BEST_SELLERS``
    share: float

    @classmethod
    def of(cls, text: str) -> Self:
        model, _, share = text.rpartition("=")
        if not (model and re.fullmatch(r"0?\.0*[1-9][0-9]*", share)):
            forms = f"other.xdcf=0.1 or {BEST_SELLERS}=0.1"
            raise SettingError(f"A trial is a model and its share, as in {forms}, not {text!r}.")
        return cls(model, float(share))

    @property
    def name(self) -> str:
        return f"{Path(self.model).name}={self.share:g}"

    def has(self, user: str) -> bool:
        """The same on every machine, and at any share for those whom a smaller one has."""
        return salted_hash(0, f"{Path(self.model).name}/{user}") % 2**53 < self.share * 2**53


def begin(store: Store, trial: Trial | None) -> int:
    """Note which trial runs from now on, unless it does already. Gives its position."""
    name = "" if trial is None else trial.name
    with store.writing() as (connection, positions):
        latest = connection.execute(sa.select(TRIALS).order_by(TRIALS.c.position.desc())).first()
        if name == (latest.name if latest else ""):
            return int(latest.position) if latest else 0
        connection.execute(
            TRIALS.insert(), {"position": (position := next(positions)), "name": name}
        )
        return position


def record(store: Store, trial: int, exposures: Mapping[str, tuple[bool, float]]) -> None:
    """Note each user's arm and the time of their list, unless they have had one before."""
    rows = {store.hash_of(user): seen for user, seen in exposures.items()}
    with store.writing() as (connection, _):
        columns = EXPOSURES.c
        known = sa.select(columns.user).where(columns.trial == trial, columns.user.in_(rows))
        new = [(x, trial, *rows[x]) for x in rows.keys() - {*connection.scalars(known)}]
        if new:
            connection.execute(
                EXPOSURES.insert(), [dict(zip(columns.keys(), x, strict=True)) for x in new]
            )


@dataclass(frozen=True, eq=False)
class Results:
    name: str
    users: tuple[int, int]  # with the usual lists, and with the trial's
    # By ``time`` and ``measure``: the ``usual`` and the ``trial`` mean, and the relative ``gain``,
    # from ``low`` to ``high``.
    looks: pd.DataFrame
    unpriced: int  # purchases

    @classmethod
    def of(cls, store: Store, name: str | None = None, target: str | None = None) -> Self:
        """Of the latest trial, or the latest of this ``name``. ``target`` stands for purchases."""
        with store.connect() as connection:
            trials = connection.execute(sa.select(TRIALS).order_by("position")).all()
            if not (
                found := [at for at, x in enumerate(trials) if x.name and name in (None, x.name)]
            ):
                names = listed([x.name for x in trials if x.name])
                raise DataError(
                    f"The store has no such trial; it has {names}. xdcf serve --trial starts one."
                )
            (position, name), later = trials[found[-1]], trials[found[-1] + 1 :]
            start, end = (
                position / PER_SECOND,
                later[0].position / PER_SECOND if later else time.time(),
            )
            users = _frame(connection, sa.select(EXPOSURES).where(EXPOSURES.c.trial == position))
            joins = sa.select(DEPARTURES.c.user, DEPARTURES.c.account).order_by("position")
            accounts = dict(
                connection.execute(joins.where(DEPARTURES.c.account.is_not(None))).tuples().all()
            )
            sales = _sales(connection, start - _CLOCK_SLACK, end, target)
        # A visitor who logs in is one person, in the arm that they met first.
        users["user"] = [accounts.get(user, user) for user in users["user"]]
        users = users.sort_values("timestamp").drop_duplicates("user").set_index("user")
        sales["user"] = users.index.get_indexer(pd.Index([*map(store.hash_of, sales["user"])]))
        sales = sales[sales["user"] >= 0]
        sales = sales[
            sales["timestamp"] >= users["timestamp"].to_numpy()[sales["user"]] - _CLOCK_SLACK
        ]
        end = min(
            end,
            max([start + 1, *users["timestamp"].nlargest(1), *sales["timestamp"].nlargest(1)])
            if len(users)
            else end,
        )
        looks = [look_at(users, sales, moment) for moment in np.linspace(start, end, _LOOKS)]
        arms = users["is_trial"].astype(bool)
        return cls(
            str(name),
            (int((~arms).sum()), int(arms.sum())),
            pd.concat(looks),
            int(sales["revenue"].isna().sum()),
        )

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


def look_at(users: pd.DataFrame, sales: pd.DataFrame, moment: float) -> pd.DataFrame:
    """A row of ``Results.looks`` for each measure. A sale's ``user`` is a place among the users."""
    past, has_come = sales[sales["timestamp"] <= moment], users["timestamp"].to_numpy() <= moment
    is_trial, rows = users["is_trial"].to_numpy(bool)[has_come], []
    for measure in _MEASURES if sales["revenue"].notna().any() else _MEASURES[:1]:
        totals = np.bincount(past["user"], past[measure].fillna(0), len(users))[has_come]
        rows.append([moment, measure, *_difference(totals, is_trial, len(past))])
    table = pd.DataFrame(rows, columns=["time", "measure", "usual", "trial", "reach"])
    scale, reach = table["usual"].where(table["usual"] > 0), table.pop("reach")
    gain = (table["trial"] / scale - 1).where(reach.notna())
    return table.assign(gain=gain, low=(gain - reach / scale).clip(-1), high=gain + reach / scale)


def _difference(totals: Array, is_trial: Mask, purchases: int) -> tuple[float, float, float]:
    """Both arms' means, and how far their difference may be off at any of all the looks.

    That is Robbins's normal mixture, with purchases for its clock. The measures share the risk.
    """
    sizes, bought = np.bincount(is_trial, minlength=2), np.abs(totals[totals != 0])
    if not (sizes.all() and len(bought)):
        return 0, 0, np.nan
    most = np.quantile(bought, 1 - _CAPPED_SHARE, method="higher")
    arms = (totals := totals.clip(-most, most))[~is_trial], totals[is_trial]
    # A small arm that happens to lack large buyers would seem too certain by its own variance.
    variance = max(totals.var() * (1 / sizes).sum(), sum(arm.var() / len(arm) for arm in arms))
    information, risk = purchases / _MIXTURE_PURCHASES, LEVEL / len(_MEASURES)
    reach = np.sqrt(variance * (1 + 1 / information) * np.log((1 + information) / risk**2))
    is_enough = len(bought) * sizes.min() / len(totals) >= _FEWEST_BUYERS
    return arms[0].mean(), arms[1].mean(), reach if is_enough else np.nan


def _verdict(look: Any) -> str:
    if np.isnan(look.gain):
        return f"{look.measure.capitalize()}: too few users have bought to tell."
    words = "the trial sells more" if look.gain > 0 else "the trial sells less"
    words = "no clear difference so far" if look.low <= 0 <= look.high else words
    means = f"{look.trial:,.3f} for each user, against {look.usual:,.3f}"
    gain = f"{look.gain:+.1%}, and could be from {look.low:+.1%} to {look.high:+.1%}"
    return f"{look.measure.capitalize()}: {words}. It has {means}. That is {gain}."


def _sales(connection: sa.Connection, start: float, end: float, target: str | None) -> pd.DataFrame:
    """With the ``purchases`` and the ``revenue`` of each event. A return counts against both."""
    columns = EVENTS.c
    during = columns.timestamp.between(start, end) & (columns.position > int(start * PER_SECOND))
    kinds = [x for x in connection.scalars(sa.select(columns.event).where(during).distinct()) if x]
    returns = [] if target else [x for x in kinds if meaning_of(x) == "return"]
    bought = [
        x for x in kinds if (find_kind(x, [target]) if target else meaning_of(x) == "purchase")
    ]
    counts: Any = columns.event.in_(bought + returns)
    if not target:
        counts |= columns.event.is_(None) & columns.rating.is_(None)
    rows = sa.select(*columns["user", "timestamp", "event", "quantity", "price"]).where(
        during, counts
    )
    sales = _frame(connection, rows).astype(
        dict.fromkeys(["timestamp", "quantity", "price"], float)
    )
    quantity = sales["quantity"].fillna(1)
    sign = np.where(sales["event"].isin(returns) | (quantity < 0), -1, 1)
    return sales.assign(purchases=sign, revenue=sign * quantity.abs() * sales["price"])


def _frame(connection: sa.Connection, rows: Any) -> pd.DataFrame:
    result = connection.execute(rows)
    return pd.DataFrame(result.all(), columns=[*result.keys()])
