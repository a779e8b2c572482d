"""``describe``: a data set in figures, beside the features of its users and items."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.description import Description
from xdcf.data.ids import Entities
from xdcf.data.reading.api import read_ratings_or_events
from xdcf.data.reading.side_tables import read_features


def describe(source: Any, *, item_features: Any = None, user_features: Any = None) -> Description:
    """Sizes, scales, kinds and overlap, and what reading assumed or left out.

    Args:
        source: Ratings or events, or anything that holds them.
        item_features, user_features: As in ``fit``. The notes then say how each column is taken.
    """
    events = read_ratings_or_events(source)
    found, index = events.describe(), events.index
    notes = _feature_notes(item_features, "item", index.items)
    notes += _feature_notes(user_features, "user", index.users)
    return replace(found, notes=found.notes + notes)


def _feature_notes(source: Any, role: Literal["user", "item"], known: Entities) -> tuple[str, ...]:
    if source is None:
        return ()
    ids, _, columns = read_features(source, role)
    described = np.count_nonzero(np.diff(known.find_everywhere(ids.names)[0]))
    taken = "; ".join(Catalogue.of(role, columns, np.arange(len(ids))).summary())
    return (
        f"The {role} features describe {described:,} of the {len(known.names):,} {role} IDs here, "
        f"and {len(ids.names) - described:,} new ones. Their columns are taken as: {taken}.",
    )
