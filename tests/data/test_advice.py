"""Doing what an error says reads the file."""

import ast
import gzip
import io
import re
import shlex
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

import xdcf
from xdcf.cli import main
from xdcf.data.reading.formats import text, workbook

HEADER = "user,item,rating\n"
BODY = "".join(f"u{row},i{row % 7},{row % 5 + 1}\n" for row in range(100))
FRAME = pd.read_csv(io.StringIO(HEADER + BODY))
NOTED = (HEADER.replace("\n", ",review\n") + BODY.replace("\n", ",fine\n")).split("\n")


def with_reviews(separator, **reviews):
    lines = [line.replace(",", separator) for line in NOTED]
    for name, review in reviews.items():
        lines[int(name[1:])] = lines[int(name[1:])].replace("fine", review)
    return "\n".join(lines)


def advised_query(error):
    return eval(re.search(r"xdcf\.SQL\(.*", str(error.value))[0])


def two_sheets():
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as book:
        for name in ("new", "old"):
            FRAME.to_excel(book, sheet_name=name)
    return buffer.getvalue()


# Each file, the options that its error must offer, and the rows that each option then gives.
FILES = {
    "encoding": ((HEADER + BODY + "é,x,1\n").encode("latin-1"), {"encoding": 101}),
    "wide encoding": ((HEADER + BODY).encode("utf-16"), {"encoding": 100}),
    "bad row": (HEADER + BODY + "a,b,four\n", {"invalid": 100}),
    "one zero": (HEADER + BODY + "a,b,0\n", {"missing": 100, "invalid": 100, "scale": 101}),
    "between levels": (HEADER + BODY + "a,b,3.71\n", {"missing": 100, "scale": 101}),
    "many zeros": (
        HEADER + BODY + "".join(f"a,{n},0\n" for n in range(90)),
        {"missing": 100, "scale": 190},
    ),
    "two users": ("uid,memberid,item,rating\n" + BODY.replace("u", "x,u"), {"user": 100}),
    "same name": ("user,user,item,rating\n" + BODY.replace("u", "x,u"), {"user": 100}),
    "day or month": ("date," + HEADER + BODY.replace("u", "1.2.2024 9:30,u"), {"date_format": 100}),
    "no time": ("date," + HEADER + BODY.replace("u", "soon,u"), {"timestamp": 100}),
    "domains": (
        "domain," + HEADER + "".join(f"{n},a,{n},{n % 5 + 1}\n" for n in range(1001)),
        {"domain": 1001},
    ),
    "sheets": (two_sheets(), {"sheet": 100}),
    "two quotes": (with_reviews("\t", r10='"Best', r70='my 12"'), {"quoted": 100}),
    "adjacent quotes": (with_reviews(",", r10='"Best', r11='my 12"'), {"quoted": 100}),
    "quotes and text": (with_reviews(",", r10='"Best', r70='"so" good'), {"quoted": 100}),
    "first row's quote": (with_reviews(",", r1='"Best', r100='my 12"'), {"quoted": 100}),
    "open quote": (with_reviews(",", r100='"Best'), {"quoted": 100}),
    "lists": ("user,item,rank,score\n" + BODY.replace(",i", ",x,"), {"rating": 100}),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.filterwarnings("ignore:Found .* repeated")
def test_each_option_that_an_error_offers_works(write, name):
    content, options = FILES[name]
    with pytest.raises(xdcf.DataError) as error:
        xdcf.read(write(content))
    for option, count in options.items():
        value = re.search(rf'{option}=("[^"]*"|\([^)]*\)|False|[\d.]*\d)', str(error.value))[1]
        ratings = xdcf.read("data.csv", **{option: ast.literal_eval(value)})
        assert len(ratings) + ratings.repeated == count


@pytest.mark.parametrize(
    ("index", "items"), [("user", "film {}"), (None, "film {}"), ("userId", "{}0")]
)
def test_a_wide_table(write, index, items):
    frame = FRAME.assign(item=FRAME["item"].str[1:].map(items.format))
    wide = frame.pivot(index="user", columns="item", values="rating").rename_axis(index)
    for read in (xdcf.read, xdcf.read_events):
        with pytest.raises(xdcf.DataError, match="wide table") as error:
            read(write(wide.to_csv()))
    assert len(xdcf.read(advised_query(error))) == 100
    with pytest.raises(xdcf.DataError, match="wide table") as error:
        xdcf.read(frame := pd.read_csv("data.csv"))
    step = re.search(r"frame\.melt.*\)", str(error.value))[0]
    assert len(xdcf.read(eval(step, {"frame": frame}))) == 100


@pytest.mark.parametrize("header", ["Date,Name,Year,Rating", "Date Rated,Book Id,Year,My Rating"])
def test_one_person_s_export(write, header):
    with pytest.raises(xdcf.DataError, match="one person's") as error:
        xdcf.read(write(f"{header}\n2024-03-25,17,1999,4\n2024-03-26,18,1999,5\n"))
    assert len(xdcf.read(advised_query(error), item=1)) == 2
    with pytest.raises(xdcf.DataError, match="one person's") as error:
        xdcf.read(frame := pd.read_csv("data.csv"))
    step = re.search(r"frame\.assign.*\)", str(error.value))[0]
    assert len(xdcf.read(eval(step, {"frame": frame}), item=1)) == 2


GOODS = ["oat milk", "rye bread", "green tea", "eggs", "jam", "figs"]
BASKETS = [[GOODS[(row + step) % 6] for step in range(1 + row % 5 % 3)] for row in range(60)]
WIDE = pd.DataFrame(dict(zip(["Item 1", "Item 2", "Item 3"], x, strict=False)) for x in BASKETS)
CELLS = pd.DataFrame({"order_id": range(60), "items": BASKETS})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n".join(map(",".join, BASKETS)), "one basket a line"),
        (WIDE.to_csv(sep=";", index=False, header=False), "one basket a line"),
        (WIDE.assign(user="ann").to_csv(index=False), "a column for each item"),
        (CELLS.assign(items=CELLS["items"].str.join("|")).to_csv(), "a basket in each cell"),
        (CELLS.to_csv().replace("'", "").translate({91: "{", 93: "}"}), "a basket in each cell"),
    ],
    ids=["lines", "padded lines", "columns", "cells", "arrays"],
)
def test_baskets_are_refused_with_a_query_that_reads_them(write, content, cause):
    with pytest.raises(xdcf.DataError, match=cause) as error:
        xdcf.read_events(write(content, "ann's.csv"), invalid="drop")
    rows = xdcf.read_events(advised_query(error), user=False).to_pandas()
    assert rows.groupby("order")["item"].agg(list).tolist() == BASKETS


@pytest.mark.parametrize("key", ["order_id", "entity_id", "order", "Order No."])
def test_orders_are_joined_to_their_lines(write, key):
    write(key.replace("entity", "order") + ",sku,email\n1,a,ann\n1,b,ann\n2,a,bob\n", "lines.csv")
    with pytest.raises(xdcf.DataError, match="no item column") as error:
        xdcf.read_events(write(f"{key},email,status\n1,ann,complete\n2,bob,canceled\n"))
    rows = xdcf.read_events(advised_query(error)).to_pandas()
    assert sorted(rows.to_numpy().tolist()) == [["ann", "a", 1], ["ann", "b", 1]]


def test_an_sqlite_file(write):
    FRAME.to_sql("orders", f"sqlite:///{write('', 'shop.db')}")
    with pytest.raises(xdcf.DataError, match="SQLite database") as error:
        xdcf.read("shop.db")
    assert len(xdcf.read(advised_query(error))) == 100


@pytest.mark.parametrize("name", FILES)
def test_the_command_s_errors_offer_flags(write, name, capsys):
    content, options = FILES[name]
    with pytest.raises(SystemExit):
        main(["describe", write(content)])
    message = capsys.readouterr().err
    for option in options:
        flag = re.search(
            rf"--(no-quoted|{option.replace('_', '-')}(-column)? ('[^']*'|\S*\w))", message
        )
        with pytest.raises(SystemExit) as done:
            main(["describe", "data.csv", *shlex.split(flag[0])])
        assert not done.value.code


def test_one_person_s_basket(write):
    with pytest.raises(xdcf.DataError, match=r"no user column.*one person's"):
        xdcf.read_events(write("item\nb1\nb2\n"))


def test_matrix_market(write):
    scipy.io.mmwrite(write("", "r.mtx"), sparse.coo_array([[5, 0], [1, 3]]))
    with pytest.raises(xdcf.DataError, match=r"scipy\.io\.mmread"):
        xdcf.read("r.mtx")
    assert xdcf.read(scipy.io.mmread("r.mtx")).rating.tolist() == [5, 1, 3]


def test_records_in_single_quotes(write):
    lines = [str(record) for record in FRAME.to_dict("records")]
    with pytest.raises(xdcf.DataError, match=r"not JSON.*ast\.literal_eval"):
        xdcf.read(write(gzip.compress("\n".join(lines).encode())))
    assert len(xdcf.read(map(ast.literal_eval, lines))) == 100


def test_a_field_that_does_hold_a_row(write):
    with pytest.raises(xdcf.DataError, match=r"line 11: .* into line 12.*quoted=True"):
        xdcf.read(write(with_reviews(",", r10='"It said:\nu1,i1,2,fine"')))
    assert len(xdcf.read("data.csv", quoted=True)) == 100


@pytest.mark.parametrize("filler", ["\n", ",,\n", "x"])
def test_a_small_file_that_unpacks_to_nothing_useful_is_refused(write, filler, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_CHARACTERS", 1000)
    packed = gzip.compress((HEADER + BODY).encode()) + gzip.compress(filler.encode() * 2**20) * 100
    with pytest.raises(xdcf.DataError, match="limit"):
        xdcf.read(write(packed))


def test_a_workbook_of_empty_rows_is_refused(write, monkeypatch):
    book = openpyxl.Workbook()
    for row in [["user", "item", "rating"], ["a", "x", 1], ["b", "x", 5]]:
        book.active.append(row)
    book.active["A5000"].number_format = "0.0"
    book.save(write("", "r.xlsx"))
    assert len(xdcf.read("r.xlsx")) == 2
    with zipfile.ZipFile(
        write(Path("r.xlsx").read_bytes(), "big.xlsx"), "a", zipfile.ZIP_DEFLATED
    ) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", "<row/>" * 2**23)
    monkeypatch.setattr(workbook, "MOST_EMPTY_CELLS", 1000)
    for name in ("r.xlsx", "big.xlsx"):
        with pytest.raises(xdcf.DataError, match="mostly empty"):
            xdcf.read(name)
