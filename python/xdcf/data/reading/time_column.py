"""A raw column of times in any usual form, as seconds since 1970."""

import re
from contextlib import suppress
from typing import Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf import _core
from xdcf.arrays import Codes, Doubles, Mask
from xdcf.data.catalogue.values import date_orders
from xdcf.data.ids import buffers, from_buffers
from xdcf.data.reading import cells
from xdcf.data.reading.cells import TEXT, GrowingArray, as_numbers
from xdcf.data.reading.date_numbers import are_positions, as_dates, other_forms, reordered
from xdcf.data.reading.faults import Faults, counting_note
from xdcf.data.readings import Reading, Times
from xdcf.data.vocabulary import DATES
from xdcf.errors import DataError, SettingError
from xdcf.messages import ColumnOption, Message, Option, joined

# In seconds this is the year 5138, so a larger number counts thousandths of some smaller unit.
_LATEST: Final = 1e11
_PER_SECOND: Final = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_ORDERS: Final = (("%d", "%m"), ("%m", "%d"))
_NUMBER_TESTS: Final = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
_IGNORE: Final = ColumnOption("timestamp", False)
_FIX: Final = "Fix such rows, give their form as in ", Option("date_format", "%d/%m/%Y")


class UnclearDatesError(DataError):
    """No row proves which part of a date is the day."""


class TimeCollector:
    """Gathers the timestamps. Dates wait until the end, when the whole column can be seen."""

    def __init__(
        self, faults: Faults, date_format: str | None, recalled: Reading, strict: bool
    ) -> None:
        """Unless ``strict``, a time that cannot be read is missing, and no error."""
        self._faults, self._strict, self._is_given = faults, strict, bool(date_format)
        self._format = date_format or recalled.date_format
        self.proved_format: str | None = None
        self._recalled = None if date_format else recalled.times
        self.times: Times | None = None  # what the rows have proved
        self._seconds, self._are_numbers = GrowingArray(np.float64), GrowingArray(np.bool_)
        self._coder = _core.IdCoder()  # numbers the distinct texts, so that each is parsed once
        self._dates: list[tuple[int, Codes]] = []  # each block's first row, and its texts

    def add(self, array: pa.Array, start: int) -> None:
        kind = array.type
        seconds, are_numbers = None, False
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            seconds = _from_typed(array)
        elif kind not in (TEXT, pa.null()) and not any(test(kind) for test in _NUMBER_TESTS):
            if self._strict:
                advice = " Convert it to dates, or pass ", _IGNORE, "."
                raise cells.wrong_type(array, "timestamp", *advice)
            seconds = np.full(len(array), np.nan)
        elif not self._format:
            seconds, are_numbers = _from_numbers_or_iso(array)
        if seconds is None:
            # Whole numbers as digits, for a format such as %Y%m%d%H%M.
            with suppress(pa.ArrowInvalid):
                if pa.types.is_floating(kind):
                    array = pa.array(array.to_numpy(False), from_pandas=True).cast(pa.int64())
            text = cells.as_text(array, "timestamp").fill_null("")
            self._dates.append((start, self._coder.encode(*buffers(text))))
        self._seconds.add(np.zeros(len(array)) if seconds is None else seconds)
        self._are_numbers.add(np.full(len(array), are_numbers))

    def finish(self, from_text: bool) -> Doubles:
        seconds, are_numbers = self._seconds.array(), self._are_numbers.array()
        if self._dates:
            self._fill_in_dates(seconds, are_numbers)
        rows = slice(None) if are_numbers.all() else are_numbers
        numbers, may_count = seconds[rows], "date" not in self._faults.names["timestamp"].lower()
        do_count = self._recalled == "positions"
        dates = as_dates(numbers, may_count, do_count)
        if dates is None and not do_count and (forms := other_forms(numbers, may_count)):
            if len(forms) > 1 and self._strict:
                row = int(np.flatnonzero(are_numbers & (seconds > 1))[0])
                raise self._unclear(row, f"{seconds[row]:.0f} could be one of several dates", forms)
            self.proved_format = forms[0]
            dates = as_dates(reordered(numbers, forms[0]), may_count=False, do_count=False)
        if dates is not None:
            if lost := int(np.count_nonzero(np.isnan(dates) & ~np.isnan(numbers))):
                note = counting_note("", lost, " time(s) are no date, and count as missing.")
                self._faults.notes.append(note)
            seconds[rows] = dates
        elif are_positions(numbers):
            self.times = self.times or "positions"
        return seconds

    def _fill_in_dates(self, seconds: Doubles, are_numbers: Mask) -> None:
        distinct = from_buffers(*self._coder.names())
        parsed, is_number = self._parse(distinct)
        bad = _unread(parsed, distinct) & self._strict
        problem = 'the timestamp "{:.60}" is not a time or a date'
        advice = Message(*_FIX, ", or ignore the column with ", _IGNORE, ".")
        for start, codes in self._dates:
            block, rows = slice(start, start + len(codes)), np.flatnonzero(bad[codes])
            seconds[block], are_numbers[block] = parsed[codes], is_number[codes]
            self._faults.add(start + rows, problem, advice, cells=distinct.take(codes[rows]))

    def _parse(self, distinct: pa.LargeStringArray) -> tuple[Doubles, Mask]:
        """The seconds, and which of them were written as numbers."""
        text = pd.Series(pc.utf8_trim_whitespace(distinct).to_pylist(), dtype=object)
        if not self._format:
            return self._parse_freely(text, distinct)
        seconds = _from_dates(text, self._format)
        # A format that fits no row was meant for another file of the same call. That of an earlier
        # file gives way if more rows can be read without it.
        unread = _unread(seconds, distinct).sum()
        if unread and (np.isnan(seconds).all() or not self._is_given):
            free = self._parse_freely(text, distinct)
            if _unread(free[0], distinct).sum() < unread:
                return free
        if order := re.match(r"%([dm])\W+%[dm]", self._format):
            self.times = "day first" if order[1] == "d" else "month first"
        return seconds, np.zeros(len(text), bool)

    def _parse_freely(self, text: "pd.Series[str]", distinct: pa.Array) -> tuple[Doubles, Mask]:
        seconds = _from_numbers(as_numbers(distinct, "timestamp")).copy()
        is_number = ~np.isnan(seconds)
        dates = self._year_first(text[~is_number])
        dates = dates[dates.str.contains(DATES["plain"])]
        for form in ("ISO8601", "mixed"):
            if form == "mixed":
                dates = dates.str.replace(DATES["offset"], r"\1 \2", regex=True)
                dates = dates[dates.str.count(DATES["other_zone"]) == 0]
            # Apart, since pandas 2 lends one row's zone to the following rows that have none.
            for _, alike in dates.groupby(dates.str.contains(r":\d\d.*[-+]\d")):
                seconds[alike.index] = _from_dates(alike, form)
            dates = dates[np.isnan(seconds[dates.index])]
        return seconds, is_number

    def _year_first(self, text: "pd.Series[str]") -> "pd.Series[str]":
        """Rewrite dates such as 25/03/2024, if these or earlier ones prove which is the day."""
        parts = text.str.extract(DATES["day_and_month"]).dropna()
        if parts.empty:
            return text
        orders = date_orders(pa.array(text[parts.index], TEXT))
        day_first, differ = "dm" in orders, parts[0].astype(int) != parts[1].astype(int)
        if len(orders) == 1:
            self.times = "day first" if day_first else "month first"
        elif not orders and self._recalled in ("day first", "month first"):
            day_first = self._recalled == "day first"
        elif differ.any():
            if not self._strict:
                return text
            code = parts.index[differ][0]
            row = next(at + (codes == code).argmax() for at, codes in self._dates if code in codes)
            separator = re.sub(r"\d", "", example := text[code])[0]
            clock = ["", " %H:%M", " %H:%M:%S"][min(example.count(":"), 2)]
            year = "%Y" if len(parts[2][code]) == 4 else "%y"
            forms = [separator.join([*order, year]) + clock for order in _ORDERS]
            problem = f'in "{example}" the day could come first, or the month'
            raise self._unclear(row, problem, forms)
        day, month = (parts[0], parts[1]) if day_first else (parts[1], parts[0])
        short = parts[2].str.len() == 2
        if day_first and parts[2][short].nunique() > day[short].nunique():
            return text  # as in 25/03/14, where the year comes first
        years = (parts[2] < "69").map({True: "20", False: "19"}).where(short, "") + parts[2]
        return (years + "-" + month + "-" + day + parts[3]).reindex(text.index).fillna(text)

    def _unclear(self, row: int, problem: str, forms: list[str]) -> UnclearDatesError:
        choices = joined(" or ", [Message(Option("date_format", form)) for form in forms])
        return UnclearDatesError(f"{self._faults.place(row)}: {problem}. Say which: ", choices, ".")


def _from_typed(array: pa.Array) -> Doubles:
    array = array.cast(pa.timestamp("ms")) if pa.types.is_date(array.type) else array
    return as_numbers(array.cast(pa.int64()), "timestamp") / _PER_SECOND[array.type.unit]


def _from_numbers_or_iso(array: pa.Array) -> tuple[Doubles | None, bool]:
    """The seconds of a column that Arrow can convert by itself, and whether they were numbers."""
    kinds = [pa.float64()]
    if array.type == TEXT:
        array = cells.empty_as_null(array)
        # A failed cast is slow, so the first value says which one to try.
        first = str(array[0].as_py()) if len(array) else ""
        if re.search(r" (UTC|[-+]\d\d:?\d\d)$", first):  # as BigQuery and Shopify write zones
            array = pc.replace_substring(array, " UTC", "Z")
            array = pc.replace_substring_regex(array, r" ([-+]\d\d:?\d\d)$", r"\1")
        kinds = [pa.timestamp("us"), pa.timestamp("us", "UTC")] if "-" in first[1:] else kinds
    for kind in kinds:
        with suppress(pa.ArrowException):
            array[:1].cast(kind, safe=False)
            converted = array.cast(kind, safe=False)
            if kind != pa.float64():
                return _from_typed(converted), False
            numbers = converted.to_numpy(zero_copy_only=False)
            seconds = _from_numbers(numbers)
            if seconds is numbers or np.isnan(seconds).sum() == np.isnan(numbers).sum():
                return seconds, True
    return None, False


def _from_numbers(numbers: Doubles) -> Doubles:
    """Seconds, from seconds, milliseconds, microseconds or nanoseconds."""
    if numbers.min(initial=0) > -_LATEST and numbers.max(initial=0) < _LATEST:
        return numbers
    size, units = np.abs(numbers), list(_PER_SECOND.values())
    return numbers / np.select([size < _LATEST * unit for unit in units], units, np.nan)


def _unread(seconds: Doubles, text: pa.Array) -> Mask:
    """The cells that gave no time, though they are not blank."""
    unread = np.isnan(seconds)
    written = pc.replace_substring_regex(text.filter(unread), DATES["none"], "")
    unread[unread] = ~cells.are_blank(written)
    return unread


def _from_dates(text: "pd.Series[str]", form: str) -> Doubles:
    if re.fullmatch(r"(%[dmyY])+", form):  # as a number, 01032025 has lost its zero
        text = text.str.zfill(len(form) + 2 * ("Y" in form))
    try:
        times = pd.to_datetime(text, format=form, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise SettingError(Option("date_format", form), f" cannot be used: {error}.") from None
    return _from_typed(pa.array(times))
