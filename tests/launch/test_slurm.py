"""jobs/slurm.sbatch under real slurmctld and slurmd."""

import json
import re

import pytest

from raycxr.cluster.limits import usable_cpus
from tests.cluster.harness import arguments, wait_until
from tests.launch.slurm_site import slurm_site

pytestmark = pytest.mark.slow
ONE_CPU = ["--cpus-per-task=1", "--mem=6G"]


@pytest.fixture
def site(tmp_path):
    with slurm_site(tmp_path) as started:
        yield started


@pytest.fixture
def scratch(tmp_path):
    """A node's scratch folder, whose path is too long for Ray's sockets."""
    folder = tmp_path / ("scratch" * 12)
    folder.mkdir()
    return folder


def assert_nothing_is_left(site, scratch):
    wait_until(lambda: not site.run("squeue", "--noheader"), every=1)
    alive = [it for it in site.commands() if not it.startswith("Z")]
    assert [it for it in alive if re.search(r"raycxr\b|ray::|raylet|gcs_server", it)] == []
    assert list(scratch.glob("raycxr-*")) == []
    assert site.failed_route_lookups() == 0
    assert not (site.folder / "home/ray_bootstrap_config.yaml").exists()


def unfinished_members(run):
    """Those with a checkpoint, which is written before the history."""
    folders = sorted(it.parent for it in run.glob("members/*/*/history.json"))
    return [it for it in folders if not (it / "weights.safetensors").exists()]


def test_the_demo_resumes_after_its_time_limit(site, scratch):
    run = site.folder / "my run"
    job = site.submit(["--cpus-per-task=2", "--mem=6G"], ["demo", "--out", run], TMPDIR=scratch)
    job.until(lambda: unfinished_members(run))
    site.pause_ray_workers()  # SLURM looks at time limits every 30 s, and the demo may need less
    member = unfinished_members(run)[0]
    first_epoch = json.loads((member / "history.json").read_text())[0]

    job.update("TimeLimit=3")  # less than the script's notice remains, so SLURM sends its signal
    job.until(lambda: job.field("JobState") == "PENDING")
    assert "The time limit is near" in job.log
    assert not (run / "report.html").exists()
    job.update("TimeLimit=60", "StartTime=now")

    log = job.ends_as("COMPLETED")
    assert job.field("Restarts") == "1"
    assert log.count(f"1 node(s) with {min(2, usable_cpus())} CPUs") == 2
    assert re.findall(r"Trial (\d) of", log) == list("123456")
    assert json.loads((member / "history.json").read_text())[0] == first_epoch  # to its seconds
    assert log.count(f"{member.name.removesuffix('px')} px is trained") == 1
    assert len(json.loads((run / "bundle/bundle.json").read_text())["members"]) == 3
    assert (run / "report.html").stat().st_size
    assert_nothing_is_left(site, scratch)


def test_two_jobs_share_two_nodes(site, scratch, phantoms):
    def submit(name, changes):
        command = ["run", *arguments(phantoms, name, {"resources.workers": 2, **changes})]
        return site.submit(["--nodes=2", *ONE_CPU], command, TMPDIR=scratch)

    neighbour, job = submit("endless", {"training.epochs": 10_000}), submit("short", {})
    for it in (neighbour, job):
        it.until(lambda it=it: "2 node(s) with 2 CPUs and 0 GPUs" in it.log)

    heads = re.findall(r"raylet .*--gcs-address=(\S+)", "\n".join(site.commands()))
    assert len(set(heads)) == 2
    joining = f"import ray; ray.init({heads[0]!r})"
    stranger = f'python -c "{joining}" 2>&1 || true'
    assert "AuthenticationError" in site.run("bash", "-c", stranger, RAY_AUTH_TOKEN="another")

    site.run("scancel", neighbour.number)
    neighbour.ends_as("CANCELLED")
    assert "2 × 1 CPU" in job.ends_as("COMPLETED")
    assert (site.folder / "short/report.html").exists()
    assert_nothing_is_left(site, scratch)


def test_a_mistake_fails_the_job_and_is_not_requeued(site):
    job = site.submit(ONE_CPU, ["run", "missing", "--out", "run", "--set", "lr=1"])
    assert "training.learning_rate" in job.ends_as("FAILED")
    assert (job.field("ExitCode"), job.field("Restarts")) == ("2:0", "0")
