"""The one clock of a model, which wrong dates cannot move and a quiet time cannot stretch."""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Final, NamedTuple, Self

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Doubles

# The time of an event that has no date among others that have. It is older than all of them.
UNDATED: Final = -1e18
DAY: Final = 86_400
_YEAR: Final = 365 * DAY
# Smaller times count something else than seconds, such as the places in a history.
LEAST_DATE: Final = 1e6
# Time is cut into this many steps of equal numbers of events. A step is quiet if it lasts so many
# times as long as the median one, and is then cut to the second number.
_STEPS: Final = 200
_QUIET: Final = 5
_QUIET_COUNTS_AS: Final = 3
_MOST_WRONG: Final = 0.15  # the share of events that may have a wrong date, at either end
_MOST_CORRECTIONS: Final = 8
# The z-score by which events must fit better into another year: as a rule, and where their dates
# already suggest it.
_PROOF: Final = 3
_PROOF_IF_LIKELY: Final = -3


class _Correction(NamedTuple):
    first: float  # of the wrong times
    last: float
    shift: float  # the seconds to add to them, or ``UNDATED``


@dataclass(frozen=True, eq=False)
class Clock:
    """Turns the times of the rows into those that the ranking goes by.

    A wrong time is moved to its right year, or becomes undated. Each quiet time is then cut short,
    and the events before it move up.
    """

    latest: float  # the present
    last: float  # the latest time that is not wrong; later only if too few events have come since
    corrections: Annotated[Doubles, "spans", 3] = field(default_factory=lambda: np.zeros((0, 3)))
    # A row for each end of a quiet time: that time, and the seconds to add there.
    quiet: Annotated[Doubles, "ends", 2] = field(default_factory=lambda: np.zeros((0, 2)))

    @classmethod
    def of(cls, times: Doubles, users: Array, items: Array) -> Self | None:
        """From a sample of events that has the earliest and the latest. None without times."""
        sample = _Sample.of(times, np.column_stack([users, -1 - items]))
        if not len(sample.times):
            return None
        are_dates, corrections = np.median(sample.times) > LEAST_DATE, np.zeros((0, 3))
        while are_dates and len(corrections) < _MOST_CORRECTIONS:
            found = _placeholders(sample.times) or sample.wrong_year()
            if found is None:
                break
            corrections = np.vstack([corrections, found])
            sample = _Sample.of(_corrected(sample.times, corrections[-1:]), sample.keys)

        latest = sample.present()
        ends, usual = _quiet_steps(sample.times[(sample.times <= latest) & are_dates])
        excess = ends[:, 1] - ends[:, 0] - _QUIET_COUNTS_AS * usual
        at_start = excess[::-1].cumsum()[::-1]  # a time moves up by all that is cut after it
        shifts = np.column_stack([at_start, at_start - excess])
        quiet = np.column_stack([ends.ravel(), shifts.ravel()])
        return cls(latest, float(sample.times[-1]), corrections, quiet)

    def read(self, times: Doubles) -> Doubles:
        """With wrong dates corrected and quiet times shortened. ``latest`` stays where it is."""
        times = _corrected(times, self.corrections)
        if len(self.quiet):
            times = np.where(times > UNDATED, times + np.interp(times, *self.quiet.T), UNDATED)
        return times

    def real(self, time: float) -> float:
        """The time that ``read`` has moved here by shortening quiet times."""
        ends, shifts = self.quiet.T
        return float(time - np.interp(time, ends + shifts, shifts)) if len(ends) else time

    def in_real_time(self) -> Self:
        """A clock on which quiet times keep their length."""
        return replace(self, quiet=self.quiet[:0])

    @property
    def changes_times(self) -> bool:
        return len(self.corrections) + len(self.quiet) > 0

    def notes(self) -> list[str]:
        """What was taken for wrong dates."""
        notes = []
        for first, last, shift in self.corrections:
            dates = " to ".join(dict.fromkeys([date_of(first), date_of(last)]))
            fate = "count as missing" if shift == UNDATED else f"move {shift / _YEAR:+.0f} year(s)"
            notes.append(f"Dates of {dates} look wrong, so they {fate}.")
        return notes


def date_of(seconds: float) -> str:
    return str(np.datetime64(int(np.clip(seconds, -1e12, 1e12) // DAY), "D"))


def _corrected(times: Doubles, corrections: Doubles) -> Doubles:
    for first, last, shift in corrections:
        moved = UNDATED if shift == UNDATED else times + shift
        times = np.where((times >= first) & (times <= last), moved, times)
    return times


def _quiet_steps(times: Doubles) -> tuple[Doubles, float]:
    """Of sorted times: a row with the ends of each quiet step, and the length of a usual one."""
    places = np.linspace(0, len(times) - 1, _STEPS + 1).astype(int)
    knots = np.unique(times[places] if len(times) else times)
    lengths = np.diff(knots)
    usual = float(np.median(lengths)) if len(lengths) else np.inf
    return np.column_stack([knots[:-1], knots[1:]])[lengths > _QUIET * usual], usual


def _placeholders(times: Doubles) -> _Correction | None:
    """Sorted times at either end that stand for no date, such as 1970 or 2099."""
    count, now = len(times), time.time()
    most = max(int(_MOST_WRONG * count), 1)
    far = max(2 * _YEAR, times[max(count - most - 1, 0)] - times[min(most, count - 1)])

    # Many events at one moment, long after the others or yet to come.
    at_end = count - int(times.searchsorted(times[-1]))
    if max(count / _STEPS, 1) < at_end <= most:
        last, before = times[-1], times[-1 - at_end]
        least_gap = far if last < now + DAY else 0 if before < now + DAY else 30 * DAY
        if last - before > least_gap:
            return _Correction(last, last, UNDATED)

    for gap in np.flatnonzero(np.diff(times) > 2 * _YEAR)[::-1]:
        if times[gap] < now < times[gap + 1] - 10 * _YEAR:
            return _Correction(times[gap + 1], times[-1], UNDATED)
        if gap < most and times[gap + 1] - times[gap] > far:
            return _Correction(times[0], times[gap], UNDATED)
    return None


@dataclass(frozen=True)
class _Sample:
    """Dated events in order of time."""

    times: Doubles
    keys: Array  # a row for each: its user, and its item as a negative number

    @classmethod
    def of(cls, times: Doubles, keys: Array) -> Self:
        dated = np.flatnonzero(times > UNDATED)
        order = dated[times[dated].argsort(kind="stable")]
        return cls(times[order], keys[order])

    def present(self) -> float:
        """The latest time, but for a few events long after the others, or those of a few users."""
        times, usual = self.times, _quiet_steps(self.times)[1]
        last_step = times[-1 - len(times) // _STEPS :]
        gaps = np.flatnonzero(np.diff(last_step) > _QUIET * usual)
        latest = last_step[gaps[0] if len(gaps) else -1]
        # Up to three users cannot move the present far by themselves.
        last_of_each_user = times[~pd.Series(self.keys[:, 0]).duplicated(keep="last")][::-1]
        confirmed = last_of_each_user[min(3, len(last_of_each_user) // 50)]
        return float(confirmed if latest > confirmed + usual else latest)

    def wrong_year(self) -> _Correction | None:
        """The events beyond a quiet time that belong whole years nearer the others, if any do."""
        times, count = self.times, len(self.times)
        ends, usual = _quiet_steps(times)
        best, found, soon = -np.inf, None, time.time() + 2 * DAY
        for split in self._gaps(ends, usual):
            is_late = split > count / 2
            early, late = slice(0, split), slice(split, count)
            suspects, others = (late, early) if is_late else (early, late)
            own, rest = times[suspects], times[others]
            if len(own) > _MOST_WRONG * count or (found and found.first > own[-1]):
                continue
            if is_late and not found and self._are_from_any_time(suspects, others):
                found = _Correction(own[0], own[-1], UNDATED)

            # The whole years that move them among the others, or to where the others end.
            middle = len(own) // 2
            room = rest[-1] + usual - own[0] if is_late else own[middle] - rest[0]
            shift = room // _YEAR * (_YEAR if is_late else -_YEAR)
            places = rest.searchsorted(own + shift)
            lands = shift and places[middle] > 0 and own[0] + shift < rest[-1] + _QUIET * usual
            if is_late and rest[-1] < soon < own[middle]:  # they are yet to come
                is_mended = lands and own[-1] + shift < soon
                return _Correction(own[0], own[-1], shift if is_mended else UNDATED)
            if lands and (proof := _proof_needed(own, rest, places, shift)) < np.inf:
                score = self._fit_score(suspects, others, places)
                if score > max(proof, best):
                    best, found = score, _Correction(own[0], own[-1], shift)
        return found

    def _gaps(self, quiet_ends: Doubles, usual: float) -> list[int]:
        """The place of the first event after the longest gap of each quiet step."""
        times, count = self.times, len(self.times)
        steps, places = times.searchsorted(quiet_ends, "right") - 1, []
        # Late ones come first: they leave a false hole, which the earliest events might fill.
        for begin, end in sorted(steps, key=lambda step: step[0] < count / 2):
            at = begin + np.diff(times[begin : end + 1]).argmax() + 1
            # If all events end a year after this gap does, those of its anniversary may be of it.
            if times[at] < times[at - 1] + _YEAR and abs(times[-1] - _YEAR - times[at]) < usual:
                at = min(times.searchsorted(times[at - 1] + _YEAR), count - 1)
            places.append(int(at))
        return places

    def _are_from_any_time(self, suspects: slice, others: slice) -> bool:
        """Whether late events look drawn from all: diverse, and at one moment or over years."""
        own, rest = self.times[suspects], self.times[others]
        are_thin = own[len(own) // 2] - own[0] > max(_YEAR, rest[-1] - rest[len(rest) // 2])
        commonest = np.unique(self.keys[suspects], return_counts=True)[1].max()
        if not (are_thin or own[0] == own[-1]) or commonest >= len(own) / 10:
            return False
        anywhere = np.random.default_rng(0).integers(len(rest), size=len(own))
        return self._fit_score(suspects, others, anywhere) > _PROOF_IF_LIKELY

    def _fit_score(self, suspects: slice, others: slice, places: Array) -> float:
        """The z-score of a sign test on the suspects' users and items.

        Do they appear more often at these ``places`` of the others than at the others' near end?
        """
        codes, appearances = self._appearances
        distinct, first = np.unique(codes[suspects], return_index=True)
        width = (others.stop - others.start) // 40 + 1

        def appear_near(middle: Array | int) -> Array:
            start = distinct + np.clip(middle - width // 2, others.start, others.stop - width)
            count = appearances.searchsorted(start + width) - appearances.searchsorted(start)
            return np.sign(count)

        signs = appear_near(others.start + places[first // 2]) - appear_near(suspects.start)
        return float(signs.sum() / np.sqrt(np.count_nonzero(signs) + 1))

    @cached_property
    def _appearances(self) -> tuple[Array, Array]:
        """``keys`` as codes far enough apart to add an event's place; and those sums, sorted."""
        count = len(self.keys)
        codes = pd.factorize(self.keys.ravel())[0].reshape(count, 2) * count
        return codes, np.sort(codes + np.arange(count)[:, None], axis=None)


def _proof_needed(own: Doubles, rest: Doubles, places: Array, shift: float) -> float:
    """The z-score that moves the times ``own`` to these ``places`` of the ``rest``."""
    # A year's slip leaves a hole where its events belong, or they are few beside those there.
    there, inside = places[-1] - places[0], np.count_nonzero(places < len(rest))
    fill_hole = there < inside / 4 + len(own) / 20 and own[-1] - own[0] < _YEAR
    are_few = there > 4 * len(own)
    if not (fill_hole or are_few):
        return _PROOF if shift < 0 else np.inf
    # A hole for few events may be there by chance.
    fill_large_hole = fill_hole and inside > max((len(own) + len(rest)) / 100, 50)
    follow_long_gap = own[0] - rest[-1] > _YEAR / 2
    are_likely = shift == -_YEAR and (fill_large_hole or follow_long_gap)
    return _PROOF_IF_LIKELY if are_likely else _PROOF
