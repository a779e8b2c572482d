"""What the codes of a data set stand for: its users, items, domains and scales."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from xdcf.arrays import Array, Codes, Domains, Doubles, Floats, Levels, Mask, lookup
from xdcf.data.ids import NO_DOMAIN, Entities, IdColumn
from xdcf.data.readings import Reading
from xdcf.data.scale import HIGHEST_STARS, LOWEST_STARS, STAR_SPAN, Scale
from xdcf.data.table import Table
from xdcf.errors import DataError
from xdcf.messages import Option, listed
from xdcf.storage.shapes import Sizes, require

Role: TypeAlias = Literal["user", "item"]
Sharing: TypeAlias = Literal["users", "items", "both", "none"]

MAX_DOMAINS: Final = 1000
UNNAMED: Final = ""  # the name of the one domain of data that names none
# The share of its span by which a rating may lie beyond a continuous scale.
_OVERSHOOT: Final = 0.25


class Pairs(NamedTuple):
    """Users and items as codes, with the domain of each pair. Unknown ones have the code -1."""

    user: Codes
    item: Codes
    domain: Domains

    def followed_by(self, other: "Pairs") -> "Pairs":
        user, item = np.append(self.user, other.user), np.append(self.item, other.item)
        return Pairs(user, item, np.append(self.domain, other.domain))

    def take(self, rows: Array | slice) -> "Pairs":
        return Pairs(self.user[rows], self.item[rows], self.domain[rows])


@dataclass(frozen=True)
class Index:
    """Turns IDs into codes and ratings into stars, and both back again."""

    users: Entities
    items: Entities
    domains: tuple[str, ...]  # sorted
    scales: tuple[Scale, ...]  # one for each domain
    unrated: tuple[str, ...] = ()  # the domains with no ratings, whose scales only fill their place
    guests: tuple[str, ...] = ()  # the user IDs that stood for any guest, as they will in new rows
    readings: tuple[Reading, ...] = ()  # how the sources were read, as new rows will be

    @classmethod
    def of(cls, users: Entities, items: Entities, scales: Mapping[str, Scale | None]) -> Self:
        """``scales`` names every domain, and has None for one with no ratings."""
        domains = tuple(sorted(scales))
        # Another domain's scale adds no level to those that predictions are spread over.
        filler = next(filter(None, map(scales.get, domains)), Scale(LOWEST_STARS, HIGHEST_STARS))
        unrated = tuple(name for name in domains if scales[name] is None)
        filled = tuple(scales[name] or filler for name in domains)
        return cls(users, items, domains, filled, unrated)

    @cached_property
    def rated(self) -> Mask:
        """Whether each domain has ratings."""
        return ~np.isin(self.domains, self.unrated)

    @property
    def scale_by_domain(self) -> dict[str, Scale | None]:
        """Each domain's scale, or None if it has no ratings."""
        return dict(zip(self.domains, self.scales, strict=True)) | dict.fromkeys(self.unrated)

    @property
    def shared(self) -> Sharing:
        if self.users.shared:
            return "both" if self.items.shared else "users"
        return "items" if self.items.shared else "none"

    @property
    def has_domains(self) -> bool:
        return self.domains != (UNNAMED,)

    @cached_property
    def levels(self) -> Doubles:
        """The levels of all domains together."""
        return np.unique(np.concatenate([scale.levels for scale in set(self.scales)]))

    @cached_property
    def level_counts(self) -> Codes:
        """How many levels each domain has."""
        return np.array([scale.level_count for scale in self.scales], np.int32)

    @cached_property
    def level_columns(self) -> Codes:
        """By domain and level, the place in ``levels``; one past the end where a scale stops."""
        columns = np.full((len(self.scales), self.level_counts.max()), len(self.levels), np.int32)
        for row, scale in zip(columns, self.scales, strict=True):
            row[: scale.level_count] = np.searchsorted(self.levels, scale.levels)
        return columns

    @cached_property
    def domain_names(self) -> pa.LargeStringArray:
        return pa.array(self.domains, pa.large_string())

    def with_users(self, users: Entities) -> Self:
        """As ``replace``, but keeping what is cached, none of which depends on the users."""
        other = copy(self)
        object.__setattr__(other, "users", users)
        return other

    def entities(self, role: Role) -> Entities:
        return self.users if role == "user" else self.items

    def labels(self, role: Role) -> "pd.Index[Any]":
        """The ID of each code, under its domain where the domains do not share it."""
        entities = self.entities(role)
        ids = pd.Index(entities.values(), name=role)
        if entities.shared or len(self.domains) == 1:
            return ids
        domains = pd.Index(self.domains, name="domain")
        return pd.MultiIndex.from_arrays([domains[entities.home], ids])

    def domain_code(self, name: Any) -> int:
        is_whole = isinstance(name, float) and name.is_integer()  # as a float column's IDs are read
        name = str(int(name) if is_whole else name)
        if name in self.domains:
            return self.domains.index(name)
        if not self.has_domains:
            raise DataError(f"There is no domain {name!r}: this data names no domains.")
        raise DataError(f"There is no domain {name!r}. The domains are {listed(self.domains)}.")

    def domain_codes(self, column: IdColumn | None, rows: int) -> Domains:
        """Each row's domain, or ``NO_DOMAIN`` if the rows give none."""
        if column is None or not self.has_domains:
            return np.full(rows, NO_DOMAIN, np.int16)
        codes = np.zeros(len(column.names), np.int16)
        for used in np.flatnonzero(np.bincount(column.codes)):
            codes[used] = self.domain_code(column.names[used].as_py())
        return codes[column.codes]

    def find(self, table: Table, domain: Domains | None = None) -> Pairs:
        """The codes of a table's rows, whose IDs and domains may be unknown.

        An unknown domain has the code one past the last. A row that has none, in the table or in
        ``domain``, has that of its item if items are not shared, or else ``NO_DOMAIN``.
        """
        if domain is None:
            domain = np.full(len(table), NO_DOMAIN, np.int16)
            if table.domain is not None and self.has_domains:
                domain = table.domain.places_in(self.domains, np.int16)
        item = self.items.find(table.item, domain, "item")
        if not self.items.shared:
            domain = np.where(item >= 0, lookup(self.items.home, item), domain)
        return Pairs(self.users.find(table.user, domain, "user"), item, domain)

    def encode(self, table: Table, usual: int = NO_DOMAIN) -> Pairs:
        """As ``find``, but each row gets a domain, and an unknown one is refused.

        If the rows name none, they are in ``usual``, but for items that appear only elsewhere.
        """
        domain = self.domain_codes(table.domain, len(table))
        if table.domain is None and usual != NO_DOMAIN:
            domain[:] = usual
            absent = self.items.find(table.item, domain, "item") < 0
            domain[absent & self.items.has(table.item)] = NO_DOMAIN
        user, item, domain = self.find(table, domain)
        return Pairs(user, item, self.place(user, item, domain))

    def place(self, user: Codes, item: Codes, domain: Domains) -> Domains:
        """Give each pair without a domain its item's, else its user's, else the largest."""
        if len(self.domains) == 1:
            return np.zeros(len(user), np.int16)
        if not (domain == NO_DOMAIN).any():
            return domain
        homes = [lookup(self.items.home, item, NO_DOMAIN), lookup(self.users.home, user, NO_DOMAIN)]
        # A user who belongs to one domain rates a shared item there.
        for home in reversed(homes) if self.shared == "items" else homes:
            domain = np.where(domain == NO_DOMAIN, home, domain)
        return np.where(domain == NO_DOMAIN, self.items.largest_domain, domain)

    def to_stars(self, ratings: Doubles, domain: Domains) -> Floats:
        low, high = self._by_row(self._ends, domain)
        return (LOWEST_STARS + (ratings - low) * (STAR_SPAN / (high - low))).astype(np.float32)

    def from_stars(self, stars: Array, domain: Domains) -> Doubles:
        """Ratings on each row's own scale, which they never leave."""
        low, high = self._by_row(self._ends, domain)
        position = (stars.astype(np.float64) - LOWEST_STARS) / STAR_SPAN
        return np.minimum(np.maximum(low + position * (high - low), low), high)

    def to_levels(self, stars: Floats, domain: Domains) -> Levels:
        """The nearest level of each row's own scale, counted from 0."""
        steps = self._by_row(self.level_counts - 1, domain).astype(np.float32)
        position = (np.clip(stars, LOWEST_STARS, HIGHEST_STARS) - LOWEST_STARS) / STAR_SPAN
        return np.rint(position * steps).astype(np.uint8)

    def is_like(self, ratings: Doubles, domain: Domains, like: float | None = None) -> Mask:
        lowest = np.full(len(self.scales), np.inf)
        for code in np.flatnonzero(np.bincount(domain)):
            lowest[code] = self.scales[code].lowest_like(like)
        return ratings >= lowest[domain]

    def highest_dislikes(self, like: float | None, domain: int) -> Levels:
        """By domain, the last level below a like. A given ``domain`` is the only one checked."""
        found = {}
        for scale in set(self.scales if domain == NO_DOMAIN else [self.scales[domain]]):
            position = (scale.lowest_like(like) - scale.low) / (scale.high - scale.low)
            level = math.floor(position * (scale.level_count - 1))
            found[scale] = min(max(level, 0), scale.level_count - 2)
        return np.array([found.get(scale, 0) for scale in self.scales], np.uint8)

    def are_off_scale(self, ratings: Doubles, domain: Domains) -> Mask:
        low, high = self._by_row(self._ends, domain)
        # A continuous scale ends where the training ratings happened to, so others may pass it.
        reach = np.array([_OVERSHOOT if scale.step is None else 1e-6 for scale in self.scales])
        slack = self._by_row(reach, domain) * (high - low)
        return (ratings < low - slack) | (ratings > high + slack)

    def require_on_scale(self, ratings: Doubles, domain: Domains, what: str) -> None:
        if (off := self.are_off_scale(ratings, domain)).any():
            row = off.argmax()
            rating, scale = f"the rating {ratings[row]:g}", self.scales[domain[row]]
            problem = f"{rating} is off the model's scale, {scale} ({off.sum()} such rows)."
            advice = " Fix them, or fit on ratings read with a ", Option("scale")
            raise DataError(f"{what}, row {row + 1}: {problem}", *advice, " that holds them.")

    @property
    def sizes(self) -> Sizes:
        counts = len(self.users), len(self.items), len(self.domains)
        return Sizes(*counts, int(self.level_counts.max()), self.level_counts)

    def check_shapes(self, sizes: Sizes) -> None:
        domains = self.domain_names.to_pylist()
        require(0 < len(domains) == len(self.scales) <= MAX_DOMAINS, "each domain needs one scale")
        require(len(set(domains)) == len(domains), "a domain appears twice")
        require(len(self.items), "there are no items")
        for scale in set(self.scales):
            require(np.all(np.diff(scale.levels) > 0), "a scale's levels do not rise")
            scale.lowest_like()

    def _by_row(self, by_domain: Array, domain: Domains) -> Array:
        return by_domain[..., :1] if self._has_one_scale else by_domain.take(domain, axis=-1)

    @cached_property
    def _has_one_scale(self) -> bool:
        return len(set(self.scales)) == 1

    @cached_property
    def _ends(self) -> Doubles:
        return np.array([(scale.low, scale.high) for scale in self.scales], np.float64).T
