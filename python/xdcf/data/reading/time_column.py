"""A raw column of times in any usual form, as seconds since 1970."""

import re
from contextlib import suppress
from typing import Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, Doubles
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.growing import Growing
from xdcf.data.reading.number_column import are_blank, as_numbers
from xdcf.data.reading.text_column import TEXT, as_text, empty_as_null, wrong_type
from xdcf.errors import DataError, SettingError, column_option, option

# In seconds this is the year 5138, so a larger number counts thousandths of some smaller unit.
_LATEST: Final = 1e11
_SPREADSHEET_1970: Final = 25569
_PER_SECOND: Final = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_DAY_AND_MONTH: Final = r"^(\d\d?)[-/. ] ?(\d\d?)(?:[-/. ]|, ) ?(\d{4})(?!\d)(.*)$"
_ORDERS: Final = (("%d", "%m"), ("%m", "%d"))
# A date that can be read one way only: the year comes first, or the month is a word.
_PLAIN_DATE: Final = re.compile(r"^\d{4}[-/.]\d\d?[-/.]\d|^(?=.*[A-Za-z]{3})(?=.*\b\d{4}\b)")


class TimeCollector:
    """Gathers the timestamps. Dates wait until the end, when the whole column can be seen."""

    def __init__(self, faults: Faults, date_format: str | None, name: str, strict: bool) -> None:
        """Unless ``strict``, a time that cannot be read is missing, and no error."""
        self._faults, self._format, self._strict = faults, date_format, strict
        self._may_count_days = "date" in name.lower()
        self._seconds = Growing(np.float64)
        self._dates: list[tuple[int, pa.DictionaryArray]] = []

    def add(self, array: pa.Array, start: int) -> None:
        kind = array.type
        seconds = None
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            seconds, self._may_count_days = _from_typed(array), False
        elif not _is_number_or_text(kind):
            if self._strict:
                ignore = column_option("timestamp", False)
                raise wrong_type(array, "timestamp", f"Convert it to dates, or pass {ignore}.")
            seconds = np.full(len(array), np.nan)
        elif not self._format:
            seconds = _from_numbers_or_iso(array)
        if seconds is None:
            # Whole numbers as digits, for a format such as %Y%m%d%H%M.
            with suppress(pa.ArrowInvalid):
                if pa.types.is_floating(kind):
                    array = pa.array(array.to_numpy(False), from_pandas=True).cast(pa.int64())
            text = as_text(array, "timestamp").fill_null("")
            self._dates.append((start, text.dictionary_encode()))
        self._seconds.add(np.zeros(len(array)) if seconds is None else seconds)

    def finish(self) -> Doubles:
        seconds = self._seconds.array()
        if self._dates:
            self._fill_in_dates(seconds)
        return _from_day_numbers(seconds) if self._may_count_days else seconds

    def _fill_in_dates(self, seconds: Doubles) -> None:
        distinct = pa.concat_arrays(
            [part.dictionary for _, part in self._dates]
        ).dictionary_encode()
        parsed = self._parse(distinct.dictionary)
        bad = np.isnan(parsed) & self._strict
        bad[bad] = ~are_blank(distinct.dictionary.filter(bad))
        ends = np.cumsum([len(part.dictionary) for _, part in self._dates])
        moves = np.split(distinct.indices.to_numpy(), ends[:-1])
        for (start, part), moved in zip(self._dates, moves, strict=True):
            places = moved[part.indices.to_numpy()]
            seconds[start : start + len(part)] = parsed[places]
            self._refuse(start, part, np.flatnonzero(bad[places]))

    def _refuse(self, start: int, part: pa.DictionaryArray, rows: Array) -> None:
        self._faults.add(
            start + rows,
            lambda at: f'the timestamp "{part[rows[at]].as_py():.60}" is not a time or a date',
            f"Fix such rows, give their form as in {option('date_format', '%d/%m/%Y')}, or ignore "
            f"the column with {column_option('timestamp', False)}.",
        )

    def _parse(self, distinct: pa.LargeStringArray) -> Doubles:
        text = pd.Series(pc.utf8_trim_whitespace(distinct).to_pylist(), dtype=object)
        # A format that fits no row was meant for another file of the same call.
        if self._format and not np.isnan(seconds := _from_dates(text, self._format)).all():
            self._may_count_days = False
            return seconds
        seconds = _from_numbers(as_numbers(distinct, "timestamp")).copy()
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
            separator = re.sub(r"\d", "", example.as_py().strip())[0]
            clock = ["", " %H:%M", " %H:%M:%S"][min(example.as_py().count(":"), 2)]
            forms = [separator.join(order) + separator + "%Y" + clock for order in _ORDERS]
            raise DataError(
                f'{self._faults.place(row)}: in "{example.as_py()}" the day could come first, or '
                f"the month. Say which: {' or '.join(option('date_format', f) for f in forms)}."
            )
        day, month = (parts[0], parts[1]) if day_first else (parts[1], parts[0])
        return (parts[2] + "-" + month + "-" + day + parts[3]).reindex(text.index).fillna(text)


def _is_number_or_text(kind: pa.DataType) -> bool:
    numbers = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return kind in (TEXT, pa.null()) or any(test(kind) for test in numbers)


def _from_typed(array: pa.Array) -> Doubles:
    array = array.cast(pa.timestamp("ms")) if pa.types.is_date(array.type) else array
    return as_numbers(array.cast(pa.int64()), "timestamp") / _PER_SECOND[array.type.unit]


def _from_numbers_or_iso(array: pa.Array) -> Doubles | None:
    """The seconds of a column that Arrow can convert by itself, or None."""
    kinds = [pa.float64()]
    if array.type == TEXT:
        array = empty_as_null(array)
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
                return _from_typed(converted)
            numbers = converted.to_numpy(zero_copy_only=False)
            seconds = _from_numbers(numbers)
            if seconds is numbers or np.isnan(seconds).sum() == np.isnan(numbers).sum():
                return seconds
    return None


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
        raise SettingError(f"{option('date_format', form)} cannot be used: {error}.") from None
    return _from_typed(pa.array(times))


def _find(part: pa.DictionaryArray, value: pa.Scalar) -> int:
    return int(pc.index(part.dictionary_decode(), value).as_py())
