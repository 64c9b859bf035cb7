"""The audit record, the drift alarm, and `raycxr monitor`."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import raycxr
from raycxr.cli import main
from raycxr.evaluation.drift import FEWEST_IMAGES, WINDOW
from raycxr.inference.bundle import Bundle
from raycxr.serving.answering import describe
from tests.imaging.image_files import written
from tests.inference.tiny_bundles import UNSEEN, chest, findings_of, png, tiny_bundle
from tests.pacs.hospital import image, study_uid
from tests.serving.servers import in_one_process

USUAL = range(UNSEEN, UNSEEN + FEWEST_IMAGES + 10)


def alarms_in(client):
    lines = client.get("/metrics").text.splitlines()
    alarms = [it for it in lines if it.startswith("raycxr_drift_alarm")]
    assert alarms
    return [it for it in alarms if it.endswith(" 1.0")]


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    """A record of usual images, and what the service answered for them."""
    file = tmp_path_factory.mktemp("audit") / "audit.sqlite"
    # The bundle takes the view as an input, and was validated on images without one.
    bodies = [written(image(seed, pixels=chest(seed).pixels, ViewPosition="")) for seed in USUAL]
    with in_one_process(tiny_bundle(), audit=str(file)) as (client, _):
        answers = [client.post("/v1/predict", content=it).json() for it in bodies]
        for body in (bodies[0], written(image(1, ViewPosition="LL")), b"Secret"):
            client.post("/v1/predict", content=body)
        assert not alarms_in(client)
    return file, answers


def test_the_record_has_uids_and_answers_and_no_names(audit):
    file, answers = audit
    with closing(sqlite3.connect(file)) as database:
        rows = database.execute("SELECT image, study, error, findings FROM answers").fetchall()
    assert rows[0][:3] == (f"{study_uid(UNSEEN)}.1.1", study_uid(UNSEEN), None)
    recorded, answered = json.loads(rows[0][3])["Mass"], answers[0]["findings"]["Mass"]
    assert recorded == {key: answered[key] for key in ("probability", "positive")}
    assert rows[-2][1:3] == (study_uid(1), "lateral")
    assert rows[-1][:3] == (hashlib.sha256(b"Secret").hexdigest(), None, "unsupported")
    for part in file.parent.iterdir():
        assert b"Secret" not in part.read_bytes()
        assert part.stat().st_mode & 0o077 == 0


def test_later_labels_give_the_report_at_the_services_thresholds(audit, tmp_path):
    file, answers = audit
    truth = [int("Mass" in findings_of(seed)) for seed in USUAL]
    table = pd.DataFrame({"StudyInstanceUID": map(study_uid, USUAL), "Mass": truth})
    table[:4:-1].to_csv(tmp_path / "labels.csv", index=False)
    for _ in range(2):  # its own report may be replaced
        result = raycxr.monitor(
            file, tmp_path / "out", tmp_path / "labels.csv", ["report.resamples=10"]
        )
    (figures,), mass = result.models, [it["findings"]["Mass"] for it in answers]
    assert (figures["images"], figures["refused"]) == (len(USUAL), {"lateral": 1, "unsupported": 1})
    calls = [it["positive"] for it in mass if it["positive"] is not None]
    assert figures["findings"]["Mass"]["all"]["positive_rate"] == pytest.approx(np.mean(calls))
    assert not result.alarms
    reported = result.report.metrics["findings"]["Mass"]
    assert reported["auc"] == pytest.approx(
        roc_auc_score(truth[5:], [it["probability"] for it in mass[5:]])
    )
    assert reported["threshold"] == mass[0]["threshold"]
    assert result.report.metrics["left_out"] == {"no label": 5}


def test_other_images_raise_the_alarm_everywhere(tmp_path, capsys):
    sick = [
        seed for seed in range(UNSEEN, UNSEEN + 3 * WINDOW) if "Pneumothorax" in findings_of(seed)
    ]
    with in_one_process(tiny_bundle(), audit=str(tmp_path / "audit")) as (client, _):
        for seed in sick[: FEWEST_IMAGES + 10]:
            client.post("/v1/predict", content=png(chest(seed).pixels))
        assert any('finding="Pneumothorax"' in it for it in alarms_in(client))
        assert "called positive" in client.get("/v1/model").json()["drift"][0]
    with pytest.raises(SystemExit):
        main(["monitor", str(tmp_path / "audit"), "--out", str(tmp_path / "out")])
    assert "DRIFT ALARM" in capsys.readouterr().out
    assert "Drift alarm" in (tmp_path / "out" / "monitor.html").read_text()


@pytest.mark.slow
def test_real_films_of_children_raise_the_alarm_and_the_own_source_does_not(real_data, tmp_path):
    small = {"sizes": [64], "search.trials": 0, "training.epochs": 2, "report.resamples": 20}
    raycxr.run(real_data / "nih-128", tmp_path, "demo", small)
    held_out = pd.read_csv(tmp_path / "predictions.csv")["image"].sample(1000, random_state=0)
    children = sorted(real_data.glob("guangzhou-children/*/*"))[::14][:100]
    with in_one_process(tmp_path, audit=str(tmp_path / "audit")) as (client, _):
        for name in held_out:
            client.post("/v1/predict", content=(real_data / "nih-128" / name).read_bytes())
            assert not alarms_in(client)
        for file in children:
            client.post("/v1/predict", content=file.read_bytes())
        assert any('signal="appearance"' in it for it in alarms_in(client))
    assert "look different" in " ".join(raycxr.monitor(tmp_path / "audit", tmp_path / "out").alarms)


def test_no_answer_leaves_without_its_row(tmp_path):
    with in_one_process(tiny_bundle(), audit=str(tmp_path / "audit")) as (client, _):
        with closing(sqlite3.connect(tmp_path / "audit")) as database:
            database.execute("DROP TABLE answers")
        response = client.post("/v1/predict", content=png(chest(UNSEEN).pixels))
    assert (response.status_code, response.json()["error"]) == (503, "audit_failed")


def test_a_mistake_gets_one_sentence(audit, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other")) as database:
        database.execute("CREATE TABLE patients (name)")
    (tmp_path / "labels.csv").write_text("SOPInstanceUID,Mass\n9.9.9,1\n")
    for given, options, words in (
        (tmp_path / "none", {}, "Cannot read the audit record"),
        (tmp_path / "other", {}, "no audit record"),
        (audit[0], {"model": "abc"}, "no answers of model abc"),
        (audit[0], {"labels": tmp_path / "labels.csv"}, "labels.csv"),
    ):
        with pytest.raises(raycxr.InputError, match=words):
            raycxr.monitor(given, tmp_path / "out", **options)


def test_pointing_comes_from_the_report_of_this_very_bundle(tmp_path):
    bundle = Bundle.open(shutil.copytree(tiny_bundle(), tmp_path / "bundle"))
    pointing = {"Mass": {"true_positives": {"images": 13, "peak": 3 / 13}}}
    for model, words in ((bundle.id, "in 3 of 13"), ("other", "unknown")):
        (tmp_path / "metrics.json").write_text(
            json.dumps({"model_id": model, "pointing": pointing})
        )
        sentences = describe(bundle, "float32").pointing
        assert words in sentences["Mass"]
        assert "unknown" in sentences["Pneumothorax"]
