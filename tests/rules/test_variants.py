"""Sizes of one product pool their events, and one of them stands for it in a list."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xdcf
from tests.rules.shop import SIZED, VARIANTS, handle, lists, sized_model

OWNED = SIZED.groupby("user").item.agg(list)
SALES = SIZED.item.value_counts().reindex(VARIANTS.item, fill_value=0)


def test_lists_are_those_of_a_shop_that_sells_products():
    pooled = xdcf.Popular().fit(SIZED.assign(item=handle(SIZED.item))).recommend(k=5)
    found = xdcf.Popular(product="handle").fit(SIZED, item_features=VARIANTS).recommend(k=5)
    assert found.score.tolist() == pooled.score.tolist()
    found = sized_model().recommend()
    assert (found.item.str[:-2].astype(int) % 6 == found.user % 6).mean() > 0.9
    assert "360 items are variants of 120 products" in " ".join(sized_model().notes)


@settings(max_examples=25)
@given(
    sold_out=st.sets(st.sampled_from(VARIANTS.item.tolist()), min_size=1, max_size=200),
    denied=st.sampled_from([[], ["M"], ["M", "L"], ["S", "M", "L"]]),
    options=st.sampled_from([{}, {"exclude_seen": False}, {"basket": ["7-L"]}, {"diversity": 0.5}]),
    user=st.integers(0, 20),
)
def test_a_list_has_the_best_variant_that_can_be_sold(sold_out, denied, options, user):
    stocked = sized_model().with_catalogue(
        {"item": [*sold_out], "sold_out": [True] * len(sold_out)}
    )
    deny = [f"{x}-{size}" for x in range(60) for size in denied]
    own = {"deny": {"user": [user] * len(deny), "item": deny}} if deny else {}
    found = stocked.recommend(user, 200, **options, **own).item.tolist()

    rest = VARIANTS[~VARIANTS.item.isin([*sold_out, *deny])]
    repeats = "exclude_seen" in options or "basket" in options
    barred = handle(options.get("basket", []) + ([] if repeats else OWNED[user]))
    rest = rest[~rest.handle.isin(barred)]
    assert sorted(handle(found)) == sorted(rest.handle.unique())
    for item in found:
        others = rest.item[rest.handle == handle([item])[0]].tolist()
        if bought := set(others) & set(OWNED[user]):
            assert item in bought
        else:
            assert SALES[item] == SALES[others].max()


def test_each_call_speaks_of_the_variants_that_it_was_given():
    fitted = sized_model()
    assert sorted(fitted.recommend(0, placement="again").item) == sorted(OWNED[0])
    assert set(fitted.recommend(0, where={"size": "L"}).item.str[-1]) == {"L"}
    assert fitted.recommend(0, pin={"1-S": 1}).item[0] == "1-S"
    assert set(fitted.recommend(0, boost={"size": {"S": 1e3}}).item.str[-1]) == {"S"}
    because = fitted.recommend(history=["6-L", "12-S"], reasons=True).because.dropna()
    assert set() < set(because) <= {"6-L", "12-S"}
    assert sorted(fitted.rerank(0, ["1-S", "1-L", "6-L"]).item) == ["1-L", "1-S", "6-L"]
    for call in (fitted.similar_items, fitted.bought_together):
        found = lists(call(["6-S", "6-L"], 119))
        assert found["6-S"] == found["6-L"]
        assert sorted(handle(found["6-S"])) == sorted({*VARIANTS.handle} - {"p6"})
    audience = fitted.audience(["6-S", "6-L"], 300).groupby("item").user.agg(list)
    buyers = set(SIZED.user[SIZED.item.str.startswith("6-")])
    assert audience["6-S"] == audience["6-L"]
    assert set(audience["6-S"]) == set(SIZED.user) - buyers


def test_a_full_group_makes_way_for_another_variant_but_not_of_a_listed_product():
    found = sized_model().recommend(range(5), 12, max_per={"size": 4}, columns=["handle", "size"])
    assert found.groupby(["user", "size"]).size().tolist() == [4] * 15
    assert not found.duplicated(["user", "handle"]).any()


def test_a_new_size_sells_as_its_product_does_through_an_update(tmp_path):
    sized_model().save(tmp_path / "m.xdcf")
    first = sized_model().recommend(0, 1).item[0][:-2]
    new = {"item": [f"{first}-XL"], "handle": [f"p{first}"], "size": ["XL"]}
    updated = xdcf.load(tmp_path / "m.xdcf").forget(5).fold_in(item_features=new)
    gone = {"item": [f"{first}-{x}" for x in "SML"], "status": ["archived"] * 3}
    assert f"{first}-XL" in updated.with_catalogue(gone).recommend(0, 3).item.tolist()
    bought = updated.fold_in({"user": [0], "item": [f"{first}-XL"]})
    assert f"p{first}" not in handle(bought.recommend(0, 200).item)


def test_an_evaluation_takes_any_variant_for_a_hit():
    def ndcg(model, events, **side):
        test = events.index % 8 == 7
        return xdcf.evaluate(model.fit(events[~test], **side), events[test])["ndcg@10"]

    by_product = ndcg(xdcf.Popular(), SIZED.assign(item=[f"{x[:-2]}-" for x in SIZED.item]))
    assert ndcg(xdcf.Popular(product="handle"), SIZED, item_features=VARIANTS) == by_product
    with pytest.raises(xdcf.SettingError, match="differ in product="):
        xdcf.compare(
            [xdcf.Popular(product="handle"), xdcf.Popular()], SIZED, item_features=VARIANTS
        )


def test_shops_do_not_share_a_handle():
    events = pd.concat([SIZED.assign(domain=x) for x in "ab"])
    events = xdcf.read_events(events, shared="none")
    catalogue = pd.concat([VARIANTS.assign(domain=x) for x in "ab"])
    fitted = xdcf.Popular(product="handle").fit(events, item_features=catalogue)
    for domain in "ab":
        assert len(fitted.recommend(history=[], k=999, domain=domain)) == 120


@pytest.mark.parametrize(
    ("catalogue", "message"), [(VARIANTS, "no column 'Handle'"), (None, "names a column of")]
)
def test_a_wrong_column_is_named(catalogue, message):
    with pytest.raises(xdcf.DataError, match=message):
        xdcf.Ranker(product="Handle").fit(SIZED, item_features=catalogue)
