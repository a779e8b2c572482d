"""Which column holds what: by its name, or by its place where there is no header."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias

import pyarrow as pa

from xdcf.data.reading.column_advice import no_column, no_header, no_such_column, several_columns
from xdcf.data.reading.column_names import LAST_RESORTS, plain, role_of
from xdcf.data.reading.formats.block import UNNAMED_INDEX, Block, Origin, Row
from xdcf.data.readings import Reading
from xdcf.data.vocabulary import CELLS
from xdcf.errors import SettingError

# A name, a place counted from 0, False to leave the role out, or None to look for a usual name.
Column: TypeAlias = str | int | None


@dataclass(frozen=True)
class WantedColumns:
    """The roles that a caller reads, and any columns that the user chose for them."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    given: tuple[tuple[str, Column], ...] = ()
    finds_stars: bool = False  # whether to look for ratings under a name of their own
    known: tuple[tuple[str, str], ...] = ()  # each role's names in earlier sources
    examines: bool = False  # whether cells may overrule a usual name; never in later rows

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional

    @property
    def is_by_id(self) -> bool:
        """Whether the table has a row for each ID, as a catalogue or a list of IDs has."""
        return len(self.required) == 1

    @property
    def of_events(self) -> bool:
        """Whether rows may be unnested and left out, unlike pairs, each of which is answered."""
        return "rating" in self.roles or "order" in self.roles

    def ignores(self, role: str) -> bool:
        return dict(self.given).get(role) is False

    def score(self, row: Row, roles: tuple[str, ...] = ()) -> int:
        """How many roles this row would name as a header, or of ``roles`` by their usual names."""
        if roles:
            return WantedColumns(roles).score(row)
        given = {plain(x): role for role, x in (*self.known, *self.given) if isinstance(x, str)}
        if self.is_by_id:
            given["id"] = self.required[0]
        names = {plain(cell) for cell in row if len(cell) < 100 and not cell.isdigit()}
        named = {given.get(name) or role_of(name)[0] for name in names if name}
        return len(named & set(self.roles) - {"status"})

    def recalling(self, reading: Reading, header: Row) -> "WantedColumns":
        """With the columns of an earlier source that this one has, unless others were chosen."""
        taken = [at for places in self.chosen(header).values() for at in places]
        free = {plain(name): name for at, name in enumerate(header) if at not in taken}
        columns: dict[str, Column] = dict.fromkeys(reading.ignored or (), False)
        for role, name in reading.columns.items():
            if plain(name) in free:
                match = free.pop(plain(name))
                columns[role] = name if name in header else match
        columns = {role: columns[role] for role in self.roles if role in columns}
        return replace(self, given=tuple((columns | dict(self.given)).items()))

    def chosen(self, header: Row) -> dict[str, list[int]]:
        """For each role whose column the user gave, the places in ``header`` that match."""
        found = {}
        for role, column in self.given:
            name = plain(column) if isinstance(column, str) else ""
            found[role] = (
                [at for at, each in enumerate(header) if each == column]
                or [at for at, each in enumerate(header) if name and plain(each) == name]
                or [at for at in range(len(header)) if str(at) == str(column)]
            )
        return {role: places for role, places in found.items() if places}

    def places_in(self, header: Row, name: str) -> dict[str, int]:
        """The place of each role's column in a table of which only the header is at hand."""
        return self.places(Block(Origin(name), header=tuple(header), column=lambda _: pa.nulls(0)))

    def named(self, block: Block) -> dict[str, int]:
        """The place of each role's column, as far as the names tell."""
        return dict(_by_name(self, block.header, block.name, block.index, *block.proposed.items()))

    def places(self, block: Block) -> dict[str, int]:
        """The place of each role's column."""
        found = self.named(block)
        if block.unnamed and not found.keys() >= set(self.required):
            found |= _by_place(self, block, found)
        for role in self.required:
            if role not in found and dict(self.given).get(role):
                raise no_such_column(block.name, block.header, role, dict(self.given)[role])
            if role not in found and not (role == "user" and "order" in found):
                raise no_column(block, role, self.is_by_id)
        return found


@lru_cache(maxsize=64)
def _by_name(
    wanted: WantedColumns, header: tuple[str, ...], source: str, index: str | None, *proposed: Any
) -> dict[str, int]:
    def only(role: str, places: list[int]) -> int:
        if len(places) > 1 and role not in ("order", "status"):  # a file is of use without these
            raise several_columns(source, role, [header[at] for at in places], places[0])
        return places[0]

    found = {role: only(role, places) for role, places in wanted.chosen(header).items()}
    if len(set(found.values())) < len(found):
        raise SettingError(f"One column of {source} is named for two roles.")
    unfound = [role for role in wanted.roles if role not in found and not wanted.ignores(role)]
    for role, name in proposed:
        if role in unfound and name in header and header.index(name) not in found.values():
            found[role] = header.index(name)
    free = {at: plain(name) for at, name in enumerate(header) if at not in found.values()}
    usual = {at: role_of(header[at]) for at in free}
    for role in (role for role in unfound if role not in found):
        tiers = {at: tier for at, (its_role, tier) in usual.items() if its_role == role}
        places = [at for at, tier in tiers.items() if tier == min(tiers.values())]
        if wanted.required == (role,) and all(free[at] in LAST_RESORTS[role] for at in places):
            # pandas writes its index as a first column with no name.
            ids = [at for at, name in free.items() if name == "id"]
            labels = [at for at in free if header[at] == index]
            labels = (places or labels) if index == UNNAMED_INDEX else (labels or places)
            places = ids or ([0] if header[:1] == ("",) else labels)
        if places:
            found[role] = only(role, places)
    return found


def _by_place(wanted: WantedColumns, block: Block, found: dict[str, int]) -> dict[str, int]:
    """User, item, rating and timestamp, in that order, over the columns that are still free."""
    free = [at for at in block.unnamed if at not in found.values()]
    if wanted.is_by_id:
        if block.unnamed == free == [0]:
            return {wanted.required[0]: 0}
        pairs = not block.from_text and free == [0, 1] and "user" in wanted.optional
        return {"user": 0, "item": 1} if pairs else {}

    def mostly(at: int, kind: str, or_empty: bool = False) -> bool:
        cells, pattern = block.sample(at), CELLS[kind] + "|" * or_empty
        return sum(bool(re.fullmatch(pattern, cell)) for cell in cells) >= 0.8 * len(cells)

    roles = [role for role in ("user", "item", "rating", "timestamp") if role not in found]
    if "rating" not in wanted.required and roles[:3] == ["user", "item", "rating"] and free[2:]:
        if mostly(free[2], "time"):
            roles.remove("rating")
        elif mostly(free[2], "word"):
            roles[2] = "event"
    order = dict(zip(roles, free, strict=False))
    order = {role: at for role, at in order.items() if not wanted.ignores(role)}
    # Amazon's rating files of 2018 put the item first; those of 2014, the user.
    both = roles[:2] == ["user", "item"] and len(free) > 1
    if both and mostly(free[0], "amazon_item") and mostly(free[1], "amazon_user"):
        order |= {"user": free[1], "item": free[0]}
    odd_time = "timestamp" in order and not mostly(order["timestamp"], "time", or_empty=True)
    odd_rating = "rating" in order.keys() & wanted.roles and mostly(order["rating"], "large")
    if len(block) and (len(free) > len(roles) or odd_time or odd_rating):
        raise no_header(block, wanted.required)
    return {role: at for role, at in order.items() if role in wanted.roles}
