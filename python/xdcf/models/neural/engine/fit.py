"""What the tasks of one fit share: its rows, the user and item vectors, and the trainer."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from xdcf.arrays import Array
from xdcf.models.neural.engine.checkpoint import Checkpoint
from xdcf.models.neural.engine.device import choose_device, using_threads
from xdcf.models.neural.engine.layers import Vectors
from xdcf.models.neural.engine.processes import Processes, own_device
from xdcf.models.neural.engine.task import Task
from xdcf.models.neural.engine.trainer import Plan, Trainer
from xdcf.models.neural.shapes import Shape
from xdcf.models.training import Training

if TYPE_CHECKING:
    from xdcf.models.neural.model import NeuralModel

# A fit may resume, or be shared between processes, whatever these settings are.
_INCIDENTAL: Final = ("checkpoint", "device", "distributed", "precision", "threads")


class Fit:
    def __init__(self, model: "NeuralModel[Any]", train: Training) -> None:
        self.model, self.train, self.pairs = model, train, train.rows.pairs()
        self.device = choose_device(own_device(model.device), required=True)
        self.shape: Shape = model._shape(train)
        self.vectors = Vectors(self.shape)
        self.tasks: dict[str, Task] = {}
        self.held = np.zeros(len(train), bool)
        if model.patience is not None:
            rows = len(train)
            count = min(rows // 10, max(rows // 25, 500), 20_000)
            self.held[np.random.default_rng(model.seed).permutation(rows)[:count]] = True
        settings = {k: x for k, x in model.get_params().items() if k not in _INCIDENTAL}
        self._fingerprint = hashlib.sha256(f"{type(model).__name__}{settings}".encode())
        self.depends_on(*self.pairs, train.rows.stars)

    def depends_on(self, *arrays: Array) -> None:
        for array in arrays:
            self._fingerprint.update(np.ascontiguousarray(array).data)

    def trainer(self, epochs: int) -> Trainer:
        """``epochs`` is what suits the data, and the model's setting overrides it."""
        model = self.model
        plan = Plan(
            model.epochs or epochs,
            model.learning_rate,
            model.anneal,
            model.network_l2,
            model.patience,
            model.seed,
        )
        processes = Processes.join(self.device) if model.distributed else Processes()
        return Trainer(self.tasks, plan, self.device, processes)

    def run(self, epochs: int) -> Checkpoint:
        path = None if self.model.checkpoint is None else Path(self.model.checkpoint)
        with using_threads(self.model._threads):
            return self.trainer(epochs).run(path, self._fingerprint.hexdigest())
