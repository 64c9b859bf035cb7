"""What can be checked of the launch files without a cloud."""

import re
import shutil

import ray
import yaml
from ray._private.runtime_env.packaging import _dir_travel, _get_excludes
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.cluster.harness import REPOSITORY


def read(name):
    return yaml.safe_load((REPOSITORY / name).read_text())


def test_the_aws_cluster_fits_rays_schema_and_is_closed():
    config = prepare_config(read("cluster.yaml"))  # with Ray's defaults filled in
    validate_config(config)
    commands = " ".join(str(value) for key, value in config.items() if key.endswith("commands"))
    assert "--dashboard-host=127.0.0.1" in commands
    assert not re.search(r"0\.0\.0\.0|latest|dev0", commands)
    head, workers = (config["available_node_types"][name] for name in ("head", "gpu"))
    assert "GPU" not in head["resources"]
    assert workers["min_workers"] == 0
    assert workers["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert all((REPOSITORY / path).exists() for path in config["file_mounts"].values())


def test_every_launch_file_pins_the_ray_that_is_tested():
    for name in ("cluster.yaml", "Dockerfile"):
        pins = re.findall(r"ray(?:==|:)(\d[\d.]+)", (REPOSITORY / name).read_text())
        assert pins == [ray.__version__] * 2
    assert read("jobs/rayjob.yaml")["spec"]["rayClusterSpec"]["rayVersion"] == ray.__version__


def test_a_job_uploads_the_code_and_nothing_else(tmp_path):
    for name in ("raycxr", "jobs", "search_spaces"):
        shutil.copytree(REPOSITORY / name, tmp_path / name)
    for name in ("nih/images/1.png", "my-run/bundle/bundle.json", "env/bin/python", "labels.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    excludes, found = _get_excludes(tmp_path, read("jobs/runtime_env.yaml")["excludes"]), []
    _dir_travel(tmp_path, [excludes], found.append, include_gitignore=False)
    sent = {str(path.relative_to(tmp_path)) for path in found if path.is_file()}
    assert {name.partition("/")[0] for name in sent} == {"raycxr", "jobs", "search_spaces"}
    assert {"raycxr/data/store.py", "jobs/run.py", "search_spaces/demo.yaml"} <= sent
    assert not any(name.endswith(".pyc") for name in sent)
