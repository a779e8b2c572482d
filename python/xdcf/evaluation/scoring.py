"""What is measured: the metrics, how lists are made, and which rows are relevant."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Self, get_args

import numpy as np

from xdcf.arrays import Codes, Mask
from xdcf.constraints import Constraint
from xdcf.data.events import Events, Ratings
from xdcf.data.roles import WANTED, Roles
from xdcf.errors import DataError, SettingError, UnsupportedError
from xdcf.evaluation.metrics import LIST_METRICS, RATING_METRICS
from xdcf.evaluation.models_compared import Compared, OwnModel, common_settings, name_of
from xdcf.messages import Option
from xdcf.ranking.placements import Placement
from xdcf.ranking.query import LENGTHS, ORDERS, Order, Query

_PLACEMENTS: Final = Constraint(choices=(*get_args(Placement), "cart", "audience"), optional=True)


@dataclass(frozen=True)
class Scoring:
    """``evaluate`` says what each field means. A plain ``ndcg`` is at the first of ``lengths``."""

    metrics: tuple[str, ...]
    domain: str | None = None
    lengths: tuple[int, ...] = (10,)
    roles: Roles = field(default_factory=Roles)
    by: Order = "relevance"
    like: float | None = None
    exclude_seen: bool | None = None
    negatives: int | None = None
    placement: str | None = None
    seed: int = 0  # of the draws of carts and visits

    def __post_init__(self) -> None:
        for length in self.lengths or [None]:  # so that no length at all is refused too
            LENGTHS.check("k", length)
        ORDERS.check("by", self.by)
        _PLACEMENTS.check("placement", placement := self.placement)
        if self.exclude_seen is None:
            object.__setattr__(self, "exclude_seen", placement not in ("again", "cart"))
        Constraint(bool).check("exclude_seen", self.exclude_seen)
        Constraint(int, low=1, optional=True).check("negatives", self.negatives)
        if placement and not self.of_lists:
            raise SettingError(Option("placement"), " is for metrics of lists, such as ndcg.")
        clashes = {
            "by": placement and self.by == "rating",
            "negatives": self.negatives and placement not in (None, "home", "next"),
            "exclude_seen": placement == ("again" if self.exclude_seen else "audience"),
        }
        for name in filter(clashes.get, clashes):
            option = Option(name, getattr(self, name))
            raise SettingError(Option("placement", placement), " does not go with ", option, ".")

    @classmethod
    def of(
        cls,
        models: Collection[Compared],
        data: Events,
        metrics: str | Sequence[str],
        domain: str | None,
        k: int | Sequence[int],
        **options: Any,
    ) -> Self:
        """Check, before any fit, that these models can be measured so."""
        names, given = list[str](), lengths_of(k)
        lengths = list(given)
        for metric in [metrics] if isinstance(metrics, str) else metrics or [""]:
            name, _, length = str(metric).partition("@")
            known = LIST_METRICS if length else RATING_METRICS + LIST_METRICS
            Constraint(choices=known).check("A metric", name)
            if length:
                lengths.append(int(length) if length.isdecimal() else 0)
            at_each = metric in LIST_METRICS and len(given) > 1
            names += [f"{name}@{each}" for each in given] if at_each else [metric]
        settings = common_settings(models)
        roles = Roles.of(data, settings) if data.kinds else Roles()
        scoring = cls(tuple(dict.fromkeys(names)), domain, lengths_of(lengths), roles, **options)

        rated = in_domain(data, domain) & has_rating(data)
        first = next(iter(scoring.of_ratings), None)
        if first and not rated.any():
            raise DataError(f"The test rows have no ratings, so there is no {first}. Try ndcg.")
        if not len(data.index.users) and scoring.placement != "cart":
            raise DataError("With no users, only ", Option("placement", "cart"), " can be scored.")
        for model in models:
            name = name_of(model)
            if isinstance(model, OwnModel) and scoring.placement in ("visit", "cart", "audience"):
                option = Option("placement", scoring.placement)
                raise UnsupportedError(option, f" needs an xdcf model, and {name} is not one.")
            if first and not model.abilities.predicts:
                raise UnsupportedError(f"{name} predicts no ratings, so has no {first}. Try ndcg.")
            if "log_loss" in names and isinstance(model, OwnModel):
                raise UnsupportedError(f"log_loss needs an xdcf model, and {name} is not one.")
            if scoring.of_lists and not model.abilities.recommends:
                raise UnsupportedError(f"List metrics need a recommend method, which {name} lacks.")
        return scoring

    @property
    def of_ratings(self) -> list[str]:
        return [metric for metric in self.metrics if metric in RATING_METRICS]

    @property
    def of_lists(self) -> list[str]:
        return [metric for metric in self.metrics if metric not in RATING_METRICS]

    @property
    def targets(self) -> list[str]:
        """The kinds of event that are relevant, unless all that show interest are."""
        return [] if self.roles.usual == "target" or self.roles.pooled else self.roles.targets

    def having(self, events: Events, flag: int) -> Mask:
        """The events that are ``WANTED``, or that count as ``SEEN``."""
        return self.roles.flags(events, events.kinds) & flag > 0

    def has_owner(self, data: Events) -> Mask:
        """The rows of users, and for carts those of guests' orders too."""
        return (data.user >= 0) | (self.placement == "cart" and data.in_order)

    def relevant(self, data: Events, rows: Mask) -> Mask:
        """Those of ``rows`` that a list should hold: of the target kind, and liked if rated."""
        relevant = rows & self.has_owner(data) & self.having(data, WANTED)
        if data.rating is not None:
            rated = relevant & has_rating(data)
            relevant[rated] = data.index.is_like(data.rating[rated], data.domain[rated], self.like)
        return relevant

    def query(self, users: Codes, k: int, domains: tuple[int, ...]) -> Query:
        query = Query(users, k, domains, self.by, self.like, bool(self.exclude_seen))
        return query.changed(placement=self.placement, similar=self.placement == "audience")


def lengths_of(k: Any) -> tuple[int, ...]:
    return tuple(dict.fromkeys(k)) if np.ndim(k) == 1 else (k,)


def has_rating(data: Events) -> Mask:
    """Which rows have a rating, in a domain that has a scale."""
    if data.rating is None or (isinstance(data, Ratings) and not data.has_scale):
        return np.zeros(len(data), bool)
    return ~np.isnan(data.rating) & data.index.rated[data.domain]


def in_domain(data: Events, domain: str | None) -> Mask:
    """The rows of this domain, or with None every row."""
    if domain is None:
        return np.ones(len(data), bool)
    return data.domain == data.index.domain_code(domain)
