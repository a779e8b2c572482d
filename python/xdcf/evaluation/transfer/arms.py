"""The data that may help a target, and what each arm of the transfer report trains on."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Final

import numpy as np

from xdcf import models
from xdcf.arrays import Array, Codes, Mask
from xdcf.data.catalogue.matches import match_items
from xdcf.data.events import Events
from xdcf.data.ids import Entities
from xdcf.data.index import UNNAMED
from xdcf.data.reading.inputs import Inputs
from xdcf.data.reading.side_tables import FeatureTable
from xdcf.data.table import take_columns
from xdcf.evaluation.models_compared import Compared
from xdcf.evaluation.side_data import Side
from xdcf.runtime import thread_count
from xdcf.split import shuffled_places

ALL: Final = "all"
OUTSIDE: Final = "source"
INTERACTIONS: Final = "interactions"


class Arm(IntEnum):
    ALONE = 0
    TOGETHER = 1
    CONTROL = 2  # together, but with the link between the source and the target broken


@dataclass(frozen=True)
class Auxiliary:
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
    inputs = Inputs.of(data, side["item_features"], None, None)
    index, item = inputs.events.index, inputs.events.item
    assert inputs.items is not None
    homes, sold = index.items.home, np.bincount(item, minlength=len(index.items))
    product = match_items(inputs.items, homes, sold, thread_count(None)).product
    own = product[(homes == index.domain_code(target)) & (sold > 0)]
    return [np.isin(own, product[np.isin(index.domains, x.domains)[homes]]).sum() for x in sources]


def arm_of(
    arm: Arm, source: Auxiliary, target: str, model: Compared, train: Events, side: Side, seed: int
) -> tuple[Compared, Events, Side]:
    """The model, its training rows and its side data. ``side`` has been cut."""
    domains = (target,) if arm == Arm.ALONE else (target, *source.domains)
    train = train.select([name for name in domains if name in train.domains])
    side = {name: _within(part, domains) for name, part in side.items() if part is not None}
    if source.outside is not None:
        model = _with_outside(model, source.outside, arm, seed)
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


def _with_outside(model: Compared, outside: Events, arm: Arm, seed: int) -> Compared:
    if arm == Arm.CONTROL:
        outside = _shuffled_ratings(outside, np.ones(len(outside), bool), seed)
    if arm != Arm.ALONE:
        return model.clone().set_params(source=outside)
    settings = model.get_params()
    del settings["source"]
    return (models.CFMPM if isinstance(model, models.TLMPM) else type(model))(**settings)
