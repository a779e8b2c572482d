"""Opening a model file of format 1, which xdcf 0.1 wrote.

Its predictions are kept as they are. Its ratings and interactions become undated events, from
which today's ranking is fitted when it is first needed; the file's own ranker is not read.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from xdcf.arrays import Array, Mask
from xdcf.data.index import Index
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS
from xdcf.data.sparse import Sparse
from xdcf.models.link import Link
from xdcf.models.ranking.histories import Histories
from xdcf.models.state.evidence import Evidence
from xdcf.models.state.fitted import Taught
from xdcf.models.storage.packing import unpack
from xdcf.models.storage.shapes import Sizes, shaped, sorted_rows, within
from xdcf.models.training import Rows


def index_of_format_1(tree: dict[str, Any]) -> dict[str, Any]:
    """Its IDs were whole numbers or text, and all its domains counted as rated."""
    for side in (tree["users"], tree["items"]):
        side["id_type"] = "integer" if side.pop("integer") else "text"
    return tree


def parts_of_format_1(
    description: dict[str, Any], arrays: dict[str, Array], index: Index, learned_type: type
) -> dict[str, Any]:
    """Today's parts, but for the index and the ranking."""
    types: dict[str, Any] = {"rows": Rows, "interactions": Rows | None, "taught": Mask}
    types |= {"learned": learned_type, "link": Link | None}
    old = {name: unpack(kind, description.get(name), name, arrays) for name, kind in types.items()}
    rows, sizes = old["rows"], Sizes.of(index)
    within(rows, stars=(LOWEST_STARS - 0.01, HIGHEST_STARS + 0.01))
    histories = _histories(rows, sizes)
    if old["interactions"] is not None:
        others = replace(_histories(old["interactions"], sizes), stars=None)
        rated = Sparse(rows.starts, rows.item, sizes.items).holds(*old["interactions"].pairs()[:2])
        histories = histories.followed_by(others.take(~rated))
    taught = Taught.of(np.diff(rows.starts) > 0, old["taught"])
    return {
        "learned": old["learned"],
        "link": old["link"],
        "taught": taught,
        "evidence": Evidence(histories),
    }


def _histories(rows: Rows, sizes: Sizes) -> Histories:
    sorted_rows(rows.starts, sizes.users, rows.item, sizes.items)
    shaped(rows, domain=len(rows), stars=len(rows))
    return Histories(rows.starts, rows.item, rows.domain, stars=rows.stars)
