"""Opening a saved model."""

import os
from pathlib import Path
from typing import Any, TypeVar, overload

from xdcf.arrays import Array, Mask
from xdcf.data.index import Index
from xdcf.errors import ModelFileError
from xdcf.models.base import Model
from xdcf.models.exposure.model import Exposure
from xdcf.models.link import Link
from xdcf.models.rating_model import RatingModel
from xdcf.models.state.fitted import Fitted
from xdcf.models.storage.consistency import check_shared_parts
from xdcf.models.storage.model_file import read_model_file
from xdcf.models.storage.packing import unpack
from xdcf.models.storage.saving import named_class
from xdcf.models.storage.shapes import MisfitError, check_all, require
from xdcf.models.training import Rows

_Model = TypeVar("_Model", bound=Model[Any])


def model_class(name: str) -> type[Model[Any]] | None:
    """The model of this name: one of xdcf's, or a subclass that the program has defined."""
    found = named_class(name)
    return found if isinstance(found, type) and issubclass(found, Model) else None


@overload
def load(path: str | os.PathLike[str]) -> RatingModel[Any]: ...
@overload
def load(path: str | os.PathLike[str], kind: type[_Model]) -> _Model: ...
def load(path: str | os.PathLike[str], kind: type[Model[Any]] = Model) -> Model[Any]:
    """Open a model that ``save`` wrote. No code from the file is run.

    Args:
        path: The model file.
        kind: The class that the file must hold, such as ``xdcf.DHCD``, which is then also the
            result's type. Without it a type checker sees the methods of a ``RatingModel``, and a
            model that lacks one of them raises ``UnsupportedError``.
    """
    path = Path(path)
    try:
        description, arrays = read_model_file(path)
        model = _restore(_class_of(description["model"], kind, path), description, arrays)
        _check(model)
    except (ImportError, MemoryError, ModelFileError):
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, MisfitError) else repr(error)
        raise ModelFileError(
            f"{path} is damaged: its parts do not fit ({cause[:300]}). Use another copy."
        ) from error
    return model


def _class_of(name: str, wanted: type[Model[Any]], path: Path) -> type[Model[Any]]:
    found = wanted if wanted.__name__ == name else model_class(name)
    if found is None:
        raise ModelFileError(
            f"{path} holds a {name!r}, which this xdcf lacks. If that is a class of your own, "
            "import it first. Otherwise upgrade xdcf."
        )
    if not issubclass(found, wanted):
        raise ModelFileError(f"{path} holds a {name}, not a {wanted.__name__}.")
    return found


def _restore(
    kind: type[Model[Any]], description: dict[str, Any], arrays: dict[str, Array]
) -> Model[Any]:
    saved = description["settings"].items()
    model = kind().set_params(**{k: tuple(x) if isinstance(x, list) else x for k, x in saved})
    model.check_settings()
    types: dict[str, Any] = {"index": Index, "rows": Rows, "learned": kind.learned_type}
    types |= {"taught": Mask, "interactions": Rows | None}
    parts = {name: unpack(of, description[name], name, arrays) for name, of in types.items()}
    caches = {
        name: unpack(of, description[name], name, arrays)
        for name, of in {"link": Link, "exposure": Exposure}.items()
        if name in description
    }
    return model._over(Fitted(model.clone(), **parts, caches=caches))


def _check(model: Model[Any]) -> None:
    fitted = model._fitted
    sizes, learned = check_shared_parts(fitted), fitted.learned
    for part in (learned, *fitted.caches.values()):
        check_all(part, sizes)
    if model.abilities.predicts:
        # Without these the first answer would start a fit, with settings that the file chose.
        has_chances = learned.has_distribution or learned.link or "link" in fitted.caches
        require(has_chances and "exposure" in fitted.caches, "the link or exposure is missing")
    if model.abilities.writes_text:
        require(learned.writer, "the network for text is missing")
