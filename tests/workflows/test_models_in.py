"""Each kind of trunk through training, the bundle and prediction, on a real cluster."""

import json
import shutil
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load

import raycxr
from raycxr import InputError
from raycxr.inference.bundle import Bundle
from raycxr.models import xray_backbones
from tests.models.backbones import KINDS, saved_backbone
from tests.serving.servers import in_one_process
from tests.toys import largest_difference

SMALL = {
    "sizes": [32],
    "training.epochs": 1,
    "training.precision": "float32",
    "search.trials": 0,
    "report.resamples": 20,
}
FROZEN = {
    "model.finetune_stages": 0,
    "training.augmentation": {"flip": False, "rescale": 0, "crop": 0, "intensity": 0},
}
pytestmark = pytest.mark.usefixtures("capacity")


@pytest.fixture(scope="module")
def store(capacity, phantoms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    raycxr.ingest(phantoms, folder, "demo", {"sizes": [32, 48, 64]})
    return folder


@pytest.fixture
def backbone(tmp_path, monkeypatch):
    def keys(kind):
        model = saved_backbone(kind, tmp_path / "backbone")[0]
        monkeypatch.chdir(tmp_path / "backbone")
        return {f"model.{key}": value for key, value in model.items()}

    yield keys
    sys.modules.pop("my_networks", None)


def weights_of(run, part, member=0):
    bundle = Bundle.open(run)
    return load(bundle.read(bundle.members[member].files[part]))


def cases():
    for kind, is_frozen in product(KINDS, (False, True)):
        is_slow = (kind, is_frozen) not in (("hf-hub", True), ("python", False))
        yield pytest.param(kind, is_frozen, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(("kind", "is_frozen"), list(cases()))
def test_a_trunk_is_trained_bundled_and_served(
    backbone, store, phantoms, tmp_path, monkeypatch, kind, is_frozen
):
    sets = {**SMALL, **backbone(kind), **(FROZEN if is_frozen else {})}
    if kind == "dinov2":  # at two sizes, in the search
        space = {"model.dropped_stages": [0, 1]}
        sets |= {"sizes": [32, 48], "search.trials": 2, "search.space": space}
    if kind == "python":
        sets |= {"training.loss": "python:my_networks:tripled"}
    if kind == "xrv":
        monkeypatch.setitem(xray_backbones._SEEN, "densenet121-res224-all", ("phantoms",))
    run, is_own = tmp_path / "run", kind == "python"
    raycxr.run(store, run, "demo", sets)
    is_warned = "The backbone was pretrained on images of" in (run / "report.html").read_text()
    assert is_warned == (kind == "xrv")
    assert bool(list(run.glob("features/*.npy"))) == is_frozen
    if not is_own:  # the bundle needs nothing of where the trunk came from
        monkeypatch.chdir(tmp_path)
        shutil.rmtree(tmp_path / "backbone")

    reported = pd.read_csv(run / "predictions.csv")[:3]
    files = [phantoms / it for it in reported["image"]]
    table = raycxr.predict(run, files, overlays=tmp_path / "heat", trust_code=is_own)
    np.testing.assert_allclose(table["Pneumothorax"], reported["Pneumothorax"], atol=1e-4)
    assert len(list((tmp_path / "heat").rglob("*.png"))) == table["abstained"].isna().sum() > 0
    with in_one_process(run, trust_code=is_own) as (client, _):
        answer = client.post("/v1/predict", content=files[0].read_bytes()).json()
    served = answer["findings"]["Pneumothorax"]["probability"]
    assert served == pytest.approx(table["Pneumothorax"][0], abs=1e-4)

    if is_own:
        (history,) = run.glob("members/*/32px/history.json")
        assert json.loads(history.read_text())[0]["train_loss"] > 1.2  # the usual one is near 0.6
        del sys.modules["my_networks"]
        for untrusted in (
            lambda: raycxr.load(run),
            lambda: raycxr.predict(run, files),
            lambda: raycxr.serve(run).__enter__(),
            lambda: raycxr.evaluate(run, phantoms, tmp_path / "other"),
            lambda: raycxr.calibrate(run, phantoms, tmp_path / "other"),
            lambda: raycxr.export_model(run, tmp_path / "model.onnx"),
            lambda: raycxr.run(store, tmp_path / "other", start_from=run),
        ):
            with pytest.raises(InputError, match=r"python:my_networks:trunk.*--trust-code"):
                untrusted()
        assert "my_networks" not in sys.modules


@pytest.mark.slow
def test_a_model_starts_one_of_other_sizes_and_findings(store, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    raycxr.run(store, first, "demo", {**SMALL, "task": ["Mass", "Pneumothorax"]})
    hardly = {"training.learning_rate": 1e-9, "training.growing_epochs": 1}
    other = {"sizes": [48, 64], "task": ["Pneumothorax", "Effusion", "Mass"]}
    report = raycxr.run(store, second, overrides=hardly | other, start_from=first)
    old = weights_of(first, "head")
    for member in (0, 1):
        trunks = weights_of(first, "trunk"), weights_of(second, "trunk", member)
        assert largest_difference(*trunks) < 1e-6
        new = weights_of(second, "head", member)
        for name in ("output.weight", "output.bias"):
            np.testing.assert_allclose(new[name][[2, 0]], old[name], atol=1e-6)
            assert new[name][1].isfinite().all()
    assert set(report.metrics["before_and_after"]["findings"]) == {"Mass", "Pneumothorax"}
