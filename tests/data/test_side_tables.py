"""Catalogues, lists of IDs and pairs go through the reader of ratings, with its options."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import xdcf
from xdcf import Source
from xdcf.data.reading.api import read_table
from xdcf.data.reading.side_tables import read_features, read_id_table


def names(column):
    return None if column is None else column.names.take(column.codes).to_pylist()


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("", []),
        ("item\n", []),
        ('"7"\n\n"a,b"\r\n 9 \n', ["7", "a,b", "9"]),
        ("\ufeffSKU\n7\n", ["7"]),
        ("id\n7\n", ["7"]),
        ("Toy Story\nThe Game\n", ["Toy Story", "The Game"]),
        ("book\nchair\ngame\n", ["book", "chair", "game"]),
        ("chair\nbook\n7\n", ["chair", "book", "7"]),
        ("book\n7\n8\n", ["7", "8"]),
        ("Recalled\n\nreason;product_id\nbook;7\n", ["7"]),
        ("item,reason\n7\n8,old\n", None),
        ("7,recalled\n8,old\n", None),
        ('{"item": 7, "why": "old"}\n', ["7"]),
        ('{"item": 7}\n{"item": 8}\n', ["7", "8"]),
    ],
)
def test_a_file_of_ids(write, content, ids):
    if ids is None:
        with pytest.raises(xdcf.DataError, match=r"fields|header"):
            read_id_table(Path(write(content)), "item")
    else:
        assert names(read_id_table(Path(write(content)), "item").ids) == ids


def test_ids_for_all_or_for_each_user(write):
    assert names(read_id_table(write("item\n7\n"), "item").ids) == ["data.csv"]
    frame = pd.DataFrame({"user": ["a"], "item": [7], "rating": [5]})
    for source in (frame, [("a", 7)], xdcf.read(frame), Source(write("who,item\na,7"), user="who")):
        assert [*map(names, read_id_table(source, "item"))] == [["7"], ["a"], None]
    assert names(read_id_table(frame, "user").ids) == ["a"]


def test_features(write):
    ids, domain, columns = read_features(
        write("Shop\nmovieId,genre,year\n007,war,1999\n7,,NA"), "item"
    )
    assert (names(ids), domain) == (["007", "7"], None)
    assert columns.to_pydict() == {"genre": ["war", None], "year": [1999.0, None]}
    frame = pd.DataFrame({"vector": [[1.0, 2], [3, 4]], "domain": ["a", "b"]}, index=[5, 5])
    ids, domain, columns = read_features(frame, "item")
    assert (names(ids), names(domain)) == (["5", "5"], ["a", "b"])
    assert columns["vector"][1].as_py() == [3, 4]
    named = pd.DataFrame({"product_name": ["Tea"], "price": [3]}, index=["t1"])
    assert names(read_features(named, "item").ids) == ["t1"]
    with pytest.raises(xdcf.DataError, match="second row"):
        read_features(frame[["vector"]], "item")
    with pytest.raises(xdcf.DataError, match="no item column"):
        read_features(pd.DataFrame({"code": ["x"], "genre": ["war"]}), "item")


@pytest.mark.parametrize("header", ["id,type,price", ",type,price", "id,product_name,price"])
def test_a_cell_that_names_a_column_is_no_header(write, header):
    found = read_features(write(f"{header}\n1,Book,3.5\n2,Item,Domain\n3,Disc,5\n"), "item")
    assert (names(found.ids), found.columns.shape) == (["1", "2", "3"], (3, 2))


def test_a_matrix_of_features_has_a_row_for_each_id(write):
    matrix = np.array([[0, 2.0], [0, 0], [3, 0]])
    for source in (
        matrix,
        pd.DataFrame(matrix),
        sparse.csc_array(matrix),
        write(pd.DataFrame(np.eye(3)).to_csv()),
    ):
        assert names(read_features(source, "item").ids) == ["0", "1", "2"]
    weights = read_features(sparse.coo_array(matrix), "item").columns["features"]
    assert weights.to_pylist() == [[(1, 2)], [], [(0, 3)]]


def test_options_apply_wherever_they_can(write):
    options = {"item": "book_id", "domain": "shelf", "rating": "mark", "missing": 0}
    books = write("book_id,isbn,shelf,mark\n1,é,a,0\n".encode("latin-1"), "books.csv")
    source = Source(books, encoding="latin-1", **options)
    ids, domain, columns = read_features(source, "item")
    assert (names(ids), names(domain), columns.to_pylist()) == (
        ["1"],
        ["a"],
        [{"isbn": "é", "mark": 0}],
    )
    assert source.matched == {"item", "domain"}
    views = Source(write("user,item,mark\na,é,0\n", "views.csv"), **options)
    orders = Source(write("user,book_id\nb,é\n".encode("utf-16")), encoding="utf-16", **options)
    assert names(read_table([views, orders], "events").item) == ["é", "é"]
    assert len(read_table(views, "pairs")) == 1
    with pytest.raises(xdcf.DataError, match="no column 'when' for timestamp="):
        xdcf.read_events("views.csv", timestamp="when")


def test_the_apostrophes_in_our_own_csv_come_off_again(write):
    cells = "'@ann,'-x,1,.5\n''=b, 1.0,1,.5\n'tis,1.5e+10,1,.5\n"
    table = read_table(write("user,item,rank,score\n" + cells), "pairs")
    assert (names(table.user), names(table.item)) == (
        ["@ann", "'=b", "'tis"],
        ["-x", " 1.0", "1.5e+10"],
    )
    assert names(read_table(write("user,item\n'@ann,x\n"), "pairs").user) == ["'@ann"]


def test_describe_says_how_each_column_of_features_is_taken():
    orders = {"user": [1, 1, 2], "item": [1, 2, 9]}
    items = {"item": range(8), "colour": ["red", "blue"] * 4, "price": np.arange(8) * 1.5}
    note = xdcf.describe(orders, item_features=items).notes[-1]
    assert "2 of the 3 item IDs here, and 6 new" in note
    assert re.search("colour: categor.*price: number", note)
