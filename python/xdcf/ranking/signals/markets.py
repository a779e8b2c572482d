"""Each market's own popularity, trend and links, beside those that all markets share.

They are other signals, fitted with each market's listing of a product as an item of its own.
"""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf.arrays import Array, Codes, owners
from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Links, Markets, Signal, SignalData
from xdcf.ranking.shards import Shard, add_guests
from xdcf.ranking.signals import neighbours, transitions, trend

_LINKED: Final = {"neighbours": neighbours.fit, "transitions": transitions.fit}
_OWN_LINKS: Final = 20  # for a listing; more cost time and gain nothing
_OWN_WEIGHT: Final = 0.3  # of a market's own links beside the shared ones, as the blend starts
# How many times its own sales the other markets' may count for, in a market's popularity.
_TRUSTS: Final = np.geomspace(0.02, 50, 18)
_EVEN_SHARE: Final = 0.1  # of the sales that are expected, spread evenly over its products


def fit(data: SignalData) -> Signal | None:
    if data.offers is None:
        return None
    sold = data.shards.total(Shard.listings, len(data.offers), add=Sparse.union)
    listings, item_count, links = sold.union(data.offers), len(data.members), {}
    market, shards = owners(listings.starts), data.shards.map(Shard.recoded, listings)
    members, domains = market >= 0, np.zeros(len(market), np.int16)
    own = replace(data, shards=shards, members=members, domains=domains, most_links=_OWN_LINKS)
    own = replace(own, stats=replace(data.stats, has_domains=False))
    for name, fit_links in _LINKED.items():
        if name in data.fitted and (signal := fit_links(own)):
            (found,) = signal.links.values()
            is_within = market[owners(found.table.starts)] == market[found.table.columns]
            kept = found.table.take(is_within)
            table = Sparse(kept.starts, listings.columns[kept.columns], item_count, kept.values)
            weightings = {
                label: replace(each, initial_weight=_OWN_WEIGHT * each.initial_weight)
                for label, each in found.weightings.items()
            }
            links[name] = Links(table, weightings, from_listings=True)
    columns = _columns(own, listings)
    matrix = np.column_stack([*columns.values()]).astype(np.float32)
    return Signal(links=links, markets=Markets(listings, (*columns,), matrix, data.is_closed))


def _columns(own: SignalData, listings: Sparse) -> dict[str, Array]:
    """With the rows of ``Markets.columns``. A market's shares are smoothed toward the others'."""
    market = np.append(owners(listings.starts), np.arange(len(listings) + 1, dtype=np.int32))
    item, more_rows = listings.columns, (0, len(listings) + 1)

    def total(values: Array) -> Array:
        return np.bincount(market, values)[market]

    # With nothing to weigh, the sums are the numbers of buyers.
    sales: Array = add_guests(own.shards.total(Shard.sums, lambda _: iter(()), 0, 1))[0]
    everywhere, sales = np.pad(np.bincount(item, sales)[item], more_rows), np.pad(sales, more_rows)
    elsewhere, is_listed = everywhere - sales, np.arange(len(market)) < len(item)
    own_sales, all_sales, size = total(sales), sales.sum(), total(is_listed).clip(1)

    # The others foretell how the sales of the products that they share divide. The rest are alike.
    is_shared = elsewhere > 0
    shared = (total(sales * is_shared) + total(is_shared) / size) / (own_sales + 1)
    others = total(elsewhere) if own.is_closed else all_sales - own_sales
    alike = (1 - shared) / (size - total(is_shared)).clip(1)
    expected = np.where(is_shared, shared * elsewhere / (others + 1e-9), alike)
    expected = (1 - _EVEN_SHARE) * expected + _EVEN_SHARE / size
    prior = _trusts(market, sales, expected * own_sales)[market] * own_sales + 1
    share, trust = (sales + prior * expected) / (own_sales + prior), prior / (own_sales + prior)
    columns = {
        "lift": np.log(np.where(is_listed, share * (all_sales + 1) / (everywhere + 0.5), trust)),
        "log_sales": np.log1p(sales),
        "log_sales_elsewhere": np.log1p(elsewhere),
        "is_unsold": sales == 0,
        "is_shared": is_shared,
        "log_size": np.log1p(own_sales) / 2,
        "own_part": own_sales / (all_sales + 1),
        "trust": trust,
    }
    for name, counts in trend.faded_counts(own).items() if "trend" in own.fitted else ():
        counts = np.pad(counts, more_rows)
        columns[name] = np.log(counts * size / (total(counts) + 1) + 0.1)
    return columns


def _trusts(market: Codes, sales: Array, expected: Array) -> Array:
    """For each market, the one under which each sale is likeliest, given all its other sales."""
    others = (sales - 1).clip(0)
    likelihoods = (sales * np.log((others + x * expected + 1e-9) / (1 + x)) for x in _TRUSTS)
    return _TRUSTS[np.argmax([np.bincount(market, each) for each in likelihoods], axis=0)]
