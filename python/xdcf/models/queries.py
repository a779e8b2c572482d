"""From the arguments of a call, with their IDs, to a ``Query`` in a model's codes."""

from dataclasses import replace
from typing import Any, Final, get_args

import numpy as np
import pandas as pd

from xdcf.arrays import Codes
from xdcf.constraints import Constraint
from xdcf.data.ids import NO_DOMAIN, Entities, IdColumn
from xdcf.data.index import Index
from xdcf.data.reading.side_tables import read_id_table, read_ids
from xdcf.errors import DataError, SettingError, UnsupportedError
from xdcf.messages import Message, Option
from xdcf.models.fitted import Fitted
from xdcf.models.history import PASS_DOMAIN, VISITOR, History
from xdcf.ranking.placements import Placement
from xdcf.ranking.query import Query
from xdcf.ranking.rules.options import RULES, domain_codes, make_query

_PLACEMENTS: Final = Constraint(choices=get_args(Placement), optional=True)
_ITEM_PLACEMENTS: Final = Constraint(choices=("together", "audience"), optional=True)
_PASS_ITEM_DOMAIN: Final = Message("Pass ", Option("item_domain"), ".")


def of_users(fitted: Fitted[Any], users: Any, k: int, threads: int, **options: Any) -> Query:
    """``options`` are the other arguments of ``recommend`` or ``rerank``."""
    domains, history = domain_codes(fitted.index, options.pop("domain")), options["history"]
    if (placement := options.get("placement")) == "cart":
        raise SettingError("For a cart, give its items as ", Option("basket"), " instead.")
    _PLACEMENTS.check("placement", placement)
    given = [name for name in ("items", "basket") if options.get(name) is not None]
    options |= {name: read_id_table(options[name], "item") for name in given}
    if options.get("exclude_seen") is None:
        options["exclude_seen"] = not given and placement != "again"

    ids = None if users is None else read_ids(users, "user")
    owners = [options[name].user for name in given if options[name].user is not None]
    if any(each.is_guest().any() for each in owners):
        raise DataError("Give every row of a basket, or of items to rerank, its user.")
    if history is not None:
        options["history"] = history = History.of(fitted, history, ids, _only(domains), threads)
    elif ids is None and owners:
        ids = replace(owners[0], codes=pd.unique(owners[0].codes))
    if ids is None and history is None and "basket" in given:
        ids, codes, asked = VISITOR, np.full(1, -1, np.int32), {}
    else:
        ids, codes = _find_users(fitted.index, ids, domains, history)
        asked = {"user": (ids, codes)}
    if history is not None:
        asked["history item"] = history.items
        if history.is_visit and placement is None and "basket" not in given:
            visitors = history.codes[history.events.counts() > 0]
            options |= {"placement": "visit", "under_way": np.isin(codes, visitors)}
    return make_query(fitted.inventory, codes, k, domains, ids=ids, asked=asked, **options)


def of_items(
    fitted: Fitted[Any], items: Any, k: int, domain: Any, item_domain: Any, **options: Any
) -> Query:
    """``options`` are the rules of ``similar_items``, and perhaps another ``placement``."""
    _ITEM_PLACEMENTS.check("placement", placement := options.get("placement"))
    rules = () if placement == "audience" else RULES.keys() - {"basket", "items"}
    for name in options.keys() - {"placement", *rules}:
        raise TypeError(f"similar_query() got an unexpected keyword argument {name!r}")
    index, ids = fitted.index, read_ids(items, "item")
    if placement == "audience":
        _require_users(index)
    home = np.full(len(ids), _only(domain_codes(index, item_domain)), np.int16)
    codes = index.items.find(ids, home, "item", _PASS_ITEM_DOMAIN)
    if placement == "audience" and index.shared == "items":  # its buyers in that market
        domain = item_domain
    options |= {"similar": True, "ids": ids, "asked": {"item": (ids, codes)}}
    return make_query(fitted.inventory, codes, k, domain_codes(index, domain), **options)


def _find_users(
    index: Index, ids: IdColumn | None, domains: tuple[int, ...], past: History | None
) -> tuple[IdColumn, Codes]:
    """The users asked about and their codes. If none are named, those of ``past``, or all."""
    if ids is None:
        users = _require_users(index) if past is None else past.users
        places = np.arange(len(users), dtype=np.int32)
        if domains and not users.shared:
            places = places[np.isin(users.home, domains)]
        return users.column(places), places if past is None else past.codes[places]
    homes = np.full(len(ids), _only(domains), np.int16)
    codes = index.users.find(ids, homes, "user", PASS_DOMAIN)
    return ids, codes if past is None else past.find(ids, homes, codes)


def _require_users(index: Index) -> Entities:
    if not len(index.users):
        ways = "It lists for a ", Option("history"), " or a ", Option("basket"), "."
        raise UnsupportedError("This model holds no users. ", *ways)
    return index.users


def _only(domains: tuple[int, ...]) -> int:
    return domains[0] if len(domains) == 1 else NO_DOMAIN
