"""Top-k lists: who is asked about, which items may be listed, and the best of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf import _core
from xdcf.arrays import Codes, Doubles, Floats, Mask, owners, runs
from xdcf.data.ids import NO_DOMAIN, IdColumn
from xdcf.data.index import Index, Pairs
from xdcf.data.reading import read_ids
from xdcf.models.fitted import Fitted
from xdcf.models.learned import Predictor
from xdcf.runtime import progress

Order: TypeAlias = Literal["relevance", "rating"]

MAX_K: Final = 1_000_000
# Users are scored in blocks of about this many cells, never as one users × items matrix.
_BLOCK_CELLS: Final = 1 << 19


@dataclass(frozen=True)
class Request:
    users: Codes
    k: int
    domain: int
    allowed: Mask
    exclude_seen: bool

    @classmethod
    def of(
        cls,
        fitted: Fitted[Predictor],
        users: IdColumn | None,
        k: int,
        domain: str | None,
        allow: Any,
        deny: Any,
        exclude_seen: bool,
    ) -> Self:
        index = fitted.index
        code = NO_DOMAIN if domain is None else index.domain_code(domain)
        allowed = np.ones(len(index.items), bool)
        if domain is not None:
            allowed[:] = False
            allowed[fitted.rows.item[fitted.rows.domain == code]] = True
        for ids, keep in [(allow, True), (deny, False)]:
            if ids is not None:
                named = np.zeros(len(allowed), bool)
                named[index.items.find_everywhere(read_ids(ids, "item").names)[1]] = True
                allowed &= named == keep
        if users is None:
            codes = np.arange(len(index.users), dtype=np.int32)
        else:
            codes = index.users.find(users, np.full(len(users), code, np.int16), "user")
        return cls(codes, min(k, int(allowed.sum())), code, allowed, exclude_seen)


@dataclass(frozen=True)
class Lists:
    request_row: Codes
    rank: Codes
    pairs: Pairs
    score: Floats


def rank_by_rating(fitted: Fitted[Predictor], request: Request, threads: int) -> Lists:
    candidates = np.flatnonzero(request.allowed).astype(np.int32)
    column_of = np.cumsum(request.allowed) - 1
    items = np.full((len(request.users), request.k), -1, np.int32)
    scores = np.zeros(items.shape, np.float32)
    step = max(_BLOCK_CELLS // max(len(candidates), 1), 1)
    for start in progress(range(0, len(items) if request.k else 0, step), "Recommending"):
        users = request.users[start : start + step]
        pairs = _pairs(
            fitted, request, users.repeat(len(candidates)), np.tile(candidates, len(users))
        )
        block = fitted.learned.score(fitted.as_learned(pairs), threads).reshape(len(users), -1)
        if request.exclude_seen:
            starts, places = runs(fitted.rows.starts, users)
            seen = fitted.rows.item[places]
            listed = request.allowed[seen]
            block[owners(starts)[listed], column_of[seen[listed]]] = -np.inf
        columns, scores[start : start + step] = _core.top_k(block, request.k, threads)
        items[start : start + step] = np.where(columns < 0, -1, candidates[columns])
    row, place = (axis.astype(np.int32) for axis in np.nonzero(items >= 0))
    pairs = _pairs(fitted, request, request.users[row], items[row, place])
    return Lists(row, place + 1, pairs, scores[row, place])


def _pairs(fitted: Fitted[Predictor], request: Request, users: Codes, items: Codes) -> Pairs:
    domain = np.full(len(users), request.domain, np.int16)
    return Pairs(users, items, fitted.index.place(users, items, domain))


def list_frame(
    index: Index,
    users: IdColumn | None,
    request: Request,
    lists: Lists,
    predict: Callable[[Pairs], Doubles],
) -> pd.DataFrame:
    users = users or index.users.column(request.users)
    names = users.names.cast(pa.int64()) if users.integer else users.names
    ratings = predict(lists.pairs)
    columns = {
        "user": names.take(users.codes[lists.request_row]),
        "item": index.items.ids(lists.pairs.item),
    }
    if index.has_domains:
        columns["domain"] = pa.array(index.domains).take(lists.pairs.domain)
    columns |= {"rank": lists.rank.astype(np.int64), "score": ratings, "rating": ratings}
    return pa.table(columns).to_pandas()
