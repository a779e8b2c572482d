"""One copy of a model's arrays for all processes, in memory files that have no name.

Nothing else can write to such a file, and it is freed once no process maps it. Only Linux has
them. Elsewhere no array is shared, so ``send`` copies them all.
"""

import ctypes
import io
import mmap
import os
import pickle
import socket
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import IO, Any, TypeVar

import numpy as np
import pyarrow as pa

from xdcf.storage.packing import Stored

_Value = TypeVar("_Value")

# The mapped files by descriptor. Each lives as long as any array in it.
_blocks = weakref.WeakValueDictionary[int, mmap.mmap]()
_lock = threading.Lock()


def shared(value: _Value) -> _Value:
    """A copy whose arrays are read-only and shared. Those that are so already stay in place."""
    with suppress(AttributeError, OSError), open(os.memfd_create("xdcf"), "wb") as file:
        pickler = _Pickler(stream := io.BytesIO(), file)
        pickler.dump(value)
        file.flush()
        if file.tell():
            with _lock:
                own = os.dup(file.fileno())
                pickler.blocks[file.fileno()] = _blocks[own] = _mapped(own)
        return _Unpickler(io.BytesIO(stream.getvalue()), pickler.blocks.__getitem__).load()
    return value


def send(value: Any, stream: IO[bytes], descriptors: socket.socket) -> None:
    """Shared arrays go as their files' descriptors, and any others through ``stream``."""
    _Pickler(stream, None, descriptors).dump(value)
    stream.flush()


def receive(stream: IO[bytes], descriptors: socket.socket) -> Any:
    next_block = cache(lambda _: _mapped(socket.recv_fds(descriptors, 1, 1)[1][0]))
    return _Unpickler(stream, next_block).load()


def release_memory() -> None:
    """Return to the system what Arrow's allocator and C's have kept of freed arrays."""
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


class _Pickler(pickle.Pickler):
    def __init__(self, stream: IO[bytes], file: Any, descriptors: Any = None) -> None:
        super().__init__(stream, 5)  # which gives each array's bytes as a buffer, with no copy
        self._file, self._descriptors, self._sent = file, descriptors, set[int]()
        with _lock:
            self.blocks = dict(_blocks.items())

    def reducer_override(self, part: Any) -> Any:
        """With the tables that it has derived, which each worker would otherwise build again."""
        if not isinstance(part, Stored):
            return NotImplemented
        tables = {name: x for name, x in vars(part).items() if isinstance(x, np.ndarray | list)}
        return object.__new__, (type(part),), part.__getstate__() | tables

    def persistent_id(self, part: Any) -> tuple[int, int, int] | None:
        """A buffer's file, start and length."""
        if type(part) is not pickle.PickleBuffer or not (data := part.raw()):
            return None
        for key, block in self.blocks.items():
            if 0 <= (start := _address(data) - _address(block)) < len(block):
                if self._descriptors and key not in self._sent:
                    socket.send_fds(self._descriptors, [b"."], [key])
                    self._sent.add(key)
                return key, start, len(data)
        if self._file is None:
            return None
        start = self._file.seek(-self._file.tell() % 64, os.SEEK_CUR)  # on a cache line
        return self._file.fileno(), start, self._file.write(data)


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], block_of: Callable[[int], mmap.mmap]) -> None:
        super().__init__(stream)
        self._block_of = block_of

    def persistent_load(self, place: tuple[int, int, int]) -> memoryview:
        return memoryview(self._block_of(place[0]))[place[1] :][: place[2]]


def _mapped(descriptor: int) -> mmap.mmap:
    block = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    weakref.finalize(block, os.close, descriptor)
    return block


def _address(data: Any) -> int:
    return np.frombuffer(data, np.uint8).ctypes.data
