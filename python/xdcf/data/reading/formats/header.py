"""Where the table begins among the first rows of a file, and whether it has a header."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Protocol

from xdcf.data.reading.formats.block import Row, is_number, numbered, usual_width
from xdcf.data.vocabulary import LISTS

_MOST_TITLE_ROWS: Final = 30


class HeaderScorer(Protocol):
    """What tells a header from a row of data: the columns that the caller looks for."""

    @property
    def required(self) -> tuple[str, ...]: ...

    def score(self, row: Row, roles: tuple[str, ...] = ()) -> int: ...


@dataclass(frozen=True)
class TableStart:
    header: tuple[str, ...]
    start: int  # the first row of data
    titles: int = 0  # rows above the table that hold something

    def notes(self, name: str) -> tuple[str, ...]:
        return (f"{name}: skipped {self.titles} title row(s) above the table.",) * (self.titles > 0)


def known_header(rows: Sequence[Row], wanted: HeaderScorer) -> TableStart | None:
    """The layout under a header that names the wanted columns, if there is one."""
    rows = [_trimmed(row) for row in rows]
    scores = [wanted.score(row) for row in rows[:_MOST_TITLE_ROWS]]
    naming = [at for at, score in enumerate(scores) if score >= min(len(wanted.required), 2)]
    if not naming:
        return None
    width = usual_width(rows)
    full = (at for at in naming if len(rows[at]) >= width > 1 and all(rows[at][1:]))
    at = next(full, scores.index(max(scores)))
    header, above = rows[at], [row for row in rows[:at] if row]
    below = [row for row in rows[at + 1 :] if row]
    # A title can name the columns too, and so can a row of data, such as "7,Book,3.5".
    as_wide = [row for row in above if len(row) >= len(header) and all(row[1:])]
    if any(scores[at] == 1 or any(map(is_number, row[2:])) for row in as_wide):
        return None
    sure = _sure_names(header, wanted)
    if len(header) == 1:
        fits = usual_width(below) < 2 and (sure or all(_has_digit(row[0]) for row in below))
    elif len(wanted.required) == 1:
        fits = bool(sure) or not any(map(is_number, header))
    else:
        numbers = any(map(is_number, header[2:3] if sure else header))
        fits = not numbers and max(map(len, below), default=2) > 1
    return TableStart(header, at + 1, len(above)) if fits else None


def unknown_header(rows: Sequence[Row], wanted: HeaderScorer) -> TableStart:
    """The layout of rows whose header, if they have one, uses names of their own."""
    cells = [_trimmed(row) for row in rows]
    at = next((at for at, row in enumerate(cells) if len(row) >= min(usual_width(cells), 2)), 0)
    first, titles = cells[at], sum(map(bool, cells[:at]))
    width = max(usual_width(cells), len(first) if len(first) <= len(rows[-1]) else 0)
    rest = [row for row in cells[at + 1 :] if len(row) > 1]
    # pandas writes the numbers of unnamed columns as a header, after an empty name for its index.
    if first == ("", *numbered(width - 1)):
        usual = width in (4, 5) and len(wanted.required) > 1
        names = ("", "user", "item", "rating", "timestamp")[:width] if usual else first
        return TableStart(names, at + 1, titles)
    counted = first == numbered(width) and rest and (width > 3 or not is_number(rest[0][0]))
    if counted or (first and _is_header(first, rest, wanted)):
        return TableStart(first, at + 1, titles)
    return TableStart(numbered(width), at, titles)


def _is_header(first: Row, rest: Sequence[Row], wanted: HeaderScorer) -> bool:
    """A header holds no number, and has no digits where nearly all other rows have some."""
    if len(first) > 4 and (not first[0] or _sure_names(first[:1], wanted, "user")):
        return True  # of a wide table, whose other columns may be named by numbers
    if any(map(is_number, first)):
        return False
    if not first[0] or _sure_names(first, wanted, "user", "item", "rating"):
        return True
    if not rest:
        return len(first) > 1 and not any(map(_has_digit, first))
    wordy = [at for at, cell in enumerate(first) if not _has_digit(cell)]
    columns = [[row[at] for row in rest if at < len(row) and row[at]] for at in wordy]
    return len(wordy) > 1 and any(sum(map(_has_digit, x)) > 0.9 * len(x) for x in columns)


def _sure_names(row: Row, wanted: HeaderScorer, *roles: str) -> int:
    return wanted.score([cell for cell in row if cell.lower() not in LISTS["ambiguous"]], roles)


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _trimmed(row: Row) -> tuple[str, ...]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return tuple(cells)
