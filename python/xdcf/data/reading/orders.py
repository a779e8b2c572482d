"""Whether a column that is named like the order holds orders, from a sample that adds up."""

from typing import Final, TypeAlias

import numpy as np
import pandas as pd

from xdcf.data.table import Table

# For some values of the column: their rows, and the lowest and the highest hash of their users.
# Those with the lowest hashes are sampled, so that batches agree however the rows are divided.
OrderSample: TypeAlias = pd.DataFrame | None
_SAMPLED: Final = 2000


def sample_orders(table: Table, domain: str | None) -> OrderSample:
    """One domain, such as a source that is a ``domain``, may number its orders as another does."""
    assert table.order is not None
    hashes, codes = table.order.name_hashes, table.order.codes
    rows = (hashes <= np.sort(hashes)[:_SAMPLED][-1])[codes] & ~table.order.is_guest()
    user = np.where(table.user.is_guest()[rows], np.nan, table.user.hashes()[rows])
    lines = pd.DataFrame({"order": hashes[codes[rows]], "low": user, "high": user, "rows": 1})
    domains = domain or "" if table.domain is None else table.domain.take(rows).values()
    return _grouped(lines.assign(domain=domains))


def add_samples(left: OrderSample, right: OrderSample) -> OrderSample:
    if left is None or right is None:
        return right if left is None else left
    return _grouped(pd.concat([left, right]))


def misfit(sample: pd.DataFrame) -> str | None:
    """Why these values are no orders: a count of each user's orders, say, or a key of the rows."""
    if sample["rows"][sample["low"] < sample["high"]].sum() > sample["rows"].sum() / 2:
        return "its values each span several users"
    return None if (sample["rows"] > 1).any() else "its rows share no values"


def _grouped(lines: pd.DataFrame) -> pd.DataFrame:
    groups = lines.groupby(["order", "domain"], as_index=False)
    return groups.agg({"low": "min", "high": "max", "rows": "sum"}).head(_SAMPLED)
