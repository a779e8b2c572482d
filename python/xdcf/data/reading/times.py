"""Timestamps in any usual form, as seconds since 1970."""

import re
from contextlib import suppress
from typing import Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Doubles
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.values import Growing, as_numbers, as_text, is_blank
from xdcf.errors import DataError, SettingError

# In seconds this is the year 5138, so a larger number counts thousandths of some smaller unit.
_LATEST: Final = 1e11
_SPREADSHEET_1970: Final = 25569
_PER_SECOND: Final = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_DAY_AND_MONTH: Final = r"^(\d\d?)[-/. ] ?(\d\d?)(?:[-/. ]|, ) ?(\d{4})(?!\d)(.*)$"
# A date that can be read one way only: the year comes first, or the month is a word.
_PLAIN_DATE: Final = re.compile(r"^\d{4}[-/.]\d\d?[-/.]\d|^(?=.*[A-Za-z]{3})(?=.*\b\d{4}\b)")
_ADVICE: Final = (
    'Fix them, give their form as in date_format="%d/%m/%Y", or ignore the column with '
    "timestamp=False."
)


class Times:
    """Gathers the timestamps. Dates wait until the end, when the whole column can be seen."""

    def __init__(self, faults: Faults, date_format: str | None, name: str, strict: bool) -> None:
        """Unless ``strict``, a time that cannot be read is missing, and no error."""
        self._faults, self._format, self._strict = faults, date_format, strict
        self._named_date = "date" in name.lower() and date_format is None
        self._seconds = Growing(np.float64)
        self._dates: list[tuple[int, pa.DictionaryArray]] = []

    def add(self, array: pa.Array, start: int, typed: bool) -> None:
        seconds = None if self._format and not pa.types.is_temporal(array.type) else _read(array)
        if seconds is None:
            if pa.types.is_floating(array.type):  # digits, for a format such as %Y%m%d%H%M
                array = pa.array(array.to_numpy(False), from_pandas=True).cast(
                    pa.int64(), safe=False
                )
            self._dates.append(
                (start, as_text(array, "timestamp").fill_null("").dictionary_encode())
            )
        self._seconds.add(np.zeros(len(array)) if seconds is None else seconds)

    def finish(self) -> Doubles:
        seconds = self._seconds.array()
        if not self._dates:
            return _from_day_numbers(seconds) if self._named_date else seconds
        distinct = pa.concat_arrays([part.dictionary for _, part in self._dates]).unique()
        parsed = self._parse(distinct)
        bad = np.isnan(parsed)
        bad[bad] = [not is_blank(cell) for cell in distinct.filter(pa.array(bad)).to_pylist()]
        for start, part in self._dates:
            places = pc.index_in(part.dictionary, distinct).to_numpy()[part.indices.to_numpy()]
            seconds[start : start + len(part)] = parsed[places]
            if self._strict and len(rows := np.flatnonzero(bad[places])):
                problem = f'the timestamp "{part[rows[0]].as_py():.60}" is not a time or a date'
                self._faults.add(start + rows, problem, _ADVICE)
        return seconds

    def _parse(self, distinct: pa.LargeStringArray) -> Doubles:
        text = pd.Series(pc.utf8_trim_whitespace(distinct).to_pylist(), dtype=object)
        if self._format:
            return _from_dates(text, self._format)
        seconds = _from_numbers(as_numbers(distinct, "timestamp"))
        dates = self._year_first(text[np.isnan(seconds)], distinct)
        dates = dates[dates.str.contains(_PLAIN_DATE)]
        for form in ("ISO8601", "mixed"):
            # Apart, since pandas 2 lends one row's zone to the following rows that have none.
            for _, alike in dates.groupby(dates.str.contains(r":\d\d.*[-+]\d\d")):
                seconds[alike.index] = _from_dates(alike, form)
            dates = dates[np.isnan(seconds[dates.index])]
        return seconds

    def _year_first(self, text: "pd.Series[str]", distinct: pa.Array) -> "pd.Series[str]":
        """Rewrite dates such as 25/03/2024, if some of them prove which part is the day."""
        parts = text.str.extract(_DAY_AND_MONTH).dropna()
        if parts.empty:
            return text
        first, second = parts[0].astype(int), parts[1].astype(int)
        day_first = first.max() > 12
        if day_first == (second.max() > 12) and (first != second).any():
            if not self._strict:
                return text
            example = distinct[parts.index[first != second][0]]
            row = next(at + row for at, part in self._dates if (row := _find(part, example)) >= 0)
            raise DataError(
                f'{self._faults.place(row)}: in "{example.as_py()}" the day could come first, or '
                'the month. Say which, as in date_format="%d/%m/%Y" or date_format="%m/%d/%Y".'
            )
        day, month = (parts[0], parts[1]) if day_first else (parts[1], parts[0])
        return (parts[2] + "-" + month + "-" + day + parts[3]).reindex(text.index).fillna(text)


def _read(array: pa.Array) -> Doubles | None:
    """The seconds of a column of numbers or of typed times. None if it needs parsing."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(array.type):
        return as_numbers(array.cast(pa.int64()), "timestamp") / _PER_SECOND[array.type.unit]
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        return _from_numbers(as_numbers(array, "timestamp"))
    array = _blank_as_null(array) if array.type in (pa.string(), pa.large_string()) else array
    # A failed cast is slow, so the first value says which one to try.
    first = str(array[0].as_py()) if len(array) else ""
    kinds = [pa.timestamp("us"), pa.timestamp("us", "UTC")] if "-" in first else [pa.float64()]
    for kind in kinds:
        with suppress(pa.ArrowException):
            array[:1].cast(kind)
            return _read(array.cast(kind))
    return None


def _blank_as_null(text: pa.Array) -> pa.Array:
    blank = pc.equal(text, "")
    return pc.if_else(blank, None, text) if blank.true_count else text


def _from_numbers(numbers: Doubles) -> Doubles:
    """Seconds, from seconds, milliseconds, microseconds or nanoseconds."""
    if numbers.min(initial=0) > -_LATEST and numbers.max(initial=0) < _LATEST:
        return numbers
    size = np.abs(numbers)
    units = np.select(
        [size < _LATEST * unit for unit in _PER_SECOND.values()], [1, 1e3, 1e6, 1e9], np.nan
    )
    return numbers / units


def _from_day_numbers(numbers: Doubles) -> Doubles:
    """In a column of dates, 45376 is a spreadsheet's count of days, and 20240325 a date."""
    known = numbers[~np.isnan(numbers)]
    if len(known) and known.min() >= 20_000 and known.max() < 80_000:
        return (numbers - _SPREADSHEET_1970) * 86400
    if len(known) and known.min() >= 19000101 and known.max() < 21000101:
        distinct, places = np.unique(numbers, return_inverse=True)
        seconds = _from_dates(pd.Series([f"{day:.0f}" for day in distinct]), "%Y%m%d")[places]
        if np.count_nonzero(~np.isnan(seconds)) == len(known):
            return seconds
    return numbers


def _from_dates(text: "pd.Series[str]", form: str) -> Doubles:
    try:
        times = pd.to_datetime(text, format=form, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise SettingError(f"date_format={form!r} cannot be used: {error}.") from None
    seconds = _read(pa.array(times))
    assert seconds is not None
    return seconds


def _find(part: pa.DictionaryArray, value: pa.Scalar) -> int:
    return int(pc.index(part.dictionary_decode(), value).as_py())
