"""What ``test_process`` runs in an interpreter of its own, where nothing is imported yet."""

import multiprocessing
import sys
import tempfile
from pathlib import Path

import pytest

import xdcf
from tests.simulate import simulate

RATINGS = simulate(400, 60)


def predictions(name="BayesCF"):
    settings = {"sweeps": 10} if name == "BayesCF" else {"epochs": 1, "batch_size": 4096}
    return getattr(xdcf, name)(threads=2, **settings).fit(RATINGS).predict(RATINGS).tolist()


def in_child(method, work, *arguments):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply_async(work, arguments).get(timeout=60)


def start_torchs_threads():
    import torch

    torch.set_num_threads(2)
    assert torch.ones(1 << 20).sum() == 1 << 20


def torch_first():
    start_torchs_threads()
    assert "xdcf._core" not in sys.modules
    assert in_child("fork", predictions) == predictions()


def torch_last():
    expected = predictions()
    assert in_child("fork", predictions) == expected
    start_torchs_threads()
    assert predictions() == expected
    neural = predictions("NCF")
    assert in_child("fork", predictions, "NCF") == pytest.approx(neural, abs=0.01)


def without_torch():
    class Absent:
        @staticmethod
        def find_spec(name, path=None, target=None):
            if name in ("torch", "gensim"):
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, Absent)
    from tests.contract.registry import MODELS
    from tests.safety.tiny import PAIRS, answers, fitted

    for name in MODELS:
        if ".neural." in getattr(xdcf, name).__module__:
            with pytest.raises(xdcf.MissingExtraError, match="neural"):
                xdcf.load(Path(__file__).parent / "kept" / f"{name}.xdcf")
            continue
        with tempfile.TemporaryDirectory() as folder:
            fitted(name).save(f"{folder}/model.xdcf")
            assert answers(xdcf.load(f"{folder}/model.xdcf")) == answers(fitted(name))
    assert in_child("spawn", answers, fitted("BayesCF"), PAIRS) == answers(fitted("BayesCF"))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
