"""A model in memory that the parent and its workers all map."""

import gc
import io
import os
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest

from tests.contract.registry import LIST_MAKERS
from tests.safety.tiny import LINKED, answers, ask_everything, fitted
from xdcf.serving.sharing import receive, send, shared
from xdcf.serving.snapshots import Watcher

linux = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="only Linux shares")


def passed(value):
    """What a worker gets, and how many bytes were copied for that."""
    near, far = socket.socketpair()
    with near, far:
        send(value, stream := io.BytesIO(), near)
        return receive(io.BytesIO(stream.getvalue()), far), stream.tell()


def mapped_files():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if "memfd:xdcf" in line}


@linux
def test_only_arrays_that_are_not_shared_are_copied():
    first = shared(np.arange(10_000))
    second = shared([first[5:], np.ones((100, 100)).T, np.zeros(0)])
    assert np.shares_memory(first, second[0])
    (tail, ones, empty, own), size = passed([*second, np.arange(100)])
    assert (tail.tolist(), ones.sum(), len(empty), own.sum()) == ([*range(5, 10**4)], 1e4, 0, 4950)
    assert size < 2000
    assert not tail.flags.writeable
    assert ones.ctypes.data % 64 == 0


def test_without_memory_files_each_worker_gets_a_copy(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.delattr(socket, "send_fds", raising=False)
    assert answers(passed(shared(fitted("Ranker")))[0]) == answers(fitted("Ranker"))


@pytest.mark.filterwarnings("error:The given NumPy array is not writable")
@pytest.mark.parametrize("name", [*LIST_MAKERS, *LINKED])
def test_every_model_answers_from_read_only_arrays(name):
    model = passed(shared(fitted(name).fit_ranker()))[0]
    assert answers(model) == answers(fitted(name))
    ask_everything(model, refit=False)


@linux
def test_derived_tables_are_shared_and_an_old_model_is_freed_at_once(tmp_path):
    fitted("Ranker").save(path := tmp_path / "model.xdcf")
    shutil.copy(path, tmp_path / "copy")
    gc.collect()
    before, watcher = mapped_files(), Watcher(path, None, (), shares=True)
    model, old = passed(watcher.snapshot.model)[0], mapped_files() - before
    path.write_bytes(b"")
    assert answers(model) == answers(fitted("Ranker"))
    ranking = model.ranking
    tables = [ranking.vectors(), ranking.scorers[0].signals.column_matrix]
    assert not any(x.flags.writeable for x in [*tables, model.event_log.prepared.flags])
    del model, ranking, tables
    shutil.copy(tmp_path / "copy", path)
    watcher.refresh(), watcher.refresh()
    assert (bool(old), old & mapped_files()) == (True, set())
