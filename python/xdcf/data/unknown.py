"""IDs that a model lacks, and what ``unknown=`` does about them."""

from collections.abc import Mapping
from typing import Any, Final, Literal, TypeAlias, get_args

import numpy as np

from xdcf.arrays import Codes
from xdcf.constraints import Constraint
from xdcf.data.ids import IdColumn
from xdcf.errors import UnknownIdError, warn
from xdcf.messages import Option

Unknown: TypeAlias = Literal["warn", "raise", "ignore"]
# By role, such as "user" or "history item": the caller's IDs, and their codes in the model.
GivenIds: TypeAlias = Mapping[str, tuple[IdColumn, Codes]]

_CHOICES: Final = Constraint(choices=get_args(Unknown))
_OUTCOMES: Final = {
    "history item": "An unknown item of a history is left out.",
    "basket item": "An unknown item of a basket is left out.",
    "given item": "An unknown item comes last.",
    "allowed item": "An unknown item cannot be listed.",
    "pinned item": "An unknown item cannot be listed.",
}


def _unknown_rows(given: GivenIds) -> dict[str, IdColumn]:
    """The rows whose ID is unknown, for each role that has any."""
    return {role: ids.take(codes < 0) for role, (ids, codes) in given.items() if (codes < 0).any()}


def unknown_ids(given: GivenIds) -> dict[str, list[Any]]:
    """The unknown IDs themselves, each once."""
    return {role: ids.ids().unique().to_pylist() for role, ids in _unknown_rows(given).items()}


def report_unknown(unknown: Unknown, given: GivenIds, outcome: str | None = None) -> None:
    """Warn once, or refuse, if any of these codes is unknown. ``outcome`` is what such IDs get."""
    _CHOICES.check("unknown", unknown)
    missing = {} if unknown == "ignore" else _unknown_rows(given)
    if not missing:
        return
    found = " and ".join(_counted(role, column) for role, column in missing.items())
    if unknown == "raise":
        raise UnknownIdError(f"Found {found}. To go on, pass ", Option("unknown", "warn"), ".")
    usual = outcome or "They get the model's prior."
    outcomes = dict.fromkeys(_OUTCOMES.get(role, usual) for role in missing)
    warn(f"Found {found}. {' '.join(outcomes)}")


def _counted(role: str, column: IdColumn) -> str:
    names = np.unique(column.codes)
    example, plural = column.names[names[0]].as_py(), "s such as" if len(names) > 1 else ","
    return f"{len(names):,} unknown {role}{plural} {example!r} (rows: {len(column):,})"
