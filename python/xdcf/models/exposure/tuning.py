"""Fitting exposure, with its settings chosen on held-out entries."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Final, TypeVar

import numpy as np

from xdcf.arrays import Doubles, Mask, counts_of, padded
from xdcf.data.sparse import Sparse
from xdcf.models.exposure.factors import Factoring, Seen
from xdcf.models.exposure.model import MIX_SIZE, Exposure, Items, Neighbours
from xdcf.models.exposure.neighbours import find_neighbours
from xdcf.models.exposure.trial import DEPTH, Trial
from xdcf.models.training import are_large
from xdcf.runtime import progress

_RANK: Final = 64
# Least squares squeezes high chances together; this power spreads them out again.
_POWER: Final = 1.5
_FOCUS: Final = 0.85  # the say that a user's entries in a large group start with there
# Shares of factors, neighbours and popularity, in tenths.
_PRESENT: Final = [
    (10, 0, 0),
    (9, 1, 0),
    (8, 2, 0),
    (6, 4, 0),
    (4, 6, 0),
    (4, 4, 2),
    (1, 8, 1),
    (1, 2, 7),
]
_THIN: Final = [(1, 4, 5), (4, 1, 5), (7, 1, 2), (0, 0, 10)]
# Multiples of the confidence and of the ridge's firmness, tried in two rounds.
_CHANGES: Final = [[(1.0, 0.65), (1.0, 1.5)], [(0.4, 1.0), (2.5, 1.0)]]

_Choice = TypeVar("_Choice")


@dataclass(frozen=True)
class _Mix:
    """How the signals are blended. These values stand unless held-out entries favour others."""

    present: tuple[int, int, int] = (7, 3, 0)
    thin: tuple[int, int, int] = (2, 2, 6)
    absent: tuple[int, int, int] = (3, 2, 5)
    halfway: float = 4.0
    entering: float = 0.3  # what ``absent`` is multiplied by
    focus: float = 0.0


def popularity_alone(seen: Seen) -> Exposure:
    """Exposure that is the share of all users who have seen an item."""
    users, items = len(seen.by_user), len(seen.groups)
    shares = (counts_of(seen.by_user.columns, items) / users).astype(np.float32)
    nobody = Neighbours(np.zeros(items + 1, np.int64), np.zeros(0, np.int32), shares[:0])
    table = Items(np.zeros((items, 8), np.float32), seen.groups, seen.group_count, shares, nobody)
    mixes = np.tile(np.array([0, 0, 1] * 3 + [0, 0], np.float32), (seen.group_count, 1))
    return Exposure(np.zeros((users, 8), np.float32), table, Factoring(1.0, 1.0), mixes, 1.0)


def fit_exposure(seen: Seen, seed: int) -> Exposure:
    rng = np.random.default_rng(seed)
    trial = Trial(seen, rng)
    confidence = float(np.clip(250 / _mean_count(seen.by_user), 2, 50))
    best = _Fit(trial.kept, confidence, 0.5, rng, rounds=6)
    large = are_large(np.bincount(seen.groups, seen.by_item.counts(), seen.group_count))
    # A large group can stand alone, so the others must earn their say in it.
    mixes = [_Mix(focus=_FOCUS if alone else 0.0) for alone in large]
    everywhere = np.ones(seen.group_count, bool)
    for changes in progress(_CHANGES, "Tuning lists"):
        rivals = (best.varied(*change) for change in changes)
        best = _best([best, *rivals], lambda fit: trial.usual(fit.exposure(mixes), everywhere))

    def improve(
        scope: Mask, name: str, values: list[Any], *judges: Callable[[Exposure, Mask], Doubles]
    ) -> list[_Mix]:
        rivals = (
            [
                replace(mix, **{name: value}) if inside else mix
                for mix, inside in zip(mixes, scope, strict=True)
            ]
            for value in values
        )
        return _best(
            [mixes, *rivals],
            lambda each: np.concatenate([judge(best.exposure(each), scope) for judge in judges]),
            # Newcomers are few, so by their lists alone one of several rivals often wins by luck.
            margin=1.25 if trial.usual in judges else 2.0,
        )

    # What suits one large group can harm another, so each is judged apart. The rest go together.
    for scope in filter(np.any, [*np.diag(large), ~large]):
        if seen.group_count > 1:
            mixes = improve(scope, "focus", [0.0, 0.5, _FOCUS], trial.usual, trial.newcomers)
        mixes = improve(scope, "present", _PRESENT, trial.usual, trial.newcomers)
        mixes = improve(scope, "thin", _THIN, trial.newcomers)
        mixes = improve(scope, "halfway", [0.0, 1.5, 15.0], trial.usual, trial.newcomers)
    if seen.group_count > 1:
        mixes = improve(everywhere, "absent", _THIN, trial.newcomers)
        mixes = improve(everywhere, "entering", [0.02, 1.0], trial.usual)
    return _Fit(seen, best.factoring.confidence, best.firmness, rng, rounds=8).exposure(mixes)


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


def _mean_count(pattern: Sparse) -> float:
    return len(pattern.columns) / max(int(np.count_nonzero(pattern.counts())), 1) or 1.0


class _Fit:
    """The three signals on one pattern, each scaled so that its leading items score alike."""

    def __init__(
        self, seen: Seen, confidence: float, firmness: float, rng: np.random.Generator, rounds: int
    ) -> None:
        rank = padded(min(_RANK, len(seen.by_user), len(seen.groups)))
        self.seen, self.neighbours = seen, find_neighbours(seen)
        self.users = 0.05 * rng.standard_normal((len(seen.by_user), rank), np.float32)
        self.factors = np.zeros((len(seen.groups), rank), np.float32)
        self._train(confidence, firmness, rounds)

    def varied(self, confidence: float, firmness: float) -> "_Fit":
        """A copy trained on, with these multiples of its settings."""
        other = copy(self)
        other.users, other.factors = self.users.copy(), self.factors.copy()
        other._train(max(self.factoring.confidence * confidence, 1), self.firmness * firmness, 3)
        return other

    def exposure(self, mixes: list[_Mix]) -> Exposure:
        entered = self.seen.group_users.counts()
        reach, (pooled, focused) = (entered + 1) / (entered.max() + 1), self.leads[[0, -1]]
        table = np.zeros((len(mixes), MIX_SIZE), np.float32)
        for row, mix, share in zip(table, mixes, reach, strict=True):
            # A trace of popularity orders the items about which the other signals say nothing.
            blends = 0.03 * (np.array([mix.present, mix.thin, mix.absent]) + np.array([0, 0, 0.02]))
            blends[:2] /= pooled + mix.focus * (focused - pooled)
            blends[2] *= mix.entering * share / pooled
            row[:] = [*blends.flat, mix.halfway, mix.focus]
        return Exposure(self.users, self.items, self.factoring, table, _POWER)

    def _train(self, confidence: float, firmness: float, rounds: int) -> None:
        seen = self.seen
        # Chance alone supports factors of about this strength, so the ridge is a share of it.
        noise = confidence * (_mean_count(seen.by_user) ** 0.5 + _mean_count(seen.by_item) ** 0.5)
        self.firmness, self.factoring = firmness, Factoring(confidence, firmness * noise)
        self.factoring.fit(seen, self.users, self.factors, rounds)
        popularity = self.factoring.popularity(seen)
        self.items = Items(self.factors, seen.groups, seen.group_count, popularity, self.neighbours)

        self.leads = np.array([self._leads(focus) for focus in (0, 1)[: seen.group_count]])

    def _leads(self, focus: float) -> list[float]:
        """The mean score of the leading items, by each signal alone."""
        seen, leads = self.seen, []
        active = np.flatnonzero(seen.by_user.counts()).astype(np.int32)
        sample, depth = active[:: len(active) // 200 + 1], min(DEPTH, len(seen.groups))
        for mix in np.eye(3, MIX_SIZE, dtype=np.float32):
            mix[-1] = focus
            mixes = np.tile(mix, (seen.group_count, 1))
            alone = Exposure(self.users, self.items, self.factoring, mixes, 1)
            scores = alone.top(sample, seen.by_user, None, True, depth, seen.threads)[1]
            leads.append(max(scores.sum() / max(scores.size, 1), 0.003))
        return leads
