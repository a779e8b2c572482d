"""Adding IDs and domains to an index that already has codes."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from xdcf.arrays import Codes, Domains
from xdcf.data.id_types import have_type
from xdcf.data.ids import GUEST, NO_DOMAIN, Entities, IdColumn, concatenate
from xdcf.data.index import MAX_DOMAINS, Index
from xdcf.data.table import Table
from xdcf.errors import DataError, advice, column_option


@dataclass(frozen=True)
class Newcomers:
    """IDs that may be new, with their domains if the caller gave any."""

    role: Literal["user", "item"]
    ids: IdColumn
    domain: IdColumn | None
    what: str  # the argument's name, for messages

    @classmethod
    def of_table(cls, index: Index, table: Table, what: str) -> list[Self]:
        """Without a domain column, a new ID joins its known partner's domain."""
        domain = table.domain
        if domain is None and len(index.domains) > 1:
            pairs = index.encode(table)
            sides = [(index.users, pairs.user), (index.items, pairs.item)]
            placed = [codes >= 0 for side, codes in sides if not side.shared]
            if not placed or np.any(placed, axis=0).all():
                domain = IdColumn.of(index.domains, pairs.domain)
        return [cls("user", table.user, domain, what), cls("item", table.item, domain, what)]


def widen(index: Index, newcomers: list[Newcomers]) -> tuple[Index, Codes, Codes, Domains]:
    """The wider index, and the new code of each old user, item and domain. Their order stays.

    A new domain has no ratings.
    """
    scales = index.scale_by_domain
    for each in newcomers:
        if each.domain is not None and index.has_domains:
            scales = dict.fromkeys(each.domain.used_names()) | scales
    if len(scales) > MAX_DOMAINS:
        raise DataError(f"There are {len(scales):,} domains, and the limit is {MAX_DOMAINS:,}.")
    names = tuple(sorted(scales))
    moved = np.array([names.index(name) for name in index.domains], np.int16)
    # A new domain's items are scored, where they have features, on the largest domain's scale.
    usual = index.scales[index.items.largest_domain]
    filled = dict.fromkeys(names, usual) | dict(zip(index.domains, index.scales, strict=True))
    unrated = tuple(name for name in names if scales[name] is None)
    wider = replace(index, domains=names, scales=tuple(filled.values()), unrated=unrated)

    def join(role: str, old: Entities) -> tuple[Entities, Codes]:
        columns, homes = [old.column()], [moved[old.home]]
        for each in (each for each in newcomers if each.role == role):
            domain = wider.domain_codes(each.domain, len(each.ids))
            known = old.has(each.ids)
            new = ~known if old.shared else ~known | (domain != NO_DOMAIN)
            new &= each.ids.codes != each.ids.names.index(GUEST).as_py()
            unplaced = new & (domain == NO_DOMAIN)
            if unplaced.any() and not old.shared and len(index.domains) > 1:
                example = each.ids.names[each.ids.codes[unplaced.argmax()]].as_py()
                raise DataError(
                    f"{each.what} has the new {role} {example!r}, but does not say which domain it "
                    f"belongs to ({unplaced.sum():,} such rows). Add a domain column, or "
                    + advice(
                        'give their one domain with xdcf.Source(..., in_domain="NAME").',
                        f"name the one that it has with {column_option('domain')}.",
                    )
                )
            columns.append(each.ids.take(new))
            homes.append(np.where(unplaced, moved[old.largest_domain], domain)[new])
        joined, codes = Entities.encode(
            concatenate(columns), np.concatenate(homes), len(names), old.shared
        )
        # A text file's 7 is the 7 of a model whose IDs are integers, and comes back as one.
        id_type = old.id_type if have_type(joined.names, old.id_type) else joined.id_type
        return replace(joined, id_type=id_type), codes[: len(old)]

    (users, user), (items, item) = join("user", index.users), join("item", index.items)
    return replace(wider, users=users, items=items), user, item, moved
