"""The squared error of the ratings: L_r in the paper."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from xdcf.arrays import Array, Floats
from xdcf.data.index import Pairs
from xdcf.models.neural.engine.batches import batches_of
from xdcf.models.neural.engine.device import to_tensor
from xdcf.models.neural.engine.rating_network import RatingNetwork
from xdcf.models.neural.engine.task import Task


@dataclass(eq=False)
class RatingTask(Task):
    network: RatingNetwork
    pairs: Pairs
    residuals: Floats  # the stars, less the prior's score
    kept: Array
    held: Array
    weight: float
    l2: float
    batch_size: int
    calibrated: bool  # whether to scale the corrections down to fit the held-out rows

    def __post_init__(self) -> None:
        self.size = len(self.kept)
        width = 6 * self.network.shape.factors + sum(self.network.own.layers)
        self.step_floats = 3 * min(self.batch_size, self.size) * width
        # Each row pays its share of its vectors' penalty, so an epoch pays l2 · ‖v‖² once for each.
        self._shares = [
            self.l2 / np.maximum(np.bincount(codes[self.kept], minlength=codes.max() + 1), 1)
            for codes in self.pairs[:2]
        ]

    def initialise(self) -> None:
        for tower in self.network.towers:
            *hidden, output = tower.children()
            # Start near the prior, and with every ReLU alive.
            output.get_parameter("weight").mul_(0.1)
            for layer in hidden:
                layer.get_parameter("bias").fill_(0.1)

    def batches(self, rng: np.random.Generator, processes: int) -> list[Array]:
        branch = self.network.shape.branch(self.pairs.domain)
        return batches_of(rng.permutation(self.kept), branch, None, self.batch_size * processes)

    def loss(self, rows: Array, rng: np.random.Generator) -> tuple[Tensor, Tensor | float]:
        pairs = self.pairs.take(rows)
        corrections, used = self.network(pairs)
        errors = corrections - to_tensor(self.residuals[rows], corrections.device)
        shares = [to_tensor(self._shares[side][pairs[side]], errors.device) for side in (0, 1)]
        penalty = sum(
            (vectors * vectors).sum(dim=1) @ share
            for both in used
            for vectors, share in zip(both, shares, strict=True)
        )
        return errors @ errors, penalty

    def validate(self) -> float | None:
        if not len(self.held):
            return None
        corrections = self.held_corrections(self.network)
        errors = self.trust(corrections) * corrections - self.residuals[self.held]
        return float(np.square(errors).mean())

    def held_corrections(self, network: RatingNetwork) -> Floats:
        return network.corrections(self.pairs.take(self.held))

    def trust(self, corrections: Floats) -> float:
        """The factor, from 0 to 1, by which the corrections best fit the held-out rows."""
        if not (len(self.held) and self.calibrated):
            return 1.0
        slope = corrections @ self.residuals[self.held] / (corrections @ corrections + 0.5)
        return float(np.clip(slope, 0, 1))
