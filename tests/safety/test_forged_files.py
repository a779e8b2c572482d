"""Files with a right checksum and wrong contents. ``XDCF_FORGERIES=0`` tries them all."""

import contextlib
import copy
import dataclasses
import functools
import operator
import os
import random
import warnings

import numpy as np
import pytest

import xdcf
from tests.contract.registry import LIST_MAKERS, MODELS
from tests.safety.keep import KEPT
from tests.safety.tiny import LINKED, ask_everything, fitted
from xdcf.data.index import Index
from xdcf.data.log.event_log import EventLog
from xdcf.models.classical.offsets import ShrunkOffsets
from xdcf.models.fitted import ParameterRows
from xdcf.models.learned import Link
from xdcf.storage import model_file
from xdcf.storage.model_file import read_model_file, write_model_file
from xdcf.storage.packing import unpack

FORGERIES = int(os.environ.get("XDCF_FORGERIES", 24))
VALUES = [None, -1, 0, 1, 3, 2**31, 2**63, 1e30, float("nan"), True, False, "x", "\ud800", [], {}]


def forged_arrays(array):
    yield from [array[:-1], array[:0], array[None], array[::-1], array.astype(np.float64)]
    yield from [np.concatenate([array, array]), np.concatenate([array, array], axis=-1)]
    yield from [np.zeros((0, 2**40), array.dtype), np.zeros_like(array), np.ones((), array.dtype)]
    if array.size and array.dtype != bool:
        limits = (np.finfo if array.dtype.kind == "f" else np.iinfo)(array.dtype)
        extras = (
            [np.nan, np.inf] if array.dtype.kind == "f" else [min(int(array.max()) + 1, limits.max)]
        )
        for value in [limits.min, limits.max, *extras]:
            for place in (array.size // 2, slice(None)):
                changed = array.copy()
                changed.reshape(-1)[place] = value
                yield changed


def places(node, path=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*path, key)
            yield from places(node[key], (*path, key))


def with_value(description, path, value):
    """A copy with this value at this place, or without the place for ``...``."""
    description = copy.deepcopy(description)
    parent = functools.reduce(operator.getitem, path[:-1], description)
    if value is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return description


@pytest.fixture
def parts_of(tmp_path):
    def parts_of(name):
        fitted(name).save(tmp_path / "model.xdcf")
        return read_model_file(tmp_path / "model.xdcf")

    return parts_of


@pytest.fixture
def reopen(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda handle: None)
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [])

    def reopen(description, arrays):
        arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        write_model_file(tmp_path / "forged.xdcf", description, arrays, "model")
        return xdcf.load(tmp_path / "forged.xdcf")

    return reopen


@pytest.mark.parametrize("name", [*MODELS, *LINKED])
def test_a_forged_file_raises_only_our_errors(name, parts_of, reopen):
    description, arrays = parts_of(name)
    of_arrays = [(key, forged) for key in sorted(arrays) for forged in forged_arrays(arrays[key])]
    of_values = [(path, value) for path in places(description) for value in [*VALUES, ...]]
    if FORGERIES:
        rng = random.Random(name)
        of_arrays, of_values = (rng.sample(each, FORGERIES // 2) for each in (of_arrays, of_values))
    faults = []
    for where, value in of_arrays + of_values:
        try:
            if isinstance(where, str):
                model = reopen(description, arrays | {where: value})
            else:
                model = reopen(with_value(description, where, value), arrays)
            with warnings.catch_warnings(action="ignore"):  # huge parameters overflow
                ask_everything(model, refit=name.startswith(("Ranker", "Biases")))
        except xdcf.ModelFileError:
            continue
        except Exception as error:
            faults.append(f"{where} = {value!r:.40}: {error!r:.120}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", MODELS)
def test_no_array_may_lose_a_row(name, parts_of, reopen):
    """So a model that does not check its arrays fails here."""
    description, arrays = parts_of(name)
    taken, skipped = [], ("learned.losses", "evidence.batches")
    if name not in LIST_MAKERS:  # these parts are the same classes in every model
        skipped += ("index.", "evidence.", "ranking.")
    for key, array in arrays.items():
        if len(array) and not key.startswith(skipped):
            with contextlib.suppress(xdcf.ModelFileError):
                reopen(description, arrays | {key: array[:-1]})
                taken.append(key)
    assert not taken


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("learned.users.traits", np.nan, "not finite"),
        ("evidence.histories.item", 10**6, "stands for nothing"),
        ("evidence.histories.starts", 2**40, "do not rise"),
        ("taught.items", 10**6, "leaves the range"),
        ("index.items.home", 2, "leaves the range"),
    ],
)
def test_the_fault_is_named(key, value, message, parts_of, reopen):
    description, arrays = parts_of("BayesCF")
    arrays[key] = arrays[key].copy()
    arrays[key].flat[1] = value
    with pytest.raises(xdcf.ModelFileError, match=message):
        reopen(description, arrays)


def saved_classes(part):
    if isinstance(part, dict | tuple):
        inner = part.values() if isinstance(part, dict) else part
    elif dataclasses.is_dataclass(part):
        yield type(part)
        inner = [getattr(part, each.name) for each in dataclasses.fields(part)]
    else:
        return
    for each in inner:
        yield from saved_classes(each)


@pytest.mark.parametrize("name", MODELS)
def test_every_check_runs_wherever_its_class_lives(name, parts_of, reopen, monkeypatch):
    (description, arrays), model, checked = parts_of(name), fitted(name), set()
    types = {"index": Index, "evidence": EventLog, "learned": model.learned_type}
    types |= {"taught": ParameterRows | None, "link": Link | None}
    types |= {"ranking": model.ranking_type} if model.ranking_type else {}
    saved = {part: unpack(kind, description[part], part, arrays) for part, kind in types.items()}
    kinds = {kind for kind in saved_classes(saved) if hasattr(kind, "check_shapes")}
    for kind in kinds:
        monkeypatch.setattr(kind, "check_shapes", lambda self, sizes: checked.add(type(self)))
    reopen(description, arrays)
    assert checked == kinds


def test_without_its_check_a_forged_array_would_pass(parts_of, reopen, monkeypatch):
    """So it is the checks that refuse the forgeries above, and no accident of unpacking."""
    description, arrays = parts_of("Biases")
    arrays["learned.offsets.user"] = arrays["learned.offsets.user"][:-1]
    with pytest.raises(xdcf.ModelFileError, match=r"ShrunkOffsets\.user has the shape"):
        reopen(description, arrays)
    monkeypatch.setattr(ShrunkOffsets.__dataclass_fields__["user"], "type", np.ndarray)
    assert isinstance(reopen(description, arrays), xdcf.Biases)


@pytest.mark.parametrize("key", ["rows.item", "rows.starts", "rows.domain", "rows.stars", "taught"])
def test_a_forged_file_of_format_1_is_refused(key, reopen, monkeypatch):
    description, arrays = read_model_file(KEPT / "Biases.xdcf")
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 1)
    assert isinstance(reopen(description, arrays), xdcf.Biases)
    with pytest.raises(xdcf.ModelFileError, match="do not fit"):
        reopen(description, arrays | {key: arrays[key][:-1]})
