"""The parts that the networks share, and the devices, threads and processes that run them.

No part touches torch's global random state. Each is built without values, and is then either
initialised from a generator or given saved weights.
"""

import atexit
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from xdcf import _core
from xdcf.arrays import Array, Domains, Floats, Offsets
from xdcf.data.index import Pairs
from xdcf.errors import SettingError
from xdcf.models.neural.engine.settings import Shape

_Value = TypeVar("_Value")

_lock = threading.Lock()
# The caller's thread count, once for each call in progress.
_callers_threads: list[int] = []

# Of the user and item embeddings: small, so that a fit starts near the baseline.
_START_DEVIATION: Final = 0.03
_WATCHED_SECONDS, _LEAST_CORE_SHARE, _SPARED_SECONDS = 0.1, 0.7, 30


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Run torch on this many threads, and then give the caller's own count back."""
    with _lock:
        # A new thread inherits the last count set, which may be that of a call in progress.
        own = torch.get_num_threads()
        _callers_threads.append(_callers_threads[0] if _callers_threads else own)
        # In a forked child torch would wait for ever on the threads of its parent.
        torch.set_num_threads(1 if _core.is_forked_child() else count)
    try:
        yield
    finally:
        with _lock:
            torch.set_num_threads(_callers_threads.pop())


def sparing_cores() -> Iterator[None]:
    """Take a turn at each step. While the machine is busy, torch then runs on one thread.

    Its threads spin for each other, which makes a fit twenty times as slow when they lack cores.
    """
    threads = torch.get_num_threads()
    while True:
        start, worked = time.monotonic(), time.thread_time()
        while (passed := time.monotonic() - start) < _WATCHED_SECONDS:
            yield
        if time.thread_time() - worked < _LEAST_CORE_SHARE * passed:
            torch.set_num_threads(1)
            while time.monotonic() - start < _SPARED_SECONDS:
                yield
            torch.set_num_threads(threads)


def choose_device(name: str, *, required: bool) -> torch.device:
    """The device that a setting names. Unless it is ``required``, the CPU replaces a missing GPU.

    Under torchrun, the processes of a machine take its GPUs in turn.
    """
    if name == "cpu":
        return torch.device("cpu")
    cause = "torch sees no CUDA devices"
    if torch.cuda.is_available():
        try:
            index = torch.cuda.current_device()
        except RuntimeError as error:  # as in a child that was forked after CUDA was used
            cause = f"CUDA cannot start ({error})"
        else:
            count = torch.cuda.device_count()
            index = int(name.partition(":")[2] or int(os.environ.get("LOCAL_RANK", index)) % count)
            if index < count:
                return torch.device("cuda", index)
            cause = f"torch sees {count} CUDA devices"
    if required and name != "auto":
        raise SettingError(f'device={name!r} was asked for, but {cause}. Use "auto" or "cpu".')
    return torch.device("cpu")


def to_tensor(array: Array, device: torch.device) -> Tensor:
    """A copy on the device, with whole numbers as the int64 that torch indexes by."""
    kind = torch.int64 if array.dtype.kind in "iu" else torch.float32
    return torch.tensor(array, dtype=kind, device=device)


@dataclass(frozen=True)
class Processes:
    """Those that share a fit. Each holds the whole network and a slice of every batch."""

    rank: int = 0
    count: int = 1
    uses_nccl: bool = False

    @classmethod
    def join(cls, device: torch.device) -> Self:
        """The caller's process group, which is started here under torchrun if there is none."""
        if not distributed.is_available():
            return cls()
        has_nccl = device.type == "cuda" and distributed.is_nccl_available()
        if not distributed.is_initialized():
            if not distributed.is_torchelastic_launched():
                return cls()
            distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
            atexit.register(_leave)
        processes = cls(distributed.get_rank(), distributed.get_world_size())
        # NCCL refuses two processes on one GPU. They then add their gradients on the CPU.
        gpus = processes.gather((socket.gethostname(), device.index) if has_nccl else None)
        return replace(processes, uses_nccl=len(set(gpus) - {None}) == processes.count)

    def gather(self, value: _Value) -> list[_Value]:
        """Every process's value, by rank."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def first(self, value: _Value) -> _Value:
        """The value that rank 0 has."""
        box: list[Any] = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box, 0)
        return box[0]

    def add_gradients(self, dense: list[nn.Parameter], sparse: list[nn.Parameter]) -> None:
        """Sum across processes. All ran the same branches, so the same weights have gradients."""
        if self.count == 1:
            return
        gradients = [weight.grad for weight in dense if weight.grad is not None]
        if gradients:
            flat = torch.cat([gradient.flatten() for gradient in gradients])
            flat = flat if self.uses_nccl else flat.cpu()
            distributed.all_reduce(flat)
            sums = flat.split_with_sizes([gradient.numel() for gradient in gradients])
            for gradient, total in zip(gradients, sums, strict=True):
                gradient.copy_(total.view_as(gradient))
        for weight in sparse:
            if weight.grad is not None:
                # Only gloo adds sparse tensors, and only the touched rows travel.
                rows = weight.grad.coalesce().cpu()
                distributed.all_reduce(rows)
                weight.grad = rows.to(weight.device)


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def blank(*size: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(size, device="meta"))


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, device="meta")


class IdEmbeddings(nn.Module):
    """The user and item embeddings, v_u and v_i. Row 0 stays zero and serves an unknown ID.

    Their gradients are sparse, so a step costs the same however many users and items there are.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.users = blank(shape.users + 1, shape.factors)
        self.items = blank(shape.items + 1, shape.factors)

    def forward(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        embed = partial(functional.embedding, padding_idx=0, sparse=True)
        user, item = (to_tensor(codes + 1, self.users.device) for codes in pairs[:2])
        return embed(user, self.users), embed(item, self.items)


def initialise(network: nn.Module, seed: int) -> None:
    """Give a blank network its starting weights, on the CPU. Bare parameters start at zero."""
    generator = torch.Generator().manual_seed(seed)
    network.to_empty(device="cpu")
    with torch.no_grad():
        for module in network.modules():
            for name, weight in module.named_parameters(recurse=False):
                if isinstance(module, IdEmbeddings):
                    weight.normal_(0, _START_DEVIATION, generator=generator)[0] = 0
                elif name.startswith("weight"):
                    bound = (3 / weight.shape[1]) ** 0.5
                    weight.uniform_(-bound, bound, generator=generator)
                else:
                    weight.zero_()


def weights_of(network: nn.Module) -> dict[str, Floats]:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def restore(network: nn.Module, weights: dict[str, Floats], device: torch.device) -> nn.Module:
    """A blank network with saved weights in it, ready to predict."""
    tensors = {name: torch.tensor(value) for name, value in weights.items()}
    network.load_state_dict(tensors, assign=True)
    return network.to(device).requires_grad_(False).eval()


def batches_of(rows: Array, branch: Domains, budget: int, lengths: Offsets | None) -> list[Array]:
    """Cut ``rows`` into batches of one branch and like lengths, of up to ``budget`` padded steps.

    Without lengths the budget counts rows. Rows that tie keep their order.
    """
    keys: list[Array] = [branch[rows]] if lengths is None else [-lengths[rows], branch[rows]]
    rows = rows[np.lexsort(keys)]
    batches = []
    for group in np.split(rows, np.flatnonzero(np.diff(branch[rows])) + 1):
        start = 0
        while start < len(group):
            size = budget if lengths is None else max(budget // lengths[group[start]], 1)
            batches.append(group[start : start + size])
            start += size
    return batches
