"""The queue for the model's work, which refuses what would wait too long."""

import asyncio
import logging
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Final, TypeVar

from starlette.exceptions import HTTPException

from xdcf.errors import XdcfError

_log = logging.getLogger(__name__)
_Result = TypeVar("_Result")

# In each worker. So many plain requests are answered in a quarter of a second.
MAX_QUEUED: Final = 256
MAX_WAIT_SECONDS: Final = 2
# The second lets others pass one slow request.
_THREADS: Final = 2


class WorkQueue:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "xdcf-request")
        self._count = 0  # waiting or running; only the event loop changes it

    async def run(self, work: Callable[[], _Result], is_small: bool) -> _Result:
        """What ``work`` returns, or an ``HTTPException`` that says why it gave nothing.

        Work goes to a thread, so that the event loop stays free to answer others. Small work does
        not: passing the interpreter's lock to and fro doubled its 99th percentile.
        """
        if self._count >= MAX_QUEUED:
            raise _busy()
        self._count += 1
        try:
            deadline = time.monotonic() + MAX_WAIT_SECONDS
            if is_small:
                await asyncio.sleep(0)  # so that the requests that came with it are counted
                return _attempt(work, deadline)
            return await asyncio.get_running_loop().run_in_executor(
                self._threads, _attempt, work, deadline
            )
        finally:
            self._count -= 1


def _attempt(work: Callable[[], _Result], deadline: float) -> _Result:
    if time.monotonic() > deadline:
        raise _busy()
    try:
        return work()
    except XdcfError as error:
        raise HTTPException(422, str(error)) from None
    except Exception as error:
        # An error's message may quote a user's ID, so only its type and place are logged.
        place = "".join(traceback.format_tb(error.__traceback__))
        _log.error("A request failed with %s:\n%s", type(error).__name__, place)
        raise HTTPException(500, "The request failed. The service's log says where.") from None


def _busy() -> HTTPException:
    return HTTPException(503, "The service is busy. Try again.", {"Retry-After": "1"})
