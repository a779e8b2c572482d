"""Rows that cannot be used: where they are in their source, and what to do about them."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, Self

import numpy as np
import pyarrow as pa

from xdcf.arrays import Array, Mask
from xdcf.data.reading.formats.block import Block, Origin
from xdcf.errors import DataError
from xdcf.messages import ColumnOption, Message, Option, Part, listed

# If this share of the rows is bad, the cause is in how the table was read, and not in the rows.
NEARLY_ALL: Final = 0.9
DROP: Final = Option("invalid", "drop")


class _Fault(NamedTuple):
    rows: Array
    problem: str  # with a place for the cell, if there are ``cells``
    advice: str
    role: str  # of the column at fault
    cells: pa.Array | None


@dataclass
class Faults:
    """Collects the faults of one table, whose rows are counted across all its blocks."""

    droppable: float = 0  # the share of the rows that may be left out for their faults
    rows: int = 0
    notes: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)  # of the source's columns, by role
    other_names: dict[str, None] = field(default_factory=dict)  # of the rest, in their order
    is_untidy: bool = False  # whether rows were left out that a clean export would not have
    _blocks: list[tuple[int, Origin, Any]] = field(default_factory=list)  # first row, lines
    _found: list[_Fault] = field(default_factory=list)
    _skipped: list[Array] = field(default_factory=list)

    def extend(self, block: Block) -> None:
        """Continue with the rows of a block."""
        self._blocks.append((self.rows, block.origin, block.lines))
        if bad := block.malformed:
            self.add(self.rows + np.array(list(bad)), "{}", cells=pa.array(bad.values()))
        self.notes += block.notes
        for rows, reason in block.left_out:
            self.leave_out(self.rows + rows, reason)
        self.rows += len(block)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of tables whose faults are settled, under the first one's names of columns."""
        whole = cls(min(x.droppable for x in parts), 0, [], parts[0].names, parts[0].other_names)
        for part in parts:
            whole._blocks += [(whole.rows + start, at, lines) for start, at, lines in part._blocks]
            whole._skipped += [whole.rows + rows for rows in part._skipped]
            whole.notes += part.notes
            whole.rows += part.rows
            whole.is_untidy |= part.is_untidy
        return whole

    @property
    def origins(self) -> list[Origin]:
        """Each file or table that was read."""
        return list({origin.name: origin for _, origin, _ in self._blocks}.values())

    def row_origins(self) -> Array | None:
        """A number for each row's file or table, if there are several."""
        keys = [x.name if x.is_file else id(x) for _, x, _ in self._blocks]
        places = {key: at for at, key in enumerate(keys)}
        if len(places) < 2:
            return None
        numbers = np.array([places[key] for key in keys], np.int32)
        return numbers.repeat([len(lines) for *_, lines in self._blocks])

    def bad_rows(self) -> Array:
        """The rows that have a fault so far."""
        return np.concatenate([np.zeros(0, np.intp), *(fault.rows for fault in self._found)])

    def last_rows(self) -> list[int]:
        """The last row of each file that has several."""
        ends = {at.name: start + len(lines) for start, at, lines in self._blocks if len(lines)}
        return [end - 1 for end in ends.values() if end > 1]

    def place(self, row: int, among_kept: bool = False) -> str:
        """The file and line of a row, which is counted among all rows or among those kept."""
        if among_kept and (keep := self.settle()) is not None:
            row = np.flatnonzero(keep)[row]
        at = bisect_right(self._blocks, row, key=lambda block: block[0]) - 1
        start, origin, lines = self._blocks[at]
        return origin.place(lines[row - start])

    def add(
        self, rows: Array, problem: str, advice: str = "", role: str = "", cells: Any = None
    ) -> None:
        if len(rows):
            self._found.append(_Fault(rows, problem, advice, role, cells))

    def skip(self, rows: Array, note: str) -> None:
        """Leave out rows that are no data, whatever faults they have."""
        if len(rows):
            self._skipped.append(rows)
            self.notes.append(note)
            self.is_untidy = True

    def leave_out(self, rows: Array, reason: str, *advice: Part) -> None:
        """Rows that every such export has, so that they call for no warning."""
        counted = [each for each in self._skipped if len(rows) and each[-1] >= rows[0]]
        if len(rows := rows[~np.isin(rows, np.concatenate([rows[:0], *counted]))]):
            self._skipped.append(rows)
            self.notes.append(counting_note("Left out ", len(rows), f" row(s) {reason}.", *advice))

    def settle(self) -> Mask | None:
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
        nearly_all = len(rows) >= NEARLY_ALL * keep.sum()
        # The earliest may be a stray among rows that all have another fault.
        typical = rows[len(rows) // 2 if nearly_all else 0]
        fault = next(fault for fault in found if typical in fault.rows)
        at = int(keep[fault.rows].argmax())
        problem = fault.problem.format(fault.cells[at].as_py()) if fault.cells else fault.problem
        example = f"{self.place(fault.rows[at])}: {problem}"
        if len(rows) > self.droppable * keep.sum():
            count = f" ({len(rows):,} bad rows in all)"
            usual = Message("Fix such rows, or pass ", DROP, " to leave them out.")
            if nearly_all:
                count = f" ({len(rows):,} of the {keep.sum():,} rows)"
                usual = self.blame(fault.role)
            raise DataError(f"{example}{count if len(rows) > 1 else ''}. ", fault.advice or usual)
        first = f" The first: {example}."
        self.skip(rows, counting_note("Left out ", len(rows), " invalid row(s).", first))
        keep[rows] = False
        return keep

    def kept(self, rows: Any) -> Any:
        """Of an array or a DataFrame with an entry for each row, those that ``settle`` keeps."""
        return rows if (keep := self.settle()) is None else rows[keep]

    def blame(self, role: str) -> Message:
        """Advice where nearly every row has a fault, in the column of ``role`` or as a whole."""
        if not role:
            advice = "Check the header and the separator, or export anew."
            return Message(f"The rows do not fit the layout. {advice}")
        parts: list[Part] = [f"Give every row its {role}"]
        if is_found := role in self.names:
            parts = [f"The cause is the column {self.names[role]!r}: correct it"]
        if others := list(self.other_names):
            choice = f", or name {'another' if is_found else 'its column'} with "
            parts += choice, ColumnOption(role), f" from {listed(others)}"
        if is_found and role in ("domain", "quantity"):
            parts += ", or pass ", ColumnOption(role, False)
        return Message(*parts, ".")


def counting_note(before: str, count: int, after: str, *more: Part) -> Message:
    """A note that counts rows. Those of one ``wording`` can be added up over batches."""
    return Message(f"{before}{count:,}{after}", *more, count=count, wording=(before, after))


def added_up(notes: Sequence[str]) -> list[str]:
    """Each note once. Those that count rows keep the first one's example, with the total."""
    found: dict[Any, Any] = {}
    for note in notes:
        fields: Any = getattr(note, "fields", {})
        if (wording := fields.get("wording")) in found:
            first = found[wording]
            count = first.fields["count"] + fields["count"]
            note = counting_note(wording[0], count, wording[1], *first.parts[1:])
        found[wording or note] = note
    return list(found.values())
