"""The shipped launch files under Ray's real autoscaler, which starts with no worker."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
import ray
import yaml
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.util.state import list_actors

from raycxr.cluster.capacity import capacity
from tests.cluster.harness import (
    NO_MEMBER_FROM_A_TRIAL,
    REPOSITORY,
    Command,
    arguments,
    wait_until,
    with_declared_gpus,
)
from tests.cluster.local_nodes import OBJECT_STORE_BYTES
from tests.cluster.namespaces import isolated, needs_namespaces

DASHBOARD = "http://127.0.0.1:8265"
pytestmark = needs_namespaces


def start_head(folder):
    """Start the head of cluster.yaml, with its node types and limits, on a cloud of processes."""
    shipped = prepare_config(yaml.safe_load((REPOSITORY / "cluster.yaml").read_text()))
    kinds = {
        name: {**it, "node_config": {}} for name, it in shipped["available_node_types"].items()
    }
    config = {key: [] if key.endswith("_commands") else it for key, it in shipped.items()} | {
        "available_node_types": kinds,
        "idle_timeout_minutes": 0.5,
        "provider": {
            "type": "external",
            "module": "tests.cluster.local_nodes.LocalNodes",
            "head_node_id": FAKE_HEAD_NODE_ID,
            **dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters"), True),
            **dict.fromkeys(("disable_launch_config_check", "launch_multiple"), True),
        },
        **{key: {} for key in ("auth", "docker", "file_mounts")},
    }
    validate_config(config)
    (folder / "autoscaling.yaml").write_text(yaml.safe_dump(config))
    (folder / "launches").touch()
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", GLOO_SOCKET_IFNAME="lo")
    of_the_head = {
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "LAUNCH_LOG": str(folder / "launches"),
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    }
    head = ["ray", "start", "--head", f"--autoscaling-config={folder / 'autoscaling.yaml'}"]
    head += [f"--num-cpus={kinds['head']['resources']['CPU']}", "--num-gpus=0"]
    head += [f"--object-store-memory={OBJECT_STORE_BYTES}"]
    subprocess.run(head, env=os.environ | of_the_head, check=True, stdout=subprocess.DEVNULL)
    ray.init("127.0.0.1:6379", log_to_driver=False)
    assert (running_gpus(), capacity().gpus) == (0, 6)


def running_gpus():
    return ray.cluster_resources().get("GPU", 0)


def submit(folder, phantoms, changes):
    job = ["ray", "job", "submit", "--address", DASHBOARD, "--runtime-env", "jobs/runtime_env.yaml"]
    run = [sys.executable, "jobs/run.py", *arguments(phantoms, folder / "run", changes)]
    return Command([*job, "--", *run], cwd=REPOSITORY)


def check_that_gpus_came_for_training_only(folder, log):
    assert "whose autoscaler may add 6 node(s) with 48 CPUs and 6 GPUs" in log
    assert "Waiting for a node with 4 CPUs and 1 GPUs" in log
    launches = [float(line) for line in (folder / "launches").read_text().split()]
    assert min(launches) > (folder / "run/store/manifest.json").stat().st_mtime
    assert (folder / "run/bundle/bundle.json").exists()


def lose_the_node_of(actor_class):
    """Kill, all at once, the node whose actor of this class has worked the most."""
    actors = list_actors(DASHBOARD, filters=[("state", "=", "ALIVE")])
    found = [psutil.Process(it.pid) for it in actors if actor_class in it.class_name]
    assert found, actors
    busiest = max(found, key=lambda it: it.cpu_times().user)
    raylet = next(it for it in busiest.parents() if it.name() == "raylet")
    for process in [raylet, *raylet.children(recursive=True)]:
        with suppress(psutil.Error):
            process.kill()


def one_member(folder, phantoms):
    start_head(folder)
    with submit(folder, phantoms, {}) as job:
        log = job.ends_with(0)
    print(log[log.index("Running entrypoint") :])
    assert "Training members, 1 at a time, each on 1 × 1 GPU" in log
    check_that_gpus_came_for_training_only(folder, log)


def whole_job_and_service(folder, phantoms):
    start_head(folder)
    run, epochs = folder / "run", 150
    changes = {"sizes": "[16, 24, 32]", "search.trials": 4, "training.epochs": epochs}
    changes |= NO_MEMBER_FROM_A_TRIAL
    with submit(folder, phantoms, changes) as job:
        job.until(lambda: any(run.glob("search/running/*/history.json")))
        lose_the_node_of("TrialActor")
        job.until(lambda: any(run.glob("members/*/*/history.json")))
        lose_the_node_of("RayTrainWorker")
        log = job.ends_with(0)
    print(log[log.index("Running entrypoint") :])
    assert "Searching, 2 at a time, each on 1 × 1 GPU" in log
    assert "Training members, 3 at a time, each on 1 × 1 GPU" in log
    assert "lost a worker, and resumes" in log
    check_that_gpus_came_for_training_only(folder, log)
    states = [json.loads(it.read_text())["state"] for it in run.glob("search/trials/*.json")]
    assert len(states) == 4
    assert "failed" not in states
    histories = [json.loads(it.read_text()) for it in run.glob("members/*/*/history.json")]
    assert [[it["epoch"] for it in each] for each in histories] == [[*range(1, epochs + 1)]] * 3
    wait_until(lambda: running_gpus() == 0, every=1)

    service = yaml.safe_load((REPOSITORY / "serve/gpu.yaml").read_text())
    service["applications"][0]["args"]["bundle"] = str(run)
    (folder / "gpu.yaml").write_text(yaml.safe_dump(service))
    subprocess.run(["serve", "deploy", "--address", DASHBOARD, folder / "gpu.yaml"], check=True)
    image = Path(phantoms, "images/00000001_000.png").read_bytes()

    def answer():
        with suppress(httpx.TransportError):
            url = "http://127.0.0.1:8000/v1/predict"
            reply = httpx.post(url, content=image, timeout=60, trust_env=False)
            return reply.is_success and reply.json()

    assert set(wait_until(answer, every=1)["findings"]["Pneumothorax"]["members"]) == {
        "16",
        "24",
        "32",
    }
    assert running_gpus() == 1
    wait_until(lambda: ray.available_resources().get("GPU") == pytest.approx(1 - 3 * 0.08))


def test_a_job_with_default_resources_starts_a_gpu_worker(tmp_path, phantoms):
    with with_declared_gpus():
        isolated(one_member, tmp_path, str(phantoms))


@pytest.mark.slow
def test_a_job_outlives_two_workers_and_scales_to_zero_and_the_service_starts_from_zero(
    tmp_path, phantoms
):
    with with_declared_gpus():
        isolated(whole_job_and_service, tmp_path, str(phantoms))
