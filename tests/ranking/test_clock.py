"""Wrong dates, long gaps, and the products that have no sales."""

import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xdcf
from tests.ranking.planted import DAY, START, clubs, dated, in_own_club
from xdcf.data.clock import UNDATED, Clock

YEAR, COUNT = 365 * DAY, 4000
TIMES = START + np.linspace(0, 100 * DAY, COUNT).round()
PLACE, LUCK = np.arange(COUNT) / COUNT, np.random.default_rng(0).random((3, COUNT))
# Users and items come and go.
USERS, ITEMS = (300 * PLACE + 30 * LUCK[1:]).astype(int)
SHARES = [0.01, 0.1]


def clock_of(times):
    return Clock.of(times, USERS, ITEMS)


def test_steady_dates_are_left_as_they_are():
    clock = clock_of(TIMES)
    assert (clock.latest, clock.changes_times) == (TIMES[-1], False)


@pytest.mark.parametrize("share", SHARES)
@pytest.mark.parametrize("years", [[1970], [1900], [2099], [9999], [1970, 2000, 2038, 9999]])
def test_placeholders_become_missing_dates(share, years):
    wrong = LUCK[0] < share
    times = np.where(wrong, np.resize((np.array(years) - 1970) * YEAR, COUNT), TIMES)
    clock = clock_of(times)
    assert clock.latest == TIMES[~wrong].max()
    np.testing.assert_array_equal(clock.read(times), np.where(wrong, UNDATED, TIMES))
    assert clock_of(np.where(PLACE > 0.4, 129 * YEAR, TIMES)).latest == TIMES[PLACE <= 0.4].max()


@pytest.mark.parametrize("share", SHARES)
@pytest.mark.parametrize("years", [1, -1, 10])
@pytest.mark.parametrize("end", [None, 0.6, 1])
def test_a_batch_in_the_wrong_year_is_moved_back(share, years, end):
    wrong = LUCK[0] < share if end is None else (end > PLACE) & (end - share <= PLACE)
    times = TIMES + years * YEAR * wrong
    clock = clock_of(times)
    assert clock.latest == TIMES[-1]
    np.testing.assert_array_equal(clock.read(times), TIMES)
    assert "look wrong" in clock.notes()[0]


def test_a_batch_that_follows_on_is_known_by_the_hole_that_it_left():
    times = START + (TIMES - START) * 50
    wrong = (times > times[-1] - 340 * DAY) & (times < times[-1] - 160 * DAY)
    assert clock_of(times + YEAR * wrong).latest == times[-1]


@pytest.mark.parametrize("share", [*SHARES, 0.5])
@pytest.mark.parametrize("days", [30, 330, 3000])
def test_a_gap_passes_like_a_few_quiet_days(share, days):
    times = TIMES - days * DAY * (1 - share > PLACE)
    clock = clock_of(times)
    assert (clock.latest, clock.notes()) == (TIMES[-1], [])
    np.testing.assert_allclose(clock.read(times), TIMES, rtol=0, atol=1.6 * DAY)


@pytest.mark.parametrize("days", [25, 200, 500, 400 + 4000 * LUCK[1]])
def test_a_sample_of_all_events_soon_after_the_others_has_no_dates(days):
    wrong = LUCK[0] < 0.05
    clock = clock_of(np.where(wrong, TIMES[-1] + days * DAY, TIMES))
    assert (clock.latest, clock.corrections[:, 2].tolist()) == (TIMES[~wrong].max(), [UNDATED])
    # The latest events are of the latest users and items, whatever their date.
    assert clock_of(np.where(PLACE > 0.95, TIMES[-1] + 25 * DAY, TIMES)).notes() == []


def test_dates_that_are_yet_to_come_are_wrong_whatever_their_events_look_like():
    times = TIMES - TIMES[-1] + time.time() + 200 * DAY * (PLACE > 0.95)
    assert clock_of(times).latest == times[PLACE <= 0.95].max()
    times[LUCK[0] < 0.1] = time.time() + 360 * DAY
    assert (clock_of(times).read(times)[LUCK[0] < 0.1] == UNDATED).all()


@given(st.lists(st.floats(-1e11, 1e11) | st.sampled_from([0, START, UNDATED]), min_size=1))
def test_any_times_give_a_clock_that_keeps_the_order_of_those_it_believes(times):
    times = np.sort(times)
    clock = Clock.of(times, np.arange(len(times)) % 3, np.arange(len(times)))
    assert (clock is None) == (times.max() == UNDATED)
    if clock is not None:
        read = clock.read(times[clock.in_real_time().read(times) == times])
        assert (np.diff(read) > -1e-3).all()
        assert UNDATED < clock.latest <= clock.last


def test_a_model_with_wrong_dates_lists_and_splits_as_one_without():
    events = pd.DataFrame({"user": USERS, "item": ITEMS, "timestamp": TIMES})
    wrong = events.assign(timestamp=TIMES + YEAR * (LUCK[0] < 0.1))
    early = PLACE < 0.95
    for model in (xdcf.Popular(half_life="7D"), xdcf.Ranker(signals=["trend"])):
        expected = model.clone().fit(events).recommend()
        pd.testing.assert_frame_equal(model.fit(wrong).recommend(), expected)
        updated = model.fit(wrong[early]).fold_in(wrong[~early])
        assert (updated.recommend().item == expected.item).mean() > 0.6
        assert "look wrong" in updated.notes[-1]
    splits = (xdcf.split.at_time(each).in_test for each in (events, wrong))
    np.testing.assert_array_equal(*splits)


SHOP = dated(clubs())
PRODUCTS = pd.DataFrame({"item": range(360), "topic": [f"topic {x % 6}" for x in range(360)]})


def unsold_share(model, items=range(120, 360)):
    return model.recommend().item.isin(items).mean()


def test_unsold_products_are_new_only_where_such_products_begin_to_sell():
    model = xdcf.Ranker().fit(SHOP, item_features=PRODUCTS)
    assert unsold_share(model) < 0.01
    assert in_own_club(model.recommend(allow=range(120, 360))) > 0.9
    # Here the last twenty products were for sale in the last days alone.
    launches = SHOP[(SHOP.item < 100) | (SHOP.timestamp > START + 96 * DAY)]
    launches = launches[launches.groupby("item").user.transform("nunique") > 1]
    ranking = xdcf.Ranker().fit(launches, item_features=PRODUCTS[:120]).ranking
    started = launches.item.nunique() - 100
    assert ranking.scorers[0].on_sale.min() == pytest.approx((started + 1) / (20 + 2))


def test_a_launch_date_or_an_update_says_which_are_new():
    days = np.select([PRODUCTS.item < 240, PRODUCTS.item < 252], [-400, 99], 300)
    products = PRODUCTS.assign(launch_date=pd.to_datetime(START + days * DAY, unit="s"))
    model = xdcf.Ranker().fit(SHOP, item_features=products)
    updated = xdcf.Ranker().fit(SHOP, item_features=PRODUCTS[:240])
    for each in (model, updated.fold_in(item_features=PRODUCTS[240:252])):
        listed = each.recommend(k=12, allow=range(120, 360), unknown="ignore")
        assert listed[listed["rank"] <= 2].item.between(240, 251).mean() > 0.95
