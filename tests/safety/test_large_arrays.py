"""Arrays that are long enough to be narrowed, compressed and checked in pieces."""

import numpy as np
import pyarrow as pa
import pytest

import xdcf
from xdcf.arrays import Array, Floats
from xdcf.storage.packing import pack, rounded, unpack
from xdcf.storage.shapes import MisfitError, compressed

COUNT = 300_001
RANDOM = np.random.default_rng(0).random(COUNT)
WEIGHTS = rounded(RANDOM.astype(np.float32))


@pytest.mark.parametrize(
    ("path", "values", "most_bytes"),
    [
        ("ranking.x", WEIGHTS, 1.5),
        ("ranking.x", WEIGHTS[1:].reshape(-1, 8).T, 1.5),
        ("ranking.x", (RANDOM * 70_000).astype(np.int32), 2.2),
        ("ranking.x", RANDOM < 0.5, 0.3),
        ("ranking.x", np.zeros(COUNT, np.float32), 1),
        ("evidence.x", 1.7e9 + RANDOM, 8),
        ("evidence.x", (np.arange(COUNT) == COUNT - 2).astype(np.int16), 1),
    ],
)
def test_an_array_comes_back_exactly_from_less_room(path, values, most_bytes):
    arrays = {}
    found = unpack(Array, pack(values, path, arrays), path, arrays)
    np.testing.assert_array_equal(found, values, strict=True)
    assert sum(x.nbytes for x in arrays.values()) <= most_bytes * values.size


def test_rounding_keeps_eight_bits_and_spares_small_arrays():
    np.testing.assert_allclose(WEIGHTS, RANDOM, rtol=2**-7)
    assert rounded(np.float32([1 / 3]))[0] == np.float32(1 / 3)


@pytest.mark.parametrize("path", ["ranking.x", "learned.x"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_the_last_piece_must_be_finite_too(path, value):
    arrays = {}
    node = pack(np.append(WEIGHTS, np.float32(value)), path, arrays)
    with pytest.raises(MisfitError, match="not finite"):
        unpack(Floats, node, path, arrays)


@pytest.mark.parametrize("code", [-1, 5])
def test_the_last_piece_must_hold_known_codes_too(code):
    with pytest.raises(MisfitError, match="stands for nothing"):
        compressed(np.array([0, COUNT + 1]), 1, np.append(np.zeros(COUNT, int), code), 5)


def test_forged_frames_are_refused():
    arrays = {}
    node = pack(WEIGHTS, "ranking.x", arrays)
    frames, starts = arrays.values()
    nodes = [node | {"shape": [x]} for x in (COUNT - 1, COUNT + 1, 2 * COUNT, 2**40, -1)]
    forged = [(x, arrays) for x in [*nodes, node | {"dtype": "object"}]]
    forged += [(node, arrays | {"ranking.x.zstd": x}) for x in (frames[:-1], frames[::-1].copy())]
    forged += [(node, arrays | {"ranking.x.frames": x}) for x in (starts[:-1], starts + 1, -starts)]
    for each, parts in forged:
        with pytest.raises((ValueError, LookupError, OSError, pa.ArrowException)):
            unpack(Array, each, "ranking.x", parts)


def test_a_compressed_ranker_lists_as_it_did(tmp_path, monkeypatch):
    monkeypatch.setattr("xdcf.storage.packing._LARGE", 100)
    user, item = np.random.default_rng(0).integers(1, 60, (2, 1000))
    model = xdcf.Ranker(signals=["als"]).fit({"user": user, "item": item})
    model.save(path := tmp_path / "model.xdcf")
    assert b"factors.items.zstd" in path.read_bytes()
    assert not (
        model.ranking.scorers[0].signals.embeddings["als.factors"].items.view("u4") % 2**16
    ).any()
    assert xdcf.load(path).recommend().equals(model.recommend())
