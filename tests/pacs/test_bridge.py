"""Studies through the spool and back, with the service in this process."""

import io
import socket
import ssl
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import numpy as np
import pydicom
import pytest
from dicomweb_client import DICOMwebClient
from pydicom import uid

import raycxr
from raycxr.cli import main
from raycxr.pacs import bridge as bridging
from raycxr.pacs import dimse_receiver
from raycxr.pacs.bridge import open_bridge
from raycxr.pacs.settings import Callers, load_pacs_settings
from raycxr.serving.messages import Unable
from raycxr.serving.settings import digest
from tests.imaging.image_files import FORMS, written
from tests.inference.tiny_bundles import OUTPUTS, tiny_bundle
from tests.pacs.hospital import (
    SICK,
    WELL,
    archive,
    by_study,
    c_store,
    groups_of,
    image,
    probabilities_in,
    program,
    read_all,
    running,
    saved,
    spooled,
    study_uid,
)
from tests.serving.servers import eventually, free_port, in_one_process

RELATED = {"content-type": 'multipart/related; type="application/dicom"; boundary=b'}


@pytest.fixture(scope="module")
def gateway():
    with in_one_process(tiny_bundle()) as (_, service):
        yield service.gateway


@pytest.fixture
def site(tmp_path):
    """Ports and folders, and `site.bridge()`, which starts the service's DICOM side on them."""
    site = SimpleNamespace(port=free_port(), pacs=free_port(), spool=tmp_path / "spool", results=[])

    @contextmanager
    def bridge(gateway=None, key=None, **values):
        usual = {"spool": str(site.spool), "send_to": f"PACS@127.0.0.1:{site.pacs}"}
        usual |= {"dicom_port": site.port, "study_wait_seconds": 0.2}
        with open_bridge(load_pacs_settings({**usual, **values}), key) as opened:
            if gateway:
                opened.start_reading(gateway)
            yield opened

    site.bridge, site.wait = bridge, lambda: eventually(lambda: not spooled(site.spool))
    return site


def test_dcmtk_sends_studies_and_gets_the_results_of_predict(site, gateway, tmp_path):
    echoscu, storescu, storescp = (
        program(it, "dcmtk") for it in ("echoscu", "storescu", "storescp")
    )
    studies = image(1), image(1, 2, ViewPosition="LL"), image(2, pixels=WELL)
    images, received = saved(tmp_path / "images", *studies), saved(tmp_path / "received")
    table = raycxr.predict(tiny_bundle(), images, dicom_out=tmp_path / "out").dropna(subset="study")
    peer = ["-aec", "RAYCXR", "127.0.0.1", str(site.port)]
    with running([storescp, "-od", received, site.pacs], site.pacs), site.bridge(gateway):
        subprocess.run([echoscu, *peer], check=True)
        assert subprocess.run([echoscu, "-aec", "OTHER", *peer[2:]]).returncode
        subprocess.run([storescu, "+sd", *peer, images], check=True)
        site.wait()
        subprocess.run([storescu, "+sd", *peer, received], check=True)  # our own results
        assert not spooled(site.spool)
    results, expected = by_study(read_all(received)), by_study(read_all(tmp_path / "out"))
    assert len(results) == len(table) == 2
    for _, row in table.iterrows():
        (report, capture), (own_report, own_capture) = results[row.study], expected[row.study]
        assert probabilities_in(report) == pytest.approx(dict(row[OUTPUTS]), abs=1e-5)
        assert report.SOPInstanceUID == own_report.SOPInstanceUID
        assert np.abs(capture.pixel_array.astype(int) - own_capture.pixel_array).mean() < 0.1


def test_every_transfer_syntax_of_the_decoder_is_received_and_read(site, gateway):
    sent = {}
    for form in FORMS.values():
        if (data := form(SICK))[128:132] == b"DICM":
            it = pydicom.dcmread(io.BytesIO(data))
            it.StudyInstanceUID = study_uid(len(sent))
            sent.setdefault(it.file_meta.TransferSyntaxUID, it)
    assert len(sent) >= 11
    with archive(site.pacs, site.results), site.bridge(gateway, result_objects="report"):
        assert c_store(site.port, *sent.values()) == [0] * len(sent)
        site.wait()
    assert [groups_of(it)[0]["Result"] for it in site.results] == ["Positive"] * len(sent)


def test_a_restart_goes_on_with_images_and_then_with_results(site, gateway, capsys):
    with site.bridge():  # no model yet
        assert c_store(site.port, image(1), image(1), image(2)) == [0, 0, 0]
        with pytest.raises(raycxr.InputError, match="another --spool"), site.bridge():
            pass
    assert all(it.stat().st_mode & 0o077 == 0 for it in (site.spool, *spooled(site.spool)))
    (spooled(site.spool)[0] / "00000.result").write_bytes(b"cut off by a kill")
    with site.bridge(gateway):  # no PACS yet
        eventually(lambda: not list(site.spool.glob("*/*.image")))
        eventually(lambda: "Cannot deliver" in capsys.readouterr().err)
    with site.bridge(), archive(site.pacs, site.results):
        site.wait()
    assert [len(it) for it in by_study(site.results).values()] == [2, 2]


def test_a_full_spool_refuses_and_then_takes_again(site, gateway):
    with site.bridge(spool_megabytes=0.1) as bridge:
        assert c_store(site.port, image(1), image(2), image(3)) == [0, 0, 0xA700]
        with archive(site.pacs, site.results):
            bridge.start_reading(gateway)
            site.wait()
            assert c_store(site.port, image(3)) == [0]
            site.wait()
        assert bridge.spool.used_bytes == 0
    assert len(by_study(site.results)) == 3


def test_a_decoder_on_another_machine_is_sent_the_bytes(site, gateway):
    sent = []

    def elsewhere(method, image):
        sent.append(isinstance(image, bytes))
        return gateway(method, image if sent[-1] else image.with_name("missing"))

    with archive(site.pacs, site.results), site.bridge(elsewhere, readers=1):
        c_store(site.port, image(1), image(2))
        site.wait()
    assert sent == [False, True, True]
    assert len(by_study(site.results)) == 2


def test_a_refused_result_waits_and_holds_up_no_other(site, gateway):
    refused = {study_uid(1)}

    def status_for(result):
        return 0xA700 if result.StudyInstanceUID in refused else 0

    with archive(site.pacs, site.results, status_for), site.bridge(gateway, readers=1):
        c_store(site.port, image(1), image(2))
        eventually(lambda: len(site.results) == 2 and len(spooled(site.spool)) == 1)
        refused.clear()
        site.wait()
    assert len(site.results) == 4


def test_a_lateral_view_before_or_after_its_frontal_one_makes_no_second_result(site, gateway):
    lateral, seen = image(1, 2, ViewPosition="LL"), []

    def watched(*call):
        seen.append(call)
        return gateway(*call)

    with archive(site.pacs, site.results), site.bridge(watched, result_objects="report"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(bridging, "FRONTAL_WAITS", 20)
            c_store(site.port, lateral)
            eventually(lambda: seen)
            c_store(site.port, image(1))
            site.wait()
        c_store(site.port, lateral, image(2, ViewPosition="LL"))
        site.wait()
    assert [groups_of(it)[0]["Result"] for it in site.results] == ["Positive", "Not read"]


@pytest.mark.parametrize(("failures", "verdict"), [(2, "Positive"), (9, "Not read")])
def test_a_failing_model_is_tried_again_and_never_gives_silence(
    site, gateway, monkeypatch, failures, verdict
):
    monkeypatch.setattr(bridging, "MOST_ATTEMPTS", 1)
    lost = [Unable("A member is away.")] * failures

    def failing(method, *arguments):
        return lost.pop() if lost and method != "model" else gateway(method, *arguments)

    with archive(site.pacs, site.results), site.bridge(failing):
        c_store(site.port, image(1))
        site.wait()
    assert [it.SeriesDescription.endswith(verdict.upper()) for it in site.results] == [True, True]


def test_what_cannot_be_answered_is_not_acknowledged(site, monkeypatch):
    monkeypatch.setattr(dimse_receiver, "LARGEST_OBJECT", 2**20)
    report = image(1, SOPClassUID=uid.BasicTextSRStorage)
    with site.bridge():
        assert c_store(site.port, image(1, StudyInstanceUID=""), report) == [0xC000, 0]
        assert c_store(site.port, image(1, PixelData=bytes(2**23))) == [None]
        assert not spooled(site.spool)


def test_stow_takes_a_study_and_names_what_it_refuses(site, gateway):
    port, key = free_port(), {"authorization": "Bearer the-key"}
    url, part = (
        f"http://127.0.0.1:{port}/dicom-web",
        b"--b\r\nContent-Type: application/dicom\r\n\r\n",
    )

    def post(body, path="/studies", headers=RELATED | key):
        return httpx.post(url + path, content=body, headers=headers, trust_env=False).status_code

    one = part + written(image(2)) + b"\r\n"
    with site.bridge(key=digest("the-key"), dicomweb_port=port) as bridge:
        assert post(one + b"--b--", headers=RELATED) == 401
        assert post(one, headers=key) == 415
        assert post(one[:-999]) == post(b"junk") == 400
        assert post(one + b"--b--", "/studies/1.2.3.9") == 409
        assert not spooled(site.spool)
        assert post(part + b"junk\r\n" + one + b"--b--") == 202
        client = DICOMwebClient(url, headers=key, chunk_size=10_000)
        stored = client.store_instances([image(1), image(1, 2, pixels=WELL)])
        assert len(stored.ReferencedSOPSequence) == 2
        with archive(site.pacs, site.results):
            bridge.start_reading(gateway)
            site.wait()
    counts = {study: len(it) for study, it in by_study(site.results).items()}
    assert counts == {study_uid(1): 3, study_uid(2): 2}


def test_only_allowed_callers_get_in(site):
    web = free_port()
    with site.bridge(allow_callers=["CT1@localhost"], dicom_host="127.0.0.1"):
        assert c_store(site.port, image(1), calling="CT2") is None
        assert c_store(site.port, image(1), calling="CT1") == [0]
    with site.bridge(allow_callers=["10.0.0.0/8"], dicom_host="127.0.0.1", dicomweb_port=web):
        assert c_store(site.port, image(1)) is None
        posing = {"x-forwarded-for": "10.0.0.1"}
        url = f"http://127.0.0.1:{web}/dicom-web/studies"
        assert httpx.post(url, headers=posing, trust_env=False).status_code == 403
    assert Callers.of(("10.0.0.0/8",)).admit("::ffff:10.1.2.3", "ANY")
    values = {"spool": "any", "send_to": "PACS@pacs:104", "dicom_port": 104}
    assert load_pacs_settings(values).host == "127.0.0.1"
    assert load_pacs_settings({**values, "allow_callers": ["pacs"]}).host == "0.0.0.0"


def test_tls_in_both_directions(site, gateway, tmp_path):
    cert, key, web = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem"), free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl", "openssl"), *request.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    known, unknown = (ssl.create_default_context(cafile=cert) for _ in range(2))
    for context in (serving, known):
        context.load_cert_chain(cert, key)
    tls = {"tls_cert": cert, "tls_key": key, "tls_ca": cert, "send_tls": True}
    with (
        archive(site.pacs, site.results, ssl_context=serving),
        site.bridge(gateway, dicomweb_port=web, **tls),
        socket.create_connection(("127.0.0.1", site.port)),  # a caller that says nothing
    ):
        started = time.monotonic()
        assert c_store(site.port, image(1)) is None
        assert c_store(site.port, image(1), tls_args=(unknown, "127.0.0.1")) is None
        assert c_store(site.port, image(1), tls_args=(known, "127.0.0.1")) == [0]
        assert time.monotonic() - started < dimse_receiver.IDLE_SECONDS
        url = f"https://127.0.0.1:{web}/dicom-web/studies"
        assert httpx.post(url, verify=known, trust_env=False).status_code == 415
        with pytest.raises(httpx.TransportError):
            httpx.post(url, verify=unknown, trust_env=False)
        site.wait()
    assert len(site.results) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--dicom-port 11112", "--spool DIR and --send-to"),
        ("{usual} --send-to pacs:104", "AETITLE@HOST:PORT"),
        ("{usual} --send-to https://me:word@pacs/dicom-web", "RAYCXR_PACS_AUTHORIZATION"),
        ("{usual} --ae-title A_TITLE_OF_TOO_MANY_LETTERS", "1 to 16"),
        ("{usual} --set dicom_host=0.0.0.0", "--allow-caller"),
        ("{usual} --allow-caller PACS@", "is unknown"),
        ("{usual} --tls-cert {bundle}/bundle.json", "PEM files"),
        ("{usual} --spool {bundle}/bundle.json", "as the spool"),
        ("{usual} --dicom-port {taken}", "another --dicom-port"),
        ("--audit {bundle}/bundle.json", "Cannot keep the audit record"),
    ],
)
def test_a_mistake_gets_one_sentence_before_ray_starts(options, words, site, capsys):
    usual = f"--dicom-port {site.port} --spool {site.spool} --send-to PACS@127.0.0.1:{site.pacs}"
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit) as stop:
        given = options.format(usual=usual, bundle=tiny_bundle(), taken=taken.getsockname()[1])
        main(["serve", str(tiny_bundle()), *given.split()])
    assert stop.value.code == 2
    assert words in capsys.readouterr().err.splitlines()[-1]
