"""Which column holds what: by its name, or by its place where there is no header."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from string import digits
from typing import Final, TypeAlias

from xdcf.data.reading.formats.sheet import Row, Sheet
from xdcf.errors import DataError, SettingError

# A name, a place counted from 0, False to leave the role out, or None to look for a usual name.
Column: TypeAlias = str | int | None

# For each role, tiers of names in falling precedence, in lower case and without punctuation.
USUAL_NAMES: Final = {
    "user": (
        "user",
        "userid useridx",
        "reviewerid customerid memberid clientid raterid uid",
        "users customer reviewer member rater username",
    ),
    "item": (
        "item",
        "itemid itemidx",
        "movieid bookid productid businessid animeid gameid songid trackid recipeid isbn asin iid",
        "parentasin sku",
        "items movie book product song track game",
    ),
    "rating": (
        "rating",
        "overall stars starrating bookrating movierating userrating reviewscore ratings",
        "score",
    ),
    "timestamp": (
        "timestamp",
        "unixreviewtime unixtimestamp unixtime",
        "datetime ratedat createdat reviewdate ratingdate",
        "date",
        "time ts",
    ),
    "domain": ("domain", "domainid domainname"),
    "review": ("review", "reviewtext reviewbody", "text", "comment"),
}
_TIERS: Final = {
    name: (role, tier)
    for role, tiers in USUAL_NAMES.items()
    for tier, names in enumerate(tiers)
    for name in names.split()
}

_AMAZON_USER: Final = re.compile(r"A[0-9A-Z]{8,30}")
_AMAZON_ITEM: Final = re.compile(r"B[0-9A-Z]{9}|\d{9}[\dX]")
_NUMBER: Final = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_LARGE: Final = re.compile(r"[1-9]\d{3,}(\.0)?")
_TIME: Final = re.compile(r"\d{8,19}(\.\d*)?|\d\.\d+[eE]\+?\d+|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}.*|")


@dataclass(frozen=True)
class Wanted:
    """The roles that a caller reads, and any columns that the user chose for them."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    given: tuple[tuple[str, Column], ...] = ()

    def __post_init__(self) -> None:
        for role, column in self.given:
            if column is True or not isinstance(column, str | int):
                raise SettingError(f"{role}= takes a column's name or number, not {column!r}.")

    def score(self, row: Row) -> int:
        """How many roles this row names, or 0 if they are too few for it to be a header."""
        given = {_plain(column): role for role, column in self.given if isinstance(column, str)}
        names = {_plain(cell) for cell in row if len(cell) < 100}
        roles = {
            given.get(name) or _TIERS.get(name, ("",))[0] for name in names if name.strip(digits)
        }
        count = len(roles & {*self.required, *self.optional})
        return count if count >= min(len(self.required), 2) else 0

    def find(self, sheet: Sheet) -> tuple[dict[str, int], str | None]:
        """The place of each role's column, and a note if their order had to be assumed."""
        found = dict(_by_name(self, sheet.header, sheet.name))
        missing = [role for role in self.required if role not in found]
        if not missing:
            return found, None
        if sheet.sample is None:
            names = ", ".join(map(repr, sheet.header[:20])) + ", ..." * (len(sheet.header) > 20)
            raise DataError(
                f"{sheet.name} has no {missing[0]} column; its columns are {names or 'none'}. "
                f"Rename one to {missing[0]!r}, or name it with {missing[0]}= in read."
            )
        order = _by_place(
            sheet, set(found.values()), [*dict(self.given)], "rating" in self.required
        )
        found |= {role: at for role, at in order.items() if role in self.required + self.optional}
        for role in self.required:
            if role not in found:
                raise DataError(f"{sheet.name} has too few columns: there is none for the {role}.")
        taken = ", ".join(sorted(found, key=found.__getitem__))
        return found, f"{sheet.name} has no header. Its columns were taken as {taken}."


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def _plain(name: str) -> str:
    """Without case, punctuation, a unit in brackets, or a type as in ``user_id:token``."""
    return re.sub(r"(?<=\w)\s*[(\[].*|:(token|float)$|[\W_]", "", name.strip().casefold())


@lru_cache(maxsize=64)
def _by_name(wanted: Wanted, header: tuple[str, ...], source: str) -> dict[str, int]:
    given, plain = dict(wanted.given), [_plain(name) for name in header]
    found: dict[str, int] = {}
    for role, column in wanted.given:
        if column is False:
            continue
        places = [at for at, name in enumerate(header) if name == column]
        if isinstance(column, str) and _plain(column):
            places = places or [at for at, name in enumerate(plain) if name == _plain(column)]
        places = places or [at for at in range(len(header)) if str(at) == str(column)]
        if not places:
            names = ", ".join(map(repr, header[:20]))
            raise DataError(f"{source} has no column {column!r} for {role}=. It has {names}.")
        if places[0] in found.values():
            raise SettingError(f"The column {column!r} is named for two roles.")
        found[role] = _only(places, role, header, source)

    for role in wanted.required + wanted.optional:
        tiers = {
            at: _TIERS[name][1]
            for at, name in enumerate(plain)
            if _TIERS.get(name, ("",))[0] == role and at not in found.values()
        }
        if tiers and role not in given:
            best = [at for at, tier in tiers.items() if tier == min(tiers.values())]
            found[role] = _only(best, role, header, source)
    return found


def _only(places: list[int], role: str, header: tuple[str, ...], source: str) -> int:
    if len(places) > 1:
        raise DataError(
            f"{source}: both {header[places[0]]!r} and {header[places[1]]!r} could be the {role} "
            f"column. Drop one, or choose with {role}= in read."
        )
    return places[0]


def _by_place(sheet: Sheet, taken: set[int], settled: Sequence[str], rated: bool) -> dict[str, int]:
    """User, item, rating and timestamp, in that order, over the columns that are still free."""
    assert sheet.sample is not None
    rows = sheet.sample

    def mostly(at: int, test: Callable[[str], object]) -> bool:
        return sum(bool(test(row[at].strip())) for row in rows if at < len(row)) >= 0.8 * len(rows)

    free = [at for at in range(len(sheet.header)) if at not in taken]
    roles = [role for role in ("user", "item", "rating", "timestamp") if role not in settled]
    order = dict(zip(roles, free, strict=False))
    # Amazon's rating files of 2018 put the item first; those of 2014, the user.
    if rows and roles[:2] == ["user", "item"] and len(free) > 1:
        user, item = free[:2]
        if mostly(user, _AMAZON_ITEM.fullmatch) and mostly(item, _AMAZON_USER.fullmatch):
            order |= {"user": item, "item": user}
    surplus = len(free) > len(order) or (
        "timestamp" in order and not mostly(order["timestamp"], _TIME.fullmatch)
    )
    # A third column of large numbers holds times or IDs.
    surplus |= rated and "rating" in order and mostly(order["rating"], _LARGE.fullmatch)
    if surplus and rows:
        raise DataError(
            f"{sheet.name} has no header, and its {len(sheet.header)} columns are not just user, "
            f"item, rating and timestamp: it starts with {list(rows[0])!r:.200}. Add a header, or "
            "give each column's number, from 0, as in user=0, item=1, rating=4."
        )
    return order
