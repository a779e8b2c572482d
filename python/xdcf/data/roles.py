"""What each kind of event says about a user's interest in an item."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Final, Self

import numpy as np

from xdcf.arrays import Array, Domains, Floats, Levels, cross_counts
from xdcf.data.events import Events, find_kind
from xdcf.data.table import OTHER_KIND
from xdcf.data.vocabulary import MEANINGS
from xdcf.errors import DataError, SettingError, warn
from xdcf.messages import ColumnOption, Message, Option, listed

# The bits of an event's flags, as in interest.hpp.
INTEREST: Final = 1  # it counts for its item, and says something of the user's taste
WANTED: Final = 2  # lists predict such events
SEEN: Final = 4  # ``exclude_seen`` leaves its item out
PURCHASE: Final = 8  # a return can cancel it
RETURN: Final = 16
DISLIKE: Final = 32
RATED: Final = 64

ROLES: Final = {
    "target": INTEREST | WANTED | SEEN,
    "evidence": INTEREST,
    "ignored": 0,
    "return": RETURN | SEEN,
    "dislike": DISLIKE | SEEN,
}
RATING_KIND: Final = "rating"  # the kind of the ratings' rows, beside interactions that have kinds
# What ``event_roles`` calls a rating of at most ``_LOW_STARS``, on a scale from 1 to 5.
LOW_RATING: Final = "low rating"
_LOW_STARS: Final = 1.5
# Fewer would leave the blend too few held-out cases to learn from.
_ENOUGH_PURCHASES: Final = 200
RATINGS_SAMPLED: Final = 20_000
_SETTING: Final = Option("event_roles", flag="event-role")


@dataclass(frozen=True)
class Roles:
    """The role of each kind of event in a fit, and so in its updates and in histories."""

    by_kind: dict[str, str] = field(default_factory=dict)  # a key of ``ROLES`` for each name
    usual: str = "target"  # of any other kind that does not plainly mean no interest
    pooled: tuple[int, ...] = ()  # the domains with no target event, where evidence stands in
    amounts: tuple[int, ...] = ()  # the domains whose lowest ratings are no dislikes

    @classmethod
    def of(cls, events: Events, settings: Mapping[str, Any], rows: Array | None = None) -> Self:
        """For a model with these ``settings``. Each event may stand for several ``rows``."""
        if events.returns == len(events):
            problem = "Every quantity is negative, so every row is a return."
            ignore = ColumnOption("quantity", False)
            raise DataError(problem, " If they are sales, ignore the column with ", ignore, ".")
        kinds, target = events.kinds, settings.get("target")
        counts: Array = np.zeros((len(events.domains), 0))
        if events.kind is not None:
            counts = cross_counts(events.domain, events.kind, (len(counts), len(kinds)), rows)
        roles = cls.with_targets(_targets(kinds, counts.sum(axis=0), target))
        by_kind = {name: roles.of_kind(name) for name in kinds}
        for given, role in (settings.get("event_roles") or {}).items():
            names = kinds_named(given, [*kinds, LOW_RATING])
            if not names:
                warn(_SETTING, f" names {given!r}, but no event is of that kind.")
            by_kind |= dict.fromkeys(names or [given], role)
        roles = replace(roles, by_kind=by_kind)

        has_targets = counts[:, np.isin(kinds, roles.targets)].any(axis=1)
        if kinds and not has_targets.any():
            problem = f"No kind of event here means interest in an item: they are {listed(kinds)}."
            raise DataError(problem, " If one does, name it, as in ", target_option(kinds[0]), ".")
        if target is None:
            pooled = np.flatnonzero(counts.any(axis=1) & ~has_targets)
            roles = replace(roles, pooled=tuple(pooled.tolist()))
        if events.rating is None or not events.index.rated.any():
            return roles
        some = slice(None, None, len(events) // RATINGS_SAMPLED + 1)
        stars = events.index.to_stars(events.rating[some], events.domain[some])
        return roles.with_ratings(stars, events.domain[some])

    @classmethod
    def with_targets(cls, kinds: Sequence[str]) -> Self:
        """Other kinds of interest are then evidence. With no ``kinds``, all are targets."""
        return cls(dict.fromkeys(kinds, "target"), "evidence" if kinds else "target")

    def with_ratings(self, stars: Floats, domain: Domains) -> Self:
        """Where most of these ratings are low, they are amounts such as plays, and all count.

        But two values alone are a thumb up or down.
        """
        amounts = []
        for code in np.unique(domain).tolist():
            own = stars[(domain == code) & (stars > 0)]
            if len(own) and np.median(own) <= _LOW_STARS and len(np.unique(own)) != 2:
                amounts.append(code)
        return replace(self, amounts=tuple(amounts))

    @property
    def targets(self) -> list[str]:
        return [x for x, role in self.by_kind.items() if role == "target" and x != LOW_RATING]

    @property
    def pools_kinds(self) -> bool:
        """Whether a wanted event may well be no purchase."""
        others = set(self.targets) - {RATING_KIND, OTHER_KIND}
        return len(self.targets) > 1 and any(meaning_of(x) != "purchase" for x in others)

    def of_kind(self, name: str) -> str:
        if known := find_kind(name, list(self.by_kind)):
            return self.by_kind[known]
        return meaning if (meaning := meaning_of(name)) in ROLES else self.usual

    def is_plain(self, name: str) -> bool:
        """Whether a kind that the fit had no event of has a role all the same."""
        return bool(find_kind(name, list(self.by_kind))) or meaning_of(name) in ROLES

    def flags(self, events: Any, kinds: Sequence[str]) -> Levels:
        """Each event's bits, before any cancels another. They are ``Events`` or ``Histories``."""
        if events.kind is None:
            flags = np.full(len(events), ROLES["target"] | PURCHASE, np.uint8)
        else:
            flags = self._by_code(kinds)[events.kind]
        if self.pooled:
            stands_in = np.isin(events.domain, self.pooled) & (flags & INTEREST > 0)
            flags[stands_in] |= ROLES["target"]
        if events.quantity is not None and (back := events.quantity < 0).any():
            # Taking something out of a cart is no return.
            flags[back] = np.where(flags[back] & (PURCHASE | RETURN), ROLES["return"], 0)
        if (stars := getattr(events, "stars", None)) is not None:
            flags |= (stars > 0) * np.uint8(RATED | SEEN)
            if (role := self.by_kind.get(LOW_RATING, "dislike")) != "target":
                low = (stars > 0) & (stars <= _LOW_STARS)
                if self.amounts and LOW_RATING not in self.by_kind:
                    low &= ~np.isin(events.domain, self.amounts)
                flags[low] = ROLES[role] | RATED | SEEN
        return flags

    def notes(self, events: Events) -> list[str]:
        """How each kind of these events is taken, and how to say otherwise."""
        roles, domains = {repr(name): self.of_kind(name) for name in events.kinds}, events.domains
        if events.rating is not None and len(self.amounts) < events.index.rated.sum():
            roles[f"a {LOW_RATING!r} (one star)"] = self.by_kind.get(LOW_RATING, "dislike")
        by_role = {role: [name for name in roles if roles[name] == role] for role in ROLES}
        parts = [f"{', '.join(names)} as {role}" for role, names in by_role.items() if names]
        taken = Message(f"Took {'; '.join(parts)}. ", _SETTING, " overrides this.")
        notes: list[str] = [taken] if parts else []
        if pooled := [domains[code] for code in self.pooled]:
            notes.append(f"In {listed(pooled)}, which has no target event, evidence is the target.")
        if self.amounts and LOW_RATING not in self.by_kind:
            where = f" in {listed([domains[x] for x in self.amounts])}" if any(domains) else ""
            notes.append(f"Most ratings{where} are low, so they are amounts and all count.")
        return notes

    def _by_code(self, kinds: Sequence[str]) -> Levels:
        meanings, flags = list(map(meaning_of, kinds)), [ROLES[self.of_kind(x)] for x in kinds]
        for code, (name, meaning) in enumerate(zip(kinds, meanings, strict=True)):
            # Where no kind is called a purchase, the target is one.
            stands_for_one = name == OTHER_KIND or not {"purchase", "loan"} & set(meanings)
            if meaning == "purchase" or (stands_for_one and flags[code] & WANTED):
                flags[code] |= PURCHASE
        return np.array(flags, np.uint8)


def check_chosen(chosen: Any) -> None:
    """Refuse a value that the setting ``event_roles`` cannot have."""
    pairs = chosen.items() if isinstance(chosen, Mapping) else [(None, None)]
    if chosen is not None and not all(isinstance(x, str) and y in tuple(ROLES) for x, y in pairs):
        roles = f"one of the roles {listed(list(ROLES))}"
        raise SettingError(_SETTING, f" gives each kind of event {roles}, not {chosen!r}.")


def kinds_named(name: str, kinds: Sequence[str]) -> list[str]:
    """Those of ``kinds`` that differ from this name in case or padding at most."""
    return [kind for kind in kinds if find_kind(name, [kind])]


def target_option(kind: str) -> Option:
    return Option("target", kind, flag="target-event")


def _targets(kinds: Sequence[str], counts: Array, target: str | None) -> list[str]:
    """The kinds that ``target`` names; without one, the purchases if there are enough."""
    if target is None:
        bought = [name for name in kinds if meaning_of(name) == "purchase"]
        are_enough = counts[np.isin(kinds, bought)].sum() >= _ENOUGH_PURCHASES
        return [*bought, *{RATING_KIND, OTHER_KIND}.intersection(kinds)] if are_enough else []
    if not kinds_named(target, kinds):
        found = f"The kinds are {listed(kinds)}" if kinds else "They have no column of kinds"
        raise SettingError(target_option(target), f" is no kind of event here. {found}.")
    return kinds_named(target, kinds)


@lru_cache(maxsize=1024)
def meaning_of(name: str) -> str | None:
    """A key of ``MEANINGS``, for a name such as ``removeFromCart`` or ``Order Completed``."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name[:100]).lower().strip()
    return next((key for key, pattern in MEANINGS.items() if re.search(pattern, words)), None)
