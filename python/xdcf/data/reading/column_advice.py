"""What to say of a table that lacks a column: the likely layout, and a step that works."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Final

from xdcf.data.reading.cells import filled_text
from xdcf.data.reading.column_names import plain, role_of
from xdcf.data.reading.formats.block import SAMPLE_ROWS, Block, is_number
from xdcf.data.reading.formats.delimited import are_baskets
from xdcf.data.vocabulary import CELLS, NAMES, QUERIES
from xdcf.errors import DataError
from xdcf.messages import ByInterface, ColumnOption, Message, for_file, listed, sql_advice, sql_text

# Enough to find ratings that only one row in a hundred has.
_STAR_SAMPLE_ROWS: Final = 2000
_EMPTY: Final = ("", "na")


def looks_like_stars(block: Block, at: int) -> bool:
    """Whether nearly all of a column is on three or more levels that end between 4 and 10."""
    if re.search(NAMES["not_stars"], plain(block.header[at])):
        return False
    cells = [cell for cell in block.sample(at, _STAR_SAMPLE_ROWS) if cell.lower() not in _EMPTY]
    matches = map(re.compile(CELLS["stars"]).fullmatch, cells)
    stars = [float(match[1].replace(",", ".")) for match in matches if match]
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
    names, choice = listed([name for name in block.header if name]), ColumnOption(role)
    problem = f"{block.name} has no {role} column; its columns are {names}. "
    problem += f"Rename one to {role!r}, or name it with "
    if is_by_id:
        return DataError(problem, ByInterface(f"xdcf.Source(..., {role}=).", f"--{role}-column."))
    if role == "rating":
        events = ByInterface("read them with read_events.", "pass --model Ranker.")
        return DataError(problem, choice, ". If the rows are purchases or clicks, ", events)
    return DataError(problem, choice, ".", _wide_advice(block) or _missing_advice(block, role))


def _missing_advice(block: Block, role: str) -> str:
    """How to add a column that the table lacks."""
    file, is_file = sql_text(block.name), _can_query(block)
    numbered = filter(re.compile(NAMES["numbered_item"]).fullmatch, block.header)
    families = Counter(re.sub(r"\d+", r"\\d+", name) for name in numbered)
    if is_file and families.total() > 1:
        pattern = sql_text(f"^{max(families, key=families.__getitem__)}$")
        query = sql_advice(QUERIES["numbered_items"].format(file=file, pattern=pattern))
        return Message(" If each row is an order with a column for each item, read ", query)
    if role == "user":
        query = sql_advice(f"select *, 'me' as user from {file}")
        step = query if is_file else 'frame.assign(user="me")'
        return Message(" If the rows are all one person's, add a user column: ", step)
    keys = [name for name in block.header if role_of(name)[0] == "order" or name == "entity_id"]
    if not (keys and is_file):
        return ""
    key = keys[0] if keys[0].isidentifier() else sql_text(keys[0], '"')
    join = f"from {file} o join 'lines.csv' l on o.{key} = l.{key.replace('entity', 'order')}"
    return Message(" If the orders' lines are in another file, join them, as in ", sql_advice(join))


def _can_query(block: Block) -> bool:
    """Whether it is from a file of a kind that DuckDB reads with no download, unlike a workbook."""
    return block.origin.is_file and not block.name.lower().endswith((".xlsx", ".xlsm"))


def require_no_baskets(block: Block, at: int) -> None:
    """Refuse a column of items whose cells are lists of them, as in ``tea, jam``."""
    text = filled_text(block.column(at)[:SAMPLE_ROWS]).drop_null()
    cells = {cell.strip("[]{}") for cell in text.to_pylist()}
    for separator in (x for x in ",;|" if are_baskets([cell.split(x) for cell in cells])):
        name, file = sql_text(block.header[at], '"'), sql_text(block.name)
        query = QUERIES["basket_cells"].format(file=file, column=name, separator=separator)
        step = sql_advice(query) if _can_query(block) else "pandas' str.split"
        problem = f"{block.name}: {block.header[at]!r} holds a basket in each cell. If each is "
        choice = ColumnOption("item", block.header[at])
        raise DataError(problem, "one item, pass ", choice, ". Otherwise split it with ", step)


def no_such_column(name: str, header: Sequence[str], role: str, column: object) -> DataError:
    problem = f"{name} has no column {column!r} for "
    return DataError(problem, ColumnOption(role), f". It has {listed(header)}.")


def several_columns(source: str, role: str, names: Sequence[str], at: int = 0) -> DataError:
    """``at`` is the place of the first, by which it can be told from another of its name."""
    choice = ColumnOption(role, names[0]) if names[0] != names[1] else for_file(source, role, at)
    problem = f"{source}: {'both ' * (len(names) == 2)}{' and '.join(map(repr, names))} could be"
    return DataError(f"{problem} the {role} column. Choose one, as in ", choice, ".")


def no_header(block: Block, roles: Sequence[str]) -> DataError:
    first = [block.sample(at)[0] for at in block.unnamed[:20]]
    places = {"user": 0, "item": 1, "rating": len(block.unnamed) - 1}
    numbers = [for_file(block.name, role, places[role]) for role in roles]
    return DataError(
        f"{block.name} has no header, and its {len(block.unnamed)} columns are not just user, "
        f"item, rating and timestamp: it starts with {first!r:.200}. Add a header, or give each "
        "column's number, from 0, as in ",
        ByInterface(", ".join(x.python for x in numbers), " ".join(x.command for x in numbers)),
        ".",
        _wide_advice(block),
    )


def _wide_advice(block: Block) -> str:
    """Advice for a table that has a row for each user and a column for each item."""
    others = range(1, min(len(block.header), 20))
    named = any(role_of(name)[0] for name in block.header[1:5])
    cells = [cell for at in others for cell in block.sample(at) if cell.lower() not in _EMPTY]
    if named or len(others) < 3 or not all(is_number(x) and len(x) < 8 for x in cells):
        return ""
    query = sql_advice(QUERIES["wide_table"].format(file=sql_text(block.name)))
    melt = "frame.melt(frame.columns[0], var_name='item', value_name='rating').dropna()"
    step = query if _can_query(block) else f"{melt}.set_axis(['user', 'item', 'rating'], axis=1)"
    problem = "It looks like a wide table, with a column for each item, where xdcf needs one row"
    return Message(f" {problem} for each rating. Reshape it with ", step)
