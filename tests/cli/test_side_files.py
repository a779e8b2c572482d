"""Every file of a command is read, by one reader and under the options that fit it."""

from pathlib import Path

import pandas as pd
import pytest

import xdcf
from tests.cli.shop import FRAME, products, table

BOOKS = FRAME[FRAME.domain == "books"].drop(columns="domain")
UNRATED = sorted(set(BOOKS["item"]) - set(BOOKS[BOOKS.user == "u0"]["item"]))


def test_every_file_of_interactions_counts(run):
    BOOKS.to_csv("books.csv", index=False)
    pd.DataFrame({"user": "u0", "item": UNRATED[:9]}).to_csv("orders.csv", index=False)
    Path("views.csv").write_text(f"x,y,{UNRATED[9]},u0,z\nx,y,b1,zoe,z\n")
    places = "--user-column views.csv=3 --item-column views.csv=2"
    said = run(
        f"fit books.csv -m Popular --interactions orders.csv --interactions views.csv {places}"
    )
    assert f"{len(BOOKS):,} ratings: 61 users" in said.err
    assert "11 interactions" in said.err
    assert set(table(run("recommend books.xdcf -u u0 -k 99"))["item"]) == set(UNRATED[10:])


@pytest.mark.parametrize("form", ["{}\n", '"{}"\n', "why;item\nrecalled;{}\n", "\ufeff{}\r\n\r\n"])
def test_every_denied_item_stays_out(run, form):
    first, second, *rest = table(run("recommend shop.xdcf -u u1 -k 5"))["item"]
    Path("a.csv").write_text(form.format(first), "utf-8")
    Path("b.csv").write_text(form.format(second), "utf-8")
    found = table(run("recommend shop.xdcf -u u1 -k 3 --deny a.csv --deny b.csv"))
    assert found["item"].tolist() == rest


def test_a_name_applies_where_its_column_is_and_a_scale_only_to_ratings(run):
    FRAME.rename(columns={"item": "code"}).to_csv("r.csv", index=False)
    products().rename(columns={"item": "code"}).to_csv("products.csv", index=False)
    Path("views.csv").write_text("user,item,aisle,rating\nu1,m99,music,0\n")
    files = "r.csv --item-features products.csv --interactions views.csv -m Popular"
    run(f"fit {files} --item-column code --domain-column aisle --scale 1,5 --missing 0")
    found = table(run("recommend r.xdcf -u u2 -k 99 --columns title")).set_index("item")
    assert found.domain["m99"] == "music"
    assert found.title.dropna().tolist() == [f"Café {item}" for item in found.index.drop("m99")]
    misspelt = f"fit {files} --item-column code --domain-column aisle --timestamp-column wen"
    assert "no column 'wen'" in run(misspelt, 1).err


@pytest.mark.parametrize(
    ("ratings", "catalogue", "options"),
    [
        ("latin-1", "utf-8", "--encoding latin-1"),
        ("utf-8", "latin-1", "--encoding latin-1"),
        ("utf-16-le", "utf-8", "--encoding utf-16-le"),
        ("utf-16", "cp850", "--encoding utf-16 --encoding products.csv=cp850"),
    ],
)
def test_each_file_has_its_own_encoding(run, ratings, catalogue, options):
    FRAME.replace({"u1": "Zoé"}).to_csv("r.csv", index=False, encoding=ratings)
    products().to_csv("products.csv", index=False, encoding=catalogue)
    run(f"fit r.csv -m Popular --item-features products.csv {options}")
    found = table(run("recommend r.xdcf -u Zoé --unknown raise --columns title"))
    assert found.title.tolist() == [f"Café {item}" for item in found["item"]]


def test_a_history_lists_its_own_users_from_all_its_files(run):
    Path("a.csv").write_text("user,item,rating\nzoe,b1,5\n")
    Path("b.csv").write_text("who,item\nu1,b2\n")
    command = "recommend shop.xdcf -k 1 --history a.csv --history b.csv --user-column who"
    assert sorted(table(run(command)).user) == ["u1", "zoe"]


def test_our_csv_reads_back_while_formulas_stay_text(run):
    odd = {"u1": "@ann", "u2": "-mXb3", "u3": "'=kept", "u4": "'tis", "b1": "=1+1"}
    xdcf.Popular().fit(FRAME.replace(odd)).save("m.xdcf")
    run("recommend m.xdcf -k 99 -o lists.csv")
    written = pd.read_csv("lists.csv")
    assert not any(written[name].str.match("[=@-]").any() for name in ("user", "item"))
    again = run("predict m.xdcf lists.csv --unknown raise --raw")
    assert set(odd.values()) <= {*table(again).user, *table(again)["item"]}


def test_a_catalogue_s_names_and_lists_are_written_as_text(run):
    catalogue = products().assign(**{"=cmd": "x", "tags": [["a", "b"], ["c"]] * 40})
    xdcf.Popular().fit(FRAME, item_features=catalogue).save("m.xdcf")
    found = table(run("recommend m.xdcf -u u1 --columns =cmd,tags"))
    assert list(found)[-2:] == ["'=cmd", "tags"]
    assert set(found.tags) == {'["a", "b"]', '["c"]'}


def test_one_file_of_a_folder_has_its_own_encoding(run):
    Path("data").mkdir()
    for name, encoding in (("Zoé", "utf-8"), ("Åsa", "cp850")):
        BOOKS[:9].assign(user=name).to_csv(f"data/{encoding}.csv", index=False, encoding=encoding)
    run("fit data -m Popular --encoding data/cp850.csv=cp850")
    assert set(table(run("recommend data.xdcf --include-seen")).user) == {"Zoé", "Åsa"}
