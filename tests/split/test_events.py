import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xdcf
from tests.evaluation.shop import DAY, START, orders, pairs
from tests.split.test_ratings import WAYS, seeds

VISITS = pd.DataFrame(
    [
        ("ann", "z", 1, "view"),
        ("ann", "y", 2, "buy"),
        ("ann", "x", 2, "buy"),
        ("ann", "w", 2, "view"),
        ("bob", "x", 5, "buy"),
        (None, "x", 1, "buy"),
        (None, "y", 9, "buy"),
    ],
    columns=["user", "item", "timestamp", "event"],
)


def test_row_order_breaks_ties_in_time():
    assert pairs(xdcf.split.last_event(VISITS).test) == {("ann", "w")}
    assert pairs(xdcf.split.last_event(VISITS[::-1]).test) == {("ann", "y")}
    assert pairs(xdcf.split.last(VISITS, 0.4).test) == {("ann", "x"), ("ann", "w")}


def test_nothing_after_a_users_last_purchase_trains():
    train, test = xdcf.split.last_event(VISITS, target="buy")
    assert pairs(test) == {("ann", "x")}
    assert list(train.to_pandas().item) == ["z", "y", "x", "x", "y"]
    with pytest.raises(xdcf.DataError, match="The kinds are buy, view"):
        xdcf.split.last_event(VISITS, target="order")


def test_splits_by_time_keep_an_order_whole():
    times = START + np.array([0, 1, 60, 61, DAY, DAY + 1, 0, 1])
    lines = pd.DataFrame({"user": [*"aaaaaabb"], "item": [*"stuvwxyz"], "timestamp": times})
    named, split = lines.assign(order=[1, 1, 2, 2, 2, 2, 3, 3]), xdcf.split
    for made in (
        split.last_order(named),
        split.last_event(named),
        split.last(named, 0.4),
        split.at_time(named, START + DAY),
    ):
        assert ["".join(part.to_pandas().item) for part in made] == ["styz", "uvwx"]
    assert pairs(split.last_order(lines).test) == {("a", "w"), ("a", "x")}


def test_an_undated_event_is_older_than_all():
    visits = VISITS.assign(timestamp=VISITS.timestamp.where(VISITS.item != "w"))
    assert pairs(xdcf.split.at_time(visits, 2).test) == {("ann", "y"), ("ann", "x"), ("bob", "x")}


@settings(max_examples=20)
@given(st.sampled_from(list(WAYS)), seeds)
def test_guests_are_never_tested_and_repeats_stay_together(way, seed):
    frame = orders(15, seed=seed)
    split = WAYS[way](frame.assign(user=frame.user.where(frame.index % 7 > 0)), seed)
    train, test = (part.to_pandas() for part in split)
    assert test.user.notna().all()
    assert train.user.isna().any()
    if way not in ("last", "at_time"):
        assert not pairs(train) & pairs(test)
    if way == "new_items":
        assert not set(train.item) & set(test.item)
    else:
        assert (
            len(train) + len(test)
            == len(frame)
            - (way == "at_time")
            * ((frame.index % 7 == 0) & (frame.timestamp >= test.timestamp.min())).sum()
        )


@pytest.mark.parametrize(
    ("way", "method"),
    [
        *zip(
            WAYS,
            ["random", "random", "last", "time", "random", "new_users", "new_items"],
            strict=True,
        )
    ],
)
def test_a_training_part_cuts_interactions_as_it_was_cut(way, method):
    train, test = WAYS[way](orders(30), 0)
    clicks, tested = orders(40, seed=1), test.to_pandas()
    starts = clicks.user.map(tested.groupby("user").timestamp.min()).fillna(np.inf)
    same_pair = np.array(
        [pair in pairs(tested) for pair in zip(clicks.user, clicks.item, strict=True)]
    )
    leaks = {
        "random": same_pair,
        "time": clicks.timestamp >= tested.timestamp.min(),
        "last": clicks.timestamp >= starts,
        "new_users": clicks.user.isin(tested.user) & (clicks.domain == "music"),
        "new_items": clicks.item.isin(tested.item),
    }[method]
    assert train.cut.method == method
    np.testing.assert_array_equal(train.cut.keep(xdcf.read_events(clicks).to_table()), ~leaks)
    if method in ("time", "last"):
        undated = xdcf.read_events(clicks.drop(columns="timestamp"))
        np.testing.assert_array_equal(train.cut.keep(undated.to_table()), ~same_pair)


def test_a_part_of_a_part_keeps_both_cuts():
    train = xdcf.split.random(xdcf.split.at_time(orders(30), START + 50 * DAY).train).train
    clicks = orders(30, seed=1)
    assert (
        clicks[train.cut.keep(xdcf.read_events(clicks).to_table())].timestamp.max()
        == START + 49 * DAY
    )
