"""The models under test, xdcf's or the caller's own, and how a copy of one is fitted on a split."""

import copy
import time
from collections.abc import Mapping
from typing import Any, Final

import numpy as np
import pyarrow.compute as pc

from xdcf.arrays import Mask, Offsets
from xdcf.data.ratings import Ratings
from xdcf.data.reading.api import read
from xdcf.errors import DataError, SettingError
from xdcf.models.base import Model
from xdcf.models.rating_model import RatingModel

# Two unrelated sites can have a user and an item of the same IDs, but seldom the same rating too.
_SAME_DATA_SHARE: Final = 0.9
_SAME_DATA_ROWS: Final = 10


def prepared(model: Any) -> Any:
    """A checked, unfitted copy of an xdcf model, with its source read. Others stay as they are."""
    if isinstance(model, type):
        raise SettingError(f"Pass a model, not its class: {model.__name__}().")
    if not isinstance(model, Model):
        if not all(callable(getattr(model, name, None)) for name in ("fit", "predict")):
            raise SettingError(
                f"A {type(model).__name__} is not a model: it needs fit(ratings) and "
                "predict(pairs), which take DataFrames."
            )
        return model
    if not isinstance(model, RatingModel):
        raise SettingError(f"{type(model).__name__} predicts no ratings, so it cannot be scored.")
    model = model.clone()
    model._check_settings()
    source = model.get_params().get("source")
    if source is not None and not isinstance(source, Model):
        model.set_params(source=read(source))
    return model


def named(models: Any) -> dict[str, Any]:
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
    return {
        name if names.count(name) == 1 else f"{name} #{names[: at + 1].count(name)}": prepared(
            model
        )
        for at, (name, model) in enumerate(zip(names, models, strict=True))
    }


def fitted(model: Any, train: Ratings, test: Ratings, run: int, threads: int) -> tuple[Any, float]:
    """A copy of the model, fitted on ``train`` with the seed of this run, and the seconds taken."""
    given: Any = train
    if isinstance(model, Model):
        threads = min(threads, model.threads or threads)
        model = blind_to(model, test).set_params(seed=(model.seed + run) % 2**63, threads=threads)
    else:
        model, given = copy.deepcopy(model), train.to_pandas()
    start = time.perf_counter()
    returned = model.fit(given)
    return returned if hasattr(returned, "predict") else model, time.perf_counter() - start


def blind_to(model: Model[Any], test: Ratings) -> Model[Any]:
    """A copy of the model whose source holds no pair of IDs that ``test`` holds."""
    model, source = model.clone(), model.get_params().get("source")
    if isinstance(source, Model):
        _require_unseen(source, test)
    elif source is not None and (shared := _tested(source, test)).any():
        if shared.all():
            raise DataError("The source holds nothing but test ratings. Give it other data.")
        model.set_params(source=source.take(~shared))
    return model


def _tested(source: Ratings, test: Ratings) -> Mask:
    return np.isin(_pair_keys(source, test), _pair_keys(test, test))


def _require_unseen(source: Model[Any], test: Ratings) -> None:
    """A fitted source cannot forget, so refuse one that has learned from the test rows."""
    index, rows = source._fitted.index, source._fitted.rows
    seen = Ratings(index, *rows.pairs(), rows.stars.astype(np.float64))
    keys = _pair_keys(seen, test)
    _, theirs, ours = np.intersect1d(keys[keys >= 0], _pair_keys(test, test), return_indices=True)
    stars = test.index.to_stars(test.rating[ours], test.domain[ours])
    same = np.isclose(rows.stars[keys >= 0][theirs], stars).sum()
    if same >= max(_SAME_DATA_SHARE * len(ours), min(_SAME_DATA_ROWS, len(test))):
        raise DataError(
            f"The source model was fitted on {same:,} of the test ratings. Pass its ratings as "
            "source= instead, and the test rows will be kept out of them."
        )


def _pair_keys(ratings: Ratings, known: Ratings) -> Offsets:
    """One number for each row's two IDs, in any domain; negative where ``known`` lacks either."""
    user, item = (
        pc.index_in(own.names, other.names).fill_null(-1).to_numpy()[own.name[codes]]
        for own, other, codes in [
            (ratings.index.users, known.index.users, ratings.user),
            (ratings.index.items, known.index.items, ratings.item),
        ]
    )
    return np.where(item < 0, -1, user.astype(np.int64) * len(known.index.items.names) + item)
