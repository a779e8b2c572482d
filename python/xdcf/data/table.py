"""Rows as the caller gave them: columns found and typed, but nothing dropped or inferred."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from xdcf.arrays import Doubles
from xdcf.data.ids import IdColumn


@dataclass(frozen=True)
class Table:
    """The columns that xdcf uses, one entry a row."""

    user: IdColumn
    item: IdColumn
    domain: IdColumn | None = None
    rating: Doubles | None = None
    timestamp: Doubles | None = None  # seconds since 1970; NaN where missing
    review: pa.LargeStringArray | None = None  # null where missing
    labels: "pd.Index[Any] | None" = None  # the index of the caller's DataFrame

    def __len__(self) -> int:
        return len(self.user)
