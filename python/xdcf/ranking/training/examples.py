"""Validation cases as rows of features, for the blend to learn from."""

from dataclasses import dataclass, field
from typing import Final

import numpy as np

from xdcf import _core
from xdcf.arrays import Codes, Doubles, Floats
from xdcf.ranking.scorer import DEPTH
from xdcf.ranking.training.cases import ALL_ITEMS, Validation, case_count

# The weight of drawing a whole list's probabilities toward a sum of 1.
_ANCHOR: Final = 0.05
# Each of a case's n answers weighs n to minus this power, about as in NDCG.
_ANSWER_POWER: Final = 0.6
_USUAL_CASES: Final = 12_000  # memory for so many costs nothing until it is written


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
        retrievals = {signals: signals.retrieval(weights) for signals in dict(validation)}
        first = validation[0][0]
        depth = min(DEPTH, max(len(first.members), _core.HEAD_ROWS))
        seen_depth = min(DEPTH // 2, depth) if first.stats.repeats else 0
        count, rows = case_count(validation), depth + seen_depth + _core.SAMPLED_ROWS
        if len(self.memory) < (size := count * rows * len(weights)):
            self.memory = np.empty(size * max(_USUAL_CASES // count, 1), np.float32)
        features = self.memory[:size].reshape(count * rows, -1)
        sample_weights, labels = np.empty((2, count, rows), np.float32)
        anchors, end = np.zeros(count, np.float32), 0
        for signals, (query, answers, scope) in validation:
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
