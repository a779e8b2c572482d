"""An error's advice, typed as it is printed, must mend the command."""

import re
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.shop import FRAME, table

BOOKS = FRAME[FRAME.domain == "books"].drop(columns="domain").astype({"rating": int})
TEXT = BOOKS.to_csv(index=False)
# A flag with its value, which ends where the sentence goes on.
FLAG = r"(--{} (?:'[^']*'|\S*[^\s.,]))"


def advised(message, *flags):
    return " ".join(re.search(FLAG.format(flag), message)[1] for flag in flags)


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (TEXT + "u1,b99,four\n", ["invalid"]),
        (TEXT + "u1,b99,-1\n", ["missing"]),
        (TEXT.replace("u1,", "é,").encode("latin-1"), ["encoding"]),
        (TEXT.encode("utf-16"), ["encoding"]),
        (TEXT.replace("rating", "verdict"), ["rating-column"]),
        (BOOKS.assign(date="01/02/2020").to_csv(index=False), ["date-format"]),
        (BOOKS.assign(date="soon").to_csv(index=False), ["timestamp-column"]),
        (
            BOOKS.assign(a="x", b="y")[["user", "item", "a", "b", "rating"]].to_csv(
                index=False, header=False
            ),
            ["user-column item-column", "rating-column"],
        ),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_following_the_advice_reads_the_file(run, content, flags):
    Path("r.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    options = ""
    for flag in flags:
        options += " " + advised(run(f"describe r.csv {options}", 1).err, *flag.split())
    assert table(run(f"describe r.csv {options}")).iloc[0, 1] == len(BOOKS)


@pytest.mark.parametrize("command", ["describe", "fit", "compare --jobs 1 --folds 2"])
def test_stars_never_pass_for_purchases_unless_one_says_so(run, command):
    Path("r.csv").write_text(TEXT.replace("rating", "verdict"))
    message = run(f"{command} r.csv", 1).err
    assert advised(message, "rating-column", "model") == "--rating-column verdict --model Ranker"
    run(f"{command} r.csv --model Ranker")


@pytest.mark.parametrize(
    "command",
    [
        "fit ratings.csv -m Popular --item-features side.csv",
        "fit ratings.csv -m Popular --interactions side.csv",
        "recommend shop.xdcf -u u1 --deny side.csv",
        "recommend shop.xdcf --history side.csv",
        "similar shop.xdcf -i b1 --allow side.csv",
        "predict shop.xdcf side.csv",
        "evaluate shop.xdcf side.csv",
        "update shop.xdcf side.csv",
    ],
)
def test_advice_reaches_every_kind_of_file(run, command):
    rows = pd.DataFrame({"user": "é", "thing": ["b1", "b2"], "note": "x"})
    rows = rows.rename(columns={"user": "who"}) if "similar" in command else rows
    rows.to_csv("side.csv", index=False, encoding="latin-1")
    command += " " + advised(run(command, 1).err, "encoding")
    if not command.startswith("fit"):  # which finds the column that matches the events
        assert "--item-column" in run(command, 1).err
    run(f"{command} --item-column thing")


def test_advice_on_sheets_domains_and_outputs(run):
    with pd.ExcelWriter("book.xlsx") as workbook:
        for name in ("Old", "New"):
            BOOKS[:50].to_excel(workbook, sheet_name=name, index=False)
    assert "--sheet" in run("describe book.xlsx", 1).err
    run("describe book.xlsx --sheet book.xlsx=New")

    Path("r.csv").write_text(TEXT)
    command = "fit a=r.csv b=r.csv -m Popular -o ratings.csv"
    assert "--force" in run(command, 1).err
    run(f"{command} --force " + advised(run(f"{command} --force", 1).err, "shared"))


def test_advice_on_a_file_in_an_archive(run):
    with zipfile.ZipFile("r.zip", "w") as archive:
        archive.writestr("in/r.csv", TEXT.replace("u1,", "é,").encode("latin-1"))
    run("describe r.zip " + advised(run("describe r.zip", 1).err, "encoding"))
