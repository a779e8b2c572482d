"""How the sources of a fit were read, so that later rows can be read in the same way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

Times: TypeAlias = Literal["day first", "month first", "positions"]


@dataclass(frozen=True)
class Reading:
    """The options that one source was given, and what its rows proved. It holds no path."""

    table: str = "events"  # or the role whose features it held
    domain: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # by role; a number if it had no name
    is_export: bool = False  # a file or a table, and no list of rows
    decimal_marks: dict[str, str] = field(default_factory=dict)  # by column of features
    # Here None says nothing, so what another source says holds.
    encoding: str | None = None
    sheet: str | None = None
    date_format: str | None = None
    times: Times | None = None
    # These change what counts, so they hold only if the sources agree.
    ignored: tuple[str, ...] | None = None
    quoted: bool | None = None
    missing: tuple[str, ...] | None = None  # as text, since one may be NaN
    guests: tuple[str, ...] | None = None
    invalid: str | None = None

    def heeding(self, role: str) -> Self:
        """With this role's column no longer ignored."""
        return replace(self, ignored=tuple(each for each in self.ignored or () if each != role))

    def ignoring(self, role: str) -> Self:
        columns = {each: name for each, name in self.columns.items() if each != role}
        return replace(self, columns=columns, ignored=(*(self.heeding(role).ignored or ()), role))


def recall(readings: Sequence[Reading], has: Callable[[str], bool] = lambda _: False) -> Reading:
    """What those readings agree on of whose columns a new source ``has`` most."""

    def fit(reading: Reading) -> tuple[int, int]:
        found = sum(map(has, reading.columns.values()))
        return (found, -len(reading.columns)) if found else (0, 0)

    if not readings:
        return Reading()
    most = max(map(fit, readings))
    best = [each for each in readings if fit(each) == most]
    # A domain's own source comes before its interactions.
    firsts = {each.domain: each for each in reversed(best)}.values()
    agreed: dict[str, Any] = {}
    for name in ("is_export", "ignored", "quoted", "missing", "guests", "invalid"):
        agreed[name] = _only([getattr(each, name) for each in firsts])
    for name in ("encoding", "sheet", "date_format", "times"):
        agreed[name] = _only([getattr(each, name) for each in best if getattr(each, name)])
    for name in ("columns", "decimal_marks"):
        given = [getattr(each, name) for each in best]
        found = {key: _only([x[key] for x in given if key in x]) for each in given for key in each}
        agreed[name] = {key: value for key, value in found.items() if value is not None}
    return Reading(**agreed)


def distinct(readings: Sequence[Reading]) -> tuple[Reading, ...]:
    return tuple({repr(each): each for each in readings}.values())


def _only(values: list[Any]) -> Any:
    return values[0] if len(set(values)) == 1 else None
