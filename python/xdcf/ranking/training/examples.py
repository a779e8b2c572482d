"""Validation cases as rows of features, and training a blend on them by Adam."""

from dataclasses import dataclass, field, replace
from typing import Final

import numpy as np
from numpy.random import Generator

from xdcf import _core
from xdcf.arrays import Codes, Doubles, Floats
from xdcf.ranking.scorer import DEPTH, Blend, Signals
from xdcf.ranking.training.cases import ALL_ITEMS, Validation, case_count

# The weight of drawing a whole list's probabilities toward a sum of 1.
_ANCHOR: Final = 0.05
# Each of a case's n answers weighs n to minus this power, about as in NDCG.
_ANSWER_POWER: Final = 0.6
_USUAL_CASES: Final = 12_000  # memory for so many costs nothing until it is written

_AVERAGING: Final = 0.03  # each step's least share in the running average of the weights
# Of an item's column, and of any other feature. One that barely varies must not get a huge weight,
# since it moves a little when the signals are fitted again.
_LEAST_SPREADS: Final = (0.25, 0.05)
_CHECKED_SHARE: Final = 0.12
_CHECKS: Final = 6
_MOST_EPOCHS: Final = 16


@dataclass(frozen=True, eq=False)
class Examples:
    """As in blend.hpp, with each list's anchor."""

    features: Floats
    sample_weights: Floats
    labels: Floats
    anchors: Floats
    threads: int = 1
    shares: Floats | None = None  # by candidate, of the list's held-out events

    def __len__(self) -> int:
        return len(self.labels)

    def outputs(self, weights: Floats, lists: Codes | None = None) -> Floats:
        """A blend's output for each row of these lists, or of all; very low for padding."""
        lists = np.arange(len(self), dtype=np.int32) if lists is None else lists
        outputs = _core.blend_outputs(weights, self, lists, self.threads)
        return np.where(self.sample_weights[lists] > 0, outputs, np.float32(-1e4))

    def gradient(self, weights: Floats, lists: Codes, tail: float) -> Doubles:
        """Of these lists' summed losses and anchors."""
        return _core.blend_gradient(weights, self, tail, self.anchors, lists, self.threads)

    def losses(self, outputs: Floats, lists: Codes, tail: float) -> Doubles:
        """Of each of these lists, as ``gradient`` has it, without the anchor."""
        labels, outputs = self.labels[lists], outputs - outputs.max(axis=1, keepdims=True)
        masses = np.exp(outputs.clip(-40)) * self.sample_weights[lists]

        def cross_entropy(rows: slice) -> Doubles:
            log_total = np.log(masses[:, rows].sum(axis=1, keepdims=True) + 1e-30)
            return (labels[:, rows] * (log_total - outputs[:, rows])).sum(axis=1, dtype=float)

        candidates, all_rows = slice(-_core.SAMPLED_ROWS), slice(None)
        return cross_entropy(candidates) + tail * cross_entropy(all_rows)


@dataclass
class ExampleWriter:
    """Each set of examples overwrites the last, since fresh memory costs more than the features."""

    seed: int
    threads: int
    memory: Floats = field(default_factory=lambda: np.zeros(0, np.float32))

    def write(self, weights: Floats, validation: Validation) -> Examples:
        """``weights`` are those of the sum that picks the candidates."""
        first, placement = validation[0][0], validation[0][1].query.placement
        retrievals = {each: each.retrieval(weights, placement) for each in dict(validation)}
        depth = min(DEPTH, max(len(first.members), _core.HEAD_ROWS))
        seen_depth = min(DEPTH // 2, depth) if first.stats.repeats else 0
        count, rows = case_count(validation), depth + seen_depth + _core.SAMPLED_ROWS
        if len(self.memory) < (size := count * rows * len(weights)):
            self.memory = np.empty(size * max(_USUAL_CASES // count, 1), np.float32)
        features = self.memory[:size].reshape(count * rows, -1)
        sample_weights, labels = np.empty((2, count, rows), np.float32)
        anchors, end = np.zeros(count, np.float32), 0
        for signals, (query, answers, scope, _) in validation:
            start, end = end, end + len(answers)
            own_rows = features[start * rows : end * rows]
            out = Examples(own_rows, sample_weights[start:end], labels[start:end], anchors)
            first_stage, seed = (retrievals[signals], depth, seen_depth), (self.seed + end) % 2**63
            signals.native.write_examples(query, *first_stage, answers, seed, out, self.threads)
            anchors[start:end] = _ANCHOR if scope == ALL_ITEMS else 0
        shares = labels[:, : -_core.SAMPLED_ROWS].copy()
        labels[:, : -_core.SAMPLED_ROWS] = shares > 0  # as in NDCG, a repeat adds nothing
        labels *= np.maximum(labels.sum(axis=1, keepdims=True), 1) ** -_ANSWER_POWER
        return Examples(features, sample_weights, labels, anchors, self.threads, shares)


@dataclass(frozen=True)
class Schedule:
    steps: int
    rate: float
    tail: float  # the weight of the loss over all items, beside that over the candidates
    ridge: float  # toward the starting point, in cases
    margin: float = 0  # the standard errors by which it must gain on the cases kept apart
    batch: int = 48
    is_linear: bool = True  # only the cheap features' weights in the linear term are learned


def trained(
    start: Blend, examples: Examples, signals: Signals, schedule: Schedule, rng: Generator
) -> Blend:
    """The best of a few checkpoints on cases kept apart, or ``start`` if none clearly beats it."""
    to_raw, limits = _standardisation(examples, signals, rng)
    order = rng.permutation(len(examples)).astype(np.int32)
    checked_count = min(int(_CHECKED_SHARE * len(order)), schedule.steps * 2) + 20
    checked, train = np.split(order, [checked_count])
    steps = min(schedule.steps, max(_MOST_EPOCHS * len(train) // schedule.batch, 60))
    epochs = [rng.permutation(train) for _ in range(1 + steps * schedule.batch // len(train))]
    batches = np.resize(np.concatenate(epochs), (steps, schedule.batch))
    labels_a_batch = schedule.batch * float(examples.labels.sum()) / len(examples)

    # The point is the change from ``start``, in weights on standardised features.
    point, is_free = np.zeros(start.weights.shape), np.zeros(start.weights.shape, bool)
    if schedule.is_linear:
        is_free[:-1, -1] = signals.native.features()[1]
    else:
        hidden_units = point[:-1, :-1]
        hidden_units[:] = rng.normal(0, 0.7 / np.sqrt(len(hidden_units)), hidden_units.shape)
        is_free[:] = True

    def weights_at(point: Doubles) -> Floats:
        return (start.weights + to_raw @ point).astype(np.float32)

    def losses(weights: Floats) -> Doubles:
        return examples.losses(examples.outputs(weights, checked), checked, schedule.tail)

    average, momentum, squares = point.copy(), np.zeros_like(point), np.zeros_like(point)
    best, best_gain, first_losses = start, 0.0, losses(start.weights)
    for step, batch in enumerate(batches, 1):
        summed = examples.gradient(weights_at(point), batch, schedule.tail)
        penalty = schedule.ridge / len(train) * point
        gradient = is_free * (to_raw.T @ summed / labels_a_batch + penalty)
        momentum += max(0.1, 1 / step) * (gradient - momentum)
        squares += max(0.01, 1 / step) * (gradient * gradient - squares)
        rate = schedule.rate * min(1, 2.2 - 2 * step / steps)
        point -= rate * momentum / (np.sqrt(squares) + 1e-7)
        average += max(_AVERAGING, 6 / (step + 5)) * (point - average)

        is_checkpoint = step * _CHECKS % steps < _CHECKS
        if is_checkpoint:
            gains = first_losses - losses(weights_at(average))
            sure_gain = gains.mean() - schedule.margin * gains.std() / np.sqrt(len(gains))
            if sure_gain > best_gain:
                best = replace(start, weights=weights_at(average), limits=limits)
                best_gain = sure_gain
    return best


def _standardisation(
    examples: Examples, signals: Signals, rng: Generator
) -> tuple[Doubles, Floats]:
    """What turns weights on standardised features into raw ones, and the features' limits."""
    rows = rng.integers(len(examples.features), size=20_000)
    sample = examples.features[rows[examples.sample_weights.ravel()[rows] > 0]]
    least, greatest = sample.min(axis=0), sample.max(axis=0)
    ranges = greatest - least
    columns = [*signals.columns, *(signals.markets.names if signals.markets else ())]
    is_column = np.isin(signals.features, columns)
    least_spreads = np.where(is_column, *_LEAST_SPREADS)
    spreads = np.max([sample.std(axis=0), ranges / 25, least_spreads], axis=0)
    spreads[ranges == 0] = np.inf

    # The last row is for the output layer, and the constant's row takes up the means.
    to_raw, constant = np.diag(np.append(1 / spreads, 1)), signals.features.index("constant")
    to_raw[constant, :-1] = -sample.mean(axis=0) / spreads
    to_raw[constant, constant] = 1
    return to_raw, np.array([least - ranges / 4, greatest + ranges / 4])
