"""The tutorials' own code blocks, run on phantoms."""

import csv
import os
import re
import sys
from pathlib import Path

import cv2
import pandas as pd
import pytest

import raycxr
from raycxr.data.phantoms import phantom
from tests.cluster.harness import REPOSITORY, succeeds
from tests.inference.hub import hub
from tests.models.backbones import saved_backbone
from tests.serving.servers import free_port
from tests.tracking.mlflow_server import mlflow_server

OWN_IMAGES, PYTHON = "tutorial-own-images.md", "tutorial-python.md"
IMAGES, NEW_IMAGES = 160, 3


def text(page):
    return (REPOSITORY / "docs" / page).read_text()


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```$", text(page), re.DOTALL | re.MULTILINE)
    assert found
    return found


@pytest.fixture
def folder(tmp_path):
    """What the reader brings: the tutorial's own table, continued, and its images."""
    (example,) = blocks(OWN_IMAGES, "csv")
    header, *rows = csv.reader(example.splitlines())
    for n in range(len(rows) + 1, IMAGES + 1):
        rows.append([f"scans/{n:04d}.png", f"P{n // 2:03d}", int(n % 3 == 0), int(n % 4 == 0)])
    images = {f"new-images/{n}.png": [] for n in range(NEW_IMAGES)}
    for file, _, *labels in rows:
        findings = [name for name, it in zip(header[2:], labels, strict=True) if int(it)]
        images[f"my-images/{file}"] = findings
    for seed, (name, findings) in enumerate(images.items()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / name), phantom(seed, 128, findings).pixels)
    pd.DataFrame(rows, columns=header).to_csv(tmp_path / "my-images/labels.csv", index=False)
    return tmp_path


def run_in(folder, *command, **more):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "PYTHONPATH": str(REPOSITORY), "HF_HUB_OFFLINE": "1"}
    return succeeds(command, cwd=folder, env={**os.environ, **variables, **more})


@pytest.mark.slow
def test_train_on_your_own_images(folder):
    (recipe,) = blocks(OWN_IMAGES, "yaml")
    (folder / "first.yaml").write_text(recipe)
    log = run_in(folder, "bash", "-ec", "".join(blocks(OWN_IMAGES, "sh")))
    assert Path(re.search(r"\S*inspection/\S+\.html", log)[0]).exists()
    assert "Effusion" in (folder / "runs/first/report.html").read_text()
    table = pd.read_csv(folder / "predictions.csv")
    assert len(table) == NEW_IMAGES
    assert table[["Pneumothorax", "Effusion"]].stack().between(0, 1).all()
    assert "abstained" in table


def test_the_recipes_for_a_real_model_load(tmp_path):
    (recipe,) = blocks(OWN_IMAGES, "yaml")
    (task,) = re.findall(r"^task: .*", recipe, re.MULTILINE)
    quick, findings = re.findall(r"^\| `(\w+)` \| a ", text(OWN_IMAGES), re.MULTILINE)
    for base in (quick, findings):
        (tmp_path / "real.yaml").write_text(f"base: {base}\n{task}")
        assert raycxr.load_recipe(tmp_path / "real.yaml").model.architecture.startswith("resnet")


@pytest.mark.slow
def test_use_it_from_python(folder):
    code = "".join(blocks(PYTHON, "python")).partition("import onnxruntime")[0]
    log = run_in(folder, sys.executable, "-c", code)
    assert re.search(r"print\(error\)  # (.*)", code)[1] in log
    auc, low, high = map(float, re.search(r"AUROC: (\S+) .*: \[(\S+), (\S+)\]", log).groups())
    assert 0 <= low <= auc <= high <= 1
    assert all(f" {n}.png " in log for n in range(NEW_IMAGES))
    assert len(pd.read_parquet(folder / "embeddings.parquet")) == NEW_IMAGES


@pytest.mark.slow
def test_take_models_in_and_out_from_python(folder):
    saved_backbone("dinov2", folder / "facebook/dinov2-small")  # a folder of that name comes first
    port = free_port()
    code = "".join(blocks(PYTHON, "python")).replace(":5000", f":{port}")
    shared = {"OWNER/NAME": folder / "runs/notebook/bundle"}
    with mlflow_server(folder, port), hub(shared, folder / "cache") as variables:
        log = run_in(folder, sys.executable, "-c", code, **variables, ORT_DISABLE_TELEMETRY="1")
    assert f"From the hub: {raycxr.load(folder / 'runs/notebook').id}" in log
    assert raycxr.load(folder / "runs/larger").findings == ["Pneumothorax", "Effusion"]
    for line in ("ONNX: [[", "frozen hf:facebook/dinov2-small", "MLflow: run", "over the 2 seeds"):
        assert line in log
