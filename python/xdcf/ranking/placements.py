"""The places in a shop where a list is shown, and what serves one that a fit could not learn."""

from collections.abc import Container
from typing import Final, Literal, TypeAlias

Placement: TypeAlias = Literal["home", "next", "again", "visit"]

# The blends that can stand in for each placement's own, best first; failing those, the default.
STAND_INS: Final = {
    "home": (),
    "next": (),
    "again": ("home",),
    "visit": ("cart", "next"),
    "cart": ("visit",),
}


def served_by(placement: str, learned: Container[str], default: str) -> str:
    """The placement whose blend ranks this one's lists."""
    return next((x for x in (placement, *STAND_INS[placement]) if x in learned), default)
