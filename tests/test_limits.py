import resource
from types import SimpleNamespace

import psutil
import pytest

import xdcf
from xdcf import runtime

GB = 10**9
V1 = "4:memory:/unseen/box", "memory", "memory.limit_in_bytes"


@pytest.mark.parametrize(
    ("line", "folder", "limit_file", "counters"),
    [
        ("0::/pod/box", "pod", "memory.max", "anon {all} file 7"),
        ("0::/pod/box", "pod", "memory.max", "anon {half} file {all} shmem {half}"),
        ("0::/pod/box", "pod", "memory.max", "anon {half} active_anon {half} unevictable {half}"),
        (*V1, "cache 7 total_rss {all}"),
        (*V1, "shmem 7 total_cache {all} total_rss {half} total_shmem {half}"),
        (*V1, "total_rss 7 total_inactive_anon {half} total_active_anon {half}"),
    ],
)
def test_a_container_s_limit_counts(tmp_path, monkeypatch, line, folder, limit_file, counters):
    (tmp_path / "own").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    (tmp_path / folder / "box").mkdir(parents=True)
    (tmp_path / folder / "box" / limit_file).write_text("max\n")
    (tmp_path / folder / limit_file).write_text(f"{GB}\n")
    (tmp_path / folder / "memory.stat").write_text(
        counters.format(all=900_000_000, half=450_000_000)
    )
    monkeypatch.setattr(runtime, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(runtime, "CGROUP_ROOT", tmp_path)
    runtime.require_memory(GB // 10, "This fit")
    with pytest.raises(xdcf.MemoryLimitError, match=r"This fit needs about 0\.20 GB .* 0\.10 GB"):
        runtime.require_memory(GB // 5, "This fit")


def test_the_address_space_limit_counts():
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + GB // 5, before[1])
    )
    try:
        free = runtime.free_memory()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert free == pytest.approx(GB // 5, rel=0.2)


def test_threads_follow_the_quota_that_joblib_sees(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.setattr(runtime, "time", SimpleNamespace(monotonic=lambda: -1))  # another second
    assert runtime.thread_count() == 1
