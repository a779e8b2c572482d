"""Settles each domain's scale from the options and the ratings, and finds the rows off it."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from xdcf.arrays import Array, Doubles
from xdcf.data.reading.batch import Batch
from xdcf.data.reading.faults import DROP, NEARLY_ALL
from xdcf.data.reading.scale_inference import Histogram, Histograms, find_step, on_scale
from xdcf.data.scale import Likes, Scale, Scales
from xdcf.errors import DataError, SettingError
from xdcf.messages import Message, Option


def declared_scales(given: Scales, histograms: Histograms) -> dict[str, Scale]:
    """The scales that ``scale=`` gives. A step that it leaves out is taken from the ratings."""
    if given is None or not histograms:
        return {}
    if isinstance(given, Mapping):
        chosen = _by_domain(given, "scale", histograms)
        return {name: _scale(each, histograms[name].values) for name, each in chosen.items()}
    values = np.unique(np.concatenate([each.values for each in histograms.values()]))
    return dict.fromkeys(histograms, _scale(given, values))


def with_likes(scales: dict[str, Scale], given: Likes) -> dict[str, Scale]:
    """The scales with the lowest like that ``like=`` gives each."""
    if given is None:
        return scales
    likes = given if isinstance(given, Mapping) else dict.fromkeys(scales, given)
    for name, like in _by_domain(likes, "like", scales).items():
        if not isinstance(like, Real):
            raise SettingError(Option("like"), f" takes the lowest liked rating, not {like!r}.")
        scales[name].lowest_like(float(like))
        scales[name] = replace(scales[name], like=float(like))
    return scales


def find_off_scale(batch: Batch, histograms: Histograms, declared: dict[str, Scale]) -> Histograms:
    """Note the rows that are off their scale as faults. Gives the histograms without them.

    The histograms may count the rows of other tables too.
    """
    table, faults = batch.table, batch.faults
    ratings, keep = np.asarray(table.rating), faults.settle()

    def rows_of(name: str, values: Doubles) -> Array:
        found = np.isin(ratings, values)
        if table.domain is not None:
            found &= table.domain.codes == table.domain.names.index(name).as_py()
        return np.flatnonzero(found if keep is None else found & keep)

    cleaned = {}
    for name, histogram in histograms.items():
        values, scale = histogram.values, declared.get(name)
        off = ~on_scale(values, scale) if scale else histogram.strays()
        rest = histogram.where(~off)
        if off.any() and len(rows := rows_of(name, values[off])):
            faults.add(rows, *_off_scale(ratings[rows[0]], scale, histogram, rest))
        is_spike = rest.rows and not scale and rest.has_zero_spike()
        if is_spike and len(zeros := rows_of(name, rest.values[:1])):
            raise DataError(
                f'{faults.place(zeros[0])}: the rating 0 may mean "not rated". There are '
                f"{rest.counts[0]:,} zeros, and {rest.counts[1]:,} of the next rating, ",
                Message(f"{rest.values[1]:g}. Pass ", Option("missing", 0), " to leave them out, "),
                Message("or ", Option("scale", (0, rest.values[-1])), " if they are ratings."),
            )
        if rest.rows:
            cleaned[name] = rest
    return cleaned


def _off_scale(
    value: float, scale: Scale | None, whole: Histogram, rest: Histogram
) -> tuple[str, str]:
    """The problem and the advice."""
    missing, ends = Option("missing", value), (whole.values[0], whole.values[-1])
    advice = Message("Fix such rows, pass ", missing, ' if it means "not rated", or ', DROP, ".")
    if scale is None:
        others = f"the scale of the others, {rest.values[0]:g} to {rest.values[-1]:g}"
        advice = Message(advice, " If it is a real rating, give ", Option("scale", ends), ".")
        return f"the rating {value:g} stands apart from {others}", advice
    if whole.rows - rest.rows >= NEARLY_ALL * whole.rows:
        found = f"The ratings run from {ends[0]:g} to {ends[1]:g}"
        advice = Message(found, ": correct ", Option("scale"), ".")
    return f"the rating {value:g} is off the scale {scale}", advice


def _by_domain(given: Mapping[Any, Any], name: str, domains: Mapping[str, Any]) -> dict[str, Any]:
    for key in given:
        if str(key) not in domains:
            problem = f" names the domain {key!r}. Those with ratings are {[*domains]}."
            raise SettingError(Option(name), problem)
    return {str(key): value for key, value in given.items()}


def _scale(given: Any, values: Doubles) -> Scale:
    if isinstance(given, Scale):
        return given
    parts = list(given) if isinstance(given, tuple | list | np.ndarray) else []
    numbers = parts[:2] if parts[2:] == [None] else parts
    if len(parts) not in (2, 3) or not all(isinstance(part, Real) for part in numbers):
        problem = f" takes low and high, and perhaps a step, not {given!r}."
        raise SettingError(Option("scale"), problem)
    low, high, *step = map(float, numbers)
    if len(parts) == 3:
        return Scale(low, high, step[0] if step else None)
    inside = values[on_scale(values, Scale(low, high, None))]
    return Scale(low, high, find_step(inside, low, high))
