"""Whether the domains really share the users, or the items, that they are said to."""

import numpy as np

from xdcf.data.index import Index, Pairs
from xdcf.errors import DataError, warn
from xdcf.messages import ByInterface, Message, Option, listed


def check_overlap(index: Index, pairs: Pairs, declared: bool) -> list[str]:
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
            raise DataError(
                f"The domains share no {role}s, although ",
                Option("shared", index.shared),
                " says that they do.",
                hint or f" Check that the {role} IDs are written the same way in each.",
                " If they have nothing in common, pass ",
                Option("shared", "none"),
                ".",
            )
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
    return Message(
        f" But {found}, so the user and item columns may be swapped, as in a file with no header "
        "that has the item first. Read such a file with ",
        ByInterface("user=1, item=0.", "--user-column 1 --item-column 0."),
    )
