"""A bound on the bytes of uploads that are in memory at once. It runs inside Serve's proxy.

The proxy reads every body as fast as it arrives, whatever the gateway does. Only here can an upload
be made to wait in the client, by not reading its connection.
"""

import asyncio

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from raycxr.imaging.errors import MAX_BYTES

PREDICT_PATH = "/v1/predict"
BUDGET_BYTES = 5 * MAX_BYTES // 2  # each byte is copied several times on its way to the decoder
FREE_BYTES = 2**16  # an upload that stalls before this holds nothing
WAITS = "raycxr.waits"  # marks a message, so that the gateway does not blame the client for a delay
RETRY_SECONDS = 1
_OUR_PATHS = {PREDICT_PATH, "/v1/model", "/healthz"}


def middlewares() -> list[Middleware]:
    """What Serve's proxy calls, as RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH tells it to."""
    return [Middleware(Admission)]


class Budget:
    """An upload may take at most half of what is free, so smaller ones always find room."""

    def __init__(self, size: int) -> None:
        self.free, self._released = size, asyncio.Event()

    def has_room(self, size: int) -> bool:
        return 2 * size <= self.free

    async def take(self, size: int) -> None:
        while not self.has_room(size):
            await self._released.wait()
        self.free -= size

    def release(self, size: int) -> None:
        self.free += size
        self._released.set()
        self._released.clear()


class Admission:
    def __init__(self, app: ASGIApp, budget_bytes: int = BUDGET_BYTES) -> None:
        self.app, self.budget = app, Budget(budget_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"] if scope["type"] == "http" else ""
        if path in _OUR_PATHS:
            send = _unavailable_for_not_found(scope, receive, send)
        if not path.endswith(PREDICT_PATH):  # the proxy may serve other applications too
            return await self.app(scope, receive, send)
        upload = _Upload(self.budget, receive, Headers(scope=scope).get("content-length"))
        try:
            await self.app(scope, upload.receive, send)
        finally:
            upload.close()


class _Upload:
    def __init__(self, budget: Budget, receive: Receive, declared: str | None) -> None:
        self._budget, self._receive = budget, receive
        self._expected = int(declared) if declared else MAX_BYTES
        self._received = self._held = 0
        self._is_refused = self._expected > MAX_BYTES  # the gateway answers 413 to the header
        self._waiting: Message | None = None

    async def receive(self) -> Message:
        message, self._waiting, has_waited = self._waiting, None, bool(self._waiting)
        message = message or await self._next()
        if self._received > FREE_BYTES and not self._held and not self._is_refused:
            if not has_waited and not self._budget.has_room(self._expected):
                self._waiting = message
                return {"type": "http.request", "body": b"", "more_body": True, WAITS: True}
            await self._budget.take(self._expected)  # the gateway's time limit ends this wait
            self._held = self._expected
            if self._is_refused:  # it has been answered meanwhile
                self._hold_only(0)
        # The chunk that passes the limit goes through, so that the gateway sees it and answers.
        self._is_refused |= self._received > MAX_BYTES
        if not message.get("more_body") and self._received < self._held:
            self._hold_only(self._received)
        return message

    async def _next(self) -> Message:
        message = await self._receive()
        while self._is_refused and message["type"] == "http.request":
            message = await self._receive()  # the rest of the body is dropped
        self._received += len(message.get("body", b""))
        return message

    def close(self) -> None:
        self._is_refused = True
        self._hold_only(0)

    def _hold_only(self, size: int) -> None:
        self._budget.release(self._held - size)
        self._held = size


def _unavailable_for_not_found(scope: Scope, receive: Receive, send: Send) -> Send:
    """While the application starts or stops, the proxy does not know its routes and says 404."""
    is_replaced = False

    async def replacing(message: Message) -> None:
        nonlocal is_replaced
        if message["type"] == "http.response.start" and message["status"] == 404:
            is_replaced = True
            problem = {
                "error": "unavailable",
                "detail": "The service is starting or stopping; try again shortly.",
                "request_id": Headers(raw=message["headers"]).get("x-request-id"),
            }
            headers = {
                "Retry-After": str(RETRY_SECONDS),
                "X-Request-ID": problem["request_id"] or "",
            }
            await JSONResponse(problem, 503, headers)(scope, receive, send)
        elif not is_replaced:
            await send(message)

    return replacing
