"""Settles each domain's scale from the options and the ratings, and finds the rows off it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Final, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Array, Doubles, Mask
from xdcf.data.index import MAX_DOMAINS, UNNAMED
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.inference import Histogram, find_step, find_strays, has_zero_spike, on_scale
from xdcf.data.scale import Scale
from xdcf.data.table import Table
from xdcf.errors import DataError, SettingError
from xdcf.thread_map import thread_map

OneScale: TypeAlias = Scale | tuple[float, float] | tuple[float, float, float | None]
Scales: TypeAlias = OneScale | Mapping[str, OneScale] | None
Likes: TypeAlias = float | Mapping[str, float] | None

# Squares and sums of ratings must stay finite.
_LARGEST: Final = 1e100
_BLOCK: Final = 1 << 20


def count_ratings(table: Table, keep: Mask | None) -> dict[str, Histogram]:
    """The histogram of each domain that has rows."""
    names = [UNNAMED] if table.domain is None else table.domain.names.to_pylist()
    if len(names) > MAX_DOMAINS:
        raise DataError(
            f"There are {len(names):,} domains, and the limit is {MAX_DOMAINS:,}. Group them, or "
            "ignore the column with domain=False."
        )

    def count(rows: slice) -> tuple[Array, Doubles, Array]:
        assert table.rating is not None
        ratings = pa.array(table.rating[rows], mask=None if keep is None else ~keep[rows])
        if table.domain is None or len(names) == 1:
            values, counts = pc.value_counts(ratings).flatten()
            domain = pa.array(np.zeros(len(counts), np.int32))
        else:
            groups = pa.table([table.domain.codes[rows], ratings], ["d", "r"]).group_by(
                ["d", "r"], False
            )
            counted = groups.aggregate([([], "count_all")])
            domain, values, counts = counted["d"], counted["r"], counted["count_all"]
        return np.asarray(domain), np.asarray(values) + 0.0, np.asarray(counts)  # no -0.0

    blocks = [partial(count, slice(at, at + _BLOCK)) for at in range(0, len(table), _BLOCK)]
    domain, values, counts = map(np.concatenate, zip(*thread_map(blocks, len(table)), strict=True))
    order = np.flatnonzero(~np.isnan(values))
    order = order[np.lexsort((values[order], domain[order]))]
    histograms = {}
    for rows in np.split(order, np.flatnonzero(np.diff(domain[order])) + 1):
        if len(rows):
            distinct, starts = np.unique(values[rows], return_index=True)
            histograms[names[domain[rows[0]]]] = Histogram(
                distinct, np.add.reduceat(counts[rows], starts)
            )
    return histograms


def declared_scales(option: Scales, histograms: Mapping[str, Histogram]) -> dict[str, Scale]:
    """The scales that ``scale=`` gives. A step that it leaves out is taken from the ratings."""
    if option is None or not histograms:
        return {}
    if isinstance(option, Mapping):
        chosen = by_domain(option, "scale", histograms)
        return {name: _scale(each, histograms[name].values) for name, each in chosen.items()}
    values = np.unique(np.concatenate([each.values for each in histograms.values()]))
    return dict.fromkeys(histograms, _scale(option, values))


def with_likes(scales: dict[str, Scale], option: Likes) -> dict[str, Scale]:
    if option is None:
        return scales
    likes = (
        by_domain(option, "like", scales)
        if isinstance(option, Mapping)
        else dict.fromkeys(scales, option)
    )
    for name, like in likes.items():
        if not isinstance(like, Real):
            raise SettingError(f"like= takes the lowest rating that is a like, not {like!r}.")
        scales[name].lowest_like(float(like))
        scales[name] = replace(scales[name], like=float(like))
    return scales


def by_domain(option: Mapping[Any, Any], name: str, domains: Mapping[str, Any]) -> dict[str, Any]:
    for key in option:
        if str(key) not in domains:
            raise SettingError(f"{name}= names the domain {key!r}. The domains are {[*domains]}.")
    return {str(key): value for key, value in option.items()}


def find_off_scale(
    table: Table,
    keep: Mask | None,
    faults: Faults,
    histograms: Mapping[str, Histogram],
    declared: Mapping[str, Scale],
) -> dict[str, Histogram]:
    """Note the rows that are off their scale as faults. Gives the histograms without them."""

    def rows_of(name: str, values: Doubles) -> Any:
        assert table.rating is not None
        found = np.isin(table.rating, values)
        if table.domain is not None:
            found &= table.domain.codes == table.domain.names.index(name).as_py()
        return np.flatnonzero(found if keep is None else found & keep)

    assert table.rating is not None
    cleaned = {}
    for name, histogram in histograms.items():
        values = histogram.values
        off = np.abs(values) > _LARGEST
        if name in declared:
            off[~off] = ~on_scale(values[~off], declared[name])
        else:
            off[~off] = find_strays(histogram.where(~off))
        rest = histogram.where(~off)
        if off.any():
            rows = rows_of(name, values[off])
            value = table.rating[rows[0]]
            advice = f'pass missing={value:g} if it means "not rated", or invalid="drop"'
            if name in declared:
                problem, advice = f"is off the scale {declared[name]}", f"Fix such rows, {advice}."
            else:
                ends = f", {rest.values[0]:g} to {rest.values[-1]:g}" if rest.rows else ""
                problem = f"stands apart from the scale of the others{ends}"
                advice = f"Fix such rows, {advice}. If it is a real rating, give scale=(low, high)."
            faults.add(rows, f"the rating {value:g} {problem}", advice)
        if rest.rows and name not in declared and has_zero_spike(rest):
            raise DataError(
                f'{faults.place(rows_of(name, rest.values[:1])[0])}: the rating 0 may mean "not '
                f'rated". There are {rest.counts[0]:,} zeros, and {rest.counts[1]:,} of the next '
                f"rating, {rest.values[1]:g}. Pass missing=0 to leave them out, or "
                f"scale=(0, {rest.values[-1]:g}) if they are ratings."
            )
        if rest.rows:
            cleaned[name] = rest
    return cleaned


def _scale(option: Any, values: Doubles) -> Scale:
    if isinstance(option, Scale):
        return option
    parts = list(option) if isinstance(option, tuple | list | np.ndarray) else []
    numbers = parts[:2] if parts[2:] == [None] else parts
    if len(parts) not in (2, 3) or not all(isinstance(part, Real) for part in numbers):
        raise SettingError(f"scale= takes (low, high) or (low, high, step), not {option!r}.")
    low, high, *step = map(float, numbers)
    if len(parts) == 3:
        return Scale(low, high, step[0] if step else None)
    inside = values[on_scale(values, Scale(low, high, None))]
    return Scale(low, high, find_step(inside, low, high))
