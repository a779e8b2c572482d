import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import xdcf
from tests.simulate import simulate
from xdcf.data.reading.api import read_table
from xdcf.data.reading.side_tables import read_ids

FRAME = pd.DataFrame({"user": [0, 0, 2], "item": [1, 3, 1], "rating": [5.0, 1.0, 3.0]})


def names(column):
    return column.names.take(column.codes).to_pylist()


@pytest.mark.parametrize(
    "source",
    [
        FRAME.astype({"user": float, "item": "category", "rating": str}),
        FRAME.convert_dtypes(),
        FRAME.set_index(["user", "item"]),
        FRAME.set_index(["user", "item"]).rating,
        FRAME.to_numpy(),
        FRAME.to_records(),
        FRAME.to_dict("list"),
        FRAME.to_dict("records"),
        list(FRAME.itertuples(index=False, name=None)),
        pa.concat_tables([pa.table(FRAME[:1]), pa.table(FRAME[1:])]),
        pl.DataFrame(FRAME.to_dict("list")).lazy(),
        sparse.csr_array((FRAME.rating, (FRAME.user, FRAME["item"]))),
    ],
    ids=lambda source: type(source).__name__,
)
def test_every_kind_of_table(source):
    pd.testing.assert_frame_equal(xdcf.read(source).to_pandas(), FRAME)


def test_ids_are_text():
    assert names(read_ids([196, "196", 196.0, "007", 2**70, 1.5], "user")) == [
        *["196"] * 3,
        "007",
        str(2**70),
        "1.5",
    ]
    assert names(read_ids(np.array([2**64 - 1], np.uint64), "user")) == [str(2**64 - 1)]
    assert read_ids(np.array([2**64 - 1], np.uint64), "user").values()[0] == 2**64 - 1
    assert names(read_ids("ann", "user")) == names(read_ids({"ann"}, "user")) == ["ann"]
    assert names(read_ids(pl.Series(["a", "b"], dtype=pl.Categorical), "user")) == ["a", "b"]
    assert len(read_ids([], "user")) == 0
    assert read_ids((np.int32(7), 8, np.int64(7)), "user").values().tolist() == [7, 8, 7]
    unused = pd.Series(["b"] * 5, dtype=pd.CategoricalDtype(["", "a", "b"]))
    assert read_ids(unused, "item").names.to_pylist() == ["b"]
    for bad, message in [([2.0**53], "too large"), (["a", None], "entry 2"), ([[1]], "type")]:
        with pytest.raises(xdcf.DataError, match=message):
            read_ids(bad, "user")


def test_read_table_keeps_every_row_and_the_index():
    frame = FRAME.iloc[[0, 0, 2]].set_axis(["p", "q", "r"])
    table = read_table(frame)
    assert (table.rating.tolist(), table.labels.tolist()) == ([5, 5, 3], ["p", "q", "r"])
    assert len(read_table(frame[:0])) == len(read_table([], "pairs")) == 0
    assert read_table([("ann", "x")], "pairs").rating is None
    assert np.isnan(read_table(frame.assign(date="02/04/2024"), "pairs").timestamp).all()
    with pytest.raises(xdcf.DataError, match=r"row 2 \(index q\): the rating is missing"):
        read_table(frame.assign(rating=[1, np.nan, 2]))


def test_ratings_do_not_follow_later_changes_to_the_frame():
    frame = FRAME.copy()
    ratings = xdcf.read(frame)
    frame.loc[0, "rating"] = 2
    assert ratings.rating[0] == 5
    assert xdcf.read(ratings) is ratings
    assert xdcf.read(ratings, scale=(0, 10)).scales[""].high == 10


def test_typed_times():
    times = pd.to_datetime(["2024-03-25 01:00", None, "2024-03-25 02:00"]).tz_localize("Etc/GMT-1")
    np.testing.assert_equal(
        xdcf.read(FRAME.assign(date=times)).timestamp, [1711324800, np.nan, 1711328400]
    )


row = st.tuples(*[st.sampled_from("ab")] * 3, st.integers(1, 5), st.integers(0, 3))


@given(st.lists(row, min_size=1), st.sampled_from(["last", "first", "mean"]), st.booleans())
@pytest.mark.filterwarnings("ignore")
def test_repeated_pairs_agree_with_pandas(rows, policy, timed):
    frame = pd.DataFrame(rows, columns=["user", "item", "domain", "rating", "timestamp"])
    keys = ["user", "item", "domain"]
    ordered = frame.sort_values("timestamp", kind="stable") if timed else frame
    expected = ordered.groupby(keys).rating.agg(policy).to_dict()
    ratings = xdcf.read(frame, duplicates=policy, timestamp=None if timed else False)
    assert ratings.to_pandas().set_index(keys).rating.to_dict() == pytest.approx(expected)
    assert ratings.repeated == len(frame) - len(ratings) == len(frame) - len(expected)


def test_repeated_pairs_are_reported():
    frame = pd.concat([FRAME, FRAME[:1].assign(rating=2)], ignore_index=True)
    with pytest.warns(xdcf.XdcfWarning, match="1 repeated"):
        assert xdcf.read(frame).rating.tolist() == [1, 3, 2]
    with pytest.raises(xdcf.DataError, match=r"row 4 .* repeats .* row 1"):
        xdcf.read(frame, duplicates="raise")
    assert len(xdcf.combine({"a": FRAME, "b": FRAME}, shared="both")) == 6


@pytest.mark.parametrize(
    ("shared", "sizes"), [("users", (2, 4)), ("items", (4, 2)), ("both", (2, 2)), ("none", (4, 4))]
)
def test_sharing(shared, sizes):
    index = xdcf.combine({"a": FRAME, "b": xdcf.read(FRAME)}, shared=shared).index
    assert (len(index.users), len(index.items)) == sizes


def test_sharing_must_be_declared_and_real():
    books, music = (part for _, part in simulate(domains=["books", "music"]).groupby("domain"))
    with pytest.raises(xdcf.SettingError, match="shared="):
        xdcf.combine({"books": books, "music": music})
    with pytest.raises(xdcf.DataError, match=r"share no users.*written the same way"):
        xdcf.combine({"books": books, "music": music.assign(user="x" + music.user)}, shared="users")
    with pytest.raises(xdcf.DataError, match="swapped"):
        xdcf.combine({"books": books, "music": music}, shared="users", user="item", item="user")


def test_describe():
    ratings = xdcf.combine({"a": FRAME, "b": FRAME[:2].assign(rating=[0, 10])}, shared="users")
    found = ratings.describe()
    assert found.table[["ratings", "users", "items", "shared_users"]].to_numpy().tolist() == [
        [3, 2, 2, 1],
        [2, 1, 2, 1],
    ]
    assert found.table["mean"].tolist() == [3, 5]
    assert found.shared_users.to_numpy().tolist() == [[2, 1], [1, 1]]
    assert found.levels.loc["b", 10] == found.levels.loc["a", 5] == 1
    assert "Users are shared" in str(found)
