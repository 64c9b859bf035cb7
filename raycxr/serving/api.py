"""The HTTP interface. It needs no Ray."""

import asyncio
import logging
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from raycxr.errors import InputError
from raycxr.inference.choices import stated_tags
from raycxr.serving import pages
from raycxr.serving.admission import PREDICT_PATH, RETRY_SECONDS
from raycxr.serving.schema import (
    Answer,
    Health,
    Model,
    Problem,
    RefusalError,
    problems,
)
from raycxr.serving.service import ALL_FINDINGS, Service
from raycxr.serving.settings import is_right_key
from raycxr.serving.uploads import FILE_FIELD, read_upload
from raycxr.version import VERSION

READY_SECONDS = 3
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(RETRY_SECONDS)}}
_FIELDS = {"age": "Years, as 58 or 058Y.", "sex": "F or M.", "view": "PA or AP."}
_BINARY = {"type": "string", "format": "binary"}
_FORM = {
    "type": "object",
    "required": [FILE_FIELD],
    "properties": {
        FILE_FIELD: _BINARY,
        **{name: {"type": "string", "description": text} for name, text in _FIELDS.items()},
    },
}
_UPLOAD = {
    "required": True,
    "description": "A PNG, JPEG, TIFF or DICOM file, known by its content. At most 64 MB.",
    "content": {
        "application/octet-stream": {"schema": _BINARY},
        "multipart/form-data": {"schema": _FORM},
    },
}
_bearer = HTTPBearer(auto_error=False, description="Needed where the service was given a key.")
Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


def _field(name: str) -> Any:
    return Query(description=f"{_FIELDS[name]} It takes the place of the DICOM tag.")


async def _check_key(request: Request, given: Credentials) -> None:
    expected = request.app.state.service.settings.api_key_sha256
    if not is_right_key(given.credentials if given else None, expected):
        raise RefusalError(401, "unauthorised", "Send the API key as 'Authorization: Bearer KEY'.")


_open = APIRouter()
_keyed = APIRouter(dependencies=[Depends(_check_key)], responses=problems(401))


@_keyed.post(
    PREDICT_PATH,
    summary="Read one radiograph",
    response_model=Answer,
    responses=problems(400, 408, 413, 415, 422, 503),
    openapi_extra={"requestBody": _UPLOAD},
)
async def predict(
    request: Request,
    heat_map: Annotated[
        list[str], Query(description=f"A finding to explain, or '{ALL_FINDINGS}'. May be repeated.")
    ] = [],  # noqa: B006 - FastAPI copies it
    picture: Annotated[bool, Query(description="Also return the decoded image.")] = False,
    age: Annotated[str, _field("age")] = "",
    sex: Annotated[str, _field("sex")] = "",
    view: Annotated[str, _field("view")] = "",
) -> Response:
    service: Service = request.app.state.service
    settings, timing = service.settings, service.monitor.timing
    late = RefusalError(503, "timed_out", "The answer took too long; try again shortly.")
    queue: _Queue = request.app.state.queue
    queue.check_room()  # a place is taken only by a whole upload, so a stalled one blocks nobody
    with timing("total"):
        with timing("upload"):
            data, form = await read_upload(request, settings.upload_bytes, settings.timeout_seconds)
        try:
            stated = stated_tags(form.get("age", age), form.get("sex", sex), form.get("view", view))
        except InputError as error:
            raise RefusalError(422, "invalid_field", str(error)) from None
        async with queue.place(), _within(settings.timeout_seconds, late):
            answer = await service.answer(data, stated, heat_map, picture)
    private = {"Cache-Control": "no-store"}
    return Response(answer.model_dump_json(), headers=private, media_type="application/json")


@_keyed.get("/v1/model", summary="The model in use, and what it was validated on")
async def model(request: Request) -> Model:
    service: Service = request.app.state.service
    alarms = [str(it) for it in service.monitor.drift() if it.is_alarm]
    return service.in_use.model.model_copy(update={"drift": alarms})


@_keyed.get("/metrics", summary="Figures for Prometheus", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    return Response(request.app.state.service.monitor.text(), media_type=CONTENT_TYPE_LATEST)


@_open.get(
    "/healthz", summary="Whether the decoder and all members answer", responses=problems(503)
)
async def health(request: Request) -> Health:
    silent = RefusalError(503, "unavailable", "The decoder or a member does not answer.")
    async with _within(READY_SECONDS, silent):
        return Health(model=await request.app.state.service.check_ready())


@asynccontextmanager
async def _within(seconds: float, otherwise: RefusalError) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise otherwise from None


class _Queue:
    def __init__(self, service: Service) -> None:
        self.length, self.under_way = service.settings.queue, 0
        service.monitor.under_way.set_function(lambda: self.under_way)

    def check_room(self) -> None:
        if self.under_way >= self.length:
            raise RefusalError(503, "overloaded", "The queue is full; try again shortly.")

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        self.check_room()
        self.under_way += 1
        try:
            yield
        finally:
            self.under_way -= 1


async def _as_problem(request: Request, error: Exception) -> JSONResponse:
    headers: dict[str, str] = {}
    if isinstance(error, RefusalError):
        refusal = error
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        refusal = RefusalError(422, "invalid_field", f"{first['loc'][-1]}: {first['msg']}.")
    elif isinstance(error, HTTPException):
        refusal = RefusalError(error.status_code, "no_such_call", "See /docs for the calls.")
        headers = dict(error.headers or {})
    else:
        refusal = RefusalError(500, "internal", "The service failed; its log has the request id.")
    request.app.state.service.monitor.refused(refusal.error)
    traceback.clear_frames(error.__traceback__)  # they hold the upload
    request_id = request.headers.get("x-request-id")  # Serve adds one where the client did not
    problem = Problem(error=refusal.error, detail=refusal.detail, request_id=request_id)
    return JSONResponse(problem.model_dump(), refusal.status, _HEADERS.get(refusal.status, headers))


def build_api(service: Service) -> FastAPI:
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes bad uploads
    api = FastAPI(
        title="raycxr",
        version=VERSION,
        summary="An ensemble that reads chest radiographs. Not a medical device.",
        docs_url=None,  # FastAPI's pages load their scripts from other hosts
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    api.state.service, api.state.queue = service, _Queue(service)
    for router in (_keyed, _open, pages.router):
        api.include_router(router)
    for kind in (RefusalError, RequestValidationError, HTTPException, Exception):
        api.add_exception_handler(kind, _as_problem)
    return api
