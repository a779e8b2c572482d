"""Ways to hold ratings out for testing: ``train, test = xdcf.split.random(ratings)``.

Each takes anything that ``read`` takes, and gives the same split for any order of the rows.
``domain=`` draws the test rows from that domain alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Doubles, Mask, Offsets, starts_of
from xdcf.data.ratings import Ratings
from xdcf.data.reading.api import read
from xdcf.errors import DataError, SettingError

__all__ = ["Split", "at_time", "given", "kfold", "last", "new_items", "new_users", "random"]


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Two masks over the rows of ``ratings``. It unpacks as ``train, test``.

    Both parts keep the domains and scales of the whole, and know only their own IDs.
    """

    ratings: Ratings
    in_train: Mask
    in_test: Mask

    @property
    def train(self) -> Ratings:
        return self.ratings.take(self.in_train)

    @property
    def test(self) -> Ratings:
        return self.ratings.take(self.in_test)

    def __iter__(self) -> Iterator[Ratings]:
        return iter((self.train, self.test))

    def __repr__(self) -> str:
        return f"<Split: {self.in_train.sum():,} training and {self.in_test.sum():,} test ratings>"


def random(ratings: Any, share: float = 0.2, *, domain: str | None = None, seed: int = 0) -> Split:
    """Test on a share of the ratings, drawn at random."""
    ratings, rows = _eligible(ratings, domain)
    order = shuffled_places(ratings, rows, seed)
    return _holding(ratings, rows[order < _portion(share, order.max() + 1, "ratings")])


def kfold(ratings: Any, folds: int = 5, *, domain: str | None = None, seed: int = 0) -> list[Split]:
    """Splits that between them test on every rating once."""
    _require_whole("folds", folds, 2, 1000)
    ratings, rows = _eligible(ratings, domain)
    order = shuffled_places(ratings, rows, seed)
    if order.max() + 1 < folds:
        raise DataError(f"Too few ratings for {folds} folds: there are {order.max() + 1}.")
    return [_holding(ratings, rows[order % folds == fold]) for fold in range(folds)]


def last(ratings: Any, share: float = 0.2, *, domain: str | None = None, seed: int = 0) -> Split:
    """Test on the last share of each user's ratings, by time. ``seed`` orders equal times.

    The share is rounded to the nearest rating, and a user's first rating always trains.
    """
    _require_share(share)
    ratings, rows = _eligible(ratings, domain)
    times, user = _times(ratings, rows), ratings.user[rows]
    place, count = places_by_user(user, shuffled_places(ratings, rows, seed), times)
    held = place >= np.maximum(count - np.floor(share * count + 0.5), 1)
    if not held.any():
        raise DataError(
            f"Too few ratings: no user has more than {count.max()}, so the last {share:.0%} of "
            "each user's is none. Raise share=, or split with at_time."
        )
    return _holding(ratings, rows[held])


def at_time(
    ratings: Any, cut: Any = None, *, share: float = 0.2, domain: str | None = None
) -> Split:
    """Train on what came before one moment, and test on the rest.

    ``cut`` is seconds since 1970 or a date (UTC); by default it leaves about ``share`` to test.
    With ``domain=``, the other domains' later ratings are in neither part.
    """
    ratings, rows = _eligible(ratings, domain)
    times = _times(ratings, np.arange(len(ratings)))
    if cut is None:
        ordered = np.sort(times[rows])
        later = ordered[ordered > ordered[0]]
        if not len(later):
            raise DataError("These ratings all have one timestamp, so time cannot split them.")
        seconds = max(ordered[-_portion(share, len(rows), "ratings")], later[0])
    else:
        seconds = _seconds(cut)
    before, in_test = times < seconds, np.zeros(len(ratings), bool)
    in_test[rows] = ~before[rows]
    if not (before.any() and in_test.any()):
        first, final = pd.to_datetime([times[rows].min(), times[rows].max()], unit="s")
        raise DataError(f"The cut {cut} leaves one part empty: ratings run {first} to {final}.")
    return Split(ratings, before, in_test)


def given(
    ratings: Any, n: int = 5, *, share: float = 0.2, domain: str | None = None, seed: int = 0
) -> Split:
    """Given-N: a share of the users with over ``n`` ratings keep ``n``; the rest are the test."""
    _require_whole("n", n, 0, 2**31)
    ratings, rows = _eligible(ratings, domain)
    user = ratings.user[rows]
    place, count = places_by_user(user, shuffled_places(ratings, rows, seed))
    tested = _draw(user[count > n], share, seed, f"users with more than {n} ratings")
    return _holding(ratings, rows[np.isin(user, tested) & (place >= n)])


def new_users(
    ratings: Any, domain: str | None = None, *, share: float = 0.2, seed: int = 0
) -> Split:
    """Test on all that a share of the users rated in ``domain``, to which they are then new.

    They are drawn from those who also rate elsewhere. Without ``domain`` they are wholly new.
    """
    return _newcomers(ratings, "user", domain, share, seed)


def new_items(
    ratings: Any, domain: str | None = None, *, share: float = 0.2, seed: int = 0
) -> Split:
    """Test on all the ratings in ``domain`` of a share of its items.

    Where domains share items, these are drawn from those that are also rated elsewhere.
    """
    return _newcomers(ratings, "item", domain, share, seed)


def shuffled_places(ratings: Ratings, rows: Offsets, seed: int) -> Offsets:
    """Each row's place in a random order that follows its IDs. Repeats of a pair share a place."""
    _require_whole("seed", seed, 0, 2**63 - 1)
    pair = ratings.user[rows].astype(np.int64) * len(ratings.index.items) + ratings.item[rows]
    distinct, place = np.unique(pair, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[place]


def places_by_user(user: Array, *keys: Array) -> tuple[Offsets, Offsets]:
    """Each row's place among its user's rows, sorted by the last key first; and their count."""
    order, counts = np.lexsort((*keys, user)), np.bincount(user)
    place = np.empty(len(user), np.int64)
    place[order] = np.arange(len(user)) - starts_of(counts)[user[order]]
    return place, counts[user]


def _newcomers(ratings: Any, role: str, domain: str | None, share: float, seed: int) -> Split:
    ratings, rows = _eligible(ratings, domain)
    codes = ratings.user if role == "user" else ratings.item
    candidates, what = codes[rows], f"{role}s"
    if domain is not None and (role == "user" or ratings.index.items.shared):
        candidates, what = np.intersect1d(candidates, np.delete(codes, rows)), f"shared {role}s"
        if not len(candidates):
            raise DataError(
                f"There are no shared {role}s: none in {domain!r} stands in another domain "
                f"(shared={ratings.index.shared!r}). Leave domain= out to test on wholly new ones."
            )
    return _holding(ratings, rows[np.isin(codes[rows], _draw(candidates, share, seed, what))])


def _eligible(ratings: Any, domain: str | None) -> tuple[Ratings, Offsets]:
    """The ratings, and the rows that may be tested on."""
    ratings = read(ratings)
    rows = np.arange(len(ratings))
    if domain is not None:
        rows = rows[ratings.domain == ratings.index.domain_code(domain)]
    if not len(rows):
        raise DataError("Too few ratings: there are none to test on.")
    return ratings, rows


def _holding(ratings: Ratings, rows: Offsets) -> Split:
    held = np.zeros(len(ratings), bool)
    held[rows] = True
    return Split(ratings, ~held, held)


def _draw(codes: Array, share: float, seed: int, what: str) -> Array:
    _require_whole("seed", seed, 0, 2**63 - 1)
    distinct = np.random.default_rng([seed, 1]).permutation(np.unique(codes))
    return distinct[: _portion(share, len(distinct), what)]


def _portion(share: float, count: int, what: str) -> int:
    """How many of ``count`` to test on, leaving at least one on each side."""
    _require_share(share)
    if count < 2:
        raise DataError(f"Too few {what} to split: found {count}, and it takes at least 2.")
    return int(min(max(round(share * count), 1), count - 1))


def _times(ratings: Ratings, rows: Offsets) -> Doubles:
    if ratings.timestamp is None:
        raise DataError(
            "These ratings have no timestamps, so time cannot split them. Name the column with "
            "read(..., timestamp=), or split at random."
        )
    times = ratings.timestamp[rows]
    if missing := np.isnan(times).sum():
        raise DataError(f"{missing:,} ratings have no timestamp. Drop them, or split at random.")
    return times


def _seconds(cut: Any) -> float:
    try:
        if isinstance(cut, Real):
            return float(cut)
        return pd.to_datetime(cut, format="ISO8601", utc=True).timestamp()
    except (TypeError, ValueError, AttributeError):
        raise SettingError(
            f"cut must be seconds since 1970 or a date such as '2024-01-31', not {cut!r}."
        ) from None


def _require_share(share: Any) -> None:
    if not (isinstance(share, Real) and 0 < float(share) < 1):
        raise SettingError(f"share must be a number between 0 and 1, not {share!r}.")


def _require_whole(name: str, value: Any, low: int, high: int) -> None:
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        raise SettingError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}.")
