"""raycxr installed away from the checkout. The libraries are those of this environment."""

import os
import sys

import pytest

from tests.cluster.harness import REPOSITORY, succeeds

pytestmark = pytest.mark.slow
SHORT = ["sizes=[32, 40]", "training.epochs=1", "search.trials=1"]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_and_the_recipes_work_when_installed(origin, tmp_path):
    pip, alone = [sys.executable, "-m", "pip"], ["--no-deps", "--no-build-isolation", "--no-index"]
    package, site = f"git+file://{REPOSITORY}", tmp_path / "site"
    if origin == "wheel":
        succeeds([*pip, "wheel", *alone, "--wheel-dir", tmp_path, REPOSITORY])
        [package] = tmp_path.glob("*.whl")
    succeeds([*pip, "install", *alone, "--target", site, package])
    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    raycxr = site / "bin/raycxr"

    assert str(site) in succeeds([sys.executable, "-c", "import raycxr; print(raycxr)"], **away)
    assert (site / "raycxr/py.typed").exists()
    listed = {line.split()[0] for line in succeeds([raycxr, "recipes"], **away).splitlines()}
    assert listed == {file.stem for file in site.glob("raycxr/search_spaces/*.yaml")}
    assert {"demo", "quick", "pneumothorax"} <= listed
    succeeds([raycxr, "demo", *(f"--set={it}" for it in SHORT)], **away)
    assert (tmp_path / "runs/demo/report.html").exists()

    away["env"] |= {
        "_RAYCXR_COMPLETE": "complete_bash",
        "COMP_WORDS": "raycxr das",
        "COMP_CWORD": "1",
    }
    assert succeeds([raycxr], **away).split() == ["dashboard"]
