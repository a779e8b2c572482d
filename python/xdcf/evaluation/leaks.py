"""Test rows that a model has seen, which would flatter its ratings and sink its lists.

Each rule gives the rows that are left to score, and a warning, which is empty if all is well.
"""

from typing import Any, Final

import numpy as np

from xdcf.arrays import Mask
from xdcf.data.events import Events
from xdcf.data.histories import Histories
from xdcf.data.index import Index, Pairs
from xdcf.data.matching import among, among_at, pair_keys
from xdcf.data.roles import SEEN
from xdcf.errors import DataError
from xdcf.evaluation.scoring import Scoring, has_rating
from xdcf.messages import Message, Option
from xdcf.models.base import Model
from xdcf.models.rating_model import RatingModel
from xdcf.split import Split

BUYING_AGAIN: Final = Message(" If buying again counts, pass ", Option("exclude_seen", False), ".")
# Two unrelated sites can have a user and an item of the same IDs, but seldom the same rating too.
_SAME_DATA_SHARE: Final = 0.9
_SAME_DATA_ROWS: Final = 10


def rated_in_training(split: Split, rows: Mask) -> Mask:
    """Those of the rows whose user has a training rating of their item."""
    data = split.ratings
    rated = data.pairs.take(split.in_train & has_rating(data))
    return _among(data, rows, rated, len(data.domains))


def unseen_ratings(split: Split, rated: Mask) -> tuple[Mask, str]:
    """The ``rated`` test rows whose user and item have no training rating; or all, if all have."""
    seen = rated_in_training(split, rated)
    if not seen.any():
        return rated, ""
    if (seen == rated).all():
        return rated, (
            "The model was fitted on all of these ratings, so its errors here are training errors, "
            "and flatter it. Test it on rows that were held out."
        )
    share = f"{seen.sum():,} of the {rated.sum():,} test ratings"
    return rated & ~seen, f"The model was fitted on {share}, so it is measured on the rest."


def unseen_relevant(
    split: Split, relevant: Mask, scoring: Scoring, interactions: Pairs | None
) -> tuple[Mask, str]:
    """The ``relevant`` test rows that a list can be expected to hold.

    A row of an item that its user has already is either a training row itself or a later repeat.
    A repeat counts unless lists exclude seen items, and only a training row deserves a warning.
    """
    data, times = split.ratings, split.ratings.timestamp
    past = split.in_train & (scoring.having(data, SEEN) | has_rating(data))
    seen = data.pairs.take(past)
    has = _among(data, relevant, seen if interactions is None else seen.followed_by(interactions))
    if not has.any():
        return relevant, ""

    if times is not None and not any(np.isnan(times[rows]).all() for rows in (has, past)):
        trained = has.copy()
        trained[has] = among_at(data.pairs.take(has), times[has], seen, times[past])
    elif scoring.exclude_seen or (has == relevant).all():
        trained = has
    else:  # without times, only a rating shows that a row is no repeat
        trained = rated_in_training(split, has)
    kept = relevant & ~(has if scoring.exclude_seen else trained)
    if not kept.any():
        warning = "No list can be scored: the model was fitted on every relevant test item."
    elif trained.any():
        warning = (
            f"The model was fitted on the user and item of {trained.sum():,} of the "
            f"{relevant.sum():,} relevant test rows, so lists are scored on the rest."
        )
    else:
        return kept, ""
    may_repeat = scoring.exclude_seen and not has_rating(data)[has].all()
    return kept, Message(warning, BUYING_AGAIN if may_repeat else "")


def known_orders(guests: Histories | None, index: Index, split: Split) -> str:
    """A warning if a model with these ``guests`` was fitted on most of the guests' test orders."""
    test = split.ratings.to_table().take(split.in_test & (split.ratings.user < 0))
    if guests is None or guests.order is None or test.order is None:
        return ""
    lines = index.find(test)._replace(user=test.order.hashes())
    known = among(lines, Pairs(guests.order, guests.item, guests.domain))[lines.user > 0]
    is_most = 2 * known.sum() > len(known)  # unrelated files may number their orders alike
    return "The model was fitted on most of these guests' orders, which flatter it." * bool(is_most)


def hide_test_rows(model: Model[Any], split: Split) -> None:
    """Drop each tested pair of IDs from a model's ``source``. A fitted source must have none."""
    source, index = model.get_params().get("source"), split.ratings.index
    if isinstance(source, RatingModel):
        _require_unseen(source, split.test)
    elif isinstance(source, Events):
        tested = _by_name(split.ratings.pairs.take(split.in_test), index, index)
        shared = among(_by_name(source.pairs, source.index, index), tested)
        if shared.all():
            raise DataError("The source holds nothing but test ratings. Give it other data.")
        model.set_params(source=source.take(~shared) if shared.any() else source)


def _among(data: Events, rows: Mask, others: Pairs, domain_count: int = 1) -> Mask:
    found = np.zeros_like(rows)
    if len(others.user):
        found[rows] = among(data.pairs.take(rows), others, domain_count)
    return found


def _require_unseen(source: RatingModel[Any], test: Events) -> None:
    if test.rating is None:
        return
    seen = pair_keys(_by_name(source.rated.pairs(), source.index, test.index))
    tested = pair_keys(_by_name(test.pairs, test.index, test.index))
    _, theirs, ours = np.intersect1d(seen, tested, return_indices=True)
    stars = test.index.to_stars(test.rating[ours], test.domain[ours])
    same = np.isclose(source.rated.stars[theirs], stars).sum()
    if same >= max(_SAME_DATA_SHARE * len(ours), min(_SAME_DATA_ROWS, len(test))):
        cause = f"The source model was fitted on {same:,} of the test ratings."
        then = " instead, and the test rows will be kept out of them."
        raise DataError(cause, " Pass its ratings as ", Option("source"), then)


def _by_name(pairs: Pairs, index: Index, known: Index) -> Pairs:
    """Each row's two IDs as places among those of ``known``, whatever their domain."""
    user = known.users.find_names(index.users.names)[index.users.name[pairs.user]]
    item = known.items.find_names(index.items.names)[index.items.name[pairs.item]]
    return Pairs(user, item, pairs.domain)
