"""The processes that share one fit: those that torchrun started, or this one alone."""

import atexit
import socket
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import torch
from torch import distributed, nn

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Processes:
    """Each holds the whole network and a slice of every batch, and they add their gradients."""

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
