"""The models under test: wrapping, checking and naming them, and the baselines that join them."""

import copy
import inspect
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any, Final, Self, TypeAlias

import numpy as np
import pandas as pd

from xdcf import models as xdcf_models
from xdcf.arrays import Doubles, Mask
from xdcf.data.clock import UNDATED
from xdcf.data.events import Events
from xdcf.data.log.event_log import clock_of
from xdcf.data.reading.api import read, read_table
from xdcf.data.reading.side_tables import FeatureTable
from xdcf.data.sparse import Sparse
from xdcf.errors import DataError, SettingError
from xdcf.messages import Option
from xdcf.models.base import Model
from xdcf.models.recommender import Recommender
from xdcf.models.settings import Abilities
from xdcf.ranking.query import Query
from xdcf.split import Split

# The half-life of recent best sellers, as a share of the data's span: a week in a year.
_RECENT: Final = 0.02
# By placement, the name of its plain baseline and the one signal that is its counts.
_COUNTING: Final = {"cart": ("same order", "together"), "visit": ("what follows", "transitions")}


class OwnModel:
    """A user's object with ``fit``, and ``predict`` or ``recommend``, made to answer in codes."""

    def __init__(self, model: Any) -> None:
        self.model, self.name = model, type(model).__name__
        self.abilities = Abilities(predicts=self._has("predict"), recommends=self._has("recommend"))
        if not self._has("fit") or self.abilities == Abilities():
            needs = "fit(ratings), and predict(pairs) or recommend(users, k)"
            problem = f"A {self.name} is not a model: it needs {needs}"
            raise SettingError(f"{problem}, which take and give DataFrames.")

    def get_params(self) -> dict[str, Any]:
        """Its settings: as scikit-learn's protocol gives them, or else its attributes."""
        if self._has("get_params"):
            return dict(self.model.get_params())
        return dict(getattr(self.model, "__dict__", {}))

    def set_params(self, **settings: Any) -> Self:
        (self.model.set_params if self._has("set_params") else vars(self.model).update)(**settings)
        return self

    def clone(self) -> "OwnModel":
        return OwnModel(copy.deepcopy(self.model))

    def fit(self, train: Events, **side: Any) -> Any:
        """The user's object, fitted. It gets only the side data that its ``fit`` takes."""
        frames = {name: side_frame(name, part) for name, part in side.items() if part is not None}
        returned = _call(self.model.fit, train.to_pandas(), **frames)
        if hasattr(returned, "predict") or hasattr(returned, "recommend"):
            self.model = returned
        return self.model

    def answer_for(self, split: Split) -> None:
        """Answer in the codes of all a split's rows, so that cold-start users are asked for too."""
        self._data, self._in_train, self.index = split.ratings, split.in_train, split.ratings.index

    @property
    def seen(self) -> Sparse:
        user, item, _ = self._data.pairs.take(self._in_train & (self._data.user >= 0))
        return Sparse.of_pairs(user, item, len(self.index.users), len(self.index.items))

    def items_of(self, domain: int) -> Mask:
        items = self._data.item[self._in_train & (self._data.domain == domain)]
        return np.bincount(items, minlength=len(self.index.items)) > 0

    def predictions(self, rows: Mask) -> Doubles:
        """``predict`` of these rows, which it sees without their ratings and reviews."""
        tested = self._data.take(rows).to_pandas()
        pairs = tested.drop(columns=["rating", "review"], errors="ignore")
        answer = self.model.predict(pairs.copy())
        if isinstance(answer, pd.Series) and answer.index.sort_values().equals(pairs.index):
            answer = answer.sort_index()
        try:
            predicted = np.asarray(answer, np.float64).reshape(len(pairs))
        except (TypeError, ValueError):
            wanted = f"one number for each of its {len(pairs):,} pairs"
            raise DataError(f"{self.name}.predict must give {wanted}.") from None
        if missing := np.count_nonzero(~np.isfinite(predicted)):
            raise DataError(
                f"{self.name}.predict gave no number for {missing:,} pairs. Every test row is "
                "scored, so it must answer for users and items that it has not seen, with the mean "
                "rating for instance."
            )
        return predicted

    def lists(self, query: Query) -> SimpleNamespace:
        """``recommend`` for the query's users, as ``items``: their codes, padded with -1."""
        index = self.index
        options: dict[str, Any] = {} if query.exclude_seen else {"exclude_seen": False}
        if query.placement:
            options["placement"] = query.placement
        if query.domains and index.has_domains:
            options["domain"] = index.domains[query.domains[0]]
        users = pd.unique(index.users.values(query.users)).tolist()
        answer = _call(self.model.recommend, users, k=query.k, **options)
        if not (isinstance(answer, pd.DataFrame) and {"user", "item"} <= set(answer)):
            wanted = "a DataFrame of user and item, best first"
            raise DataError(f"{self.name}.recommend must give {wanted}.")
        answer = answer.filter(["user", "item", "domain"]).drop_duplicates(ignore_index=True)
        if "domain" in options and "domain" not in answer:
            answer["domain"] = options["domain"]
        pairs = index.find(read_table(answer, "pairs", index))
        row = pd.Index(query.users).get_indexer(pd.Index(pairs.user))
        rank = pd.Series(row).groupby(row).cumcount().to_numpy()
        kept = (row >= 0) & (rank < query.k)
        items = np.full((len(query.users), min(query.k, len(answer))), -1, np.int32)
        items[row[kept], rank[kept]] = pairs.item[kept]
        return SimpleNamespace(items=items)

    def _has(self, method: str) -> bool:
        return callable(getattr(self.model, method, None))


def side_frame(name: str, part: Events | FeatureTable) -> pd.DataFrame:
    """One part of the side data as a DataFrame."""
    if isinstance(part, Events):
        return part.to_pandas()
    keys = {name.removesuffix("_features"): part.ids, "domain": part.domain}
    ids = pd.DataFrame({key: each.values() for key, each in keys.items() if each is not None})
    return pd.concat([ids, part.columns.to_pandas()], axis=1)


def _call(method: Any, first: Any, **options: Any) -> Any:
    """Call a method with those of the options that it takes."""
    taken = inspect.signature(method).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
        options = {name: value for name, value in options.items() if name in taken}
    return method(first, **options)


Compared: TypeAlias = Recommender[Any] | OwnModel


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
        problem = f"These models predict different kinds of event ({', '.join(sorted(targets))})"
        advice = "Compare those of each kind by themselves."
        raise SettingError(f"{problem}, so one test cannot judge them. {advice}")
    own = [each for each in models if isinstance(each, Recommender)]
    if len(products := {each.variant_column for each in own}) > 1:
        cause = ", and a list of products is right more easily than one of variants."
        raise SettingError("These models differ in ", Option("product"), cause)
    roles = next(filter(None, (each.event_roles for each in own)), None)
    target, product = min(targets, default=None), min(products, default=None)
    return {"target": target, "event_roles": roles, "product": product}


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
