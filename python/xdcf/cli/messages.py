"""Text for the person at the terminal."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

_FLAGS: Final = "scale|like|shared|duplicates|missing|invalid|encoding|date_format|sheet|unknown"
_COLUMNS: Final = "user|item|rating|timestamp|review"
_OTHERS: Final = "domain|item_domain|allow|deny|source|target|history|split|folds|trials|metric"
_KEYWORD: Final = re.compile(
    rf'(?<![\w/=-])({_FLAGS}|{_COLUMNS}|{_OTHERS})=(?:"([^"]*)"|\(([^)]*)\)|(False|-?[\d.]*\d)|(?![\w/]))'
)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """Control characters spelt out, so that an ID cannot command the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def in_flags(message: str) -> str:
    """The library's advice as one would type it here: ``missing=0`` as ``--missing 0``."""

    def flag(match: re.Match[str]) -> str:
        name, value = match[1], "".join(filter(None, match.groups()[1:])).replace(", ", ",")
        if name in _COLUMNS.split("|") or value == "False":
            name, value = f"{name}-column", value.replace("False", "none")
        return f"--{name.replace('_', '-')} {value}".rstrip()

    return _KEYWORD.sub(flag, message).replace("-column in read", "-column")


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
