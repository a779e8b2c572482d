"""The role that a column's name proposes, by the names that columns usually have."""

import re
from functools import lru_cache
from typing import Final

from xdcf.data.vocabulary import USUAL_NAMES as USUAL_NAMES

_ROLE_AND_TIER: Final = {
    name: (role, tier)
    for role, tiers in USUAL_NAMES.items()
    for tier, names in enumerate(tiers)
    for name in names.split()
}
# In a table of users or of items, such a column is a feature if anything else can be the ID.
LAST_RESORTS: Final = {
    "user": " ".join(USUAL_NAMES["user"][6:]).split(),
    "item": " ".join(USUAL_NAMES["item"][7:]).split(),
}
_LOWEST_TIER: Final = 20


@lru_cache(maxsize=1024)
def role_of(name: str) -> tuple[str, int]:
    """The role that a name proposes, if any, and its tier. ``lines.sku`` comes after ``sku``."""
    *parents, field = name.split(".")
    whole = _ROLE_AND_TIER.get(plain(name), ("", 0))
    for end in (f"{parents[-1].removesuffix('s')}{field}", field) if parents else ():
        role, tier = _ROLE_AND_TIER.get(plain(end), ("", 0))
        if not whole[0] and role in ("user", "item", "quantity", "order"):
            return role, _LOWEST_TIER + tier
    return whole


def plain(name: str) -> str:
    """Without case, punctuation, a unit in brackets, or a type as in ``user_id:token``."""
    name = name[:200].strip().casefold()
    return re.sub(r"(?<=\w)\s*[(\[\uff08](?!s\)).*|:(token|float)$|[\W_]", "", name)
