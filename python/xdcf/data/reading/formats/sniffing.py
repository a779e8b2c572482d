"""The dialect and the layout of delimited text, from its first lines."""

import re
from dataclasses import dataclass
from typing import Final

from xdcf.data.reading.formats.block import SAMPLE_ROWS, Row, is_number, usual_width
from xdcf.data.reading.formats.header import HeaderScorer, TableLayout, known_layout, unknown_layout
from xdcf.data.reading.formats.splitting import UNIT, Dialect, split
from xdcf.data.reading.formats.text import TextPiece
from xdcf.errors import DataError

# In order of precedence: a comma may be decimal, and a space may be part of a name.
_SEPARATORS: Final = ("::", "\t", ";", ",", "|", " ")
MAX_COLUMNS: Final = 20_000
_MOST_FIELDS_MATCHED: Final = 20
# Fewer different cells without a space may be short reviews, and do not prove a column of IDs.
_MANY_WORDS: Final = 10


@dataclass(frozen=True)
class SplitSample:
    """The first rows as one dialect splits them, each with the fields that it has."""

    dialect: Dialect
    rows: list[Row]
    lines: list[int]

    @property
    def width(self) -> int:
        return usual_width(self.rows)

    def row_pattern(self, layout: TableLayout) -> str:
        """Matches a line that looks like a row, with numbers and words in the same places."""
        separator, width = f"\\x{ord(self.dialect.character):02x}", len(layout.header)
        body = [row for row in self.rows[layout.start :] if len(row) >= width]
        fields = [
            _field_pattern({row[at].strip() for row in body}, separator)
            for at in range(min(width, _MOST_FIELDS_MATCHED))
        ]
        return "^" + (separator + " *" * self.dialect.padded).join(fields) + f"({separator}|$)"


def sniff(
    first: TextPiece, name: str, wanted: HeaderScorer, quoted: bool
) -> tuple[SplitSample, TableLayout]:
    """Of the separators that split most rows, the first that gives a known header, or any."""
    starts = first.filled_lines()[1]
    end = starts[SAMPLE_ROWS] if len(starts) > SAMPLE_ROWS else None
    head, samples = TextPiece.of(first.text[:end], first.first_line), list[SplitSample]()
    lines = head.text.decode().split("\n")
    for separator in _SEPARATORS:
        # Spaces occur in titles, dates and reviews, so they separate only if nothing else does.
        if separator == " " and (len(wanted.required) == 1 or any(x.width > 1 for x in samples)):
            break
        if having := [line for line in lines if separator in line]:
            if having[0].count(separator) >= MAX_COLUMNS:
                raise DataError(f"{name} has over {MAX_COLUMNS:,} columns, the limit.")
            padded = all(line.partition(separator)[2].startswith(" ") for line in having[-5:])
            width = min(max(line.count(separator) for line in having) + 1, MAX_COLUMNS)
            dialect = Dialect(separator, quoted and separator != "::", padded)
            samples.append(_sample(head, dialect, width))
    samples.sort(key=lambda sample: min(sample.width, 3), reverse=True)
    splitting = [sample for sample in samples if sample.width > 1]
    samples = splitting or [_sample(head, Dialect(UNIT, quoted), 1), *samples]  # or whole lines
    for sample in samples:
        if layout := known_layout(sample.rows, wanted):
            return sample, layout
    return samples[0], unknown_layout(samples[0].rows or [[""]], wanted)


def _field_pattern(cells: set[str], separator: str) -> str:
    """Matches a number, a word with a digit, a word or anything: whichever all these cells are."""
    word, filled = rf"[^{separator}\s]", cells - {""}
    optional = "?" * ("" in cells)
    if filled and all(map(is_number, filled)):
        return rf'("?[-+.,\deE]+"? *){optional}'
    if filled and all(re.fullmatch(r"(?=.*\d)\S+", cell) for cell in filled):
        return rf"({word}*\d{word}* *){optional}"
    return ".*" if any(" " in cell for cell in cells) or len(filled) < _MANY_WORDS else f"{word}*"


def _sample(head: TextPiece, dialect: Dialect, width: int) -> SplitSample:
    rows = split(head, dialect, width)
    cells = zip(*(column.to_pylist() for column in rows.columns), strict=True)
    trimmed: list[Row] = [row[: rows.widths.get(at)] for at, row in enumerate(cells)]
    return SplitSample(dialect, trimmed, list(rows.lines))
