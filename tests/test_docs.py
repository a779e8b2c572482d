"""Runs every ``python`` and ``sh`` block of the README and the docs, and checks their links.

On the first pages that a user reads, a ``text`` block after such a block must be what it prints.
Each group of pages runs in one process. Run as a script, this file is that process.
"""

import io
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.request import urlopen

import pytest

ROOT = Path(__file__).parents[1]
FIRST_PAGES = [ROOT / "README.md", ROOT / "docs/tutorial.md"]
CLUSTER_PAGES = [ROOT / "docs/scaling.md"]
# architecture.md comes last, since the classes that it defines stay registered.
OTHER_PAGES = sorted(
    set(ROOT.glob("docs/*.md")) - {*FIRST_PAGES, *CLUSTER_PAGES},
    key=lambda page: (page.name == "architecture.md", page.name),
)
GROUPS = {"first": FIRST_PAGES, "cluster": CLUSTER_PAGES, "other": OTHER_PAGES}
PAGES = [*FIRST_PAGES, *CLUSTER_PAGES, *OTHER_PAGES]
LINKED_PAGES = [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("bench/*.md"))]
HAS_SPARK = bool(find_spec("pyspark") and shutil.which("java"))
NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?%?")
# A line that only calls xdcf, with no pipe, redirection, variable or glob.
COMMAND = re.compile(r"^(xdcf [^|&;<>$*\n]*)$", re.MULTILINE)
ADDRESS = "127.0.0.1:8000"
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
LANGUAGES = {"python", "sh", "text", "toml", "json", "cpp", "math", "ini", "nginx", "crontab"}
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

    kinds = ratings.rating.gt(2).map({True: "buy", False: "view"})
    orders = ratings.drop(columns=["rating", "review"]).assign(event=kinds).sort_values("timestamp")
    orders[:-100].to_csv(folder / "orders.csv", index=False)
    orders[-100:].to_csv(folder / "today.csv", index=False)
    products = ratings[["item"]].drop_duplicates(ignore_index=True)
    products["title"] = "Number " + products["item"]
    products["brand"] = [f"brand {row % 7}" for row in products.index]
    products.to_csv(folder / "products.csv", index=False)
    stock = {"price": products.index % 40, "margin": 1 + products.index % 3}
    stock = products[["item"]].assign(**stock, in_stock=products.index % 10 > 0)
    stock.to_csv(folder / "stock.csv", index=False)


def page_id(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("group", GROUPS)
def test_every_block_runs(group, tmp_path):
    (tmp_path / "files").mkdir()
    write_files(tmp_path / "files")
    settings = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "OMP_NUM_THREADS": "1",
        "LOKY_MAX_CPU_COUNT": "1",  # no worker processes for compare, and one for the service
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
    }
    done = subprocess.run(
        [sys.executable, "-P", __file__, group],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    if group == "cluster" and not HAS_SPARK:
        pytest.skip("the block of Spark needs Spark and Java")


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_blocks_name_their_language_and_real_make_targets(page):
    targets = set(re.findall(r"(?m)^(\w+):", (ROOT / "Makefile").read_text()))
    for language, _, code in blocks(page):
        assert language in LANGUAGES, "an unmarked block would not be run"
        assert language != "sh" or set(re.findall(r"(?m)^make (\w+)", code)) <= targets


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """Those that GitHub makes of the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", LINKED_PAGES, ids=page_id)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def missing_lines(shown, printed):
    """The lines shown that were not printed. A line may wrap, and ``...`` stands for any lines."""
    text, missing = " ".join(printed.split()), []
    for line in filter(None, (" ".join(line.split()) for line in shown.splitlines())):
        pattern = f"({NUMBER.pattern})".join(map(re.escape, NUMBER.split(line)))
        expected = [allowing_for_rounding(number) for number in NUMBER.findall(line)]
        found = ([value_of(x) for x in each.groups()] for each in re.finditer(pattern, text))
        if line != "..." and expected not in found:
            missing.append(line)
    return missing


def allowing_for_rounding(number):
    """Counts are exact. A fit differs a little from one instruction set to the next."""
    if number.endswith("%"):
        return pytest.approx(value_of(number), rel=0.2)
    return (
        pytest.approx(value_of(number), rel=0.08, abs=0.005) if "." in number else value_of(number)
    )


def value_of(number):
    return float(number.replace(",", "").removesuffix("%"))


def test_shown_output_is_compared_by_its_words_and_numbers():
    printed = "1 Alien  0.220\n2 Heat 0.170 of 1,000"
    assert missing_lines("1  Alien 0.22\n...\n2 Heat 0.171\nof 1,000", printed) == []
    wrong = ["1 Aliens 0.22", "2 Heat 0.27", "of 1,001"]
    assert missing_lines("\n".join(wrong), printed) == wrong


def run_python(code, names):
    with redirect_stdout(io.StringIO()) as printed:
        exec(code, names)
    return printed.getvalue()


@contextmanager
def serving(words, port):
    """``xdcf serve`` runs until it is stopped, so it runs beside the rest of the page."""
    server = subprocess.Popen([*words, "--port", str(port), "--shutdown-delay=0"])
    try:
        for _ in range(1200):
            assert server.poll() is None, f"{words} ended"
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health", timeout=30):
                break
            time.sleep(0.1)
        yield
    finally:
        server.terminate()
        server.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Terminal(io.TextIOWrapper):
    """The command prints tables only to a terminal."""

    def isatty(self):
        return True


def run_command(words):
    """What a person would see. It runs in this process, which spares importing pandas again."""
    from xdcf.cli import main

    messages, screen = io.StringIO(), Terminal(io.BytesIO(), "utf-8", write_through=True)
    with redirect_stderr(messages), redirect_stdout(screen), pytest.raises(SystemExit) as ended:
        main(words[1:])
    printed = messages.getvalue() + screen.buffer.getvalue().decode()
    assert not ended.value.code, f"{shlex.join(words)} failed:\n{printed}"
    return printed


def run_shell(code):
    done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
    assert done.returncode == 0, f"{code} failed:\n{done.stderr}"
    return done.stderr + done.stdout


class Reader:
    """Follows pages in the current folder, with at most one service running."""

    def __init__(self, server):
        self.server, self.port = server, free_port()
        self.done = {}  # what each command of the earlier pages printed

    def follow(self, page):
        names, printed, ran = {"__name__": "__main__"}, "", {}
        for language, line, shown in blocks(page):
            code = shown.replace(ADDRESS, f"127.0.0.1:{self.port}")
            if language == "python" and (HAS_SPARK or "pyspark" not in code):
                printed = run_python(compile("\n" * line + code, page, "exec"), names)
            elif language == "sh":
                parts = COMMAND.split(SET_UP.sub("", code).replace("\\\n", ""))
                printed = "".join(self.run(part, ran) for part in parts if part.strip())
            elif language == "text" and page in FIRST_PAGES:
                missing = missing_lines(code, printed)
                assert not missing, f"{page}:{line} shows {missing}, but it printed:\n{printed}"
        self.done |= ran

    def run(self, part, ran):
        if not COMMAND.fullmatch(part):
            return run_shell(part)
        words = tuple(shlex.split(part, comments=True))
        if words in self.done:
            return self.done[words]
        if words[1] == "serve":
            self.server.close()
            self.server.enter_context(serving(words, self.port))
            ran[words] = ""
        else:
            ran[words] = run_command(list(words))
        return ran[words]


def run_together(pages, folder):
    with chdir(shutil.copytree("files", folder)), ExitStack() as server:
        reader = Reader(server)
        for page in pages:
            reader.follow(page)


if __name__ == "__main__":
    if sys.argv[1] == "first":  # the tutorial repeats the README's commands, which run once
        run_together(FIRST_PAGES, "first")
    else:
        for page in GROUPS[sys.argv[1]]:
            run_together([page], page.stem)
