"""Saving a fitted model under its class's name."""

from collections.abc import Mapping
from datetime import timedelta
from numbers import Real
from pathlib import Path
from typing import Any, Final

import numpy as np

from xdcf import models
from xdcf.arrays import Array
from xdcf.errors import ModelFileError
from xdcf.file_kinds import require_writable
from xdcf.models.fitted import Fitted
from xdcf.storage.model_file import write_model_file
from xdcf.storage.packing import pack

_LISTED: Final = models.__all__  # type: ignore[attr-defined]
# The models that the running program has defined itself. A later class replaces one of its name.
_OWN_MODELS: dict[str, type] = {}


def register(kind: type) -> None:
    if kind.__module__.partition(".")[0] != "xdcf":
        _OWN_MODELS[kind.__name__] = kind


def model_class(name: str) -> Any:
    """xdcf's model of this name, else the program's own, else None.

    A file gives only a name, so it cannot make anything be imported but xdcf's own models.
    """
    found = getattr(models, name) if name in _LISTED else _OWN_MODELS.get(name)
    return found if hasattr(found, "learned_type") else None


def save_fitted(fitted: Fitted[Any], path: Path, force: bool, threads: int) -> None:
    require_writable(path, "model", force=force)  # before the parts, which take long
    kind = type(fitted.settings)
    if kind.__name__ in _LISTED and model_class(kind.__name__) is not kind:
        cause = f"it would open as xdcf's {kind.__name__}"
        raise ModelFileError(f"Cannot write {path}: {cause}. Rename your class.")
    arrays: dict[str, Array] = {}
    description = {
        "model": kind.__name__,
        "settings": {name: _plain(value) for name, value in fitted.settings.get_params().items()},
        **{name: pack(part, name, arrays) for name, part in fitted.parts(threads).items()},
    }
    write_model_file(path, description, arrays, "model", force=force)


def _plain(value: Any) -> Any:
    """A setting as JSON. Data and models given as settings are not kept."""
    if isinstance(value, tuple | list) or getattr(value, "ndim", None) == 1:
        return [_plain(part) for part in value]
    if isinstance(value, Mapping):
        return {str(name): _plain(part) for name, part in value.items()}
    if isinstance(value, timedelta | np.timedelta64):
        return value / np.timedelta64(1, "s")
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str | Real) else None
