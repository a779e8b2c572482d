import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xdcf
from tests.evaluation.own_models import BestSellers, Predicting, UserMean
from tests.evaluation.shop import orders, pairs, two_shops
from tests.simulate import simulate
from xdcf.evaluation.transfer.arms import Auxiliary, group_shares, thinned, unlinked

RELATED = simulate(150, 50, 0.5, domains=["books", "music"])
BOOKS, MUSIC = (RELATED[RELATED.domain == name] for name in ("books", "music"))


def report(ratings, model=None, **options):
    options = {"target": "music", "folds": 4, "jobs": 1} | options
    return xdcf.transfer_report(ratings, model=model or xdcf.Biases(), **options)


def effects(found, metric="rmse", source="books"):
    rows = found.table[(found.table.metric == metric) & (found.table.source == source)]
    return dict(zip(rows.group, rows.effect, strict=True))


@pytest.fixture(scope="module")
def by_default():
    return xdcf.transfer_report(RELATED, "music", folds=5, jobs=1)


def test_related_domains_help_cold_start_users_and_the_control_does_not(by_default):
    found = by_default
    assert found.verdict == "helps"
    assert list(effects(found)) == ["0", "1-5", "6-20", "21+"]
    assert effects(found)["0"] == "helps"
    row = found.table.iloc[0]
    assert 0 < row.low < row.gain < row.high
    assert row.gain == pytest.approx(row.alone - row.together)
    assert row.control_gain == pytest.approx(row.alone - row.control)
    assert row.control_high < row.low
    assert row.percent == pytest.approx(100 * row.gain / row.alone)
    assert list(found.answers.of) == ["lists", "ratings"]
    assert re.search("Predicted ratings: adding books helps. .* Fit together.\n", found.summary)
    assert found.summary.endswith(
        'fit BayesCF on music and books, with shared="users". Ask it for domain="music".'
    )
    assert f"{row.percent:.0f}% more accurate for users with no music ratings" in found.summary
    assert str(found).startswith("Verdict: helps")


def test_the_default_model_finds_the_link_and_not_one_between_strangers(by_default):
    found = by_default
    assert (found.model, found.verdict, effects(found)["0"]) == ("BayesCF", "helps", "helps")
    assert found.correlation.loc["books", "music"] > 0.5
    assert set(found.calibration.model) == {"alone", "together"}
    strangers = pd.concat([MUSIC, simulate(150, 50, 0.5, seed=1, domains=["books"])])
    assert "helps" not in set(report(strangers, xdcf.BayesCF(sweeps=30)).table.effect)


def test_a_domain_that_misleads_the_model_hurts_and_with_one_that_helps_is_mixed():
    contrary = BOOKS.assign(rating=6 - BOOKS.rating, domain="films")
    assert report(pd.concat([MUSIC, contrary]), Predicting(xdcf.Biases())).verdict == "hurts"
    found = report(pd.concat([RELATED, contrary]), UserMean(), folds=None)
    assert found.verdict == "mixed"
    assert (
        list(found.table.source.unique()) == list(found.overlap.source) == ["books", "films", "all"]
    )
    assert (effects(found)["0"], effects(found, source="films")["0"]) == ("helps", "hurts")
    assert "Lists were not scored" in found.summary
    assert "Next: fit UserMean on music and books," in found.summary


def test_a_gain_that_the_control_shares_is_not_credited_to_the_link():
    class BetterWithAnyData(UserMean):
        def fit(self, ratings):
            super().fit(ratings[ratings.domain == "music"])
            self.mean += 2 - ratings.domain.nunique()

    found = report(RELATED, BetterWithAnyData())
    assert (found.table.low > 0).all()
    assert found.verdict == "no clear effect"
    assert found.answers.finding.item() == "no gain worth having"
    assert "not clearly more than shuffled data" in found.summary


def test_events_are_tested_on_the_future_and_the_page_shows_lists_with_titles():
    shop = orders(300, 8)
    titles = pd.DataFrame({"item": shop.item.unique()}).assign(Title=lambda x: "<b>" + x.item)
    found = xdcf.transfer_report(shop, "music", item_features=titles, folds=4, jobs=1)
    assert (found.model, found.verdict, list(found.answers.of)) == ("Ranker", "helps", ["lists"])
    assert found.tested_from.startswith("2024-0")
    shown = found.examples
    assert (
        shown.groupby(["user", "list"]).size().unstack()[["alone", "together"]].eq(5).all(axis=None)
    )
    assert (shown.title == "<b>" + shown.item).all()
    future = xdcf.split.at_time(shop, domain="music").test
    assert set() < pairs(shown[shown.wanted]) <= pairs(future)
    page = found.to_html()
    assert page.index("Fit together.") < page.index("&lt;b&gt;m") < page.index("Statistics")


def test_each_arm_gets_the_side_data_of_its_own_domains_and_nothing_from_the_future():
    shop, arms = orders(40), []
    moment = xdcf.split.at_time(shop, domain="music").test.timestamp.min()

    class Spy(BestSellers):
        def fit(self, events, interactions, item_features):
            super().fit(events)
            tables = events, interactions, item_features
            assert max(events.timestamp.max(), interactions.timestamp.max()) < moment
            arms.append(
                ("".join(sorted({x[0] for each in tables for x in each.item})), pairs(interactions))
            )

    prices = pd.DataFrame({"item": shop.item.unique(), "price": 1.0})
    clicks = orders(40, seed=1).drop(columns="domain")
    report(shop, Spy(), interactions=clicks, item_features=prices, folds=2)
    assert [initials for initials, _ in arms] == ["m", "m", "bm", "bm", "bm", "bm"]
    alone, together, control = (clicks for _, clicks in arms[::2])
    assert alone < together != control > alone


def test_interactions_beside_one_domain_are_the_data_that_may_help():
    shop = orders(200, 8, domains=["music"])[["user", "item"]].drop_duplicates()
    rated, clicks = shop[::2].assign(rating=5), shop[1::2]
    found = xdcf.transfer_report(
        xdcf.read(rated, scale=(1, 5)), model=xdcf.Ranker(), interactions=clicks, folds=4, jobs=1
    )
    assert (found.overlap.source.item(), found.verdict) == ("interactions", "helps")


def test_shared_items_carry_over_too():
    mirrored = RELATED.rename(columns={"user": "item", "item": "user"})
    found = report(xdcf.read(mirrored, shared="items"), xdcf.MF())
    assert found.overlap.iloc[0].to_list() == ["books", len(BOOKS), 0, 150]
    assert (found.table.query("metric == 'rmse'").eval("together < control")).all()
    assert found.verdict == "helps"


def test_strangers_are_scored_by_the_list_of_an_unknown_user():
    shop = orders(60, 6).drop(columns="timestamp")
    found, data = report(shop, xdcf.Popular(), folds=2), xdcf.read_events(shop)
    everyone, scores = Auxiliary("books", np.ones(60, bool), 0), []
    for split in thinned(data, "music", everyone, 0)[:2]:
        model, test = xdcf.Popular().fit(split.train.select(["music"])), split.test.to_pandas()
        best = model.recommend(["nobody"], unknown="ignore").item
        discounts = 1 / np.log2(np.arange(2, 12))
        for _, wanted in test.groupby("user").item:
            scores.append(discounts @ best.isin(wanted) / discounts[: wanted.nunique()].sum())
    row = found.table.iloc[0]
    assert (found.strangers, row.group, row.alone) == (
        *["strangers"] * 2,
        pytest.approx(np.mean(scores)),
    )


def test_the_real_mix_of_users_counts_each_choice_in_the_group_that_made_it():
    users, items = ["a"] * 8 + ["b", "b", None], [0, 1, 2, 3, 4, 5, 5, 6, 0, 1, 2]
    rows = pd.DataFrame({"user": users, "item": items, "domain": "music"})
    members = np.array([True, False])
    shares = group_shares(xdcf.read_events(rows), "music", members, "strangers")
    assert (shares * 11).to_dict() == pytest.approx({"strangers": 2, "0": 1, "1-5": 6, "6-20": 2})
    dated = xdcf.read_events(rows.assign(timestamp=1_700_000_000 + np.roll(range(11), -3) * 9000))
    shares = group_shares(dated, "music", members, "strangers")
    assert (shares * 3).to_dict() == pytest.approx({"1-5": 1, "6-20": 2})


def test_the_control_of_shops_moves_only_the_titles_of_the_source():
    (rows, catalogue), fits = two_shops(), []

    class Spy(BestSellers):
        def fit(self, events, item_features):
            super().fit(events[events.domain == "small"])
            fits.append((events, item_features.set_index(["domain", "item"]).title))

    shops = xdcf.read_events(rows, shared="none")
    found = report(shops, Spy(), target="small", item_features=catalogue, folds=2)
    (_, alone), (events, together), (same, control) = fits[::2]
    pd.testing.assert_frame_equal(events, same)
    assert list(alone) == list(together["small"]) == list(control["small"])
    assert sorted(together["large"]) == sorted(control["large"])
    assert (together["large"] == control["large"]).sum() < 6
    assert found.overlap.matched_items.item() == rows[rows.domain == "small"].item.nunique()
    assert (found.strangers, found.table.group[0]) == ("0", "0")
    assert "strangers" in str(found)
    assert "item_features" not in found.summary
    bare = report(shops, BestSellers(), target="small", folds=2)
    assert re.search(r"None of small's \d+ items have a match. Give item_features=", bare.summary)


@pytest.mark.parametrize("related", [True, False])
def test_a_shop_that_shares_no_id_helps_only_if_its_customers_choose_alike(related):
    rows, catalogue = two_shops(related=related)
    shops, model = (
        xdcf.read_events(rows, shared="none"),
        xdcf.Ranker(signals=["neighbours", "markets"]),
    )
    found = report(shops, model, target="small", item_features=catalogue, folds=3)
    row = found.table.set_index("group").loc["1-5"]
    assert (found.verdict == "helps") == related
    # The rest of a user's genre, at the top of their list, would score about 0.7.
    assert (row.together > 0.6, row.alone < 0.55, row.control < 0.55) == (related, True, True)
    assert not related or 'large, with shared="none" and item_features=.' in found.summary


def test_of_many_markets_only_the_largest_are_tested_singly():
    markets = [orders(20 + size, 4, domains=[f"m{size}"]) for size in range(9)]
    found = report(
        xdcf.read_events(pd.concat(markets), shared="items"), BestSellers(), target="m0", folds=2
    )
    assert len(found.overlap) == 9
    assert list(found.table.source.unique()) == ["m8", "m7", "m6", "m5", "m4", "all"]


def test_a_source_that_shares_nothing_goes_to_the_model():
    target, source = simulate(60, 30), simulate(80, 40, seed=1)
    found = xdcf.transfer_report(target, source=source, model=xdcf.TLMPM(epochs=5), folds=2)
    rows = found.table[found.table.metric == "rmse"]
    assert set(rows.source) == {"source"}
    assert (rows.alone != rows.together).any()
    assert (rows.together != rows.control).any()


@settings(max_examples=20)
@given(st.integers(0, 10_000))
def test_thinning_hides_only_target_rows_and_fills_every_group(seed):
    ratings = xdcf.read(RELATED)
    splits = thinned(ratings, "music", Auxiliary("books", np.ones(150, bool), len(BOOKS)), seed)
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
    two = RELATED[RELATED.user.isin(["u1", "u2"])]
    for ratings, options, message in [
        (MUSIC, {}, "one domain"),
        (RELATED, {"target": None}, "with target="),
        (RELATED, {"target": "films"}, "no domain 'films'"),
        (few, {}, "Too few shared users.* Read markets"),
        (xdcf.read(two, shared="none"), {}, r"Too few users.* has 2, and it takes 10\.$"),
        (MUSIC, {"source": BOOKS}, "Biases takes no source"),
        (RELATED, {"folds": 11}, "folds must be"),
    ]:
        with pytest.raises(xdcf.XdcfError, match=message):
            report(ratings, **options)


@pytest.mark.parametrize(
    ("times", "advice"), [(2.4, "about 3 times as many users"), (200, "go by this estimate")]
)
def test_a_shop_is_asked_only_for_data_that_it_could_get(by_default, times, advice):
    answers = by_default.answers.assign(finding="too little data to tell", more_data=times)
    assert advice in replace(by_default, answers=answers, folds=10).summary
