"""A check of the rows' variances against how much z really moves along the chain.

Users and items can drift together without changing z: all users' factors shift, and each item's
bias makes up for it. Each counts that drift as doubt, and on small data it outweighs the rest.
"""

from dataclasses import replace
from typing import Final

import numpy as np

from xdcf.arrays import Array, Floats
from xdcf.models.bayes.chain import Chain, Slots
from xdcf.models.bayes.summary import Summary

_COUNT: Final = 512
_LEAST_KEPT: Final = 0.2  # of any row's variance


class Probes:
    """Pairs of a user and an item of one domain, each as likely as its share of the ratings."""

    def __init__(self, users: Slots, items: Slots, seed: int) -> None:
        rng = np.random.default_rng(seed)
        ratings = np.sort(rng.integers(users.counts.sum(dtype=np.int64), size=_COUNT))
        user, item = _slots_at(users, ratings), _slots_at(items, ratings)
        self.domains = users.domains[user]
        item = item[np.lexsort((rng.random(_COUNT), self.domains))]
        self.slots, self.rows = (user, item), (users.rows[user], items.rows[item])
        self.count, self.sums, self.squares = 0, np.zeros(_COUNT), np.zeros(_COUNT)

    def add(self, chain: Chain, factors: int) -> None:
        user = chain.users.traits[self.rows[0], : factors + 1]
        item = chain.items.traits[self.rows[1], : factors + 1]
        location, by_user, by_item, scale = chain.domains.coefficients()[self.domains].T
        means = location.astype(np.float64) + by_user * user[:, 0] + by_item * item[:, 0]
        means += scale * np.einsum("ij,ij->i", user[:, 1:], item[:, 1:])
        means += chain.users.deviations[self.slots[0]] + chain.items.deviations[self.slots[1]]
        self.count += 1
        self.sums += means
        self.squares += means * means

    def without_drift(self, users: Summary, items: Summary) -> list[Summary]:
        """Take what the probes do not bear out from every row alike."""
        claimed = [
            summary.variances[rows] if summary.slots is None else summary.slots.variances[slots]
            for summary, rows, slots in zip((users, items), self.rows, self.slots, strict=True)
        ]
        observed = self.squares / self.count - np.square(self.sums / self.count)
        excess = max(float(np.mean(claimed[0] + claimed[1] - observed)), 0)
        # The drift is the same for every row, so it makes up most of the least variance.
        least = [float(variances.min()) + 1e-9 for variances in claimed]
        return [
            _lessened(summary, excess * share / sum(least))
            for summary, share in zip((users, items), least, strict=True)
        ]


def _slots_at(slots: Slots, ratings: Array) -> Array:
    """The slots that hold these ratings, were all in the order of their domains."""
    order = slots.domains.argsort(kind="stable")
    return order[np.cumsum(slots.counts[order], dtype=np.int64).searchsorted(ratings, "right")]


def _lessened(summary: Summary, excess: float) -> Summary:
    def less(variances: Floats) -> Floats:
        return np.maximum(variances - excess, _LEAST_KEPT * variances)

    # Rows without ratings, like the unknown at the end, hold their prior's variance and no drift.
    variances = np.where(
        summary.variances == summary.variances[-1], summary.variances, less(summary.variances)
    )
    slots = summary.slots and replace(summary.slots, variances=less(summary.slots.variances))
    return replace(summary, variances=variances, slots=slots)
