"""From the arguments of a call, with their IDs, to a ``Query`` in a model's codes.

A ``History`` holds the events that count for that call alone, beside those that the model has.
"""

from dataclasses import dataclass, replace
from typing import Any, Final, Self, get_args

import numpy as np
import pandas as pd

from xdcf.arrays import UNKNOWN, Codes, Domains, lookup
from xdcf.constraints import Constraint
from xdcf.data.histories import Histories
from xdcf.data.ids import GUEST, NO_DOMAIN, Entities, IdColumn
from xdcf.data.index import Index
from xdcf.data.log.event_log import histories_of
from xdcf.data.reading.side_tables import is_table, read_id_table, read_ids
from xdcf.data.table import Table
from xdcf.errors import DataError, SettingError, UnsupportedError
from xdcf.messages import Message, Option
from xdcf.models.fitted import Fitted
from xdcf.models.updating import read_new, takes_ratings, with_events
from xdcf.ranking.query import Placement, Query
from xdcf.ranking.rules.options import RULES, domain_codes, make_query
from xdcf.runtime import thread_count

# The name in results of someone who is given as nothing but items.
_VISITOR: Final = IdColumn.repeated("visitor", 1)
# The advice for an ID that appears in several domains.
_PASS_DOMAIN: Final = Message("Pass ", Option("domain"), ".")
_PASS_ITEM_DOMAIN: Final = Message("Pass ", Option("item_domain"), ".")
_PLACEMENTS: Final = Constraint(choices=get_args(Placement), optional=True)
_ITEM_PLACEMENTS: Final = Constraint(choices=("together", "audience"), optional=True)


@dataclass(frozen=True, eq=False)
class History:
    """The events of some users. Those whom the model lacks have codes past its own."""

    users: Entities  # their IDs, and their domains
    codes: Codes
    events: Histories  # one for each of ``users``
    kinds: tuple[str, ...]  # the model's, and any that only these events have
    items: tuple[IdColumn, Codes]  # as the caller gave them, and as the model knows them
    is_visit: bool  # they are undated and unrated, though the model has times

    @classmethod
    def of(
        cls, fitted: Fitted[Any], source: Any, asked: IdColumn | None, domain: int, threads: int
    ) -> Self:
        """``source`` is a table, or a list of the items of the one user who is ``asked`` about.

        ``domain`` is the one asked about. Where users are not shared, it is also theirs.
        """
        index, usual = fitted.index, NO_DOMAIN if fitted.index.users.shared else domain
        if _is_bare(source):
            item = read_id_table(source, "item").ids
            table = Table(IdColumn.repeated(GUEST, len(item)), item)
            pairs, user = index.encode(table, usual), np.zeros(len(item), np.int32)
            users, codes = _owner(index, asked, domain, pairs.domain[pairs.item >= 0])
        else:
            table = read_new(fitted, source, guests=())
            if table.order and table.user.is_guest().all():
                raise DataError("The history has orders, but no users. Give every row its user.")
            # Items that all markets sell do not tell where their buyer is.
            is_adrift = index.shared == "items" and table.domain is None and usual == NO_DOMAIN
            pairs, shared = index.encode(table, usual), index.users.shared or is_adrift
            users, user = Entities.encode(table.user, pairs.domain, len(index.domains), shared)
            users = replace(users, home=np.full_like(users.home, NO_DOMAIN)) if is_adrift else users
            codes = len(index.users) + np.arange(len(users), dtype=np.int32)
            codes[user[pairs.user >= 0]] = pairs.user[pairs.user >= 0]
        # An unknown item's row is left out, and may be on the scale of any domain.
        rated = (pairs.item >= 0) & takes_ratings(fitted)[pairs.domain]
        pairs = pairs._replace(user=user)
        events = fitted.log.get(threads).encoded(table, pairs, index, rated, "history")
        histories = histories_of(events, len(users), 1)
        is_bare = np.isnan([table.filled("timestamp"), table.filled("rating")]).all()
        is_visit = bool(is_bare) and fitted.log.get().clock is not None
        return cls(users, codes, histories, events.kinds, (table.item, pairs.item), is_visit)

    def find(self, asked: IdColumn, domain: Domains | np.int16, known: Codes) -> Codes:
        """The codes of the users asked about, given those that the model has for them."""
        places = self.users.find(asked, domain, "user")
        return np.where(places >= 0, lookup(self.codes, places), known)

    def view(self, fitted: Fitted[Any], users: Codes, threads: int) -> tuple[Fitted[Any], Codes]:
        """A model of only these users, which knows their events here, and their codes in it.

        It shares the items' arrays with the whole model, so its cost ignores the model's size.
        """
        involved, codes = np.unique(users, return_inverse=True)
        # The place of each involved user among this history's, or -1.
        place_of = {code: place for place, code in enumerate(self.codes.tolist())}
        place = np.array([place_of.get(code, UNKNOWN) for code in involved.tolist()], np.int32)

        everyone = fitted.index.users
        old = np.where(involved < len(everyone), involved, UNKNOWN)
        homes = np.where(old >= 0, lookup(everyone.home, old), lookup(self.users.home, place))
        # The view's users need no IDs.
        index = fitted.index.with_users(replace(everyone, name=np.zeros_like(old), home=homes))
        view, events = fitted.renumbered(index, old), self.events.of_users(place)
        view = with_events(view, events, self.kinds, threads, learn_items=False)
        return view, np.where(users < 0, UNKNOWN, codes).astype(np.int32)


def _is_bare(source: Any) -> bool:
    """IDs alone, or a table of one column. A single string is a file's name."""
    if is_table(source):
        return getattr(source, "shape", ())[1:] == (1,)
    return not isinstance(source, str)


def _owner(
    index: Index, asked: IdColumn | None, domain: int, domains: Domains
) -> tuple[Entities, Codes]:
    """The one user whose history has items in these ``domains``, and that user's code."""
    if asked is not None and len(asked) != 1:
        problem = f"A history of bare item IDs belongs to one user, not to {len(asked):,}."
        raise SettingError(f"{problem} Give a table of user and item.")
    home, code = np.array([domain], np.int16), np.array([len(index.users)], np.int32)
    if asked is not None:
        known = index.users.find(asked, home, "user", _PASS_DOMAIN)
        code = known if known[0] >= 0 else code
    # A visitor is where their last item is, unless markets share it. No item says no shop.
    if domain == NO_DOMAIN and (index.users.shared or (len(domains) and not index.items.shared)):
        home[0] = domains[-1] if len(domains) else index.items.largest_domain
    ids = _VISITOR if asked is None else asked
    return Entities(ids.names.take(ids.codes), np.zeros(1, np.int32), home, True, ids.id_type), code


def of_users(
    fitted: Fitted[Any], users: Any, k: int, threads: int | None, options: dict[str, Any]
) -> Query:
    """``options`` are the other arguments of ``recommend`` or ``rerank``. It uses them up."""
    domains = domain_codes(fitted.index, options.pop("domain", None))
    history = options.get("history")
    if (placement := options.get("placement")) == "cart":
        raise SettingError("For a cart, give its items as ", Option("basket"), " instead.")
    _PLACEMENTS.check("placement", placement)
    given, owners = [], []
    for name in ("items", "basket"):
        if options.get(name) is not None:
            options[name] = table = read_id_table(options[name], "item")
            given.append(name)
            owners += [] if table.user is None else [table.user]
    if options.get("exclude_seen") is None:
        options["exclude_seen"] = not given and placement != "again"

    ids = None if users is None else read_ids(users, "user")
    if owners and any(each.is_guest().any() for each in owners):
        raise DataError("Give every row of a basket, or of items to rerank, its user.")
    if history is not None:
        history = History.of(fitted, history, ids, _only(domains), thread_count(threads))
        options["history"] = history
    elif ids is None and owners:
        ids = replace(owners[0], codes=pd.unique(owners[0].codes))
    if ids is None and history is None and "basket" in given:
        ids, codes, asked = _VISITOR, np.full(1, -1, np.int32), {}
    else:
        ids, codes = _find_users(fitted.index, ids, domains, history)
        asked = {"user": (ids, codes)}
    if history is not None:
        asked["history item"] = history.items
        if history.is_visit and placement is None and "basket" not in given:
            visitors = history.codes[history.events.counts() > 0]
            options |= {"placement": "visit", "under_way": np.isin(codes, visitors)}
    options["ids"], options["asked"] = ids, asked
    return make_query(fitted.inventory, codes, k, domains, options)


def of_items(fitted: Fitted[Any], items: Any, k: int, **options: Any) -> Query:
    """``options`` are the other arguments of ``similar_items``, and perhaps a ``placement``."""
    domain, item_domain = options.pop("domain", None), options.pop("item_domain", None)
    _ITEM_PLACEMENTS.check("placement", placement := options.get("placement"))
    rules = () if placement == "audience" else {*RULES, "offset", "diversity"} - {"basket", "items"}
    for name in options.keys() - {"placement", *rules}:
        raise TypeError(f"similar_query() got an unexpected keyword argument {name!r}")
    index, ids = fitted.index, read_ids(items, "item")
    if placement == "audience":
        _require_users(index)
    home = np.int16(_only(domain_codes(index, item_domain)))
    codes = index.items.find(ids, home, "item", _PASS_ITEM_DOMAIN)
    if placement == "audience" and index.shared == "items":  # its buyers in that market
        domain = item_domain
    options |= {"similar": True, "ids": ids, "asked": {"item": (ids, codes)}}
    return make_query(fitted.inventory, codes, k, domain_codes(index, domain), options)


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
    homes = np.int16(_only(domains))
    codes = index.users.find(ids, homes, "user", _PASS_DOMAIN)
    return ids, codes if past is None else past.find(ids, homes, codes)


def _require_users(index: Index) -> Entities:
    if not len(index.users):
        ways = "It lists for a ", Option("history"), " or a ", Option("basket"), "."
        raise UnsupportedError("This model holds no users. ", *ways)
    return index.users


def _only(domains: tuple[int, ...]) -> int:
    return domains[0] if len(domains) == 1 else NO_DOMAIN
