"""Numbers that are dates, and no seconds: 20250314, 20250314180000, or a spreadsheet's 45730.75."""

from typing import Final

import numpy as np
import pyarrow as pa

from xdcf.arrays import Doubles, Mask
from xdcf.data.clock import DAY
from xdcf.data.vocabulary import LISTS

# A spreadsheet's counts of days: of 1970, of its last day in 9999, and from 1954 to 2064.
_SERIAL_1970, _SERIAL_LAST, _SERIALS = 25569, 2958465, (20_000, 60_000)
# Of real seconds, a few in a hundred spell a date. Of the positions 1 to n, at most two thirds do.
_MOST: Final = 0.8
_SAMPLE: Final = 5000
# So many events on so many different days are rows that were numbered.
_MOST_UNREPEATED: Final = 500


def as_dates(numbers: Doubles, may_count: bool, do_count: bool) -> Doubles | None:
    """Seconds, with NaN for the placeholders among dates, or None if the numbers are no dates.

    They have been scaled as if they were milliseconds or less, which leaves a date with 8 to 11
    digits before the point. Each length is judged apart, since files may differ. The flags say
    that small numbers may count the rows, and that they are known to.
    """
    seconds, (low, high) = None, (x.reduce(numbers, initial=np.nan) for x in (np.fmin, np.fmax))
    for digits in range(9 if do_count else 8, 12):
        start = 10.0 ** (digits - 1) * (digits > 8)
        if low >= 10.0**digits or not high >= 1.9 * start:
            continue
        rows = (numbers >= start) & (numbers < 10.0**digits) & ~_are_placeholders(numbers)
        sample = numbers[rows][:: np.count_nonzero(rows) // _SAMPLE + 1]
        unrepeated = _MOST_UNREPEATED < len(np.unique(sample[sample % 1 == 0])) == len(sample)
        if not len(sample) or (digits == 8 and may_count and unrepeated):
            continue
        if np.isfinite(_seconds(sample, digits)).mean() >= _MOST:
            if seconds is None:
                seconds = np.where(_are_placeholders(numbers), np.nan, numbers)
            distinct = pa.array(numbers[rows]).dictionary_encode()
            seconds[rows] = _seconds(distinct.dictionary.to_numpy(), digits)[distinct.indices]
    return seconds


def other_forms(numbers: Doubles, may_count: bool) -> list[str]:
    """The formats that fit best, if the numbers are such dates as 14032025 or 250314."""
    if not are_positions(sample := numbers[:: len(numbers) // _SAMPLE + 1]):
        return []
    sample = sample[~np.isnan(sample) & ~_are_placeholders(sample)]
    forms = LISTS["long_dates"] + ([] if may_count else LISTS["short_dates"])
    fits = {form: np.isfinite(_seconds(reordered(sample, form), 8)).sum() for form in forms}
    return [form for form in forms if fits[form] == max(fits.values()) > _MOST * len(sample)]


def reordered(numbers: Doubles, form: str) -> Doubles:
    """Such dates as 20250314, and 0 for a number that is not of this length."""
    parts, rest = {"d": np.ones(len(numbers))}, np.nan_to_num(numbers)
    for letter in form[::-2]:
        rest, parts[letter] = np.divmod(rest, 10_000 if letter == "Y" else 100)
    year = parts["Y"] if "Y" in parts else (parts["y"] + 31) % 100 + 1969  # as strptime does
    fits = (rest == 0) & (numbers >= 10_000) & (year >= 1900)
    return np.where(fits, year * 10_000 + parts["m"] * 100 + parts["d"], 0)


def are_positions(numbers: Doubles) -> bool:
    """Whether numbers that are no dates only order the rows."""
    return bool(1 < np.fmax.reduce(numbers, initial=0) < 1e8)


def _are_placeholders(numbers: Doubles) -> Mask:
    """0, -1, a spreadsheet's first and last day, and the year 9999 at any length."""
    found = (numbers <= 1) | (numbers == _SERIAL_LAST)
    for end in (1e8, 1e9, 1e10, 1e11):
        found |= (numbers >= 0.9999 * end) & (numbers < end)
    return found


def _seconds(numbers: Doubles, digits: int) -> Doubles:
    """NaN where a number of this length is no date from 1900 to 2099."""
    rest = np.round(numbers * 10.0 ** (14 - digits), 3 * (digits == 11))
    rest, second = np.divmod(rest, 100)
    year, month, day, hour, minute = (rest.astype(np.int64) // 100**at for at in range(4, -1, -1))
    month, day, hour, minute = month % 100, day % 100, hour % 100, minute % 100
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    valid = (year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12)
    valid &= (days.astype("M8[M]") == months) & (hour < 24) & (minute < 60) & (second <= 60)
    seconds = days.astype(np.int64) * DAY + hour * 3600 + minute * 60 + second
    is_serial = (numbers >= _SERIALS[0]) & (numbers < _SERIALS[1])
    serial = np.round((numbers - _SERIAL_1970) * DAY, 3)
    return np.select([is_serial, valid], [serial, seconds], np.nan)
