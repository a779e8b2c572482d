import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xdcf
from tests.evaluation.own_models import UserMean
from tests.simulate import simulate
from xdcf.evaluation.evidence import Evidence
from xdcf.evaluation.thinning import thinned, unlinked

RELATED = simulate(150, 50, 0.5, domains=["books", "music"])
BOOKS, MUSIC = (RELATED[RELATED.domain == name] for name in ("books", "music"))


def report(ratings, model=None, **options):
    options = {"target": "music", "folds": 4, "jobs": 1} | options
    return xdcf.transfer_report(ratings, model=model or xdcf.Biases(), **options)


def effects(found, metric="rmse", source="books"):
    rows = found.table[(found.table.metric == metric) & (found.table.source == source)]
    return dict(zip(rows.group, rows.effect, strict=True))


def test_related_domains_help_the_newcomers_and_the_control_does_not():
    found = report(RELATED, xdcf.MF())
    assert found.verdict == "helps"
    assert list(effects(found)) == ["0", "1-5", "6-20", "21+"]
    assert effects(found)["0"] == "helps"
    row = found.table.iloc[0]
    assert 0 < row.low < row.gain < row.high
    assert row.gain == pytest.approx(row.alone - row.together)
    assert row.control_gain == pytest.approx(row.alone - row.control)
    assert row.control_high < row.low
    assert "Adding books helps users with no music ratings: RMSE falls" in found.summary
    assert str(found).startswith("Verdict: helps")


def test_a_domain_that_misleads_the_model_hurts_and_with_one_that_helps_is_mixed():
    contrary = BOOKS.assign(rating=6 - BOOKS.rating, domain="films")
    assert report(pd.concat([MUSIC, contrary])).verdict == "hurts"
    found = report(pd.concat([RELATED, contrary]), UserMean(), folds=None)
    assert found.verdict == "mixed"
    assert (
        list(found.table.source.unique()) == list(found.overlap.source) == ["books", "films", "all"]
    )
    assert (effects(found)["0"], effects(found, source="films")["0"]) == ("helps", "hurts")
    assert "Lists were not scored" in found.summary


def test_a_gain_that_the_control_shares_is_not_credited_to_the_link():
    class BetterWithAnyData(UserMean):
        def fit(self, ratings):
            super().fit(ratings[ratings.domain == "music"])
            self.mean += 2 - ratings.domain.nunique()

    found = report(RELATED, BetterWithAnyData())
    assert (found.table.low > 0).all()
    assert found.verdict == "no clear effect"


def test_the_default_model_finds_the_link_and_not_one_between_strangers():
    found = xdcf.transfer_report(RELATED, "music", folds=5, jobs=1)
    assert (found.model, found.verdict, effects(found)["0"]) == ("BayesCF", "helps", "helps")
    assert found.correlation.loc["books", "music"] > 0.5
    assert set(found.calibration.model) == {"alone", "together"}
    strangers = pd.concat([MUSIC, simulate(150, 50, 0.5, seed=1, domains=["books"])])
    assert "helps" not in set(report(strangers, xdcf.BayesCF(sweeps=30)).table.effect)


def test_one_heavy_user_does_not_speak_for_the_group():
    rows = pd.DataFrame({"run": 0, "user": [0, 1], "count": [10, 1000]})
    evidence = Evidence(rows, np.array([[10.0], [4000.0]]), root=False)
    assert evidence.capped(20).by("run").iloc[0, 0] == pytest.approx((10 * 1 + 20 * 4) / 30)


def test_shared_items_carry_over_too():
    mirrored = RELATED.rename(columns={"user": "item", "item": "user"})
    found = report(xdcf.read(mirrored, shared="items"), xdcf.MF())
    assert found.overlap.iloc[0].to_list() == ["books", len(BOOKS), 0, 150]
    assert (found.table.query("metric == 'rmse'").eval("together < control")).all()
    assert found.verdict == "helps"


def test_a_source_that_shares_nothing_goes_to_the_model():
    target, source = simulate(60, 30), simulate(80, 40, seed=1)
    found = xdcf.transfer_report(target, source=source, model=xdcf.TLMPM(epochs=5), folds=2)
    rows = found.table[found.table.metric == "rmse"]
    assert set(rows.source) == {"source"}
    assert (rows.alone != rows.together).any()
    assert (rows.together != rows.control).any()


@given(st.integers(0, 10_000))
def test_thinning_hides_only_target_rows_and_fills_every_group(seed):
    ratings = xdcf.read(RELATED)
    splits = thinned(ratings, 1, np.ones(150, bool), 10, seed)
    kept = np.array(
        [np.bincount(ratings.user[s.in_train], ratings.domain[s.in_train]) for s in splits]
    )
    assert all((ratings.domain[each.in_test] == 1).all() for each in splits)
    assert ((kept == 0).sum(axis=0) == 1).all()
    assert (((kept >= 1) & (kept <= 5)).sum(axis=0) == 1).all()
    assert (((kept >= 6) & (kept <= 20)).sum(axis=0) >= 1).all()


def test_the_control_keeps_each_history_whole_and_moves_it_to_another_user():
    ratings = xdcf.read(RELATED)
    books = ratings.domain == 0
    control = unlinked(ratings, books, 0)
    np.testing.assert_array_equal(control.user[~books], ratings.user[~books])
    moves = set(zip(ratings.user[books], control.user[books], strict=True))
    assert len(moves) == len(dict(moves)) == len(set(dict(moves).values())) == 150
    assert sum(old == new for old, new in moves) < 6


def test_a_report_that_cannot_be_made_says_why():
    few = RELATED[(RELATED.domain == "music") | RELATED.user.isin(["u1", "u2"])]
    for ratings, options, message in [
        (MUSIC, {}, "one domain"),
        (RELATED, {"target": None}, "with target="),
        (RELATED, {"target": "films"}, "no domain 'films'"),
        (few, {}, "Too few shared users"),
        (MUSIC, {"source": BOOKS}, "Biases takes no source"),
        (RELATED, {"folds": 11}, "folds must be"),
    ]:
        with pytest.raises(xdcf.XdcfError, match=message):
            report(ratings, **options)
