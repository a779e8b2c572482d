"""Opening a saved model, also in format 1 of xdcf 0.1 or format 2 of 0.2.

Old predictions are kept as they are. Format 1's ratings and interactions become undated events,
from which today's ranking is fitted when it is first needed; the file's own ranker is not read.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np

from xdcf.arrays import Mask
from xdcf.data.histories import Histories
from xdcf.data.index import Index
from xdcf.data.log.event_log import EventLog
from xdcf.data.roles import Roles
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS
from xdcf.data.sparse import Sparse
from xdcf.errors import ModelFileError
from xdcf.models.base import Model, model_class
from xdcf.models.fitted import ABSENT, Fitted, ParameterRows, later, ready
from xdcf.models.learned import Folding, Learned, Link
from xdcf.models.rating_model import RatingModel
from xdcf.models.training import RatingRows
from xdcf.ranking.migration import upgrade_scorers
from xdcf.storage.model_file import Arrays, PathName, read_model_file
from xdcf.storage.packing import pack, unpack
from xdcf.storage.shapes import MisfitError, Sizes, check_all, require, shaped, sorted_rows, within

_Model = TypeVar("_Model", bound=Model[Any])


@overload
def load(path: PathName) -> RatingModel[Any]: ...
@overload
def load(path: PathName, kind: type[_Model]) -> _Model: ...
def load(path: PathName, kind: type[Model[Any]] = Model) -> Model[Any]:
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


def _restore(kind: type[Model[Any]], description: dict[str, Any], arrays: Arrays) -> Model[Any]:
    saved = description["settings"].items()
    model = kind().set_params(**{k: tuple(x) if isinstance(x, list) else x for k, x in saved})
    model.check_settings(loading=True)
    version = description["format_version"]
    if version == 1:
        _upgrade_format_1(description, arrays)
    elif version == 2:
        upgrade_format_2(description, arrays)

    def part(name: str, of_type: Any, sizes: Sizes) -> Any:
        value = unpack(of_type, description[name], name, arrays)
        if value is not None:
            check_all(value, sizes)
        return value

    index = unpack(Index, description["index"], "index", arrays)
    sizes = rated = index.sizes
    check_all(index, sizes)
    log, link = part("evidence", EventLog, sizes), part("link", Link | None, sizes)
    log = ready(_with_roles_and_clock(log) if version < 3 else log)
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


def upgrade_format_2(description: dict[str, Any], arrays: Arrays) -> None:
    """Format 2 had one target kind or none, and for a clock only the time of its latest event."""
    evidence = description["evidence"]
    target, now, kinds = evidence.pop("target"), evidence.pop("now"), evidence["kinds"]
    roles = Roles() if target is None else Roles({kinds[target]: "target"}, "evidence")
    by_kind = {name: roles.of_kind(name) for name in kinds}
    evidence["roles"] = {"by_kind": by_kind, "usual": roles.usual}
    evidence["clock"] = None if now is None else {"latest": now, "last": now}
    if target is None and kinds and by_kind[kinds[evidence["usual_kind"]]] != "target":
        evidence["usual_kind"] = int(np.argmax([by_kind[name] == "target" for name in kinds]))
    if "scorers" in (description.get("ranking") or {}):
        description["ranking"]["event_count"] = len(arrays["evidence.histories.item"])
        upgrade_scorers(description["ranking"], arrays)


def _with_roles_and_clock(log: EventLog) -> EventLog:
    """With what a fit now learns from its events. The saved signals know no shortened gaps."""
    roles = log.roles.with_ratings(*log.histories.sampled_ratings())
    clock = log.with_clock().clock
    return replace(log, roles=roles, clock=clock.in_real_time() if clock else log.clock)


def _upgrade_format_1(description: dict[str, Any], arrays: Arrays) -> None:
    """Format 1's IDs were whole numbers or text, and it had ratings and interactions for events."""
    for side in (description["index"]["users"], description["index"]["items"]):
        side["id_type"] = "integer" if side.pop("integer") else "text"
    types: dict[str, Any] = {"index": Index, "rows": RatingRows, "interactions": RatingRows | None}
    index, rows, interactions = (unpack(types[x], description.get(x), x, arrays) for x in types)
    sizes = index.sizes
    check_all(index, sizes)
    within(rows, stars=(LOWEST_STARS - 0.01, HIGHEST_STARS + 0.01))
    histories = _histories(rows, sizes)
    if interactions is not None:
        others = replace(_histories(interactions, sizes), stars=None)
        rated = Sparse(rows.starts, rows.item, sizes.items).holds(*interactions.pairs()[:2])
        histories = histories.followed_by(others.take(~rated))
    rated_items = unpack(Mask, description["taught"], "taught", arrays)
    parameter_rows = ParameterRows.of(np.diff(rows.starts), rated_items)
    description["evidence"] = pack(EventLog(histories), "evidence", arrays)
    description["taught"] = pack(parameter_rows, "taught", arrays)
    description.setdefault("link", None)


def _histories(rows: RatingRows, sizes: Sizes) -> Histories:
    sorted_rows(rows.starts, sizes.users, rows.item, sizes.items)
    shaped(rows, domain=len(rows), stars=len(rows))
    return Histories(rows.starts, rows.item, rows.domain, stars=rows.stars)
