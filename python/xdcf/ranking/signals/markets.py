"""Each market's own popularity, trend and links, beside those that all markets share.

They are other signals, fitted with each market's listing of a product as an item of its own.
"""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf.arrays import Codes, Doubles, owners
from xdcf.data.sparse import Sparse
from xdcf.ranking.parts import Links, Markets, Signal
from xdcf.ranking.shards import Shard, add_guests
from xdcf.ranking.signals import neighbours, transitions, trend
from xdcf.ranking.signals.inputs import SignalData

_LINKED: Final = {
    "neighbours": neighbours.fit,
    "transitions": transitions.fit,
}
# How many times a market's own sales those of the others may count for. Its own sales choose.
_TRUSTS: Final = np.geomspace(0.02, 50, 18)
_EVEN_SHARE: Final = 0.1  # of what is expected, spread evenly over a market's products
_OWN_WEIGHT: Final = 0.3


def fit(data: SignalData) -> Signal | None:
    if data.offers is None:
        return None
    listings = data.shards.total(Shard.listings, len(data.offers), add=Sparse.union)
    listings = listings.union(data.offers)
    market, count = owners(listings.starts), len(listings.columns)
    own = replace(
        data,
        shards=data.shards.map(Shard.recoded, listings),
        members=np.ones(count, bool),
        domains=np.zeros(count, np.int16),
    )
    links = {}
    for name in filter(data.fitted.get, _LINKED):
        label, found = next(iter(_LINKED[name](own).links.items()))  # type: ignore[union-attr]
        table = found.table
        table = table.take(market[owners(table.starts)] == market[table.columns])
        table = Sparse(
            table.starts, listings.columns[table.columns], len(data.members), table.values
        )
        weightings = {
            key: replace(x, initial_weight=_OWN_WEIGHT * x.initial_weight)
            for key, x in found.weightings.items()
        }
        links[f"{name}_{label}"] = Links(table, weightings, from_listings=True)
    columns = _columns(own, listings)
    matrix = np.column_stack([*columns.values()]).astype(np.float32)
    return Signal(links=links, markets=Markets(listings, (*columns,), matrix, data.is_closed))


def _columns(own: SignalData, listings: Sparse) -> dict[str, Doubles]:
    """With the rows of ``Markets.columns``."""
    count, item = len(listings), listings.columns
    market = np.append(owners(listings.starts), np.arange(count + 1, dtype=np.int32))
    sums = own.shards.total(Shard.sums, _no_weights, 0, 1)
    sales = add_guests(sums)[0]
    everywhere = np.bincount(item, sales)[item]
    sales, everywhere = (np.pad(x, (0, count + 1)) for x in (sales, everywhere))
    elsewhere, is_listed = everywhere - sales, np.arange(len(market)) < len(item)

    def total(values: Doubles) -> Doubles:
        return np.bincount(market, values)[market]

    own_sales, all_sales, size = total(sales), sales.sum(), total(is_listed * 1.0).clip(1)
    is_shared = is_listed & (elsewhere > 0)
    # The others foretell how the sales of shared products divide. The rest are alike.
    shared = (total(sales * is_shared) + total(is_shared * 1.0) / size) / (own_sales + 1)
    others = total(elsewhere) if own.is_closed else all_sales - own_sales
    expected = np.where(
        is_shared,
        shared * elsewhere / (others + 1e-9),
        (1 - shared) / (size - total(is_shared * 1.0)).clip(1),
    )
    expected = (1 - _EVEN_SHARE) * expected + _EVEN_SHARE / size
    prior = _trusts(market, sales, expected * own_sales)[market] * own_sales + 1
    share = (sales + prior * expected) / (own_sales + prior)
    trust = prior / (own_sales + prior)
    lift = np.where(is_listed, share * (all_sales + 1) / (everywhere + 0.5), trust)
    columns = {
        "lift": np.log(lift),
        "log_sales": np.log1p(sales),
        "log_sales_elsewhere": np.log1p(elsewhere),
        "is_unsold": sales == 0,
        "is_shared": is_shared,
        "log_size": np.log1p(own_sales) / 2,
        "own_part": own_sales / (all_sales + 1),
        "trust": trust,
    }
    if "trend" in own.fitted:
        for name, counts in trend.faded_counts(own).items():
            counts = np.pad(counts, (0, count + 1))
            columns[name] = np.log(counts * size / (total(counts) + 1) + 0.1)
    return columns


def _trusts(market: Codes, sales: Doubles, expected: Doubles) -> Doubles:
    """For each market, the one under which each sale is likeliest, given all its other sales."""
    others = (sales - 1).clip(0)
    likelihoods = [
        np.bincount(market, sales * np.log((others + x * expected + 1e-9) / (1 + x)))
        for x in _TRUSTS
    ]
    return _TRUSTS[np.argmax(likelihoods, axis=0)]


def _no_weights(events):
    return iter(())
