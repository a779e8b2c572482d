"""A name only proposes a column. Its cells must look like the role, or it gives way."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, Final

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.data.ids import WHOLE_FLOAT
from xdcf.data.reading.cells import filled_text
from xdcf.data.reading.column_advice import require_no_baskets, several_columns
from xdcf.data.reading.column_names import LAST_RESORTS, plain, role_of
from xdcf.data.reading.columns import WantedColumns
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.formats.block import Block, is_number
from xdcf.data.reading.source import Source
from xdcf.data.reading.time_column import TimeCollector
from xdcf.data.readings import Reading
from xdcf.data.roles import meaning_of
from xdcf.data.vocabulary import CELLS, DATES, NAMES
from xdcf.errors import DataError, warn
from xdcf.messages import ColumnOption, Message, listed

_MOST_ROWS: Final = 100_000
# So many IDs that come back in one column, and none in another, are no chance.
_RECURRING: Final = 5
_YEARS_1980_TO_2100: Final = (3.2e8, 4.1e9)


def examine(
    block: Block, wanted: WantedColumns, source: Source, earlier: Any, notes: list[str], known: Any
) -> Block:
    """With the columns that its cells choose. Files of the same columns follow the ``earlier``."""
    key = tuple(sorted(plain(name) for name in block.header if role_of(name)[0]))
    if key not in earlier and not (source.earlier or block.unnamed):
        if known is not None and wanted.required[0] not in wanted.chosen(block.header):
            earlier[key] = _matching_id(block, wanted, known)
        elif wanted.examines:
            earlier[key] = _Examination(block, wanted, source, notes).run()
    return replace(block, proposed=block.proposed | earlier[key]) if earlier.get(key) else block


class _Examination:
    """The choices that a table's first rows lead to, for roles whose column was not named."""

    def __init__(self, block: Block, wanted: WantedColumns, source: Source, notes: list[str]):
        self._block, self._date_format, self._notes = block, source.date_format, notes
        self._places, self._ids = wanted.places(block), cache(self._read_ids)
        named = wanted.chosen(block.header)
        self._free = {x for x in wanted.roles if x not in named and not wanted.ignores(x)}
        self._found: dict[str, str] = {}  # the name of each role's column, where the cells chose it

    def run(self) -> dict[str, str]:
        if "item" in self._free:
            self._give_way("item", self._item_misfit)
            require_no_baskets(self._block, self._places["item"])
        if "user" in self._free and "user" in self._places:
            first = self._places["user"]
            self._give_way("user", self._user_misfit)
            if "fallback_user" in self._free:
                self._find_stand_in(first)
        if "timestamp" in self._free:
            self._find_time()
        if "event" in self._free and "event" not in self._places:
            kinds = [at for at in self._others(NAMES["kind"]) if self._holds_kinds(at)]
            if len(kinds) == 1:
                self._take("event", kinds[0])
        return self._found

    def _give_way(self, role: str, misfit: Callable[[int, int], str]) -> None:
        """``misfit`` says why the first of two columns fits worse than the second, if it does."""
        header, at = self._block.header, self._places[role]
        reasons = {}
        for other in (x for x in self._others() if role_of(header[x])[0] == role):
            if self._is_id(other) and self._ids(other).notna().mean() >= 0.5:
                reasons[other] = misfit(at, other) if self._ids(at).count() else "is empty"
        better = [other for other, reason in reasons.items() if reason]
        better = [x for x in better if plain(header[x]) not in LAST_RESORTS[role]] or better
        if not better:
            return
        rounded = "was rounded by a spreadsheet" * self._cells(at, CELLS["rounded"])
        problem = f"{header[at]!r} is not the {role}, since it {rounded or reasons[better[0]]}"
        if len(better) > 1:
            names = [header[x] for x in better]
            raise several_columns(f"{self._block.name}: {problem}", role, names)
        self._take(role, better[0], f"{problem}. {header[better[0]]!r} is.")

    def _item_misfit(self, at: int, other: int) -> str:
        ours, theirs = self._ids(at), self._ids(other)
        repeats = theirs.count() - theirs.nunique()
        if ours.dropna().is_unique:
            return "is new in each row" * bool(repeats >= max(_RECURRING, len(ours) / 10))
        # Every order has a first line, fewer have a second, and any product may be on either.
        numbers = pd.to_numeric(ours, errors="coerce")
        counts = numbers.value_counts().sort_index()
        if not 0 < len(counts) < theirs.nunique() or not counts.iloc[:5].is_monotonic_decreasing:
            return ""
        begin = (numbers.groupby(self._keys("order", "user")).min() == counts.index[0]).mean() > 0.9
        is_crossed = len(counts) == 1 or ours.groupby(theirs).nunique().mean() > 1.2
        return "numbers the lines" * bool(begin and is_crossed and counts.index[0] <= 10)

    def _user_misfit(self, at: int, other: int) -> str:
        orders = self._keys("order", "timestamp")
        ours, theirs = ((orders.groupby(self._ids(x)).nunique() > 1).sum() for x in (at, other))
        is_id = re.search(NAMES["user_id"], plain(self._block.header[other]))  # and no first name
        return "is new in each order" * bool(not ours and theirs >= _RECURRING and is_id)

    def _find_stand_in(self, first: int) -> None:
        """A ``first`` choice that gave way for being empty may be filled further down."""
        header, others = self._block.header, self._others(NAMES["stand_in"])
        others = [x for x in others if role_of(header[x])[0] == "user" and self._is_id(x, True)]
        others += [first] * (first != self._places["user"] and not self._ids(first).count())
        if others:
            ranks = {x: (-self._ids(x).count(), role_of(header[x])) for x in others}
            self._take("fallback_user", min(others, key=ranks.__getitem__))

    def _find_time(self) -> None:
        at, header = self._places.get("timestamp"), self._block.header
        others = [x for x in self._others() if not re.search(NAMES["no_time"], plain(header[x]))]
        if not others or (at is not None and not self._is_no_time(at)):
            return
        dates = [x for x in others if self._holds_dates(x) and not self._is_no_time(x)]
        likely = [x for x in dates if x not in self._others(NAMES["other_time"])] or dates
        likely = [x for x in likely if x in self._others(NAMES["order_time"])] or likely
        if len(likely) == 1:
            self._take("timestamp", likely[0], f"The dates in {header[likely[0]]!r} are the times.")
        elif likely and at is None:
            names, choice = listed([header[x] for x in likely]), header[likely[0]]
            problem = f"No time is read, since {names} all hold dates. Choose one, as in "
            self._notes.append(Message(problem, ColumnOption("timestamp", choice), "."))

    def _is_no_time(self, at: int) -> bool:
        """Whether it is empty, a time of day, or a fact of the item or the user, as a launch is."""
        is_clock = self._cells(at, r"\d\d?:\d\d[\d:. APMapm]*")
        return is_clock or not self._ids(at).count() or self._follows(at, "item", "user")

    def _follows(self, at: int, *roles: str) -> bool:
        """Whether it is the same in all the orders of each item, or of each user."""
        rows = pd.DataFrame({"orders": self._keys("order"), "values": self._ids(at)})
        for role in self._places.keys() & roles:
            groups = rows.groupby(self._keys(role)).nunique()
            values = groups["values"][(groups["orders"] > 1) & (groups["values"] > 0)]
            if len(values) >= _RECURRING and values.max() == 1:
                return True
        return False

    def _keys(self, *roles: str) -> "pd.Series[Any]":
        """The column of the first role that has one, or else the rows' numbers."""
        at = next((self._places[role] for role in roles if role in self._places), None)
        return pd.Series(range(min(len(self._block), _MOST_ROWS))) if at is None else self._ids(at)

    def _holds_dates(self, at: int) -> bool:
        block, name = self._block, self._block.header[at]
        if not self._cells(at, DATES["possible"]):
            return False
        is_named = re.search(NAMES["time"], plain(name)) or re.search(r"[_ ](at|on)$|At$", name)
        if not is_named and is_number(self._ids(at).dropna().iloc[0]):
            return False
        faults = Faults(names={"timestamp": name})
        faults.extend(Block(block.origin, block.lines))
        times = TimeCollector(faults, self._date_format, Reading(), strict=True)
        try:
            times.add(pa.array(self._ids(at), pa.large_string(), from_pandas=True), 0)
            are_recent = pd.Series(times.finish(from_text=True)).between(*_YEARS_1980_TO_2100)
            if are_recent.sum() <= self._ids(at).count() / 2:
                return False
            faults.settle()
        except DataError as error:  # the table is of use without it
            warn(f"{name!r} is not taken as the time. ", error.message)
            return False
        return True

    def _holds_kinds(self, at: int) -> bool:
        """Whether most rows plainly say what happened, and not all say the same."""
        shares = self._ids(at).value_counts(normalize=True).head(20)
        meanings = [meaning_of(x) or (re.search(CELLS["interest"], x) and x) for x in shares.index]
        are_plain = len(set(meanings) - {None}) > 1 and shares[[*map(bool, meanings)]].sum() > 0.5
        return are_plain and not self._follows(at, "item")  # as a product's type, such as watches

    def _is_id(self, at: int, may_be_empty: bool = False) -> bool:
        """Unlike a flag, such as whether to send e-mail."""
        ids = self._ids(at)
        return ids.nunique() > min(ids.count() / 10, 2) or (may_be_empty and not ids.count())

    def _cells(self, at: int, pattern: str) -> bool:
        """Whether most of the first cells that are filled match."""
        cells = filled_text(self._block.column(at)[:1000]).drop_null()[:20].to_pylist()
        return sum(bool(re.fullmatch(pattern, cell)) for cell in cells) > len(cells) / 2

    def _read_ids(self, at: int) -> "pd.Series[str]":
        """The first rows as text, which is missing where it tells nobody and nothing apart."""
        ids = filled_text(self._block.column(at)[:_MOST_ROWS])
        is_user = role_of(self._block.header[at])[0] == "user"
        blank = f"{CELLS['rounded']}|{CELLS['guest']}" if is_user else CELLS["rounded"]
        return pc.if_else(pc.match_substring_regex(ids, blank), None, ids).to_pandas()

    def _others(self, pattern: str = "") -> list[int]:
        names = enumerate(map(plain, self._block.header))
        taken = self._places.values()
        return [at for at, name in names if name and at not in taken and re.search(pattern, name)]

    def _take(self, role: str, at: int, *notes: str) -> None:
        self._places[role], self._found[role] = at, self._block.header[at]
        self._notes += notes


def _matching_id(block: Block, wanted: WantedColumns, known: pa.Array) -> dict[str, str]:
    """The ID of a table of features, if another column matches the ``known`` IDs far better."""
    role, usual, counts = wanted.required[0], -1, {}
    with suppress(DataError):
        usual = wanted.places(block)[role]
    for at in sorted(range(len(block.header)), key=lambda at: at != usual):
        name = plain(block.header[at])
        with suppress(DataError):
            ids = pc.unique(filled_text(block.column(at)))
            ids = pc.replace_substring_regex(ids, WHOLE_FLOAT, r"\1")
            found = ids.filter(pc.is_in(ids, known))
            # Prices, years and row numbers match numbered items by chance.
            is_named = at == usual or role_of(name)[0] == role or re.fullmatch(NAMES["id"], name)
            counts[at] = len(found) * bool(is_named or not pc.all(pc.utf8_is_digit(found)).as_py())
        if counts.get(usual, 0) >= 0.9 * len(known):
            return {}
    best = [at for at, count in counts.items() if count == max(counts.values())]
    if not best or counts[best[0]] <= 2 * counts.get(usual, 0):
        if best and counts[best[0]] > 1.1 * counts.get(usual, 0):
            choice = ColumnOption(role, block.header[best[0]])
            problem = f"{block.name}: {block.header[usual]!r} is taken as the ID, though another"
            warn(problem, " column matches more events. If that is the ID, pass ", choice, ".")
        return {}
    if not all(block.column(at).equals(block.column(best[0])) for at in best):
        raise several_columns(block.name, role, [block.header[at] for at in best], best[0])
    return {role: block.header[best[0]]}
