"""The design of the transfer report: its sources, what each arm trains on, and the folds."""

from dataclasses import replace
from enum import IntEnum
from typing import Final, NamedTuple

import numpy as np
import pandas as pd

from xdcf import models
from xdcf.arrays import Array, Codes, Mask, lookup
from xdcf.data.catalogue.matches import match_items
from xdcf.data.events import Events
from xdcf.data.ids import Entities
from xdcf.data.index import UNNAMED
from xdcf.data.matching import pair_keys
from xdcf.data.reading.inputs import Inputs
from xdcf.data.reading.side_tables import FeatureTable
from xdcf.data.table import take_columns
from xdcf.errors import DataError
from xdcf.evaluation.harness import Harness
from xdcf.evaluation.models_compared import Compared
from xdcf.evaluation.splitting import Side, are_dated_events, cut_side, moment_of
from xdcf.evaluation.uncertainty import group_of
from xdcf.messages import Option
from xdcf.runtime import thread_count
from xdcf.split import Split, at_time, holding, in_domain, shuffled_histories, shuffled_places

ALL: Final = "all"
OUTSIDE: Final = "source"
INTERACTIONS: Final = "interactions"
# Users are put into this many parts. In each fold three parts are thinned, and everyone else
# hides one item in this many, so the target keeps about two thirds of its rows.
MOST_FOLDS: Final = 10
# For each thinned part: how far it lies from the fold's first, and the fewest and most items kept.
_THINNED: Final = [(0, 0, 0), (3, 1, 5), (6, 6, 20)]


class Arm(IntEnum):
    ALONE = 0
    TOGETHER = 1
    CONTROL = 2  # together, but with the link between the source and the target broken


class Auxiliary(NamedTuple):
    """Other domains; or the target's own interactions; or ratings for the model's ``source``."""

    name: str
    members: Mask  # by user: those in the target whom it could help
    rows: int
    shared_users: int = 0
    shared_items: int = 0
    domains: tuple[str, ...] = ()
    outside: Events | None = None


def sources_within(data: Events, interactions: Events | None, target: str) -> list[Auxiliary]:
    """Each other domain and then all together, or with no other domain the interactions."""
    index, pairs, domain = data.index, data.pairs, data.domain
    own, names = pairs.take(_in_domains(data, (target,))), data.domains
    if interactions is not None:  # which may have domains of their own
        pairs = pairs.followed_by(index.find(interactions.to_table()))
        domain = np.append(domain, interactions.domain + len(names))
        names += interactions.domains
    in_target = _present(own.user, len(index.users))

    def source(name: str, domains: tuple[str, ...]) -> Auxiliary:
        theirs = pairs.take(np.isin(names, domains)[domain] if domains else slice(len(data), None))
        users = in_target & _present(theirs.user, len(index.users))
        items = _present(own.item, len(index.items)) & _present(theirs.item, len(index.items))
        members = users if index.shared == "users" else in_target
        return Auxiliary(name, members, len(theirs.user), users.sum(), items.sum(), domains)

    others = tuple(sorted(set(names) - {target}))
    if len(others) <= 1:
        return [source(others[0] if others else INTERACTIONS, others)]
    every = source(ALL if ALL not in others else " + ".join(others), others)
    return [*(source(name, (name,)) for name in others), every]


def matched_items(data: Events, side: Side, target: str, sources: list[Auxiliary]) -> list[int]:
    """For each source, how many of the items that the target has sold are in its catalogue."""
    if side["item_features"] is None:
        return [0] * len(sources)
    inputs = Inputs.of(data, side["item_features"], None, None, product=None)
    index, item = inputs.events.index, inputs.events.item
    assert inputs.items is not None
    homes, sold = index.items.home, np.bincount(item, minlength=len(index.items))
    product = match_items(inputs.items, homes, sold, thread_count(None)).product
    own = product[(homes == index.domain_code(target)) & (sold > 0)]
    return [np.isin(own, product[np.isin(index.domains, x.domains)[homes]]).sum() for x in sources]


def arm_of(
    arm: Arm, source: Auxiliary, model: Compared, fold: Harness, seed: int
) -> tuple[Compared, Events, Side]:
    """The model, its training rows and its side data."""
    train, side = fold.split.train, cut_side(fold.side, fold.split.cut)
    domains = (fold.scoring.domain or UNNAMED, *(() if arm == Arm.ALONE else source.domains))
    train = train.select([name for name in domains if name in train.domains])
    side = {name: _within(part, domains) for name, part in side.items() if part is not None}
    if (outside := source.outside) is not None and arm == Arm.ALONE:
        settings = {name: x for name, x in model.get_params().items() if name != "source"}
        model = (models.CFMPM if isinstance(model, models.TLMPM) else type(model))(**settings)
    elif outside is not None:
        if arm == Arm.CONTROL:
            outside = _shuffled_ratings(outside, np.ones(len(outside), bool), seed)
        model = model.clone().set_params(source=outside)
    elif arm == Arm.CONTROL:
        train = unlinked(train, _in_domains(train, source.domains), seed)
        for name, part in side.items():
            if isinstance(part, Events):
                side[name] = unlinked(part, _in_domains(part, source.domains or domains), seed)
            elif part is not None and train.index.shared == "none":
                side[name] = _shuffled_features(part, source.domains, seed)
    elif arm == Arm.ALONE and not source.domains:  # the interactions are the source
        side["interactions"] = None
    return model, train, side


def unlinked(data: Events, rows: Mask, seed: int) -> Events:
    """The same data, with whatever ties these rows to the rest broken.

    Shared users, or items, swap IDs among themselves. With nothing shared, the ratings and the
    reviews swap places within each domain, and the features must be shuffled too.
    """
    rng, index = np.random.default_rng([seed, 3]), data.index
    if index.shared == "none":
        return _shuffled_ratings(data, rows, seed)

    def swapped(codes: Codes, entities: Entities) -> Codes:
        if entities.shared:
            moved = rows & (codes >= 0)
            distinct, place = np.unique(codes[moved], return_inverse=True)
            codes = codes.copy()
            codes[moved] = rng.permutation(distinct)[place]
        return codes

    data = replace(data, user=swapped(data.user, index.users), item=swapped(data.item, index.items))
    return data.take(np.arange(len(data)))  # which finds each ID's new home


def _in_domains(events: Events, domains: tuple[str, ...]) -> Mask:
    return np.isin(events.domains, domains)[events.domain]


def _present(codes: Array, size: int) -> Mask:
    return np.bincount(codes[codes >= 0], minlength=size) > 0


def _within(part: Events | FeatureTable, domains: tuple[str, ...]) -> Events | FeatureTable | None:
    """The rows of some side data that are in these domains, if it has any."""
    if isinstance(part, Events):
        present = [name for name in domains if name in part.domains]
        return part.select(present) if _in_domains(part, domains).any() else None
    if part.domain is None or domains == (UNNAMED,):
        return part
    rows = np.flatnonzero(np.isin(part.domain.names.to_pylist(), domains)[part.domain.codes])
    kept = FeatureTable(part.ids.take(rows), part.domain.take(rows), part.columns.take(rows))
    return kept if len(rows) else None


def _shuffled_features(features: FeatureTable, domains: tuple[str, ...], seed: int) -> FeatureTable:
    """Each ID of these domains gets another's row, so as many items match, but the wrong ones."""
    if features.domain is None:
        return features
    rng, rows = np.random.default_rng([seed, 5]), np.arange(len(features.ids))
    places = features.domain.places_in(domains, np.int16)
    for place in range(len(domains)):
        rows[places == place] = rng.permutation(rows[places == place])
    return features._replace(columns=features.columns.take(rows))


def _shuffled_ratings(data: Events, rows: Mask, seed: int) -> Events:
    places, moved = np.flatnonzero(rows), np.arange(len(data))
    in_order = np.lexsort((data.item[places], data.user[places], data.domain[places]))
    at_random = np.lexsort((shuffled_places(data, places, seed), data.domain[places]))
    moved[places[in_order]] = places[at_random]
    return replace(data, **take_columns(data, ("rating", "review"), moved))


def thinned(data: Events, target: str, source: Auxiliary, seed: int) -> list[Split]:
    """Splits that hide target items of the source's members, so that every group has users.

    No user is thinned to the same group twice, and other domains train in full. The hidden rows
    are the test; but of dated events, the past is thinned and the future tested.
    """
    if (count := source.members.sum()) < MOST_FOLDS:
        who = "shared users" if source.domains and data.index.shared == "users" else "users"
        cause = f"Too few {who} to test transfer: the target has {count or 'none'}, and it takes "
        markets = " Read markets that sell the same items with ", Option("shared", "items")
        shops = ", and shops that share no ID with ", Option("shared", "none")
        advice = (*markets, *shops, " and their catalogues.") if who == "shared users" else ()
        raise DataError(f"{cause}{MOST_FOLDS}.", *advice)
    eligible = in_domain(data, target) & lookup(source.members, data.user)
    if not are_dated_events(data, target):
        return [holding(data, np.flatnonzero(rows)) for rows in _hidden(data, eligible, True, seed)]
    whole = at_time(data, domain=target)
    if not (in_test := whole.in_test & eligible).any():
        raise DataError(f"No shared user has an event in {target!r} from {moment_of(whole)} on.")
    hidden = _hidden(data, eligible & whole.in_train, False, seed)
    return [replace(whole, in_train=whole.in_train & ~rows, in_test=in_test) for rows in hidden]


def group_shares(data: Events, target: str, members: Mask, strangers: str) -> "pd.Series[float]":
    """The target's real mix of users: the share of its choices that each group made.

    A user's third item was chosen when they had two. Of dated events, only the last fifth counts.
    """
    rows = np.flatnonzero(in_domain(data, target))
    if is_dated := data.timestamp is not None and are_dated_events(data, target):
        rows = rows[np.nan_to_num(data.timestamp[rows], nan=-np.inf).argsort(kind="stable")]
    is_new = ~pd.Index(pair_keys(data.pairs.take(rows))).duplicated()
    user = data.user[rows]
    had = np.where(user < 0, 0, pd.Series(is_new).groupby(user).cumsum() - is_new)
    groups = pd.Series(np.where((had == 0) & ~lookup(members, user), strangers, group_of(had)))
    return groups.iloc[len(rows) * 4 // 5 * is_dated :].value_counts(normalize=True)


def _hidden(data: Events, eligible: Mask, of_everyone: bool, seed: int) -> list[Mask]:
    """The rows that each fold hides: the thinned users', and perhaps a few of everyone's."""
    folds = [np.zeros(len(data), bool) for _ in range(MOST_FOLDS)]
    rng, rows = np.random.default_rng([seed, 2]), np.flatnonzero(eligible)
    place, count = shuffled_histories(data, rows, seed)
    users, member = np.unique(data.user[rows], return_inverse=True)
    part = rng.permutation(len(users))[member] % MOST_FOLDS
    offset = rng.integers(MOST_FOLDS, size=len(users))[member]
    for fold, mask in enumerate(folds):
        hidden = ((place + offset) % MOST_FOLDS == fold) & of_everyone
        for shift, fewest, most in _THINNED:
            choices = np.minimum(most, count - 1) - fewest + 1  # of how many items to keep
            kept = fewest + np.floor(rng.random(len(users))[member] * choices)
            thin = (part == (fold + shift) % MOST_FOLDS) & (choices > 0)
            hidden = np.where(thin, place >= kept, hidden)
        mask[rows] = hidden
    return folds
