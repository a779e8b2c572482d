"""The shapes and ranges of what each model learns, which ``load`` holds a file to.

A check is found by the name of the class that it takes, so that opening one model imports no other.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any, Final, TypeAlias

import numpy as np

from xdcf.arrays import padded
from xdcf.data.scale import MAX_LEVELS
from xdcf.models.consistency import Sizes, compressed, require, shaped, sorted_rows, within
from xdcf.models.exposure.factors import item_groups
from xdcf.models.exposure.model import MIX_SIZE

if TYPE_CHECKING:
    from xdcf.models import link, offsets
    from xdcf.models.bayes import chain, posterior
    from xdcf.models.classical import cbs, cbt, cfopm, mf, pcc
    from xdcf.models.exposure import model
    from xdcf.models.neural import learned, prior, shapes
    from xdcf.models.psychometric import parameters

_Check: TypeAlias = Callable[[Any, Sizes], None]

_CHECKS: Final[dict[str, _Check]] = {}
_MOST_FACTORS: Final = 256
_NOT_NEGATIVE: Final = (0, np.inf)


def check_layout(part: Any, sizes: Sizes) -> None:
    """Check a dataclass and all those inside it."""
    for each in fields(part):
        if is_dataclass(inner := getattr(part, each.name)):
            check_layout(inner, sizes)
    for kind in reversed(type(part).__mro__):
        if check := _CHECKS.get(f"{kind.__module__.rpartition('.')[2]}.{kind.__name__}"):
            check(part, sizes)


def _checks(check: _Check) -> _Check:
    _CHECKS[check.__annotations__["part"]] = check
    return check


@_checks
def _link(part: link.Link, n: Sizes) -> None:
    shaped(part, slopes=n.domains, cuts=(n.domains, n.levels - 1))
    require((part.cuts[:, :-1] <= part.cuts[:, 1:]).all(), "the link's cuts do not rise")


@_checks
def _offsets(part: offsets.ShrunkOffsets, n: Sizes) -> None:
    shaped(part, domain=n.domains, user=n.users, item=n.items)
    within(part, user_shrink=_NOT_NEGATIVE, item_shrink=_NOT_NEGATIVE)


@_checks
def _exposure(part: model.Exposure, n: Sizes) -> None:
    items, near, rank = part.items, part.items.neighbours, padded(part.users.shape[1])
    groups, group_count = item_groups(n.index)
    require(rank <= _MOST_FACTORS, "exposure has too many factors")
    require(items.group_count == group_count, "exposure has the wrong number of groups")
    require(np.array_equal(items.groups, groups), "exposure's groups are not the items' domains")
    shaped(part, users=(n.users, rank))
    shaped(items, factors=(n.items, rank), popularity=n.items)
    compressed(near.starts, n.items, near.items, n.items)
    shaped(near, weights=len(near.items))
    shaped(part, mixes=(group_count, MIX_SIZE))
    within(part, mixes=_NOT_NEGATIVE, power=(0, 10))


@_checks
def _domain_terms(part: chain.DomainTerms, n: Sizes) -> None:
    count, by_level = n.domains, (n.domains, n.levels)
    require(np.array_equal(part.level_counts, n.index.level_counts), "the levels are miscounted")
    shaped(part, style_starts=count, gaps=by_level, anchors=by_level, locations=count)
    shaped(part, user_loadings=count, item_loadings=count, factor_scales=count)
    within(part, style_starts=(0, count * MAX_LEVELS), gaps=_NOT_NEGATIVE)


@_checks
def _posterior(part: posterior.Posterior, n: Sizes) -> None:
    styles = part.domains.styles
    within(part, factors=(0, _MOST_FACTORS - 1), styles=(styles, styles), seed=_NOT_NEGATIVE)
    shaped(part, correlation=(n.domains, n.domains))
    cuts = len(part.habits.cuts)
    require(0 < cuts < MAX_LEVELS, "the habits have too few or too many levels")
    shaped(part.habits, cuts=cuts, users=(cuts + 1, cuts + 1), items=(2, 2))
    width = padded(part.factors + 2 + styles)
    _summary(part.users, n.users, width, n)
    _summary(part.items, n.items, padded(part.factors + 2), n)
    profiles = part.users.prior.profiles
    require(profiles is not None and part.items.prior.profiles is None, "only users have profiles")
    shaped(profiles, partners=(n.items, width), by_log_count=width, centres=(n.domains, width))


def _summary(side: posterior.Summary, count: int, width: int, n: Sizes) -> None:
    rows, later = count + n.domains, side.prior
    shaped(side, traits=(rows, width), variances=rows, absent_variances=n.domains)
    within(side, variances=_NOT_NEGATIVE, absent_variances=_NOT_NEGATIVE)
    shaped(later, bases=(rows if len(later.bases) > n.domains else n.domains, width))
    shaped(later, precision=(width, width), count_slopes=n.domains, count_centres=n.domains)
    shaped(later, other_means=width, other_variances=width)
    if (slots := side.slots) is not None:
        compressed(slots.starts, rows, slots.domains, n.domains)
        shaped(slots, deviations=len(slots.domains), variances=len(slots.domains))
        within(slots, variances=_NOT_NEGATIVE)


@_checks
def _psychometric(part: parameters.Parameters, n: Sizes) -> None:
    within(part, dimensions=(1, _MOST_FACTORS), seed=_NOT_NEGATIVE)
    width = -(-part.dimensions // 16) * 16
    shaped(part, users=(n.users, 2 * width), resting_user=2 * width, losses=len(part.losses))
    shaped(part, items=(n.items, width), resting_item=width, thresholds=n.levels)
    within(part.schedule, threshold_stride=(1, 2**30))
    require(part.combine in ("sum", "max", "min"), "there is no such way to combine dimensions")


@_checks
def _factorisation(part: mf.LearnedMF, n: Sizes) -> None:
    rank = part.users.shape[1]
    shaped(part, users=(n.users, rank), items=(n.items, rank), losses=len(part.losses))


@_checks
def _deviations(part: pcc.Deviations, n: Sizes) -> None:
    sorted_rows(part.starts, n.users, part.item, n.items)
    shaped(part, values=len(part.item), item_counts=n.items)


@_checks
def _centring(part: pcc.Centring, n: Sizes) -> None:
    shaped(part, user_means=n.users)


@_checks
def _pearson(part: pcc.PearsonNeighbours, n: Sizes) -> None:
    within(part, count=(1, np.inf), overlap=_NOT_NEGATIVE, damping=_NOT_NEGATIVE)


@_checks
def _smoothing(part: cbs.LearnedSmoothing, n: Sizes) -> None:
    by_user, (groups, clusters) = (n.users, part.neighbours.shape[1]), part.matrix.fill.shape
    shaped(part, neighbours=by_user, similarities=by_user)
    within(part, neighbours=(-1, n.users - 1))
    shaped(part.matrix, cluster=n.users, group=n.items)
    within(part.matrix, cluster=(0, clusters - 1), group=(0, groups - 1), smoothing=(0, 1))


@_checks
def _codebook(part: cbt.LearnedCBT, n: Sizes) -> None:
    shaped(part, codebook=part.matrix.fill.shape)


@_checks
def _rasch(part: cfopm.LearnedRasch, n: Sizes) -> None:
    shaped(part, interest=n.users, easiness=n.items, intercepts=(n.domains, n.levels))
    require(np.array_equal(part.level_counts, n.index.level_counts), "the levels are miscounted")


@_checks
def _prior(part: prior.Prior, n: Sizes) -> None:
    shaped(part, user_evidence=n.users, item_evidence=n.items, slopes=10)


@_checks
def _network_shape(part: shapes.Shape, n: Sizes) -> None:
    counts = (n.users, n.items) if part.factors else (0, 0)
    fits = (part.users, part.items) == counts and part.domains in (1, n.domains)
    require(fits, "the network is for other users, items or domains")


# A network is built without memory of its own, and torch then holds each weight to its shape.
@_checks
def _ratings_network(part: learned.LearnedRatings, n: Sizes) -> None:
    _layers(len(part.own.layers) * part.shape.branches, part.weights)
    require(part.shape.factors > 0, "the network has no factors")
    _curves(part.losses)
    _ = part.network


@_checks
def _writer(part: learned.Writer, n: Sizes) -> None:
    from xdcf.models.neural.vocabulary import MAX_WORDS

    _layers(part.own.layers * part.shape.branches, part.weights)
    shaped(part.vocabulary, counts=len(part.vocabulary))
    within(part.vocabulary, counts=(0, 2**48), max_words=(1, MAX_WORDS))
    require(all(part.vocabulary.forms), "a word is empty")
    require(len(part.symbols.counts) == part.own.symbols >= 2, "the words are miscounted")
    part.network("cpu")


@_checks
def _text(part: learned.LearnedText, n: Sizes) -> None:
    _curves(part.losses)


def _layers(count: int, weights: dict[str, Any]) -> None:
    require(count <= len(weights), "the network has more layers than weights")


def _curves(losses: dict[str, tuple[float, ...]]) -> None:
    require(len(set(map(len, losses.values()))) <= 1, "the loss curves differ in length")
