"""``history=``: events that count for one call, beside those that the model has."""

from dataclasses import dataclass, replace
from typing import Any, Final, Self

import numpy as np

from xdcf.arrays import UNKNOWN, Codes, Domains, lookup
from xdcf.data.histories import Histories
from xdcf.data.ids import GUEST, NO_DOMAIN, Entities, IdColumn
from xdcf.data.index import Index
from xdcf.data.log.event_log import histories_of
from xdcf.data.reading.side_tables import is_table, read_id_table
from xdcf.data.table import Table
from xdcf.errors import DataError, SettingError
from xdcf.messages import Message, Option
from xdcf.models.fitted import Fitted
from xdcf.models.folding import read_new, takes_ratings, with_events

# The name in results of someone who is given as nothing but items.
VISITOR: Final = IdColumn.repeated("visitor", 1)
# The advice for an ID that appears in several domains.
PASS_DOMAIN: Final = Message("Pass ", Option("domain"), ".")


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

    def find(self, asked: IdColumn, domain: Domains, known: Codes) -> Codes:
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
        view = fitted.renumbered(index, old)
        view = with_events(view, self.events.of_users(place), self.kinds, threads)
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
        raise SettingError(
            f"A history of bare item IDs belongs to one user, not to {len(asked):,}. "
            "Give a table of user and item."
        )
    home, code = np.array([domain], np.int16), np.array([len(index.users)], np.int32)
    if asked is not None:
        known = index.users.find(asked, home, "user", PASS_DOMAIN)
        code = known if known[0] >= 0 else code
    # A visitor is where their last item is, unless markets share it. No item says no shop.
    if domain == NO_DOMAIN and (index.users.shared or (len(domains) and not index.items.shared)):
        home[0] = domains[-1] if len(domains) else index.items.largest_domain
    ids = VISITOR if asked is None else asked
    return Entities(ids.names.take(ids.codes), np.zeros(1, np.int32), home, True, ids.id_type), code
