"""Counts of requests, which all workers keep in one block of shared memory.

prometheus-client's own way to share them needs files, and the service writes none.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.sharedctypes import RawArray
from typing import Any, Final

import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from xdcf.serving.access import own_path
from xdcf.serving.schemas import URL_PARAMETERS
from xdcf.serving.snapshots import Snapshot

# Labels come only from these lists, so no ID can become one. Each list's last takes the rest.
_PATHS: Final = (*(f"/v1/{name}" for name in URL_PARAMETERS), "other")
_STATUSES: Final = ("200", "400", "401", "404", "413", "422", "500", "503", "other")
_BOUNDS: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)  # in seconds
_COUNTS: Final = [
    ("requests", float, (len(_PATHS), len(_STATUSES))),
    ("buckets", float, (len(_PATHS), len(_BOUNDS) + 1)),
]
_ROW: Final = np.dtype([*_COUNTS, ("seconds", float, len(_PATHS)), ("fallbacks", float)])


def shared_counts(workers: int) -> Any:
    """Memory for the counts, which a process may hand to those that it starts."""
    return RawArray("b", workers * _ROW.itemsize)


class Metrics(Collector):
    """Each worker adds to its own row, so there is no lock for a killed one to leave held."""

    def __init__(self, current: Callable[[], Snapshot], counts: Any, worker: int) -> None:
        self._current, self._rows = current, np.frombuffer(counts, _ROW)
        self._own = self._rows[worker]

    def counting(self, app: ASGIApp) -> ASGIApp:
        """The middleware that counts and times every request."""

        async def counted_app(scope: Scope, receive: Receive, send: Send) -> None:
            start = time.perf_counter()

            async def counting_send(message: Message) -> None:
                if message["type"] == "http.response.start":
                    seconds, path = time.perf_counter() - start, _place(_PATHS, own_path(scope))
                    self._own["requests"][path, _place(_STATUSES, str(message["status"]))] += 1
                    self._own["buckets"][path, bisect_left(_BOUNDS, seconds)] += 1
                    self._own["seconds"][path] += seconds
                await send(message)

            await app(scope, receive, counting_send)

        return counted_app

    def count_fallbacks(self, lists: int) -> None:
        self._own["fallbacks"] += lists

    def collect(self) -> Iterator[Metric]:
        """The totals of all workers."""
        totals = {name: self._rows[name].sum(axis=0) for name in _ROW.names or ()}
        requests = CounterMetricFamily("xdcf_requests", "Requests.", labels=["path", "status"])
        for (path, status), count in np.ndenumerate(totals["requests"]):
            requests.add_metric([_PATHS[path], _STATUSES[status]], count)
        yield requests

        times = HistogramMetricFamily("xdcf_request_seconds", "Time to answer.", labels=["path"])
        for place, path in enumerate(_PATHS):
            bounds, counts = [*map(str, _BOUNDS), "+Inf"], totals["buckets"][place].cumsum()
            buckets = list(zip(bounds, counts, strict=True))
            times.add_metric([path], buckets, totals["seconds"][place])
        yield times
        about = "Lists for users of whom nothing is known."
        yield CounterMetricFamily("xdcf_fallback_lists", about, totals["fallbacks"])

        per_file = partial(GaugeMetricFamily, labels=["file"])
        stale = per_file("xdcf_file_stale", "1 if a new file was refused.")
        written = per_file("xdcf_file_modified_seconds", "When the version in use was written.")
        for name, file in self._current().files.items():
            stale.add_metric([name], file.error is not None)
            written.add_metric([name], file.modified.timestamp())
        yield from (stale, written)


def _place(labels: tuple[str, ...], value: str) -> int:
    return labels.index(value) if value in labels else len(labels) - 1
