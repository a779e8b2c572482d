"""Adding IDs to an index: sorted among the others at a fit, and appended in an update."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xdcf.arrays import UNKNOWN, Array, Codes, Domains
from xdcf.data.id_types import have_type
from xdcf.data.ids import NO_DOMAIN, Entities, IdColumn, concatenate
from xdcf.data.index import MAX_DOMAINS, Index, Role
from xdcf.data.table import Table
from xdcf.errors import DataError
from xdcf.messages import ByInterface


@dataclass(frozen=True)
class NewIds:
    """IDs that may be new, with their domains if the caller gave any."""

    role: Role
    ids: IdColumn
    domain: IdColumn | None
    argument: str  # the one that brought them, for messages

    @classmethod
    def of_table(cls, index: Index, table: Table, argument: str) -> list[Self]:
        """Without a domain column, a new ID joins its known partner's domain."""
        domain = table.domain
        if domain is None and len(index.domains) > 1:
            pairs = index.encode(table)
            sides = [(index.users, pairs.user), (index.items, pairs.item)]
            placed = [codes >= 0 for side, codes in sides if not side.shared]
            if not placed or np.any(placed, axis=0).all():
                domain = IdColumn.of(index.domains, pairs.domain)
        ids: dict[Role, IdColumn] = {"user": table.user, "item": table.item}
        return [cls(role, column, domain, argument) for role, column in ids.items()]


def merge_ids(index: Index, added: list[NewIds]) -> tuple[Index, Codes, Codes, Domains]:
    """For a fit: the index with all codes sorted, and each old user's, item's and domain's code."""
    named = [each.domain for each in added if each.domain is not None and index.has_domains]
    new = {name for column in named for name in column.used_names()} - {*index.domains}
    names = tuple(sorted([*index.domains, *new]))
    if len(names) > MAX_DOMAINS:
        raise DataError(f"There are {len(names):,} domains, and the limit is {MAX_DOMAINS:,}.")
    domain = np.array([names.index(name) for name in index.domains], np.int16)
    # A new domain has no ratings. Its items are scored on the largest domain's scale.
    usual = index.scales[index.items.largest_domain]
    scales = dict(zip(index.domains, index.scales, strict=True))
    filled = tuple(scales.get(name, usual) for name in names)
    unrated = tuple(sorted([*index.unrated, *new]))
    users, items = (replace(each, home=domain[each.home]) for each in (index.users, index.items))
    wider = replace(index, users=users, items=items, domains=names, scales=filled, unrated=unrated)
    users, user = _merged(wider, "user", added, needs_domain=len(index.domains) > 1)
    items, item = _merged(wider, "item", added, needs_domain=len(index.domains) > 1)
    return replace(wider, users=users, items=items), user, item, domain


def append_ids(index: Index, added: list[NewIds]) -> Index:
    """For an update: the index with the new IDs after the old ones. A new domain is refused."""

    def appended(role: Role) -> Entities:
        merged, old = _merged(index, role, added, needs_domain=len(index.domains) > 1)
        order: Array = np.append(old, np.delete(np.arange(len(merged)), old))
        return replace(merged, name=merged.name[order], home=merged.home[order])

    return replace(index, users=appended("user"), items=appended("item"))


def old_codes(old_count: int, count: int) -> Codes:
    """For each code after an update, its code before: the same one, or -1 if it is new."""
    codes = np.arange(count, dtype=np.int32)
    codes[old_count:] = UNKNOWN
    return codes


def _merged(
    index: Index, role: Role, added: list[NewIds], needs_domain: bool
) -> tuple[Entities, Codes]:
    """The old and the new users, or items, sorted; and each old one's code among them."""
    old = index.entities(role)
    columns, homes = [old.column()], [old.home]
    for each in (each for each in added if each.role == role):
        domain = index.domain_codes(each.domain, len(each.ids))
        new = ~old.has(each.ids)
        if not old.shared:  # a known ID in another domain is another entity
            new |= domain != NO_DOMAIN
        new &= ~each.ids.is_guest()
        unplaced = new & (domain == NO_DOMAIN)
        if unplaced.any() and needs_domain and not old.shared:
            found = f"{each.argument} has the new {role} {each.ids.at(unplaced.argmax())!r}"
            lack = f", but does not say which domain it belongs to ({unplaced.sum():,} such rows)."
            in_python = 'give their one domain with xdcf.Source(..., in_domain="NAME").'
            other_way = ByInterface(in_python, "name the one that it has with --domain-column.")
            raise DataError(found, lack, " Add a domain column, or ", other_way)
        columns.append(each.ids.take(new))
        homes.append(np.where(unplaced, old.largest_domain, domain)[new])
    ids, home = concatenate(columns), np.concatenate(homes)
    merged, codes = Entities.encode(ids, home, len(index.domains), old.shared)
    # A text file's 7 is the 7 of a model whose IDs are integers, and comes back as one.
    id_type = old.id_type if have_type(merged.names, old.id_type) else merged.id_type
    return replace(merged, id_type=id_type), codes[: len(old)]
