"""Tables with a row for each ID: features of users or items, and lists of IDs."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Final, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.data.catalogue.values import GROUPED, as_text, decimal_mark, has_codes
from xdcf.data.events import Events
from xdcf.data.ids import IdColumn, concatenate
from xdcf.data.index import Index, Role
from xdcf.data.reading.batch import Batch, columns_of
from xdcf.data.reading.cells import TEXT, are_blank, as_numbers, empty_as_null, without_nulls
from xdcf.data.reading.collect import collect
from xdcf.data.reading.column_names import LAST_RESORTS, plain
from xdcf.data.reading.columns import WantedColumns
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.formats.block import Block, Origin
from xdcf.data.reading.formats.sql import SQL
from xdcf.data.reading.formats.tables import is_sparse, to_arrow
from xdcf.data.reading.id_column import IdCollector, rows_named
from xdcf.data.reading.source import Source, as_sources
from xdcf.data.readings import Reading
from xdcf.data.table import Table
from xdcf.errors import DataError

_FEW_IDS: Final = 200


class FeatureTable(NamedTuple):
    """The columns that describe each user or item."""

    ids: IdColumn
    domain: IdColumn | None
    columns: pa.Table  # its metadata may name the column by which its layout groups variants


class IdTable(NamedTuple):
    """IDs, each perhaps with its domain and, for items, the user to whom it applies."""

    ids: IdColumn
    user: IdColumn | None = None
    domain: IdColumn | None = None


def read_ids(values: Any, role: str) -> IdColumn:
    """One ID of ``role``, or a sequence of them, as a column."""
    if isinstance(values, IdColumn):
        return values
    # A server's usual calls, in which nothing can be at fault.
    few = values if type(values) in (list, tuple) and len(values) <= _FEW_IDS else [values]
    kinds = {*map(type, few)}
    if kinds <= {str} and all(few) and "".join(few).isprintable():
        return IdColumn.of_cells(few)
    if kinds <= {int, np.int32, np.int64} and min(few) > -(2**63) and max(few) < 2**63:
        return IdColumn.of_cells(map(str, few), "integer")
    if isinstance(values, Events | Mapping) or len(getattr(values, "shape", ())) > 1:
        problem = f"Give one {role} or a list of them, not a whole {type(values).__name__}."
        raise DataError(problem, " Pick the column that holds the IDs.")
    if isinstance(values, str | bytes) or not np.iterable(values):
        values = [values]
    array, faults = to_arrow(values if hasattr(values, "__getitem__") else list(values)), Faults()
    faults.extend(Block(Origin(f"The list of {role}s", "entry"), range(1, len(array) + 1)))
    collector = IdCollector(role, faults)
    collector.add(array, 0)
    column = collector.finish()
    faults.add(rows_named(column, ""), f"the {role} is missing", "Leave it out.")
    faults.settle()
    return column


def is_table(source: Any) -> bool:
    """Whether this is a table or a file, and not IDs. Text is always an ID, and never a path."""
    if isinstance(source, list | tuple) and source:
        return isinstance(source[0], list | tuple) or is_table(source[0])
    tables = Source, SQL, Events, Table, IdTable, Mapping, os.PathLike
    is_shaped = len(getattr(source, "shape", ())) > 1 or isinstance(source, tables)
    return is_shaped or hasattr(source, "read") or hasattr(source, "collect_schema")


def read_id_table(source: Any, role: str) -> IdTable:
    """IDs of ``role`` from a list, a table, or a file with a header or with one ID a line."""
    if isinstance(source, IdTable):
        return source
    if not is_table(source):
        return IdTable(read_ids(source, role))
    wanted = WantedColumns((role,), ("user", "domain") if role == "item" else ("domain",))
    parts = []
    for each in as_sources(source):
        if isinstance(each.data, Events | Table):
            table = each.data.to_table() if isinstance(each.data, Events) else each.data
            parts.append({x: ids for x, ids in columns_of(table).items() if x in wanted.roles})
        else:
            parts.append(_collect_ids(each, wanted).columns)
    columns = _joined(parts)
    return IdTable(columns.pop(role), **columns)


def read_features(
    source: Any,
    role: Role,
    index: Index | None = None,
    readings: list[Reading] | None = None,
    notes: list[str] | None = None,
) -> FeatureTable:
    """A table by the ID of ``role``, which is in a column or is a DataFrame's index.

    A matrix has a row for each ID from 0. In a text file, a column of amounts becomes doubles, and
    an empty cell null. ``index`` is as in ``read_table``. In a fit, ``readings`` and ``notes`` gain
    how it was read, and its ID is the column that matches those of ``index``.
    """
    if isinstance(source, FeatureTable):
        return source
    wanted, batches, tables = WantedColumns((role,), ("domain",)), [], []
    known = None if index is None or readings is None else index.entities(role).names
    for each in as_sources(source):
        each = each.recalling(index.readings if index else (), role)
        each = replace(each, data=_with_id_column(each.data, each.wanting(wanted)))
        batches.append(batch := _collect_ids(each, wanted, keep_others=True, known=known))
        if notes is not None and (name := batch.faults.names.get(role, role)) != role:
            notes += [*batch.faults.notes, f"Took {name!r} as the ID of the {role} features."]
        table, marks = _typed_table(batch) if batch.others else (None, {})
        tables += [] if table is None else [table]
        if readings is not None:
            readings.append(replace(batch.survey.readings[0], decimal_marks=marks))
    if not tables or not tables[0].num_columns:
        raise DataError(f"The {role} features need a row for each ID, and a column beside the ID.")
    columns = _joined([batch.columns for batch in batches])
    ids, domain = columns[role], columns.get("domain")
    if index is not None:
        ids = index.entities(role).respelt(ids)
    keys = ids.codes.astype(np.int64) << 32
    if (again := pd.Index(keys if domain is None else keys + domain.codes).duplicated()).any():
        faults, row = Faults.joined([batch.faults for batch in batches]), int(again.argmax())
        raise DataError(
            f"{faults.place(row, among_kept=True)}: the {role} {ids.at(row)!r} has a second row of "
            f"features ({again.sum():,} such rows). Keep one for each ID, or add a domain column."
        )
    table, layout = _stacked(_with_codes_as_text(tables)), {"product": batches[0].product}
    return FeatureTable(ids, domain, table.replace_schema_metadata(layout))


def _collect_ids(source: Source, wanted: WantedColumns, **options: Any) -> Batch:
    """Without the rows that lack an ID or have another fault, if the source allows that."""
    batch = collect(source, wanted, **options)
    if batch.is_known:  # variants may share a SKU, and a feed has a row for each country
        ids = pd.DataFrame({role: each.codes for role, each in batch.columns.items()})
        again = batch.faults.kept(ids).duplicated()
        batch.faults.leave_out(np.asarray(again.index[again]), "that repeat an ID")
    batch.require(*batch.columns)
    batch.drop_faults(warns=True)
    return batch


def _typed_table(batch: Batch) -> tuple[pa.Table, dict[str, str]]:
    """The columns beside the IDs, and the decimal mark of each that has one."""
    table, keep = _stacked(batch.others), batch.faults.settle()
    batch.others.clear()  # so that the text is freed once it is typed
    table = table if keep is None or not table.num_columns else table.filter(keep)
    if not batch.from_text:
        return table, {}
    names, usual = table.column_names, batch.recalled.decimal_marks
    typed = [_typed(to_arrow(table[at]), usual.get(name, "")) for at, name in enumerate(names)]
    marks = {name: mark for name, (_, mark) in zip(names, typed, strict=True) if mark}
    return pa.table([values for values, _ in typed], names), marks


def _joined(parts: list[dict[str, IdColumn]]) -> dict[str, IdColumn]:
    """The ID columns of several tables, which must have the same ones."""
    parts = [part for part in parts if any(map(len, part.values()))] or parts[:1]
    for role in {role for part in parts for role in part}:
        if not all(role in part for part in parts):
            raise DataError(f"Some of these tables have a {role} column. Give it to all or none.")
    return {role: concatenate([part[role] for part in parts]) for role in parts[0]}


def _with_codes_as_text(tables: list[pa.Table]) -> list[pa.Table]:
    """One file's barcodes may all be numbers, where another's had to stay text."""
    cells = [{x: to_arrow(each[x]) for x in each.column_names} for each in tables if tables[1:]]
    codes = {name for each in cells for name in each if has_codes(each[name])}
    texts = [each | {name: as_text(each[name]) for name in codes & each.keys()} for each in cells]
    return [*map(pa.table, texts)] if codes else tables


def _stacked(tables: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive") if tables[1:] else tables[0]
    except pa.ArrowException as error:
        raise DataError(f"The features change their type between rows: {error}.") from None


def _with_id_column(data: Any, wanted: WantedColumns) -> Any:
    """Make a DataFrame's index, or a matrix's row numbers, the ID, unless a column is."""
    role = wanted.required[0]
    if is_sparse(data):
        rows = data.tocsr()
        starts, columns = rows.indptr.astype(np.int32), rows.indices.astype(np.int32)
        weights = pa.MapArray.from_arrays(starts, columns, rows.data.astype(float))
        return pa.table({role: np.arange(rows.shape[0]), "features": weights})
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.dtype.kind in "biuf":
        return pd.DataFrame(data).rename_axis(role)
    if isinstance(data, pd.Series):
        data = data.to_frame()
    if not isinstance(data, pd.DataFrame) or data.index.nlevels > 1:
        return data
    ids = replace(wanted, optional=())
    names = [*map(str, data.columns), *map(str, data.index.names)]
    if ids.score([name for name in names if plain(name) not in LAST_RESORTS[role]]):
        return data
    # Row numbers are IDs only for a bare matrix: beside other columns, the ID is one of those.
    unset = isinstance(data.index, pd.RangeIndex) and data.index.name is None
    unset = unset and (data.index.equals(pd.RangeIndex(len(data))) or ids.score(names) > 0)
    bare = all(map(pd.api.types.is_float_dtype, data.dtypes))
    return data if unset and not bare else data.rename_axis(role)


def _typed(text: pa.Array, usual_mark: str) -> tuple[pa.Array, str]:
    """The column as numbers, with their decimal mark, or else as text."""
    if text.type != TEXT:
        return text, ""
    numbers = as_numbers(text, "feature")
    if not are_blank(text.filter(np.isnan(numbers))).all():
        return without_nulls(empty_as_null(pc.utf8_trim_whitespace(text))), ""
    if has_codes(text):
        return pc.if_else(np.isnan(numbers), None, pc.utf8_trim_whitespace(text)), ""
    if (mark := decimal_mark(text, usual_mark)) == ",":
        grouped = pc.match_substring_regex(text, GROUPED["."]).fill_null(False)
        numbers = np.where(grouped, np.round(numbers * 1000), numbers)
    return pa.array(numbers, from_pandas=True), mark
