"""The experiment behind the transfer report: what is hidden, and what each arm trains on."""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf.arrays import Codes, Mask
from xdcf.data.ratings import Ratings
from xdcf.data.split import Split, places_by_user, shuffled_places

# Users are dealt into this many hands. In each fold three hands are thinned, and everyone else
# hides one rating in this many, so the target keeps about two thirds of its ratings.
HANDS: Final = 10
# Where each thinned hand lies from the fold's first, and the fewest and most ratings it keeps.
_THINNED: Final = [(0, 0, 0), (3, 1, 5), (6, 6, 20)]


def thinned(ratings: Ratings, target: int, tested: Mask, folds: int, seed: int) -> list[Split]:
    """Splits that hide target ratings of the ``tested`` users, so that every group has members.

    No user is thinned to the same group twice. Other domains train in full.
    """
    rng = np.random.default_rng([seed, 2])
    rows = np.flatnonzero((ratings.domain == target) & tested[ratings.user])
    user = ratings.user[rows]
    place, count = places_by_user(user, shuffled_places(ratings, rows, seed))
    distinct, member = np.unique(user, return_inverse=True)
    hand = rng.permutation(len(distinct))[member] % HANDS
    turn = rng.integers(HANDS, size=len(distinct))[member]

    splits = []
    for fold in range(folds):
        hidden = (place + turn) % HANDS == fold
        for shift, fewest, most in _THINNED:
            choices = np.minimum(most, count - 1) - fewest + 1
            kept = fewest + np.floor(rng.random(len(distinct))[member] * choices)
            thin = (hand == (fold + shift) % HANDS) & (choices > 0)
            hidden = np.where(thin, place >= kept, hidden)
        in_test = np.zeros(len(ratings), bool)
        in_test[rows[hidden]] = True
        splits.append(Split(ratings, ~in_test, in_test))
    return splits


def unlinked(ratings: Ratings, rows: Mask, seed: int) -> Ratings:
    """The same ratings, with whatever ties these rows to the rest broken.

    Shared users, or items, swap IDs among themselves. With nothing shared, only the pattern of
    the ratings can carry over, so the ratings swap places within each domain.
    """
    rng, index = np.random.default_rng([seed, 3]), ratings.index

    def swapped(codes: Codes, shared: bool) -> Codes:
        if shared:
            distinct, place = np.unique(codes[rows], return_inverse=True)
            codes = codes.copy()
            codes[rows] = rng.permutation(distinct)[place]
        return codes

    if len(index.domains) > 1 and index.shared != "none" and not rows.all():
        user = swapped(ratings.user, index.users.shared)
        return replace(ratings, user=user, item=swapped(ratings.item, index.items.shared))
    places, rating = np.flatnonzero(rows), ratings.rating.copy()
    domain = ratings.domain[places]
    in_order = np.lexsort((ratings.item[places], ratings.user[places], domain))
    at_random = np.lexsort((shuffled_places(ratings, places, seed), domain))
    rating[places[in_order]] = rating[places[at_random]]
    return replace(ratings, rating=rating)
