"""A trial of two models: who gets which, and who has had a list."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Self

import sqlalchemy as sa

from xdcf.data.clock import DAY
from xdcf.data.log.event_log import salted_hash
from xdcf.errors import SettingError
from xdcf.live.database import EXPOSURES, PER_SECOND, TRIALS, insert
from xdcf.live.store import Store

BEST_SELLERS: Final = "best-sellers"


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
        position, rows = next(positions), sa.select(TRIALS).order_by("position")
        *_, before, latest = [(0, ""), (0, ""), *connection.execute(rows)]
        if name == latest[1]:
            return int(latest[0])
        if name == before[1] and not latest[1] and position - latest[0] < DAY * PER_SECOND:
            # It was a mere pause.
            connection.execute(TRIALS.delete().where(TRIALS.c.position == latest[0]))
            return int(before[0])
        connection.execute(TRIALS.insert(), {"position": position, "name": name})
        return position


def record(store: Store, trial: int, rows: Mapping[int, tuple[bool, float]]) -> None:
    """By hash, note users' arms and the times of their lists, unless they have had one before."""
    with store.writing() as (connection, _):
        columns = EXPOSURES.c
        known = sa.select(columns.user).where(columns.trial == trial, columns.user.in_(rows))
        new = [(x, trial, *rows[x]) for x in rows.keys() - {*connection.scalars(known)}]
        insert(connection, EXPOSURES, [dict(zip(columns.keys(), x, strict=True)) for x in new])
