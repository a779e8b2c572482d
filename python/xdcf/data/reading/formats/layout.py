"""Where the table begins among the first rows of a file, and whether it has a header."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final

import pyarrow as pa

from xdcf.data.reading.columns import Wanted, is_number
from xdcf.data.reading.formats.sheet import Chunk, Picks, Row, numbered

SAMPLE_ROWS: Final = 200
_MOST_TITLE_ROWS: Final = 30


@dataclass(frozen=True)
class Layout:
    header: tuple[str, ...]
    start: int  # the first row of data
    sample: Sequence[Row] | None = None  # only without a header
    titles: int = 0  # rows above the table that hold something

    def notes(self, name: str) -> tuple[str, ...]:
        return (f"{name}: skipped {self.titles} title row(s) above the table.",) * (self.titles > 0)


def known_layout(rows: Sequence[Row], wanted: Wanted) -> Layout | None:
    """The layout under a header that names the wanted columns, if there is one."""
    scores = [wanted.score(row) for row in rows[:_MOST_TITLE_ROWS]]
    if not any(scores):
        return None
    at = scores.index(max(scores))
    header = _trimmed(rows[at])
    above = [row for row in map(_trimmed, rows[:at]) if row]
    below = [row for row in rows[at + 1 :] if _trimmed(row)]
    # A title can name the columns too, and a header can turn up among the data after a sort.
    if len(header) > 1 and below and max(map(len, below)) == 1:
        return None
    if any(len(row) == len(header) > 2 and all(row) and is_number(row[2]) for row in above):
        return None
    return Layout(header, at + 1, titles=len(above))


def unknown_layout(rows: Sequence[Row]) -> Layout:
    """The layout of rows whose header, if they have one, uses names of their own."""
    cells = [_trimmed(row) for row in rows]
    width = usual_width(cells)
    at = next((at for at, row in enumerate(cells) if len(row) >= min(width, 2)), 0)
    first, rest = cells[at], [row for row in cells[at + 1 :] if len(row) == width]
    titles = sum(map(bool, cells[:at]))
    # pandas writes the numbers of unnamed columns as a header, after an empty name for its index.
    if first == ("", *numbered(width - 1)):
        return Layout(("", "user", "item", "rating", "timestamp")[:width], at + 1, titles=titles)
    if first == numbered(width) and rest and (width > 3 or not is_number(rest[0][0])):
        return Layout(first, at + 1, rest, titles)
    if _is_header(first, rest):
        return Layout(first, at + 1, titles=titles)
    return Layout(numbered(width), at, [first, *rest], titles)


def usual_width(rows: Sequence[Row]) -> int:
    return max(Counter(len(row) for row in rows if row).items(), key=_by_count, default=(0, 0))[0]


def gather(rows: Iterable[tuple[int, Row]], width: int, picks: Picks) -> Chunk:
    """Numbered rows as a chunk, without the empty ones."""
    kept: list[Row] = []
    lines, malformed = [], {}
    for line, row in rows:
        if not any(map(str.strip, row)):
            continue
        if len(row) < width or (len(row) > width and "".join(row[width:]).strip()):
            malformed[len(kept)] = f"there are {len(row)} fields, where {width} are expected"
            row = [*row, *[""] * width]
        kept.append(row)
        lines.append(line)
    columns = {key: pa.array([row[at] for row in kept], pa.string()) for key, at in picks.items()}
    return Chunk(columns, lines, malformed)


def _is_header(first: Row, rest: Sequence[Row]) -> bool:
    """A header has no digits where nearly all other rows have some, and no number for a rating."""
    if len(first) > 2 and is_number(first[2]):
        return False
    if not rest:
        return not any(map(_has_digit, first))
    wordy = [at for at, cell in enumerate(first) if not _has_digit(cell) and at < len(rest[0])]
    numeric = [at for at in wordy if sum(_has_digit(row[at]) for row in rest) > 0.9 * len(rest)]
    return len(wordy) > 1 and bool(numeric)


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _by_count(entry: tuple[int, int]) -> tuple[int, int]:
    return entry[1], entry[0]


def _trimmed(row: Row) -> tuple[str, ...]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return tuple(cells)
