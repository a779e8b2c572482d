"""One term of the joint loss."""

from abc import ABC, abstractmethod
from typing import ClassVar, Final

import numpy as np
from torch import Tensor, nn

from xdcf.arrays import Array

# Tuned, with the other defaults, on the data of bench/test_neural.py.
LEARNING_RATE: Final = 0.016


class Task(ABC):
    """A network, the rows that it learns from, and its loss on them."""

    network: nn.Module
    weight: float  # the term's λ
    size: int  # how many ratings, words or items the loss sums over in one epoch
    step_floats: int  # about how many numbers one step holds, beside the weights

    # Whether the fitted model keeps this network, or it only helps to train the others.
    is_saved: ClassVar[bool] = True

    @property
    def learning_rate(self) -> float:
        """The rate that suits this task's network."""
        return LEARNING_RATE

    def initialise(self) -> None:
        """Replace any random starting weights with better ones."""
        return

    @abstractmethod
    def batches(self, rng: np.random.Generator, processes: int) -> list[Array]:
        """One epoch's rows, in batches for that many processes to share."""

    @abstractmethod
    def loss(self, rows: Array, rng: np.random.Generator) -> tuple[Tensor, Tensor | float]:
        """The loss summed over these rows, and their share of any penalty."""

    def validate(self) -> float | None:
        """The mean loss on rows that were held out, if any were."""
        return None
