"""Where torch computes, on how many threads, and at what precision."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor

from xdcf import _core
from xdcf.arrays import Array
from xdcf.errors import SettingError

_lock = threading.Lock()
# The caller's thread count, once for each call in progress.
_callers_threads: list[int] = []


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


def softmax_precision(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    """bfloat16 for the softmax's matrix product, by default where a GPU has it in hardware."""
    native = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    enabled = native if precision == "auto" else precision == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def to_tensor(array: Array, device: torch.device) -> Tensor:
    """A copy on the device, with whole numbers as the int64 that torch indexes by."""
    kind = torch.int64 if array.dtype.kind in "iu" else torch.float32
    return torch.tensor(array, dtype=kind, device=device)
