import datetime
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xdcf
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.catalogue.words import split_words
from xdcf.storage.packing import pack, unpack
from xdcf.storage.shapes import MisfitError, check_all

ITEMS = np.arange(84)
KIND = ITEMS % 4
RNG = np.random.default_rng(0)
VECTORS = RNG.normal(0, 1, (4, 200))[KIND] + RNG.normal(0, 0.3, (84, 200))


def titles(form, *kinds):
    return [form.format(kinds[item % 4], item) for item in ITEMS]


def tags(separator):
    return [separator.join([f"kind {item % 4}", f"t{item % 2}", "all"]) for item in ITEMS]


DAYS = [datetime.date(2000 + 5 * (item % 4), 1, 13 + item % 9) for item in ITEMS]
COLUMNS = {
    "English": ("text", titles("The {} number {} of ours", "hose", "violin", "clock", "boot")),
    "Russian": ("text", titles("Наш {} номер {}", "шланг", "смычок", "будильник", "ботинок")),
    "Hindi": ("text", titles("हमारी {} संख्या {}", "नली", "सारंगी", "घड़ी", "जूती")),
    "Chinese": ("text", titles("我们的{}第{}号", "花园水管", "小提琴弦", "象棋时钟", "登山皮靴")),
    "Japanese": ("text", titles("私たちの{}です{}", "ホース", "バイオリン", "時計", "ながぐつ")),
    "Thai": ("text", titles("นี่คือ{}ของเรา{}", "สายยาง", "ไวโอลิน", "นาฬิกา", "รองเท้า")),
    "Korean": ("text", titles("우리의 {}입니다 {}", "호스", "바이올린", "시계", "장화")),
    "category": ("category", titles("{}", "a", "b", "c", "d")),
    "pandas category": ("category", pd.Categorical(KIND)),
    "bands": ("tags", pd.cut(KIND, 4)),
    "records": ("tags", [{"kind": f"k{item % 4}", "odd": item % 2} for item in ITEMS]),
    **{f"tags by {each!r}": ("tags", tags(each)) for each in ["|", ", ", ";", " > ", "/", "、"]},
    "a list": ("tags", [each.split("|") for each in tags("|")]),
    "a list as text": ("tags", [str(each.split("|")) for each in tags("|")]),
    "a list of codes": ("tags", [[item % 4, 9][: 1 + item % 3] for item in ITEMS]),
    "weights": ("tags", pa.array([[(k, 2.0)] for k in KIND], pa.map_(pa.int32(), pa.float32()))),
    "number": ("number", KIND * 100.0 + RNG.random(84)),
    "price": ("number", [f"${kind},{item:03}.50" for item, kind in enumerate(KIND + 1)]),
    "price in euros": ("number", [f"{kind}.{item:03},50 €" for item, kind in enumerate(KIND + 1)]),
    "date": ("date", DAYS),
    "date as text": ("date", [f"{day:%d/%m/%Y}" for day in DAYS]),
    "date in words": ("date", [f"{day:%d-%b-%Y}" for day in DAYS]),
    "embedding": ("embedding", list(VECTORS)),
    "embedding as text": ("embedding", [str(row) for row in VECTORS[:, :20]]),
}


def catalogue(rows=slice(None), role="item", **columns):
    table = pa.table({name: pa.array(values)[rows] for name, values in columns.items()})
    return Catalogue.of(role, table, np.arange(len(table)))


def nearest(found):
    rows = np.hstack([found.terms.to_scipy().toarray(), found.embedding, found.dense])
    distances = np.square(rows[:, None] - rows).sum(axis=2) + 1e9 * np.eye(len(rows))
    return distances.argsort(axis=1)[:, :5]


def with_new_rows(found, count, **columns):
    codes = np.append(np.arange(len(found)), np.full(count, -1))
    row_of = np.append(np.full(len(found), -1), np.arange(count))
    return found.rows(codes).extended(pa.table(columns), row_of)


@pytest.mark.parametrize("name", COLUMNS)
def test_items_of_one_kind_are_nearest_whether_fitted_or_added_to_a_saved_encoder(name):
    kind, values = COLUMNS[name]
    arrays = {}
    found = unpack(Catalogue, pack(catalogue(slice(80), about=values), "c", arrays), "c", arrays)
    found = with_new_rows(found, 4, about=pa.array(values)[80:])
    check_all(found, SimpleNamespace(users=0, levels=0, items=84))
    assert found.summary()[0].startswith(f"about: {kind}")
    assert (KIND[nearest(found)] == KIND[:, None]).all()


@pytest.mark.parametrize("name", ["author", "author_id", "who"])
def test_thousands_of_categories_stay_apart(name):
    codes = np.arange(8000) // 2
    names = [f"Last{code % 80}, First{code // 80}" for code in codes]
    terms = catalogue(**{name: codes if name == "author_id" else names}).terms.to_scipy()
    cosines = (terms[:200] @ terms.T).toarray()
    assert ((cosines > 0.9) == (codes[:200, None] == codes)).all()


def test_numbered_columns_are_one_embedding():
    found = catalogue(**{f"e{at}": VECTORS[:, at] for at in range(30)})
    assert found.summary() == ("e*: embedding, 30 wide",)
    assert np.linalg.norm(found.embedding, axis=1) == pytest.approx(1)


def test_columns_that_say_nothing_are_reported_and_kept_for_display():
    links = [f"https://example.com/{item % 2}/{item}.jpg" for item in ITEMS]
    found = catalogue(link=links, shop=["ours"] * 84, image=[b"\xff"] * 84, none=[None] * 84)
    assert all("not used" in line for line in found.summary())
    assert not found.described.any()
    assert found.column("link").to_pylist() == links
    with pytest.raises(xdcf.DataError, match="no column 'title'"):
        found.column("title")


def test_a_row_that_is_missing_is_empty_and_users_keep_no_raw_columns():
    table = pa.table({"town": ["Bath", "Bath", "York"], "age": [20, None, 40]})
    found = Catalogue.of("user", table, np.array([2, -1, 0, 1]))
    assert found.described.tolist() == [True, False, True, True]
    assert found.dense[:, 0].tolist() == [1, 0, -1, 0]
    assert not found.table.num_columns


def test_an_update_keeps_the_columns_that_it_lacks():
    found = catalogue(title=COLUMNS["English"][1], price=ITEMS % 9)
    changed = found.extended(pa.table({"price": [0.5]}), np.where(ITEMS == 7, 0, -1))
    assert changed.column("title") == found.column("title")
    assert changed.column("price").to_pylist()[6:9] == [6, 0.5, 8]
    words = found.term_columns == 0
    before, after = (each.terms.to_scipy().toarray() for each in (found, changed))
    assert after[ITEMS != 7] == pytest.approx(before[ITEMS != 7], abs=1e-6)
    assert after[7, words] == pytest.approx(before[7, words], abs=1e-6)
    assert changed.dense[7] < changed.dense[1]
    with pytest.raises(xdcf.DataError, match=r"\['cost'\].*fitted with \['title', 'price'\]"):
        with_new_rows(found, 1, cost=[1])


def test_reviews_describe_their_items_and_leave_no_word_in_the_file():
    texts = pa.array([f"{title}. Call 415-555-0142" for title in COLUMNS["English"][1]])
    codes = ITEMS.astype(np.int32)
    found = Catalogue.of("item", None, np.full(84, -1), (codes[:80], texts[:80]))
    assert found.described.tolist() == [True] * 80 + [False] * 4
    assert found.summary() == ("(reviews): text, 9 words",)
    found = found.extended(None, np.full(84, -1), (codes[80:], texts[80:]))
    assert (KIND[nearest(found)] == KIND[:, None]).all()
    arrays = {}
    saved = str(pack(found, "c", arrays)).encode() + b"".join(
        map(np.ndarray.tobytes, arrays.values())
    )
    assert b"violin" not in saved


def test_text_that_is_split_in_batches_gives_the_same_terms():
    columns = {"about": COLUMNS["Chinese"][1], "tags": tags("|")}
    padded = {name: [x + " " * 15_000 for x in cells] for name, cells in columns.items()}  # 1.3 MB
    whole, batched = (catalogue(**each).terms.to_scipy().toarray() for each in (columns, padded))
    assert batched == pytest.approx(whole)


def test_case_accents_and_width_do_not_matter():
    words = split_words(pa.array(["Café, CAFE", None, "", "\uff23afe-2 水管"]))
    assert words.text.to_pylist() == ["cafe", "cafe", "cafe", "2", "水", "管"]
    assert words.row.tolist() == [0, 0, 3, 3, 3, 3]
    assert words.pairs(words.attached)[1].to_pylist() == ["水 管"]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.none() | st.text(max_size=8), min_size=1, max_size=5))
def test_any_text_encodes_as_it_was_fitted(texts):
    found = catalogue(about=pa.array(texts * 2, pa.string()))
    again = with_new_rows(found, len(texts), about=pa.array(texts, pa.string()))
    rows = again.terms.to_scipy().toarray()
    assert rows[-len(texts) :] == pytest.approx(rows[: len(texts)], abs=1e-6)


@pytest.mark.parametrize(
    ("values", "message"), [([1, np.inf], "infinite"), ([[1.0], [1.0, 2.0]], "one length")]
)
def test_a_bad_column_is_named(values, message):
    with pytest.raises(xdcf.DataError, match=f"item_features, column 'about'.*{message}"):
        catalogue(about=values)


def test_a_catalogue_of_the_wrong_shape_is_refused():
    found, sizes = (
        catalogue(about=tags("|"), price=ITEMS),
        SimpleNamespace(users=0, levels=0, items=84),
    )
    column = replace(found.columns[0], idf=found.columns[0].idf[1:])
    for change in [
        {"dense": found.dense[1:]},
        {"columns": (column, found.columns[1])},
        {"columns": found.columns[:1]},
        {"terms": replace(found.terms, columns=found.terms.columns + 1000)},
        {"stored": catalogue(slice(5), price=ITEMS).stored},
    ]:
        with pytest.raises(MisfitError):
            check_all(replace(found, **change), sizes)
