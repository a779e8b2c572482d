"""Top-k lists: which items may be listed, and the best of them by rating or by relevance."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Codes, Floats, Mask, Offsets, lookup, owners
from xdcf.data.ids import NO_DOMAIN, Entities
from xdcf.data.index import Index, Pairs
from xdcf.data.reading.api import read_ids
from xdcf.errors import warn
from xdcf.models.exposure.model import Exposure, Items
from xdcf.models.ranking.query import LENGTHS
from xdcf.models.state.fitted import Fitted
from xdcf.runtime import progress

# Users are scored in blocks of about this many cells, never as one users × items matrix.
_BLOCK_CELLS: Final = 1 << 18


@dataclass(frozen=True)
class Request:
    """What one call asks of every list."""

    k: int
    domain: int
    allowed: Mask | None  # None allows every item
    candidates: int
    exclude_seen: bool

    @classmethod
    def of(
        cls,
        fitted: Fitted[Any],
        k: int,
        domain: str | None,
        allow: Any = None,
        deny: Any = None,
        exclude_seen: bool = True,
    ) -> Self:
        LENGTHS.check("k", k)
        items = fitted.index.items
        allowed = None
        for ids, keep in [(allow, True), (deny, False)]:
            if ids is not None:
                kept = np.full(len(items), not keep)
                kept[_named(items, ids, "allow" if keep else "deny")] = keep
                allowed = kept if allowed is None else allowed & kept
        candidates = len(items) if allowed is None else int(np.count_nonzero(allowed))
        request = cls(min(int(k), candidates), NO_DOMAIN, allowed, candidates, bool(exclude_seen))
        return (
            request if domain is None else request.within(fitted, fitted.index.domain_code(domain))
        )

    def within(self, fitted: Fitted[Any], domain: int) -> Self:
        allowed = fitted.items_of(domain)
        if self.allowed is not None:
            allowed = allowed & self.allowed
        candidates = int(np.count_nonzero(allowed))
        return type(self)(min(self.k, candidates), domain, allowed, candidates, self.exclude_seen)

    def pairs(self, index: Index, users: Codes, items: Codes) -> Pairs:
        domain = np.full(len(users), self.domain, np.int16)
        return Pairs(users, items, index.place(users, items, domain))


def _named(items: Entities, ids: Any, what: str) -> Offsets:
    """A filter may name items that the model lacks, but one with no others is likely a mistake."""
    names = read_ids(ids, "item").names
    codes = items.find_everywhere(names)[1]
    if len(names) > 1 and not len(codes):
        warn(
            f"The model has none of the {len(names):,} items in {what}=, such as "
            f"{names[0].as_py()!r}. Its own IDs look like {items.names[0].as_py()!r}."
        )
    return codes


def in_own_domains(
    fitted: Fitted[Any],
    request: Request,
    users: Codes,
    rank: Callable[[Request, Codes], tuple[Codes, Floats]],
) -> tuple[Codes, Floats]:
    """Rank for each user. Where the domains share nothing, a list stays in its user's domain."""
    index = fitted.index
    if index.shared != "none" or request.domain != NO_DOMAIN or len(index.domains) == 1:
        return rank(request, users)
    (items, scores), homes = _blank(users, request), lookup(index.users.home, users, NO_DOMAIN)
    for home in np.unique(homes).tolist():
        rows, own = homes == home, request if home == NO_DOMAIN else request.within(fitted, home)
        items[rows, : own.k], scores[rows, : own.k] = rank(own, users[rows])
    return items, scores


def by_rating(
    fitted: Fitted[Any], request: Request, users: Codes, threads: int
) -> tuple[Codes, Floats]:
    """A row of items for each user, padded with -1, and their scores."""
    allowed = np.ones(request.candidates, bool) if request.allowed is None else request.allowed
    candidates, column_of = np.flatnonzero(allowed).astype(np.int32), np.cumsum(allowed) - 1
    items, scores = _blank(users, request)
    for block in _blocks(len(users), len(candidates), request):
        some = users[block]
        pairs = request.pairs(
            fitted.index, some.repeat(len(candidates)), np.tile(candidates, len(some))
        )
        cells = fitted.learned.score(fitted.as_learned(pairs), threads).reshape(len(some), -1)
        if request.exclude_seen:
            seen = fitted.seen.rows(some)
            listed = allowed[seen.columns]
            cells[owners(seen.starts)[listed], column_of[seen.columns[listed]]] = -np.inf
        columns, scores[block] = _core.top_k(cells, request.k, threads)
        items[block] = np.where(columns < 0, -1, candidates[columns])
    return items, scores


def by_relevance(
    fitted: Fitted[Any],
    request: Request,
    users: Codes,
    exposure: Exposure,
    chance_of_like: Callable[[Pairs], Floats] | None,
    threads: int,
) -> tuple[Codes, Floats]:
    """As ``by_rating``, for exposure × the chance of a like. The lists are exact.

    A chance is at most 1, so an item less exposed than a list's last product cannot enter it. Only
    the most exposed items are scored, and more of them for the users where that leaves a doubt.
    """
    items, scores = _blank(users, request)
    doubtful, depth = np.arange(len(users)), 2 * request.k + 8
    while len(doubtful):
        depth, settled = min(depth, request.candidates), np.ones(len(doubtful), bool)
        for block in _blocks(len(doubtful), depth, request):
            rows = doubtful[block]
            leading, products = exposure.top(
                users[rows], fitted.seen, request.allowed, request.exclude_seen, depth, threads
            )
            bound = products[:, -1].copy()
            if chance_of_like is not None:
                pairs = request.pairs(fitted.index, users[rows].repeat(depth), leading.ravel())
                products *= chance_of_like(fitted.as_learned(pairs)).reshape(products.shape)
            products[leading < 0] = -np.inf
            columns, best = _core.top_k(products, request.k, threads)
            items[rows] = np.where(columns < 0, -1, leading[np.arange(len(rows))[:, None], columns])
            scores[rows], settled[block] = best, (leading[:, -1] < 0) | (best[:, -1] >= bound)
        doubtful = doubtful[~settled & (depth < request.candidates)]
        depth *= 4
    return items, scores


def by_similarity(
    table: Items, request: Request, items: Codes, threads: int
) -> tuple[Codes, Floats]:
    """As ``by_rating``, for the items most like each of ``items``. An unseen one gets no list."""
    found, scores = _blank(items, request)
    # One pass over the items' factors serves eight as cheaply as one.
    for block in _blocks(len(items), min(len(table.groups), _BLOCK_CELLS // 8), request):
        some = items[block]
        cells = table.similarities(some, threads)
        unseen = (some < 0) | ~cells.any(axis=1)
        cells[np.arange(len(some)), some] = cells[unseen] = -np.inf
        if request.allowed is not None:
            cells[:, ~request.allowed] = -np.inf
        found[block], scores[block] = _core.top_k(cells, request.k, threads)
    return found, scores


def _blank(users: Codes, request: Request) -> tuple[Codes, Floats]:
    shape = (len(users), request.k)
    return np.full(shape, -1, np.int32), np.zeros(shape, np.float32)


def _blocks(rows: int, cells_a_row: int, request: Request) -> Iterable[slice]:
    step = max(_BLOCK_CELLS // max(cells_a_row, 1), 1)
    blocks = [slice(start, start + step) for start in range(0, rows if request.k else 0, step)]
    return progress(blocks, "Recommending") if len(blocks) > 1 else blocks
