"""Opening a saved model."""

import os
from pathlib import Path
from typing import Any

from xdcf import models
from xdcf.errors import MissingExtraError, ModelFileError
from xdcf.models.base import Model
from xdcf.models.model_file import read_model_file


def model_class(name: str) -> type[Model[Any]] | None:
    """The model that the registry lists under this name."""
    found = getattr(models, name) if name in models.__all__ else None  # type: ignore[attr-defined]
    return found if isinstance(found, type) and issubclass(found, Model) else None


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that ``save`` wrote. No code from the file is run."""
    try:
        description, arrays = read_model_file(Path(path))
        kind = model_class(description["model"])
        if kind is None:
            raise ModelFileError(
                f"{path} holds a {description['model']!r}, which this xdcf lacks. Upgrade xdcf."
            )
        return kind._restore(description, arrays)
    except (MissingExtraError, ModelFileError):
        raise
    except Exception as error:
        raise ModelFileError(f"{path} is damaged: its parts do not fit ({error!r}).") from error
