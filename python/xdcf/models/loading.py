"""Opening a saved model."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, overload

from xdcf.arrays import Array
from xdcf.data.index import Index
from xdcf.data.log.event_log import EventLog
from xdcf.errors import ModelFileError
from xdcf.models import migration
from xdcf.models.base import Model
from xdcf.models.fitted import ABSENT, Fitted, ParameterRows, later, ready
from xdcf.models.learned import Folding, Learned, Link
from xdcf.models.rating_model import RatingModel
from xdcf.models.saving import model_class
from xdcf.storage.model_file import read_model_file
from xdcf.storage.packing import unpack
from xdcf.storage.shapes import MisfitError, Sizes, check_all, require

_Model = TypeVar("_Model", bound=Model[Any])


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
        return _restore(_class_of(description["model"], kind, path), description, arrays)
    except (ImportError, MemoryError, ModelFileError):
        raise
    except Exception as error:
        cause = (str(error) if isinstance(error, MisfitError) else repr(error))[:300]
        problem = f"{path} is damaged: its parts do not fit ({cause})."
        raise ModelFileError(f"{problem} Use another copy.") from error


def _class_of(name: str, wanted: type[Model[Any]], path: Path) -> type[Model[Any]]:
    found = wanted if wanted.__name__ == name else model_class(name)
    if found is None:
        advice = "If that is a class of your own, import it first. Otherwise upgrade xdcf."
        raise ModelFileError(f"{path} holds a {name!r}, which this xdcf lacks. {advice}")
    if not issubclass(found, wanted):
        raise ModelFileError(f"{path} holds a {name}, not a {wanted.__name__}.")
    return found


def _restore(
    kind: type[Model[Any]], description: dict[str, Any], arrays: dict[str, Array]
) -> Model[Any]:
    saved = description["settings"].items()
    model = kind().set_params(**{k: tuple(x) if isinstance(x, list) else x for k, x in saved})
    model._check_settings()
    version = description["format_version"]
    if version == 1:
        migration.upgrade_format_1(description, arrays)
    elif version == 2:
        migration.upgrade_format_2(description, arrays)

    def part(name: str, of_type: Any, sizes: Sizes) -> Any:
        value = unpack(of_type, description[name], name, arrays)
        if value is not None:
            check_all(value, sizes)
        return value

    index = unpack(Index, description["index"], "index", arrays)
    sizes = rated = index.sizes
    check_all(index, sizes)
    log, link = part("evidence", EventLog, sizes), part("link", Link | None, sizes)
    log = ready(migration.with_roles_and_clock(log) if version < 3 else log)
    rows = part("taught", ParameterRows | None, sizes)
    if rows is not None and not issubclass(kind.learned_type, Folding):
        rated = replace(sizes, users=rows.user_count, items=rows.item_count)
    learned = part("learned", Learned if rows is None else kind.learned_type, rated)
    if rows is None:
        require(kind.abilities.fits_events, "what was learned from the ratings is missing")
    else:
        require(not (kind.abilities.predicts and learned.needs_link) or link, "the link is missing")
        require(not kind.abilities.writes_text or learned.writer, "the network for text is missing")

    settings = model.clone()
    if kind.ranking_type is None:
        ranking = ABSENT
    elif version == 1:
        ranking = later(settings._rank, index, log, "auto")
    else:
        ranking = ready(part("ranking", kind.ranking_type, sizes))
    return model._set_fit(Fitted(settings, index, log, learned, rows, ready(link), ranking))
