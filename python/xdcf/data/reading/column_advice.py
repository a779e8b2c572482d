"""What to say of a table that lacks a column: the likely layout, and a step that works."""

import re
from collections.abc import Sequence
from typing import Final

from xdcf.data.reading.column_names import ROLE_AND_TIER, plain
from xdcf.data.reading.formats.block import Block, is_number, option_for_file
from xdcf.errors import DataError
from xdcf.messages import ByInterface, ColumnOption, Option, listed

_STARS: Final = re.compile(r"(?i)(\d\d?([.,](0+|50*))?)( ?(stars?|/ ?\d+|out of \d+.*))?")
# Counters and codes are small whole numbers too.
_NOT_STARS: Final = re.compile(
    r"(id|dow|day|hour|week|month|number|order|position|count|size|price|fold)s?$|^days"
)
# Enough to find ratings that only one row in a hundred has.
_STAR_SAMPLE_ROWS: Final = 2000
_EMPTY: Final = ("", "na")
_ONE_PERSON: Final = (
    " If the rows are all one person's, add a user column with one name in every row, as pandas "
    'does with frame.assign(user="me").'
)


def looks_like_stars(block: Block, at: int) -> bool:
    """Whether nearly all of a column is on three or more levels that end between 4 and 10."""
    if _NOT_STARS.search(plain(block.header[at])):
        return False
    cells = [cell for cell in block.sample(at, _STAR_SAMPLE_ROWS) if cell.lower() not in _EMPTY]
    stars = [float(match[1].replace(",", ".")) for match in map(_STARS.fullmatch, cells) if match]
    levels = {value for value in stars if value <= 10}
    # A count of anything has a tail that runs on past 10. Stars have at most a code such as 99.
    if len(stars) < 0.95 * len(cells) or len(set(stars) - levels) > 1:
        return False
    return (len(levels) > 2 and max(levels) >= 4) or levels == {1, 5}


def no_column(block: Block, role: str, is_by_id: bool) -> DataError:
    """A table that ``is_by_id`` needs no other column, as a catalogue or a list of IDs."""
    if block.unnamed:
        lack = "several columns and no header" if is_by_id else "too few columns"
        return DataError(f"{block.name} has {lack}. It needs a column named {role!r}.")
    problem = f"{block.name} has no {role} column; its columns are {listed(block.header)}. "
    problem, choice = f"{problem}Rename one to {role!r}, or name it with ", ColumnOption(role)
    if is_by_id:
        return DataError(problem, ByInterface(f"xdcf.Source(..., {role}=).", f"--{role}-column."))
    if role == "rating":
        events = ByInterface("read them with read_events.", "pass --model Ranker.")
        return DataError(problem, choice, ". If the rows are purchases or clicks, ", events)
    more = _wide_advice(block) or (_ONE_PERSON if role == "user" else "")
    return DataError(problem, choice, ".", more)


def no_such_column(name: str, header: Sequence[str], role: str, column: object) -> DataError:
    problem = f"{name} has no column {column!r} for "
    return DataError(problem, ColumnOption(role), f". It has {listed(header)}.")


def two_columns(source: str, role: str, names: Sequence[str], at: int) -> DataError:
    """``at`` is the place of the first, by which it can be told from another of its name."""
    choice = _by_number(role, at, source) if names[0] == names[1] else ColumnOption(role, names[0])
    problem = f"{source}: both {names[0]!r} and {names[1]!r} could be the {role} column."
    return DataError(problem, " Drop one, or choose as in ", choice, ".")


def no_header(block: Block, roles: Sequence[str]) -> DataError:
    first = [block.sample(at)[0] for at in block.unnamed[:20]]
    places = {"user": 0, "item": 1, "rating": len(block.unnamed) - 1}
    numbers = [_by_number(role, places[role], block.name) for role in roles]
    return DataError(
        f"{block.name} has no header, and its {len(block.unnamed)} columns are not just user, "
        f"item, rating and timestamp: it starts with {first!r:.200}. Add a header, or give each "
        "column's number, from 0, as in ",
        ByInterface(", ".join(x.python for x in numbers), " ".join(x.command for x in numbers)),
        f".{_wide_advice(block)}",
    )


def _by_number(role: str, at: int, source: str) -> ByInterface:
    return option_for_file(Option(role, at, flag=f"{role}-column"), source)


def _wide_advice(block: Block) -> str:
    """Advice for a table that has a row for each user and a column for each item."""
    others = range(1, min(len(block.header), 20))
    named = any(plain(name) in ROLE_AND_TIER for name in block.header[1:5])
    cells = [cell for at in others for cell in block.sample(at) if cell.lower() not in _EMPTY]
    if named or len(others) < 3 or not all(is_number(x) and len(x) < 8 for x in cells):
        return ""
    return (
        " It looks like a wide table, with a column for each item, where xdcf needs one row for "
        "each rating. Reshape it with pandas: frame.melt(frame.columns[0], var_name='item', "
        "value_name='rating').dropna().set_axis(['user', 'item', 'rating'], axis=1)."
    )
