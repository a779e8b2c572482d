"""Runs every ``python`` and ``sh`` block of the README and the docs, each page in its own process.

Run as a script, this file is that process.
"""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
LANGUAGES = {"python", "sh", "text", "toml", "json", "cpp", "math"}
# Setting up is what runs these tests, so they cannot run it. Its make targets must exist.
SET_UP = re.compile(r"^(git clone|cd xdcf|make|(python3? -m )?pip install)\b.*$", re.MULTILINE)


def blocks(page):
    text = page.read_text("utf-8")
    for match in BLOCK.finditer(text):
        code = re.sub(f"(?m)^{match[1]}", "", match[3])
        yield match[2], text.count("\n", 0, match.start(3)), code


def write_files(folder):
    from tests.simulate import simulate

    ratings = simulate(domains=["books", "music"], reviews=True).replace({"user": {"u0": "ann"}})
    shuffled = ratings.sample(frac=1, random_state=0).index.argsort()
    ratings.insert(3, "timestamp", 1_600_000_000 + 3600 * shuffled)
    ratings.to_csv(folder / "ratings.csv", index=False)
    for name, part in ratings.groupby("domain"):
        part.drop(columns="domain").to_csv(folder / f"{name}.csv", index=False)
    simulate(seed=1).to_csv(folder / "movies.csv", index=False)
    ratings[["user", "item"]][::100].to_csv(folder / "pairs.csv", index=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_runs(page, tmp_path):
    found = list(blocks(page))
    assert {language for language, _, _ in found} <= LANGUAGES, "an unmarked block would not be run"
    targets = set(re.findall(r"(?m)^(\w+):", (ROOT / "Makefile").read_text()))
    for language, _, code in found:
        assert language != "sh" or set(re.findall(r"(?m)^make (\w+)", code)) <= targets
        if "pyspark" in code and not (find_spec("pyspark") and shutil.which("java")):
            pytest.skip("needs Spark and Java")
    write_files(tmp_path)
    path = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)][::-1])
    settings = {"PATH": path, "OMP_NUM_THREADS": "1", "SPARK_LOCAL_IP": "127.0.0.1"}
    done = subprocess.run(
        [sys.executable, "-P", __file__, page],
        cwd=tmp_path,
        env=os.environ | settings | {"PYSPARK_PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text("utf-8")))
    assert [link for link in links if not (page.parent / link).exists()] == []


if __name__ == "__main__":
    page, names = Path(sys.argv[1]), {"__name__": "__main__"}
    for language, line, code in blocks(page):
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), names)
        elif language == "sh":
            subprocess.run(["bash", "-ec", SET_UP.sub("", code)], check=True)
