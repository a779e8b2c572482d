"""What ``fit`` takes beside ratings: interactions, and features of users and items."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from xdcf.arrays import Codes, Floats, owners
from xdcf.data.catalogue.feature_values import feature_matrix
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.index import Index
from xdcf.data.ratings import Ratings
from xdcf.data.reading.api import read_table
from xdcf.data.reading.features import Features, read_features
from xdcf.data.table import Table
from xdcf.data.widening import Newcomers, widen
from xdcf.errors import DataError
from xdcf.models.training import Rows


def with_side_data(
    ratings: Ratings, user_features: Any, item_features: Any, interactions: Any, threads: int
) -> tuple[Ratings, Floats | None, Floats | None, Rows | None]:
    """The ratings under an index that also knows every new ID and domain, and the rest as codes."""
    users = None if user_features is None else read_features(user_features, "user")
    items = None if item_features is None else read_features(item_features, "item")
    table = None if interactions is None else read_table(interactions, rated=False)
    newcomers = []
    if users is not None:
        newcomers.append(Newcomers("user", users.ids, users.domain, "user_features"))
    if items is not None:
        newcomers.append(Newcomers("item", items.ids, items.domain, "item_features"))
    if table is not None:
        _require_overlap(ratings.index, table)
        newcomers += Newcomers.of_table(ratings.index, table, "interactions")
    if not newcomers:
        return ratings, None, None, None

    index, user, item, domain = widen(ratings.index, newcomers)
    user, item, domain = user[ratings.user], item[ratings.item], domain[ratings.domain]
    touched = None
    if table is not None:
        touched = Rows.of(index.encode(table), np.zeros(len(table), np.float32), index, threads)
    return (
        replace(ratings, index=index, user=user, item=item, domain=domain),
        _matrix(index, "user", users, user),
        _matrix(index, "item", items, item),
        touched,
    )


def _require_overlap(index: Index, interactions: Table) -> None:
    user, item = interactions.user, interactions.item
    if len(user) and not (index.users.has(user).any() or index.items.has(item).any()):
        raise DataError(
            "The interactions share no user and no item with the ratings, so nothing links them. "
            f"Their users look like {user.names[0].as_py()!r}, and the ratings' like "
            f"{index.users.names[0].as_py()!r}."
        )


def _matrix(index: Index, role: str, features: Features | None, rated: Codes) -> Floats | None:
    """A row for each code. A row without a domain describes its ID in every domain."""
    if features is None:
        return None
    entities, ids = index.users if role == "user" else index.items, features.ids
    domain = index.domain_codes(features.domain, len(ids))
    if entities.shared or (domain == NO_DOMAIN).all():
        starts, codes = entities.find_everywhere(ids.names.take(ids.codes))
        rows = owners(starts)
    else:
        codes, rows = (
            entities.find(ids, domain, role).astype(np.int64),
            np.arange(len(ids), dtype=np.int32),
        )
    row_of = np.full(len(entities), -1)
    row_of[codes] = rows
    if not (row_of >= 0)[rated].any():
        raise DataError(
            f"{role}_features describes no {role} that has a rating, so nothing can be learned "
            f"from it. Its IDs look like {ids.names[0].as_py()!r}, and the ratings' like "
            f"{entities.names[entities.name[rated[0]]].as_py()!r}. Give the rated ones a row too."
        )
    return feature_matrix(
        features.columns.take(pa.array(row_of, mask=row_of < 0)), f"{role}_features"
    )
