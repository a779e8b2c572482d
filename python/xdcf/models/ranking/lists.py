"""The answer to a ``Query``: arrays of codes, and the same as a table of IDs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf.arrays import Codes, Domains, Doubles, Floats, Mask
from xdcf.data.ids import as_column
from xdcf.data.index import Index
from xdcf.models.ranking.query import Query
from xdcf.models.state.unknown import unknown_rows


@dataclass(frozen=True, eq=False)
class Lists:
    """A row for each of the query's users, best first. A short list is padded with the item -1."""

    query: Query
    index: Index
    items: Codes
    scores: Floats | Doubles
    domains: Domains
    fallback: Mask  # by user: nothing is known of them, so they got the list for strangers
    ratings: Doubles | None = None
    reviews: list[str] | None = None  # generated; one for each entry, in the table's order

    @property
    def unknown(self) -> dict[str, list[Any]]:
        """The IDs that the model lacks, by role: ``"user"`` or ``"history item"``."""
        return {
            role: column.ids(slice(None)).unique().to_pylist()
            for role, column in unknown_rows(self.query.asked).items()
        }

    def columns(self) -> dict[str, Any]:
        """The table that ``recommend`` gives, as Arrow and NumPy arrays: a row for each entry."""
        entries = row, place = (self.items >= 0).nonzero()
        users = self.query.ids
        if users is None:
            users = self.index.users.column(self.query.users)
        columns = {"user": users.ids(row), "item": self.index.items.ids(self.items[entries])}
        if self.index.has_domains:
            columns["domain"] = self.index.domain_names.take(self.domains[entries])
        columns |= {"rank": place + 1, "score": self.scores[entries].astype(np.float64)}
        if self.ratings is not None:
            columns["rating"] = self.ratings[entries]
        if self.reviews is not None:
            columns["generated_review"] = pa.array(self.reviews, pa.large_string())
        return columns

    def to_arrow(self) -> pa.Table:
        """The table that ``recommend`` gives, for Arrow. A missing rating is null."""
        return pa.table(
            {name: pa.array(values, from_pandas=True) for name, values in self.columns().items()}
        )

    def to_pandas(self) -> pd.DataFrame:
        """The table that ``recommend`` gives."""
        return as_frame(self.columns())


def as_frame(columns: dict[str, Any]) -> pd.DataFrame:
    """Arrow's own conversion would take several times as long as one user's list."""
    converted = {
        name: as_column(values) if isinstance(values, pa.Array) else values
        for name, values in columns.items()
    }
    return pd.DataFrame(converted, copy=False)
