"""The native parts of reading, against plain Python."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from xdcf import _core
from xdcf.data.reading.side_tables import read_ids


@given(
    st.lists(st.text("ab\0é", min_size=1, max_size=12) | st.sampled_from(["x" * 255, "x" * 256]))
)
@example([f"{'id' * (number % 9)}{number % 5003}" for number in range(60_000)])
def test_ids_are_numbered_in_order_of_appearance(ids):
    column = read_ids(ids, "user")
    assert column.names.to_pylist() == list(dict.fromkeys(ids))
    assert column.names.take(column.codes).to_pylist() == ids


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
