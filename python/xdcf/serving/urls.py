"""The parameters of each GET, and the JSON body that asks the same.

Pydantic reads them directly. FastAPI's own reading took a quarter of a request's time.
"""

from abc import abstractmethod
from typing import Annotated, Any, Final, TypeAlias

from pydantic import BeforeValidator, Field
from starlette.requests import Request

from xdcf.serving.schemas import Length, PredictBody, RecommendBody, SimilarBody, Strict

# With IDs of a usual length, a URL then stays within the limit on headers.
MAX_REPEATS: Final = 200

_Repeated: TypeAlias = Annotated[
    tuple[str, ...],
    Field(max_length=MAX_REPEATS),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class Url(Strict):
    @classmethod
    def read(cls, request: Request) -> Any:
        """The body that the URL asks for. A blank value, as from a form, is left out."""
        values: dict[str, list[str]] = {}
        for name, value in request.query_params.multi_items():
            if value:
                values.setdefault(name, []).append(value)
        given = {name: each[0] if len(each) == 1 else each for name, each in values.items()}
        return cls.model_validate(given).body()

    @classmethod
    def openapi(cls) -> dict[str, Any]:
        """The part of an operation's description that names these parameters."""
        schema = cls.model_json_schema()
        required = schema.get("required", ())
        parameters = [
            {"name": name, "in": "query", "required": name in required, "schema": each}
            for name, each in schema["properties"].items()
        ]
        return {"parameters": parameters}

    @abstractmethod
    def body(self) -> Strict: ...


class HistoryUrl(Url):
    user: str = ""
    history: _Repeated = Field(default=(), description="A basket's items, oldest first.")
    history_domain: str = Field(default="", description="Theirs, for IDs that appear in several.")
    k: Length = 10
    domain: _Repeated = ()

    def body(self) -> RecommendBody:
        values = self.model_dump(
            mode="json", exclude_unset=True, exclude={"user", "history_domain"}
        )
        if not (self.history and self.history_domain):
            return RecommendBody.model_validate(values | {"users": self.user or None})
        rows = [{"item": item, "domain": self.history_domain} for item in self.history]
        user = self.user or "visitor"
        return RecommendBody.model_validate(values | {"users": user, "history": rows})


class RecommendUrl(HistoryUrl):
    deny: _Repeated = ()
    exclude_seen: bool = True
    reasons: bool = False
    columns: _Repeated = ()


class SimilarUrl(Url):
    item: str
    item_domain: str = ""
    k: Length = 10
    domain: _Repeated = ()
    columns: _Repeated = ()

    def body(self) -> SimilarBody:
        values = self.model_dump(mode="json", exclude_unset=True, exclude={"item"})
        return SimilarBody.model_validate(values | {"items": self.item})


class PredictUrl(Url):
    user: str
    item: str
    domain: str = ""

    def body(self) -> PredictBody:
        return PredictBody.model_validate({"pairs": [self.model_dump(exclude_unset=True)]})
