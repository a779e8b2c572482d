"""From the caller's ``allow``, ``deny``, ``domain`` and ``max_per`` to arrays of codes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xdcf.arrays import Codes, Mask, owners
from xdcf.data.catalogue.catalogue import Catalogue
from xdcf.data.ids import NO_DOMAIN, IdColumn
from xdcf.data.index import Index
from xdcf.data.reading.side_tables import IdTable, read_id_table
from xdcf.data.sparse import Sparse
from xdcf.errors import DataError, SettingError, option
from xdcf.models.ranking.query import LENGTHS, Cap
from xdcf.models.state.fitted import Fitted
from xdcf.wording import counted


@dataclass
class Filters:
    """The fields of a ``Query`` that ``allow`` and ``deny`` give."""

    allowed: Mask | None = None
    allow: Sparse | None = None
    deny: Sparse | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, index: Index, users: IdColumn | None, allow: Any, deny: Any) -> "Filters":
        """``users`` are those asked about, or None if the lists are not for users."""
        filters = cls()
        for name, source in [("allow", allow), ("deny", deny)]:
            if source is not None:
                filters._add(index, users, name, read_id_table(source, "item"))
        return filters

    def _add(self, index: Index, users: IdColumn | None, name: str, table: IdTable) -> None:
        rows, items = codes_of(index, "item", table)
        if len(table.ids) and not len(items):
            self.notes.append(
                f"The model has none of the {counted(len(table.ids.names), 'item')} in "
                f"{option(name)}, such as {_first(table.ids)!r}. Its own IDs look like "
                f"{index.items.names[0].as_py()!r}."
            )
        if table.user is None:
            kept = np.full(len(index.items), name == "deny")
            kept[items] = name == "allow"
            self.allowed = kept if self.allowed is None else self.allowed & kept
            return
        if users is None:
            raise DataError(f"Give {option(name)} items alone here, without a column of users.")

        names = table.user.names
        by_name = Sparse.of_pairs(table.user.codes[rows], items, len(names), len(index.items))
        asked = users.names.take(users.codes)
        by_user = by_name.rows(pc.index_in(asked, names).fill_null(-1).to_numpy())
        setattr(self, name, by_user)
        if not len(items):
            return
        if name == "allow" and (empty := by_user.counts() == 0).any():
            self.notes.append(
                f"{option(name)} has no item for {empty.sum():,} of the users, such as "
                f"{_first(users.take(empty))!r}, so they get no list."
            )
        elif len(users) and not len(by_user.columns) and not index.users.has(table.user).any():
            self.notes.append(
                f"The model has none of the users in {option(name)}, such as "
                f"{_first(table.user)!r}. Those asked about look like {_first(users)!r}."
            )


def codes_of(index: Index, role: str, table: IdTable) -> tuple[Codes, Codes]:
    """The known IDs of a table, as its rows and their codes. Without a domain, an ID is in all."""
    entities, ids = index.users if role == "user" else index.items, table.ids
    starts, found = entities.find_everywhere(ids.names)
    by_row = Sparse(starts, found.astype(np.int32), len(entities)).rows(ids.codes)
    rows, codes = owners(by_row.starts), by_row.columns
    if table.domain is None or entities.shared:
        return rows, codes
    domain = index.domain_codes(table.domain, len(ids))[rows]
    placed = (domain == NO_DOMAIN) | (domain == entities.home[codes])
    return rows[placed], codes[placed]


def domain_codes(index: Index, domain: Any) -> tuple[int, ...]:
    """The codes of one domain's name, or of several; none for None."""
    if domain is None:
        return ()
    names = [domain] if isinstance(domain, str) or not np.iterable(domain) else list(domain)
    if not names:
        raise SettingError(f"{option('domain')} is empty. Name a domain, or leave it out for all.")
    return tuple(dict.fromkeys(map(index.domain_code, names)))


def caps(fitted: Fitted[Any], max_per: Any) -> tuple[Cap, ...]:
    """A cap for each column of the catalogue, or ``"domain"``, that ``max_per`` names."""
    if max_per is None:
        return ()
    if not isinstance(max_per, Mapping):
        raise SettingError(
            f'max_per takes a limit by column, as in {{"brand": 2}}, not {max_per!r}.'
        )
    for name, limit in max_per.items():
        LENGTHS.check(f"max_per[{name!r}]", limit)
        if ("groups", name) not in fitted.cache:
            fitted.cache["groups", name] = _groups(fitted, name)
    return tuple(Cap(fitted.cache["groups", name], int(limit)) for name, limit in max_per.items())


def catalogue_columns(fitted: Fitted[Any], columns: Any) -> dict[str, pa.Array]:
    """The columns of the catalogue that ``columns`` names, with a row for each item."""
    if columns is None:
        return {}
    names = [columns] if isinstance(columns, str) or not np.iterable(columns) else columns
    return {name: _catalogue(fitted, "columns").column(name) for name in names}


def _catalogue(fitted: Fitted[Any], argument: str) -> Catalogue:
    catalogue = fitted.evidence.get().features[1]
    if catalogue is None:
        raise DataError(
            f"{option(argument)} needs a catalogue, and this model has none. "
            f"Fit it with {option('item_features')}."
        )
    return catalogue


def _groups(fitted: Fitted[Any], name: str) -> Codes:
    if name == "domain":
        return fitted.index.items.home.astype(np.int32)
    values = _catalogue(fitted, "max_per").column(name)
    if pa.types.is_nested(values.type):
        raise DataError(f"The column {name!r} holds lists, and a cap needs one value an item.")
    text = values.cast(pa.large_string())
    is_blank = pc.is_in(pc.utf8_trim_whitespace(text), pa.array(["", "nan"], text.type))
    return pc.if_else(is_blank, None, text).dictionary_encode().indices.fill_null(-1).to_numpy()


def _first(ids: IdColumn) -> str:
    return ids.names[ids.codes[0]].as_py()
