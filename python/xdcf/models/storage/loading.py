"""Opening a saved model."""

import os
from pathlib import Path
from typing import Any

from xdcf import models
from xdcf.errors import ModelFileError
from xdcf.models.base import Model
from xdcf.models.learned import Predictor
from xdcf.models.storage.consistency import check_shared_parts
from xdcf.models.storage.model_file import read_model_file
from xdcf.models.storage.shapes import MisfitError, check_all, require


def model_class(name: str) -> type[Model[Any]] | None:
    """The model that the registry lists under this name."""
    found = getattr(models, name) if name in models.__all__ else None  # type: ignore[attr-defined]
    return found if isinstance(found, type) and issubclass(found, Model) else None


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that ``save`` wrote. No code from the file is run."""
    path = Path(path)
    try:
        description, arrays = read_model_file(path)
        kind = model_class(description["model"])
        if kind is None:
            raise ModelFileError(
                f"{path} holds a {description['model']!r}, which this xdcf lacks. Upgrade xdcf."
            )
        model = kind._restore(description, arrays)
        _check(model)
    except (ImportError, MemoryError, ModelFileError):
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, MisfitError) else repr(error)
        raise ModelFileError(
            f"{path} is damaged: its parts do not fit ({cause[:300]}). Use another copy."
        ) from error
    return model


def _check(model: Model[Any]) -> None:
    fitted = model._fitted
    sizes, learned = check_shared_parts(fitted), fitted.learned
    for part in (learned, *fitted.caches.values()):
        check_all(part, sizes)
    if isinstance(learned, Predictor):
        # Without these the first answer would start a fit, with settings that the file chose.
        has_chances = learned.has_distribution or learned.link or "link" in fitted.caches
        require(has_chances and "exposure" in fitted.caches, "the link or exposure is missing")
    if hasattr(model, "generate"):
        require(getattr(learned, "writer", None), "the network for text is missing")
