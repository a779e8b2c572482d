"""Files as people have them give the clean file's ratings, or an error that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xdcf
from xdcf.data.reading.formats import text

ROWS = [
    ("007", "NA", 4.5, 1300000000),
    ("7", "null", 1.0, 1300000060),
    ("9007199254740993", "0104257", 3.0, 1300000120),
    ("9007199254740992", "NA", 5.0, 1300000180),
]
NAMES = ["user", "item", "rating", "timestamp"]
BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
CLEAN = "user,item,rating,timestamp\n" + BODY
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="ratings.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return xdcf.read(tmp_path / name, **options)

    return write_and_read


def rows(ratings):
    return list(ratings.to_pandas().itertuples(index=False, name=None))


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def saved(method, **options):
    buffer = io.BytesIO()
    getattr(pd.DataFrame(RECORDS), method)(buffer, **options)
    return buffer.getvalue()


def workbook_with_a_long_number():
    buffer = io.BytesIO()
    pd.DataFrame(RECORDS).assign(user=2**53 + 1).to_excel(buffer)
    return buffer.getvalue()


FORMS = {
    "clean": CLEAN,
    "no header": BODY,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "spaces, no header": BODY.replace(",", " "),
    "colons": BODY.replace(",", "::"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "padded": CLEAN.replace(",", " , "),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "User ratings by item, 2024\n\n" + CLEAN,
    "title, no header": "Export\n" + BODY,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": "user,item,rating,timestamp\n" + BODY.replace("\n", ",\n"),
    "usual names": " User-ID ,ISBN,Book-Rating,TIMESTAMP\n" + BODY,
    "totals": CLEAN + "Total,,13.5,\n",
    "short totals": CLEAN + "TOTAL,13.5\n",
    "pandas index": saved("to_csv"),
    "all quoted": saved("to_csv", quoting=csv.QUOTE_ALL),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(README="hello", ratings=CLEAN),
    "zip with scripts": zipped(
        **{"a/ratings.dat": CLEAN, "a/split_ratings.sh": "x", "a/tags": "x"}
    ),
    "joined files": CLEAN[: CLEAN.index("7,null")] + CLEAN.replace(BODY.partition("\n")[0], ""),
    "padded quotes": saved("to_csv", quoting=csv.QUOTE_ALL, index=False).replace(b",", b", "),
    "json lines": JSON_LINES,
    "json lines of mixed types": JSON_LINES.replace('"7"', "7").replace("4.5", '"4.5"') + "\n",
    "json list": json.dumps(RECORDS, indent=1),
    "json under a key": json.dumps({"count": 4, "data": RECORDS}),
    "json from pandas": saved("to_json", date_unit="s"),
    "parquet": saved("to_parquet"),
    "feather": saved("to_feather"),
    "xlsx": saved("to_excel", startrow=2),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(read, form):
    assert rows(read(FORMS[form])) == ROWS


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_other_encodings_are_asked_for(read, encoding):
    content = CLEAN.replace("null", "café").encode(encoding)
    with pytest.raises(xdcf.DataError, match="encoding="):
        read(content)
    assert rows(read(content, encoding=encoding))[1][1] == "café"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("user,item,rating\n", "no rows"),
        ("user,thing,rating\n1,2,3\n", "no item column.*'thing'"),
        ("user_id,userId,item,rating\n1,1,2,3\n", "'user_id' and 'userId'"),
        (CLEAN + "\na,b,four,1\n", 'line 7: the rating "four" is not a number'),
        (CLEAN + "a,b,,1\na,c,inf,1\n", r"line 6: the rating is missing \(2 bad"),
        (CLEAN + ",b,3,1\n", "line 6: the user is missing"),
        (CLEAN + "a,b,3,5,1\n", "line 6: there are 5 fields"),
        (CLEAN + "a,b,3", "line 6: there are 3 fields"),
        (CLEAN + "a,b,3,soon\n", 'line 6: the timestamp "soon"'),
        (CLEAN + "1.23457E+11,b,3,1\n", "line 6: .* scientific notation"),
        (CLEAN + "Total,4,3.4,1\n", "line 6: .* totals"),
        ('user,item,rating,text\na,b,1,"so\nc,d,2,x\ne,f,3,"y" z\n', "line 2: a quote"),
        ("1,2,1300000000\n1,3,1300000060\n", "no header"),
        ("1,2,7,8,5\n2,3,7,9,4\n", "no header.*rating=4"),
        ("# export\n" + JSON_LINES, "line 1: .* JSON"),
        (CLEAN + "#REF!,b,3,1\n", "line 6: .* spreadsheet"),
        (JSON_LINES + '{"user": "a", "it', "line 5: .* JSON record"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged or cut short"),
        (saved("to_parquet")[:-12], "damaged or cut short"),
        (workbook_with_a_long_number(), "row 2: .* scientific notation"),
        (zipped(a=CLEAN, b=CLEAN), "holds 2 files"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "bytes",
)
def test_bad_files_name_the_line_and_the_cause(read, content, message):
    with pytest.raises(xdcf.DataError, match=message):
        read(content)


def test_invalid_rows_are_dropped_on_request(read):
    ratings = read(CLEAN + "a,b,four,1\n,b,3,1\nc,d\ne,f,55,1\n", invalid="drop")
    assert rows(ratings) == ROWS
    assert ratings.describe().table.users.item() == 4
    assert "Left out 3 invalid" in str(ratings.describe())


def test_columns_by_name_or_number(read):
    assert (
        rows(
            read("who,what,mark,when\n" + BODY, user="who", item="WHAT", rating=2, timestamp="when")
        )
        == ROWS
    )
    assert rows(read(BODY, user=1, item=0))[0] == ("NA", "007", 4.5, 1300000000)
    assert rows(read(CLEAN, timestamp=False))[0] == ROWS[0][:3]


def test_amazon_s_item_is_the_product_and_not_its_colour(read):
    content = "user_id,asin,parent_asin,rating\na,red,shirt,1\nb,blue,shirt,5\n"
    assert [row[1] for row in rows(read(content))] == ["shirt", "shirt"]


def test_amazon_files_are_told_apart_by_their_ids(read):
    expected = [("A3EBHHCZO6V2A4", "B00005N7P0", 5.0), ("AZPWAXJG9OJXV", "555599158X", 2.0)]
    for order, taken in [("{0},{1},{2}\n", "user, item"), ("{1},{0},{2}\n", "item, user")]:
        ratings = read("".join(order.format(*row) for row in expected))
        assert rows(ratings) == expected
        assert f"taken as {taken}, rating" in str(ratings.describe())


def test_ids_that_look_numeric_for_many_blocks(read, monkeypatch):
    monkeypatch.setattr(text, "PIECE_CHARACTERS", 256)
    body = "".join(f"{user},1,{user % 5 + 1}\n" for user in range(300)) + "007,1,2\nx,1,3\n"
    users = read("user,item,rating\n" + body).to_pandas().user.tolist()
    assert users == [*map(str, range(300)), "007", "x"]
    with pytest.raises(xdcf.DataError, match="line 304"):
        read(("user,item,rating\n" + body + "y,1,?\n").replace("\n", "\r\n"))


def test_a_float_column_of_ids_was_written_as_text(read):
    assert rows(read("user,item,rating\n196.0,1.0,3\n7.0,1.10,4\n"))[0] == ("196", "1.0", 3)


@given(
    st.lists(st.text('ab ,;"\né', max_size=12), min_size=2, max_size=30),
    st.sampled_from(",;\t"),
    st.integers(0, 3),
)
def test_reviews_survive_any_block_boundary(reviews, separator, place):
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator)
    table = [["user", "item", "rating", "review"]]
    table += [[f"u{row}", "i", row % 5 + 1, review] for row, review in enumerate(reviews)]
    writer.writerows([*row[:place], row[3], *row[place:3]] for row in table)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "PIECE_CHARACTERS", 96)
        ratings = xdcf.read(io.BytesIO(buffer.getvalue().encode()))
    assert ratings.review.to_pylist() == [review or None for review in reviews]


@given(st.sampled_from(["clean", "json lines", "zip", "xlsx", "parquet", "gzip"]), st.data())
@pytest.mark.filterwarnings("ignore")
def test_damaged_files_raise_only_our_errors(form, data):
    content = bytearray(FORMS[form].encode() if isinstance(FORMS[form], str) else FORMS[form])
    for _ in range(3):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert len(xdcf.read(io.BytesIO(content))) <= len(ROWS) + 3
    except xdcf.XdcfError:
        return


@pytest.mark.parametrize("size", [64, 1 << 20])
def test_quotes_that_spark_escapes_with_backslashes(read, monkeypatch, size):
    monkeypatch.setattr(text, "PIECE_CHARACTERS", size)
    cells = ['"a \\"b\\", c"', '"12\\""', "C:\\dir", '"\\"x\\"\n\\\\"', '""']
    body = "".join(f"u{row},i,{row + 1},{cell}\n" for row, cell in enumerate(cells))
    expected = ['a "b", c', '12"', "C:\\dir", '"x"\n\\', None]
    assert read("user,item,rating,review\n" + body).review.to_pylist() == expected
    standard = 'user,item,review,rating\na,i,"C:\\",1\nb,i,"\\""x""",5\n'
    assert read(standard).review.to_pylist() == ["C:\\", '\\"x"']


def test_a_json_field_that_starts_late(read, monkeypatch):
    monkeypatch.setattr(text, "PIECE_CHARACTERS", 64)
    late = '{"user": "a", "item": "x", "rating": 2, "Review": "late"}\n'
    assert read(JSON_LINES + late).review.to_pylist() == [None] * 4 + ["late"]
    with pytest.raises(xdcf.DataError, match="both 'Review' and 'text'"):
        read(JSON_LINES.replace("timestamp", "text") + late)


@pytest.mark.parametrize("first", ["customer,book", "ann,intro"])
def test_a_first_row_of_words_is_no_header(read, first):
    assert len(read(f"{first},4\nu1,i1,5\nu2,i1,1\n")) == 3
    assert len(read(f"{first},x,y,4\nu1,i1,1,1,5\nu2,i1,1,1,1\n", user=0, item=1, rating=4)) == 3


@pytest.mark.parametrize(
    "times",
    [
        ("1711324800", "1712016000"),
        ("1711324800000", "1712016000000"),
        ("2024-03-25", "2024-04-02"),
        ("20240325", "20240402"),
        ("45376", "45384"),
        ("2024-03-25T01:00:00+01:00", "2024-04-02 00:00:00"),
        ("25/03/2024", "02/04/2024"),
        ("3/25/2024 00:00", "4/2/2024 00:00"),
        ("25 Mar 2024", "April 2 2024"),
    ],
)
def test_timestamps_become_seconds(read, times):
    ratings = read("user,item,rating,date\na,x,1,{}\nb,x,2,{}\nc,x,3,\n".format(*times))
    assert ratings.timestamp[:2].tolist() == [1711324800, 1712016000]
    assert pd.isna(ratings.timestamp[2])


def test_day_and_month_are_never_guessed(read):
    content = "user,item,rating,date\na,x,1,01/01/2024\nb,x,2,02/04/2024\n"
    with pytest.raises(xdcf.DataError, match=r"line 3.*date_format"):
        read(content)
    assert read(content, date_format="%d/%m/%Y").timestamp[1] == 1712016000
