"""Each type that an ID or a time may have comes back as it went in, or is refused by name."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import xdcf
from xdcf.data.reading.side_tables import read_ids

WORDS, UUIDS = ["b", "é", "b"], [UUID(int=0), UUID(int=2**127), UUID(int=0)]
RAW = [b"\xff\\x80", "é".encode() + b"\0\\\n", b"\xff\\x80"]
DECIMALS = [Decimal("0.00"), Decimal("1200.50"), Decimal("0.00")]
INTEGERS = [pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()]
IDS = [
    *[(pa.array([7, 9, 7], kind), [7, 9, 7]) for kind in INTEGERS],
    *[(pa.array(WORDS, kind), WORDS) for kind in (pa.string(), pa.string_view())],
    *[(pa.array(RAW, kind), RAW) for kind in (pa.binary(), pa.binary(5), pa.binary_view())],
    *[
        (pa.array(DECIMALS, kind), DECIMALS)
        for kind in (pa.decimal128(38, 10), pa.decimal256(9, 2))
    ],
    *[(np.array([7, 9, 7], kind), [7, 9, 7]) for kind in ("f2", "f4", "f8")],
    *[(pd.Series(WORDS, dtype=kind), WORDS) for kind in (object, "string", "category")],
    *[(pd.Series([7, 0, 7], dtype=kind), [7, 0, 7]) for kind in ("Int8", "Float32", "Sparse[int]")],
    *[(pl.Series(WORDS, dtype=kind), WORDS) for kind in (pl.Categorical, pl.Enum(["é", "z", "b"]))],
    *[(each, list(each)) for each in ([1.5, 2.0, 1e-7], [2**64 - 1, 1, 1], UUIDS, RAW, DECIMALS)],
    (np.array([b"ab", b"c", b"ab"]), [b"ab", b"c", b"ab"]),
    (np.array(WORDS), WORDS),
    (pd.Series(UUIDS, dtype="category"), UUIDS),
    (pd.Series([7, 9, 7], dtype="int32[pyarrow]"), [7, 9, 7]),
    (pc.run_end_encode(pa.array(WORDS)), WORDS),
    (pa.chunked_array([pa.array(each).dictionary_encode() for each in (["b"], ["é", "b"])]), WORDS),
    (pl.Series(UUIDS, dtype=pl.Object), UUIDS),
    (pl.Series([7, 9, 7], dtype=pl.Int128), [7, 9, 7]),
    ([2**70, -1, 2**70], [2**70, -1, 2**70]),
]


def table(**columns):
    return {"user": [1, 2, 3], "item": [1, 2, 3], "rating": [1, 3, 5]} | columns


@pytest.mark.parametrize(("column", "expected"), IDS, ids=range(len(IDS)))
def test_ids_come_back_as_they_went_in(column, expected, tmp_path):
    ratings = xdcf.read(table(user=column))
    found = ratings.to_pandas().user.tolist()
    assert (found, [*map(type, found)]) == (expected, [*map(type, expected)])
    xdcf.Biases().fit(ratings).save(tmp_path / "m.xdcf")
    users = xdcf.load(tmp_path / "m.xdcf").index.users
    assert list(users.values(users.find(read_ids(column, "user"), ratings.domain, ""))) == expected


def test_a_number_is_one_id_in_any_type():
    forms = [196, 196.0, "196", Decimal("196.0000000000"), np.uint8(196), b"196"]
    assert {read_ids([each] * 2, "user").names[0].as_py() for each in forms} == {"196"}
    assert read_ids([UUIDS[1]], "user").names == read_ids([str(UUIDS[1])], "user").names


@pytest.mark.parametrize("method", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_polars_files_with_categories(method, tmp_path):
    frame = pl.DataFrame(table(user=pl.Series(WORDS, dtype=pl.Categorical), item=DECIMALS))
    getattr(frame.unique("user", maintain_order=True), method)(tmp_path / "file")
    found = xdcf.read(tmp_path / "file").to_pandas()
    assert (found.user.tolist(), found["item"].tolist()) == (WORDS[:2], DECIMALS[:2])


NEITHER = {
    "bool": [True, False, True],
    "time": [time(1), time(2), time(3)],
    "duration": [timedelta(1)] * 3,
    "interval": pd.Series(pd.interval_range(0, 3)),
    "period": pd.Series(pd.period_range("2024-03", periods=3, freq="M")),
    "complex": np.array([1j, 2j, 3j]),
}


@pytest.mark.parametrize("role", ["user", "item", "timestamp"])
@pytest.mark.parametrize("name", NEITHER)
def test_other_types_are_refused_by_name(role, name):
    with pytest.raises(xdcf.DataError, match=f"type .*{name}"):
        xdcf.read(table(**{role: NEITHER[name]}))


@pytest.mark.parametrize("role", ["user", "timestamp"])
def test_a_list_is_refused_unless_it_holds_items(role):
    with pytest.raises(xdcf.DataError, match=r"type .*list"):
        xdcf.read(table(**{role: [[1], [2], [3]]}))


@pytest.mark.parametrize("role", ["user", "item"])
def test_a_record_is_refused_with_the_path_to_its_field(role):
    with pytest.raises(xdcf.DataError, match=rf"no {role} column.*'{role}\.a'"):
        xdcf.read(table(**{role: [{"a": 1}] * 3}))


def test_a_date_is_no_user_but_may_be_a_domain():
    days = [date(2024, 3, 25)] * 3
    with pytest.raises(xdcf.DataError, match="user column cannot be of the type date"):
        xdcf.read(table(user=days))
    assert xdcf.read(table(domain=days)).domains == ("2024-03-25",)


MOMENTS = [datetime(2024, 3, 25, tzinfo=UTC), None, datetime(1970, 1, 1, tzinfo=UTC)]
SERIES = pd.Series(MOMENTS)
TIMES = [
    *[pa.array(MOMENTS, pa.timestamp(unit, "Asia/Tokyo")) for unit in ("s", "ms", "us", "ns")],
    *[pa.array(SERIES.dt.date, kind, from_pandas=True) for kind in (pa.date32(), pa.date64())],
    *[SERIES.dt.tz_localize(None).to_numpy(f"M8[{unit}]") for unit in ("D", "h", "s", "ns")],
    *[pl.Series(MOMENTS).cast(kind) for kind in (pl.Date, pl.Datetime("ms"), pl.String)],
    SERIES.astype("category"),
    SERIES.astype(object),
    [date(2024, 3, 25), None, datetime(1970, 1, 1)],
    [Decimal("1711324800.00"), None, Decimal(0)],
    pd.array([1711324800 * 10**9, None, 0], "Int64"),
    pd.Series(["2024-03-25", None, "1970-01-01"], dtype="category"),
]


@pytest.mark.parametrize("column", TIMES, ids=range(len(TIMES)))
def test_times_are_the_same_moments(column):
    np.testing.assert_equal(xdcf.read(table(date=column)).timestamp, [1711324800, np.nan, 0])


def test_times_keep_their_hours_and_are_not_rounded_in_silence():
    mixed = [date(1970, 1, 1), datetime(1970, 1, 1, 9), datetime(1970, 1, 1, 10)]
    assert xdcf.read(table(date=mixed)).timestamp.tolist() == [0, 32400, 36000]
    assert xdcf.read(table(date=mixed[1:] + mixed[2:])).timestamp.tolist() == [32400, 36000, 36000]
    with pytest.raises(xdcf.DataError, match="row 2: the timestamp"):
        xdcf.read(table(timestamp=[1.0, np.inf, 3.0]))
