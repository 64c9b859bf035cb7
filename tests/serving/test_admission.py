"""The bound on uploads, against an application that reads as eagerly as Serve's proxy does."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import PlainTextResponse

import raycxr
from raycxr.imaging.errors import MAX_BYTES
from raycxr.serving.admission import FREE_BYTES, WAITS, Admission
from raycxr.serving.proxy import PROXY_ENVIRONMENT, check_uploads_stay_in_memory
from raycxr.serving.settings import load_settings

CHUNK = bytes(FREE_BYTES)
MEGABYTE = 2**20 // FREE_BYTES  # in chunks


class Eager:
    def __init__(self):
        self.held = self.most_held = self.waited = 0
        self.finished, self.may_answer = [], asyncio.Event()

    async def __call__(self, scope, receive, send):
        size, message = 0, {"more_body": True}
        while message.get("more_body"):
            message = await receive()
            size += len(message.get("body", b""))
            self.held += len(message.get("body", b""))
            self.most_held = max(self.most_held, self.held)
            self.waited += WAITS in message
            await asyncio.sleep(0)
        self.finished.append(size // FREE_BYTES)
        await self.may_answer.wait()
        self.held -= size


async def upload(admission, chunks, is_declared=True):
    messages = [{"type": "http.request", "body": CHUNK, "more_body": True}] * (chunks - 1)
    messages = iter([*messages, {"type": "http.request", "body": CHUNK}])

    async def receive():
        return next(messages, {"type": "http.disconnect"})

    headers = [(b"content-length", b"%d" % (chunks * FREE_BYTES))] * is_declared
    await admission({"type": "http", "path": "/v1/predict", "headers": headers}, receive, None)


@given(st.lists(st.integers(1, 20), min_size=1, max_size=30))
def test_every_upload_gets_through_within_the_budget(sizes):
    async def run():
        app = Eager()
        app.may_answer.set()
        admission = Admission(app, 40 * FREE_BYTES)
        await asyncio.gather(*(upload(admission, it) for it in sizes))
        assert sorted(app.finished) == sorted(sizes)
        assert app.most_held <= (40 + len(sizes)) * FREE_BYTES
        assert admission.budget.free == 40 * FREE_BYTES

    asyncio.run(run())


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_small_upload_passes_large_ones_that_wait(is_declared):
    async def run():
        app = Eager()
        admission = Admission(app)
        large = [upload(admission, 60 * MEGABYTE, is_declared) for _ in range(8)]
        uploads = asyncio.gather(*large, upload(admission, 5 * MEGABYTE))
        while len(app.finished) < 2 or app.waited < 7:
            await asyncio.sleep(0.05)
        assert (app.finished, app.waited) == ([5 * MEGABYTE, 60 * MEGABYTE], 7)
        app.may_answer.set()
        await uploads
        assert len(app.finished) == 9
        assert app.most_held < 66 * 2**20

    asyncio.run(run())


def test_nothing_beyond_the_limit_is_passed_on():
    async def run(is_declared):
        app = Eager()
        app.may_answer.set()
        await upload(Admission(app), 100 * MEGABYTE, is_declared)
        return app.most_held

    assert asyncio.run(run(True)) == 0
    assert asyncio.run(run(False)) == MAX_BYTES + FREE_BYTES


@pytest.mark.parametrize(("path", "status"), [("/v1/predict", 503), ("/other", 404)])
def test_a_proxy_without_the_application_says_to_try_again(path, status):
    sent = []

    async def send(message):
        sent.append(message)

    admission = Admission(PlainTextResponse("Path not found", 404))
    asyncio.run(admission({"type": "http", "path": path, "headers": []}, None, send))
    start, body = sent
    assert start["status"] == status
    assert status == 404 or json.loads(body["body"])["error"] == "unavailable"


def test_a_cluster_that_may_spill_uploads_is_refused(monkeypatch):
    settings = load_settings({"bundle": "any"})
    with pytest.raises(raycxr.InputError, match="serve shutdown"):
        check_uploads_stay_in_memory(settings)
    check_uploads_stay_in_memory(load_settings({"bundle": "any", "allow_spilling": True}))
    for variables in (PROXY_ENVIRONMENT, {"RAY_automatic_object_spilling_enabled": "false"}):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            check_uploads_stay_in_memory(settings)
