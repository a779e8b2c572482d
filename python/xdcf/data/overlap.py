"""Which users and items appear in which domains."""

import numpy as np
import pyarrow.compute as pc

from xdcf.arrays import Codes, Domains, Offsets
from xdcf.data.ids import Entities
from xdcf.data.index import Index, Pairs
from xdcf.errors import DataError, advice, column_option, option, warn


def overlap(entities: Entities, codes: Codes, domain: Domains, domain_count: int) -> Offsets:
    """How many entities each two domains have in common. The diagonal holds each one's own."""
    if not entities.shared or domain_count == 1:
        return np.diag(np.bincount(entities.home, minlength=domain_count))
    from scipy import sparse

    # Most rows are in their entity's home domain, which is known without them.
    away = np.flatnonzero(entities.home[codes] != domain)
    rows = np.concatenate([np.arange(len(entities), dtype=np.int32), codes[away]])
    columns = np.concatenate([entities.home, domain[away]])
    shape = len(entities), domain_count
    present = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
    present.sum_duplicates()
    present = present.astype(np.int64)
    return (present.T @ present).toarray()


def check_overlap(index: Index, pairs: Pairs, declared: bool) -> list[str]:
    """Refuse sharing that was declared and is not there. Gives notes on what else is odd."""
    notes = []
    for role, entities, codes in [
        ("user", index.users, pairs.user),
        ("item", index.items, pairs.item),
    ]:
        if len(index.domains) == 1 or not entities.shared:
            continue
        homes = entities.home[codes]
        away = (homes != pairs.domain) & (codes >= 0)
        linked = np.zeros(len(index.domains), bool)
        linked[homes[away]] = linked[pairs.domain[away]] = True
        if linked.all():
            continue
        if linked.any():
            alone = [name for name, link in zip(index.domains, linked, strict=True) if not link]
            note = f"No {role} of {', '.join(map(repr, alone[:5]))} appears in another domain."
        else:
            note = f"The domains share no {role}s."
        swapped = _swap_hint(index, role)
        notes.append(note + swapped)
        if declared and not linked.any():
            hint = swapped or f" Check that the {role} IDs are written the same way in each."
            raise DataError(
                f"{note[:-1]}, although {option('shared', index.shared)} says that they do.{hint} "
                f"If they have nothing in common, pass {option('shared', 'none')}."
            )
        if declared:
            warn(notes[-1])
    return notes


def _swap_hint(index: Index, role: str) -> str:
    """Names the likely cause, where the IDs that should overlap appear in the other column."""
    users, items = index.users, index.items
    other, name = (items, "items") if role == "user" else (users, "users")
    twice = len(other) - len(other.names)
    as_item = pc.index_in(users.names, items.names).fill_null(-1).to_numpy()[users.name]
    item_home = items.home[np.searchsorted(items.name, as_item)]
    crossed = np.count_nonzero((as_item >= 0) & (item_home != users.home))
    if twice >= max(0.05 * len(other.names), 1):
        found = f'{twice:,} "{name}" appear in several domains'
    elif crossed >= max(0.05 * min(len(users.names), len(items.names)), 1):
        found = f"{crossed:,} IDs are users in one domain and items in another"
    else:
        return ""
    return (
        f" But {found}, so the user and item columns may be swapped, as in a file with no header "
        f"that has the item first. Read such a file with {column_option('user', 1)}"
        f"{advice(',', '')} {column_option('item', 0)}."
    )
