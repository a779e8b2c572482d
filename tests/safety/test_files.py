"""Files that are damaged by accident, and saves that are cut off."""

import errno
import io
import os
import signal
import stat
import time
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import safetensors
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

import xdcf
from tests.safety.tiny import RATINGS, answers, fitted
from xdcf.cli.output import check_outputs
from xdcf.storage import model_file

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and file modes")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "model.xdcf"
    fitted("BayesCF").save(path)
    return path, path.read_bytes()


@given(share=st.floats(0, 1, exclude_max=True))
def test_a_truncated_file_is_refused(saved, share):
    path, whole = saved
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(xdcf.ModelFileError, match="cut short"):
        xdcf.load(path)


@settings(max_examples=300)
@given(data=st.data(), flip=st.integers(1, 255))
def test_an_altered_byte_is_refused_unless_it_means_the_same(saved, data, flip):
    path, whole = saved
    altered = bytearray(whole)
    place = data.draw(st.integers(0, len(whole) - 1))
    altered[place] ^= flip
    path.write_bytes(altered)
    if bytes([whole[place], altered[place]]).isspace() and place < int.from_bytes(
        whole[:8], "little"
    ):
        return  # the header's padding
    with pytest.raises(xdcf.ModelFileError):
        xdcf.load(path)


@pytest.mark.parametrize(
    "content",
    [b"", b"user,item,rating\n1,2,3\n", b"\x80\x04N.", (2**62).to_bytes(8, "little") + b"{}"],
)
def test_a_foreign_file_is_refused(content, tmp_path):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(xdcf.ModelFileError, match="not an xdcf model"):
        xdcf.load(tmp_path / "other")


def test_another_librarys_safetensors_file_is_refused(tmp_path):
    save_file({"weight": np.ones(3)}, tmp_path / "other")
    with pytest.raises(xdcf.ModelFileError, match="safetensors file, but not an xdcf model"):
        xdcf.load(tmp_path / "other")


def test_a_newer_file_asks_for_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(model_file, "FORMAT_VERSION", model_file.FORMAT_VERSION + 1)
        fitted("Biases").save(tmp_path / "model.xdcf")
    with pytest.raises(xdcf.ModelFileError, match="Upgrade xdcf"):
        xdcf.load(tmp_path / "model.xdcf")


@pytest.mark.parametrize("place", ["", "absent/model.xdcf"])
def test_a_path_that_can_be_no_file_is_refused(place, tmp_path):
    with pytest.raises(xdcf.ModelFileError, match="Cannot write"):
        fitted("Biases").save(tmp_path / place)
    with pytest.raises(xdcf.ModelFileError, match=r"no such file|it is a folder"):
        xdcf.load(tmp_path / place)


def test_a_save_replaces_only_a_model_unless_forced(tmp_path):
    path, model = tmp_path / "ratings.csv", fitted("Biases")
    RATINGS.to_csv(path)
    before = path.read_bytes()
    with pytest.raises(xdcf.ModelFileError, match="force=True"):
        model.save(path)
    assert path.read_bytes() == before
    model.save(path, force=True)
    fitted("MF").save(path)
    assert type(xdcf.load(path)) is xdcf.MF


def test_a_file_that_may_not_be_read_is_not_called_missing(saved, monkeypatch):
    def refuse(*_):  # as the system does to anyone but root
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(xdcf.ModelFileError, match="Permission denied"):
        xdcf.load(saved[0])


@pytest.mark.parametrize("step", ["read", "readinto", "preadv"])
def test_a_read_error_is_the_cause_and_is_not_called_damage(step, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "preadv", fail, raising=False)
    if step == "readinto":
        monkeypatch.delattr(os, "preadv")
    fitted("Biases").save(tmp_path / "model.xdcf")
    failing = type("Failing", (io.BufferedReader,), {step: fail})
    monkeypatch.setattr(Path, "open", lambda path, _: failing(io.FileIO(path)))
    with pytest.raises(xdcf.ModelFileError, match="Cannot open") as caught:
        xdcf.load(tmp_path / "model.xdcf")
    assert caught.value.__cause__.errno == errno.EIO


@pytest.mark.parametrize("has_preadv", [True, False])
def test_arrays_in_many_pieces_are_read_and_summed_as_a_whole(has_preadv, tmp_path, monkeypatch):
    if not has_preadv:
        monkeypatch.delattr(os, "preadv", raising=False)
    monkeypatch.setattr(safetensors, "safe_open", None)  # it maps a file that others may overwrite
    values = np.random.default_rng(0).random((400_001, 3))
    model_file.write_model_file(path := tmp_path / "file", {}, {"x": values}, "model")
    np.testing.assert_array_equal(model_file.read_model_file(path)[1]["x"], values)
    whole = zlib.crc32(b"{}xfloat64(400001, 3)" + values.tobytes())
    assert model_file.version_of(path)[0] == f"{whole:08x}"


@posix
@pytest.mark.parametrize("cause", ["mounted alone", "read-only", "only its owner"])
def test_a_file_that_cannot_be_replaced_is_refused_before_the_work(cause, tmp_path, monkeypatch):
    (path := tmp_path.resolve() / "output").touch()
    if cause == "mounted alone":
        mounts = [SimpleNamespace(mountpoint=str(path))]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    elif cause == "read-only":
        monkeypatch.setattr(os, "access", lambda *_: False)
    else:
        tmp_path.chmod(0o1777)
        monkeypatch.setattr(os, "geteuid", lambda: 4321)
    for kind in ("model", "results", "page"):
        with pytest.raises(xdcf.XdcfError, match=cause):
            check_outputs({kind: path}, [], force=True)


def test_finished_work_is_kept_if_it_cannot_take_its_place(tmp_path, monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(Path, "replace", busy)
    with pytest.raises(xdcf.ModelFileError, match="busy") as caught:
        fitted("Biases").save(tmp_path / "model.xdcf")
    (folder,) = tmp_path.iterdir()
    assert folder.name in str(caught.value)
    assert answers(xdcf.load(folder / "model.xdcf")) == answers(fitted("Biases"))


@posix
def test_a_save_keeps_links_permissions_and_pipes(tmp_path):
    real, link, pipe = tmp_path / "real", tmp_path / "link", tmp_path / "pipe"
    real.touch(0o640)
    link.symlink_to(real)
    fitted("Biases").save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert type(xdcf.load(real)) is xdcf.Biases
    os.mkfifo(pipe)
    with pytest.raises(xdcf.ModelFileError, match="device"):
        fitted("Biases").save(pipe)


def test_an_opened_model_outlives_its_file(tmp_path):
    fitted("BayesCF").save(tmp_path / "model.xdcf")
    opened = xdcf.load(tmp_path / "model.xdcf")
    (tmp_path / "model.xdcf").write_bytes(b"")
    assert answers(opened) == answers(fitted("BayesCF"))


@posix
@pytest.mark.parametrize("room", [0, 100, 20_000])
def test_a_full_disk_leaves_the_earlier_file_whole(room, tmp_path):
    import resource

    path, large = tmp_path / "model.xdcf", xdcf.MF(factors=1024, threads=1).fit(RATINGS)
    fitted("Biases").save(path)
    large.recommend()
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(xdcf.ModelFileError, match="Nothing was replaced"):
            large.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@posix
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_kill_at_any_moment_of_a_save_loses_nothing(tmp_path):
    path = tmp_path / "model.xdcf"
    models = [xdcf.MF(factors=1024, seed=seed, threads=1).fit(RATINGS) for seed in (0, 1)]
    expected = [model.predict(RATINGS).tolist() for model in models]
    for model in models:
        model.save(path)
    drafts = []
    for delay in np.random.default_rng(0).uniform(0, 0.01, 50):
        ready, tell = os.pipe()
        if (child := os.fork()) == 0:
            try:
                models[0].save(path)
                os.write(tell, b".")
                for model in models[::-1] * 1000:
                    model.save(path)
            finally:
                os._exit(1)
        os.close(tell)
        os.read(ready, 1)
        os.close(ready)
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        assert xdcf.load(path).predict(RATINGS).tolist() in expected
        drafts += tmp_path.glob(".model.xdcf.*.tmp")
    assert drafts, "no kill fell inside a write"
    models[0].save(path)
    assert list(tmp_path.iterdir()) == [path]
