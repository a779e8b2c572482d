"""From tables and files to ``Ratings``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Final, Literal, get_args

import numpy as np
import pyarrow as pa

from xdcf.data.ids import IdColumn
from xdcf.data.index import Sharing
from xdcf.data.ratings import Ratings
from xdcf.data.reading.collecting import Form, collect
from xdcf.data.reading.columns import USUAL_NAMES, Column, Wanted
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.formats.sheet import Sheet
from xdcf.data.reading.formats.tables import to_arrow
from xdcf.data.reading.id_values import Ids
from xdcf.data.reading.preparing import Part, Policy, only, prepare, skip_unrated
from xdcf.data.reading.repeats import Duplicates
from xdcf.data.reading.scaling import Likes, Scales
from xdcf.data.reading.values import TEXT
from xdcf.data.table import Table
from xdcf.errors import DataError, SettingError, warn

_OPTIONAL: Final = ("timestamp", "domain", "review")
_RATED: Final = Form(Wanted(("user", "item", "rating"), _OPTIONAL))
_PAIRS: Final = Form(Wanted(("user", "item"), _OPTIONAL))


def read(
    source: Any,
    *,
    user: Column = None,
    item: Column = None,
    rating: Column = None,
    timestamp: Column = None,
    domain: Column = None,
    review: Column = None,
    scale: Scales = None,
    like: Likes = None,
    shared: Sharing | None = None,
    duplicates: Duplicates | None = None,
    missing: float | Sequence[float] | None = None,
    invalid: Literal["raise", "drop"] = "raise",
    encoding: str | None = None,
    date_format: str | None = None,
    sheet: str | None = None,
) -> Ratings:
    """Read ratings from a file, a glob, a pandas, Polars or Arrow table, or a SciPy matrix.

    Args:
        user, item, rating, timestamp, domain, review: A column's name, or its number from 0, where
            it has no usual name. ``False`` ignores one of the last three.
        scale: ``(low, high)``, ``(low, high, step)``, a ``Scale``, or a dict of them by domain.
        like: The lowest rating that is a like, or a dict of them by domain.
        shared: What one ID means in two domains: the same ``"users"`` (the default), ``"items"``,
            ``"both"`` or ``"none"``.
        duplicates: Of a pair's ratings keep the ``"last"``, the ``"first"`` or the ``"mean"``, or
            ``"raise"``. By default the last, with a warning.
        missing: The value or values that mean "not rated". Their rows are left out.
        invalid: ``"drop"`` leaves out the rows that would be errors.
        encoding: That of a text file, if it is not UTF-8.
        date_format: That of the dates, as for ``strptime``, where day and month are unclear.
        sheet: The name of a workbook's sheet.
    """
    policy = _policy(scale, like, shared, duplicates, invalid)
    if isinstance(source, Ratings) and policy == Policy() and missing is None:
        return source
    if isinstance(source, Ratings):
        policy = replace(policy, shared=shared or source.index.shared, checks_overlap=bool(shared))
    columns = {"user": user, "item": item, "rating": rating}
    columns |= {"timestamp": timestamp, "domain": domain, "review": review}
    form = _form(_RATED.wanted, missing, encoding, date_format, sheet, **columns)
    return prepare({None: _part(source, form)}, policy)


def combine(
    sources: Mapping[str, Any],
    *,
    shared: Sharing | None = None,
    scale: Scales = None,
    like: Likes = None,
    duplicates: Duplicates | None = None,
    invalid: Literal["raise", "drop"] = "raise",
    **options: Any,
) -> Ratings:
    """Join tables or files, each one domain. ``shared`` is required; all else is as in ``read``.

    Where the sources need different options, ``read`` each first.
    """
    if not isinstance(sources, Mapping) or not sources:
        raise SettingError('combine takes a dict of sources by domain, as in {"books": frame}.')
    if shared is None:
        raise SettingError(
            'Say what the domains have in common: shared="users" if one user ID is one person in '
            'all of them, or else "items", "both" or "none".'
        )
    names = [str(name) for name in sources]
    if "" in names or len(set(names)) < len(names):
        raise SettingError(f"Each domain needs a name of its own, which {names} do not give.")
    policy, form = (
        _policy(scale, like, shared, duplicates, invalid),
        _form(_RATED.wanted, **options),
    )
    parts: dict[str | None, Part] = {
        name: _part(source, replace(form, table_name=f"The table {name!r}"))
        for name, source in zip(names, sources.values(), strict=True)
    }
    return prepare(parts, policy)


def read_table(source: Any, *, rated: bool = True, **options: Any) -> Table:
    """Every row of anything that ``read`` takes. ``rated=False`` reads pairs.

    The options are those of ``read`` that say how the source is written. Only ``missing=`` and
    ``invalid=`` leave rows out.
    """
    if isinstance(source, Ratings):
        return source.to_table()
    if isinstance(source, Table):
        return source
    usual = _RATED if rated else _PAIRS
    drop = options.pop("invalid", None) == "drop"
    form = _form(usual.wanted, **options) if options else usual
    table, faults = collect(source, form)
    keep = faults.settle(drop, advise=False)
    if form.missing:
        skip_unrated(table, form.missing, faults)
        keep = faults.settle(drop)
    if keep is None:
        return table
    warn(" ".join(faults.notes))
    return only(table, keep)


def read_ids(values: Any, role: str) -> IdColumn:
    """One ID, or a sequence of them, as a column."""
    one = values[0] if type(values) is list and len(values) == 1 else values
    if (type(one) is str and one.isprintable() and one) or (type(one) is int and abs(one) < 2**63):
        # A server's usual call, in which nothing can be at fault.
        return IdColumn(pa.array([str(one)], TEXT), np.zeros(1, np.int32), type(one) is int)
    if isinstance(values, Ratings | Mapping) or len(getattr(values, "shape", ())) > 1:
        raise DataError(
            f"Give one {role} or a list of them, not a whole {type(values).__name__}. "
            "Pick the column that holds the IDs."
        )
    if isinstance(values, str | bytes) or not np.iterable(values):
        values = [values]
    elif not hasattr(values, "__getitem__"):
        values = list(values)
    array, faults = to_arrow(values), Faults()
    faults.extend(
        Sheet(f"The list of {role}s", (), lambda _: (), unit="entry"), range(1, len(array) + 1)
    )
    ids = Ids(role, faults)
    ids.add(array, 0, typed=True)
    column = ids.finish()
    faults.settle(drop=False, advise=False)
    return column


def _part(source: Any, form: Form) -> Part:
    if not isinstance(source, Ratings):
        return Part(*collect(source, form), form.missing, {})
    faults = Faults(notes=list(source.notes))
    faults.extend(Sheet("The ratings", (), lambda _: ()), range(1, len(source) + 1))
    scales = source.scales if source.has_scale and not form.missing else {}
    return Part(source.to_table(np.arange(len(source))), faults, form.missing, scales)


def _form(
    wanted: Wanted,
    /,
    missing: Any = None,
    encoding: str | None = None,
    date_format: str | None = None,
    sheet: str | None = None,
    **columns: Column,
) -> Form:
    for name in columns.keys() - USUAL_NAMES.keys():
        raise SettingError(f"There is no option {name}= for reading.")
    codes = [] if missing is None else list(missing) if np.iterable(missing) else [missing]
    if not all(isinstance(code, Real) for code in codes):
        raise SettingError(f"missing= takes a number or a list of numbers, not {missing!r}.")
    given = tuple((role, column) for role, column in columns.items() if column is not None)
    return Form(
        replace(wanted, given=given), encoding, sheet, date_format, tuple(map(float, codes))
    )


def _policy(scale: Scales, like: Likes, shared: Any, duplicates: Any, invalid: Any) -> Policy:
    for name, value, choices in [
        ("shared", shared, get_args(Sharing)),
        ("duplicates", duplicates, get_args(Duplicates)),
        ("invalid", invalid, ("raise", "drop")),
    ]:
        if value is not None and not (isinstance(value, str) and value in choices):
            raise SettingError(
                f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}."
            )
    return Policy(scale, like, shared or "users", shared is not None, duplicates, invalid == "drop")
