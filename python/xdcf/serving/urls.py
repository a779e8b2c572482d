"""A GET's parameters, which are checked as the JSON body that asks the same.

FastAPI's own reading of parameters took a quarter of a request's time.
"""

from collections.abc import Iterator
from typing import Any, Final

from starlette.exceptions import HTTPException

from xdcf.serving.schemas import URL_PARAMETERS, Body

# With IDs of a usual length, a URL then stays within the limit on headers.
MAX_REPEATS: Final = 200
_REPEATED: Final = {"type": "array", "items": {"type": "string"}, "maxItems": MAX_REPEATS}


def openapi_parameters(route: str, body: type[Body]) -> Iterator[dict[str, Any]]:
    fields = body.model_json_schema()["properties"]
    for name, use in URL_PARAMETERS[route].items():
        schema = _REPEATED if use == "repeated" else fields.get(name, {"type": "string"})
        yield {"name": name, "in": "query", "required": use == "required", "schema": schema}


def body_of_url(route: str, pairs: list[tuple[str, str]]) -> dict[str, Any]:
    """A blank value, as from a form, is left out."""
    uses, values = URL_PARAMETERS[route], dict[str, Any]()
    for name, value in (pair for pair in pairs if pair[1]):
        if uses.get(name) == "repeated" and len(values.setdefault(name, [])) < MAX_REPEATS:
            values[name].append(value)
        elif name in uses and name not in values:
            values[name] = value
        else:
            cause = "Too many values" if name in uses else "There is no such parameter"
            raise HTTPException(422, f"{name}: {cause}.")
    for name, use in uses.items():
        if use == "required" and name not in values:
            raise HTTPException(422, f"{name}: Field required.")

    if route == "predict":
        return {"pairs": [values]}
    domain = values.pop("history_domain", None)
    if domain and "history" in values:
        values["history"] = [{"item": item, "domain": domain} for item in values["history"]]
        values.setdefault("user", "visitor")
    return {f"{name}s" if name in ("user", "item") else name: x for name, x in values.items()}
