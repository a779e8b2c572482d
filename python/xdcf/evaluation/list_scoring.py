"""Scoring the lists of any model, by where they rank the relevant test rows."""

from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, Codes, Doubles, Mask, lookup, owners
from xdcf.data.events import Events
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.sparse import Sparse
from xdcf.evaluation.cases import Cases
from xdcf.evaluation.metrics import LIST_METRICS, list_metrics, sampled_depth, sampled_metrics
from xdcf.evaluation.models_compared import Compared
from xdcf.evaluation.scoring import Scoring
from xdcf.ranking.query import LENGTHS, Query

# Lists are asked for in blocks of about this many entries, to bound the memory.
_BLOCK_ENTRIES: Final = 1 << 21


def list_sums(
    model: Compared, data: Events, cases: Cases, domain: int, scoring: Scoring
) -> tuple[pd.DataFrame, dict[int, float]]:
    """Score a model's lists of one domain, or of all, against the wanted rows of ``data``.

    Gives the owner as ``user``, ``domain`` in the codes of ``data``, and each ``metric@k`` summed
    over ``count``: the one list, or with sampled negatives each relevant item. Also gives the
    coverage at each length, which samples do not have.
    """
    lengths, negatives, keys = scoring.lengths, scoring.negatives, ["user", "domain", "count"]
    columns = keys + [f"{name}@{k}" for k in lengths for name in LIST_METRICS]
    if not (relevant := cases.wanted).any():
        nobody = pd.DataFrame(columns=keys, dtype=int).reindex(columns=columns)
        return nobody, {} if negatives else dict.fromkeys(lengths, np.nan)
    if negatives and domain == NO_DOMAIN:  # an item competes within its own domain
        codes = np.unique(data.domain[relevant]).tolist()
        each = {code: cases._replace(wanted=relevant & (data.domain == code)) for code in codes}
        parts = [list_sums(model, data, some, code, scoring)[0] for code, some in each.items()]
        return pd.concat(parts, ignore_index=True), {}

    rows, of_users = np.flatnonzero(relevant), scoring.placement == "audience"
    users, owner = np.unique(cases.owner[rows], return_inverse=True)
    entries = owner << 32 | (data.user if of_users else data.item)[rows]
    distinct = np.unique(entries, return_index=True)[1]
    rows, owner = rows[distinct], owner[distinct]  # one for each entry, sorted by list
    known, counts = model.index.find(data.to_table().take(rows)), np.bincount(owner)
    within = () if domain == NO_DOMAIN else (model.index.domain_code(data.domains[domain]),)
    candidates = model.items_of(*within) if within else np.ones(len(model.index.items), bool)
    if of_users:  # the two swap places
        known = known._replace(user=known.item, item=known.user)
        candidates = np.ones(len(model.index.users), bool)
    depth = max(lengths)
    if negatives:
        depth = sampled_depth(candidates.sum(), negatives, depth) + counts.max()
        depth = int(min(depth, len(candidates), LENGTHS.high))
    query = scoring.query(known.user[counts.cumsum() - counts], depth, within)
    if cases.given.any():
        places = users.searchsorted(cases.owner[cases.given]).astype(np.int32)
        query = _under_way(model, query, data.take(cases.given), places)
    rank, best_rank = _ranks(model, query, owner, known.item)
    rank = rank[np.lexsort((rank, owner))]

    if negatives:
        others = _listable_counts(model, query, candidates)
        others -= np.bincount(owner[lookup(candidates, known.item)], minlength=len(users))
        scores, coverage = [sampled_metrics(owner, rank, k, others, negatives) for k in lengths], {}
    else:
        scores, counts = [list_metrics(owner, rank, k) for k in lengths], np.ones_like(counts)
        coverage = {k: (best_rank < k).sum() / max(candidates.sum(), 1) for k in lengths}
    table = pd.DataFrame({"user": users, "domain": domain, "count": counts})
    return pd.concat([table, *scores], axis=1).set_axis(columns, axis=1), coverage


def _under_way(model: Any, query: Query, given: Events, owner: Codes) -> Query:
    """With each list's cart, or its visit so far. ``owner`` is the list of each ``given`` row."""
    user, item, domain = model.index.find(table := given.to_table())
    if query.placement == "cart":
        shape = len(query.users), len(model.index.items)
        return query.changed(baskets=Sparse.of_pairs(owner[item >= 0], item[item >= 0], *shape))
    history, users = model.query(history=given).history, query.users.copy()
    users[owner] = history.find(table.user, domain, user)
    return query.changed(users=users, history=history)


def _ranks(model: Compared, query: Query, owner: Array, item: Codes) -> tuple[Doubles, Doubles]:
    """The rank of each item in its owner's list, and every item's best rank in any list."""
    count = len(model.index.users if query.placement == "audience" else model.index.items)
    rank, best_rank = np.full(len(item), np.inf), np.full(count, np.inf)
    first = 0
    for block in query.chunks(_BLOCK_ENTRIES):
        lists = model.lists(block).items
        row, place = (lists >= 0).nonzero()
        listed = lists[row, place]
        sought = slice(*owner.searchsorted([first, first + len(lists)]))
        # A list and an item make one key, so that one hash join finds them all.
        entries = pa.array((first + row) << 32 | listed)
        entry = pc.index_in(owner[sought] << 32 | item[sought], entries).fill_null(-1).to_numpy()
        rank[sought] = lookup(place.astype(float), entry, np.inf)
        np.minimum.at(best_rank, listed, place.astype(float))
        first += len(lists)
    return rank, best_rank


def _listable_counts(model: Compared, query: Query, candidates: Mask) -> Array:
    """How many of the candidates each user's list could hold."""
    counts = np.full(len(query.users), candidates.sum())
    if query.exclude_seen:
        seen = model.seen.rows(query.users)
        counts -= np.bincount(owners(seen.starts)[candidates[seen.columns]], minlength=len(counts))
    return counts
