"""From tables and files to ``Ratings`` and ``Events``."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np

from xdcf.constraints import Constraint
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.description import Description
from xdcf.data.events import Events, Ratings, encode_kinds
from xdcf.data.ids import IdColumn
from xdcf.data.index import Index, Role, Sharing
from xdcf.data.reading.batch import Batch, Holds
from xdcf.data.reading.prepare import Duplicates, Policy, prepare
from xdcf.data.reading.rows import read_batch
from xdcf.data.reading.side_tables import read_features
from xdcf.data.reading.source import Source, as_sources
from xdcf.data.readings import Reading
from xdcf.data.scale import Likes, Scales
from xdcf.data.table import Table
from xdcf.errors import SettingError
from xdcf.messages import Option, joined


def read(
    source: Any,
    *,
    scale: Scales = None,
    like: Likes = None,
    shared: Sharing | None = None,
    duplicates: Duplicates | None = None,
    **options: Any,
) -> Ratings:
    """Read ratings.

    Args:
        source: A file, a folder, a glob, a pandas, Polars or Arrow table, a SciPy matrix, an
            ``SQL`` query, a ``Source``, or a list of files or tables.
        scale: ``(low, high)``, ``(low, high, step)``, a ``Scale``, or a dict of them by domain.
        like: The lowest rating that is a like, or a dict of them by domain.
        shared: What one ID means in two domains: the same ``"users"`` (the default), ``"items"``,
            ``"both"`` or ``"none"``.
        duplicates: Of a pair's ratings keep the ``"last"``, the ``"first"`` or the ``"mean"``, or
            ``"raise"``. By default the last, with a warning.
        **options: How the source is written: any of the options of ``Source``.
    """
    return cast(Ratings, _read(source, "ratings", Policy(scale, like, shared, duplicates), options))


def read_events(
    source: Any,
    *,
    scale: Scales = None,
    like: Likes = None,
    shared: Sharing | None = None,
    **options: Any,
) -> Events:
    """Read purchases, clicks or other events. They need only an item, and a user or an order.

    Repeats are kept, a negative quantity is a return, and a row with no user is a guest's.

    Args:
        source, shared, **options: As in ``read``.
        scale, like: As in ``read``, for the rows that have a rating.
    """
    options.pop("duplicates", None)  # it applies to ratings alone
    return _read(source, "events", Policy(scale, like, shared), options)


def read_ratings_or_events(source: Any, **options: Any) -> Events:
    """``Ratings`` if the source holds ratings, and else ``Events``. The options are their own.

    A source with no rating column is refused if another column looks like stars.
    """
    return _read(source, None, Policy.pop(options), options)


def combine(
    sources: Mapping[str, Any],
    *,
    shared: Sharing | None = None,
    holds: Literal["ratings", "events"] | None = None,
    **options: Any,
) -> Any:
    """Join tables or files, each one domain, as ``Ratings`` or, if any has none, as ``Events``.

    Args:
        sources: What ``read`` takes, by the name of its domain. One that needs options of its own
            can be a ``Source``, or be read first.
        shared: As in ``read``, but required.
        holds: ``"ratings"`` or ``"events"``, to insist on one.
        **options: As in ``read`` and ``read_events``.
    """
    if not isinstance(sources, Mapping) or not sources:
        raise SettingError('combine takes a dict of sources by domain, as in {"books": frame}.')
    if shared is None:
        meaning = ' if one user ID is one person in all of them, or else "items", "both" or "none".'
        choice = Option("shared", "users")
        raise SettingError("Say what the domains have in common: ", choice, meaning)
    Constraint(choices=("ratings", "events"), optional=True).check("holds", holds)
    names = [str(name) for name in sources]
    if "" in names or len(set(names)) < len(names):
        raise SettingError(f"Each domain needs a name of its own, which {names} do not give.")
    policy = replace(Policy.pop(options), shared=shared)
    parts: list[Source] = []
    for name, data in zip(names, sources.values(), strict=True):
        parts += [replace(source, in_domain=name) for source in as_sources(data, **options)]
    return prepare(parts, holds, options, policy)


def describe(source: Any, *, item_features: Any = None, user_features: Any = None) -> Description:
    """Sizes, scales, kinds and overlap, and what reading assumed or left out.

    Args:
        source: Ratings or events, or anything that holds them.
        item_features, user_features: As in ``fit``. The notes then say how each column is taken.
    """
    events = read_ratings_or_events(source)
    given: dict[Role, Any] = {"item": item_features, "user": user_features}
    notes = [_feature_note(x, role, events.index) for role, x in given.items() if x is not None]
    return replace(events.describe(), notes=(*events.notes, *notes))


def read_table(
    source: Any, holds: Holds | None = "ratings", index: Index | None = None, **options: Any
) -> Table:
    """The rows of a source as they are, with no scale inferred and no repeat left out.

    Args:
        source: As in ``read``.
        holds: ``"ratings"``, ``"events"``, or ``"pairs"`` of a user and an item. None leaves
            it to the rows, as in ``read_ratings_or_events``.
        index: That of the model or the data that the rows are for, which knows its guests' IDs
            from its customers', and how its own sources were read.
        **options: Those of ``Source``.
    """
    if isinstance(source, Ratings) and not options:
        return source.to_table()
    sources = as_sources(source, **options)
    if index is not None and holds != "pairs":
        sources = [each.recalling(index.readings) for each in sources]
    return _as_table(read_batch(sources, holds, options, index, examines=False)[0], index)


def read_interactions(source: Any, index: Index) -> tuple[Table, list[Reading]]:
    """Events beside those of ``index``, with no ratings or reviews, and how they were read."""
    batch = read_batch(as_sources(source, rating=False), "events", {}, index)[0]
    batch.settle_orders(batch.survey)
    table = replace(_as_table(batch, index), rating=None, review=None)
    return table, [each.heeding("rating") for each in batch.survey.readings]


def _as_table(batch: Batch, index: Index | None) -> Table:
    columns = batch.columns
    columns.pop("origin", None)
    if (origin := batch.faults.row_origins()) is not None:
        columns["origin"] = origin
    batch.drop_faults(warns=True)
    if index is not None:
        columns["user"] = index.users.respelt(columns["user"])
        columns["item"] = index.items.respelt(columns["item"])
    codes, kinds = encode_kinds(columns.get("kind"))
    if codes is not None:
        columns["kind"] = IdColumn.of(kinds, codes)
    is_unsaid = len(batch.table) < batch.faults.rows and not batch.faults.is_untidy
    return replace(batch.table, notes=tuple(batch.faults.notes)) if is_unsaid else batch.table


def _read(source: Any, holds: Holds | None, policy: Policy, options: dict[str, Any]) -> Events:
    sources = as_sources(source, **options)
    plain = policy == Policy() and all(value in (None, "raise") for value in options.values())
    # Ratings of one level say no more than that there was an event, so they are read again.
    one_level = holds == "events" and not getattr(source, "has_scale", True)
    if plain and not one_level and isinstance(source, Ratings if holds == "ratings" else Events):
        return source
    return prepare(sources, holds, options, policy)


def _feature_note(source: Any, role: Role, index: Index) -> str:
    known, notes = index.entities(role), list[str]()
    ids, _, columns = read_features(source, role, index, [], notes)
    described = len(np.unique(ids.codes[known.has(ids)]))
    taken = "; ".join(Catalogue.of(role, columns, np.arange(len(ids))).summary())
    old = f"{described:,} of the {len(known.names):,} {role} IDs here"
    new = f"{len(ids.names) - described:,} new ones"
    note = f"The {role} features describe {old}, and {new}. Their columns are taken as: {taken}."
    return joined(" ", [*notes, note])
