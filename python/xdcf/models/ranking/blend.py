"""Learning how to weigh the signals, from held-out cases.

The blend starts as a fixed weighted sum. It learns that sum's weights, then a small network that
corrects it, and keeps the correction only as far as cases kept apart bear it out.
"""

import logging
from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from xdcf import _core
from xdcf.arrays import Array, Codes, Doubles, Floats, Mask, owners
from xdcf.data.sparse import Sparse
from xdcf.models.ranking.holdout import ALL_ITEMS, Cases
from xdcf.models.ranking.scorer import DEPTH, Asked, Blend, Signals

# These were chosen on validation rows of the tasks in docs/ranker.md.
_SHARPNESS: Final = 1.6  # a chance starts as this power of the weighted sum
_MIX_CASES: Final = 1200
_MIX_ROUNDS: Final = 12
_MIX_PRIOR: Final = 30  # the usual shares count as this many cases
_LEAST_SHARE: Final = 0.1  # of its usual share, so that every lane still offers candidates
_TAIL: Final = 0.3  # the weight of the loss over all items, beside that over the candidates
_ANCHOR: Final = 0.05
_ANSWER_POWER: Final = 0.6  # each of a case's n answers weighs n to minus this power
_BATCH: Final = 64
_STEPS: Final = 600
_MOST_EPOCHS: Final = 12
_RATE: Final = 0.01
_RIDGE: Final = 3  # toward the weighted sum, in cases
_AVERAGING: Final = 0.03  # each step's share in the running average of the weights
_CHECKED_SHARE: Final = 0.12
_CHECKS: Final = 8
_LEAST_CASES: Final = 60

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Examples:
    """As in blend.hpp, with each list's anchor."""

    features: Floats
    stands_for: Floats
    wanted: Floats
    anchors: Floats

    @classmethod
    def of(
        cls,
        signals: Signals,
        mix: Floats,
        asked: list[tuple[Asked, Sparse, bool]],
        seed: int,
        threads: int,
    ) -> Self:
        count = sum(len(wanted) for _, wanted, _ in asked)
        seen_depth = 0 if all(each.exclude_seen for each, _, _ in asked) else DEPTH // 2
        rows = DEPTH + seen_depth + _core.SAMPLED_ROWS
        features = np.empty((count * rows, signals.width), np.float32)
        stands_for, answers = np.empty((2, count, rows), np.float32)
        anchors, start = np.zeros(count, np.float32), 0
        for each, wanted, is_whole in asked:
            part = slice(start, start := start + len(wanted))
            out = cls(
                features[part.start * rows : part.stop * rows],
                stands_for[part],
                answers[part],
                anchors,
            )
            signals.native.write_examples(
                each, mix, DEPTH, seen_depth, wanted, seed + start, out, threads
            )
            anchors[part] = _ANCHOR * is_whole
        answers *= np.maximum(answers.sum(axis=1, keepdims=True), 1) ** -_ANSWER_POWER
        return cls(features, stands_for, answers, anchors)

    def __len__(self) -> int:
        return len(self.wanted)

    def losses(self, outputs: Floats, lists: Codes) -> Doubles:
        """Of each of these lists, as ``blend_gradient`` has it, without the anchor."""
        wanted, leading = self.wanted[lists], slice(0, -_core.SAMPLED_ROWS)
        weights = self.stands_for[lists]
        outputs = np.where(weights > 0, outputs, -1e4)
        outputs -= outputs.max(axis=1, keepdims=True)
        masses, losses = np.exp(outputs.clip(-40)) * weights, np.zeros(len(lists))
        for rows, weight in [(leading, 1), (slice(None), _TAIL)]:
            total = np.log(masses[:, rows].sum(axis=1, keepdims=True) + 1e-30)
            losses += weight * (wanted[:, rows] * (total - outputs[:, rows])).sum(axis=1)
        return losses


def fixed_blend(signals: Signals, mix: Floats, level: float = -5.0) -> Blend:
    """The weighted sum alone. ``level`` is the logarithm of the chance where the sum is 1."""
    weights = np.zeros((signals.width + 1, _core.BLEND_UNITS), np.float32)
    fixed = 2 * signals.lanes
    weights[[fixed + _core.SHORTLIST_FEATURE, fixed + _core.CONSTANT_FEATURE, -1], -1] = (
        _SHARPNESS,
        level,
        1,
    )
    return Blend(mix, weights, np.repeat([[-1e4], [1e4]], signals.width, axis=1).astype(np.float32))


def fit_blend(
    signals: Signals, cases: list[Cases], scopes: dict[int, Mask], seed: int, threads: int
) -> Blend:
    """``scopes`` gives the items that each scope's cases may list."""
    asked = [_answerable(each, scopes[each.scope], signals) for each in cases]
    mix, count = signals.usual_mix(), sum(len(wanted) for _, wanted, _ in asked)
    if count == 0:
        return fixed_blend(signals, mix)
    few = [_every(count // _MIX_CASES + 1, *each) for each in asked]
    mix = _fit_mix(Examples.of(signals, mix, few, seed, threads), mix)
    examples = Examples.of(signals, mix, asked, seed, threads)
    start = fixed_blend(signals, mix, _level(examples, fixed_blend(signals, mix, 0), threads))
    return (
        start
        if count < _LEAST_CASES
        else _fit_network(examples, start, signals.lanes, seed, threads)
    )


def _answerable(cases: Cases, allowed: Mask, signals: Signals) -> tuple[Asked, Sparse, bool]:
    """The cases that have an answer which could be listed, with only such answers."""
    events, wanted = cases.histories, cases.wanted
    row, item = owners(wanted.starts), wanted.columns
    possible = allowed[item]
    if cases.deny is not None:
        possible &= ~cases.deny.holds(row, item)
    if not signals.traits.repeats:
        seen = Sparse(events.starts, events.item, len(allowed))
        seen = (
            seen if events.kind is None else seen.take(signals.traits.kind_weights[events.kind] > 0)
        )
        possible &= ~seen.holds(row, item)
    wanted = Sparse.of_pairs(row[possible], item[possible], len(wanted), len(allowed))
    everyone = np.arange(len(wanted), dtype=np.int32)
    asked = Asked(
        events, everyone, not signals.traits.repeats, allowed, None, cases.deny, cases.profiles
    )
    return _picked(np.flatnonzero(wanted.counts()), asked, wanted, cases.scope == ALL_ITEMS)


def _every(step: int, asked: Asked, wanted: Sparse, is_whole: bool) -> tuple[Asked, Sparse, bool]:
    return _picked(np.arange(0, len(wanted), step), asked, wanted, is_whole)


def _picked(
    rows: Array, asked: Asked, wanted: Sparse, is_whole: bool
) -> tuple[Asked, Sparse, bool]:
    deny, profiles = (None if x is None else x.rows(rows) for x in (asked.deny, asked.profiles))
    return (
        asked._replace(users=asked.users[rows], deny=deny, profiles=profiles),
        wanted.rows(rows),
        is_whole,
    )


def _fit_mix(examples: Examples, usual: Floats) -> Floats:
    """Raise each lane's share until it explains as much of the answers as of the chances."""
    shares = np.square(examples.features[:, len(usual) : 2 * len(usual)])
    wanted, mix = examples.wanted, usual.copy()
    for _ in range(_MIX_ROUNDS):
        sums = (shares @ mix).reshape(wanted.shape) + 0.003
        chances = sums**_SHARPNESS * examples.stands_for
        chances *= (wanted.sum(axis=1) / (chances.sum(axis=1) + 1e-20))[:, None]
        observed, expected = (mix * ((x / sums).ravel() @ shares) for x in (wanted, chances))
        prior = _MIX_PRIOR / usual.sum()
        ratios = (observed + prior * usual + 1e-9) / (expected + prior * mix + 1e-9)
        mix = np.maximum(mix * ratios.clip(0.5, 2) ** 1.5, _LEAST_SHARE * usual)
        mix *= usual.sum() / mix.sum()
    return mix


def _level(examples: Examples, blend: Blend, threads: int) -> float:
    """What makes a usual list's chances add up to 1."""
    lists = np.argsort(-examples.anchors, kind="stable")[:300].astype(np.int32)
    outputs = _core.blend_outputs(blend.weights, examples, lists, threads)
    return -float(
        np.median(np.log((np.exp(outputs) * examples.stands_for[lists]).sum(axis=1) + 1e-9))
    )


def _fit_network(examples: Examples, start: Blend, lanes: int, seed: int, threads: int) -> Blend:
    """Adam, on weights for standardised features."""
    rng, constant = np.random.default_rng([seed, 4]), 2 * lanes + _core.CONSTANT_FEATURE
    real = np.flatnonzero(examples.stands_for)
    sample = examples.features[rng.choice(real, 30_000)]
    limits = np.array([sample.min(axis=0), sample.max(axis=0)])
    varies = limits[1] > limits[0]
    limits += np.outer([-0.25, 0.25], limits[1] - limits[0]).astype(np.float32)
    limits[:, constant - _core.CONSTANT_FEATURE + _core.SHORTLIST_FEATURE] = -1e4, 1e4
    spreads = np.maximum(sample.std(axis=0), (limits[1] - limits[0]) / 40)
    # The weights on raw features are this matrix times those on standardised ones.
    to_raw = np.diag(np.append(varies / np.where(varies, spreads, 1), 1))
    to_raw[constant, :-1] = -sample.mean(axis=0) * to_raw.diagonal()[:-1]
    to_raw[constant, constant] = 1

    order = rng.permutation(len(examples)).astype(np.int32)
    checked, trained = np.split(order, [int(_CHECKED_SHARE * len(order)) + 20])
    steps = int(np.clip(_MOST_EPOCHS * len(trained) / _BATCH, 10 * _CHECKS, _STEPS))
    batches = np.resize(
        np.concatenate(
            [rng.permutation(trained) for _ in range(1 + steps * _BATCH // len(trained))]
        ),
        (steps, _BATCH),
    )

    def raw(point: Doubles) -> Floats:
        return (start.weights + to_raw @ point).astype(np.float32)

    def checked_loss(weights: Floats) -> float:
        outputs = _core.blend_outputs(weights, examples, checked, threads)
        return float(examples.losses(outputs, checked).mean())

    point = rng.normal(0, 0.7 / np.sqrt(varies.sum() + 1), start.weights.shape)
    point[:, -1] = point[-1] = 0
    average, momentum, squares = point.copy(), np.zeros_like(point), np.zeros_like(point)
    mass = float(examples.wanted.sum()) / len(examples)
    best, least = start, checked_loss(start.weights)
    trace = [least]
    for step, batch in enumerate(batches, 1):
        gradient = _core.blend_gradient(
            raw(point), examples, _TAIL, examples.anchors, batch, threads
        )
        gradient = to_raw.T @ gradient / (_BATCH * mass) + _RIDGE / len(trained) * point
        momentum += 0.1 * (gradient - momentum)
        squares += max(0.01, 1 / step) * (gradient * gradient - squares)
        point -= _RATE * min(1, 2.2 - 2 * step / steps) * momentum / (np.sqrt(squares) + 1e-7)
        average += max(_AVERAGING, 3 / (step + 2)) * (point - average)
        if step * _CHECKS % steps < _CHECKS:
            trace.append(loss := checked_loss(weights := raw(average)))
            if loss < least:
                best, least = Blend(start.mix, weights, limits), loss
    _log.debug(
        "n=%d w=%d mix %s losses %s",
        len(examples),
        len(point),
        start.mix.round(2),
        np.round(trace, 3),
    )
    return best
