"""Which column holds what: by its name, or by its place where there is no header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Final, TypeAlias

import pyarrow as pa

from xdcf.data.reading.formats.block import Block, Origin, Row, is_number
from xdcf.errors import DataError, SettingError, advice, column_option

# A name, a place counted from 0, False to leave the role out, or None to look for a usual name.
Column: TypeAlias = str | int | None

# For each role, tiers of names in falling precedence, in lower case and without punctuation.
USUAL_NAMES: Final = {
    "user": (
        "user",
        "userpseudoid",  # Google Analytics fills it in every row, and user_id only after a login
        "userid useridx",
        "reviewerid customerid memberid clientid raterid uid",
        "customeruserid customeruser visitorid buyerid shopperid householdid",
        "users customer reviewer member rater username",
        "visitor buyer shopper email customeremail billingemail",
        "sessionid",
    ),
    "item": (
        "item",
        "itemid itemidx itemsitemid",
        "movieid bookid productid businessid animeid gameid songid trackid recipeid isbn iid",
        "parentasin",  # Amazon's product, of which an asin is one size or colour
        "asin stockcode articleid artistid videoid",
        "sku lineitemsku productsku itemsku variantsku productcode itemcode",
        "items movie book product song track game",
        "lineitemname productname itemname",
    ),
    "rating": (
        "rating",
        "overall stars starrating bookrating movierating userrating reviewscore ratings",
        "score myrating yourrating",
    ),
    "timestamp": (
        "timestamp",
        "unixreviewtime unixtimestamp unixtime eventtimestamp transactiontimestamp",
        "datetime ratedat createdat reviewdate ratingdate",
        "eventtime",
        "date",
        "time ts",
        "invoicedate orderdate purchasedate transactiondate eventdate orderedat purchasedat tdat",
        "datecreated ordertime",
    ),
    "domain": ("domain", "domainid domainname"),
    "review": ("review", "reviewtext reviewbody", "text", "comment"),
    "event": (
        "event",
        "eventtype eventname",
        "behaviortype behaviourtype interactiontype actiontype",
        "behavior behaviour interaction action kind",
    ),
    "quantity": ("quantity", "qty lineitemquantity productqty itemquantity itemsquantity"),
}
_TIERS: Final = {
    name: (role, tier)
    for role, tiers in USUAL_NAMES.items()
    for tier, names in enumerate(tiers)
    for name in names.split()
}

_AMAZON_USER: Final = r"A[0-9A-Z]{8,30}"
_AMAZON_ITEM: Final = r"B[0-9A-Z]{9}|\d{9}[\dX]"
_LARGE: Final = r"[1-9]\d{3,}(\.0)?"
_TIME: Final = r"\d{8,19}(\.\d*)?|\d\.\d+[eE]\+?\d+|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}.*"
_WORD: Final = r"[A-Za-z_ -]+"
# Names and cells of a column that may hold stars. Such counters are small whole numbers too.
_NOT_STARS: Final = re.compile(
    r"(id|dow|day|hour|week|month|number|order|position|rank|count|size|price|fold)s?$|^days"
)
_STARS: Final = re.compile(r"(\d\d?([.,]\d+)?)( ?(stars?|/ ?\d+|out of \d+.*))?", re.IGNORECASE)


@dataclass(frozen=True)
class Wanted:
    """The roles that a caller reads, and any columns that the user chose for them."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    given: tuple[tuple[str, Column], ...] = ()

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional

    def score(self, row: Row) -> int:
        """How many roles this row would name, as a header."""
        given = {_plain(column): role for role, column in self.given if isinstance(column, str)}
        if len(self.required) == 1:
            given["id"] = self.required[0]
        names = {_plain(cell) for cell in row if len(cell) < 100 and not cell.isdigit()}
        roles = {given.get(name) or _TIERS.get(name, ("",))[0] for name in names if name}
        return len(roles & set(self.roles))

    def chosen(self, header: Row) -> dict[str, list[int]]:
        """For each role whose column the user gave, the places in ``header`` that match."""
        found = {}
        for role, column in self.given:
            name = _plain(column) if isinstance(column, str) else ""
            found[role] = (
                [at for at, each in enumerate(header) if each == column]
                or [at for at, each in enumerate(header) if name and _plain(each) == name]
                or [at for at in range(len(header)) if str(at) == str(column)]
            )
        return {role: places for role, places in found.items() if places}

    def places_in(self, header: Row, name: str) -> dict[str, int]:
        """The place of each role's column in a table of which only the header is at hand."""
        return self.places(Block(Origin(name), tuple(header), lambda _: pa.nulls(0), range(0)))

    def places(self, block: Block) -> dict[str, int]:
        """The place of each role's column."""
        found = dict(_by_name(self, block.header, block.name))
        if block.unnamed and not found.keys() >= set(self.required):
            found |= _by_place(self, block, found)
        for role in self.required:
            if role not in found:
                raise DataError(_no_column(self, role, block))
        return found


def looks_like_stars(name: str, cells: Sequence[str]) -> bool:
    """Whether a column holds three or more levels, in whole or half steps, up to 4 to 10."""
    matches = [_STARS.fullmatch(cell) for cell in set(cells) if cell.lower() not in ("", "na")]
    values = {float(match[1].replace(",", ".")) for match in matches if match}
    if _NOT_STARS.search(_plain(name)) or not all(matches) or any(x % 0.5 for x in values):
        return False
    return (len(values) > 2 and 4 <= max(values) <= 10) or values == {1, 5}


def listed(names: Sequence[str]) -> str:
    """The first names, for a message."""
    return ", ".join(f"{name!r:.40}" for name in names[:20]) + ", ..." * (len(names) > 20) or "none"


def _plain(name: str) -> str:
    """Without case, punctuation, a unit in brackets, or a type as in ``user_id:token``."""
    return re.sub(r"(?<=\w)\s*[(\[].*|:(token|float)$|[\W_]", "", name[:200].strip().casefold())


@lru_cache(maxsize=64)
def _by_name(wanted: Wanted, header: tuple[str, ...], source: str) -> dict[str, int]:
    def only(role: str, places: list[int]) -> int:
        if len(places) > 1:
            first, second = header[places[0]], header[places[1]]
            choice = (
                column_option(role, first)
                if first != second
                else _by_number(role, places[0], source)
            )
            raise DataError(
                f"{source}: both {first!r} and {second!r} could be the {role} column. Drop one, or "
                f"choose as in {choice}."
            )
        return places[0]

    found = {role: only(role, places) for role, places in wanted.chosen(header).items()}
    if len(set(found.values())) < len(found):
        raise SettingError(f"One column of {source} is named for two roles.")
    ignored = {role for role, column in wanted.given if column is False}
    plain = {at: _plain(name) for at, name in enumerate(header) if at not in found.values()}
    for role in (role for role in wanted.roles if role not in found and role not in ignored):
        usual = {at: _TIERS[name] for at, name in plain.items() if name in _TIERS}
        tiers: dict[int, float] = {
            at: tier for at, (its_role, tier) in usual.items() if its_role == role
        }
        if wanted.required == (role,):
            # In a table of this role alone, "id" is surer than an e-mail address or a product's
            # name. pandas writes its index as a first column with no name.
            weakest = _TIERS["email" if role == "user" else "productname"][1]
            tiers |= {at: weakest - 0.5 for at, name in plain.items() if name == "id"}
            tiers |= {0: weakest} if plain.get(0) == "" and not tiers else {}
        if tiers:
            best = min(tiers.values())
            found[role] = only(role, [at for at, tier in tiers.items() if tier == best])
    return found


def _by_place(wanted: Wanted, block: Block, found: dict[str, int]) -> dict[str, int]:
    """User, item, rating and timestamp, in that order, over the columns that are still free."""
    free = [at for at in block.unnamed if at not in found.values()]
    if len(wanted.required) == 1:
        if block.unnamed == free == [0]:
            return {wanted.required[0]: 0}
        pairs = block.typed and free == [0, 1] and "user" in wanted.optional
        return {"user": 0, "item": 1} if pairs else {}

    def mostly(at: int, pattern: str) -> bool:
        cells = block.sample(at)
        return sum(bool(re.fullmatch(pattern, cell)) for cell in cells) >= 0.8 * len(cells)

    roles = [role for role in ("user", "item", "rating", "timestamp") if role not in found]
    if "rating" not in wanted.required and roles[:3] == ["user", "item", "rating"] and free[2:]:
        if mostly(free[2], _TIME):
            roles.remove("rating")
        elif mostly(free[2], _WORD):
            roles[2] = "event"
    order = dict(zip(roles, free, strict=False))
    ignored = {role for role, column in wanted.given if column is False}
    order = {role: at for role, at in order.items() if role not in ignored}
    # Amazon's rating files of 2018 put the item first; those of 2014, the user.
    both = roles[:2] == ["user", "item"] and len(free) > 1
    if both and mostly(free[0], _AMAZON_ITEM) and mostly(free[1], _AMAZON_USER):
        order |= {"user": free[1], "item": free[0]}
    odd_time = "timestamp" in order and not mostly(order["timestamp"], f"{_TIME}|")
    odd_rating = "rating" in order and "rating" in wanted.roles and mostly(order["rating"], _LARGE)
    if len(block) and (len(free) > len(roles) or odd_time or odd_rating):
        first = [block.sample(at)[0] for at in block.unnamed[:20]]
        places = {"user": 0, "item": 1, "rating": len(block.unnamed) - 1}
        numbers = advice(", ", " ").join(
            _by_number(role, places[role], block.name) for role in wanted.required
        )
        raise DataError(
            f"{block.name} has no header, and its {len(block.unnamed)} columns are not just user, "
            f"item, rating and timestamp: it starts with {first!r:.200}. Add a header, or give "
            f"each column's number, from 0, as in {numbers}.{_wide_advice(block)}"
        )
    return {role: at for role, at in order.items() if role in wanted.roles}


def _no_column(wanted: Wanted, role: str, block: Block) -> str:
    """Says which column is missing, and what to do in each layout that may be the cause."""
    name, given = block.name, dict(wanted.given).get(role)
    if given not in (None, False):
        return no_such_column(name, block.header, role, given)
    if block.unnamed and len(wanted.required) > 1:
        text = f"{name} has too few columns: there is none for the {role}."
    elif block.unnamed:
        text = f"{name} has several columns and no header. Add one that names the {role} column."
    else:
        choice = column_option(role)
        choice = advice(
            f"xdcf.Source(..., {choice})" if len(wanted.required) == 1 else choice, choice
        )
        text = (
            f"{name} has no {role} column; its columns are {listed(block.header)}. Rename one to "
            f"{role!r}, or name it with {choice}."
        )
    if len(wanted.required) == 1:
        return text
    if role == "rating":
        events = advice("read them with read_events", "pass --model Ranker")
        return f"{text} If the rows are purchases or clicks, {events}."
    if role == "user" and not _wide_advice(block):
        return (
            f"{text} If the rows are all one person's, add a user column with one name in every "
            'row, as pandas does with frame.assign(user="me").'
        )
    return text + _wide_advice(block)


def _by_number(role: str, at: int, source: str) -> str:
    return advice(column_option(role, at), column_option(role, f"{source}={at}"))


def no_such_column(name: str, header: Row, role: str, column: Column) -> str:
    return f"{name} has no column {column!r} for {column_option(role)}. It has {listed(header)}."


def _wide_advice(block: Block) -> str:
    """Advice for a table that has a row for each user and a column for each item."""
    others = range(1, min(len(block.header), 20))
    named = Wanted(("item", "rating")).score(block.header)
    cells = [cell for at in others for cell in block.sample(at) if cell.lower() not in ("", "na")]
    if named or len(others) < 3 or not all(is_number(x) and len(x) < 8 for x in cells):
        return ""
    return (
        " It looks like a wide table, with a column for each item, where xdcf needs one row for "
        "each rating. Reshape it with pandas: frame.melt(frame.columns[0], var_name='item', "
        "value_name='rating').dropna().set_axis(['user', 'item', 'rating'], axis=1)."
    )
