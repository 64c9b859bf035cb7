import io
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
import torch

import raycxr
from raycxr.cli import main
from raycxr.inference.bundle import Bundle
from raycxr.inference.precision import is_converted
from raycxr.models import cost
from raycxr.runtimes.interface import StoredTrunk
from tests.imaging.image_files import dicom
from tests.inference.tiny_bundles import OUTPUTS, UNSEEN, chest, damaged_copy, png, tiny_bundle

SICK, WELL = chest(UNSEEN + 2).pixels, chest(UNSEEN + 1).pixels


@pytest.fixture
def folder(tmp_path):
    images = tmp_path / "images"
    (images / "ward").mkdir(parents=True)
    (images / "=sick.png").write_bytes(png(cv2.resize(SICK, (300, 200))))
    (images / "ward" / "well.png").write_bytes(png(WELL))
    (images / "sideways.png").write_bytes(png(np.rot90(WELL)))
    (images / "cut.png").write_bytes(png(WELL)[:500])
    (images / "notes.txt").write_text("no image")
    return images


def test_a_folder_gives_calls_abstentions_and_errors(folder, tmp_path, capsys):
    table = raycxr.predict(tiny_bundle(), folder, overlays=tmp_path / "maps").set_index("image")
    assert list(table.index) == ["=sick.png", "cut.png", "sideways.png", "ward/well.png"]
    calls = table["Pneumothorax positive"]
    assert (calls["=sick.png"], calls["ward/well.png"]) == (True, False)
    assert calls[["cut.png", "sideways.png"]].isna().all()
    assert "on its side" in table.at["sideways.png", "abstained"]
    assert "damaged" in table.at["cut.png", "error"]
    assert "Passed over 1 (cut.png)" in capsys.readouterr().err
    assert len(list((tmp_path / "maps").rglob("*.png"))) == 2 * len(OUTPUTS)
    assert cv2.imread(str(tmp_path / "maps" / "=sick.png.Pneumothorax.png")).shape == (200, 300, 3)


def test_the_command_prints_a_safe_csv_and_never_imports_ray(folder):
    code = (
        "import atexit, sys; from raycxr.cli import main\n"
        "atexit.register(lambda: print('ray' in sys.modules, file=sys.stderr)); main()"
    )
    command = [sys.executable, "-c", code, "predict", tiny_bundle(), folder]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    table = pd.read_csv(io.StringIO(done.stdout))
    assert list(table.columns[:3]) == ["image", *OUTPUTS]
    assert table["image"][0] == "'=sick.png"
    assert done.stderr.split()[-1] == "False"


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, OpenVINO is not asked")
def test_a_second_call_builds_no_trunk_and_gives_the_same_answers(folder, tmp_path, monkeypatch):
    in_pytorch = raycxr.predict(tiny_bundle(), folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cost, "HEAVY_FLOPS", 0)
    raycxr.predict(tiny_bundle(), folder)
    bundle = Bundle.open(tiny_bundle())
    assert all(is_converted(bundle, it, "float32") for it in bundle.members)
    monkeypatch.delattr(StoredTrunk, "module")
    pd.testing.assert_frame_equal(raycxr.predict(tiny_bundle(), folder), in_pytorch, atol=1e-4)


def test_stated_fields_stand_in_for_tags_and_win_over_them(tmp_path):
    def probability(name, **stated):
        return raycxr.predict(tiny_bundle(), tmp_path / name, **stated)["Pneumothorax"][0]

    full_range = {"WindowCenter": 128, "WindowWidth": 256}
    tags = {"PatientAge": "090Y", "PatientSex": "F", "ViewPosition": "AP"}
    (tmp_path / "tagged").write_bytes(dicom(WELL, **full_range, **tags))
    (tmp_path / "bare").write_bytes(dicom(WELL, **full_range))
    assert probability("tagged") == probability("bare", age=90, sex="female", view="AP")
    assert probability("tagged") != probability("bare")
    assert probability("tagged", age=20) == probability("bare", age="20", sex="F", view="ap")


def test_overlays_stay_inside_their_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder / "ward")
    raycxr.predict(tiny_bundle(), "../=sick.png", overlays=tmp_path / "maps" / "inner")
    assert [it.name for it in (tmp_path / "maps").iterdir()] == ["inner"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("predict {bundle} {images}/none.png", "does not exist"),
        ("predict {bundle} {images}/cut.png", "No file could be read"),
        ("predict {bundle} {bundle}", "No images were found"),
        ("predict {bundle} {images} --out {images}", "is a folder"),
        ("predict {bundle} {images} --age old", "give years"),
        ("predict {bundle} {images} --precision int4", "auto or float32"),
        ("predict {images} {images}", "is no bundle"),
        ("predict {damaged} {images}", "missing or damaged"),
        ("serve {damaged}", "missing or damaged"),
        ("serve {bundle} --host 0.0.0.0", "RAYCXR_API_KEY"),
        ("serve {bundle} --set queu=3", "no setting queu"),
        ("serve {bundle} --set queue=0", "queue is wrong"),
        ("serve {bundle} --set queue", "KEY=VALUE"),
    ],
)
def test_a_mistake_gets_one_sentence(arguments, words, folder, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("RAYCXR_API_KEY", raising=False)
    damaged = damaged_copy(tiny_bundle(), tmp_path / "damaged")
    with pytest.raises(SystemExit) as stop:
        main(arguments.format(bundle=tiny_bundle(), images=folder, damaged=damaged).split())
    assert stop.value.code == 2
    assert words in capsys.readouterr().err.splitlines()[-1]
