"""From a batch to ``Events`` or ``Ratings``: scales, codes, sharing and repeats."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np

from xdcf.constraints import Constraint
from xdcf.data.events import Events, Ratings
from xdcf.data.index import UNNAMED, Index, Pairs, Sharing
from xdcf.data.matching import find_repeats
from xdcf.data.reading.batch import Batch, Holds, Survey, require_few_domains
from xdcf.data.reading.faults import Faults
from xdcf.data.reading.rating_checks import declared_scales, find_off_scale, with_likes
from xdcf.data.reading.rows import read_batch
from xdcf.data.reading.scale_inference import infer_scales
from xdcf.data.reading.source import Source
from xdcf.data.scale import Likes, Scales
from xdcf.data.table import COLUMNS, Table, take_columns
from xdcf.errors import DataError, warn
from xdcf.messages import ByInterface, Message, Option, joined, listed

Duplicates: TypeAlias = Literal["last", "first", "mean", "raise"]


@dataclass(frozen=True)
class Policy:
    """What to make of the rows. These are the options of ``read`` of the same names."""

    scale: Scales = None
    like: Likes = None
    shared: Sharing | None = None
    duplicates: Duplicates | None = None

    def __post_init__(self) -> None:
        Constraint(choices=get_args(Sharing), optional=True).check("shared", self.shared)
        Constraint(choices=get_args(Duplicates), optional=True).check("duplicates", self.duplicates)

    @classmethod
    def pop(cls, options: dict[str, Any]) -> Self:
        """Take it out of the options, which leaves those of ``Source``."""
        return cls(*(options.pop(each.name, None) for each in fields(cls)))


def prepare(
    sources: list[Source], holds: Holds | None, options: dict[str, Any], policy: Policy
) -> Events:
    """All the sources as one batch, settled by its own survey."""
    batch, holds = read_batch(sources, holds, options)
    if batch.survey.empty:
        raise DataError(f"The source for {batch.survey.empty[0]!r} has no rows.")
    has_scale, faults = settle(batch, batch.surveyed(), holds, policy), batch.faults
    if not len(batch.table):
        names = ", ".join(origin.name for origin in faults.origins[:3])
        raise DataError(joined(" ", [f"{names} is empty: it has no rows to use.", *faults.notes]))
    earlier = sources[0].data
    shared = policy.shared or (earlier.index.shared if isinstance(earlier, Events) else "users")
    events = encode(batch.table, batch.survey, shared, Ratings if holds == "ratings" else Events)
    del batch  # frees its columns of IDs
    if not len(events.index.users) and not events.in_order.any():
        why = [" ", faults.notes[-1]] if "order" in faults.names and events.order is None else []
        raise DataError("No row has a user. ", faults.blame("user"), *why)
    faults.notes += _check_overlap(events.index, events.pairs, policy.shared is not None)
    if isinstance(events, Ratings):
        events = replace(_once_a_pair(events, faults, policy.duplicates), has_scale=has_scale)
    return replace(events, notes=tuple(dict.fromkeys(faults.notes)))


def settle(batch: Batch, survey: Survey, holds: Holds, policy: Policy) -> bool:
    """Give a batch the scales that follow from the survey of all, and only the rows that count.

    Gives whether the ratings have a scale: one that was declared, or more than one level.
    """
    declared = survey.scales | declared_scales(policy.scale, survey.histograms)
    histograms = find_off_scale(batch, survey.histograms, declared)
    batch.faults.settle()
    levels = {float(value) for each in histograms.values() for value in each.values[:2]}
    has_scale = bool(declared) or len(levels) > 1
    if holds == "events" and not has_scale:
        for level in levels:
            batch.faults.notes.append(f"Every rating is {level:g}, so the ratings are ignored.")
        batch.columns.pop("rating", None)
        histograms = {}
    scales = infer_scales(histograms, {x: declared[x] for x in declared.keys() & histograms})
    batch.survey = replace(batch.survey, scales=with_likes(scales, policy.like))
    batch.settle_orders(survey)
    batch.drop_faults()
    return has_scale


def encode(table: Table, survey: Survey, shared: Sharing, kind: type[Events] = Events) -> Events:
    """Settled rows with their IDs as codes, under an index that remembers how they were read."""
    require_few_domains(table)
    domains = [UNNAMED] if table.domain is None else table.domain.used_names()
    events = kind.from_table(table, {name: survey.scales.get(name) for name in domains}, shared)
    index = replace(events.index, guests=tuple(sorted(survey.guests)), readings=survey.readings)
    return replace(events, index=index, sources=survey.files)


def _check_overlap(index: Index, pairs: Pairs, declared: bool) -> list[str]:
    """Refuse sharing that was declared and is not there. Gives notes on what else is odd."""
    notes: list[str] = []
    sides = [("user", index.users, pairs.user), ("item", index.items, pairs.item)]
    for role, entities, codes in sides:
        if len(index.domains) == 1 or not entities.shared:
            continue
        away, linked = entities.are_away(codes, pairs.domain), np.zeros(len(index.domains), bool)
        linked[entities.home[codes[away]]] = linked[pairs.domain[away]] = True
        if linked.all():
            continue
        hint = _swap_hint(index, role)
        if declared and not linked.any():
            claim = Message(Option("shared", index.shared), " says that they do.")
            hint = hint or f" Check that the {role} IDs are written the same way in each."
            advice = " If they have nothing in common, pass ", Option("shared", "none"), "."
            raise DataError(f"The domains share no {role}s, although ", claim, hint, *advice)
        alone = listed([index.domains[code] for code in np.flatnonzero(~linked)[:5]])
        note = f"No {role} of {alone} appears in another domain."
        notes.append(Message(note if linked.any() else f"The domains share no {role}s.", hint))
        if declared:
            warn(notes[-1])
    return notes


def _swap_hint(index: Index, role: str) -> str:
    """Names the likely cause, where the IDs that should overlap appear in the other column."""
    users, items = index.users, index.items
    other, name = (items, "items") if role == "user" else (users, "users")
    twice = len(other) - len(other.names)
    as_item = items.find_names(users.names)[users.name]
    item_home = items.home[np.searchsorted(items.name, as_item)]
    crossed = np.count_nonzero((as_item >= 0) & (item_home != users.home))
    if twice >= max(0.05 * len(other.names), 1):
        found = f'{twice:,} "{name}" appear in several domains'
    elif crossed >= max(0.05 * min(len(users.names), len(items.names)), 1):
        found = f"{crossed:,} IDs are users in one domain and items in another"
    else:
        return ""
    cause = f" But {found}, so the user and item columns may be swapped"
    example = ", as in a file with no header that has the item first."
    columns = ByInterface("user=1, item=0.", "--user-column 1 --item-column 0.")
    return Message(cause, example, " Read such a file with ", columns)


def _once_a_pair(ratings: Ratings, faults: Faults, policy: Duplicates | None) -> Ratings:
    """One rating for each user and item."""
    repeats = find_repeats(ratings.pairs)
    if not repeats.count:
        return ratings
    if policy == "raise":
        earlier, later = (faults.place(row, among_kept=True) for row in repeats.rows[:2])
        problem = f"{later} repeats the user and item of {earlier} ({repeats.count:,} such rows)."
        choices = Option("duplicates", "last"), ', "first" or "mean".'
        raise DataError(problem, " Remove them, or choose with ", *choices)
    if policy == "mean":
        ratings = replace(ratings, rating=repeats.averaged(ratings.rating))
    choice = {"first": "earliest", "mean": "mean"}.get(policy or "", "latest")
    note = f"Found {repeats.count:,} repeated rating(s) of a user and item. The {choice} is kept."
    faults.notes.append(note)
    if policy is None:
        warn(note, " Choose with ", Option("duplicates"), ".")
    keep = repeats.kept(len(ratings), ratings.timestamp, latest=policy != "first")
    return replace(ratings, repeated=repeats.count, **take_columns(ratings, COLUMNS, keep))
