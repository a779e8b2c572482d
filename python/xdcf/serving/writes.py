"""Events, products and deletions: what a request must hold, and what the store gets from it."""

import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Final, NoReturn, Self, TypeAlias

import numpy as np
import pyarrow as pa
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    model_validator,
)
from pydantic.types import StrictBool, StrictFloat, StrictInt
from pydantic_core import PydanticCustomError

from xdcf.data.catalogue.values import is_numeric, of_one_type
from xdcf.data.clock import DAY
from xdcf.data.ids import GUEST, IdColumn
from xdcf.data.reading.formats.tables import keys_of, to_arrow
from xdcf.data.reading.line_items import is_void_status
from xdcf.data.roles import meaning_of
from xdcf.data.table import Table
from xdcf.errors import DataError
from xdcf.live.database import EVENTS
from xdcf.live.store import Store, table_of
from xdcf.messages import counted, listed
from xdcf.models.following import checked_by
from xdcf.models.recommender import Recommender
from xdcf.serving.schemas import MAX_ROWS, or_else

_COLUMNS: Final = EVENTS.c.keys()
_LONGEST: Final = 500  # characters, which PostgreSQL's indexes hold in any script
_EARLIEST: Final = datetime(1990, 1, 1, tzinfo=UTC).timestamp()
_NO_NUL: Final = r"^[^\x00]*$"  # which PostgreSQL cannot store


def _iso(moment: Any) -> Any:
    """Shopify and BigQuery write a space before the zone."""
    is_text = isinstance(moment, str)
    return re.sub(r" (?=[-+]\d|Z$)", "", moment.replace("UTC", "Z")) if is_text else moment


def _seconds(moment: datetime) -> float:
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if not _EARLIEST < seconds < time.time() + DAY:
        raise PydanticCustomError("value", "A time should be after 1990, and at most a day ahead")
    return seconds


Text: TypeAlias = Annotated[str, Field(min_length=1, max_length=_LONGEST, pattern=_NO_NUL)]
_IdOrNumber: TypeAlias = Annotated[
    Text | StrictInt,
    or_else(f"An ID should be a whole number, or text of 1 to {_LONGEST} characters"),
    AfterValidator(str),
]
if TYPE_CHECKING:
    _Id: TypeAlias = str
else:
    _Id = _IdOrNumber
_Amount: TypeAlias = Annotated[float, Field(ge=-1e12, le=1e12)]
_Whole: TypeAlias = Annotated[StrictInt, Field(gt=-(2**63), lt=2**63)]
_Value: TypeAlias = Annotated[str, Field(pattern=_NO_NUL)] | StrictBool | _Whole | StrictFloat
_Cell: TypeAlias = Annotated[
    _Value | list[_Value] | None, or_else("A cell should be text, a number, a list of them or null")
]


class _Strict(BaseModel, extra="forbid", allow_inf_nan=False):
    pass


class Event(_Strict):
    """With both a `user` and a `visitor`, it joins the visitor's events to the user's."""

    id: _Id | None = Field(None, description="An event whose ID has come before is skipped.")
    user: _Id | None = None
    visitor: _Id | None = Field(None, validation_alias=AliasChoices("visitor", "fallback_user"))
    item: _Id | None = Field(None, description='Only the event "login" has none.')
    domain: _Id | None = None
    event: Text | None = Field(None, description="By default, what the model's lists predict.")
    timestamp: Annotated[datetime, BeforeValidator(_iso), AfterValidator(_seconds)] | None = None
    order: _Id | None = None
    quantity: _Amount | None = None
    price: Annotated[_Amount, Field(ge=0)] | None = Field(None, description="Of one unit.")
    rating: _Amount | None = None
    review: Annotated[str, Field(pattern=_NO_NUL)] | None = None
    status: Text | None = Field(None, description="A cancelled or failed order is skipped.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.item is None and not (self.event == "login" and self.user and self.visitor):
            problem = 'The item is missing. Only a "login", with a user and a visitor, needs none'
            raise PydanticCustomError("value", problem)
        if not (self.user or self.visitor or self.order):
            raise PydanticCustomError("value", "The user is missing. A visitor or order will do")
        return self


class EventsBody(_Strict):
    events: list[Event] = Field(max_length=MAX_ROWS)


class Product(_Strict, extra="allow"):
    """Any other names are columns of the catalogue. Those that are left out keep their values."""

    __pydantic_extra__: dict[Text, _Cell]
    item: _Id
    domain: _Id | None = None


class ItemsBody(_Strict):
    items: list[Product] = Field(min_length=1, max_length=MAX_ROWS)


class EventsAnswer(BaseModel):
    accepted: int
    skipped: int = Field(description="Repeated IDs, void orders, and a deleted user's past.")
    notes: list[str]


class ItemsAnswer(BaseModel):
    accepted: int
    notes: list[str]


class DeletionAnswer(BaseModel):
    events: int = Field(description="Those that the store erased.")
    in_model: bool = Field(description="Whether the model's file has the user.")


def add_events(store: Store, model: Recommender[Any], body: EventsBody) -> dict[str, Any]:
    """All of the events or none. They are durable, and count in their users' next lists."""
    events, first = [vars(event).copy() for event in body.events], dict[str, int]()
    guests = model.index.guests
    for at, event in enumerate(events):
        if event["id"] and events[earlier := first.setdefault(event["id"], at)] != event:
            _refuse("events", at, "id", f"Event {earlier} has it too, and is another event")
    for event in events:
        user, visitor = (None if event[x] in guests else event[x] for x in ("user", "visitor"))
        is_login = user and visitor and user != visitor
        event |= {"user": user or visitor or GUEST, "visitor": visitor if is_login else None}
    places = [at for at, event in enumerate(events) if event["item"] is not None]
    table = table_of([[events[at].get(name) for name in _COLUMNS] for at in places])
    table = replace(table, item=model.index.items.respelt(table.item))
    domains = _domains(model, table, "events", places)
    for at, item, domain in zip(places, table.item.ids().to_pylist(), domains, strict=True):
        events[at] |= {"item": item, "domain": domain or None}
    accepted = store.add_events([event for event in events if not _is_void(event)])
    notes = _new(model, table.item)
    return {"accepted": accepted, "skipped": len(events) - accepted, "notes": notes}


def put_items(store: Store, model: Recommender[Any], body: ItemsBody) -> dict[str, Any]:
    """New values for these products, such as their stock and prices, which hold from now on."""
    products, index, catalogue = body.items, model.index, model.event_log.items
    cells = [product.model_extra or {} for product in products]
    for name in keys_of(cells):
        if catalogue is not None and name in catalogue.table.column_names:
            _require_fit(name, catalogue.column(name)[:0], [row.get(name) for row in cells])
    items, domains = IdColumn.of_cells(x.item for x in products), [""] * len(products)
    if len(index.domains) > 1:
        # Where markets share items, a row with no domain is for all of them.
        places = np.flatnonzero([bool(x.domain) or not index.items.shared for x in products])
        named = IdColumn.of_cells(x.domain for x in products)
        table = Table(IdColumn.repeated(GUEST, len(items)), items, named).take(places)
        for at, domain in zip(places, _domains(model, table, "items", places), strict=True):
            domains[at] = domain
    store.put_products([*zip((x.item for x in products), domains, cells, strict=True)])
    return {"accepted": len(items), "notes": _new(model, items)}


def delete_user(store: Store, model: Recommender[Any], user: str) -> dict[str, Any]:
    """Erase a user from the store and from every answer, and at the next update from the model."""
    is_known = model.index.users.has(IdColumn.repeated(user, 1)).item()
    return {"events": store.delete_user(user), "in_model": is_known}


def _domains(model: Recommender[Any], table: Table, what: str, places: Any) -> list[str]:
    """Each row's domain. A row that the model could not use is refused by its place."""
    table, faults = checked_by(model, table)
    for name, rows in faults.items():
        if rows.any():
            row = int(rows.argmax())
            cause = f"It should be one of {listed(model.domains)}"
            if name == "rating":
                domain = model.index.domain_code(table.filled("domain").at(row))
                cause = f"It is off the model's scale, {model.index.scales[domain]}"
            _refuse(what, places[row], name, cause)
    return table.filled("domain").ids().to_pylist()


def _require_fit(name: str, held: pa.Array, cells: list[Any]) -> None:
    """Text among a column's numbers would spoil every rule that names it."""

    def fit(some: list[Any]) -> bool:
        with suppress(pa.ArrowException, ValueError):
            new = of_one_type(held, to_arrow(some))[1]
            return is_numeric(new.type) or not is_numeric(held.type)
        return False

    if not fit(cells):
        at = next((at for at, cell in enumerate(cells) if not fit([cell])), 0)
        _refuse("items", at, name, f"The catalogue's column holds values of the type {held.type}")


def _is_void(event: dict[str, Any]) -> bool:
    """A return stays, whatever its status, as it does in a file."""
    if not (event["status"] and is_void_status(event["status"])):
        return False
    return (event["quantity"] or 0) >= 0 and meaning_of(event["event"] or "") != "return"


def _new(model: Recommender[Any], items: IdColumn) -> list[str]:
    if not (new := items.take(~model.index.items.has(items)).used_names()):
        return []
    count = counted(len(new), "item")
    return [f"The model lacks {count}, such as {new[0]!r}, until its next update."]


def _refuse(what: str, at: int, name: str, cause: str) -> NoReturn:
    raise DataError(f"{what}.{at}.{name}: {cause}.")
