"""The choice of a GPU, with torch's view of the GPUs mocked."""

import pytest
import torch
from torch import distributed

import xdcf
from tests.neural.corpus import TEST
from xdcf.models.neural import engine
from xdcf.models.neural.engine.layers import Processes, choose_device


@pytest.fixture
def two_gpus(monkeypatch):
    for name, answer in [("is_available", True), ("device_count", 2), ("current_device", 0)]:
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_ranks_take_the_gpus_in_turn(name, two_gpus, monkeypatch):
    for rank, gpu in enumerate([0, 1, 0, 1, 0]):
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        assert choose_device(name, required=True) == torch.device("cuda", gpu)
        assert choose_device("cuda:1", required=True) == torch.device("cuda", 1)


def test_text_is_written_on_the_ranks_gpu_and_on_the_cpu_after_a_fork(dhcd, request, monkeypatch):
    def forked():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")

    expected = dhcd.generate(TEST)
    request.getfixturevalue("two_gpus")
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(engine, "restore", lambda network, weights, device: device)
    assert dhcd.learned.writer.network("auto") == torch.device("cuda", 1)
    monkeypatch.setattr(torch.cuda, "current_device", forked)
    assert dhcd.generate(TEST).equals(expected)
    with pytest.raises(xdcf.SettingError, match="forked subprocess"):
        choose_device("cuda", required=True)


@pytest.mark.parametrize(
    ("gpus", "uses_nccl"),
    [
        ([("a", 0), ("a", 1), ("b", 0)], True),
        ([("a", 0), ("a", 1), ("a", 0)], False),
        ([("a", 0), ("a", 1), None], False),
    ],
)
def test_nccl_is_used_only_if_each_process_has_its_own_gpu(gpus, uses_nccl, monkeypatch):
    answers = {
        "is_initialized": True,
        "is_nccl_available": True,
        "get_rank": 0,
        "get_world_size": 3,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(distributed, name, lambda answer=answer: answer)
    monkeypatch.setattr(Processes, "gather", lambda *_: gpus)
    assert Processes.join(torch.device("cuda", 0)).uses_nccl == uses_nccl
