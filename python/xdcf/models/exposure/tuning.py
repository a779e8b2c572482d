"""Fitting exposure, with its settings chosen on held-out entries."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from typing import Final, TypeVar

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Doubles, counts_of, owners, padded, starts_of
from xdcf.models.exposure.factors import Factoring, Seen
from xdcf.models.exposure.model import Blends, Exposure, Items, Neighbours
from xdcf.models.patterns import Pattern
from xdcf.runtime import progress

_RANK: Final = 64
_NEIGHBOURS: Final = 100
_TUNING_ENTRIES: Final = 2_000_000
_DEPTH: Final = 20  # of the lists that are judged
# Least squares squeezes high chances together; this power spreads them out again.
_POWER: Final = 1.5
# Shares of factors, neighbours and popularity. The first of each stands unless another beats it.
_PRESENT: Final = [
    (6, 3, 1),
    (10, 0, 0),
    (8, 2, 0),
    (6, 4, 0),
    (4, 6, 0),
    (4, 4, 2),
    (1, 8, 1),
    (1, 2, 7),
]
_ABSENT: Final = [(2, 2, 6), (1, 4, 5), (4, 1, 5), (7, 1, 2), (0, 0, 10)]
# Multiples of the confidence and of the ridge's firmness, tried in two rounds.
_CHANGES: Final = [[(1.0, 0.65), (1.0, 1.5)], [(0.4, 1.0), (2.5, 1.0)]]
_ENTERING: Final = [0.3, 0.02, 1.0]

_Choice = TypeVar("_Choice")


def popularity_alone(seen: Seen) -> Exposure:
    """Exposure that is the share of all users who have seen an item."""
    users, items = len(seen.by_user), len(seen.groups)
    shares = (counts_of(seen.by_user.columns, items) / users).astype(np.float32)
    nobody = Neighbours(np.zeros(items + 1, np.int64), np.zeros(0, np.int32), shares[:0])
    table = Items(np.zeros((items, 8), np.float32), seen.groups, seen.group_count, shares, nobody)
    blend = np.array([0, 0, 1], np.float32)
    blends = Blends(blend, blend, np.ones(seen.group_count, np.float32), 1.0)
    return Exposure(np.zeros((users, 8), np.float32), table, Factoring(1.0, 1.0), blends)


def fit_exposure(seen: Seen, seed: int) -> Exposure:
    rng = np.random.default_rng(seed)
    trial = _Trial(seen, rng)
    confidence = float(np.clip(250 / _mean_count(seen.by_user), 2, 50))
    best = _Fit(trial.kept, confidence, 0.5, rng, rounds=6)
    for changes in progress(_CHANGES, "Tuning lists"):
        rivals = (best.varied(*change) for change in changes)
        best = _best([best, *rivals], lambda fit: trial.warm(fit.exposure()))
    present = _best(_PRESENT, lambda shares: trial.warm(best.exposure(shares)))
    absent, entering = _ABSENT[0], _ENTERING[0]
    if seen.group_count > 1:
        absent = _best(_ABSENT, lambda shares: trial.cold(best.exposure(present, shares)))
        entering = _best(_ENTERING, lambda rate: trial.warm(best.exposure(present, absent, rate)))
    final = _Fit(seen, best.factoring.confidence, best.firmness, rng, rounds=8)
    return final.exposure(present, absent, entering)


def _best(
    choices: Iterable[_Choice], judge: Callable[[_Choice], Doubles], margin: float = 1.25
) -> _Choice:
    """The choice that users gain most from over the first, less ``margin`` standard errors."""
    first, *others = choices
    base, best, highest = judge(first), first, 0.0
    for choice in others if len(base) >= 10 else []:
        gains = judge(choice) - base
        gain = gains.mean() - margin * gains.std() / np.sqrt(len(gains))
        if gain > highest:
            best, highest = choice, gain
    return best


def _mean_count(pattern: Pattern) -> float:
    return len(pattern.columns) / max(int(np.count_nonzero(pattern.counts())), 1) or 1.0


class _Fit:
    """The three signals on one pattern, each scaled so that its leading items score alike."""

    def __init__(
        self, seen: Seen, confidence: float, firmness: float, rng: np.random.Generator, rounds: int
    ) -> None:
        rank = padded(min(_RANK, len(seen.by_user), len(seen.groups)))
        self.seen, self.neighbours = seen, _neighbours(seen)
        self.users = 0.05 * rng.standard_normal((len(seen.by_user), rank), np.float32)
        self.factors = np.zeros((len(seen.groups), rank), np.float32)
        self._train(confidence, firmness, rounds)

    def varied(self, confidence: float, firmness: float) -> "_Fit":
        """A copy trained on, with these multiples of its settings."""
        other = copy(self)
        other.users, other.factors = self.users.copy(), self.factors.copy()
        other._train(max(self.factoring.confidence * confidence, 1), self.firmness * firmness, 3)
        return other

    def exposure(
        self,
        present: tuple[int, ...] = _PRESENT[0],
        absent: tuple[int, ...] = _ABSENT[0],
        entering: float = _ENTERING[0],
    ) -> Exposure:
        entered = self.seen.group_users.counts()
        scales = entering * (entered + 1) / (entered.max() + 1)
        # A trace of popularity orders the items about which the other signals say nothing.
        weights = (
            (np.array(shares) / 10 + [0, 0, 0.002]) * self.units for shares in (present, absent)
        )
        first, second, third = (values.astype(np.float32) for values in (*weights, scales))
        return Exposure(
            self.users, self.items, self.factoring, Blends(first, second, third, _POWER)
        )

    def _train(self, confidence: float, firmness: float, rounds: int) -> None:
        seen = self.seen
        # Chance alone supports factors of about this strength, so the ridge is a share of it.
        noise = confidence * (_mean_count(seen.by_user) ** 0.5 + _mean_count(seen.by_item) ** 0.5)
        self.firmness, self.factoring = firmness, Factoring(confidence, firmness * noise)
        self.factoring.fit(seen, self.users, self.factors, rounds)
        popularity = self.factoring.popularity(seen)
        self.items = Items(self.factors, seen.groups, seen.group_count, popularity, self.neighbours)

        active = np.flatnonzero(seen.by_user.counts()).astype(np.int32)
        sample, nowhere = active[:: len(active) // 200 + 1], np.zeros(seen.group_count, np.float32)
        self.units = np.zeros(3)
        for signal, blend in enumerate(np.eye(3, dtype=np.float32)):
            alone = Exposure(
                self.users, self.items, self.factoring, Blends(blend, blend, nowhere, 1)
            )
            scores = alone.top(
                sample, seen.by_user, None, True, min(_DEPTH, len(seen.groups)), seen.threads
            )[1]
            self.units[signal] = 0.3 / max(scores.sum() / max(scores.size, 1), 0.01)


def _neighbours(seen: Seen) -> Neighbours:
    by_item, by_user = seen.by_item, seen.by_user
    users, items = (np.maximum(side.counts(), 1).astype(np.float32) for side in (by_user, by_item))
    budget = max(20_000, 4_000_000_000 // len(items))
    near, weights = _core.find_neighbours(
        by_item.starts,
        by_item.columns,
        by_user.starts,
        by_user.columns,
        users**-0.5,
        items**-0.4,
        budget,
        _NEIGHBOURS,
        seen.threads,
    )
    # An item that few have seen has few neighbours worth their space.
    kept = (near >= 0) & (np.arange(_NEIGHBOURS) < 8 * np.square(items)[:, None])
    weights *= (items**-0.75)[:, None]
    return Neighbours(starts_of(kept.sum(axis=1)), near[kept], weights[kept])


class _Trial:
    """Part of some users' entries held out, and for others all of one group."""

    def __init__(self, seen: Seen, rng: np.random.Generator) -> None:
        pattern = seen.by_user
        if len(pattern.columns) > _TUNING_ENTRIES:
            share = _TUNING_ENTRIES / len(pattern.columns)
            pattern = pattern.rows(np.flatnonzero(rng.random(len(pattern)) < share))
        whole, user = replace(seen, by_user=pattern), owners(pattern.starts)
        group = seen.groups[pattern.columns]

        travelled = rng.permutation(np.flatnonzero(whole.user_groups.counts() > 1))
        cold = travelled[: min(len(travelled) // 6, 600)]
        self.hidden_group = np.full(len(pattern), -1)
        self.hidden_group[cold] = group[
            rng.integers(pattern.starts[cold], pattern.starts[cold + 1])
        ]
        hidden = group == self.hidden_group[user]

        others = rng.permutation(np.flatnonzero((pattern.counts() > 1) & (self.hidden_group < 0)))
        tested = np.zeros(len(pattern), bool)
        tested[others[: int(np.clip(2e8 / len(seen.groups), 1000, 3000))]] = True
        held = tested[user] & (rng.random(len(user)) < 0.15)
        self.kept = replace(seen, by_user=pattern.take(~(held | hidden)))
        self.held, self.hidden = pattern.take(held), pattern.take(hidden)

    def warm(self, exposure: Exposure) -> Doubles:
        return self._gains(exposure, np.flatnonzero(self.held.counts()), self.held, None)

    def cold(self, exposure: Exposure) -> Doubles:
        sizes = np.bincount(self.hidden_group + 1, minlength=self.kept.group_count + 1)[1:]
        return np.concatenate(
            [
                self._gains(
                    exposure,
                    np.flatnonzero(self.hidden_group == group),
                    self.hidden,
                    self.kept.groups == group,
                )
                for group in np.argsort(-sizes, kind="stable")[:5]
            ]
        )

    def _gains(
        self, exposure: Exposure, users: Array, wanted: Pattern, allowed: Array | None
    ) -> Doubles:
        """Each user's NDCG."""
        kept, wanted = self.kept, wanted.rows(users)
        lists, _ = exposure.top(
            users, kept.by_user, allowed, True, min(_DEPTH, len(kept.groups)), kept.threads
        )
        return _core.list_metrics(lists, wanted.starts, wanted.columns, _DEPTH, kept.threads)[:, 2]
