"""Rows that cannot be used: where they are in their source, and what to do about them."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xdcf.arrays import Array, Mask
from xdcf.data.reading.formats.block import Block, Origin
from xdcf.errors import DataError, option


@dataclass(frozen=True)
class _Fault:
    rows: Array
    problem: str | Callable[[int], str]  # a function takes a place in ``rows``
    advice: str | None


@dataclass
class Faults:
    """Collects the faults of one table, whose rows are counted across all its blocks."""

    rows: int = 0
    notes: list[str] = field(default_factory=list)
    _blocks: list[tuple[int, Origin, Any]] = field(default_factory=list)  # first row, lines
    _found: list[_Fault] = field(default_factory=list)
    _skipped: list[Array] = field(default_factory=list)

    def extend(self, block: Block) -> None:
        """Continue with the rows of a block."""
        self._blocks.append((self.rows, block.origin, block.lines))
        if block.malformed:
            problems = list(block.malformed.values())
            self.add(self.rows + np.array(list(block.malformed)), problems.__getitem__)
        self.notes += block.notes
        self.rows += len(block)

    def append(self, other: "Faults") -> None:
        """Continue with the rows of a table whose faults are settled."""
        self._blocks += [
            (self.rows + start, origin, lines) for start, origin, lines in other._blocks
        ]
        self._skipped += [self.rows + rows for rows in other._skipped]
        self.notes += other.notes
        self.rows += other.rows

    @property
    def origins(self) -> list[Origin]:
        """Each file or table that was read."""
        return list({origin.name: origin for _, origin, _ in self._blocks}.values())

    def bad_rows(self) -> Array:
        """The rows that have a fault so far."""
        return np.concatenate([np.zeros(0, np.intp), *(fault.rows for fault in self._found)])

    def last_rows(self) -> list[int]:
        """The last row of each file that has several."""
        ends = {at.name: start + len(lines) for start, at, lines in self._blocks if len(lines)}
        return [end - 1 for end in ends.values() if end > 1]

    def place(self, row: int) -> str:
        at = bisect_right(self._blocks, row, key=lambda block: block[0]) - 1
        start, origin, lines = self._blocks[at]
        return origin.place(lines[row - start])

    def add(
        self, rows: Array, problem: str | Callable[[int], str], advice: str | None = None
    ) -> None:
        if len(rows):
            self._found.append(_Fault(rows, problem, advice))

    def skip(self, rows: Array, note: str) -> None:
        """Leave out rows that are no data, whatever faults they have."""
        if len(rows):
            self._skipped.append(rows)
            self.notes.append(note)

    def settle(self, drop: bool) -> Mask | None:
        """Raise the earliest fault, or drop them all. Gives the rows to keep, if not all."""
        if not self._found and not self._skipped:
            return None
        keep = np.ones(self.rows, bool)
        for rows in self._skipped:
            keep[rows] = False
        found, self._found = [fault for fault in self._found if keep[fault.rows].any()], []
        if not found:
            return keep
        rows = np.unique(np.concatenate([fault.rows[keep[fault.rows]] for fault in found]))
        first = next(fault for fault in found if rows[0] in fault.rows)
        at = int((first.rows == rows[0]).argmax())
        problem = first.problem if isinstance(first.problem, str) else first.problem(at)
        example = f"{self.place(rows[0])}: {problem}"
        if not drop:
            count = f" ({len(rows):,} bad rows in all)" if len(rows) > 1 else ""
            usual = f"Fix such rows, or pass {option('invalid', 'drop')} to leave them out."
            raise DataError(f"{example}{count}. {first.advice or usual}")
        self.skip(rows, f"Left out {len(rows):,} invalid row(s). The first: {example}.")
        keep[rows] = False
        return keep
