"""The files in serve/, and how a cluster is shared out."""

import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from ray import serve
from ray.serve import schema

import raycxr
from raycxr.cluster import connection
from raycxr.cluster.resources import Capacity, Node
from raycxr.serving.proxy import PROXY_ENVIRONMENT
from raycxr.serving.settings import check_exposure, load_settings
from raycxr.serving.sizing import host_count, member_sizes, most_light_replicas
from tests.inference.tiny_bundles import tiny_bundle
from tests.serving.servers import client_of, eventually, free_port
from tests.serving.soak import Load, expected_answers

FOLDER = Path(__file__).parents[2] / "serve"
SIZES = [256, 384, 512]


def config(name):
    content = yaml.safe_load((FOLDER / name).read_text())
    return yaml.safe_load(content["spec"]["serveConfigV2"]) if "spec" in content else content


@pytest.mark.parametrize("name", ["config.yaml", "gpu.yaml", "rayservice.yaml"])
def test_a_config_has_only_known_keys_and_is_never_open_without_a_key(name, monkeypatch):
    content = config(name)
    schema.ServeDeploySchema(**content)  # which lets misspelt keys pass
    (application,) = content["applications"]
    parts = [
        (content, schema.ServeDeploySchema),
        (content["http_options"], schema.HTTPOptionsSchema),
        (application, schema.ServeApplicationSchema),
        *((it, schema.DeploymentSchema) for it in application.get("deployments", [])),
    ]
    assert all(part.keys() <= known.model_fields.keys() for part, known in parts)
    assert content["controller_options"]["runtime_env"]["env_vars"] == PROXY_ENVIRONMENT
    if "secretKeyRef" in (FOLDER / name).read_text():
        monkeypatch.setenv("RAYCXR_API_KEY", "k" * 16)
    check_exposure(content["http_options"]["host"], load_settings(application["args"]))


def shared_out(*nodes, can_grow=False, **settings):
    capacity = Capacity(nodes, 0, can_grow=can_grow)
    return member_sizes(SIZES, load_settings({"bundle": "any", **settings}), capacity)


@pytest.mark.parametrize(
    ("members", "cores", "hosts"), [(2, 2, 2), (5, 2, 3), (5, 4, 4), (5, 16, 5), (9, 16, 6)]
)
def test_a_small_machine_starts_few_processes_for_many_members(members, cores, hosts):
    assert host_count(members, Capacity((Node(cores),), 0)) == hosts


def test_cores_go_where_the_work_is_and_further_nodes_allow_further_replicas():
    small = shared_out(Node(2))
    assert [it.threads for it in small] == [1, 1, 1]
    assert [it.niceness > 0 for it in small] == [True, True, False]
    large = shared_out(Node(16), Node(16), Node(16))
    assert [(it.threads, it.most_replicas) for it in large] == [(2, 3), (5, 3), (9, 3)]


def test_members_and_their_replacements_share_one_gpu():
    members = shared_out(Node(8, 1))
    assert 0.9 < 2 * sum(it.gpus for it in members) <= 1
    assert all(it.batch_size > 1 for it in members)
    for node in (Node(8, 1), Node(8)):
        with pytest.raises(raycxr.InputError, match="never fit"):
            shared_out(node, member_gpus=0.5)


@pytest.mark.parametrize("can_grow", [True, False])
@pytest.mark.parametrize("name", ["config.yaml", "gpu.yaml", "rayservice.yaml"])
def test_a_head_without_workers_plans_for_workers(name, can_grow):
    settings = config(name)["applications"][0]["args"]
    for member in shared_out(Node(0), can_grow=can_grow, **settings):
        assert member.cpus > 0
        assert member.gpus == settings.get("member_gpus", 0)
        assert member.most_replicas > 1
    assert most_light_replicas(Capacity((Node(0),), 0, can_grow=can_grow)) > 1


def test_an_autoscaler_is_trusted_with_gpus_and_its_node_types_set_the_limits():
    assert [it.gpus for it in shared_out(Node(6), can_grow=True, member_gpus=1)] == [1, 1, 1]
    types = [Node(6), *[Node(8, 1)] * 6]
    for gpus, limit in ((0.16, 6), (1, 2)):
        members = shared_out(*types, can_grow=True, member_gpus=gpus)
        assert [it.most_replicas for it in members] == [limit] * 3


def test_a_taken_port_is_refused(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        starting = raycxr.serve(tiny_bundle(), port=taken.getsockname()[1])
        with pytest.raises(raycxr.InputError, match="another --port"), starting:
            pass


@pytest.mark.slow
def test_one_process_can_serve_again_on_a_new_cluster():
    for _ in range(2):
        with raycxr.serve(tiny_bundle(), port=free_port()) as server, client_of(server.url) as http:
            assert http.get("/healthz").json()["model"] == server.model


@pytest.mark.slow
def test_predict_gives_the_same_rows_with_ray_data(tmp_path):
    expected_answers([], tmp_path / "images")
    (tmp_path / "images" / "junk.png").write_bytes(b"junk")
    paths = [tmp_path / "images", f"{tmp_path}/images/../images"]  # enough for two workers
    here = raycxr.predict(tiny_bundle(), paths)
    spread = raycxr.predict(tiny_bundle(), paths, spread=True)
    pd.testing.assert_frame_equal(spread, here, atol=1e-5)


@pytest.mark.slow
def test_serve_deploy_starts_the_config_and_replaces_its_bundle_under_load(tmp_path):
    bundles, port, dashboard = [tiny_bundle(), tiny_bundle(seed=1)], free_port(), free_port()
    expected, content = expected_answers(bundles, tmp_path / "images"), config("config.yaml")
    content["http_options"]["port"] = port
    first, second = expected

    def deploy(bundle):
        content["applications"][0]["args"]["bundle"] = str(bundle)
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(content))
        command = [Path(sys.executable).with_name("serve"), "deploy", tmp_path / "config.yaml"]
        subprocess.run([*command, "--address", f"http://127.0.0.1:{dashboard}"], check=True)

    def is_running():
        return serve.status().applications["raycxr"].status == "RUNNING"

    with connection.connected(include_dashboard=True, dashboard_port=dashboard):
        try:
            deploy(bundles[0])
            eventually(is_running)
            with Load(f"http://127.0.0.1:{port}", expected, clients=2, rate=5) as load:
                load.answers(5, first)
                deploy(bundles[1])
                load.answers(5, second)
                eventually(is_running)
                load.answers(10, second)
            assert 503 not in load.statuses
        finally:
            serve.shutdown()
