"""``Shards`` whose parts are on Dask workers.

Every task is pure and keeps its lineage back to the files, so Dask redoes what dies with a worker.
Sums are added in an order that is fixed beforehand, so they come out the same wherever they ran.
"""

import logging
import operator
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, Final, Self, TypeAlias, TypeVar

import cloudpickle
import numpy as np
import pyarrow as pa

from xdcf.arrays import Array
from xdcf.errors import MemoryLimitError, MissingExtraError, SettingError
from xdcf.ranking.shards import Adder, Shards, Work
from xdcf.runtime import free_memory, serial_blas

try:
    import distributed
except ImportError as error:
    raise MissingExtraError.of("A cluster", "dask") from error

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")
Named: TypeAlias = dict[str, Any]  # keyword arguments that are passed on

# Up to this much in all, each task carries its own copy of the arguments, which saves a step.
_INLINE_BYTES: Final = 8_000_000

_log = logging.getLogger(__name__)
_TRAFFIC: Final = "%s: %d bytes %s"


class Parcel:
    """The wrapper in which every value is held by a worker, sent to another, or spilled to disk.

    Dask alone would guess the size of our dataclasses, and so fail to spill them. It would also
    hand back their arrays at any address, where the core needs them aligned.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    @cached_property
    def size(self) -> int:
        """The bytes that it takes to send."""
        header, buffers = self._packed()
        return len(header) + sum(map(len, buffers))

    def __sizeof__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, self._packed()

    def _packed(self) -> tuple[bytes, list[Array]]:
        """No array is copied."""
        buffers: list[pickle.PickleBuffer] = []
        header = cloudpickle.dumps(self.value, 5, buffers.append)
        return header, [np.frombuffer(each.raw(), np.uint8) for each in buffers]


def _unpacked(header: bytes, buffers: list[Array]) -> Parcel:
    owned = [np.require(each, requirements=["OWNDATA", "WRITEABLE"]) for each in buffers]
    return Parcel(pickle.loads(header, buffers=owned))


@dataclass(frozen=True)
class Workers:
    """The workers that a client had when the work began. Each runs one task of ours at a time."""

    client: Any
    addresses: tuple[str, ...]
    threads: int  # of the worker that has fewest
    memory: int  # the lowest limit, in bytes

    @classmethod
    def of(cls, client: Any) -> Self:
        if not isinstance(client, distributed.Client):
            raise SettingError(f"client must be a dask.distributed.Client, not {client!r}.")
        cluster: Any = client  # Dask annotates only part of it
        if not (threads := cluster.nthreads()):
            raise SettingError("The cluster has no workers. Start some, or wait for them to join.")
        memory = min(cluster.run(_memory_limit, on_error="ignore").values())
        return cls(client, tuple(sorted(threads)), min(threads.values()), memory)

    def __len__(self) -> int:
        return len(self.addresses)

    def spread(self, parts: Sequence[_Part]) -> "ClusterShards[_Part]":
        """Small descriptions of work, such as names of files, dealt out in turn."""
        return ClusterShards(self, [self.send(Parcel(x), at) for at, x in enumerate(parts)])

    def submit(self, place: int, task: Callable[..., Parcel], *inputs: Any) -> Any:
        """Run a task on the worker of this place, or on another if that one is gone or busy."""
        preferred = {"workers": [self.addresses[place % len(self)]], "allow_other_workers": True}
        return self.client.submit(task, *inputs, pure=False, **preferred)

    def send(self, parcel: Parcel, place: int = 0) -> Any:
        """Hand a value to one worker, from which the others fetch it.

        It goes as a task, which the scheduler can repeat. Scattered data dies with its worker.
        """
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.submit(place, partial(_same, parcel))

    def in_rounds(self, count: int, start: Callable[[int], Any]) -> list[Any]:
        """Each place's future, or list of them, begun by ``start`` for one a worker at a time."""
        started: list[Any] = []
        for place in range(count):
            if place and place % len(self) == 0:
                _finish(started[-len(self) :])
            started.append(start(place))
        return started


class ClusterShards(Shards[_Part]):
    """Part ``n`` is on worker ``n`` modulo their number, which spills it to disk if it must."""

    def __init__(self, workers: Workers, futures: Sequence[Any]) -> None:
        self.workers, self.futures = workers, futures

    def __len__(self) -> int:
        return len(self.futures)

    def map(self, work: Work[_Result], *arguments: Any) -> "ClusterShards[_Result]":
        workers, parts, job = self.workers, self.futures, self._send(work, arguments)
        done = workers.in_rounds(len(self), lambda at: workers.submit(at, _apply, job, parts[at]))
        return ClusterShards(workers, done)

    def total(self, work: Work[_Result], *arguments: Any, add: Adder = operator.add) -> _Result:
        """Each worker adds up its own parts one by one, and then the workers add in pairs."""
        workers = self.workers
        job, sums = self._send(work, arguments, add), dict[int, Any]()
        for at, part in enumerate(self.futures):
            place = at % len(workers)
            sums[place] = workers.submit(place, _accumulate, job, part, sums.get(place))
        while len(sums) > 2:  # the caller adds the last pair, which saves a round trip
            places = list(sums)
            for left, right in zip(places[::2], places[1::2], strict=False):
                sums[left] = workers.submit(left, _add, job, sums[left], sums.pop(right))
        with _naming_deaths():
            results = workers.client.gather(list(sums.values()))
        _log.info(_TRAFFIC, _name(work), max(each.size for each in results), "back")
        return reduce(add, (each.value for each in results))

    def fetch(self) -> Iterator[_Part]:
        """The parts themselves, one at a time."""
        with _naming_deaths():
            yield from (future.result().value for future in self.futures)

    def shuffled(
        self, count: int, divide: Work[Sequence[Any]], join: Callable[[list[Any]], _Result]
    ) -> "ClusterShards[tuple[int, _Result]]":
        """``count`` numbered parts. Each joins its piece of every old part, in their order."""
        workers = self.workers
        dividing, job = self._send(divide, (count,)), self._send(join, ())

        def pieces(at: int) -> list[Any]:
            whole = workers.submit(at, _apply, dividing, self.futures[at])
            return [workers.submit(at, _piece, whole, new) for new in range(count)]

        by_new = list(zip(*workers.in_rounds(len(self), pieces), strict=True))
        done = workers.in_rounds(count, lambda at: workers.submit(at, _join, job, at, *by_new[at]))
        return ClusterShards(workers, done)

    def _send(self, work: Any, arguments: tuple[Any, ...], add: Any = None) -> Any:
        job = Parcel((work, arguments, add))
        _log.info(_TRAFFIC, _name(work), job.size, "out")
        return job if job.size * len(self) < _INLINE_BYTES else self.workers.send(job)


def _same(parcel: Parcel) -> Parcel:
    return parcel


def _apply(job: Parcel, part: Parcel) -> Parcel:
    work, arguments, _ = job.value
    with serial_blas():
        result = work(part.value, *arguments)
    pa.default_memory_pool().release_unused()  # or Dask counts it against the worker
    return Parcel(result)


def _accumulate(job: Parcel, part: Parcel, so_far: Parcel | None) -> Parcel:
    result = _apply(job, part)
    return result if so_far is None else _add(job, so_far, result)


def _add(job: Parcel, left: Parcel, right: Parcel) -> Parcel:
    *_, add = job.value
    return Parcel(add(left.value, right.value))


def _piece(whole: Parcel, at: int) -> Parcel:
    return Parcel(whole.value[at])


def _join(job: Parcel, number: int, *pieces: Parcel) -> Parcel:
    return Parcel((number, _apply(job, Parcel([piece.value for piece in pieces])).value))


def _memory_limit(dask_worker: Any) -> int:
    return int(dask_worker.memory_manager.memory_limit or free_memory())


def _name(work: Any) -> str:
    module = getattr(work, "__module__", "operator").rpartition(".")[2]
    return f"{module}.{getattr(work, '__name__', type(work).__name__).lstrip('_')}"


def _finish(started: list[Any]) -> None:
    """Wait for these futures, or lists of them, and raise the first one's error at once."""
    futures = distributed.futures_of(started)  # type: ignore[no-untyped-call]
    with futures[0].client.as_current():
        distributed.wait(futures)  # type: ignore[no-untyped-call]
    with _naming_deaths():
        for future in futures:
            if future.status == "error":
                future.result()


@contextmanager
def _naming_deaths() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker as error:
        raise MemoryLimitError(
            "Every worker that tried one step of this work died, most likely for lack of memory. "
            "Give the workers more, or write the events in smaller files or row groups."
        ) from error
