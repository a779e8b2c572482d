"""Test rows that a fitted model has seen, which would flatter its ratings and sink its lists."""

from typing import Any

import pandas as pd

from xdcf.arrays import Mask, owners
from xdcf.data.events import Events
from xdcf.data.index import Pairs
from xdcf.data.matching import among, pair_keys
from xdcf.errors import option
from xdcf.models.rating_model import RatingModel
from xdcf.models.recommender import Recommender


def unseen_ratings(model: RatingModel[Any], known: Pairs, rated: Mask) -> tuple[Mask, list[str]]:
    """The ``rated`` rows to score, and what to say of the rest. ``known`` are the model's codes."""
    seen = rated & among(known, model.rated.pairs(), len(model.domains))
    if not seen.any():
        return rated, []
    if (seen == rated).all():
        return rated, [
            "The model was fitted on all of these ratings, so its errors here are training "
            "errors, and flatter it. Hold test rows out with xdcf.split."
        ]
    return rated & ~seen, [
        f"The model was fitted on {seen.sum():,} of the {rated.sum():,} test ratings, so its "
        "errors are measured on the rest."
    ]


def unseen_wanted(
    model: Recommender[Any], test: Events, known: Pairs, wanted: Mask, exclude_seen: bool
) -> tuple[Mask, list[str]]:
    """The ``wanted`` rows that lists can be held to, and what to say of the rest.

    A row of a user and an item that the model has is a training row, or else a later repeat.
    """
    seen = model.seen
    has = wanted & among(known, Pairs(owners(seen.starts), seen.columns, known.domain))
    if not has.any():
        return wanted, []
    trained = _trained_on(model, test, known, has, exclude_seen or (has == wanted).all())
    kept = wanted & ~(has if exclude_seen else trained)
    again = ""
    if exclude_seen and not model.abilities.predicts:
        again = f" If buying again counts, pass {option('exclude_seen', False)}."
    if not kept.any():
        return kept, [
            "No list can be scored: the model was fitted on every item that the test users "
            f"want.{again}"
        ]
    if trained.any():
        return kept, [
            f"The model was fitted on the user and item of {trained.sum():,} of the "
            f"{wanted.sum():,} wanted test rows, so lists are scored on the rest.{again}"
        ]
    return kept, []


def _trained_on(
    model: Recommender[Any], test: Events, known: Pairs, has: Mask, if_undated: bool
) -> Mask:
    """Which of the rows in ``has`` the model saw, at that very time."""
    past = model.histories
    if past.time is None or test.timestamp is None:
        return has & if_undated
    pairs = Pairs(owners(past.starts), past.item, past.domain)
    same = among(pairs, known.take(has))
    events = pd.MultiIndex.from_arrays([pair_keys(pairs)[same], past.time[same]])
    return has & pd.MultiIndex.from_arrays([pair_keys(known), test.timestamp]).isin(events)
