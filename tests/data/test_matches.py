"""Which items of separate shops are taken for one product."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.catalogue.matches import BASES, LEAST_SIMILARITY, match_items
from xdcf.storage.shapes import MisfitError, Sizes, check_all

EANS = ["4006381333931", "0036000291452", "5901234123457", "0012345678905"]


def matched(*shops, events=None, threads=1):
    """The matches of shops given as columns. By default the first has most events."""
    tables = [pa.table(shop) for shop in shops]
    table = pa.concat_tables(tables, promote_options="permissive")
    homes = np.repeat(np.arange(len(shops), dtype=np.int16), [*map(len, tables)])
    catalogue = Catalogue.of("item", table, np.arange(len(table)))
    return match_items(catalogue, homes, homes == 0 if events is None else events, threads)


def test_titles_match_however_they_are_written():
    first = ["The Big Sleep", "RED ENAMEL MUG", "Blue enamel mug", "Crème brûlée torch", "Oak desk"]
    second = ["mug, enamel (blue)", "Big Sleep, The", "Tent", "creme brulee", "red enamel mug"]
    found = matched({"title": first}, {"name": second})
    assert found.product.tolist() == [0, 1, 2, 3, 4, 2, 0, 7, 3, 1]
    assert found.similarity[[0, 5, 6, 7, 9]] == pytest.approx([0, 1, 1, 0, 1])
    assert [BASES[x] for x in found.basis[4:8]] == ["", "words", "words", ""]


def test_leftovers_that_are_alike_are_paired_one_to_one_and_the_busiest_shop_stands_for_them():
    first = ["tall glass vase with red roses", "tall glass vase with white roses"]
    second = ["tall glass vase with pink tulips", *first[:1], "tall glass vase with pink roses"]
    found = matched({"title": first}, {"title": second}, events=np.array([1, 1, 0, 3, 0]))
    assert found.product.tolist() == [3, 4, 2, 3, 4]


def test_other_columns_choose_between_equal_titles():
    first = {"title": ["plain shirt", "plain shirt", "hat"], "brand": ["Ax", "Bo", "Bo"]}
    second = {"title": ["plain shirt", "plain shirt"], "brand": ["Bo", "Ax"]}
    assert matched(first, second).product.tolist() == [0, 1, 2, 1, 0]


def test_other_texts_count_however_many_items_have_no_text():
    texts, blanks = ["solid oak writing desk", "small brass reading lamp"], [None] * 6
    first = {"title": ["Alba", "Brio", *blanks], "description": [*texts, *blanks]}
    second = {"title": ["Cora", "Duna"], "description": texts[::-1]}
    assert matched(first, second).product[-2:].tolist() == [1, 0]


def test_a_description_that_one_shop_lacks_does_not_hide_a_title():
    texts = [" ".join(f"w{item}x{word}" for word in range(40)) for item in range(2)]
    first = {"description": texts, "title": ["oak desk", "tin lamp"]}
    assert matched(first, {"name": ["Lamp, tin", "Desk, oak"]}).product.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"gtin": EANS}, {"upc": [int(x) for x in EANS]}),
        ({"EAN": [f"{x[:3]}-{x[3:]}" for x in EANS]}, {"barcode": [float(x) for x in EANS]}),
        ({"ref": EANS}, {"number": ["0" + x for x in EANS]}),  # known by their check digits
        ({"sku": [x[::-1] for x in EANS]}, {"code": [x[::-1] for x in EANS]}),  # too far apart
        (
            {"mpn": ["ab-100", "AB 101", "x9/77", "k2k2"]},
            {"mpn": ["AB100", "ab101", "X977", "K2K2"]},
        ),
        (
            {"isbn": ["0-306-40615-2", "080442957X", "140449132", "1861972717"]},
            {"isbn13": [9780306406157, 9780804429573, 9780140449136, 9781861972712]},
        ),
    ],
)
def test_a_shared_code_wins_over_words(first, second):
    titles = ["oak desk", "tin lamp", "wool rug", "clay pot"]
    found = matched(first | {"title": titles}, second | {"title": titles[::-1]})
    assert found.product.tolist() == [0, 1, 2, 3] * 2
    assert [BASES[x] for x in found.basis[4:]] == ["code"] * 4


@pytest.mark.parametrize(
    "column",
    [
        {"sku": [f"SKU-{x:05}" for x in range(40)]},
        {"code": list(range(10_000_000, 10_000_040))},
        {"maker_name": [f"Maker no. {x % 8}" for x in range(40)]},
        {"barcode": list(range(40))},
        {"gtin": [EANS[0], "n/a", "0000000000000", None] * 10},
        {"price": np.arange(40) + 0.99},
        {"added": pd.date_range("2020-01-01", periods=40)},
        {"department": ["home and garden", "toys and games"] * 20},
        {"image": [f"https://example.com/{x}.jpg" for x in range(40)]},
    ],
)
def test_what_shops_share_by_chance_matches_nothing(column):
    assert matched(column, column).product.tolist() == list(range(80))


@pytest.mark.parametrize("width", [16, 200])
def test_embeddings_match_their_copies_and_next_to_nothing_else(width):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(900, width))
    copies = vectors[300:] + 0.1 * rng.normal(size=(600, width))
    found = matched({"vector": list(vectors[:600])}, {"vector": list(copies)})
    assert found.product[600:900].tolist() == list(range(300, 600))
    assert {BASES[x] for x in found.basis[600:900]} == {"embedding"}
    assert np.count_nonzero(found.basis[900:]) < 15


@pytest.mark.parametrize(("seed", "shops"), [(0, 2), (1, 7), (2, 100)])
def test_any_number_of_shops_give_back_their_products(seed, shops):
    rng = np.random.default_rng(seed)
    words = rng.integers(500, size=(60, 5)).astype(str).astype(object) + "w"
    sold = [rng.permutation(60)[:30] for _ in range(shops)]
    tables = [{"title": [" ".join(rng.permutation(x)[1:]) for x in words[each]]} for each in sold]
    truth, events = np.concatenate(sold), rng.random(30 * shops)
    found = matched(*tables, events=events)
    totals = pd.Series(events.reshape(shops, 30).sum(axis=1).repeat(30))
    assert found.product.tolist() == totals.groupby(truth).transform("idxmax").tolist()
    joined = found.product != np.arange(len(truth))
    assert (found.similarity[joined] >= LEAST_SIMILARITY).all()
    assert not found.similarity[~joined].any()
    assert (matched(*tables, events=events, threads=3).similarity == found.similarity).all()


@pytest.mark.parametrize(
    "forged", [{"product": [1, 0]}, {"product": [0, 2]}, {"basis": [0, 9]}, {"similarity": [0, 2]}]
)
def test_forged_matches_are_refused(forged):
    found, sizes = (
        matched({"title": ["oak desk"]}, {"title": ["oak desk"]}),
        Sizes(1, 2, 2, 5, None),
    )
    check_all(found, sizes)
    with pytest.raises(MisfitError):
        check_all(replace(found, **{k: np.array(v) for k, v in forged.items()}), sizes)
