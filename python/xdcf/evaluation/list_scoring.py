"""Scoring any model's lists: the test rows as a placement meets them, and where they rank."""

from typing import Any, Final, NamedTuple

import numpy as np
import pandas as pd
import scipy

from xdcf.arrays import Array, Codes, Doubles, Mask, lookup, owners, places_within
from xdcf.data.clock import UNDATED
from xdcf.data.events import Events
from xdcf.data.histories import VISIT_GAP
from xdcf.data.ids import NO_DOMAIN
from xdcf.data.matching import among
from xdcf.data.roles import SEEN, WANTED
from xdcf.data.sparse import Sparse
from xdcf.errors import DataError
from xdcf.evaluation.models_compared import Compared, OwnModel
from xdcf.evaluation.scoring import LIST_METRICS, Scoring
from xdcf.messages import Option
from xdcf.ranking.query import LENGTHS, Query
from xdcf.split import NO_GAP, Split, has_dates, in_domain, order_numbers

# For notes and errors. Any other list should hold all of its user's relevant rows.
PROTOCOLS: Final = {
    "next": "a user's first test event, or first test order where there are orders",
    "again": "a user's test purchases of items that they had bought before",
    "visit": "a random event of a user's first test visit that has several, given those before it",
    "cart": "the rest of a test order (a user's first, or any guest's), given 1 to 3 of its items",
    "audience": "an item's first-time buyers in the test",
}
_MOST_GIVEN: Final = 3
# Lists are asked for in blocks of about this many entries, to bound the memory.
_BLOCK_ENTRIES: Final = 1 << 21
# Ranks that are less likely than this to reach a sample's top k are not looked for.
_NEGLIGIBLE: Final = 1e-9


class Cases(NamedTuple):
    """By row of the split, what a model is given and should list. Each owner gets one list."""

    owner: Array  # the user; the item of an audience; or a negative number for a guest's order
    wanted: Mask
    given: Mask  # the cart, or the visit so far


def cases_of(split: Split, scoring: Scoring, kept: Mask) -> Cases:
    """``kept`` marks the relevant test rows that a list can be expected to hold."""
    data, placement = split.ratings, scoring.placement
    cases = Cases(data.item if placement == "audience" else data.user, kept, np.zeros_like(kept))
    if placement == "again":
        bought = data.pairs.take(split.in_train & scoring.having(data, WANTED))
        cases = cases._replace(wanted=kept & among(data.pairs, bought))
    elif draw := {"next": _next, "visit": _visits, "cart": _carts}.get(placement or ""):
        rows = draw(_test_rows(split, scoring, kept))
        cases = Cases(data.user.astype(np.int64), np.zeros_like(kept), cases.given)
        for column, name in zip(cases, ("user", "wanted", "given"), strict=True):
            column[rows.index] = rows[name]
    if placement in PROTOCOLS and not cases.wanted.any():
        problem = f" looks for {PROTOCOLS[placement]}, and these test rows have no such case."
        unless = " Items that the user has do not count." if scoring.exclude_seen else ""
        raise DataError(Option("placement", placement), problem, unless)
    return cases


def _test_rows(split: Split, scoring: Scoring, kept: Mask) -> pd.DataFrame:
    """In order of time. ``group`` is the order or the visit, and ``draw`` a random number."""
    data, placement = split.ratings, scoring.placement
    rows = np.flatnonzero(split.in_test)
    test = data.take(rows)
    table, has_orders = test.to_table(), placement != "visit" and bool(test.in_order.any())
    times = np.nan_to_num(table.filled("timestamp"), nan=UNDATED)
    if (times == UNDATED).all() and not (has_orders and placement == "cart"):
        needs = "orders or times" if placement == "cart" else "times"
        raise DataError(Option("placement", placement), f" needs {needs}, and the test has none.")
    gap = VISIT_GAP if has_dates(test) else np.inf if placement == "visit" else 0
    gap = NO_GAP if placement == "next" and not has_orders else gap
    # Hashes of the IDs make a draw that depends neither on the model nor on the order of rows.
    keys = pd.DataFrame({name: table.filled(name).hashes() for name in ("user", "item", "order")})
    draws = pd.util.hash_pandas_object(keys.assign(time=times, seed=scoring.seed), index=False)
    relevant = scoring.relevant(data, in_domain(data, scoring.domain))
    columns = {
        "user": data.user[rows].astype(np.int64),
        "item": test.item,
        "time": times,
        "group": order_numbers(test, times, gap, has_orders),
        "draw": draws.to_numpy().view(np.int64) & 2**52 - 1,
        "wanted": kept[rows],
        "is_line": (relevant if scoring.exclude_seen else kept)[rows],
        "excludes": scoring.having(test, SEEN) & bool(scoring.exclude_seen),
    }
    return pd.DataFrame(columns, rows).sort_values("time", kind="stable")


def _next(rows: pd.DataFrame) -> pd.DataFrame:
    lines = rows[rows.is_line]
    return lines[lines.group == lines.groupby("user").group.transform("min")].assign(given=False)


def _visits(rows: pd.DataFrame) -> pd.DataFrame:
    step = rows.groupby("group").cumcount()
    is_excluded = rows.groupby(["group", "item"]).excludes.cumsum() > rows.excludes
    possible = rows.assign(step=step)[rows.wanted & (step > 0) & ~is_excluded]
    drawn = possible.sort_values(["group", "draw"]).drop_duplicates("user")
    end = rows.group.map(drawn.set_index("group").step)
    return rows.assign(wanted=step == end, given=step < end)


def _carts(rows: pd.DataFrame) -> pd.DataFrame:
    lines = rows[rows.is_line].sort_values("draw").drop_duplicates(["group", "item"])
    draws = lines.groupby("group").draw
    draw, most = draws.transform("min"), (draws.transform("size") - 1).clip(1, _MOST_GIVEN)
    given, user = draws.cumcount() <= draw % most, lines.user.mask(lines.user < 0, ~draw)
    lines = lines.assign(user=user, wanted=lines.wanted & ~given, given=given)
    first = lines[lines.wanted].sort_values(["time", "draw"]).drop_duplicates("user")
    return lines[lines.group.isin(first.group)]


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
    known, entries = model.index.find(data.to_table().take(rows)), data.user[rows]
    if not of_users:  # any variant of a product is a hit
        known = known._replace(item=_products(model, known.item))
        entries = np.where(known.item < 0, len(model.index.items) + data.item[rows], known.item)
    distinct = np.unique(owner << 32 | entries, return_index=True)[1]
    known, owner = known.take(distinct), owner[distinct]  # one for each entry, sorted by list
    counts = np.bincount(owner)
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
        # How many irrelevant candidates each list could hold.
        listable = owner[lookup(candidates, known.item)]
        others = candidates.sum() - np.bincount(listable, minlength=len(users))
        if query.exclude_seen:
            seen = model.seen.rows(query.users)
            others -= np.bincount(owners(seen.starts)[candidates[seen.columns]], None, len(users))
        scores = [_sampled_metrics(owner, rank, k, others, negatives) for k in lengths]
        coverage = {}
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
        lists = lists if query.placement == "audience" else _products(model, lists)
        listed, place = Sparse.of_lists(lists, count), (lists >= 0).nonzero()[1].astype(float)
        sought = slice(*owner.searchsorted([first, first + len(lists)]))
        rank[sought] = lookup(place, listed.places(owner[sought] - first, item[sought]), np.inf)
        np.minimum.at(best_rank, listed.columns, place)
        first += len(lists)
    return rank, best_rank


def _products(model: Compared, items: Codes) -> Codes:
    products = None if isinstance(model, OwnModel) else model.event_log.products
    return items if products is None else lookup(products, items, -1)


def list_metrics(owner: Array, rank: Doubles, k: int) -> pd.DataFrame:
    """Each list's metrics, as in trec_eval. Relevant item ``r`` has ``rank[r]`` in ``owner[r]``.

    Ranks count from 0, and are infinite for an item that is not listed. The relevant items are
    sorted by list and then by rank, and every list has one.
    """
    ideal_rank, is_hit = places_within(owner), rank < k
    relevant, hits = np.bincount(owner), np.bincount(owner, is_hit)
    dcg = np.bincount(owner, is_hit / np.log2(rank + 2))
    ideal_dcg = np.bincount(owner, (ideal_rank < k) / np.log2(ideal_rank + 2))
    precision_at_hit = is_hit * (ideal_rank + 1) / (rank + 1)
    scores: Any = {"recall": hits / relevant, "precision": hits / k, "ndcg": dcg / ideal_dcg}
    scores["map"] = np.bincount(owner, precision_at_hit) / relevant
    scores["hit_rate"] = (hits > 0).astype(float)
    scores["mrr"] = np.bincount(owner, precision_at_hit * (ideal_rank == 0))
    return pd.DataFrame(scores)


def _sampled_metrics(
    owner: Array, rank: Doubles, k: int, irrelevant: Array, negatives: int
) -> pd.DataFrame:
    """As ``list_metrics``, with each relevant item ranked against a sample of ``negatives``.

    List ``u`` has ``irrelevant[u]`` items to draw from. The number of those drawn that outrank the
    relevant item is hypergeometric, so the expectation is exact and nothing is drawn. A list's row
    is the sum over its relevant items.
    """
    listed, places = np.isfinite(rank), np.arange(min(k, negatives + 1))
    ahead = (rank - places_within(owner))[listed, None]
    population = np.maximum(irrelevant[owner][listed, None], np.maximum(ahead, 1))
    drawn = np.minimum(population, negatives)
    probabilities = np.exp(scipy.stats.hypergeom.logpmf(places, population, ahead, drawn))
    expected = pd.DataFrame(probabilities) @ list_metrics(places, places.astype(float), k)
    return expected.groupby(owner[listed]).sum().reindex(range(len(irrelevant)), fill_value=0.0)


def sampled_depth(items: int, negatives: int, k: int) -> int:
    """How many of ``items`` can outrank one that may still reach a sample's top ``k``."""
    # The Poisson tail lies above the hypergeometric one.
    return int(np.ceil(items * scipy.special.gammainccinv(k, _NEGLIGIBLE) / negatives))
