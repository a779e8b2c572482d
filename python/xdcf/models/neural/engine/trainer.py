"""Adam on the joint loss, keeping for each task the weights of its own best epoch."""

import hashlib
import logging
import math
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
from torch import Tensor, nn

from xdcf.arrays import Array, Domains, Floats, Offsets
from xdcf.errors import DataError, ModelFileError, SettingError
from xdcf.models.neural.engine import layers
from xdcf.models.neural.engine.layers import IdEmbeddings, Processes, batches_of, weights_of
from xdcf.models.neural.engine.settings import NeuralModel, Shape
from xdcf.models.training import Training
from xdcf.output_files import require_writable
from xdcf.runtime import progress, require_memory, thread_count
from xdcf.storage.model_file import read_model_file, write_model_file
from xdcf.storage.packing import pack, unpack

logger = logging.getLogger(__name__)

# Tuned, with the other defaults, on the data of bench/test_neural.py.
LEARNING_RATE: Final = 0.016
# With ``anneal``, the rate rises over this first share of the fit and falls over this last share.
_WARM_UP, _COOL_DOWN = 0.02, 0.7
# Of each weight: itself, its gradient, Adam's two moments, and their copies in a checkpoint.
_COPIES: Final = 8
# A fit may resume, or be shared between processes, whatever these settings are.
_INCIDENTAL: Final = ("checkpoint", "device", "distributed", "precision", "threads")
# Validation takes a twenty-fifth of the rows, within this range, but never over a tenth.
_VALIDATION_ROWS: Final = (500, 20_000)


class Task(ABC):
    """One term of the joint loss: a network, the rows that it learns from, and its loss on them."""

    network: nn.Module
    weight: float = 1.0  # the term's λ
    rows: Array
    size: int  # how many ratings, words or items the loss sums over in one epoch
    batch_size: int
    branches: Domains  # by row, the branch of the network that serves it
    lengths: Offsets | None = None  # by row, where rows are sequences
    step_floats: int  # about how many numbers one step holds, beside the weights
    learning_rate: float = LEARNING_RATE
    is_saved = True  # or the network only helps to train the others

    @abstractmethod
    def loss(self, rows: Array, rng: np.random.Generator) -> tuple[Tensor, Tensor | float]:
        """The loss summed over these rows, and their share of any penalty."""

    def batches(self, rng: np.random.Generator, processes: int) -> list[Array]:
        """One epoch's rows, in batches for that many processes to share."""
        budget = self.batch_size * processes * self.size // max(len(self.rows), 1)
        return batches_of(rng.permutation(self.rows), self.branches, budget, self.lengths)

    def initialise(self) -> None:  # noqa: B027
        """Replace any random starting weights with better ones."""

    def validate(self) -> float | None:
        """The mean loss on rows that were held out, if any were."""
        return None


@dataclass
class Checkpoint:
    """A fit between two epochs, which is written in the same safe format as a model file."""

    fingerprint: str  # of the data and the settings
    epochs: int = 0
    losses: dict[str, tuple[float, ...]] = field(default_factory=dict)
    best: dict[str, dict[str, Floats]] = field(default_factory=dict)  # each task's weights
    weights: dict[str, Floats] = field(default_factory=dict)
    moments: dict[str, dict[str, Floats]] = field(default_factory=dict)  # Adam's, by weight


class Trainer:
    """What the tasks of one fit share. Add them to ``tasks``, and then ``run``."""

    def __init__(self, model: NeuralModel[Any], train: Training, shape: Shape) -> None:
        self.model, self.train, self.pairs, self.shape = model, train, train.rows.pairs(), shape
        self.device = layers.choose_device(model.device, required=True)
        self.embeddings = IdEmbeddings(shape)
        self.tasks: dict[str, Task] = {}
        self._turns = iter(()) if model.threads else layers.sparing_cores()
        self.held = np.zeros(len(train), bool)
        if model.patience is not None:
            count = min(len(train) // 10, np.clip(len(train) // 25, *_VALIDATION_ROWS))
            self.held[np.random.default_rng(model.seed).permutation(len(train))[:count]] = True
        settings = {k: x for k, x in model.get_params().items() if k not in _INCIDENTAL}
        self._fingerprint = hashlib.sha256(f"{type(model).__name__}{settings}".encode())
        self.depends_on(*self.pairs, train.rows.stars)

    def depends_on(self, *arrays: Array) -> None:
        """Refuse a checkpoint, or another process, whose fit had other values of these."""
        for array in arrays:
            self._fingerprint.update(np.ascontiguousarray(array).data)

    def run(self, epochs: int) -> Checkpoint:
        """Train for the ``epochs`` that suit the data, unless the model sets its own."""
        self.epochs = self.model.epochs or epochs
        self.processes = Processes.join(self.device) if self.model.distributed else Processes()
        try:
            with layers.using_threads(thread_count(self.model.threads)):
                self._allocate()
                state = self._resume()
                while state.epochs < self.epochs and not self._stalled(state):
                    self._end_epoch(state, self.epoch(state.epochs))
                return state
        except RuntimeError as error:
            # Only a GPU's allocator has an exception of its own.
            on_gpu = isinstance(error, torch.cuda.OutOfMemoryError)
            if on_gpu or "DefaultCPUAllocator" in str(error):
                raise MemoryError(str(error)) from error
            raise
        finally:
            self._optimisers: list[torch.optim.Optimizer] = []  # frees Adam's moments

    @torch.enable_grad()
    def epoch(self, number: int) -> dict[str, float]:
        """One pass over every task's rows. The seed and its number fix its random choices."""
        model, processes = self.model, self.processes
        steps = self.steps(np.random.default_rng([model.seed, number]))
        rng = np.random.default_rng([model.seed, number, 1 + processes.rank])
        totals = {name: torch.zeros((), device=self.device) for name in self.tasks}
        # Adam's decay is the gradient of an L2 penalty, of which each step pays its share.
        for group in self._optimisers[0].param_groups:
            group["weight_decay"] = 2 * group["l2"] / len(steps)
        label = f"Epoch {number + 1} of {self.epochs}"
        for place, step in enumerate(steps if processes.rank else progress(steps, label)):
            next(self._turns, None)
            joint = []
            for name, rows in step.items():
                # A process that is left without rows still has to take part in the step.
                share = rows[processes.rank :: processes.count]
                loss, penalty = self.tasks[name].loss(share if len(share) else rows[:1], rng)
                joint.append((self.tasks[name].weight * loss + penalty) * min(len(share), 1))
                totals[name] += loss.detach() * min(len(share), 1)
            torch.autograd.backward(joint)
            processes.add_gradients(self._dense, self._sparse)
            self.update((number + (place + 0.5) / len(steps)) / self.epochs)
        shares = processes.gather({name: float(total) for name, total in totals.items()})
        means = {name: sum(x[name] for x in shares) / self.tasks[name].size for name in totals}
        if not math.isfinite(sum(means.values())):
            raise SettingError(f"The loss diverged in epoch {number + 1}. Lower learning_rate.")
        return means

    def steps(self, rng: np.random.Generator) -> list[dict[str, Array]]:
        """Each task's batches in a random order, spread evenly over the epoch."""
        batches = {name: x.batches(rng, self.processes.count) for name, x in self.tasks.items()}
        steps: list[dict[str, Array]] = [{} for _ in range(max(map(len, batches.values())))]
        for name, own in batches.items():
            for place, drawn in enumerate(rng.permutation(len(own))):
                steps[place * len(steps) // len(own)][name] = own[drawn]
        return steps

    def update(self, done: float) -> None:
        """One step, when this share of the fit is ``done``."""
        factor = min(done / _WARM_UP, 1, (1 - done) / _COOL_DOWN) if self.model.anneal else 1
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["rate"] * factor
            optimiser.step()
            optimiser.zero_grad()

    def _allocate(self) -> None:
        model, tasks = self.model, self.tasks.values()
        self.network = nn.ModuleDict({name: task.network for name, task in self.tasks.items()})
        # The weights have shapes but no storage yet, so the refusal costs nothing.
        floats = _COPIES * sum(weight.numel() for weight in self.network.parameters())
        floats += sum(task.step_floats for task in tasks) if self.device.type == "cpu" else 0
        advice = "Lower factors, hidden_size, layers or batch_size."
        require_memory(4 * floats, f"This fit of {type(model).__name__}", advice)
        layers.initialise(self.network, model.seed)
        self.network.to(self.device)

        tables = [module for module in self.network.modules() if isinstance(module, IdEmbeddings)]
        self._sparse = [weight for table in tables for weight in table.parameters()]
        groups: list[dict[str, Any]] = []
        for task in tasks:
            rate, sparse = model.learning_rate or task.learning_rate, set(self._sparse)
            own = [x for x in task.network.parameters() if x.requires_grad and x not in sparse]
            for ndim, l2 in [(2, model.network_l2), (1, 0)]:  # the biases are not penalised
                weights = [x for x in own if x.ndim == ndim]
                groups.append({"params": weights, "rate": rate, "l2": l2})
        self._dense = [weight for group in groups for weight in group["params"]]
        self._optimisers = [torch.optim.Adam(groups, fused=True)]
        if self._sparse:
            embeddings = {"params": self._sparse, "rate": model.learning_rate or LEARNING_RATE}
            self._optimisers.append(torch.optim.SparseAdam([embeddings]))

    def _end_epoch(self, state: Checkpoint, losses: dict[str, float]) -> None:
        state.epochs += 1
        for name, task in self.tasks.items():
            state.losses[name] = (*state.losses.get(name, ()), losses[name])
            held_out, key = self.processes.first(task.validate()), f"{name}_validation"
            if held_out is not None:
                state.losses[key] = (*state.losses.get(key, ()), held_out)
            if task.is_saved and (held_out is None or held_out <= min(state.losses[key])):
                state.best[name] = weights_of(task.network)
        logger.info("Epoch %d of %d: losses %s", state.epochs, self.epochs, losses)
        if self.model.checkpoint is not None and self.processes.rank == 0:
            self._record(state)

    def _stalled(self, state: Checkpoint) -> bool:
        """Whether every saved task has gone ``patience`` epochs without a new best."""
        curves = [state.losses.get(f"{name}_validation", (0.0,)) for name in state.best]
        waited = min((len(curve) - 1 - int(np.argmin(curve)) for curve in curves), default=0)
        return self.model.patience is not None and waited >= self.model.patience

    def _resume(self) -> Checkpoint:
        """Rank 0 opens the checkpoint or initialises the weights, and every process takes them."""
        fingerprint = self._fingerprint.hexdigest()
        if len(set(self.processes.gather(fingerprint))) > 1:
            cause = "The processes of this torchrun job have different data or settings."
            advice = "Give each the same, or pass distributed=False to fit a separate model in each"
            raise DataError(f"{cause} {advice}.")
        try:
            opened: Any = self._open(fingerprint) if self.processes.rank == 0 else None
        except ModelFileError as error:
            opened = error
        if isinstance(state := self.processes.first(opened), ModelFileError):
            raise state
        self.network.load_state_dict({name: torch.tensor(x) for name, x in state.weights.items()})
        for kind, optimiser in enumerate(self._optimisers):
            saved = optimiser.state_dict()
            for place in range(sum(len(group["params"]) for group in saved["param_groups"])):
                if moments := state.moments.get(f"{kind}.{place}"):
                    saved["state"][place] = {name: torch.tensor(x) for name, x in moments.items()}
                    saved["state"][place]["step"] = int(moments["step"])
            optimiser.load_state_dict(saved)
        return state

    @torch.no_grad()
    def _open(self, fingerprint: str) -> Checkpoint:
        """The fit so far, which starts afresh if the file is missing or empty."""
        path = self.model.checkpoint
        if path is None or not os.path.isfile(path) or not os.path.getsize(path):
            for task in self.tasks.values():
                task.initialise()
            # A path that cannot be written then fails before the first epoch.
            return self._record(Checkpoint(fingerprint))
        description, arrays = read_model_file(Path(path))
        saved = description.get("checkpoint")
        if saved is None or saved["fingerprint"] != fingerprint:
            holds = "a model" if saved is None else "a fit with other data or settings"
            cause = f"{path} holds {holds}, so this fit cannot resume from it."
            raise ModelFileError(f"{cause} Delete it, or give checkpoint= another path.")
        return unpack(Checkpoint, saved, "checkpoint", arrays)

    def _record(self, state: Checkpoint) -> Checkpoint:
        """Put the present weights and moments in the checkpoint, and write it if it has a file."""
        state.weights = weights_of(self.network)
        state.moments = {
            f"{kind}.{place}": {k: torch.as_tensor(x).float().cpu().numpy() for k, x in own.items()}
            for kind, optimiser in enumerate(self._optimisers)
            for place, own in optimiser.state_dict()["state"].items()
        }
        if self.model.checkpoint is not None:
            path, arrays = Path(self.model.checkpoint), dict[str, Array]()
            require_writable(path, "checkpoint")
            saved = pack(state, "checkpoint", arrays)
            description = {"model": "training checkpoint", "checkpoint": saved}
            write_model_file(path, description, arrays, "checkpoint")
        return state
