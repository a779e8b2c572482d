"""The contract of every model that makes lists."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from xdcf import _core
from xdcf.arrays import Mask, lookup
from xdcf.data.catalogue.matches import NO_MATCHES
from xdcf.data.histories import Histories
from xdcf.data.index import Index
from xdcf.data.log.event_log import EventLog
from xdcf.data.reading.inputs import read_all_features
from xdcf.data.reading.side_tables import read_features
from xdcf.data.roles import check_chosen
from xdcf.data.sparse import Sparse
from xdcf.data.unknown import Unknown
from xdcf.errors import SettingError, UnsupportedError
from xdcf.messages import Option
from xdcf.models import queries, updating
from xdcf.models.audience import audiences
from xdcf.models.base import Model
from xdcf.models.fitted import L
from xdcf.models.settings import Abilities
from xdcf.ranking.lists import Lists
from xdcf.ranking.query import Order, Placement, Query
from xdcf.ranking.ranking import Ranking
from xdcf.ranking.rules.inventory import Inventory
from xdcf.ranking.rules.selection import answer
from xdcf.ranking.training.fitting import RankerSettings

if TYPE_CHECKING:
    from xdcf.models.shop_report import ShopReport


@dataclass(kw_only=True, eq=False, repr=False)
class Recommender(Model[L]):
    """A model that makes lists. ``recommend`` is ``query``, ``lists`` and ``Lists.to_pandas``.

    Settings:
        event_roles: How to take some kinds of event, whatever their names suggest, as in
            ``{"wishlist": "target", "skip": "dislike"}``. ``docs/ranker.md`` has the roles.
    """

    event_roles: Mapping[str, str] | None = None

    abilities = Abilities(recommends=True)
    ranking_type: ClassVar[type] = Ranking

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        placement: Placement | None = None,
        basket: Any = None,
        domain: Any = None,
        by: Order = "relevance",
        allow: Any = None,
        deny: Any = None,
        exclude_seen: bool | None = None,
        history: Any = None,
        like: float | None = None,
        reasons: bool = False,
        columns: Any = None,
        max_per: dict[str, int] | None = None,
        where: Mapping[str, Any] | None = None,
        available_only: bool = True,
        boost: Any = None,
        pin: Mapping[Any, int] | None = None,
        diversity: float = 0,
        offset: int = 0,
        explain: bool = False,
        unknown: Unknown = "warn",
    ) -> pd.DataFrame:
        """The best items for each user: ``user``, ``item``, ``domain``, ``rank`` and ``score``.

        A rating model adds the predicted ``rating``.

        Args:
            users: One ID or a list of them. By default all, or all in ``history``.
            k: The length of each list. It is shorter if too few items are left.
            placement: ``"home"`` is the days ahead, ``"next"`` the next event or order, ``"again"``
                only what the user has bought, and ``"visit"`` what follows in a visit under way.
                By default the first, but a visit for an undated, unrated ``history``.
            basket: The items in a cart, to list the rest of that order: IDs, or a table of user
                and item. ``users`` may then be unknown or left out.
            domain: The domain to list, or several. By default all.
            by: ``"relevance"`` is the item's expected share of the user's events, which a rating
                model multiplies by the probability of a like. ``"rating"`` is the expected rating;
                across scales, ``score`` is that rating with each stretched to run from 1 to 5.
            allow: The only items to list: IDs for all users, or a table of user and item.
            deny: Items never to list, in the same forms.
            exclude_seen: Leave out what the user has rated or has an event with. By default true,
                but for ``"again"`` and a ``basket``.
            history: Events or ratings that count for this call, beside any that the model has
                for the same users; or one visitor's items, as a list of IDs, which may be empty.
            like: The lowest rating that is a like. By default, any above the scale's middle.
            reasons: Add ``reason``, and ``because``: a related item that clearly raised the entry.
            columns: Columns of the catalogue to add, such as ``["title"]``.
            max_per: The most items that a list may hold with one value in a column of the
                catalogue, such as ``{"series": 2}``, or from one ``"domain"``.
            where: Conditions on columns of the catalogue, all of which an item must pass: a value,
                a list, or ``"min"``, ``"max"`` and ``"not"``, as in ``{"price": {"max": 9}}``.
            available_only: Leave out what the catalogue calls a draft, out of stock or the like.
            boost: What multiplies each score to order the list: a column such as ``"margin"``,
                factors by value such as ``{"brand": {"own": 1.5}}``, or a list of those.
            pin: The ranks of some items, as in ``{"sku9": 1}``, where they pass the filters.
            diversity: From 0 to 1, how far to spread a list over unlike items.
            offset: How many entries to skip, for the later pages of a list.
            explain: Add ``generated_review``, which a model of text makes up.
            unknown: What an ID that the model lacks draws: one warning (``"warn"``), an error
                (``"raise"``) or nothing (``"ignore"``). Such a user gets the list for strangers.
        """
        return self._table(self.query, locals())

    def rerank(
        self,
        users: Any,
        items: Any,
        *,
        placement: Placement | None = None,
        basket: Any = None,
        domain: Any = None,
        exclude_seen: bool | None = None,
        history: Any = None,
        reasons: bool = False,
        columns: Any = None,
        where: Mapping[str, Any] | None = None,
        available_only: bool = True,
        boost: Any = None,
        pin: Mapping[Any, int] | None = None,
        diversity: float = 0,
        unknown: Unknown = "warn",
    ) -> pd.DataFrame:
        """Every one of these items in order for each user, as for a category page or a search.

        Those that ``recommend`` could not list, such as unknown ones, come last with a score of 0.

        Args:
            users: As in ``recommend``. With None, those of the table ``items``.
            items: IDs for all users, or a table of user and item.
            placement, basket, domain, history, reasons, columns, unknown: As in ``recommend``.
            exclude_seen: Put what the user has last. By default false.
            where, available_only, boost, pin, diversity: The same. What is filtered out comes last.
        """
        return self._table(self.query, locals())

    def query(self, users: Any = None, k: int = 10, **options: Any) -> Query:
        """A request for ``lists``, in this model's codes.

        Args:
            users, k: As in ``recommend``.
            **options: Its other arguments, but for ``unknown``, which ``Query.report`` takes; and
                the ``items`` of ``rerank``.
        """
        if options.get("like") is not None and not self.abilities.predicts:
            cause = f"{self!r} predicts no ratings"
            raise UnsupportedError(cause, ", so it has no ", Option("like"), ".")
        options["ratings"] = self.abilities.predicts
        return queries.of_users(self._fitted, users, k, self.threads, options)

    def lists(self, query: Query) -> Lists:
        """Answer a ``query``. It warns of nothing: the result carries what was unknown."""
        fitted, threads = self._fitted, self._threads
        model, users, index, inventory = self, query.users, fitted.index, fitted.inventory
        _check_codes(query, index)
        if query.diversity:
            query = query.changed(likeness=inventory.once("likeness", self._likeness))
        if query.history is not None:  # a model of these users alone answers
            fitted, users = query.history.view(fitted, users, threads)
            model, inventory = self._with_fit(fitted), replace(inventory, index=fitted.index)
        if query.placement == "audience":
            lists = audiences(query, inventory, self.lists, threads)
        elif query.similar:
            lists = answer(query, inventory, self.ranking.top, None, threads)
        else:
            log = fitted.log.get(threads)
            profiles = None if log.users is None else log.users.terms.rows(users)
            own = query.changed(users=users, histories=log.prepared, profiles=profiles, now=log.now)
            lists = model._answer(own, inventory, threads)
            lists.find_fallback = partial(_are_strangers, log, own)
            if query.given is not None:
                if query.allowed is not None and query.allow is not None:  # such as other variants
                    lists.complete(query.allow.take(query.allowed[query.allow.columns]))
                lists.complete(query.given)
        lists.query, lists.index = query, index
        return lists

    def similar_items(
        self,
        items: Any,
        k: int = 10,
        *,
        domain: Any = None,
        item_domain: str | None = None,
        allow: Any = None,
        deny: Any = None,
        columns: Any = None,
        max_per: dict[str, int] | None = None,
        where: Mapping[str, Any] | None = None,
        available_only: bool = True,
        boost: Any = None,
        pin: Mapping[Any, int] | None = None,
        diversity: float = 0,
        offset: int = 0,
        unknown: Unknown = "warn",
    ) -> pd.DataFrame:
        """The items most like each: ``item``, ``similar_item``, ``domain``, ``rank``, ``score``.

        They are alternatives: alike by their audience and by their rows of the catalogue.

        Args:
            items: One ID or a list of them.
            k: The length of each list.
            domain: The domain to list, or several. By default all.
            item_domain: The domain of ``items``, for an ID that appears in several.
            allow, deny: The only items to list, and items never to list, as IDs.
            columns, max_per, where, available_only, boost, pin, diversity, offset, unknown: As in
                ``recommend``. An unknown item gets no list, and one that cannot be sold gets one.
        """
        return self._table(self.similar_query, locals())

    def bought_together(
        self,
        items: Any,
        k: int = 10,
        *,
        domain: Any = None,
        item_domain: str | None = None,
        allow: Any = None,
        deny: Any = None,
        columns: Any = None,
        max_per: dict[str, int] | None = None,
        where: Mapping[str, Any] | None = None,
        available_only: bool = True,
        boost: Any = None,
        pin: Mapping[Any, int] | None = None,
        diversity: float = 0,
        offset: int = 0,
        unknown: Unknown = "warn",
    ) -> pd.DataFrame:
        """The complements of each item, which share its orders more than chance would have it.

        Args:
            items, k, domain, item_domain, allow, deny, columns, max_per, unknown: As in
                ``similar_items``, whose columns the table has.
            where, available_only, boost, pin, diversity, offset: As in ``recommend``.
        """
        return self._table(self.similar_query, locals() | {"placement": "together"})

    def audience(
        self, items: Any, k: int = 10, *, item_domain: str | None = None, unknown: Unknown = "warn"
    ) -> pd.DataFrame:
        """The likeliest new buyers of each item: ``item``, ``user``, ``rank`` and ``score``.

        The score is the user's expected share of them. A description in the catalogue is enough.

        Args:
            items, k, unknown: As in ``similar_items``.
            item_domain: The domain of ``items``. Where markets share them, the one to draw on.
        """
        return self._table(self.similar_query, locals() | {"placement": "audience"})

    def similar_query(self, items: Any, k: int = 10, **options: Any) -> Query:
        """A request for ``lists`` of similar items, in this model's codes.

        Args:
            items, k: As in ``similar_items``.
            **options: Its other arguments, but for ``unknown``, which ``Query.report`` takes. With
                ``placement="together"`` it is ``bought_together``, and ``"audience"`` that call.
        """
        return queries.of_items(self._fitted, items, k, **options)

    def fold_in(
        self, ratings: Any = None, *, item_features: Any = None, user_features: Any = None
    ) -> Self:
        """A new model that also knows these events, their users and their items, without a refit.

        Every model's lists learn from them. Of predicted ratings, only those of BayesCF, CFMPM and
        TLMPM do. Rows that the model has already, or has forgotten, are left out.

        Args:
            ratings: Ratings or events: anything that ``read_events`` takes, in the model's domains.
            item_features: New or changed rows of the catalogue, with the columns of the fit.
            user_features: The same for users.
        """
        features = read_all_features(item_features, user_features, self.index)
        with self._within_memory():
            fitted = updating.fold_in(self._fitted, ratings, features, self._threads)
        return self._with_fit(fitted)

    def with_catalogue(self, table: Any) -> Self:
        """A new model with these values, such as today's stock and prices. Nothing is learned.

        Args:
            table: As ``item_features``, with any of the items and any columns, new ones too. They
                count for rules and display, and all other values stay.
        """
        features = read_features(table, "item", self.index)
        return self._with_fit(updating.with_catalogue(self._fitted, features, self._threads))

    def report(self, users: Any = None) -> "ShopReport":
        """How the lists do, in plain words. Its ``to_html`` writes one page for a merchandiser.

        Args:
            users: Customers whose lists it shows under their IDs. By default it names nobody.
        """
        from xdcf.models.shop_report import ShopReport

        return ShopReport.of(self, users)

    def fit_ranker(self) -> Self:
        """Fit the ranking behind a rating model's lists now, and return the model.

        Otherwise the first list, ``save``, ``fold_in`` or ``forget`` does. It can take as long as
        the fit itself, which a program that only predicts ratings is spared.
        """
        self._fitted.ranking.get(self._threads)
        return self

    @property
    def ranking(self) -> Any:
        """What scores its lists: a ``Ranking``, whose scorers name their signals and features."""
        return self._fitted.ranking.get(self._threads)

    @property
    def matches(self) -> pd.DataFrame:
        """The items of shops that share no ID that its lists take for one product, and why."""
        found = self.ranking.matches if isinstance(self.ranking, Ranking) else None
        return (found or NO_MATCHES).table(self.index, self.event_log.items)

    @property
    def event_log(self) -> EventLog:
        """What it keeps of its data: the events, their kinds and roles, and the catalogues."""
        return self._fitted.log.get(self._threads)

    @property
    def histories(self) -> Histories:
        """Each user's events, in this model's codes."""
        return self.event_log.histories

    @property
    def seen(self) -> Sparse:
        """Users by items: what ``exclude_seen`` leaves out."""
        return self.event_log.prepared.seen(len(self.index.items)).sorted()

    def items_of(self, domain: int) -> Mask:
        """Which items appear in the ``domain`` of this code."""
        return self._fitted.inventory.items_of(domain)

    def check_settings(self, loading: bool = False) -> None:
        super().check_settings(loading)
        check_chosen(self.event_roles)

    def _fit_ranking(self, index: Index, log: EventLog, threads: int, cut: str) -> Any:
        return self._ranker_settings().fit(index, log, cut, threads)

    def _update_ranking(self, earlier: Any, index: Index, log: EventLog, threads: int) -> Any:
        return self._ranker_settings().update(earlier, index, log, threads)

    def _ranker_settings(self) -> RankerSettings:
        return RankerSettings(self.seed)

    def _likeness(self) -> _core.Likeness:
        log = self.event_log
        rows = log.product_codes(len(self.index.items))
        vectors = np.zeros((len(rows), 0), np.float32)
        if isinstance(self.ranking, Ranking):
            vectors = self.ranking.vectors()
        elif log.items is None:
            cause = f"{self!r} learns nothing of which items are alike."
            raise UnsupportedError(Option("diversity"), f" needs a catalogue, since {cause}")
        return _core.Likeness(rows, vectors, log.items and log.items.terms)

    def _table(self, query_of: Callable[..., Query], arguments: dict[str, Any]) -> pd.DataFrame:
        """``arguments`` are all those of a public method, so that none is passed on by hand."""
        options = arguments.copy()
        del options["self"], options["unknown"]
        query = query_of(**options)
        query.report(arguments["unknown"])
        return self.lists(query).to_pandas()

    def _answer(self, query: Query, inventory: Inventory, threads: int) -> Lists:
        """The lists for a query that has its histories. A rating model adds its predictions."""
        if query.by == "rating":
            raise UnsupportedError(f"{self!r} predicts no ratings, so it cannot list by them.")
        if query.explain:
            raise UnsupportedError(f"{type(self).__name__} writes no text; DHCD and CFGCN do.")
        return answer(query, inventory, self._fitted.ranking.get(threads).top, None, threads)


def _check_codes(query: Query, index: Index) -> None:
    users, visitors = query.users, 0 if query.history is None else len(query.history.codes)
    count = len(index.items) if query.similar else len(index.users) + visitors
    if users.size and users.item(users.argmax()) >= count:  # ``max`` takes longer to start
        raise SettingError("The query's users hold a code that the model lacks.")
    if query.domains and not all(0 <= code < len(index.domains) for code in query.domains):
        raise SettingError("The query's domains hold a code that the model lacks.")


def _are_strangers(log: EventLog, query: Query) -> Mask:
    """Which of its users have no events, basket or features."""
    starts, users = log.histories.starts, query.users
    no_events = (users < 0) | (starts[users] == starts[users + 1])
    if query.baskets is not None:
        no_events &= query.baskets.counts() == 0
    return no_events if log.users is None else no_events & ~lookup(log.users.described, users)
