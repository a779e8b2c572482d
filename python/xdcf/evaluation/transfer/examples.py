"""A few users' lists with and without the other data, for the report's page."""

import re
from typing import Final

import numpy as np
import pandas as pd

from xdcf.arrays import Codes, Mask
from xdcf.data.ids import IdColumn
from xdcf.data.matching import among, recoded
from xdcf.data.table import Table
from xdcf.evaluation.evidence import group_of
from xdcf.evaluation.list_scoring import Lister
from xdcf.evaluation.trial import Trial
from xdcf.models.ranking.query import Query

COLUMNS: Final = ["user", "group", "list", "item", "domain", "title", "wanted"]
_USERS: Final = 3
_ITEMS: Final = 5
# The catalogue's column of titles is the first whose name matches, by the first pattern that can.
_TITLES: Final = ("title", "^(item|product)?.?name$", "name", "^product$|description")
_LONGEST_TITLE: Final = 90


def example_users(trial: Trial, members: Mask, seed: int) -> Codes:
    """Users who want a test item, drawn at random before any fit, from the thinnest groups."""
    users = np.unique(trial.split.ratings.user[trial.wanted()])
    users = np.random.default_rng([seed, 4]).permutation(users[members[users]])
    drawn = pd.DataFrame({"user": users, "known": trial.known_counts()[users]})
    drawn["group"] = group_of(drawn["known"].to_numpy())
    drawn["turn"] = drawn.groupby("group").cumcount()
    return drawn.sort_values(["turn", "known"]).head(_USERS).sort_values("known")["user"].to_numpy()


def example_lists(model: Lister, trial: Trial, users: Codes, target: str) -> pd.DataFrame:
    """The top of these users' lists. ``user`` is their code in the split, and ``item`` an ID."""
    data, index = trial.split.ratings, model.index
    within = np.full(len(users), index.domain_code(target), np.int16)
    known = index.users.find(data.index.users.column(users), within, "user")
    exclude_seen = trial.scoring.rules.exclude_seen
    query = Query(known, _ITEMS, domains=(index.domain_code(target),), exclude_seen=exclude_seen)
    items = model.lists(query).items
    row, place = (items >= 0).nonzero()
    listed = Table(
        data.index.users.column(users[row]),
        index.items.column(items[row, place]),
        IdColumn.repeated(target, len(row)),
    )
    wanted = among(recoded(listed, data.index), data.pairs.take(trial.wanted()))
    return pd.DataFrame(
        {"user": users[row], "item": listed.item.values(), "domain": target, "wanted": wanted}
    )


def examples_of(
    trial: Trial, users: Codes, target: str, lists: dict[str, pd.DataFrame]
) -> pd.DataFrame:
    """The ``lists`` by their name, and what the same users liked or chose in training."""
    data = trial.split.ratings
    rows = trial.scoring.rules.wanted(data, trial.split.in_train & np.isin(data.user, users))
    past = data.take(rows).to_pandas().assign(user=data.user[rows], wanted=False)
    past = past if "domain" in past else past.assign(domain=target)
    past = past.sort_values([x for x in ("timestamp", "rating") if x in past], kind="stable")[::-1]
    past = past.drop_duplicates(["user", "item", "domain"])
    past = past.groupby(["user", past["domain"] == target]).head(_ITEMS)

    shown = pd.concat(
        [rows.assign(list=name) for name, rows in ({"history": past} | lists).items()]
    )
    codes = shown["user"].to_numpy(np.int32)
    shown = shown.assign(
        user=data.index.users.values(codes),
        group=group_of(trial.known_counts()[codes]),
        title=_titles(shown, trial.side.frames().get("item_features")),
    )
    in_order = np.argsort(pd.Index(users).get_indexer(pd.Index(codes)), kind="stable")
    return shown.iloc[in_order][COLUMNS].reset_index(drop=True)


def _titles(shown: pd.DataFrame, catalogue: pd.DataFrame | None) -> list[str]:
    """Each item's title, or its ID if it has none."""
    keys, titles = ["item"], {}
    if catalogue is not None:
        names = [x for pattern in _TITLES for x in catalogue if re.search(pattern, str(x), re.I)]
        keys += ["domain"] * ("domain" in catalogue)
        if names:
            catalogue = catalogue.dropna(subset=names[:1])
            ids = catalogue[keys].astype(str).itertuples(index=False, name=None)
            titles = dict(zip(ids, catalogue[names[0]], strict=True))
    ids = shown[keys].astype(str).itertuples(index=False, name=None)
    texts = [str(titles.get(key) or key[0]) for key in ids]
    return [x if len(x) <= _LONGEST_TITLE else x[: _LONGEST_TITLE - 1] + "…" for x in texts]
