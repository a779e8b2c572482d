"""The processes of ``xdcf serve``: a parent that watches the files, and workers that run Uvicorn.

Only the parent reads the files. It sends each snapshot to the workers through a private socket, so
all serve one version, and one that is restarted gets the last good model whatever the file holds
by then. Closing that socket tells a worker to drain, so none outlives a parent that is killed.
"""

import gc
import logging
import math
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Final

import uvicorn

from xdcf.errors import SettingError, XdcfWarning
from xdcf.serving.app import build_app
from xdcf.serving.live import Live
from xdcf.serving.middleware import Access, shared_counts
from xdcf.serving.sharing import receive, release_memory, send
from xdcf.serving.snapshots import POLL_SECONDS, Snapshot, Watcher, warm_up

_log = logging.getLogger(__name__)

# Kubernetes kills a container 30 seconds after it asks it to end.
DRAIN_SECONDS: Final = 20
MAX_HEADER_BYTES: Final = 1 << 16  # with the URL
# A load balancer must be the one to close an idle connection: AWS's does at 60, Google's at 600.
KEEP_ALIVE_SECONDS: Final = 620
_BACKLOG: Final = 2048  # Uvicorn's own


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise SettingError(f"{error.strerror}. Pass another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(
    watcher: Watcher,
    listener: socket.socket,
    access: Access,
    workers: int,
    delay: float,
    live: Live | None = None,
) -> None:
    """Serve until Ctrl-C or ``delay`` seconds after SIGTERM, then finish what has begun."""
    stop, counts, ends = threading.Event(), shared_counts(workers), [math.inf]
    signal.signal(signal.SIGTERM, lambda *_: ends.append(time.monotonic() + delay))
    signal.signal(signal.SIGINT, lambda *_: stop.set())
    if live is not None:  # it keeps up here too, for any worker that must be started again
        live.start(lambda _: None)
    works = [partial(_work, listener, access, live, counts, row) for row in range(workers)]
    keepers = [threading.Thread(target=_keep, args=[work, watcher, stop]) for work in works]
    for keeper in keepers:
        keeper.start()
    try:
        while not stop.is_set() and time.monotonic() < min(ends):
            if min(ends) == math.inf:
                watcher.refresh()
            elif not watcher.snapshot.is_stopping:
                watcher.snapshot = replace(watcher.snapshot, is_stopping=True)
            time.sleep(POLL_SECONDS)
    finally:
        stop.set()
        listener.close()
        for keeper in keepers:
            keeper.join()
    if live is not None and live.is_hung():  # Python would wait for that thread for ever
        os._exit(0)


def _keep(work: Callable[..., None], watcher: Watcher, stop: threading.Event) -> None:
    """In the parent: keep one worker running, and supplied with the latest snapshot."""
    while not stop.is_set():
        # Descriptors have their own socket, since a buffered read would drop them.
        (channel, descriptors), far = zip(socket.socketpair(), socket.socketpair(), strict=True)
        for each in (channel, descriptors):
            each.settimeout(DRAIN_SECONDS)  # a worker that takes nothing for so long is replaced
        process = multiprocessing.get_context("spawn").Process(target=work, args=[far])
        with far[0], far[1]:
            process.start()
        with channel, descriptors, suppress(OSError), channel.makefile("wb") as stream:
            sent: Snapshot | None = None
            while process.is_alive() and not stop.is_set():
                if (snapshot := watcher.snapshot) is not sent:
                    changes = dict(vars(snapshot))
                    if sent is not None and sent.model is snapshot.model:  # the worker has it
                        del changes["model"]
                    send(changes, stream, descriptors)
                    sent = snapshot
                    release_memory()
                stop.wait(POLL_SECONDS / 4)
        process.join(DRAIN_SECONDS + 1)
        process.kill()
        if not stop.wait(POLL_SECONDS):
            _log.warning("A worker ended with the status %s. Starting another.", process.exitcode)


def server_config(app: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http="h11",  # httptools is a quarter faster, but takes headers of any size
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        ws="none",
        log_level="warning",
        access_log=False,  # a URL holds a user's ID
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: Any) -> None:
        if sig != signal.SIGTERM:  # systemd sends it to every process, but the parent sets the time
            super().handle_exit(sig, frame)


def _work(
    listener: socket.socket, access: Access, live: Live | None, counts: Any, row: int, sockets: Any
) -> None:
    """In the worker's own process: answer from the latest snapshot that the parent has sent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too
    warnings.simplefilter("ignore", XdcfWarning)  # they may quote a user's ID
    snapshot: Snapshot
    server = _Server(server_config(build_app(lambda: snapshot, access, counts, row, live)))
    sys.setswitchinterval(0.0002)  # a small request waits so long at each call to NumPy
    gc.freeze()  # or a full collection, through pandas and FastAPI, would hold up requests
    received = partial(receive, sockets[0].makefile("rb"), sockets[1])

    def warmed(latest: Snapshot) -> Snapshot:
        for arm in (live.with_products(latest) if live else latest).arms:
            warm_up(arm.model)
        return latest

    def follow() -> None:
        nonlocal snapshot
        try:
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    snapshot = warmed(replace(snapshot, **received()))
                    release_memory()
        finally:  # after any failure too, since this worker would fall behind the others
            server.should_exit = True

    with suppress(EOFError, pickle.UnpicklingError):  # the parent has ended already
        snapshot = warmed(Snapshot(**received()))
        threading.Thread(target=follow, daemon=True).start()
        server.run([listener])
        if live is not None:
            live.flush()
