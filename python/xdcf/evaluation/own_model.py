"""A user's own model, which knows only DataFrames, made to answer as xdcf's models do."""

import copy
import inspect
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import pandas as pd

from xdcf.arrays import Doubles, Mask
from xdcf.data.events import Events
from xdcf.data.reading.api import read_table
from xdcf.data.sparse import Sparse
from xdcf.errors import DataError, SettingError
from xdcf.evaluation.side_data import side_frame
from xdcf.models.abilities import Abilities
from xdcf.ranking.query import Query
from xdcf.split import Split


class OwnModel:
    """Any object with ``fit``, and ``predict`` or ``recommend`` or both."""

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
        index, options = self.index, dict[str, Any]()
        if not query.exclude_seen:
            options["exclude_seen"] = False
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


def _call(method: Any, first: Any, **options: Any) -> Any:
    """Call a method with those of the options that it takes."""
    taken = inspect.signature(method).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
        options = {name: value for name, value in options.items() if name in taken}
    return method(first, **options)
