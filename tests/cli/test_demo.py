import re
from pathlib import Path


def test_the_demo_shows_a_gain_and_no_harm_on_real_ratings(run):
    printed = run("demo").out
    words = " ".join(printed.split())
    assert "Verdict: helps." in words
    assert int(re.search(r"(\d+)% better for users with no family", words)[1]) > 20
    assert float(re.search(r"([\d.]+)% more accurate", words)[1]) > 3
    assert len(re.findall(r"(?m)^   \S.* [1-5]\.\d  +\S", printed)) == 5

    found = re.findall(r"(\w+, [a-z ]+?) +(\d\.\d{3})", printed)
    errors = {name: float(error) for name, error in found}
    alone = min(errors["Biases, films alone"], errors["CFMPM, films alone"])
    assert errors["TLMPM, with lectures"] <= alone
    # The sampler's own noise is about 0.002.
    assert errors["BayesCF, with lectures"] < errors["BayesCF, films alone"] + 0.004


def test_the_export_replaces_nothing_else(run):
    Path("films").mkdir()
    Path("films/others.csv").write_text("mine")
    assert "already holds" in run("demo --export films", 1).err
    assert [path.read_text() for path in Path("films").iterdir()] == ["mine"]
