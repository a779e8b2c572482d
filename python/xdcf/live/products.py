"""The products that were put in a store, as changes to a model's catalogue."""

from collections import defaultdict
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from xdcf.arrays import lookup
from xdcf.data.ids import IdColumn
from xdcf.data.index import Index
from xdcf.data.reading.formats.tables import keys_of, to_arrow
from xdcf.data.reading.side_tables import FeatureTable
from xdcf.errors import DataError
from xdcf.live.store import Products
from xdcf.models.recommender import Recommender


def with_products(
    model: Recommender[Any], products: Products
) -> tuple[Recommender[Any], list[str]]:
    """With their values for the items that it knows, and why any were refused."""
    keys, faults = [*compress(products, _codes(model.index, products) >= 0)], []
    for has_domain in (False, True):  # a market's own values come last
        some, names = [key for key in keys if bool(key[1]) == has_domain], defaultdict(list)
        # A cell that was never sent must keep its value, so a table takes only full columns.
        for name in keys_of(products[key] for key in some):
            names[tuple(key for key in some if name in products[key])].append(name)
        for rows, columns in names.items():
            try:
                model = model.with_catalogue(as_table({x: products[x] for x in rows}, columns))
            except DataError as error:
                faults.append(str(error))
    return model, faults


def undescribed(model: Recommender[Any], products: Products) -> FeatureTable | None:
    """Those that its catalogue has yet to describe, in the columns that it has."""
    if (catalogue := model.event_log.features[1]) is None:
        return None
    is_described = lookup(catalogue.described, codes := _codes(model.index, products))
    if not any(column.is_used for column in catalogue.columns):
        is_described = codes >= 0
    domains = {"", *model.domains}
    new = {key: products[key] for key in compress(products, ~is_described) if key[1] in domains}
    given = keys_of(new.values())
    names = [column.name for column in catalogue.columns if column.name in given]
    return as_table(new, names) if names else None


def as_table(products: Products, names: Any = None) -> FeatureTable:
    """A row for each. Unless all name their domain, an item's rows become one."""
    if not (has_domains := all(domain for _, domain in products)):
        merged = defaultdict[tuple[str, str], dict[str, Any]](dict)
        for (item, _), cells in products.items():
            merged[item, ""] |= cells
        products = merged
    items, domains = (IdColumn.of_cells(cells) for cells in zip(*products, strict=True))
    rows = products.values()
    columns = {name: to_arrow([row.get(name) for row in rows]) for name in names or keys_of(rows)}
    return FeatureTable(items, domains if has_domains else None, pa.table(columns))


def _codes(index: Index, products: Products) -> Any:
    """The code of each, or -1 if the model lacks the item or the domain."""
    items, domains = (IdColumn.of_cells(key[at] for key in products) for at in (0, 1))
    domain = domains.places_in(["", *index.domains], np.int16) - 1
    domain = domain if index.has_domains else np.full_like(domain, -1)
    rows, found = index.items.find_everywhere(items, domain)
    codes = np.full(len(items), -1)
    codes[rows] = found
    return np.where(domain < len(index.domains), codes, -1)
