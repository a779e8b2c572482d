"""What every request passes: it is counted, and its address, Host, token and origin are checked.

All workers keep the counts in one block of shared memory. prometheus-client's own way to share them
needs files, and the service writes none.
"""

import hmac
import ipaddress
import re
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.sharedctypes import RawArray
from typing import Any, Final

import numpy as np
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from xdcf.errors import SettingError
from xdcf.serving.schemas import URL_PARAMETERS
from xdcf.serving.snapshots import Snapshot

_LOOPBACK_NAMES: Final = ("localhost", "127.0.0.1", "[::1]")
# The page holds no data, and a load balancer has no token.
_OPEN_PATHS: Final = ("/", "/health")
_LIST_PATHS: Final = ("/v1/recommend", "/v1/rerank", "/v1/similar", "/v1/bought-together")
_ADDRESS: Final = re.compile(r"([0-9.]+|\[[0-9a-fA-F:.]+\])(:[0-9]+)?")
# Labels come only from these lists, so no ID can become one. Each list's last takes the rest.
_PATHS: Final = (*(f"/v1/{name}" for name in (*URL_PARAMETERS, "events")), "other")
_STATUSES: Final = ("200", "400", "401", "403", "404", "413", "422", "500", "503", "other")
_BOUNDS: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)  # in seconds
_COUNTS: list[tuple[str, type, tuple[int, ...]]] = [
    ("requests", float, (len(_PATHS), len(_STATUSES))),
    ("buckets", float, (len(_PATHS), len(_BOUNDS) + 1)),
]
_COUNTS += [("seconds", float, (len(_PATHS),)), ("fallbacks", float, ()), ("failing", float, ())]
_ROW: Final = np.dtype(_COUNTS)


@dataclass(frozen=True)
class Access:
    """The settings of ``create_app`` that have these names."""

    token: str | None = field(default=None, repr=False)
    hosts: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    list_token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for token in (self.token, self.list_token):
            if token is not None and not re.fullmatch(r"[!-~]+", token):
                raise SettingError("The token must be one word of ASCII characters, and not empty.")
        if self.list_token is not None and self.token in (None, self.list_token):
            raise SettingError("The token for lists needs another one beside it, for all the rest.")
        for host in self.hosts:
            if not re.fullmatch(r"\*|(\*\.)?[\w.-]+|\[[\w:]+\]", host):
                raise SettingError(f"Give a host as in shop.example, with no port, not {host!r}.")
        for origin in self.origins:
            if not re.fullmatch(r"\*|\w+://[^/*]+", origin):
                raise SettingError(f"Give an origin as in https://shop.example, not {origin!r}.")

    def middleware(self) -> list[Middleware]:
        """Outermost first. A browser asks for leave to cross origins without the token."""
        # Without this check, any site could read the answers by pointing its own name at loopback.
        hosts = [*_LOOPBACK_NAMES, *self.hosts]
        layers = [Middleware(_HostCheck, allowed_hosts=hosts, www_redirect=False)]
        if self.origins:
            allowed: Any = {"allow_methods": ["GET", "POST"], "allow_headers": ["Authorization"]}
            layers.append(Middleware(CORSMiddleware, allow_origins=self.origins, **allowed))
        return [*layers, Middleware(lambda app: partial(_gate, self, app))]

    def admits(self, scope: Scope) -> bool:
        """With no token and no named host, only a connection to loopback is admitted.

        That protects an application which someone else's server has bound to a public address.
        """
        if self.token is None:
            address, port = scope.get("server") or ("", None)  # a Unix socket has no port
            return bool(self.hosts) or port is None or is_loopback(address)
        return _bears(scope, self.token)

    def is_limited(self, scope: Scope) -> bool:
        """Whether the request has the token for lists."""
        return self.list_token is not None and _bears(scope, self.list_token)


def _bears(scope: Scope, token: str) -> bool:
    scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
    return (
        hmac.compare_digest(given.strip().encode(), token.encode()) and scheme.lower() == "bearer"
    )


class _HostCheck(TrustedHostMiddleware):
    """Admits probes, whose Host is an address or absent. Rebinding needs a name."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_probe = scope["type"] == "http" and _own_path(scope) in (*_OPEN_PATHS, "/metrics")
        is_probe = is_probe and bool(_ADDRESS.fullmatch(Headers(scope=scope).get("host", "0")))
        await (self.app if is_probe else super().__call__)(scope, receive, send)


async def _gate(access: Access, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "http" and not (access.admits(scope) or _own_path(scope) in _OPEN_PATHS):
        if not access.is_limited(scope):
            detail = "This address needs the service's token, as Authorization: Bearer TOKEN."
            app = JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        elif _own_path(scope) not in _LIST_PATHS:
            app = JSONResponse({"detail": "This token can only ask for lists of items."}, 403)
    await app(scope, receive, send)


def is_loopback(host: str) -> bool:
    """No name is looked up: any but localhost may lead elsewhere."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _own_path(scope: Scope) -> str:
    """A request's path below the place where the application is mounted."""
    return scope["path"].removeprefix(scope.get("root_path", ""))


def shared_counts(workers: int) -> Any:
    """Memory for the counts, which a process may hand to those that it starts."""
    return RawArray("b", workers * _ROW.itemsize)


class Metrics(Collector):
    """Each worker adds to its own row, so there is no lock for a killed one to leave held."""

    def __init__(self, current: Callable[[], Snapshot], counts: Any, worker: int) -> None:
        self._current, self._rows = current, np.frombuffer(counts, _ROW)
        self._own = self._rows[worker]

    async def count(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request to ``app``, and count and time it."""
        start = time.perf_counter()

        async def counting_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                seconds, path = time.perf_counter() - start, _place(_PATHS, _own_path(scope))
                self._own["requests"][path, _place(_STATUSES, str(message["status"]))] += 1
                self._own["buckets"][path, bisect_left(_BOUNDS, seconds)] += 1
                self._own["seconds"][path] += seconds
            await send(message)

        await app(scope, receive, counting_send)

    def count_fallbacks(self, lists: int) -> None:
        self._own["fallbacks"] += lists

    def note_store(self, is_failing: bool) -> None:
        self._own["failing"] = is_failing

    @property
    def is_store_failing(self) -> bool:
        """For any worker, since only the one that writes finds out that it is full."""
        return bool(self._rows["failing"].any())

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
        about = "1 if the store is down or full."
        yield GaugeMetricFamily("xdcf_store_failing", about, self.is_store_failing)

        per_file = partial(GaugeMetricFamily, labels=["file"])
        stale = per_file("xdcf_file_stale", "1 if a new file was refused.")
        written = per_file("xdcf_file_modified_seconds", "When the version in use was written.")
        for name, file in self._current().files.items():
            stale.add_metric([name], file.error is not None)
            written.add_metric([name], file.modified.timestamp())
        yield from (stale, written)


def _place(labels: tuple[str, ...], value: str) -> int:
    return labels.index(value) if value in labels else len(labels) - 1
