"""Ways to hold ratings or events out for testing: ``train, test = xdcf.split.random(ratings)``.

A split is the same for any order of the rows, except that events of one time keep their order.
A random split keeps all the events of one user and item together, and one by time a named order.
Of guests' rows, only whole orders are ever tested.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Final, TypeAlias

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Doubles, Mask, Offsets, lookup, places_within, starts_of
from xdcf.constraints import Constraint
from xdcf.data.clock import LEAST_DATE, UNDATED
from xdcf.data.events import Cut, Events, Method, Ratings
from xdcf.data.histories import VISIT_GAP, Histories, visit_numbers
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.log.event_log import clock_of
from xdcf.data.matching import pair_keys
from xdcf.data.reading.api import read_ratings_or_events
from xdcf.data.roles import WANTED, Roles, kinds_named, target_option
from xdcf.errors import DataError, SettingError
from xdcf.messages import ColumnOption

__all__ = ["Split", "at_time", "given", "kfold", "last", "last_event", "last_order"]
__all__ += ["new_items", "new_users", "random"]

Domain: TypeAlias = str | None  # one by its name, or all
Target: TypeAlias = str | Sequence[str] | None
_SEEDS: Final = Constraint(int, high=2**63 - 1)
NO_GAP: Final = -1.0  # a longest pause within a visit that makes each event one


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Two masks over the rows of ``ratings``, which may be events. It unpacks as ``train, test``.

    Both parts keep the domains and scales of the whole, and know only their own IDs. The training
    part carries ``cut``, which tells a model how it was cut.
    """

    ratings: Events
    in_train: Mask
    in_test: Mask
    cut: Cut | None = None

    @property
    def train(self) -> Events:
        return replace(self.ratings.take(self.in_train), cut=self.cut)

    @property
    def test(self) -> Events:
        return replace(self.ratings.take(self.in_test), cut=None)

    def __iter__(self) -> Iterator[Events]:
        return iter((self.train, self.test))

    def __repr__(self) -> str:
        sizes = f"{self.in_train.sum():,} training and {self.in_test.sum():,} test"
        return f"<Split: {sizes} {self.ratings.unit}>"


def random(
    ratings: Any, share: float = 0.2, *, domain: Domain = None, orders: bool = False, seed: int = 0
) -> Split:
    """Test on a share of the pairs of a user and an item, drawn at random.

    Args:
        ratings: Ratings or events, or anything that ``read`` or ``read_events`` takes.
        share: The share of the pairs to test on.
        domain: Draw the test rows from this domain alone.
        orders: Draw whole orders in place of pairs, as is always done where there are no users.
        seed: Fixes the draw.
    """
    data, rows, order = _shuffled(ratings, domain, orders, seed)
    return holding(data, rows[order < _portion(share, order.max() + 1, data.unit)])


def kfold(
    ratings: Any, folds: int = 5, *, domain: Domain = None, orders: bool = False, seed: int = 0
) -> list[Split]:
    """Splits that between them test on every row once.

    Args:
        ratings, domain, orders, seed: As in ``random``.
        folds: The number of splits.
    """
    Constraint(int, 2, 1000).check("folds", folds)
    data, rows, order = _shuffled(ratings, domain, orders, seed)
    if order.max() + 1 < folds:
        raise DataError(f"Too few {data.unit} for {folds} folds: there are {order.max() + 1}.")
    return [holding(data, rows[order % folds == fold]) for fold in range(folds)]


def last(
    ratings: Any, share: float = 0.2, *, domain: Domain = None, target: Target = None, seed: int = 0
) -> Split:
    """Test on the last share of each user's rows, by time.

    Args:
        ratings, domain: As in ``random``.
        share: It is rounded to the nearest row, and a user's first row is never tested.
        target: Draw them from this kind of event alone. A user's events of other kinds or domains
            are in neither part once their test has begun.
        seed: Orders ratings of one time. Events of one time keep the order of their rows.
    """
    _require_share(share)
    data, rows = _eligible(ratings, domain, target or ())
    times, are_ratings = _times(data, rows), isinstance(data, Ratings)
    ties = shuffled_places(data, rows, seed) if are_ratings else rows
    place, count = _places_by_user(data.user[rows], ties, times[rows])
    held = place >= np.maximum(count - np.floor(share * count + 0.5), 1)
    if not held.any():
        problem = f"Too few {data.unit}: no user has more than {count.max()}"
        advice = "Raise share=, or use last_event or at_time."
        raise DataError(f"{problem}, so the last {share:.0%} of each user's is none. {advice}")
    if are_ratings:
        return holding(data, rows[held], "last", times=times[rows[held]])
    return _ending(data, rows, NO_GAP, rows[held])


def last_event(ratings: Any, *, domain: Domain = None, target: Target = None) -> Split:
    """Test on each user's last row, if they have an earlier one: the papers' leave-one-out.

    Rows of one time keep their order, and a named order counts as one row. What a user did after
    their test row is in neither part.

    Args:
        ratings: As in ``random``.
        domain: Test on each user's last row in this domain.
        target: Test on each user's last event of this kind.
    """
    return _ending(*_eligible(ratings, domain, target or ()), NO_GAP)


def last_order(ratings: Any, *, domain: Domain = None, target: Target = None) -> Split:
    """Test on each user's last order, whole, if they have an earlier row.

    Without a column of orders it is their last visit, which a pause of over half an hour ends.

    Args:
        ratings, domain, target: As in ``last_event``.
    """
    data, rows = _eligible(ratings, domain, target or ())
    if len(named := rows[data.in_order[rows]]):
        return _ending(data, named, NO_GAP)
    return _ending(data, rows, VISIT_GAP if has_dates(data) else 0)


def at_time(ratings: Any, cut: Any = None, *, share: float = 0.2, domain: Domain = None) -> Split:
    """Train on what came before one moment, and test on the rest, guests' orders included.

    Args:
        ratings: As in ``random``.
        cut: The moment, as seconds since 1970 or a date (UTC).
        share: Without ``cut``, about this share of the rows is left to test on.
        domain: Test in this domain alone. The others' later rows are in neither part.
    """
    data, rows = _eligible(ratings, domain, orders=True)
    times = _times(data)
    if data.order is not None:  # an order is as late as its last line
        times = pd.Series(times).groupby(order_numbers(data, times)).transform("max").to_numpy()
    if cut is None:
        of_users = rows[data.user[rows] >= 0]
        ordered = np.sort(times[of_users if len(of_users) else rows])
        later = ordered[ordered > ordered[0]]
        if not len(later):
            raise DataError(f"These {data.unit} all have one timestamp, so time cannot split them.")
        seconds = max(ordered[-_portion(share, len(ordered), data.unit)], later[0])
    else:
        seconds = _seconds(cut)
    before = times < seconds
    if before[rows].all() or not before.any():
        ends = pd.to_datetime(np.sort(times[np.isfinite(times)])[[0, -1]], unit="s")
        period = f"{data.unit} run {ends[0]} to {ends[1]}"
        raise DataError(f"The cut {cut} leaves one part empty: {period}.")
    split = holding(data, rows[~before[rows]], "time", times=np.array([seconds]))
    return replace(split, in_train=before)


def given(
    ratings: Any, n: int = 5, *, share: float = 0.2, domain: Domain = None, seed: int = 0
) -> Split:
    """Given-N: some users keep ``n`` of their items, drawn at random, and the rest are the test.

    Args:
        ratings, seed: As in ``random``.
        n: How many items a tested user keeps.
        share: The share to test, of the users with more than ``n`` items.
        domain: Count and test the items of this domain alone.
    """
    Constraint(int, 0, 2**31).check("n", n)
    data, rows = _eligible(ratings, domain)
    user, (place, count) = data.user[rows], shuffled_histories(data, rows, seed)
    tested = _draw(user[count > n], share, seed, f"users with more than {n} {data.unit}")
    return holding(data, rows[np.isin(user, tested) & (place >= n)])


def new_users(ratings: Any, domain: Domain = None, *, share: float = 0.2, seed: int = 0) -> Split:
    """Test on all that some users did in a domain, to which they are then new.

    Args:
        ratings, seed: As in ``random``.
        domain: The users are drawn from those who appear in it and in another. Without it, they
            are wholly new.
        share: The share of those users to test.
    """
    return _cold_start(ratings, "user", domain, share, seed)


def new_items(ratings: Any, domain: Domain = None, *, share: float = 0.2, seed: int = 0) -> Split:
    """Test on all the rows of some items, which are then new.

    Args:
        ratings, seed: As in ``random``.
        domain: Draw the items, and hide their rows, in this domain alone. Where domains share
            items, they are drawn from those that appear in another too.
        share: The share of those items to test.
    """
    return _cold_start(ratings, "item", domain, share, seed)


def holding(data: Events, rows: Offsets, method: Method = "random", **details: Any) -> Split:
    """The split that tests on these rows and trains on all others. ``details`` go to its cut."""
    held = np.zeros(len(data), bool)
    held[rows] = True
    cut = Cut(method, data.index, data.pairs.take(rows), earlier=data.cut, **details)
    return Split(data, ~held, held, cut)


def shuffled_places(data: Events, rows: Offsets, seed: int) -> Offsets:
    """Each row's place in a random order that follows its IDs. Repeats of a pair share a place."""
    _SEEDS.check("seed", seed)
    distinct, place = np.unique(pair_keys(data.pairs.take(rows)), return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[place]


def shuffled_histories(data: Events, rows: Offsets, seed: int) -> tuple[Offsets, Offsets]:
    """For each row, its item's place among its user's items in a random order, and their count."""
    pair = shuffled_places(data, rows, seed)
    user = np.zeros(pair.max(initial=-1) + 1, np.int32)
    user[pair] = data.user[rows]
    place, count = _places_by_user(user)
    return place[pair], count[pair]


def in_domain(data: Events, domain: Domain) -> Mask:
    """The rows of this domain, or with None every row."""
    if domain is None:
        return np.ones(len(data), bool)
    return data.domain == data.index.domain_code(domain)


def has_dates(data: Events) -> bool:
    """Whether the times are seconds, and not counters such as the places in a session."""
    return data.timestamp is not None and bool((data.timestamp > LEAST_DATE).any())


def order_numbers(data: Events, times: Doubles, gap: float = NO_GAP, named: bool = True) -> Offsets:
    """Each row's ``named`` order or else its visit, numbered by user and then by first line."""
    rows, starts = np.lexsort((times, data.user)), starts_of(np.bincount(data.user + 1))
    events = Histories(starts, data.item[rows], data.domain[rows], times[rows].clip(UNDATED))
    numbers = np.empty(len(data), np.int64)
    numbers[rows] = visit_numbers(events, gap)
    if named and data.order is not None:
        # Shops that share no users may number their guests' orders alike.
        owner = np.where(data.index.users.shared | (data.user >= 0), data.user, ~data.domain)
        keys = np.where(data.in_order, owner.astype(np.int64) << 32 | data.order.codes, numbers)
        numbers[rows] = pd.factorize((2 * keys + data.in_order)[rows])[0]
    return numbers


def _shuffled(ratings: Any, domain: Any, orders: bool, seed: int) -> tuple[Events, Array, Array]:
    """As ``_eligible``, and the ``shuffled_places`` of the pairs or of the whole orders."""
    Constraint(bool).check("orders", orders)
    data = read_ratings_or_events(ratings)
    orders = orders or not len(data.index.users)
    _, rows = _eligible(data, domain, orders=orders)
    if not orders:
        return data, rows, shuffled_places(data, rows, seed)
    if data.order is None or not len(rows := rows[data.in_order[rows]]):
        raise DataError("There are no orders. Name their column with ", ColumnOption("order"), ".")
    return data, rows, shuffled_places(replace(data, item=data.order.hashes()), rows, seed)


def _places_by_user(user: Array, *keys: Array) -> tuple[Offsets, Offsets]:
    """Each row's place among its user's rows, sorted by the last key first; and their count."""
    user = user + 1  # guests are -1
    order, place = np.lexsort((*keys, user)), np.empty(len(user), np.int64)
    place[order] = places_within(user[order])
    return place, np.bincount(user)[user]


def _ending(data: Events, rows: Offsets, gap: float, held: Offsets | None = None) -> Split:
    """Test on those of ``rows`` in the orders of the ``held`` ones, or in each user's last order.

    A user's first order is never tested, and their training rows end where their test begins.
    """
    times = _times(data)
    place = pd.Series(order_numbers(data, times, gap))
    tested = place[rows].groupby(data.user[rows]).max() if held is None else place[held]
    held = rows[place[rows].isin(tested[~tested.isin(place.groupby(data.user).min())])]
    if not len(held):
        raise DataError(f"Too few {data.unit}: no user has a row before those to test.")
    ends = np.full(len(data.index.users), len(data))
    np.minimum.at(ends, data.user[held], place[held].to_numpy())
    in_train = place.to_numpy() < lookup(ends, data.user, len(data))
    return replace(holding(data, held, "last", times=times[held]), in_train=in_train)


def _cold_start(ratings: Any, role: str, domain: Domain, share: float, seed: int) -> Split:
    data, rows = _eligible(ratings, domain)
    code = NO_DOMAIN if domain is None else data.index.domain_code(domain)
    codes, inside = data.user if role == "user" else data.item, in_domain(data, domain)
    candidates, what = codes[rows], f"{role}s"
    if domain is not None and (role == "user" or data.index.items.shared):
        candidates, what = np.intersect1d(candidates, codes[~inside]), f"shared {role}s"
        if not len(candidates):
            problem = f"There are no {what}: none in {domain!r} appears in another domain"
            advice = "Name no domain, to test on wholly new ones."
            raise DataError(f"{problem} (shared={data.index.shared!r}). {advice}")
    new = inside & np.isin(codes, _draw(candidates, share, seed, what))
    method: Method = "new_users" if role == "user" else "new_items"
    return replace(holding(data, rows[new[rows]], method, domain=code), in_train=~new)


def _eligible(
    ratings: Any, domain: Domain, target: Target = None, orders: bool = False
) -> tuple[Events, Offsets]:
    """The data, and the rows that may be tested. An empty ``target`` is any kind of interest."""
    data = read_ratings_or_events(ratings)
    eligible = (data.user >= 0) | (orders and data.in_order)  # guests count only by their orders
    if target is not None:
        names = [target] if isinstance(target, str) else target
        kinds = [kind for name in names for kind in kinds_named(name, data.kinds)]
        if names and not kinds:
            known = ", ".join(data.kinds)
            found = f"The kinds are {known}" if data.kinds else "The rows name no kinds"
            raise DataError("No event is of the kind in ", target_option(names[0]), f". {found}.")
        eligible &= Roles.with_targets(kinds).flags(data, data.kinds) & WANTED > 0
    eligible &= in_domain(data, domain)
    if not eligible.any():
        raise DataError(f"Too few {data.unit}: there are none to test on.")
    return data, np.flatnonzero(eligible)


def _draw(codes: Array, share: float, seed: int, what: str) -> Array:
    _SEEDS.check("seed", seed)
    distinct = np.random.default_rng([seed, 1]).permutation(np.unique(codes))
    return distinct[: _portion(share, len(distinct), what)]


def _portion(share: float, count: int, what: str) -> int:
    """How many of ``count`` to test on, leaving at least one on each side."""
    _require_share(share)
    if count < 2:
        raise DataError(f"Too few {what} to split: found {count}, and it takes at least 2.")
    return int(min(max(round(share * count), 1), count - 1))


def _times(data: Events, needed: Offsets | slice = slice(None)) -> Doubles:
    """Every row's time. A missing or wrong one is older than all others, as for the ranker."""
    if data.timestamp is None:
        problem = f"These {data.unit} have no timestamps, so time cannot split them."
        advice = " Name the column with ", ColumnOption("timestamp"), " when reading"
        raise DataError(problem, *advice, ", or split at random.")
    missing, clock = np.isnan(data.timestamp[needed]), clock_of(data)
    if clock is None or missing.all() or (missing.any() and isinstance(data, Ratings)):
        problem = f"{missing.sum():,} {data.unit} have no timestamp."
        raise DataError(problem, " Drop them, or split at random.")
    times = clock.in_real_time().read(data.timestamp)
    return np.where(times > UNDATED, times, -np.inf)


def _seconds(cut: Any) -> float:
    try:
        if isinstance(cut, Real):
            return float(cut)
        return pd.to_datetime(cut, format="ISO8601", utc=True).timestamp()
    except (TypeError, ValueError, AttributeError):
        wanted = "seconds since 1970 or a date such as '2024-01-31'"
        raise SettingError(f"cut must be {wanted}, not {cut!r}.") from None


def _require_share(share: Any) -> None:
    if not (isinstance(share, Real) and 0 < float(share) < 1):
        raise SettingError(f"share must be a number between 0 and 1, not {share!r}.")
