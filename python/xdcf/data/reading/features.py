"""Tables that describe users or items, one row for each ID."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.data.ids import IdColumn
from xdcf.data.reading.columns import Wanted
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.formats.opening import open_sheets
from xdcf.data.reading.formats.sheet import Sheet
from xdcf.data.reading.formats.tables import to_arrow
from xdcf.data.reading.id_values import Ids
from xdcf.data.reading.values import as_numbers, is_blank
from xdcf.errors import DataError


class Features(NamedTuple):
    ids: IdColumn
    domain: IdColumn | None
    columns: pa.Table


def read_features(source: Any, role: str) -> Features:
    """A table by the ID of ``role``, which is in a column or is a DataFrame's index.

    In a text file, a column of numbers becomes doubles, and an empty cell null.
    """
    if isinstance(source, pd.Series):
        source = source.to_frame()
    wanted, faults, tables = Wanted((role,), ("domain",)), Faults(), []
    if isinstance(source, pd.DataFrame):
        source = _with_named_index(source, wanted)
    ids = {key: Ids(key, faults) for key in (role, "domain")}
    typed = True
    for opening in open_sheets(source, wanted):
        with opening as sheet:
            keys, typed = _find_keys(sheet, wanted), typed and sheet.typed
            others = {
                f"column {at}": at
                for at, name in enumerate(sheet.header)
                if name and at not in keys.values()
            }
            for chunk in sheet.read(keys | others):
                start = faults.rows
                faults.extend(sheet, chunk.lines)
                for row, problem in chunk.malformed.items():
                    faults.add(np.array([start + row]), problem)
                for key in keys:
                    ids[key].add(chunk.columns[key], start, sheet.typed)
                names = [sheet.header[at] for at in others.values()]
                tables.append(pa.table([chunk.columns[key] for key in others], names))
    column, domain = ids[role].finish(), ids["domain"].finish()
    faults.settle(drop=False, advise=False)
    if not faults.rows or not tables[0].num_columns:
        raise DataError(f"The {role} features need a row for each ID, and a column beside the ID.")
    try:
        table = (
            tables[0]
            if len(tables) == 1
            else pa.concat_tables(tables, promote_options="permissive")
        )
    except pa.ArrowException as error:
        raise DataError(f"The {role} features change their type between rows: {error}.") from None
    if not typed:
        table = pa.table([_typed(to_arrow(each)) for each in table.columns], table.column_names)
    features = Features(column, domain if len(domain) == len(column) else None, table)
    _require_distinct(features, role, faults)
    return features


def _with_named_index(frame: pd.DataFrame, wanted: Wanted) -> pd.DataFrame:
    """Make the index the ID, unless a column is."""
    role, names = wanted.required[0], [*map(str, frame.columns), *map(str, frame.index.names)]
    if Wanted((role,)).score(names) or "id" in map(str.lower, names) or frame.index.nlevels > 1:
        return frame
    # Row numbers are IDs only for a bare matrix: beside other columns, the ID is one of those.
    unset = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    if unset and not all(map(pd.api.types.is_float_dtype, frame.dtypes)):
        return frame
    return frame.rename_axis(role)


def _find_keys(sheet: Sheet, wanted: Wanted) -> dict[str, int]:
    role = wanted.required[0]
    if Wanted((role,)).score(sheet.header):
        return wanted.find(sheet)[0]
    # pandas writes an index that has no name as a first column that has none.
    plain = [at for at, name in enumerate(sheet.header) if name.lower() == "id" or not (name or at)]
    if not plain:
        raise DataError(
            f"{sheet.name} has no {role} column; its columns are {list(sheet.header[:20])}. "
            f"Rename the one with the IDs to {role!r}, or make it a DataFrame's index."
        )
    return Wanted((role,), wanted.optional, ((role, plain[-1]),)).find(sheet)[0]


def _typed(text: pa.Array) -> pa.Array:
    if not (pa.types.is_string(text.type) or pa.types.is_large_string(text.type)):
        return text
    with suppress(pa.ArrowInvalid):
        return text.cast(pa.float64())
    numbers = as_numbers(text, "feature")
    if all(map(is_blank, text.filter(pa.array(np.isnan(numbers))).unique().to_pylist())):
        return pa.array(numbers, from_pandas=True)
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)


def _require_distinct(features: Features, role: str, faults: Faults) -> None:
    keys = features.ids.codes.astype(np.int64) << 32
    again = pd.Index(keys if features.domain is None else keys + features.domain.codes).duplicated()
    if again.any():
        row = int(again.argmax())
        name = features.ids.names[features.ids.codes[row]].as_py()
        raise DataError(
            f"{faults.place(row)}: the {role} {name!r} has a second row of features "
            f"({again.sum():,} such rows). Keep one for each ID, or add a domain column."
        )
