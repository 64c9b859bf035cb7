import asyncio
import base64
import logging
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import cv2
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import raycxr
from raycxr.inference.bundle import Bundle
from raycxr.serving import member_host
from raycxr.serving.messages import Question, Release, Unable
from raycxr.serving.settings import load_settings
from raycxr.storage import Location
from tests.imaging.image_files import dicom
from tests.inference.tiny_bundles import UNSEEN, chest, damaged_copy, other_bundle, png, tiny_bundle
from tests.serving.servers import (
    Unbatched,
    eventually,
    in_one_process,
    one_core,
    point,
    stalled_upload,
)

SICK = chest(UNSEEN + 2)
IMAGE = png(SICK.pixels)
PREDICT = "/v1/predict"
MULTIPART = {"content-type": "multipart/form-data; boundary=b"}


@pytest.fixture(scope="module")
def client():
    with in_one_process(tiny_bundle(), upload_megabytes=3) as (client, _):
        yield client


def picture_in(url):
    data = np.frombuffer(base64.b64decode(url.partition(",")[2]), np.uint8)
    return cv2.imdecode(data, cv2.IMREAD_UNCHANGED)


def test_body_form_and_predict_agree_on_stated_fields(client, tmp_path):
    fields = {"age": "80", "sex": "F", "view": "AP"}
    as_body = client.post(PREDICT, content=IMAGE, params=fields).json()
    assert client.post(PREDICT, files={"file": IMAGE}, data=fields).json() == as_body
    assert client.post(PREDICT, content=IMAGE).json() != as_body
    (tmp_path / "a.png").write_bytes(IMAGE)
    row = raycxr.predict(tiny_bundle(), tmp_path, **fields).iloc[0]
    finding = as_body["findings"]["Pneumothorax"]
    assert finding["probability"] == pytest.approx(row["Pneumothorax"], abs=1e-6)
    assert finding["members"]["64"] == pytest.approx(row["Pneumothorax@64"], abs=1e-6)
    assert (finding["positive"], as_body["model"]) == (True, row["model"])


def test_a_heat_map_has_the_uploads_shape(client):
    wide = png(cv2.resize(SICK.pixels, (4 * 192, 2 * 192)))
    answer = client.post(f"{PREDICT}?heat_map=Pneumothorax&picture=true", content=wide).json()
    (heat,) = answer["heat_maps"].values()
    left, top, width, height = SICK.boxes["Pneumothorax"]
    assert left <= heat["peak"]["x"] / 4 <= left + width
    assert top <= heat["peak"]["y"] / 2 <= top + height
    opacity = picture_in(heat["layer"])[..., 3]
    assert opacity.shape == (64, 128)
    assert opacity[heat["peak"]["y"] // 6, heat["peak"]["x"] // 6] > 0.9 * opacity.max()
    assert picture_in(answer["picture"]).shape == (384, 768)


def test_an_unsuitable_image_gets_no_call(client):
    answer = client.post(f"{PREDICT}?heat_map=all", content=png(255 - SICK.pixels)).json()
    assert "swapped" in answer["abstained"]
    assert [it["positive"] for it in answer["findings"].values()] == [None, None]
    assert answer["heat_maps"] == {}


@pytest.mark.parametrize(
    ("request_parts", "status", "error"),
    [
        ({}, 400, "no_file"),
        ({"files": {"image": IMAGE}}, 400, "no_file"),
        ({"files": [("file", IMAGE), ("file", IMAGE)]}, 400, "several_files"),
        ({"content": b"no parts", "headers": MULTIPART}, 400, "malformed"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "malformed"),
        ({"content": bytes(3 * 2**20 + 1)}, 413, "too_large"),
        ({"content": [bytes(2**20)] * 4}, 413, "too_large"),  # in chunks, with no length
        ({"content": b"%PDF-1.7"}, 415, "unsupported"),
        ({"content": IMAGE[:900]}, 422, "damaged"),
        ({"content": png(np.zeros((64, 64), np.uint8))}, 422, "blank"),
        ({"content": dicom(SICK.pixels, ViewPosition="LL")}, 422, "lateral"),
        ({"content": IMAGE, "params": {"age": "300"}}, 422, "invalid_field"),
        ({"content": IMAGE, "params": {"heat_map": "Gout"}}, 422, "invalid_field"),
        ({"content": IMAGE, "params": {"picture": "perhaps"}}, 422, "invalid_field"),
    ],
)
def test_a_bad_request_gets_its_cause_in_json(client, request_parts, status, error):
    response = client.post(PREDICT, **request_parts)
    assert (response.status_code, response.json()["error"]) == (status, error)


def test_a_large_form_reaches_neither_disk_nor_log(client, monkeypatch, caplog):
    for name in ("TemporaryFile", "NamedTemporaryFile", "mkstemp"):
        monkeypatch.delattr(tempfile, name)
    caplog.set_level(logging.DEBUG)
    large = dicom(cv2.resize(SICK.pixels, (1500, 1500)), PatientName="Secret^Name")
    assert client.post(PREDICT, files={"file": ("Secret.dcm", large)}).status_code == 200
    broken = b'--b\r\nSecret header: filename="Secret"\r\n\r\n'
    assert "Secret" not in client.post(PREDICT, content=broken, headers=MULTIPART).text
    assert "Secret" not in caplog.text


def test_metrics_count_stages_scores_and_abstentions():
    with in_one_process(tiny_bundle()) as (client, _):
        for body in (IMAGE, IMAGE, png(np.rot90(SICK.pixels)), b"junk"):
            client.post(PREDICT, content=body)
        families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        return next(
            it.value for it in samples if it.name == name and labels.items() <= it.labels.items()
        )

    assert (value("raycxr_answers_total"), value("raycxr_abstentions_total")) == (3, 1)
    assert value("raycxr_refusals_total", error="unsupported") == 1
    assert value("raycxr_stage_seconds_count", stage="member-48") == 3
    assert value("raycxr_probability_count", finding="Pneumothorax") == 2
    assert value("raycxr_under_way") == 0


def test_a_key_guards_all_but_the_pages_and_readiness(monkeypatch):
    key = "a-key-of-enough-letters"
    monkeypatch.setenv("RAYCXR_API_KEY", key)
    with in_one_process(tiny_bundle()) as (client, service):
        assert key not in repr(service.settings)
        for method, path in (("POST", PREDICT), ("GET", "/v1/model"), ("GET", "/metrics")):
            statuses = [
                client.request(method, path, content=IMAGE, headers=headers).status_code
                for headers in ({}, *({"Authorization": f"Bearer {it}"} for it in (key[1:], key)))
            ]
            assert statuses == [401, 401, 200]
        assert all(client.get(path).status_code == 200 for path in ("/", "/docs", "/healthz"))
    monkeypatch.setenv("RAYCXR_API_KEY", "short")
    with pytest.raises(raycxr.InputError, match="at least 16"):
        load_settings({"bundle": "any"})


def test_a_full_queue_is_refused():
    release = threading.Event()
    with in_one_process(tiny_bundle(), queue=1) as (client, service), ThreadPoolExecutor() as pool:
        decoder = service.decoder

        async def slow_decoder(*arguments):
            await asyncio.to_thread(release.wait, 60)
            return await decoder(*arguments)

        service.decoder = slow_decoder
        held = pool.submit(client.post, PREDICT, content=IMAGE)
        eventually(lambda: 'raycxr_under_way{gateway="test"} 1' in client.get("/metrics").text)
        refused = client.post(PREDICT, content=IMAGE)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        release.set()
        assert held.result().status_code == 200


def test_stalled_uploads_keep_nobody_out_and_are_refused_in_the_end():
    with in_one_process(tiny_bundle(), queue=1) as (client, service), ExitStack() as connections:
        for _ in range(32):
            connections.enter_context(stalled_upload(client.base_url, 60 * 2**20))
        assert client.post(PREDICT, content=IMAGE + bytes(2**20)).status_code == 200
        service.settings = service.settings.model_copy(update={"timeout_seconds": 0.2})
        stalled = connections.enter_context(stalled_upload(client.base_url))
        assert stalled.recv(12) == b"HTTP/1.1 408"


def test_an_upload_that_finds_no_room_in_time_is_not_called_slow():
    with in_one_process(tiny_bundle()) as (client, service), ExitStack() as connections:
        large = connections.enter_context(stalled_upload(client.base_url, 64 * 2**20))
        large.sendall(bytes(20 * 2**20))
        service.settings = service.settings.model_copy(update={"timeout_seconds": 0.2})
        assert client.post(PREDICT, content=bytes(50 * 2**20)).json()["error"] == "overloaded"


@pytest.mark.parametrize(("wait", "error"), [(0, "unavailable"), (3600, "timed_out")])
def test_a_lost_member_gives_503_and_never_a_smaller_average(wait, error):
    with in_one_process(tiny_bundle(), timeout_seconds=1) as (client, service):
        service.hosts[1] = lambda *_: asyncio.sleep(wait, Unable("lost"))
        response = client.post(PREDICT, content=IMAGE)
        assert (response.status_code, response.json()["error"]) == (503, error)
        assert client.get("/healthz").status_code == 503


def test_a_bad_question_fails_no_other_in_its_batch():
    bundle = Bundle.open(tiny_bundle())
    host = member_host.MemberHost(load_settings({"bundle": str(bundle.folder)}), 0, 3, one_core(8))
    release, fields = Release(str(bundle.folder), bundle.id), np.zeros(3, np.float32)
    sound = [
        Question(release, "float32", "48", cv2.resize(chest(seed).pixels, (48, 48)), fields, (0,))
        for seed in range(3)
    ]

    async def as_one_batch(questions):
        tasks = [await host.read(it, lambda task: asyncio.sleep(0, task)) for it in questions]
        return await host.read_batch(tasks)

    together = asyncio.run(as_one_batch(sound))
    bad, *rest = asyncio.run(as_one_batch([replace(sound[0], demographics=fields[:1]), *sound]))
    assert isinstance(bad, Unable)
    _, plain, last = asyncio.run(as_one_batch([sound[0], replace(sound[1], explain=()), sound[2]]))
    assert plain.evidence == {}
    assert plain.probabilities == pytest.approx(together[1].probabilities, abs=1e-6)
    assert last.evidence[0] == pytest.approx(together[2].evidence[0], abs=1e-4)
    for batched, alone in zip(together, rest, strict=True):
        assert batched.probabilities == pytest.approx(alone.probabilities, abs=1e-6)
        assert batched.evidence[0] == pytest.approx(alone.evidence[0], abs=1e-4)


def test_a_member_that_cannot_run_int8_moves_all_to_full_precision(tmp_path, monkeypatch):
    bundle = Bundle.open(shutil.copytree(tiny_bundle(), tmp_path / "bundle"))
    full = bundle.manifest.fits["float32"]
    points = {name: it.model_copy(update={"threshold": 0.5}) for name, it in full.points.items()}
    fits = {"float32": full, "int8": full.model_copy(update={"points": points})}
    bundle.with_changes(precision="int8", fits=fits).publish()
    asked, load = [], member_host.LoadedMember
    monkeypatch.setattr(member_host, "LoadedMember", lambda *it: load(*it[:2], "float32"))
    monkeypatch.setattr(member_host, "usable_precision", lambda _: "int8")
    with in_one_process(bundle.folder) as (client, service):
        assert client.post(PREDICT, content=IMAGE).json()["precision"] == "int8"
        monkeypatch.setattr(member_host, "usable_precision", lambda _: "float32")
        moved, first = Unbatched(service.settings, 2, 3, one_core(1)), service.hosts[0]
        service.hosts[2] = lambda method, *arguments: getattr(moved, method)(*arguments)
        service.hosts[0] = lambda method, it: asked.append(it.precision) or first(method, it)
        answer = client.post(PREDICT, content=IMAGE).json()
        assert asked == ["int8", "float32"]
        assert answer["precision"] == client.get("/v1/model").json()["precision"] == "float32"
        assert answer["findings"]["Mass"]["threshold"] == full.points["Mass"].threshold


def test_a_new_bundle_takes_over_and_a_damaged_one_does_not(tmp_path):
    own = Location.of(shutil.copytree(tiny_bundle(), tmp_path / "own"))
    link, first, second = tmp_path / "current", Bundle.open(own), Bundle.open(other_bundle())
    with in_one_process(point(link, own.path), follow_seconds=0.05) as (client, _):

        def model():
            return client.post(PREDICT, content=IMAGE).raise_for_status().json()["model"]

        point(link, damaged_copy(other_bundle(), tmp_path / "damaged"))
        eventually(lambda: 'outcome="refused"' in client.get("/metrics").text)
        assert model() == first.id
        point(link, own.path)
        second.copied_to(own).publish()  # in place, as a run does it
        eventually(lambda: model() == second.id)
        assert client.get("/v1/model").json()["sizes"] == [40, 56]
