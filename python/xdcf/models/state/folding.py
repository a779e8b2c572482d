"""New ratings without a refit: for one call (``history=``), or for good (``fold_in``)."""

from dataclasses import replace
from typing import Any

import numpy as np

from xdcf.arrays import UNKNOWN, Array, Codes, Domains, Doubles, Floats, lookup, owners, runs
from xdcf.data.ids import NO_DOMAIN, Entities, IdColumn
from xdcf.data.index import Index, Pairs
from xdcf.data.reading.api import read_table
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS
from xdcf.data.table import Table
from xdcf.data.widening import Newcomers, widen
from xdcf.errors import UnsupportedError
from xdcf.models.exposure.factors import Seen
from xdcf.models.learned import Folding
from xdcf.models.state.fitted import Fitted
from xdcf.models.training import Groups, Rows


class History:
    """Ratings that stand beside a model's own for the length of one call."""

    def __init__(self, fitted: Fitted[Any], source: Any, domain: int = NO_DOMAIN) -> None:
        """``domain`` is the one asked about. Where users are not shared, it is also theirs."""
        require_folding(fitted, "history=")
        self.fitted, self.table = fitted, read_table(source)
        index = fitted.index
        self.pairs = index.encode(self.table, NO_DOMAIN if index.users.shared else domain)
        # An unknown item's row is left out, and may be on the scale of any domain.
        ratings = np.where(self.pairs.item < 0, np.nan, _ratings(self.table))
        self.stars = _stars(index, ratings, self.pairs, "history")
        self.users, self.user = Entities.encode(
            self.table.user, self.pairs.domain, len(index.domains), index.users.shared
        )

    def view(
        self, asked: IdColumn, domain: Domains, known: Codes, threads: int
    ) -> tuple[Fitted[Any], Codes]:
        """A model of only the history's users and those asked about, and the latter's codes in it.

        It shares the items' arrays with the whole model, so its cost ignores their number.
        """
        fitted, count = self.fitted, len(self.users)
        if count == 0:
            return fitted, known
        codes = self.users.find(asked, domain, "user").copy()
        elsewhere = (codes < 0) & (known >= 0)
        others, places = np.unique(known[elsewhere], return_inverse=True)
        codes[elsewhere] = count + places
        old = np.append(np.zeros(count, np.int32), others)
        old[self.user] = self.pairs.user

        users = fitted.index.users
        homes = np.append(self.users.home, users.home[others])
        index = fitted.index.with_users(replace(users, name=np.zeros_like(old), home=homes))
        usable = self.pairs.item >= 0
        pairs = Pairs(self.user, self.pairs.item, self.pairs.domain)
        new = _rows(index, self.table, pairs, self.stars, usable, threads)
        return _fold(fitted, index, old, None, new, threads), codes


def fold_in(fitted: Fitted[Any], source: Any, threads: int) -> Fitted[Any]:
    table = read_table(source)
    fitted.index.domain_codes(table.domain, len(table))  # a new domain needs a fit
    index, user, item, _ = widen(fitted.index, Newcomers.of_table(fitted.index, table, "fold_in"))
    old_users, old_items = (
        np.full(len(side), UNKNOWN, np.int32) for side in (index.users, index.items)
    )
    old_users[user], old_items[item] = np.arange(len(user)), np.arange(len(item))
    pairs = index.encode(table)
    stars = _stars(index, _ratings(table), pairs, "fold_in")
    new = _rows(index, table, pairs, stars, np.ones(len(table), bool), threads)
    return _fold(fitted, index, old_users, old_items, new, threads)


def require_folding(fitted: Fitted[Any], feature: str) -> None:
    if not isinstance(fitted.learned, Folding):
        raise UnsupportedError(
            f"{type(fitted.recipe).__name__} has no {feature}: it cannot take new ratings without "
            "a refit. BayesCF, CFMPM and TLMPM can."
        )


def _ratings(table: Table) -> Doubles:
    assert table.rating is not None
    return table.rating


def _stars(index: Index, ratings: Doubles, pairs: Pairs, what: str) -> Floats:
    index.require_on_scale(ratings, pairs.domain, what)
    return index.to_stars(ratings, pairs.domain).clip(LOWEST_STARS, HIGHEST_STARS)


def _rows(
    index: Index, table: Table, pairs: Pairs, stars: Floats, usable: Array, threads: int
) -> Rows:
    """Of a repeated pair, the latest rating stands."""
    order = np.flatnonzero(usable)
    if table.timestamp is not None:
        order = order[np.nan_to_num(table.timestamp[order], nan=-np.inf).argsort(kind="stable")]
    return Rows.of(pairs.take(order), stars[order], index, threads)


def _fold(
    fitted: Fitted[Any], index: Index, users: Codes, items: Codes | None, new: Rows, threads: int
) -> Fitted[Any]:
    """Renumber a model by the old code of each new one, and learn from ``new``."""
    moved = None if items is None else np.flatnonzero(items >= 0).astype(np.int32)
    rows = fitted.rows.renumbered(users, moved).merged(new, index.shared == "both", threads)
    taught = fitted.taught if items is None else lookup(fitted.taught, items)
    changed = np.flatnonzero(np.diff(new.starts)).astype(np.int32)

    def groups(of_users: bool, codes: Codes, starts: Array, other: Codes, places: Array) -> Groups:
        domain, stars = rows.domain[places], rows.stars[places]
        return Groups(
            of_users, codes, starts, other[places], domain, stars, index.to_levels(stars, domain)
        )

    learned = fitted.learned.take(index, users, items)
    starts, places = runs(rows.starts, changed)
    raters = groups(True, changed, starts, rows.item, places)
    learned = learned.refit(raters, threads)
    # Items that the fit learned stay as they are, and with them every other user's predictions.
    late = changed[:0] if items is None else np.unique(new.item[~taught[new.item]])
    if len(late):
        places = np.flatnonzero(np.isin(rows.item, late))
        places = places[rows.item[places].argsort(kind="stable")]
        starts = np.append(np.searchsorted(rows.item[places], late), len(places))
        learned = learned.refit(groups(False, late, starts, owners(rows.starts), places), threads)
        learned = learned.refit(raters, threads)

    touched = None if fitted.interactions is None else fitted.interactions.renumbered(users, moved)
    folded = Fitted(fitted.recipe, index, rows, learned, taught, touched, dict(fitted.caches))
    if (exposure := folded.caches.get("exposure")) is None:
        return folded
    exposure = exposure.renumbered(index, users, items).with_users(changed, folded.seen, threads)
    if len(late):
        exposure = exposure.with_items(late, Seen.of(folded.seen, index, threads))
    folded.caches["exposure"] = exposure
    return folded
