"""What each fit gets: a split from ``split=`` or ``test=``, and the side data before its cut."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Final, TypeAlias

import numpy as np

from xdcf import split
from xdcf.constraints import Constraint
from xdcf.data.events import Cut, Events, Ratings
from xdcf.data.ids import IdColumn
from xdcf.data.index import Index, Pairs, Role
from xdcf.data.reading.api import read_interactions
from xdcf.data.reading.side_tables import FeatureTable, read_features
from xdcf.data.roles import Roles
from xdcf.data.table import Table
from xdcf.errors import DataError, SettingError
from xdcf.evaluation.scoring import Scoring
from xdcf.split import Split, in_domain

# The name of a function of ``xdcf.split``, or a function of (ratings, seed) that calls one.
Splitter: TypeAlias = str | Callable[[Events, int], Split | Sequence[Split]]
# Keywords of ``fit``: ``interactions`` as ``Events``, and each ``FeatureTable``; missing or None.
Side: TypeAlias = dict[str, Any]

_NAMES: Final = Constraint(choices=[name for name in split.__all__ if name.islower()])
# Times outside these seconds since 1970 are counters, not dates.
_FIRST_DATE, _LAST_DATE = 1e8, 1e11


def holds_ratings(data: Events, domain: str | None) -> bool:
    """Whether the rows to be tested are ratings: as read, or in a domain of stars beside clicks."""
    if domain is None or not data.index.unrated or data.rating is None:
        return isinstance(data, Ratings) and data.has_scale
    return bool(np.isnan(data.rating[in_domain(data, domain)]).mean() < 0.5)


def are_dated_events(data: Events, domain: str | None) -> bool:
    """Whether the rows to be tested are events that a split by time can judge."""
    if holds_ratings(data, domain) or data.timestamp is None:
        return False
    times = data.timestamp[in_domain(data, domain)]
    dated = times[~np.isnan(times)]
    return len(dated) > len(times) / 2 and dated.min() < dated.max()


def usual_split(data: Events, placement: str | None, on_future: bool) -> str:
    """The name of the split that suits the placement."""
    if placement == "next":
        return "last_event" if data.order is None else "last_order"
    if placement == "visit" and not split.has_dates(data):  # each user is then one visit
        return "new_users"
    return "at_time" if on_future or (placement and data.timestamp is not None) else "kfold"


def splits_by(way: Any, data: Events, scoring: Scoring, seed: int, folds: int = 5) -> list[Split]:
    """The splits that a ``Splitter`` makes, with test rows in the scored domain alone."""
    if isinstance(way, Split):
        advice = "pass its parts: train, and test=test."
        raise SettingError(f"For a split that is already made, {advice}")
    if getattr(way, "__module__", "") == split.__name__:
        way = way.__name__
    if callable(way):
        made = way(data, seed)
        found = made if isinstance(made, list | tuple) else [made]
        if not (found and all(isinstance(s, Split) and s.ratings is data for s in found)):
            wanted = "A function given as split= must return what xdcf.split makes of its ratings"
            example = "lambda ratings, seed: xdcf.split.given(ratings, 10, seed=seed)"
            raise SettingError(f"{wanted}, as in: {example}.")
    else:
        _NAMES.check("split", way)
        options: dict[str, Any] = {} if way.startswith(("at_time", "last_")) else {"seed": seed}
        if way in ("random", "kfold") and data.order is not None:
            options["orders"] = scoring.placement in ("again", "cart")
        if way.startswith("last") and data.kind is not None:
            options["target"] = scoring.targets
        make = partial(getattr(split, way), data, domain=scoring.domain, **options)
        found = make(folds) if way == "kfold" else [make()]
    return [tested_in(each, scoring) for each in found]


def tested_in(whole: Split, scoring: Scoring) -> Split:
    """The split without its test rows outside the scored domain, and those that have no owner."""
    data, where = whole.ratings, "" if scoring.domain is None else f" in {scoring.domain!r}"
    in_test = whole.in_test & in_domain(data, scoring.domain) & scoring.has_owner(data)
    if not in_test.any():
        raise DataError(f"There are no test {data.unit}{where} to score.")
    return replace(whole, in_test=in_test)


def ready_made(train: Events, test: Table, known: Pairs, roles: Roles) -> Split:
    """Training rows and a test set, whose rows are ``known`` in their codes, as one split.

    Test rows of no kind are of the target kind.
    """
    index = train.index
    if test.rating is not None:
        on_a_scale = np.where(index.rated[known.domain], test.rating, np.nan)
        index.require_on_scale(on_a_scale, known.domain, "The test set")
    domain = IdColumn.of(index.domains, known.domain) if index.has_domains else None
    if test.kind is None and train.kind is not None and roles.targets:
        test = replace(test, kind=IdColumn.repeated(roles.targets[0], len(test)))
    rows = replace(test, domain=domain)
    if len(train):
        rows = Table.stack([train.to_table(), rows])
    both = type(train).from_table(rows, index.scale_by_domain, index.shared)
    in_train = np.arange(len(both)) < len(train)
    return Split(both, in_train, ~in_train, train.cut)


def apparent_cut(given: Split) -> Cut:
    """How a ready-made split seems to have been cut, going by its times."""
    data, tested = given.ratings, given.ratings.pairs.take(given.in_test)
    if data.timestamp is not None and not np.isnan(times := data.timestamp[given.in_test]).any():
        if not (data.timestamp[given.in_train] > times.min()).any():
            return Cut("time", data.index, tested, times.min(keepdims=True))
        by_user = Cut("last", data.index, tested, times)
        earlier = replace(data, timestamp=np.nextafter(data.timestamp, -np.inf))  # ties may train
        if by_user.keep(earlier.to_table())[given.in_train].all():
            return by_user
    return Cut("random", data.index, tested)


def moment_of(made: Split) -> str:
    """When a split by time was cut, in words. Other splits give no text."""
    if made.cut is None or made.cut.method != "time" or made.cut.times is None:
        return ""
    seconds = float(made.cut.times[0])
    if not _FIRST_DATE <= seconds < _LAST_DATE:
        return f"the time {seconds:.10g}"
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def read_side(index: Index, interactions: Any, item_features: Any, user_features: Any) -> Side:
    """Rows that name no domain get theirs from the ``index`` of all the data.

    A training part could not place the items that it lacks.
    """
    return {
        "interactions": None if interactions is None else _interactions(interactions, index),
        "item_features": None if item_features is None else _features(item_features, "item", index),
        "user_features": None if user_features is None else _features(user_features, "user", index),
    }


def cut_side(side: Side, cut: Cut | None) -> Side:
    """Without the interactions that would tell a model about the test rows."""
    if (interactions := side.get("interactions")) is None or cut is None:
        return side
    keep = cut.keep(interactions.to_table())
    return side | {"interactions": interactions.take(keep) if keep.any() else None}


def _interactions(source: Any, index: Index) -> Events:
    table = read_interactions(source, index)[0]
    if not index.has_domains:
        table = replace(table, domain=None)
    elif table.domain is None:
        table = replace(table, domain=IdColumn.of(index.domains, index.encode(table).domain))
    domains = index.domains if table.domain is None else table.domain.used_names()
    return Events.from_table(table, dict.fromkeys(domains or index.domains), index.shared)


def _features(source: Any, role: Role, index: Index) -> FeatureTable:
    features, entities = read_features(source, role, index), index.entities(role)
    if features.domain is not None or entities.shared or len(index.domains) == 1:
        return features
    rows, codes = entities.find_everywhere(features.ids)
    if not len(codes):  # which the first fit will explain
        return features
    domain = IdColumn.of(index.domains, entities.home[codes])
    return FeatureTable(features.ids.take(rows), domain, features.columns.take(rows))
