"""Adam on the joint loss, keeping for each task the weights of its own best epoch."""

import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import numpy as np
import torch
from torch import nn

from xdcf.arrays import Array
from xdcf.errors import DataError, ModelFileError, SettingError
from xdcf.memory import require_memory
from xdcf.models.neural.engine.checkpoint import Checkpoint
from xdcf.models.neural.engine.layers import Vectors, initialise, weights_of
from xdcf.models.neural.engine.processes import Processes
from xdcf.models.neural.engine.task import LEARNING_RATE, Task
from xdcf.runtime import progress

if TYPE_CHECKING:
    from xdcf.models.neural.model import NeuralModel

logger = logging.getLogger(__name__)

# With ``anneal``, the rate rises over this first share of the fit and falls over this last share.
_WARM_UP: Final = 0.02
_COOL_DOWN: Final = 0.7
# Of each weight: itself, its gradient, Adam's two moments, and their copies in a checkpoint.
_COPIES: Final = 8


class Trainer:
    def __init__(
        self,
        tasks: dict[str, Task],
        settings: "NeuralModel[Any]",
        epochs: int,
        device: torch.device,
        processes: Processes,
    ) -> None:
        self.tasks, self.settings, self.epochs, self.processes = tasks, settings, epochs, processes
        self.network = nn.ModuleDict({name: task.network for name, task in tasks.items()})
        # The weights have shapes but no storage yet, so the refusal costs nothing.
        floats = _COPIES * sum(weight.numel() for weight in self.network.parameters())
        floats += sum(task.step_floats for task in tasks.values()) if device.type == "cpu" else 0
        advice = "Lower factors, hidden_size, layers or batch_size."
        require_memory(4 * floats, f"This fit of {type(settings).__name__}", advice)
        initialise(self.network, settings.seed)
        self.device = device
        self.network.to(device)
        tables = [module for module in self.network.modules() if isinstance(module, Vectors)]
        self._sparse = [weight for table in tables for weight in table.parameters()]
        groups = [group for task in tasks.values() for group in self._groups(task)]
        self._dense = [weight for group in groups for weight in group["params"]]
        self._optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(groups, fused=True)]
        if self._sparse:
            vectors = {"params": self._sparse, "rate": settings.learning_rate or LEARNING_RATE}
            self._optimisers.append(torch.optim.SparseAdam([vectors]))

    def run(self, path: Path | None, fingerprint: str) -> Checkpoint:
        """Train, from the checkpoint at ``path`` if there is one, and write it after each epoch."""
        state = self._begin(path, fingerprint)
        while state.epochs < self.epochs and not self._stalled(state):
            losses = self.epoch(state.epochs)
            state.epochs += 1
            for name, task in self.tasks.items():
                state.losses[name] = (*state.losses.get(name, ()), losses[name])
                held_out, key = self.processes.first(task.validate()), f"{name}_validation"
                if held_out is not None:
                    state.losses[key] = (*state.losses.get(key, ()), held_out)
                if task.is_saved and (held_out is None or held_out <= min(state.losses[key])):
                    state.best[name] = weights_of(task.network)
            logger.info("Epoch %d of %d: losses %s", state.epochs, self.epochs, losses)
            if path is not None and self.processes.rank == 0:
                self._record(state)
                state.write(path)
        return state

    @torch.enable_grad()
    def epoch(self, number: int) -> dict[str, float]:
        """One pass over every task's rows. The seed and its number fix its random choices."""
        seed, processes = self.settings.seed, self.processes
        steps = self._steps(np.random.default_rng([seed, number]))
        rng = np.random.default_rng([seed, number, 1 + processes.rank])
        totals = {name: torch.zeros((), device=self.device) for name in self.tasks}
        # Adam's decay is the gradient of an L2 penalty, of which each step pays its share.
        for group in self._optimisers[0].param_groups:
            group["weight_decay"] = 2 * group["l2"] / len(steps)
        label = f"Epoch {number + 1} of {self.epochs}"
        for place, step in enumerate(steps if processes.rank else progress(steps, label)):
            joint = []
            for name, rows in step.items():
                # A process that is left without rows still has to take part in the step.
                share = rows[processes.rank :: processes.count]
                loss, penalty = self.tasks[name].loss(share if len(share) else rows[:1], rng)
                joint.append((self.tasks[name].weight * loss + penalty) * min(len(share), 1))
                totals[name] += loss.detach() * min(len(share), 1)
            torch.autograd.backward(joint)
            processes.add_gradients(self._dense, self._sparse)
            self._update((number + (place + 0.5) / len(steps)) / self.epochs)
        shares = processes.gather({name: float(total) for name, total in totals.items()})
        means = {name: sum(x[name] for x in shares) / self.tasks[name].size for name in totals}
        if not math.isfinite(sum(means.values())):
            raise SettingError(f"The loss diverged in epoch {number + 1}. Lower learning_rate.")
        return means

    def _groups(self, task: Task) -> list[dict[str, Any]]:
        """A task's own weights for Adam: the matrices, and the biases, which are not penalised."""
        own = [
            weight
            for weight in task.network.parameters()
            if weight.requires_grad and not any(weight is table for table in self._sparse)
        ]
        rate = self.settings.learning_rate or task.learning_rate
        return [
            {"params": [weight for weight in own if weight.ndim == ndim], "rate": rate, "l2": l2}
            for ndim, l2 in [(2, self.settings.network_l2), (1, 0)]
        ]

    def _steps(self, rng: np.random.Generator) -> list[dict[str, Array]]:
        """Each task's batches in a random order, spread evenly over the epoch."""
        batches = {
            name: task.batches(rng, self.processes.count) for name, task in self.tasks.items()
        }
        steps: list[dict[str, Array]] = [{} for _ in range(max(map(len, batches.values())))]
        for name, own in batches.items():
            for place, drawn in enumerate(rng.permutation(len(own))):
                steps[place * len(steps) // len(own)][name] = own[drawn]
        return steps

    def _update(self, done: float) -> None:
        """One step, when this share of the fit is ``done``."""
        factor = min(done / _WARM_UP, 1, (1 - done) / _COOL_DOWN) if self.settings.anneal else 1
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["rate"] * factor
            optimiser.step()
            optimiser.zero_grad()

    def _stalled(self, state: Checkpoint) -> bool:
        """Whether every task has gone ``patience`` epochs without a new best."""
        held_out = [
            state.losses.get(f"{name}_validation", (0.0,))
            for name, task in self.tasks.items()
            if task.is_saved
        ]
        waited = min(len(losses) - 1 - int(np.argmin(losses)) for losses in held_out)
        return self.settings.patience is not None and waited >= self.settings.patience

    def _begin(self, path: Path | None, fingerprint: str) -> Checkpoint:
        """Rank 0 opens the checkpoint or initialises the weights, and every process takes them."""
        if len(set(self.processes.gather(fingerprint))) > 1:
            raise DataError(
                "The processes of this torchrun job have different data or settings. Give each "
                "the same, or pass distributed=False to fit a separate model in each."
            )
        state: Checkpoint | ModelFileError = Checkpoint(fingerprint)
        if self.processes.rank == 0:
            try:
                state = self._open(path, fingerprint)
            except ModelFileError as error:
                state = error
        state = self.processes.first(state)
        if isinstance(state, ModelFileError):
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

    def _open(self, path: Path | None, fingerprint: str) -> Checkpoint:
        state = Checkpoint.open(path, fingerprint)
        if not state.weights:
            with torch.no_grad():
                for task in self.tasks.values():
                    task.initialise()
            self._record(state)
            if path is not None:
                state.write(path)  # a path that cannot be written fails before the first epoch
        return state

    def _record(self, state: Checkpoint) -> None:
        state.weights = weights_of(self.network)
        state.moments = {
            f"{kind}.{place}": {
                name: torch.as_tensor(value).float().cpu().numpy() for name, value in own.items()
            }
            for kind, optimiser in enumerate(self._optimisers)
            for place, own in optimiser.state_dict()["state"].items()
        }
