"""How a training part was cut from its data, so that other events can be cut in the same way."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from xdcf.arrays import Doubles, Mask, lookup
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.index import Index, Pairs
from xdcf.data.matching import among
from xdcf.data.table import Table

Method: TypeAlias = Literal["time", "last", "random", "new_users", "new_items"]


@dataclass(frozen=True, eq=False, repr=False)
class Cut:
    """What a split held out. It holds the IDs of the test rows, so it is never saved."""

    method: Method
    index: Index  # of the data that was split
    held: Pairs  # the test rows
    times: Doubles | None = None  # of the test rows, for "last"; the one moment, for "time"
    domain: int = NO_DOMAIN  # where the new users or items are new; by default everywhere
    earlier: "Cut | None" = None  # if the data was itself a training part

    def __repr__(self) -> str:
        return f"<Cut: {self.method}>"

    def keep(self, table: Table) -> Mask:
        """Which of these events a model may train on without learning about the test rows.

        Where time cannot tell, an event is dropped if a test row has its user and item.
        """
        pairs = self.index.find(table)
        leaks = among(pairs, self.held)
        if self.times is not None and table.timestamp is not None:
            deadlines = self.times
            if self.method != "time":  # each user stops training at their own first test row
                first_tested = np.full(len(self.index.users), np.inf)
                np.minimum.at(first_tested, self.held.user, self.times)
                deadlines = lookup(first_tested, pairs.user, np.inf)
            leaks = np.where(np.isnan(table.timestamp), leaks, table.timestamp >= deadlines)
        elif self.method in ("new_users", "new_items"):
            side = 0 if self.method == "new_users" else 1
            inside = (pairs.domain == self.domain) | (self.domain == NO_DOMAIN)
            leaks |= np.isin(pairs[side], self.held[side]) & (inside | (pairs.domain == NO_DOMAIN))
        return ~leaks if self.earlier is None else ~leaks & self.earlier.keep(table)
