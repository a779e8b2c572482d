"""What JSON bodies and answers hold. The OpenAPI description is made from these classes.

No field takes bare text where the library would open it as a path: histories and filters are
always lists or tables of values.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Final, Literal, TypeAlias

from pydantic import BaseModel, BeforeValidator, Discriminator, Field, Tag, WrapValidator
from pydantic.types import StrictBool, StrictFloat, StrictInt
from pydantic_core import PydanticCustomError, ValidationError

from xdcf.data.unknown import Unknown
from xdcf.json_values import unquote_big_integer
from xdcf.ranking.query import Order, Placement

# Far above what a shop's page asks for. A batch job is better served by `xdcf recommend`.
MAX_BODY_BYTES: Final = 1 << 20
MAX_K: Final = 1000
MAX_LISTS: Final = 100
MAX_ROWS: Final = 10_000
MAX_VALUES: Final = 1000  # for one column, in a rule
MAX_GENERATED_REVIEWS: Final = 100
MAX_AUDIENCE_PAIRS: Final = 1_000_000  # the items asked about, times the model's users


def or_else(message: str) -> WrapValidator:
    """One plain message for a union, in place of one for each of its members."""

    def check(value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return unquote_big_integer(validate(value))
        except ValidationError:
            raise PydanticCustomError("value", message) from None

    return WrapValidator(check)


def _one_or(many: Any, one: Any) -> BeforeValidator:
    """Takes one value for a list of one, as Python does."""
    return BeforeValidator(lambda x: x if isinstance(x, list) else [x], many | one)


def _one_of(forms: str) -> Discriminator:
    """Picks a union's member by the value's form, so that an error is about that member alone."""

    def form(value: Any) -> str | None:
        if isinstance(value, list):
            return "rows" if value and isinstance(value[0], dict) else "ids"
        return "columns" if isinstance(value, dict) else None

    return Discriminator(form, "form", f"Input should be {forms}")


# Any constraint makes pydantic refuse text with half of a surrogate pair, which Arrow cannot hold.
_Text: TypeAlias = Annotated[str, Field(min_length=1)]
_Id: TypeAlias = Annotated[_Text | StrictInt, or_else("An ID should be text or a whole number")]
_Cell: TypeAlias = Annotated[
    _Text | Literal[""] | int | float | None, or_else("A cell should be text, a number or null")
]
_Role: TypeAlias = Literal[
    "user", "item", "domain", "rating", "timestamp", "event", "quantity", "order"
]
_Length: TypeAlias = Annotated[int, Field(ge=1, le=MAX_K)]
_FewIds: TypeAlias = Annotated[list[_Id], Field(min_length=1, max_length=MAX_LISTS)]
_OneOrFew: TypeAlias = Annotated[_FewIds, _one_or(_FewIds, _Id)]
_Ids: TypeAlias = Annotated[list[_Id], Field(max_length=MAX_ROWS), Tag("ids")]
_Rows: TypeAlias = Annotated[list[dict[_Role, _Cell]], Field(max_length=MAX_ROWS), Tag("rows")]
_Cells: TypeAlias = Annotated[list[_Cell], Field(max_length=MAX_ROWS)]
_Columns: TypeAlias = Annotated[dict[_Role, _Cells], Tag("columns")]
_Table: TypeAlias = Annotated[_Rows | _Columns, _one_of("a list of rows, or lists by column")]
_IdsOrTable: TypeAlias = Annotated[
    _Ids | _Rows | _Columns, _one_of("a list of IDs, a list of rows, or lists by column")
]


_Value: TypeAlias = Annotated[
    _Text | StrictBool | StrictInt | StrictFloat,
    or_else("A value should be text, a number, true or false"),
]
_Values: TypeAlias = _Value | Annotated[list[_Value], Field(max_length=MAX_VALUES)]
_Condition: TypeAlias = Annotated[
    _Values | dict[_Text, _Values],
    or_else(f"A condition should be a value, up to {MAX_VALUES:,} of them, or min, max and not"),
]
_Factors: TypeAlias = Annotated[dict[_Text, StrictFloat], Field(max_length=MAX_VALUES)]
_Boost: TypeAlias = _Text | dict[_Text, _Factors]
_Boosts: TypeAlias = Annotated[
    _Boost | Annotated[list[_Boost], Field(max_length=10)],
    or_else('A boost should be a column, factors as in {"brand": {"own": 1.5}}, or up to 10 such'),
]


class Body(BaseModel, extra="forbid", allow_inf_nan=False):
    """Refuses a name that it lacks, since a misspelt filter would otherwise do nothing."""

    unknown: Unknown = Field("warn", description='Only "raise" differs: it refuses unknown IDs.')


class _Options(Body):
    """The options of any list of items. Each goes to the model under its own name."""

    domain: _OneOrFew | None = None
    columns: Annotated[list[str], _one_or(list[str], str)] | None = Field(
        default=None, description="By default, all that the service was started with."
    )
    where: dict[_Text, _Condition] | None = None
    available_only: bool = True
    boost: _Boosts | None = None
    pin: dict[_Text, _Length] | None = None
    diversity: float = Field(0, ge=0, le=1)


class ListsBody(_Options):
    k: _Length = 10
    allow: _IdsOrTable | None = None
    deny: _IdsOrTable | None = None
    max_per: dict[str, _Length] | None = None
    offset: int = Field(0, ge=0, le=MAX_K)


class UsersBody(_Options):
    users: _OneOrFew | None = None
    placement: Placement | None = None
    basket: _IdsOrTable | None = None
    history: _IdsOrTable | None = None
    exclude_seen: bool | None = None
    reasons: bool = False


class ItemsBody(Body):
    """The arguments of `audience`."""

    items: _OneOrFew
    item_domain: _Id | None = None
    k: _Length = 10


class RecommendBody(ListsBody, UsersBody):
    """The arguments of `recommend`. If they name nobody, the list is for a stranger."""

    model_config = {"json_schema_extra": {"examples": [{"users": ["ann"], "k": 3}]}}

    by: Order = "relevance"
    like: float | None = None
    explain: bool = False


class RerankBody(UsersBody):
    """The arguments of `rerank`. If they name nobody, the order is for a stranger."""

    items: _IdsOrTable


class SimilarBody(ListsBody, ItemsBody):
    """The arguments of `similar_items` and `bought_together`."""


class PredictBody(Body):
    """The arguments of `predict`."""

    pairs: _Table
    kind: Literal["mean", "median"] = "mean"
    history: _Table | None = None


class SearchBody(Body):
    q: Annotated[_Text, Field(max_length=200)]
    k: _Length = 10


# What the GET of each route takes, and how often.
_USER: Final = {"user": "once", "history": "repeated", "history_domain": "once"}
_ITEM: Final = {"item": "required", "item_domain": "once", "k": "once"}
_LIST: Final = {"domain": "repeated", "columns": "repeated", "available_only": "once"}
_LIST.update({"where": "json", "boost": "json", "pin": "json", "diversity": "once"})
_PAGE: Final = {"k": "once", "offset": "once", "max_per": "json", "deny": "repeated"}
_PLACE: Final = {"placement": "once", "basket": "repeated"}
_SWITCHES: Final = {"exclude_seen": "once", "reasons": "once"}
URL_PARAMETERS: Final = {
    "recommend": _USER | _PLACE | _PAGE | _LIST | _SWITCHES,
    "rerank": {"item": "repeated"} | _USER | _PLACE | _LIST | _SWITCHES,
    "similar": _ITEM | _PAGE | _LIST,
    "bought-together": _ITEM | _PAGE | _LIST,
    "audience": _ITEM,
    "predict": {"user": "required", "item": "required", "domain": "once"},
    "history": _USER | {"k": "once", "domain": "repeated"},  # it makes no list, so takes no filter
    "items": {"q": "required", "k": "once"},
}

_SentId: TypeAlias = Annotated[
    str | int, Field(description="An integer past ±(2^53 - 1) is text, which JavaScript keeps.")
]


class Item(BaseModel, extra="allow"):
    """An item, with the columns of the catalogue and whatever else the request asks for."""

    item: _SentId
    domain: str | None = None


class Entry(Item):
    rank: int
    score: float


class Prediction(Item):
    user: _SentId
    prediction: float | None = Field(description="Null in a domain that has no ratings.")


class _Answer(BaseModel):
    unknown: dict[str, list[_SentId]] = Field(description="The IDs that the model lacks.")


class ListsAnswer(_Answer):
    items: list[Entry]
    notes: list[str] = Field(description="What Python would warn of.")
    version: str | None = Field(description="That of the model, as `xdcf info` gives it.")


class RecommendAnswer(ListsAnswer):
    fallback: bool = Field(description="Whether some user got the cold-start list.")
    fallback_users: list[_SentId]
    arm: Literal["control", "trial"] | None = Field(
        description="In a trial. With users in both, each entry has its `arm` and `version`."
    )


class PredictAnswer(_Answer):
    predictions: list[Prediction]


class ItemsAnswer(_Answer):
    items: list[Item] = Field(description="The latest k events, or the best k matches.")
    total: int


class FileStatus(BaseModel):
    modified: datetime = Field(description="When the version in use was written.")
    error: str | None = Field(default=None, description="Why a newer file is not in use.")
    notes: list[str] = []


class StoreStatus(BaseModel):
    error: str | None = Field(description="Why it cannot be read, or written to.")
    notes: list[str]


class Health(BaseModel):
    """Where the service has a token, a caller without it gets the status alone."""

    status: Literal["ok", "stale", "degraded", "stopping"] = Field(
        description="Stale: a new file was refused. Degraded: the store is down or full."
    )
    version: str | None = None
    store: StoreStatus | None = None
    model: FileStatus | None = None
    trial: FileStatus | None = None
    catalogue: FileStatus | None = None
    deny: FileStatus | None = None
    domains: list[str] | None = None
    columns: list[str] | None = None
    title: str | None = Field(default=None, description="The column that /v1/items searches.")
    worker: int | None = Field(default=None, description="The ID of the process that answered.")


class Refusal(BaseModel):
    detail: str
