"""A few users' lists with and without the other data, for the report's page."""

from typing import Final

import numpy as np
import pandas as pd

from xdcf.arrays import Array, Codes, Mask
from xdcf.data.catalogue.identity import title_columns
from xdcf.data.ids import IdColumn
from xdcf.data.matching import among
from xdcf.data.table import Table
from xdcf.evaluation.harness import Harness
from xdcf.evaluation.models_compared import Compared
from xdcf.evaluation.side_data import side_frame
from xdcf.evaluation.uncertainty import group_of

_COLUMNS: Final = ["user", "group", "list", "item", "domain", "title", "wanted"]
_USERS: Final = 3
_DRAWN: Final = 100  # of each group, among whom the examples are chosen
_ITEMS: Final = 5
_PAST_ITEMS: Final = 3  # in the target, and as many elsewhere
_LONGEST_TITLE: Final = 90


def example_lists(
    model: Compared, harness: Harness, members: Mask, seed: int
) -> pd.DataFrame | None:
    """The top of some members' lists. ``user`` is their code in the split, and ``item`` an ID."""
    data, index, (relevant, _) = harness.split.ratings, model.index, harness.relevant
    users = np.unique(data.user[relevant])
    users = np.random.default_rng([seed, 4]).permutation(users[members[users]])
    groups = pd.Series(users).groupby(group_of(harness.known_counts[users]).codes)
    if not len(users := groups.head(_DRAWN).to_numpy()):
        return None
    target, domain = harness.scoring.domain or "", index.domain_code(harness.scoring.domain)
    ids = data.index.users.column(users)
    known = index.users.find(ids, np.full(len(users), domain, np.int16), "user")
    items = model.lists(harness.scoring.query(known, _ITEMS, (domain,))).items
    row, rank = (items >= 0).nonzero()
    item = index.items.column(items[row, rank])
    listed = data.index.find(Table(ids.take(row), item, IdColumn.repeated(target, len(row))))
    hit = among(listed, data.pairs.take(relevant))
    columns = {"user": users[row], "item": item.values(), "domain": target, "wanted": hit}
    return pd.DataFrame(columns).assign(dcg=hit / np.log2(rank + 2))


def examples_of(
    harness: Harness, alone: pd.DataFrame | None, together: pd.DataFrame | None
) -> pd.DataFrame:
    """A few typical users' two lists, and what they liked or chose in training."""
    if alone is None or together is None or (alone.empty and together.empty):
        return pd.DataFrame(columns=_COLUMNS)
    data, target = harness.split.ratings, harness.scoring.domain
    users = _typical_users(alone, together, harness.known_counts)
    rows = harness.scoring.relevant(data, harness.split.in_train & np.isin(data.user, users))
    past = data.take(rows).to_pandas().assign(user=data.user[rows], wanted=False)
    past = past if "domain" in past else past.assign(domain=target)
    past = past.sort_values([x for x in ("timestamp", "rating") if x in past], kind="stable")[::-1]
    past = past.drop_duplicates(["user", "item", "domain"])
    past = past.groupby(["user", past["domain"] == target]).head(_PAST_ITEMS)

    lists = {"history": past, "alone": alone, "together": together}
    shown = pd.concat([each.assign(list=name) for name, each in lists.items()])
    shown = pd.concat([shown[shown["user"] == user] for user in users], ignore_index=True)
    codes = shown["user"].to_numpy(np.int32)
    shown["user"], shown["title"] = data.index.users.values(codes), _titles(shown, harness)
    return shown.assign(group=np.asarray(group_of(harness.known_counts[codes])))[_COLUMNS]


def _typical_users(alone: pd.DataFrame, together: pd.DataFrame, known: Array) -> Codes:
    """From each of the coldest groups, the user whose change in DCG is nearest the group's mean.

    One drawn blindly could mislead either way. Among equals, the lists with most to show win.
    """
    before, after = (each.groupby("user")["dcg"].sum() for each in (alone, together))
    users = pd.DataFrame({"before": before, "after": after}).fillna(0)
    users = users.assign(known=known[users.index], group=group_of(known[users.index]).codes)
    change = users["after"] - users["before"]
    users["deviation"] = (change - change.groupby(users["group"]).transform("mean")).abs()
    users = users.sort_values(["deviation", "after"], ascending=[True, False])
    users["turn"] = users.groupby("group").cumcount()
    return users.sort_values(["turn", "known"]).head(_USERS).sort_values("known").index.to_numpy()


def _titles(shown: pd.DataFrame, harness: Harness) -> list[str]:
    """Each item's title, or its ID if it has none."""
    features = harness.side.get("item_features")
    catalogue = pd.DataFrame() if features is None else side_frame("item", features)
    keys, titles = ["item", "domain"] if "domain" in catalogue else ["item"], {}
    if names := title_columns(list(catalogue)):
        catalogue = catalogue.dropna(subset=names[:1])
        ids = map(tuple, catalogue[keys].astype(str).values)
        titles = dict(zip(ids, catalogue[names[0]], strict=True))
    texts = [str(titles.get(tuple(key)) or key[0]) for key in shown[keys].astype(str).values]
    return [x if len(x) <= _LONGEST_TITLE else x[: _LONGEST_TITLE - 1] + "…" for x in texts]
