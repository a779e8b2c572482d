"""Runs many fits side by side: in this process, in joblib's workers, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Final, TypeAlias
from uuid import uuid4

from xdcf.constraints import Constraint
from xdcf.errors import MissingExtraError, SettingError
from xdcf.runtime import thread_count

# work(task, threads). It is pickled for the workers, with the data that it is bound to.
Work: TypeAlias = Callable[[Any, int], Any]
# Gives the results of some tasks, in their order.
Runner: TypeAlias = Callable[[Sequence[Any]], Iterator[Any]]

# Fewer rows than this, over all the fits, do not repay starting processes.
WORTH_PROCESSES: Final = 500_000


@contextmanager
def pool(work: Work, *, fits: int, rows: int, jobs: int | None, client: Any) -> Iterator[Runner]:
    """A runner of ``work``, for up to ``fits`` tasks at a time that read ``rows`` rows in all.

    Each task is told how many threads it may use, so that together they use each core once.
    """
    from joblib import Parallel, delayed, parallel_config
    from joblib.parallel import get_active_backend

    Constraint(int, low=1, high=1024, optional=True).check("jobs", jobs)
    if client is None:
        client = getattr(get_active_backend()[0], "client", None)
    if client is not None:
        yield from _on_cluster(work, client)
        return

    cores = thread_count()
    jobs = min(jobs or (cores if rows >= WORTH_PROCESSES else 1), max(fits, 1))
    threads = max(cores // jobs, 1)
    if jobs == 1:
        yield partial(map, lambda task: work(task, threads))
        return
    with parallel_config("loky", inner_max_num_threads=threads):
        parallel = Parallel(jobs, return_as="generator", batch_size=1)
    with parallel:
        yield lambda tasks: parallel(delayed(work)(task, threads) for task in tasks)


def _on_cluster(work: Work, client: Any) -> Iterator[Runner]:
    try:
        from distributed import Client, WorkerPlugin, get_worker
    except ImportError as error:
        raise MissingExtraError.of("client=", "dask") from error
    if not isinstance(client, Client):
        raise SettingError(f"client must be a dask.distributed.Client, not {client!r}.")
    cluster: Any = client  # Dask annotates only part of it
    name, pending = f"xdcf-{uuid4().hex}", list[Any]()

    def run(task: Any) -> Any:
        resident: Any = get_worker().plugins[name]
        return resident.work(task, 1)  # Dask runs one task on each of a worker's threads

    def runner(tasks: Sequence[Any]) -> Iterator[Any]:
        pending[:] = [client.submit(run, task, pure=False) for task in tasks]
        while pending:
            yield pending[0].result()
            del pending[0]

    # A plugin takes the work and its data once to each worker, even one that joins or restarts
    # later. Scattered data would not do: the scheduler drops its spare copies, and the last dies
    # with its worker.
    plugin: Any = WorkerPlugin()
    plugin.work = work
    client.register_plugin(plugin, name=name)
    try:
        yield runner
    finally:
        cluster.cancel(pending)
        cluster.unregister_worker_plugin(name)
