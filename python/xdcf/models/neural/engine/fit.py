"""What the tasks of one fit share: its rows, the user and item vectors, and the trainer."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import numpy as np
import torch

from xdcf.arrays import Array
from xdcf.models.neural.engine.checkpoint import Checkpoint
from xdcf.models.neural.engine.device import choose_device, using_threads
from xdcf.models.neural.engine.layers import Vectors
from xdcf.models.neural.engine.processes import Processes
from xdcf.models.neural.engine.task import Task
from xdcf.models.neural.engine.trainer import Trainer
from xdcf.models.neural.shapes import Shape
from xdcf.models.training import Training

if TYPE_CHECKING:
    from xdcf.models.neural.model import NeuralModel

# A fit may resume, or be shared between processes, whatever these settings are.
_INCIDENTAL: Final = ("checkpoint", "device", "distributed", "precision", "threads")
# Validation takes a twenty-fifth of the rows, within this range, but never over a tenth.
_VALIDATION_ROWS: Final = (500, 20_000)


class Fit:
    def __init__(self, model: "NeuralModel[Any]", train: Training) -> None:
        self.model, self.train, self.pairs = model, train, train.rows.pairs()
        self.device = choose_device(model.device, required=True)
        self.shape: Shape = model._shape(train)
        self.vectors = Vectors(self.shape)
        self.tasks: dict[str, Task] = {}
        self.held = np.zeros(len(train), bool)
        if model.patience is not None:
            rows = len(train)
            count = min(rows // 10, np.clip(rows // 25, *_VALIDATION_ROWS))
            self.held[np.random.default_rng(model.seed).permutation(rows)[:count]] = True
        settings = {k: x for k, x in model.get_params().items() if k not in _INCIDENTAL}
        self._fingerprint = hashlib.sha256(f"{type(model).__name__}{settings}".encode())
        self.depends_on(*self.pairs, train.rows.stars)

    def depends_on(self, *arrays: Array) -> None:
        """Refuse a checkpoint, or another process, whose fit had other values of these."""
        for array in arrays:
            self._fingerprint.update(np.ascontiguousarray(array).data)

    def run(self, epochs: int) -> Checkpoint:
        """Train for the ``epochs`` that suit the data, unless the model sets its own."""
        model = self.model
        path = None if model.checkpoint is None else Path(model.checkpoint)
        processes = Processes.join(self.device) if model.distributed else Processes()
        try:
            with using_threads(model._threads):
                trainer = Trainer(self.tasks, model, model.epochs or epochs, self.device, processes)
                return trainer.run(path, self._fingerprint.hexdigest())
        except RuntimeError as error:
            # Only a GPU's allocator has an exception of its own.
            if isinstance(error, torch.cuda.OutOfMemoryError) or "DefaultCPUAllocator" in str(
                error
            ):
                raise MemoryError(str(error)) from error
            raise
