"""The native parts of reading, against plain Python."""

import csv
import io
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from xdcf import _core
from xdcf.data.reading.api import read_ids
from xdcf.data.reading.values import text_array


@given(
    st.lists(st.text("ab\0é", min_size=1, max_size=12) | st.sampled_from(["x" * 255, "x" * 256]))
)
@example([f"{'id' * (number % 9)}{number % 5003}" for number in range(60_000)])
def test_ids_are_numbered_in_order_of_appearance(ids):
    column = read_ids(ids, "user")
    assert column.names.to_pylist() == list(dict.fromkeys(ids))
    assert column.names.take(column.codes).to_pylist() == ids


cell = st.text("a1 é", max_size=20) | st.text('a,"\n', max_size=4) | st.just('"a,b"')
number = st.from_regex(r"-?[0-9]{0,9}\.?[0-9]{0,8}", fullmatch=True)


@given(st.lists(st.tuples(cell, number, cell), min_size=1, max_size=3))
@example([('"a,b"', "0.1", ""), ("a long name of many bytes", "-1300000000.25", "x")])
def test_plain_rows_agree_with_csv_or_are_declined(rows):
    text = "".join(",".join(row) + "\n" for row in rows)
    found = _core.split_plain_rows(text.encode(), ",", True, "tnt")
    if found is None:
        assert rows[-1][1] != "-1300000000.25"
        return
    first, numbers, last = found[1]
    split = zip(text_array(*first).to_pylist(), numbers, text_array(*last).to_pylist(), strict=True)
    assert list(split) == [(a, float(b), c) for a, b, c in csv.reader(io.StringIO(text))]


@pytest.mark.parametrize("form", ["u{}", '"u,{}"'])
def test_a_long_block_is_split_whole_or_declined(form):
    lines = [f"{form.format(row)},{row / 4},{'x' * (row % 40)}\n" for row in range(3000)]
    first, numbers, last = _core.split_plain_rows("".join(lines).encode(), ",", True, "tnt")[1]
    split = zip(text_array(*first).to_pylist(), numbers, text_array(*last).to_pylist(), strict=True)
    assert list(split) == [(a, float(b), c) for a, b, c in csv.reader(lines)]
    for bad in ["a,1\nb,2,c,d\n", '"a"b,1,c\n', '"a""b",1,c\n', 'a,1,"c\n', "\n"]:
        text = "".join([*lines[:2500], bad, *lines[2500:]])
        assert _core.split_plain_rows(text.encode(), ",", True, "tnt") is None


@given(st.text('a1,"\n ', max_size=40))
def test_any_text_that_is_split_agrees_with_csv(text):
    if found := _core.split_plain_rows(f"{text}\n".encode(), ",", True, "tt"):
        rows = zip(*(text_array(*column).to_pylist() for column in found[1]), strict=True)
        assert list(map(list, rows)) == list(csv.reader(io.StringIO(f"{text}\n")))


def test_codes_are_counted_and_renumbered():
    codes, new = np.random.default_rng(0).integers(0, 50, (2, 500), np.int32)
    np.testing.assert_array_equal(_core.count_codes(codes, 60), np.bincount(codes, minlength=60))
    np.testing.assert_array_equal(_core.renumber(codes, new), new[codes])
    for call in (lambda: _core.count_codes(codes, 9), lambda: _core.renumber(codes - 1, new)):
        with pytest.raises(ValueError, match="out of range"):
            call()


def test_every_repeat_is_marked_and_few_other_rows():
    user, item = np.random.default_rng(0).integers(0, 1000, (2, 50_000), np.int32)
    counts = Counter(zip(user, item, strict=True))
    repeated = np.array([counts[pair] > 1 for pair in zip(user, item, strict=True)])
    marks = _core.mark_possible_repeats(user, item, 2)
    assert marks[repeated].all()
    assert marks[~repeated].mean() < 0.04


def test_bad_arrays_are_refused():
    with pytest.raises(ValueError, match="within their text"):
        _core.IdCoder().encode(np.array([0, 9]), np.zeros(3, np.uint8))
    with pytest.raises(ValueError, match="length"):
        _core.keep_rows(np.zeros(3), np.ones(4, bool))
