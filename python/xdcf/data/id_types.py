"""The types that IDs may have. Every ID is kept as text, and given back in its own type."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, Final
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

_WHOLE: Final = "(0|-?[1-9][0-9]*)"
_ESCAPED: Final = r"([^\\]|\\\\|\\x[89a-f][0-9a-f])*"
# Beside "text" and "integer", which Arrow holds: the way back from each type's text, and its form.
OBJECT_TYPES: Final[dict[str, tuple[Callable[[str], Any], str]]] = {
    "big integer": (int, _WHOLE),
    "float": (float, rf"{_WHOLE}(\.[0-9]*[1-9])?(e-[0-9]+)?"),
    "decimal": (Decimal, rf"{_WHOLE}(\.[0-9]*[1-9])?"),
    "uuid": (UUID, "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    "bytes": (lambda name: name.encode().decode("unicode_escape").encode("latin-1"), _ESCAPED),
}
_NUMBERS: Final = {"big integer", "float", "decimal"}


def common_type(id_types: set[str]) -> str:
    """The type in which IDs of all these types can be given back."""
    if id_types & _NUMBERS:
        id_types = id_types - {"integer"}
    return next(iter(id_types)) if len(id_types) == 1 else "text"


def have_type(names: pa.LargeStringArray, id_type: str) -> bool:
    """Whether each name is an ID of this type as xdcf writes it, as 7 is and 007 is not."""
    if id_type in OBJECT_TYPES:
        form = f"^(?:{OBJECT_TYPES[id_type][1]})$"
        return bool(pc.match_substring_regex(names, form).false_count == 0)
    with suppress(pa.ArrowInvalid):
        if id_type == "integer":
            return bool(names.cast(pa.int64()).cast(names.type).equals(names))
    return id_type == "text"
