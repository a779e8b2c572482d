"""Several writers of one model, and writers that are ended by a signal."""

import errno
import logging
import os
import shlex
import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import filelock
import pandas as pd
import pytest
import safetensors.numpy

import xdcf
from xdcf.cli import app
from xdcf.output_files import replacing

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and file modes"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]

RATINGS = pd.DataFrame(
    [(f"u{user}", f"i{item}", 1 + user * item % 5) for user in range(8) for item in range(6)],
    columns=["user", "item", "rating"],
)
WRITERS = [
    "update m.xdcf new.csv",
    "update other.xdcf new.csv -o m.xdcf",
    "forget m.xdcf u2",
    "forget other.xdcf u2 -o m.xdcf",
    "fit ratings.csv --model Biases -o m.xdcf",
    "tune ratings.csv --model Biases --trials 1 --jobs 1 --save m.xdcf",
]


@pytest.fixture(scope="module")
def model():
    return xdcf.Biases(threads=1).fit(RATINGS).fit_ranker()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    RATINGS.to_csv("ratings.csv", index=False)
    Path("new.csv").write_text("user,item,rating\nnew,i1,5\n")
    model.save("m.xdcf")
    model.save("other.xdcf")


@pytest.fixture
def waiting(monkeypatch):
    """Set once a writer says that it waits."""
    said, handler = threading.Event(), logging.Handler(logging.WARNING)
    handler.emit = lambda record: "Waiting" in record.getMessage() and said.set()
    monkeypatch.setattr(logging.getLogger("xdcf"), "handlers", [handler])
    return said


def run(command):
    app(shlex.split(command), standalone_mode=False)


def users(path="m.xdcf"):
    return set(xdcf.load(path).recommend(k=1, exclude_seen=False).user)


def hidden():
    return sorted(name for name in os.listdir() if name.startswith("."))


def status_of(work):
    """Runs it in a forked process."""
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@contextmanager
def beside_a_writer(work, waiting):
    with ThreadPoolExecutor(1) as pool:
        with xdcf.lock("m.xdcf"):
            second = pool.submit(work)
            assert waiting.wait(60)
            yield
        second.result()


@pytest.mark.parametrize("path", ["m.xdcf", "link", "sub/../m.xdcf"])
def test_an_update_waits_and_does_not_undo_a_deletion(path, waiting):
    os.mkdir("sub")
    os.symlink("m.xdcf", "link")
    with beside_a_writer(lambda: run(f"update {path} new.csv"), waiting):
        xdcf.load("m.xdcf").forget(["u1"]).save("m.xdcf")
    assert users() == set(RATINGS.user) - {"u1"} | {"new"}
    assert hidden() == []


@pytest.mark.parametrize("command", [*WRITERS, "fit ratings.csv --scheduler nowhere -o m.xdcf"])
def test_a_command_holds_one_lock_from_reading_to_saving(command, monkeypatch, model):
    held = []

    def noting(work):
        def noted(*arguments, **options):
            held.append({name: os.stat(name).st_ino for name in hidden()})
            if len(held) == 1:
                os.link(".m.xdcf.lock", "first")  # so that a second lock gets another number
            return work(*arguments, **options)

        return noted

    choice = xdcf.cli.fit.ModelOptions
    monkeypatch.setattr(xdcf, "load", noting(xdcf.load))
    monkeypatch.setattr(choice, "with_data", noting(choice.with_data))
    monkeypatch.setattr(xdcf.Model, "save", noting(xdcf.Model.save))
    monkeypatch.setattr(xdcf.cli.fit, "fit_on_cluster", noting(lambda _, x, *__: x.fit(RATINGS)))
    run(command)
    assert len(held) > 1
    assert held == [{".m.xdcf.lock": os.stat("first").st_ino}] * len(held)


def test_a_save_waits_but_readers_and_other_outputs_do_not(model, waiting):
    saving = beside_a_writer(lambda: model.forget(["u1"]).save("m.xdcf"), waiting)
    with ThreadPoolExecutor(1) as pool, saving:
        pool.submit(run, "update m.xdcf new.csv -o other.xdcf").result(60)
        assert pool.submit(users).result(60) == set(RATINGS.user)
    assert users() == set(RATINGS.user) - {"u1"}


def test_no_change_is_lost_among_many_writers():
    def count(_):
        with xdcf.lock("count"):
            Path("count").write_text(Path("count").read_text() + ".")

    Path("count").touch()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(200)))
    assert len(Path("count").read_text()) == 200


@pytest.mark.parametrize("command", ["m.xdcf u1", "m.xdcf nobody", "m.xdcf u1 -o other.xdcf"])
@pytest.mark.filterwarnings("ignore::xdcf.XdcfWarning")
def test_forget_clears_up_after_a_killed_writer_of_that_model(command, model, monkeypatch, capsys):
    def killed(arrays, path, metadata):
        path.with_name(".tmpAb12Cd").write_text("u1")  # as safetensors does
        signal.raise_signal(signal.SIGKILL)

    with monkeypatch.context() as patch:
        patch.setattr(safetensors.numpy, "save_file", killed)
        assert status_of(lambda: [os.umask(0o077), model.save("m.xdcf")]) == -signal.SIGKILL
    assert stat.S_IMODE(os.stat(".m.xdcf.lock").st_mode) == 0o666  # for any other user
    others = [".m.xdcf.bak.0123abcd.tmp", ".n.xdcf.0123abcd.tmp", ".tmpOthers"]
    for name in [*others, ".m.xdcf.0123abcd.tmp"]:
        Path(name).write_bytes(Path("m.xdcf").read_bytes())
    run(f"forget {command}")
    assert hidden() == others
    assert ".tmpOthers" in capsys.readouterr().err


def test_long_names_that_begin_alike_have_their_own_locks():
    with xdcf.lock("本" * 82 + "1"), xdcf.lock("本" * 82 + "2"):
        assert len(hidden()) == 2


def test_a_file_system_without_locks_is_written_with_a_warning(model, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock, "lock_descriptor", unsupported)
    with pytest.warns(xdcf.XdcfWarning, match="no locks"):
        model.save("new.xdcf")
    assert users("new.xdcf") == set(RATINGS.user)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("is_ignored", [False, True])
def test_a_signal_leaves_no_draft_and_acts_as_it_would_have(name, is_ignored):
    number = getattr(signal, name)

    def write():
        signal.signal(number, signal.SIG_IGN if is_ignored else signal.SIG_DFL)
        with xdcf.lock("m.xdcf"), replacing(Path("lists.csv")):
            signal.raise_signal(number)

    assert status_of(write) == (0 if is_ignored else -number)
    assert (hidden(), os.path.exists("lists.csv")) == ([], is_ignored)


def test_a_terminated_child_leaves_its_parent_s_files_and_handlers_are_put_back():
    before = signal.getsignal(signal.SIGTERM)
    with xdcf.lock("m.xdcf"), replacing(Path("lists.csv")):
        assert status_of(lambda: signal.raise_signal(signal.SIGTERM)) == -signal.SIGTERM
        assert len(hidden()) == 2
    assert signal.getsignal(signal.SIGTERM) == before
