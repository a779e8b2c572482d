"""A text file as pieces of whole lines."""

import codecs
import io
from collections.abc import Generator
from typing import IO, Final, NamedTuple

import numpy as np

from xdcf.arrays import Array, Mask
from xdcf.errors import DataError
from xdcf.messages import ByInterface, Message, for_file

# Measured on a CSV of 10 million rows: pieces of a quarter this size take a fifth longer.
PIECE_CHARACTERS: Final = 1 << 22
MAX_LINE_CHARACTERS: Final = 1 << 26
MAX_JSON_CHARACTERS: Final = 1 << 30  # a JSON document is often one line


class TextPiece(NamedTuple):
    """Whole lines in UTF-8, each ended by one line feed."""

    text: bytes
    first_line: int
    line_count: int

    @classmethod
    def of(cls, text: bytes, first_line: int) -> "TextPiece":
        return cls(text, first_line, int(np.count_nonzero(_line_ends(text))))

    def from_line(self, line: int) -> "TextPiece":
        """What is left from this line on, which is not empty."""
        lines, starts = self.filled_lines()
        return self.of(self.text[starts[np.searchsorted(lines, line)] :], int(line))

    def filled_lines(self) -> tuple[Array, Array]:
        """The number of each line that is not empty, and where it starts."""
        ends = np.flatnonzero(_line_ends(self.text))
        starts = np.append(0, ends[:-1] + 1)
        filled = np.flatnonzero(ends > starts)
        return filled + self.first_line, starts[filled]


def read_pieces(stream: IO[bytes], name: str, encoding: str | None) -> Generator[TextPiece]:
    """Any line ends, and a byte-order mark, are allowed."""
    file, line, longest = None, 1, MAX_LINE_CHARACTERS
    try:
        # Bad bytes pass as surrogates, so that the error can name their line.
        file = io.TextIOWrapper(stream, encoding or "utf-8", "surrogateescape")
        text = file.read(PIECE_CHARACTERS).removeprefix("\ufeff")
        if "\0" in text[:16]:
            raise DataError(f"{name} is not {encoding or 'UTF-8'} text. ", _advice(name, "utf-16"))
        if text.lstrip().startswith(("{", "[")) and "\n" not in text.strip():
            longest = MAX_JSON_CHARACTERS
        while text:
            rest = file.readline(longest)
            if len(rest) == longest:
                line += text.count("\n")
                raise DataError(f"{name}, line {line}: over {longest:,} characters, the limit.")
            text += rest if (rest or text).endswith("\n") else rest + "\n"
            yield (piece := TextPiece.of(text.encode(), line))
            line += piece.line_count
            text = file.read(PIECE_CHARACTERS)
    except UnicodeEncodeError as error:
        line += error.object.count("\n", 0, error.start)
        problem = f"{name}, line {line}: the text is not {encoding or 'UTF-8'}. "
        raise DataError(problem, _advice(name, "latin-1")) from None
    except (UnicodeError, LookupError) as error:
        raise DataError(f"{name} cannot be read as {encoding}: {error}.") from None
    finally:
        if file is not None and not stream.closed:
            file.detach()  # or it would close the caller's file


def is_utf8(stream: IO[bytes]) -> bool:
    """Such a file keeps its text beside one in Latin-1, as which it would be garbled silently."""
    start = stream.tell()
    try:
        pieces = codecs.iterdecode(iter(lambda: stream.read(1 << 20), b""), "utf-8")
        # Zeros and escapes are valid UTF-8, but mark UTF-16 and ISO 2022.
        return not any("\0" in piece or "\x1b" in piece for piece in pieces)
    except UnicodeError:
        return False
    finally:
        stream.seek(start)


def _line_ends(text: bytes) -> Mask:
    return np.frombuffer(text, np.uint8) == ord("\n")


def _advice(name: str, encoding: str) -> Message:
    choice = for_file(name, "encoding", encoding)
    choice = ByInterface(f"{choice.python} in read or xdcf.Source", choice.command)
    return Message("Name its encoding, such as ", choice, ", or save it as UTF-8.")
