"""Joined clusters: Ray jobs, buckets, lost nodes and lost drivers."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import ray
from pyarrow.fs import LocalFileSystem
from ray.job_submission import JobStatus, JobSubmissionClient

import raycxr
from raycxr.cluster import connection
from raycxr.cluster.node_checks import check_nodes
from raycxr.data.phantoms import write_phantoms
from raycxr.data.store import Store
from raycxr.errors import InputError
from raycxr.runs.folder import RunFolder
from raycxr.runs.workspace import Workspace
from raycxr.storage import Location
from tests.cluster.harness import (
    NO_MEMBER_FROM_A_TRIAL,
    RAYCXR,
    REPOSITORY,
    Command,
    arguments,
    free_port,
    several_nodes,
    wait_until,
)

ONE_CPU = {"num_cpus": 1}


def submit(nodes, name, script, script_arguments):
    """Return the command, which follows the job's log and ends with it."""
    ray_job = [Path(sys.executable).with_name("ray"), "job", "submit", "--submission-id", name]
    options = ["--address", f"http://{nodes.webui_url}", "--runtime-env", "jobs/runtime_env.yaml"]
    job = [sys.executable, f"jobs/{script}.py", *script_arguments]
    return Command([*ray_job, *options, "--", *job], cwd=REPOSITORY)


def epochs_saved(run):
    members = RunFolder(Location.of(run)).members
    with suppress(OSError, ValueError):  # it is being replaced
        for name in members.files():
            if name.endswith("history.json"):
                return (members / name).read_json()
    return []


def with_jobs(*workers):
    ports = {"dashboard_port": free_port(), "dashboard_agent_listen_port": free_port()}
    return several_nodes(*workers, include_dashboard=True, **ports)


@pytest.mark.slow
def test_a_job_in_a_bucket_outlives_a_node_and_its_bundle_serves(bucket, phantoms):
    source, store, run = (f"{bucket}/{name}" for name in ("source", "store", "run"))
    write_phantoms(Location.of(source), 160, size=64)
    changes = {"training.epochs": 60, "resources.workers": 2, "search.trials": 2}
    changes |= NO_MEMBER_FROM_A_TRIAL
    with with_jobs(ONE_CPU, ONE_CPU) as (nodes, workers):
        with submit(nodes, "ingest", "ingest", arguments(source, store)) as job:
            job.ends_with(0)
        with submit(nodes, "whole", "run", arguments(store, run, changes)) as job:
            job.until(lambda: epochs_saved(run))
            before = epochs_saved(run)
            nodes.remove_node(workers[0], allow_graceful=False)
            job.ends_with(0)
        jobs = JobSubmissionClient(f"http://{nodes.webui_url}")
        assert jobs.get_job_status("whole") == JobStatus.SUCCEEDED
        log = jobs.get_job_logs("whole")
    assert "joined 3 node(s)" in log
    assert f"Ray's dashboard: http://{nodes.webui_url}" in log
    assert "32 px lost a worker, and resumes from its last checkpoint" in log
    assert "\x1b" not in log
    after = epochs_saved(run)
    assert after[: len(before)] == before
    assert [epoch["epoch"] for epoch in after] == list(range(1, 61))
    assert len(Store(Location.of(store)).index) == 160

    port, image = free_port(), phantoms / "images/00000001_000.png"

    def answer():
        with suppress(httpx.TransportError):
            url = f"http://127.0.0.1:{port}/v1/predict"
            reply = httpx.post(url, content=image.read_bytes(), timeout=60, trust_env=False)
            return reply.is_success and reply.json()

    with Command([*RAYCXR, "serve", run, "--port", port]) as server:
        server.until(answer, every=1)
        served = answer()["findings"]["Pneumothorax"]["probability"]
        server.terminate()
        server.wait()
    assert served == pytest.approx(raycxr.predict(run, [image])["Pneumothorax"][0], abs=0.001)


@pytest.mark.slow
def test_jobs_tell_the_truth_and_a_stopped_or_killed_driver_frees_the_cluster(phantoms, tmp_path):
    def is_idle():
        return ray.available_resources().get("CPU") == 1

    with with_jobs(ONE_CPU) as (nodes, _):
        ray.init(nodes.address)
        jobs = JobSubmissionClient(f"http://{nodes.webui_url}")
        with submit(nodes, "mistaken", "search", arguments(tmp_path / "none", tmp_path)) as job:
            assert "is no folder" in job.ends_with(1)
        assert jobs.get_job_status("mistaken") == JobStatus.FAILED

        train = arguments(phantoms, tmp_path, {"training.epochs": 600})
        with submit(nodes, "stopped", "train", train) as job:
            job.until(lambda: epochs_saved(tmp_path))
            jobs.stop_job("stopped")
            job.wait()
        assert jobs.get_job_status("stopped") == JobStatus.STOPPED
        wait_until(is_idle)
        first = epochs_saved(tmp_path)

        with Command([*RAYCXR, "train", *train, "--address", nodes.address]) as driver:
            driver.until(lambda: len(epochs_saved(tmp_path)) > len(first))
            driver.kill()
        wait_until(is_idle)
        second = epochs_saved(tmp_path)
        assert len(second) < 600  # so its worker did not go on alone

        with submit(nodes, "resumed", "train", train) as job:
            job.ends_with(0)
        assert jobs.get_job_status("resumed") == JobStatus.SUCCEEDED
    assert second[: len(first)] == first
    assert epochs_saved(tmp_path)[: len(second)] == second
    assert json.loads((tmp_path / "metrics.json").read_text())["mean_auc"] is not None


def test_a_joined_cluster_gets_the_code_and_is_checked_at_the_start(tmp_path, monkeypatch):
    out = Location.of(tmp_path / "run")
    with several_nodes() as (nodes, _):
        with (
            pytest.raises(InputError, match="add a node"),
            Workspace(out, raycxr.Recipe(), nodes.address) as workspace,
        ):
            workspace.capacity()
        nodes.add_node(num_cpus=1, object_store_memory=200 << 20)
        monkeypatch.chdir(tmp_path)  # Ray puts the driver's folder on the workers' path
        with connection.connected(nodes.address):
            where = ray.remote(lambda: __import__("raycxr").__file__).remote()
            assert "py_modules_files" in ray.get(where)

            (tmp_path / "image.png").touch()
            check_nodes(out, [Location.of(tmp_path / "image.png")])
            # Workers are in another folder, so a relative path stands in for the driver's own disk.
            with pytest.raises(InputError, match=r"cannot see run; use s3://"):
                check_nodes(Location(LocalFileSystem(), "run"), [])
            with pytest.raises(InputError, match=r"cannot see \.; use s3://"):
                check_nodes(out, [Location(LocalFileSystem(), "./image.png")])
    assert list(out.files()) == []
