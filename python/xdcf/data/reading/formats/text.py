"""A text file as blocks of whole lines."""

import codecs
from collections.abc import Iterator
from typing import IO, Final

from xdcf.errors import DataError

BLOCK_BYTES: Final = 2 << 20
MAX_LINE_BYTES: Final = 1 << 30

_ADVICE: Final = (
    'Name its encoding, such as encoding="utf-16" or encoding="latin-1", or save it as UTF-8.'
)


def blocks(stream: IO[bytes], name: str, encoding: str | None) -> Iterator[bytes]:
    """UTF-8 without a byte-order mark, in which every line ends with one line feed."""
    pieces: Iterator[bytes] = iter(
        lambda: stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES), b""
    )
    if encoding is not None:
        pieces = _transcoded(pieces, name, encoding)
    held = next(pieces, b"").removeprefix(codecs.BOM_UTF8)
    if b"\0" in held[:16]:
        raise DataError(f"{name} is not {encoding or 'UTF-8'} text. {_ADVICE}")
    for piece in pieces:
        # A final carriage return may be the first half of a line end.
        cut = held.rfind(b"\n") + 1 or held.rfind(b"\r", 0, -1) + 1
        if cut:
            yield _with_line_feeds(held[:cut])
        held = held[cut:] + piece
        if len(held) > MAX_LINE_BYTES:
            raise DataError(f"{name} has a line of over {MAX_LINE_BYTES:,} bytes, the limit.")
    if held:
        yield _with_line_feeds(held if held.endswith(b"\n") else held + b"\n")


def decode(block: bytes, name: str, first_line: int) -> str:
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        line = first_line + block.count(b"\n", 0, error.start)
        raise DataError(f"{name}, line {line}: the text is not UTF-8. {_ADVICE}") from None


def _with_line_feeds(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def _transcoded(pieces: Iterator[bytes], name: str, encoding: str) -> Iterator[bytes]:
    try:
        yield from map(str.encode, codecs.iterdecode(pieces, encoding))
    except (UnicodeError, LookupError) as error:
        raise DataError(f"{name} cannot be read as {encoding}: {error}.") from None
