"""The places in a shop where a list is shown, and what serves one that a fit could not learn."""

from collections.abc import Mapping
from typing import Any, Final, Literal, TypeAlias

Placement: TypeAlias = Literal["home", "next", "again", "visit"]

# The placements whose blends can stand in for each one's own, best first.
STAND_INS: Final = {
    "home": (),
    "next": (),
    "again": (),
    "visit": ("cart", "next"),
    "cart": ("visit",),
}


def served_by(placement: str, blends: Mapping[str, Any]) -> str:
    """The placement whose blend ranks this one's lists. The last resort is the default."""
    return next(name for name in (placement, *STAND_INS[placement], *blends) if name in blends)
