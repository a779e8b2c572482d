"""Text for the person at the terminal."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """Control characters spelt out, so that an ID cannot command the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


@contextmanager
def logging_steps() -> Iterator[None]:
    """Show the library's log, and no other package's."""
    logger, handler = logging.getLogger("xdcf"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
