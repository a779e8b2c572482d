"""Files with a right checksum and wrong contents. ``XDCF_FORGERIES=0`` tries them all."""

import contextlib
import copy
import functools
import operator
import os
import random
import warnings

import numpy as np
import pytest

import xdcf
from tests.contract.registry import MODELS
from tests.safety.tiny import ask_everything, fitted
from xdcf.models.storage.model_file import read_model_file, write_model_file

FORGERIES = int(os.environ.get("XDCF_FORGERIES", 24))
VALUES = [None, -1, 0, 1, 3, 2**31, 2**63, 1e30, float("nan"), True, False, "x", "\ud800", [], {}]


def forged_arrays(array):
    yield from [array[:-1], array[:0], array[None], array[::-1], array.astype(np.float64)]
    yield from [np.concatenate([array, array]), np.concatenate([array, array], axis=-1)]
    yield from [np.zeros((0, 2**40), array.dtype), np.zeros_like(array), np.ones((), array.dtype)]
    if array.size and array.dtype != bool:
        limits = (np.finfo if array.dtype.kind == "f" else np.iinfo)(array.dtype)
        extras = [np.nan, np.inf] if array.dtype.kind == "f" else [array.max() + 1]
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

    def reopen(description, arrays):
        arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        write_model_file(tmp_path / "forged.xdcf", description, arrays)
        return xdcf.load(tmp_path / "forged.xdcf")

    return reopen


@pytest.mark.parametrize("name", MODELS)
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
                ask_everything(model)
        except xdcf.ModelFileError:
            continue
        except Exception as error:
            faults.append(f"{where} = {value!r:.40}: {error!r:.120}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", MODELS)
def test_no_array_may_lose_a_row(name, parts_of, reopen):
    """So a model that does not check its arrays fails here."""
    description, arrays = parts_of(name)
    taken = []
    for key, array in arrays.items():
        if len(array) and key != "learned.losses":
            with contextlib.suppress(xdcf.ModelFileError):
                reopen(description, arrays | {key: array[:-1]})
                taken.append(key)
    assert not taken


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("learned.users.traits", np.nan, "not finite"),
        ("rows.item", 10**6, "stands for nothing"),
        ("rows.starts", 2**40, "do not rise"),
        ("exposure.items.neighbours.items", -5, "stands for nothing"),
        ("index.items.home", 2, "leaves the range"),
    ],
)
def test_the_fault_is_named(key, value, message, parts_of, reopen):
    description, arrays = parts_of("BayesCF")
    arrays[key] = arrays[key].copy()
    arrays[key].flat[1] = value
    with pytest.raises(xdcf.ModelFileError, match=message):
        reopen(description, arrays)


def test_a_file_cannot_name_a_function_as_its_model(parts_of, reopen):
    description, arrays = parts_of("Biases")
    with pytest.raises(xdcf.ModelFileError, match="which this xdcf lacks"):
        reopen(description | {"model": "load"}, arrays)
