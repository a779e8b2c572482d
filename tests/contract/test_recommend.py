import numpy as np
import pandas as pd
import pytest

import xdcf


def test_by_rating_lists_the_best_unseen_items(model, train):
    listed = model.recommend(["u3", "u1"], k=5, by="rating")
    assert list(listed.columns) == ["user", "item", "domain", "rank", "score", "rating"]
    assert list(listed.user) == ["u3"] * 5 + ["u1"] * 5
    for user, rows in listed.groupby("user"):
        items = train[["item", "domain"]].drop_duplicates()
        unseen = items[~items.item.isin(train.item[train.user == user])]
        best = model.predict(unseen.assign(user=user)).nlargest(5)
        assert list(rows["rank"]) == [1, 2, 3, 4, 5]
        assert set(rows.item) <= set(unseen.item)
        np.testing.assert_allclose(rows.rating, best, atol=1e-5)


def test_filters_narrow_the_list(recommender, train):
    seen = set(train.item[train.user == "u1"])
    music = set(train.item[train.domain == "music"])

    def listed(**filters):
        return set(recommender.recommend("u1", k=1000, **filters).item)

    assert listed() == set(train.item) - seen
    assert listed(domain="music") == music - seen
    assert listed(domain="music", exclude_seen=False) == music
    with pytest.warns(xdcf.XdcfWarning, match="1 unknown allowed item, 'x'"):
        allowed = listed(allow=["b1", "m2", "m3", "x"], deny=["m3"], exclude_seen=False)
    assert allowed == {"b1", "m2"}
    with pytest.warns(xdcf.XdcfWarning, match="is empty"):
        assert listed(allow=[]) == set()


def test_without_users_everyone_gets_a_list(recommender, train):
    assert recommender.recommend(k=2).groupby("user").size().to_dict() == dict.fromkeys(
        train.user, 2
    )


def test_an_unknown_user_gets_a_list_and_a_warning(recommender):
    with pytest.warns(xdcf.XdcfWarning, match="1 unknown user"):
        assert list(recommender.recommend(["zoe"], k=3).user) == ["zoe"] * 3


def test_bad_arguments_are_named(recommender):
    with pytest.raises(xdcf.SettingError, match="k must be"):
        recommender.recommend("u1", k=0)
    with pytest.raises(xdcf.DataError, match="'books', 'music'"):
        recommender.recommend("u1", domain="films")


def test_a_list_is_an_ordinary_frame_that_shares_nothing(model):
    listed = model.recommend("u2", by="rating")
    pd.testing.assert_frame_equal(listed, pd.DataFrame(listed.to_dict("list")))
    ratings = listed.rating.tolist()
    listed.loc[0, "score"], listed.columns.name = -1, "changed"
    assert listed.rating.tolist() == ratings
    assert model.recommend("u2", by="rating").columns.name is None
