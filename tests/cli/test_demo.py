import re
from pathlib import Path


def test_the_demo_shows_gains_on_real_ratings(run):
    printed = run("demo").out
    words = " ".join(printed.split())
    assert "Verdict: helps." in words
    assert int(re.search(r"(\d+)% better for users with no family", words)[1]) > 20
    assert float(re.search(r"([\d.]+)% more accurate", words)[1]) > 3
    assert len(re.findall(r"(?m)^   \S.* [1-5]\.\d  +\S", printed)) == 5

    alone, shuffled, together = map(float, re.findall(r"(?m)(0\.\d{3}) +0\.\d{3}$", printed))
    assert together > 1.2 * alone
    assert abs(shuffled / alone - 1) < 0.1


def test_the_export_replaces_nothing_else(run):
    Path("films").mkdir()
    Path("films/others.csv").write_text("mine")
    assert "already holds" in run("demo --export films", 1).err
    assert [path.read_text() for path in Path("films").iterdir()] == ["mine"]
