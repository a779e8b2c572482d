"""Ratings ready for a model: IDs as codes, one rating a pair, and a scale for each domain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf.arrays import Array, Codes, Domains, Doubles
from xdcf.data.description import Description, describe
from xdcf.data.ids import Entities, IdColumn
from xdcf.data.index import UNNAMED, Index, Pairs, Sharing
from xdcf.data.scale import Scale
from xdcf.data.table import Table
from xdcf.errors import DataError
from xdcf.thread_map import thread_map


@dataclass(frozen=True, eq=False, repr=False)
class Ratings:
    """Rows of ratings, in the order they were read. ``read`` and ``combine`` make them."""

    index: Index
    user: Codes
    item: Codes
    domain: Domains
    rating: Doubles
    timestamp: Doubles | None = None
    review: pa.LargeStringArray | None = None
    repeated: int = 0  # rows that gave way to another rating of their pair
    notes: tuple[str, ...] = ()  # what reading assumed or left out
    has_scale: bool = True  # False if there is one level in all, and no scale was declared

    @classmethod
    def from_table(cls, table: Table, scales: Mapping[str, Scale], shared: Sharing) -> Self:
        """Encode a table as it stands. ``scales`` names every domain, even one with no rows."""
        assert table.rating is not None
        domains = tuple(sorted(scales))
        domain = np.zeros(len(table), np.int16)
        if table.domain is not None:
            code_of = {name: code for code, name in enumerate(domains)}
            names = table.domain.names.to_pylist()
            domain = np.array([code_of.get(name, 0) for name in names], "i2")[table.domain.codes]
        encoders = [
            partial(Entities.encode, ids, domain, len(domains), shared in (role, "both"))
            for role, ids in [("users", table.user), ("items", table.item)]
        ]
        # Several domains take much scratch memory, which is better not needed twice at once.
        (users, user), (items, item) = thread_map(encoders, len(table) if len(domains) == 1 else 0)
        index = Index(users, items, domains, tuple(scales[name] for name in domains))
        return cls(index, user, item, domain, table.rating, table.timestamp, table.review)

    def __len__(self) -> int:
        return len(self.rating)

    def __repr__(self) -> str:
        index = self.index
        sizes = f"{len(self):,} ratings, {len(index.users):,} users, {len(index.items):,} items"
        if len(index.domains) == 1:
            return f"<Ratings: {sizes}, scale {index.scales[0]}>"
        return f"<Ratings: {sizes}, {len(index.domains)} domains, shared={index.shared!r}>"

    @property
    def domains(self) -> tuple[str, ...]:
        return self.index.domains

    @property
    def scales(self) -> dict[str, Scale]:
        return dict(zip(self.index.domains, self.index.scales, strict=True))

    @property
    def pairs(self) -> Pairs:
        return Pairs(self.user, self.item, self.domain)

    def describe(self) -> Description:
        """Sizes, scales, levels and overlap by domain, and what reading assumed or left out."""
        return describe(
            self.index, self.pairs, self.rating, self.timestamp, self.review, self.notes
        )

    def require_scale(self) -> None:
        """Refuse ratings that a model cannot learn from."""
        if not self.has_scale:
            raise DataError(
                f"Every rating is {self.rating[0]:g}: there is only one level. xdcf models "
                "ratings, not clicks or purchases. If these are ratings, give their scale=."
            )

    def take(self, rows: Array) -> Self:
        """These rows, by mask or position. Domains and scales stay; IDs that lose all rows go."""
        taken = self.from_table(self.to_table(rows), self.scales, self.index.shared)
        return replace(taken, has_scale=self.has_scale)

    def select(self, domains: Sequence[str]) -> Self:
        """The ratings of these domains alone."""
        codes = [self.index.domain_code(name) for name in domains]
        scales = {self.domains[code]: self.index.scales[code] for code in codes}
        table = self.to_table(np.isin(self.domain, codes))
        return self.from_table(table, scales, self.index.shared)

    def to_table(self, rows: Array | None = None) -> Table:
        """All rows, or some, with IDs in place of codes."""
        kept = slice(None) if rows is None else np.flatnonzero(rows) if rows.dtype == bool else rows
        table = Table(
            self.index.users.column(self.user[kept]),
            self.index.items.column(self.item[kept]),
            rating=self.rating[kept],
            timestamp=None if self.timestamp is None else self.timestamp[kept],
            review=self.review if self.review is None or rows is None else self.review.take(kept),
        )
        if self.domains == (UNNAMED,):
            return table
        names = pa.array(self.domains, pa.large_string())
        return replace(table, domain=IdColumn(names, self.domain[kept].astype(np.int32)))

    def to_pandas(self) -> pd.DataFrame:
        """The rows as a DataFrame: user, item, rating, and any timestamp, domain and review."""
        columns: dict[str, Any] = {
            "user": self.index.users.ids(self.user),
            "item": self.index.items.ids(self.item),
            "rating": self.rating,
        }
        if self.timestamp is not None:
            whole = (self.timestamp == np.floor(self.timestamp)).all()
            columns["timestamp"] = self.timestamp.astype(np.int64) if whole else self.timestamp
        if self.index.has_domains:
            columns["domain"] = pa.array(self.domains).take(self.domain)
        if self.review is not None:
            columns["review"] = self.review
        return pa.table(columns).to_pandas().copy()
