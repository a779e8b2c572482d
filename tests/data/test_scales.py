import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xdcf
from xdcf import Scale

STARS = {1: 60, 2: 110, 3: 270, 4: 340, 5: 210}


def table(counts):
    ratings = np.repeat(list(counts), list(counts.values()))
    return pd.DataFrame({"user": np.arange(len(ratings)), "item": "x", "rating": ratings})


def scale_of(counts, **options):
    return xdcf.read(table(counts), **options).scales[""]


@pytest.mark.parametrize(
    ("counts", "scale"),
    [
        (STARS, Scale(1, 5)),
        ({1: 300, 3: 300, 5: 300}, Scale(1, 5)),
        ({1: 300, 5: 300}, Scale(1, 5)),
        ({2: 500, 3: 500, 4: 500, 5: 500}, Scale(1, 5)),
        ({4: 3, 5: 9}, Scale(1, 5)),
        ({0.5: 9, 3: 90, 4.5: 70, 5: 60}, Scale(0.5, 5, 0.5)),
        ({0: 1, **dict.fromkeys(range(1, 11), 100)}, Scale(0, 10)),
        ({-1: 2, 1: 1, 2: 3, 3: 9}, Scale(-1, 3)),
        ({-2.37: 1, 0.413: 1, 0.52: 1, 0.93: 1}, Scale(-2.37, 0.93, None)),
        ({0: 900, 1: 100}, Scale(0, 1)),
        ({0: 200, 1: 70, 2: 100, 3: 200, 4: 700}, Scale(0, 4)),
        ({-2: 5, -1: 50, 1: 300, 2: 200}, Scale(-2, 2)),
        ({20: 9, 60: 30, 80: 40, 100: 30}, Scale(20, 100, 20)),
        ({np.float32(level / 10): 30 for level in range(1, 11)}, Scale(0.1, 1, 0.1)),
        (dict.fromkeys(np.linspace(-9.5, 9.75, 400), 1), Scale(-9.5, 9.75, None)),
    ],
)
def test_the_scale_is_inferred(counts, scale):
    found = scale_of(counts)
    assert (found.low, found.high, found.step) == pytest.approx((scale.low, scale.high, scale.step))


@given(st.integers(-20, 20))
def test_a_shifted_scale_is_the_same_scale_shifted(shift):
    assert scale_of({level + shift: n for level, n in STARS.items()}) == Scale(1 + shift, 5 + shift)


@pytest.mark.parametrize("stray", [0, 0.5, 55, -1, 6, 10, 99, -999, 3.7, 1e30])
def test_a_stray_does_not_become_the_scale(stray):
    with pytest.raises(xdcf.DataError, match=r"row 991 .*stands apart"):
        scale_of(STARS | {stray: 1})
    assert scale_of(STARS | {stray: 1}, invalid="drop") == Scale(1, 5)
    assert scale_of(STARS | {stray: 1}, missing=stray) == Scale(1, 5)


@pytest.mark.parametrize(
    ("counts", "stray"),
    [
        ({0: 8} | STARS, 0),
        ({0: 3, 0.5: 20, 3.5: 200} | STARS, 0),
        ({-1: 400} | dict.fromkeys(range(1, 11), 100), -1),
        (dict.fromkeys(range(1, 8), 100) | {99: 50}, 99),
        (dict.fromkeys(range(1, 11), 100) | {11: 1}, 11),
        (dict.fromkeys(np.linspace(-9.9, 9.9, 99), 3) | {99: 100}, 99),
        (STARS | {99: 2000}, 99),
    ],
)
def test_strays_on_other_scales_and_in_numbers(counts, stray):
    with pytest.raises(xdcf.DataError, match=f"the rating {stray} stands apart"):
        scale_of(counts)


def test_a_spike_of_zeros_is_asked_about():
    counts = {0: 160} | STARS
    with pytest.raises(xdcf.DataError, match=r"missing=0.*scale=\(0, 5\)"):
        scale_of(counts, invalid="drop")
    assert len(xdcf.read(table(counts), missing=0)) == 990
    assert scale_of(counts, scale=(0, 5)) == Scale(0, 5)


def test_a_declared_scale():
    assert scale_of({3: 1, 4.5: 1}, scale=(1, 5)) == Scale(1, 5, 0.5)
    assert scale_of({3: 1}, scale=(0, 10, None), like=7) == Scale(0, 10, None, 7)
    with pytest.raises(xdcf.DataError, match="the rating 5 is off the scale 1 to 4"):
        scale_of(STARS, scale=(1, 4))
    with pytest.raises(xdcf.DataError, match="off the scale"):
        scale_of({3.5: 1}, scale=(1, 5, 1))
    for options in [{"scale": 5}, {"scale": (5, 1)}, {"scale": {"x": (1, 5)}}, {"like": 9}]:
        with pytest.raises(xdcf.SettingError):
            scale_of(STARS, **options)


def test_a_thin_domain_takes_a_scale_that_it_cannot_rule_out():
    halves = dict.fromkeys(np.arange(1, 11) / 2, 100)
    domains = {"big": halves, "thin": {4: 7, 5: 8}, "whole": STARS, "one": {3: 400}}
    domains |= {"binary": {0: 20, 1: 20}, "narrow": {4: 400, 5: 400}}
    sources = {name: table(counts) for name, counts in domains.items()}
    scales = xdcf.combine(sources, shared="users").scales
    assert scales["thin"] == scales["one"] == scales["big"] == Scale(0.5, 5, 0.5)
    assert [scales[name] for name in ("whole", "binary", "narrow")] == [
        Scale(1, 5),
        Scale(0, 1),
        Scale(4, 5),
    ]
    scales = xdcf.combine(sources, shared="users", scale={"thin": (1, 7)}, like={"big": 4.5}).scales
    assert (scales["thin"], scales["big"].like, scales["one"].like) == (Scale(1, 7), 4.5, None)


def test_one_level_can_be_read_but_not_learned_from():
    with pytest.raises(xdcf.DataError, match="one level"):
        xdcf.read(table({1: 5})).require_scale()
    assert xdcf.read(table({1: 5}), scale=(1, 5)).has_scale


def test_continuous_domains_share_a_scale_if_their_ranges_nearly_coincide():
    ranges = {"a": (-9.9, 9.5), "b": (-9.6, 9.8), "c": (0, 1)}
    sources = {
        name: table(dict.fromkeys(np.linspace(*ends, 200), 1)) for name, ends in ranges.items()
    }
    scales = xdcf.combine(sources, shared="users").scales
    assert list(scales.values()) == [Scale(-9.9, 9.8, None)] * 2 + [Scale(0, 1, None)]
