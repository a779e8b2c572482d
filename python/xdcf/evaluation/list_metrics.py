"""The measures of a list, from the ranks that it gives the wanted items. They are trec_eval's."""

from typing import Final

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Doubles

LIST_METRICS: Final = ("recall", "precision", "ndcg", "map", "hit_rate", "mrr")
# Ranks that are less likely than this to reach a sample's top k are not looked for.
_NEGLIGIBLE_CHANCE: Final = 1e-9


def list_metrics(owner: Array, rank: Doubles, k: int) -> pd.DataFrame:
    """A row for each list. Wanted item ``w`` has ``rank[w]`` in list ``owner[w]``.

    Ranks count from 0, and are infinite for an item that is not listed. The wanted items are
    sorted by list and then by rank, and every list has one.
    """
    earlier, hit = _wanted_before(owner), rank < k
    count, hits = np.bincount(owner), np.bincount(owner, hit)
    gain = np.bincount(owner, hit / np.log2(rank + 2))
    best_gain = np.bincount(owner, (earlier < k) / np.log2(earlier + 2))
    return pd.DataFrame(
        {
            "recall": hits / count,
            "precision": hits / k,
            "ndcg": gain / best_gain,
            "map": np.bincount(owner, hit * (earlier + 1) / (rank + 1)) / count,
            "hit_rate": (hits > 0).astype(float),
            "mrr": np.bincount(owner, hit * (earlier == 0) / (rank + 1)),
        }
    )


def sampled_metrics(
    owner: Array, rank: Doubles, unwanted: Array, negatives: int, k: int
) -> pd.DataFrame:
    """As ``list_metrics``, with each wanted item ranked against a sample of ``negatives`` others.

    List ``u`` has ``unwanted[u]`` items to draw from. The number of those drawn that outrank the
    wanted item is hypergeometric, so the expectation is exact and nothing is drawn. A list's row
    is the sum over its wanted items.
    """
    from scipy.stats import hypergeom

    listed, places = np.isfinite(rank), np.arange(min(k, negatives + 1))
    ahead = (rank - _wanted_before(owner))[listed, None]
    pool = np.maximum(unwanted[owner][listed, None], np.maximum(ahead, 1))
    chances = np.exp(hypergeom.logpmf(places, pool, ahead, np.minimum(pool, negatives)))
    at_each_place = list_metrics(places, places.astype(float), k)
    expected = pd.DataFrame(chances @ at_each_place.to_numpy(), columns=at_each_place.columns)
    return expected.groupby(owner[listed]).sum().reindex(range(len(unwanted)), fill_value=0.0)


def sampled_depth(items: int, negatives: int, k: int) -> int:
    """How many of ``items`` can outrank one that still has a chance of a sample's top ``k``."""
    from scipy.special import gammainccinv

    # The Poisson tail lies above the hypergeometric one.
    return int(np.ceil(items * gammainccinv(k, _NEGLIGIBLE_CHANCE) / negatives))


def _wanted_before(owner: Array) -> Array:
    return np.arange(len(owner)) - np.searchsorted(owner, owner)
