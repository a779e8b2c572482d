"""The checks on the parts that every model file has: IDs, scales and rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from xdcf.data.index import MAX_DOMAINS
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS
from xdcf.models.storage.shapes import Sizes, require, shaped, sorted_rows, within

if TYPE_CHECKING:
    from xdcf.data.ids import Entities
    from xdcf.models.state.fitted import Fitted
    from xdcf.models.training import Rows


def check_shared_parts(fitted: Fitted[Any]) -> Sizes:
    index = fitted.index
    domains = index.domain_names.to_pylist()
    require(0 < len(domains) == len(index.scales) <= MAX_DOMAINS, "each domain needs one scale")
    require(len(set(domains)) == len(domains), "a domain stands twice")
    for scale in set(index.scales):
        require(np.all(np.diff(scale.levels) > 0), "a scale's levels do not rise")
        scale.lowest_like()
    _check_entities(index.users, len(domains))
    _check_entities(index.items, len(domains))

    sizes = Sizes.of(index)
    shaped(fitted, taught=sizes.items)
    _check_rows(fitted.rows, sizes)
    within(fitted.rows, stars=(LOWEST_STARS - 0.01, HIGHEST_STARS + 0.01))
    if fitted.interactions is not None:
        _check_rows(fitted.interactions, sizes)
    return sizes


def _check_entities(entities: Entities, domain_count: int) -> None:
    names, name, count = entities.names, entities.name, len(entities)
    shaped(entities, name=count, home=count)
    within(entities, name=(0, len(names) - 1), home=(0, domain_count - 1))
    in_order = pc.all(pc.less(names[:-1], names[1:]), min_count=0).as_py()
    require(count > 0 and in_order, "the IDs are missing or out of order")
    steps = np.diff(name)
    elsewhere = (steps == 0) & (np.diff(entities.home) > 0) & (not entities.shared)
    complete = name[0] == 0 and name[-1] == len(names) - 1 and ((steps == 1) | elsewhere).all()
    require(complete, "the codes do not follow the IDs")
    if entities.integer:
        names.cast("int64")


def _check_rows(rows: Rows, sizes: Sizes) -> None:
    sorted_rows(rows.starts, sizes.users, rows.item, sizes.items)
    shaped(rows, domain=len(rows), stars=len(rows))
    within(rows, domain=(0, sizes.domains - 1))
