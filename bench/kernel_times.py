"""The time that one of the core's kernels takes within larger work."""

import time

from xdcf import _core


def watched(name, record):
    """A stand-in for the kernel, which calls ``record(seconds, arguments)`` after each call."""
    kernel = getattr(_core, name)

    def call(*arguments):
        start = time.perf_counter()
        result = kernel(*arguments)
        record(time.perf_counter() - start, arguments)
        return result

    return call
