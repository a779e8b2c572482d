"""Rows that cannot be used: where they stand in their source, and what to do about them."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from xdcf.arrays import Array, Mask
from xdcf.data.reading.formats.sheet import Sheet
from xdcf.errors import DataError

DROP_ADVICE: Final = 'Fix such rows, or pass invalid="drop" to leave them out.'


@dataclass(frozen=True)
class _Fault:
    rows: Array
    problem: str  # of the first row
    advice: str


@dataclass
class Faults:
    """Collects the faults of one table, whose rows are counted across all its chunks."""

    rows: int = 0
    notes: list[str] = field(default_factory=list)
    _starts: list[int] = field(default_factory=list)
    _chunks: list[tuple[Sheet, Sequence[int]]] = field(default_factory=list)
    _found: list[_Fault] = field(default_factory=list)
    _skipped: list[Array] = field(default_factory=list)

    def extend(self, sheet: Sheet, lines: Sequence[int]) -> None:
        self._starts.append(self.rows)
        self._chunks.append((sheet, lines if isinstance(lines, range) else np.array(lines).data))
        self.rows += len(lines)

    def append(self, other: "Faults") -> None:
        """Continue with the rows of a table whose faults are settled."""
        self._starts += [self.rows + start for start in other._starts]
        self._chunks += other._chunks
        self._skipped += [self.rows + rows for rows in other._skipped]
        self.notes += other.notes
        self.rows += other.rows

    @property
    def source(self) -> str | None:
        return self._chunks[0][0].name if self._chunks else None

    def place(self, row: int) -> str:
        at = bisect_right(self._starts, row) - 1
        sheet, lines = self._chunks[at]
        return sheet.place(lines[row - self._starts[at]])

    def add(self, rows: Array, problem: str, advice: str = DROP_ADVICE) -> None:
        self._found.append(_Fault(rows, problem, advice))

    def skip(self, rows: Array, note: str) -> None:
        """Leave out rows that are no ratings, and so no faults either."""
        self._skipped.append(rows)
        self.notes.append(note)

    def settle(self, drop: bool, advise: bool = True) -> Mask | None:
        """Raise the earliest fault, or drop them all. Gives the rows to keep, if not all."""
        found, self._found = self._found, []
        if found:
            rows = np.unique(np.concatenate([fault.rows for fault in found]))
            first = min(found, key=lambda fault: fault.rows[0])
            example = f"{self.place(first.rows[0])}: {first.problem}"
            if not drop:
                count = f" ({len(rows):,} bad rows in all)" if len(rows) > 1 else ""
                advice = first.advice if advise or first.advice != DROP_ADVICE else "Fix such rows."
                raise DataError(f"{example}{count}. {advice}")
            self.skip(rows, f"Left out {len(rows):,} invalid row(s). The first: {example}.")
        if not self._skipped:
            return None
        keep = np.ones(self.rows, bool)
        for rows in self._skipped:
            keep[rows] = False
        return keep
