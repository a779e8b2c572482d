"""The ASGI application: its routes, their OpenAPI description, and the queues for their work."""

import asyncio
import logging
import math
import os
import re
import time
import traceback
from base64 import b64encode
from bisect import bisect_left
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Final, TypeVar

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import SkipValidation, ValidationError
from pydantic_core import from_json, to_json
from starlette.middleware import Middleware

import xdcf
from xdcf.data.catalogue.values import title_column
from xdcf.errors import StoreError, XdcfError
from xdcf.json_values import quote_big_integers
from xdcf.live.store import Store
from xdcf.live.trials import Trial
from xdcf.ranking.rules.selection import DeadlineError, deadline
from xdcf.serving import answers, schemas, snapshots, writes
from xdcf.serving.live import Live
from xdcf.serving.middleware import Access, Metrics, shared_counts
from xdcf.serving.snapshots import Snapshot, Watcher

_log = logging.getLogger(__name__)
_Result = TypeVar("_Result")
_to_json = partial(to_json, inf_nan_mode="null", bytes_mode="base64", fallback=str)
_LONG_NUMBER: Final = re.compile(rb"[:,\[]-?\d{16}")
_SMALL_BODY: Final = 4096  # bytes, which are checked within a millisecond
_ENTRY_BYTES: Final = 25  # so many take as long to check as an entry takes to list
_BAD_REQUESTS: Final = (RequestValidationError, ValidationError, XdcfError)
_REFUSALS: Final[dict[int | str, dict[str, Any]]] = {
    400: {"description": "The Host header is not allowed, or the body cannot be read."},
    401: {"model": schemas.Refusal, "description": "The token is missing or wrong."},
    403: {"model": schemas.Refusal, "description": "The token for lists cannot ask this."},
    413: {"description": f"The body has over {schemas.MAX_BODY_BYTES:,} bytes."},
    422: {"model": schemas.Refusal, "description": "A value is not allowed, or past its limit."},
    503: {"model": schemas.Refusal, "description": "It is too busy, or its store has failed."},
}
# With IDs of a usual length, a URL then stays within the limit on headers.
MAX_REPEATS: Final = 200
_BY_USE: Final = {
    "repeated": {"type": "array", "items": {"type": "string"}, "maxItems": MAX_REPEATS},
    "json": {"type": "string", "description": "The JSON that a POST has under this name."},
}
_PAGE: Final = Path(__file__).with_name("page.html").read_text("utf-8")
(_SCRIPT,) = re.findall(rb"<script>(.*)</script>", _PAGE.encode(), re.DOTALL)
# The page may run its own script, and reach nothing but the service.
_POLICY: Final = (
    f"default-src 'none'; script-src 'sha256-{b64encode(sha256(_SCRIPT).digest()).decode()}'; "
    "style-src 'unsafe-inline'; connect-src 'self'; img-src data:; form-action 'none'; "
    "frame-ancestors 'none'"
)
# In each queue. So many plain requests are answered in a quarter of a second.
MAX_QUEUED: Final = 256
MAX_WAIT_SECONDS: Final = 2
_LOOP_SECONDS: Final = 0.005
# By queue: a request's largest size in entries of lists, its processor time, and the threads.
_SIZES: Final = (600, 10_000, 200_000, math.inf)
_SECONDS: Final = (0.01, 0.4, 4, math.inf)
_THREADS: Final = (16, 2, 2, 2)


def create_app(
    model: str | os.PathLike[str],
    *,
    deny: str | os.PathLike[str] | None = None,
    catalogue: str | os.PathLike[str] | None = None,
    columns: Sequence[str] = (),
    rule_columns: Sequence[str] = (),
    token: str | None = None,
    hosts: Sequence[str] = (),
    origins: Sequence[str] = (),
    store: str | os.PathLike[str] | None = None,
    trial: str | None = None,
    list_token: str | None = None,
) -> FastAPI:
    """The service as an ASGI application, to run or to mount in your own.

    Args:
        model: The model's file. A new one in its place is taken while the application runs.
        deny: A file of items never to list, which is followed in the same way.
        catalogue: A file for ``with_catalogue``, such as today's stock, which is followed too.
        columns: The only columns of the catalogue that answers hold.
        rule_columns: Those that ``where``, ``boost`` and ``max_per`` may name beside them.
        token: Requests must then carry ``Authorization: Bearer TOKEN``.
        hosts: Names that the Host header may have beside loopback's; ``"*"`` is any. With neither
            these nor a token, only connections to loopback are answered.
        origins: Sites whose pages may call the service, such as ``"https://shop.example"``.
        store: An SQLite file or a PostgreSQL URL, for events, products and deletions.
        trial: Another model, or ``best-sellers``, and its share of the users: ``"other.xdcf=0.1"``.
        list_token: A second token, which can only ask for lists.
    """
    access = Access(token, _names(hosts), _names(origins), list_token)
    denied, stock = (None if x is None else Path(x).absolute() for x in (deny, catalogue))
    opened = None if store is None else Store.open(store, create=True)
    arms = Trial.of(trial) if trial else None
    files = Path(model).absolute(), denied, _names(columns), stock, _names(rule_columns)
    watcher = Watcher(*files, opened, arms)
    watcher.follow()
    return build_app(watcher.follow, access, shared_counts(1), 0, Live.of(opened, arms))


def build_app(
    current: Callable[[], Snapshot], access: Access, counts: Any, worker: int, live: Live | None
) -> FastAPI:
    """``current`` gives the snapshot to answer from. It is called once for each request."""
    metrics = Metrics(current, counts, worker)
    if live is not None:
        live.start(metrics.note_store)
    app = FastAPI(
        title="xdcf",
        version=xdcf.__version__,
        docs_url=None,  # FastAPI's two pages load their scripts from another site
        redoc_url=None,
        telemetry={"exclude": lambda _: True, "auto_configure": False},  # it would record IDs
        max_body_size=schemas.MAX_BODY_BYTES,
        middleware=[Middleware(lambda app: partial(metrics.count, app)), *access.middleware()],
        exception_handlers=dict.fromkeys(_BAD_REQUESTS, _refuse),
        responses=_REFUSALS,
        generate_unique_id_function=lambda route: route.name,
    )
    queues = _WorkQueues()

    async def checked(kind: Any, body: Any, request: Request) -> Any:
        """FastAPI would check even the largest body on the event loop."""
        check, length = partial(kind.model_validate, body), len(await request.body())
        return check() if length < _SMALL_BODY else await queues.run(check, length / _ENTRY_BYTES)

    async def respond(name: str, body: Any, request: Request, is_plain: bool = False) -> Response:
        def encoded() -> tuple[int, bytes]:
            answer = getattr(answers, name)(snapshot, body)
            if _LONG_NUMBER.search(text := _to_json(answer)):  # quicker than a look at each value
                text = _to_json(quote_big_integers(answer))
            return len(answer.get("fallback_users", ())), text

        snapshot, users = current(), answers.users_of(body)
        is_limited = users and access.is_limited(request.scope)
        if is_limited and (option := answers.telling_option(snapshot, body)):
            raise HTTPException(403, f"This token cannot ask for {option} in a user's list.")
        size = answers.size(snapshot, body)
        if live is not None:
            snapshot = await live.up_to_date(snapshot, users)
        fallbacks, text = await queues.run(encoded, size, is_plain)
        metrics.count_fallbacks(fallbacks)
        if live is not None and snapshot.trial is not None and name in ("recommend", "rerank"):
            live.note_lists(snapshot.trial, users)
        headers = {"Cache-Control": "no-store"}
        if snapshot.is_stopping:  # so that the client's next request goes elsewhere
            headers["Connection"] = "close"
        return Response(text, headers=headers, media_type="application/json")

    def add_route(route: str, kind: Any, answer: Any, get_name: str) -> None:
        name = route.replace("-", "_")

        async def get(request: Request) -> Response:
            body = kind.model_validate(_body_of_url(route, request.query_params.multi_items()))
            is_plain = name == "recommend" and not (body.where or body.boost or body.diversity)
            return await respond(name, body, request, is_plain)

        async def post(body: SkipValidation[kind], request: Request) -> Response:
            return await respond(name, await checked(kind, body, request), request)

        path, fields, parameters = f"/v1/{route}", kind.model_json_schema()["properties"], []
        for each, use in schemas.URL_PARAMETERS[route].items():
            schema = _BY_USE.get(use) or fields.get(each, {"type": "string"})
            required = use == "required"
            parameters.append({"name": each, "in": "query", "required": required, "schema": schema})
        described = {"response_model": answer, "description": getattr(answers, name).__doc__}
        app.get(path, name=get_name, openapi_extra={"parameters": parameters}, **described)(get)
        if answer is not schemas.ItemsAnswer:
            app.post(path, name=name, **described)(post)

    add_route("recommend", schemas.RecommendBody, schemas.RecommendAnswer, "recommend_for_one")
    add_route("rerank", schemas.RerankBody, schemas.RecommendAnswer, "rerank_for_one")
    add_route("similar", schemas.SimilarBody, schemas.ListsAnswer, "similar_to_one")
    add_route("bought-together", schemas.SimilarBody, schemas.ListsAnswer, "bought_with_one")
    add_route("audience", schemas.ItemsBody, schemas.ListsAnswer, "audience_of_one")
    add_route("predict", schemas.PredictBody, schemas.PredictAnswer, "predict_one")
    add_route("history", schemas.RecommendBody, schemas.ItemsAnswer, "history")
    add_route("items", schemas.SearchBody, schemas.ItemsAnswer, "find_items")

    async def write(work: Callable[..., dict[str, Any]], given: Any) -> Any:
        if live is None:
            detail = "The service takes no writes, since it was started without a store."
            raise HTTPException(405, detail, {"Allow": ""})
        return await live.write(work, await live.up_to_date(current(), []), given)

    def writing(work: Any, answer: Any) -> dict[str, Any]:
        described = {"name": work.__name__, "description": work.__doc__, "response_model": answer}
        return described | {"include_in_schema": live is not None}

    @app.post("/v1/events", **writing(writes.add_events, writes.EventsAnswer))
    async def post_events(body: SkipValidation[writes.EventsBody], request: Request) -> Any:
        return await write(writes.add_events, await checked(writes.EventsBody, body, request))

    @app.put("/v1/items", **writing(writes.put_items, writes.ItemsAnswer))
    async def put_items(body: SkipValidation[writes.ItemsBody], request: Request) -> Any:
        return await write(writes.put_items, await checked(writes.ItemsBody, body, request))

    @app.delete("/v1/users/{user:path}", **writing(writes.delete_user, writes.DeletionAnswer))
    async def delete_user(user: writes.Text) -> Any:
        answer = await write(writes.delete_user, user)
        # Every worker then knows of it, and goes on knowing if the store fails.
        await asyncio.sleep(1.5 * snapshots.POLL_SECONDS)
        return answer

    stopping = {"model": schemas.Health, "description": "The service is about to stop."}

    @app.get("/health", response_model_exclude_unset=True, responses={503: stopping})
    async def health(request: Request, response: Response) -> schemas.Health:
        """200 with stale files or no store too, since the service still answers."""
        snapshot = await live.up_to_date(current(), []) if live else current()
        details: dict[str, Any] = {}
        if access.admits(request.scope):
            domains = [name for name in snapshot.model.domains if name]
            details = {"domains": domains, "columns": snapshot.columns, "worker": os.getpid()}
            details |= {"title": title_column(snapshot.columns), "version": snapshot.version}
            details |= {"store": live.status(metrics.is_store_failing)} if live else {}
            details |= {name: file.model_dump() for name, file in snapshot.files.items()}
        if snapshot.is_stopping:
            response.status_code = 503
            return schemas.Health(status="stopping", **details)
        if metrics.is_store_failing:
            return schemas.Health(status="degraded", **details)
        return schemas.Health(status="stale" if snapshot.is_stale else "ok", **details)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def prometheus_metrics() -> Response:
        """Counts and times of all workers' requests."""
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def show_page() -> Response:
        return HTMLResponse(_PAGE, headers={"Content-Security-Policy": _POLICY})

    if access.token is not None:
        description = app.openapi()
        bearer = {"type": "http", "scheme": "bearer"}
        description["components"]["securitySchemes"] = {"token": bearer}
        description["security"] = [{"token": []}]
    return app


def _body_of_url(route: str, pairs: list[tuple[str, str]]) -> dict[str, Any]:
    """A GET's parameters as the JSON body that asks the same. A blank, as from a form, is left out.

    FastAPI's own reading of parameters took a quarter of a request's time.
    """
    uses, values = schemas.URL_PARAMETERS[route], dict[str, Any]()
    for name, value in (pair for pair in pairs if pair[1]):
        if uses.get(name) == "repeated" and len(values.setdefault(name, [])) < MAX_REPEATS:
            values[name].append(value)
        elif name in uses and name not in values:
            values[name] = _json(name, value) if uses[name] == "json" else value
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


def _json(name: str, text: str) -> Any:
    try:
        return from_json(text) if text[0] in "{[" else text
    except ValueError as error:
        raise HTTPException(422, f"{name}: This is not JSON: {error}.") from None


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


async def _refuse(request: Request, error: Any) -> Response:
    """The first fault in a line. FastAPI's own answer would repeat the whole input."""
    if isinstance(error, StoreError):
        return JSONResponse({"detail": f"{error} Try again."}, 503, {"Retry-After": "1"})
    if isinstance(error, XdcfError):
        detail = str(error)
    elif isinstance((fault := error.errors()[0]).get("input"), bytes):
        detail = "Send the body as JSON, with Content-Type: application/json."
    else:
        place = ".".join(str(part) for part in fault["loc"] if part != "body")
        detail = f"{place}: {fault['msg']}." if place else f"{fault['msg']}."
    return JSONResponse({"detail": detail}, 422)


class _WorkQueues:
    """The queues for the model's work, in which a request waits only for others of its size."""

    def __init__(self) -> None:
        self._threads = [ThreadPoolExecutor(count, "xdcf-request") for count in _THREADS]
        self._counts = [0] * len(_SIZES)  # waiting or running; only the event loop changes them
        self._loop_size = 0.0  # what fits in ``_LOOP_SECONDS``, at the last plain request's pace

    async def run(
        self, work: Callable[[], _Result], size: float, is_plain: bool = False
    ) -> _Result:
        """What ``work`` returns, or an error that becomes the request's answer.

        Work goes to a thread, so that the event loop stays free to answer others. Plain work that
        has proved quick does not: passing the interpreter's lock to and fro costs a third more.
        Work that takes longer than its ``size`` suggested starts again in the next queue.
        """
        queue = bisect_left(_SIZES, size)
        if self._counts[queue] >= MAX_QUEUED:
            raise _busy()
        latest_start = time.monotonic() + MAX_WAIT_SECONDS
        is_plain = is_plain and queue == 0

        def attempt() -> _Result:
            # By the wall clock, requests that had gone to threads would keep each other there.
            start, fits = time.thread_time(), 0.0
            earlier = deadline.set(start + _SECONDS[queue])
            try:
                if time.monotonic() > latest_start:
                    raise _busy()
                result = work()
                fits = size * _LOOP_SECONDS / max(time.thread_time() - start, 1e-6)
                return result
            except (DeadlineError, HTTPException, *_BAD_REQUESTS):
                raise
            except Exception as error:
                # An error's message may quote a user's ID, so only its type and place are logged.
                place = "".join(traceback.format_tb(error.__traceback__))
                _log.error("A request failed with %s:\n%s", type(error).__name__, place)
                detail = "The request failed. The service's log says where."
                raise HTTPException(500, detail) from None
            finally:
                deadline.reset(earlier)
                if is_plain:
                    self._loop_size = fits

        self._counts[queue] += 1
        try:
            await asyncio.sleep(0)  # so that the requests that came with it are counted
            with suppress(DeadlineError):
                if is_plain and size <= self._loop_size:
                    return attempt()
                return await asyncio.wrap_future(self._threads[queue].submit(attempt))
        finally:
            self._counts[queue] -= 1
        return await self.run(work, _SIZES[queue + 1])


def _busy() -> HTTPException:
    return HTTPException(503, "The service is busy. Try again.", {"Retry-After": "1"})
