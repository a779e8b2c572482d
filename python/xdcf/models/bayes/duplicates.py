"""Duplicated ratings: finding them so that each counts once, and predicting those not yet seen.

A shop shows one review under every colour of a product, and an export may hold an account twice.
Taken as independent, such ratings make the model learn their noise. A variant is a user or an item
that duplicates another as a whole. A mark is a rating in thirds of a star, or whole stars.
"""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Final, NamedTuple, Self

import numpy as np
import pandas as pd

from xdcf import _core, arrays
from xdcf.arrays import Array, Codes, Doubles, Floats, Mask, Offsets, counts_of, lookup, owners
from xdcf.data.index import Pairs
from xdcf.data.sparse import Sparse
from xdcf.models.bayes.start import level_shares
from xdcf.models.training import Groups, RatingRows, Training
from xdcf.storage.shapes import ByItem, Sizes, shaped, sorted_rows

_log = logging.getLogger(__name__)

# These were set on simulated duplicates, and checked for false ones on the benchmarks' data.
_FAITHFUL: Final = 0.95  # the probability that a duplicate's rating still equals the original's
_CLOSE: Final = 0.7  # rows that agree less often than this are not weighed at all
_CONTAINED: Final = 0.6  # a duplicate with this share of its ratings in the original is a variant
_OVERLAP_WEIGHT: Final = 0.7  # who rated what counts less, since series and fan clubs also overlap
_MISSING: Final = 0.3  # the probability that a variant's rating is not among the original's
_COMMON: Final = 0.1  # the share of variants from which all identical rows are suspect
_HARMLESS: Final = 0.01  # the share of duplicated ratings that is left alone
_ENOUGH: Final = 5  # ratings to compare two rows on, and rows to learn the usual agreement from
_ORIGINALS: Final = 0.3  # the share of rows that are taken to be originals, to learn it from
_INDEPENDENT: Final = 0.6  # the least probability that a user's two ratings of an item agree
_MOST_ROUNDS: Final = 5
_SMOOTHING: Final = 3  # ratings' worth of the overall shares of the marks
_MARKS: Final = 13

_Marks = tuple[Offsets, Codes, Array]  # a compressed-row matrix


@dataclass(frozen=True)
class Duplicates:
    """The ratings that are likely to appear again, under another variant."""

    products: ByItem[Codes]  # a number that an item's variants share; -1 if newer than the fit
    has_variants: ByItem[Mask]
    known: Sparse  # by user and product: the stars
    agreement: Annotated[float, (0, 1)]  # the probability that the rating there is the same

    def find(self, pairs: Pairs, level_counts: Codes) -> tuple[Array, Floats]:
        """Which of these pairs repeat a known rating, and that rating as a distribution."""
        asked = pairs.user.astype(np.int64) << 32 | lookup(self.products, pairs.item, -1)
        places = self._keys[:-1].searchsorted(asked)
        found = np.flatnonzero((self._keys[places] == asked) & (asked >= 0))
        stars = self.known.arrays[2][places[found]]
        return found, level_shares(stars, level_counts[pairs.domain[found]], level_counts.max())

    def take(self, users: Codes, items: Codes | None) -> Self:
        taken = replace(self, known=self.known.rows(users))
        if items is None:
            return taken
        products, has_variants = lookup(self.products, items, -1), lookup(self.has_variants, items)
        return replace(taken, products=products, has_variants=has_variants)

    def with_users(self, groups: Groups) -> tuple[Self, Groups]:
        """A copy that knows these users' ratings, and the ratings with one for each product."""
        user, products = owners(groups.starts), self.products[groups.other]
        keep = ~self.has_variants[groups.other]
        varied = np.flatnonzero(~keep)
        keys = user[varied].astype(np.int64) << 32 | products[varied]
        first = varied[np.unique(keys, return_index=True)[1]]
        keep[first] = True

        starts, columns, stars = self.known.arrays
        new_starts = user[first].searchsorted(np.arange(len(groups.starts)))
        starts, places = replace_runs(starts, groups.codes, new_starts)
        columns, stars = np.append(columns, products[first]), np.append(stars, groups.stars[first])
        known = Sparse(starts, columns[places], self.known.column_count, stars[places])
        kept = {x: getattr(groups, x)[keep] for x in ("other", "domain", "stars", "levels")}
        kept["starts"] = np.flatnonzero(keep).searchsorted(groups.starts)
        return replace(self, known=known), replace(groups, **kept)

    def check_shapes(self, sizes: Sizes) -> None:
        sorted_rows(self.known.starts, sizes.users, self.known.columns, self.known.column_count)
        shaped(self.known, values=len(self.known.columns))

    @cached_property
    def _keys(self) -> Offsets:
        return np.append(owners(self.known.starts).astype(np.int64) << 32 | self.known.columns, -1)


def replace_runs(starts: Offsets, rows: Codes, new_starts: Offsets) -> tuple[Offsets, Offsets]:
    """As ``runs``, with new entries for these rows. The places count the old ones, then the new."""
    picked = np.arange(len(starts) - 1)
    picked[rows] = len(picked) + np.arange(len(rows))
    return arrays.runs(np.append(starts, starts[-1] + new_starts[1:]), picked)


class _Variants(NamedTuple):
    """The duplicates among the users, or among the items."""

    roots: Codes  # for each, the one that it is a variant of, or itself
    duplicated: Mask  # by rating
    same: int  # of the ratings that a variant shares with its original
    compared: int


def merge_duplicates(
    train: Training, seed: int, threads: int
) -> tuple[RatingRows, Codes, Duplicates | None]:
    """Ratings that each count once, the code that each user has in them, and what was merged."""
    rng, index = np.random.default_rng(seed), train.index
    codes = [np.arange(count, dtype=np.int32) for count in (train.user_count, train.item_count)]
    per_star = 3 if len(set(index.scales)) == 1 else 1
    rows, same, compared = train.rows, 1, 2  # Laplace's rule for the probability of agreement
    if index.shared == "both":
        rows = _one_listing(rows, per_star, rng)
    for _ in range(_MOST_ROUNDS):
        side, found = _search(rows, train.item_count, per_star, threads)
        if found.duplicated.sum() < max(_HARMLESS * len(rows), 2):
            break
        rows = _merged(rows, found, side, rng, threads)
        codes[side] = found.roots[codes[side]]
        same, compared = same + found.same, compared + found.compared
    users, items = codes
    if len(rows) == len(train):
        return train.rows, users, None
    _log.info("%s ratings are duplicates, and count once", f"{len(train) - len(rows):,}")
    doubled, has_variants = (counts_of(each, len(each))[each] > 1 for each in codes)
    every = Sparse(rows.starts, rows.item, len(items), rows.stars).distinct()
    known = every.take(doubled[owners(every.starts)] | has_variants[every.columns]).rows(users)
    return rows, users, Duplicates(items, has_variants, known, same / compared)


def _marks(rows: RatingRows, per_star: int) -> Array:
    return np.rint((rows.stars - 1) * per_star).astype(np.uint8)


def _search(rows: RatingRows, items: int, per_star: int, threads: int) -> tuple[int, _Variants]:
    """The side with more duplicates (0 for users), since they make the other look alike too."""
    marks, user = _marks(rows, per_star), owners(rows.starts)
    starts, order = _core.sort_pairs(rows.item, user, items, threads)
    by_user, by_item = (rows.starts, rows.item, marks), (starts, user[order], marks[order])
    of_users, of_items = _variants(by_user, by_item, threads), _variants(by_item, by_user, threads)
    if of_items.duplicated.sum() < of_users.duplicated.sum():
        return 0, of_users
    duplicated = np.zeros(len(rows), bool)
    duplicated[order[of_items.duplicated]] = True
    return 1, of_items._replace(duplicated=duplicated)


def _variants(by_row: _Marks, by_column: _Marks, threads: int) -> _Variants:
    """Weigh each row against its likeliest original, by a Bayes factor."""
    starts, columns, marks = by_row
    originals, similarity, matches = _core.find_originals(*by_row, *by_column, threads)
    counts, shared = np.diff(starts), np.flatnonzero(matches >= 0)
    row, agrees = owners(starts)[shared], marks[shared] == marks[matches[shared]]
    compared, same = (counts_of(each, len(counts)) for each in (row, row[agrees]))
    close = (same >= _CLOSE * compared)[row]
    shared, row, agrees = shared[close], row[close], agrees[close]

    # The probability that an independent rating would agree too.
    column, mark = columns[shared], marks[shared]
    in_row = _share_of_mark(by_row, row, mark, 1)
    base_rate = np.maximum(in_row, _share_of_mark(by_column, column, mark, 1 + agrees))
    # Where tastes are strong and levels few, any row has a near twin, and agreement says little.
    rates = same[compared >= _ENOUGH] / compared[compared >= _ENOUGH]
    if len(rates) >= _ENOUGH:
        base_rate = np.maximum(base_rate, np.quantile(rates, _ORIGINALS))
    from_marks = np.bincount(row, _log_bayes_factor(agrees, base_rate), len(counts))
    # A variant also has the same partners. That says little where its neighbours have them too.
    expected_overlap = np.diff(by_column[0])[column] * counts[originals[row]] / len(marks)
    surprise = -np.log(np.clip(similarity[row] / base_rate, expected_overlap, None).clip(max=1))
    from_partners = np.bincount(row, _OVERLAP_WEIGHT * surprise, len(counts))
    from_partners = from_partners + (counts - compared) * np.log(_MISSING)
    contained = same >= _CONTAINED * counts
    # The original was picked from among all rows, which takes that much of the Bayes factor.
    log_factors = from_marks + contained * np.maximum(from_partners, 0) - np.log(len(counts))
    several = int(np.count_nonzero(counts > 1))
    is_duplicate = _are_likely(np.where(same > 0, log_factors, -np.inf), several)

    variants, duplicated = is_duplicate & contained, np.zeros(len(marks), bool)
    duplicated[shared[agrees & is_duplicate[row]]] = True
    roots = np.where(variants, originals, np.arange(len(counts), dtype=np.int32))
    if (share := variants.sum() / max(several, 1)) > _COMMON:
        _join_twins(roots, starts, columns * np.int64(_MARKS) + marks, 1 - share)
    while not np.array_equal(roots, roots[roots]):
        roots = roots[roots]
    return _Variants(roots, duplicated, int(same[variants].sum()), int(compared[variants].sum()))


def _join_twins(roots: Codes, starts: Offsets, cells: Array, distinct: float) -> None:
    """Where variants are common, join identical rows that are too short to prove themselves any.

    Rows of one rating may well be identical by accident, so ``distinct`` of them stay apart.
    Nothing tells them from each other, and any will do.
    """
    rows = np.flatnonzero(np.diff(starts))
    hashes = np.add.reduceat(pd.util.hash_array(cells), starts[rows])
    order = hashes.argsort(kind="stable")
    _, first, group, sizes = np.unique(hashes[order], True, True, True)
    rows, has_one = rows[order], np.diff(starts)[rows[order][first]] == 1
    kept_apart = np.maximum(np.rint(sizes * distinct) * has_one, 1).astype(int)[group]
    place_in_group = np.arange(len(rows)) - first[group]
    twins = rows[first[group] + place_in_group % kept_apart]
    roots[rows[twins != rows]] = twins[twins != rows]


def _share_of_mark(matrix: _Marks, rows: Array, mark: Array, own: Array | int) -> Doubles:
    """The share of this mark in each of these rows, but for the ``own`` ratings in question."""
    starts, _, marks = matrix
    overall = counts_of(marks, _MARKS)[mark] / len(marks)
    cells = counts_of(owners(starts) * np.int32(_MARKS) + marks, (len(starts) - 1) * _MARKS)
    alike, others = np.maximum(cells[rows * _MARKS + mark] - own, 0), np.diff(starts)[rows] - own
    return (alike + _SMOOTHING * overall) / (others + _SMOOTHING)


def _log_bayes_factor(agrees: Mask, base_rate: Doubles) -> Doubles:
    """For a duplicate, from ratings that would agree with this probability anyway."""
    base_rate = np.minimum(base_rate, 0.99)
    duplicate = _FAITHFUL + (1 - _FAITHFUL) * base_rate
    return np.log(np.where(agrees, duplicate / base_rate, (1 - duplicate) / (1 - base_rate)))


def _are_likely(log_factors: Array, count: int) -> Mask:
    """Which are more likely duplicates than not. Their prior share is learned, by EM."""
    factors, share = np.exp(np.minimum(log_factors[log_factors > -10], 50)), 0.01
    for _ in range(20):
        expected = (share * factors / (share * factors + 1 - share)).sum()
        share = (expected + 0.1) / (count + 10)
    return log_factors > np.log((1 - share) / share)


def _merged(
    rows: RatingRows, found: _Variants, side: int, rng: np.random.Generator, threads: int
) -> RatingRows:
    """Variants give their ratings to their originals, and partial duplicates lose the repeats."""
    pairs = [owners(rows.starts), rows.item]
    moved = found.roots[pairs[side]] != pairs[side]
    pairs[side] = found.roots[pairs[side]]
    # A repeat is kept at random, so that a duplicated domain keeps ratings to learn its scale from.
    kept = rng.permutation(np.flatnonzero(moved | ~found.duplicated))
    starts, order = _core.sort_pairs(pairs[0][kept], pairs[1][kept], len(rows.starts) - 1, threads)
    kept = kept[order]
    merged = RatingRows(starts, pairs[1][kept], rows.domain[kept], rows.stars[kept])
    return merged.take(~(_repeats(merged) & (moved[kept] | np.roll(moved[kept], 1))))


def _repeats(rows: RatingRows) -> Mask:
    """Which ratings are of the same user and item as the one before."""
    repeats = np.zeros(len(rows) + 1, bool)
    repeats[1:-1] = rows.item[1:] == rows.item[:-1]
    repeats[rows.starts] = False
    return repeats[:-1]


def _one_listing(rows: RatingRows, per_star: int, rng: np.random.Generator) -> RatingRows:
    """Keep one of the ratings that an item shows in several domains, if they are duplicates."""
    later, marks = np.flatnonzero(_repeats(rows)), _marks(rows, per_star)
    agrees, user = marks[later] == marks[later - 1], owners(rows.starts)[later]
    in_row = _share_of_mark((rows.starts, rows.item, marks), user, marks[later], 2)
    log_factors = _log_bayes_factor(agrees, np.maximum(in_row, _INDEPENDENT))
    items, item = np.unique(rows.item[later], return_inverse=True)
    is_duplicate = _are_likely(np.bincount(item, log_factors), len(items))
    duplicated = np.zeros(len(rows), bool)
    duplicated[later[agrees & is_duplicate[item]]] = True
    first, kept = np.flatnonzero(~duplicated), np.zeros(len(rows), bool)
    kept[rng.integers(first, np.append(first[1:], len(rows)))] = True
    return rows.take(kept)
