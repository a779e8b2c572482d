"""What the largest markets know of the products of a market that is ranked apart from them.

None of it rests on that market's events, so its own blend can tell how far to trust each part.
"""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf.arrays import UNKNOWN, Codes, Mask
from xdcf.ranking.parts import Embeddings, Signal, SignalData
from xdcf.ranking.scorer import LOG_USERS, Signals

_COLUMNS: Final = (LOG_USERS, "popularity.root_share", "trend.medium")
_LINKS: Final = ("neighbours.within", "ease.weights", "transitions.next", "together.order")


def fit(data: SignalData) -> Signal | None:
    return data.borrowed


def borrowed(lender: Signals, theirs: Codes, members: Mask) -> Signal:
    """For the ``members`` of another scorer. ``theirs`` is the lender's code for each item."""
    is_sold, known = lender.item_users[theirs] > 0, lender.columns
    columns = {x.split(".")[1]: known[x][theirs] * is_sold for x in _COLUMNS if x in known}
    columns["is_sold"] = is_sold.astype(np.float32)
    columns["log_users"] += ~is_sold * known.get("content.predicted_users", 0)

    ours, links = np.full(len(theirs), UNKNOWN, np.int32), {}
    ours[theirs[members]] = np.flatnonzero(members)
    for name in filter(lender.links.get, _LINKS):
        table = lender.links[name].table.rows(np.where(members, theirs, UNKNOWN))
        table = replace(table, columns=ours[table.columns]).take(ours[table.columns] >= 0)
        links[name.split(".")[0]] = replace(lender.links[name], table=table)

    embeddings = {}
    if als := lender.embeddings.get("als.factors"):
        # A product that they lack stands where its description would put it.
        alike = lender.embeddings.get("content.factors", als).items
        vectors = np.where(is_sold[:, None], als.items[theirs], alike) * members[:, None]
        embeddings["factors"] = Embeddings(vectors, als.solver)
    return Signal(columns, links, embeddings)
