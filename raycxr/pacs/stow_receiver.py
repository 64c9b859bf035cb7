"""Receiving by STOW-RS. It has a port of its own, since Serve's proxy holds a body in memory."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydicom import Dataset
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect

from raycxr.pacs.dimse_receiver import IDLE_SECONDS, MOST_ASSOCIATIONS
from raycxr.pacs.intake import LARGEST_OBJECT, SUCCESS, Instance, Intake
from raycxr.pacs.settings import Callers, PacsSettings
from raycxr.serving.ports import listening_socket
from raycxr.serving.settings import is_right_key

ROOT = "/dicom-web"
_MOST_PARTS = 10_000


def _build_api(intake: Intake, callers: Callers, key_digest: str | None) -> FastAPI:
    api = FastAPI(openapi_url=None)

    @api.post(ROOT + "/studies")
    @api.post(ROOT + "/studies/{study}")
    async def store(request: Request) -> JSONResponse:
        if not request.client or not callers.admit(request.client.host):
            raise HTTPException(403, "This address may not send studies; see --allow-caller.")
        key = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not is_right_key(key, key_digest):
            detail = "Send the API key as 'Authorization: Bearer KEY'."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        study, outcomes = request.path_params.get("study"), []
        async for part in _parts(request):
            outcomes.append(await asyncio.to_thread(intake.take, part, study))
            if len(outcomes) > _MOST_PARTS:
                raise HTTPException(413, f"Send at most {_MOST_PARTS:,} objects in a request.")
        if not outcomes:
            raise HTTPException(400, "The request holds no DICOM object.")
        return _response(outcomes)

    return api


async def _parts(request: Request) -> AsyncIterator[bytes]:
    """Yield each part as soon as it is whole, so that a study need not fit in memory."""
    kind, options = parse_options_header(request.headers.get("content-type"))
    is_dicom = options.get(b"type", b"application/dicom").lower() == b"application/dicom"
    if kind.lower() != b"multipart/related" or not is_dicom or not options.get(b"boundary"):
        raise HTTPException(415, 'Send multipart/related; type="application/dicom".')
    part, whole, ended = bytearray(), list[bytes](), asyncio.Event()

    def end_part() -> None:
        whole.append(bytes(part))
        part.clear()

    chunks = request.stream()
    try:
        parser = MultipartParser(
            options[b"boundary"],
            {
                "on_part_data": lambda data, start, end: part.extend(data[start:end]),
                "on_part_end": end_part,
                "on_end": ended.set,
            },
        )
        while chunk := await asyncio.wait_for(anext(chunks, b""), IDLE_SECONDS):
            parser.write(chunk)
            if len(part) > LARGEST_OBJECT:
                raise HTTPException(413, f"An object is over {LARGEST_OBJECT // 2**20} MB.")
            while whole:
                yield whole.pop(0)
    except FormParserError, ClientDisconnect, TimeoutError:
        ended.clear()
    if not ended.is_set():
        raise HTTPException(400, "The multipart body is malformed or cut short; send it again.")


def _response(outcomes: list[tuple[Instance, int]]) -> JSONResponse:
    stored, failed = list[Dataset](), list[Dataset]()
    for instance, status in outcomes:
        item = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = instance.sop_class, instance.uid
        if status == SUCCESS:
            item.RetrieveURL = ""  # nothing can be retrieved from here
        else:
            item.FailureReason = status
        (stored if status == SUCCESS else failed).append(item)
    content = Dataset()
    content.RetrieveURL = ""
    if stored:
        content.ReferencedSOPSequence = stored
    if failed:
        content.FailedSOPSequence = failed
    code = 200 if not failed else 202 if stored else 409
    return JSONResponse(content.to_json_dict(), code, media_type="application/dicom+json")


@contextmanager
def receiving_stow(
    settings: PacsSettings, port: int, intake: Intake, key_digest: str | None
) -> Iterator[None]:
    config = uvicorn.Config(
        _build_api(intake, Callers.of(settings.allow_callers), key_digest),
        log_config=None,
        access_log=False,
        lifespan="off",
        proxy_headers=False,  # a header must not choose the caller's address
        limit_concurrency=MOST_ASSOCIATIONS + 1,
        timeout_graceful_shutdown=5,
    )
    config.load()
    config.ssl = settings.server_tls()
    server = uvicorn.Server(config)
    with listening_socket(settings.host, port, "--dicomweb-port") as listening:
        thread = threading.Thread(target=server.run, args=[[listening]], daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()
