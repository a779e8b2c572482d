"""The cost of the next word: exact, or estimated from a sample of the vocabulary."""

from typing import Final

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from xdcf.arrays import Codes, Doubles
from xdcf.models.neural.engine.device import to_tensor

# Exact costs are worked out for this many logits at a time, which stay in the cache.
_CELLS: Final = 1 << 20


def exact_costs(features: Tensor, weights: Tensor, bias: Tensor, targets: Codes) -> Tensor:
    """−log p of each target."""
    step = max(_CELLS // len(bias), 64)
    blocks = zip(features.split(step), to_tensor(targets, bias.device).split(step), strict=True)  # type: ignore[no-untyped-call]
    return torch.cat(
        [
            functional.cross_entropy(functional.linear(x, weights, bias), y, reduction="none")
            for x, y in blocks
        ]
    )


class SampledSoftmax:
    """Weighs each target against about ``samples`` other words, drawn anew for each batch.

    Common words are always drawn. A rarer one stands for 1 / (its chance of being drawn) words like
    it, so the softmax's denominator is estimated without bias (Bengio and Senécal, 2008).
    """

    def __init__(self, counts: Doubles, samples: int | None) -> None:
        self._chances = None
        if samples is not None and 1.5 * samples < len(counts):
            from scipy.optimize import brentq

            weights = (counts + 1) ** 0.75
            scale = brentq(lambda scale: np.minimum(scale * weights, 1).sum() - samples, 0, 1)
            self._chances = np.minimum(scale * weights, 1)
            self._ends = np.cumsum(self._chances)
            self._samples = samples

    def costs(
        self, features: Tensor, weights: Tensor, bias: Tensor, targets: Codes, luck: float
    ) -> Tensor:
        """An estimate of −log p of each target. ``luck``, from 0 to 1, chooses the sample."""
        if self._chances is None:
            return exact_costs(features, weights, bias, targets)
        # Evenly spaced points on the chances laid end to end draw each word at most once.
        drawn = np.searchsorted(self._ends[:-1], luck + np.arange(self._samples), "right")
        device, count = bias.device, len(drawn)
        needed = to_tensor(np.concatenate([drawn, targets]), device)
        vectors = functional.embedding(needed, weights).split_with_sizes([count, len(targets)])
        biases = bias.index_select(0, needed).split_with_sizes([count, len(targets)])
        stand_for = to_tensor(-np.log(self._chances[drawn]), device)
        rivals = functional.linear(features, vectors[0], biases[0] + stand_for).float()
        column = np.minimum(np.searchsorted(drawn, targets), count - 1)
        hits = np.flatnonzero(drawn[column] == targets)
        with torch.no_grad():  # a target is not its own rival
            rivals[to_tensor(hits, device), to_tensor(column[hits], device)] = -30
        own = (features * vectors[1]).sum(dim=1) + biases[1]
        return functional.softplus(rivals.logsumexp(dim=1) - own)
