"""The models under test: checking and naming them, and the baselines that join them."""

from collections.abc import Collection, Mapping
from typing import Any, Final, TypeAlias

from xdcf import models as xdcf_models
from xdcf.data.clock import UNDATED
from xdcf.data.events import Events
from xdcf.data.log.event_log import clock_of
from xdcf.data.reading.api import read
from xdcf.errors import DataError, SettingError
from xdcf.evaluation.own_model import OwnModel
from xdcf.models.base import Model
from xdcf.models.recommender import Recommender

Compared: TypeAlias = Recommender[Any] | OwnModel

# The half-life of recent best sellers, as a share of the data's span: a week in a year.
_RECENT: Final = 0.02
# By placement, the name of its plain baseline and the one signal that is its counts.
_COUNTING: Final = {"cart": ("same order", "together"), "visit": ("what follows", "transitions")}


def checked(model: Any) -> Compared:
    """An unfitted copy of an xdcf model, with its source read; or a user's own model, wrapped."""
    if isinstance(model, type):
        raise SettingError(f"Pass a model, not its class: {model.__name__}().")
    if not isinstance(model, Model):
        return OwnModel(model)
    if not isinstance(model, Recommender):
        raise SettingError(f"{type(model).__name__} predicts no ratings and makes no lists.")
    model = model.clone()
    model.check_settings()
    source = model.get_params().get("source")
    if source is not None and not isinstance(source, Model):
        model.set_params(source=read(source))
    return model


def name_of(model: Compared) -> str:
    return model.name if isinstance(model, OwnModel) else type(model).__name__


def named(models: Any) -> dict[str, Compared]:
    """Models by name: the mapping's keys, else their classes, else what tells them apart."""
    if isinstance(models, Mapping):
        names, models = [str(name) for name in models], list(models.values())
    else:
        models = list(models) if isinstance(models, list | tuple) else [models]
        kinds = [type(model).__name__ for model in models]
        names = [
            repr(model) if kinds.count(kind) > 1 and isinstance(model, Model) else kind
            for kind, model in zip(kinds, models, strict=True)
        ]
    if not models:
        raise SettingError("There are no models to compare.")
    numbered = [f"{name} #{names[: at + 1].count(name)}" for at, name in enumerate(names)]
    names = [name if names.count(name) == 1 else numbered[at] for at, name in enumerate(names)]
    return dict(zip(names, map(checked, models), strict=True))


def common_settings(models: Collection[Compared]) -> dict[str, Any]:
    """How these models take the kinds of event. Those that do not say are judged so too."""
    targets = {each for m in models if isinstance(each := m.get_params().get("target"), str)}
    if len(targets) > 1:
        raise SettingError(
            f"These models predict different kinds of event ({', '.join(sorted(targets))}), so "
            "one test cannot judge them. Compare those of each kind by themselves."
        )
    chosen = (each.event_roles for each in models if isinstance(each, Recommender))
    return {"target": next(iter(targets), None), "event_roles": next(filter(None, chosen), None)}


def with_baselines(models: dict[str, Any], data: Events, placement: str | None) -> dict[str, Any]:
    """The models, and the plain methods that are hard to beat in this placement."""
    span, settings = 0.0, common_settings(models.values())
    if data.timestamp is not None and (clock := clock_of(data)):
        times = clock.read(data.timestamp)
        span = clock.latest - times[times > UNDATED].min()
    if not span and not placement:
        raise DataError("Recent best sellers need times, and these rows have none that differ.")
    popular = xdcf_models.Popular(half_life=float(_RECENT * span) or None, **settings)
    name, signal = _COUNTING.get(placement or "", ("own history", "history"))
    counting = xdcf_models.Ranker(signals=[signal], **settings)
    baselines = {"recent best sellers" if span else "best sellers": popular, name: counting}
    if placement == "audience":
        baselines = {"busiest customers": popular}
    return models | {name: model for name, model in baselines.items() if name not in models}
