"""Running raycxr on the nodes of a SLURM job. `jobs/slurm.sbatch` calls this module.

    python -m raycxr.cluster.slurm run ARGUMENT...    on the job's first node
    python -m raycxr.cluster.slurm join NODE ADDRESS  on every node, through `srun`

Other jobs may share the nodes. So the job has its own token, ports and temporary folder, and ends
only its own processes: `ray stop` would end the other jobs' too.
"""

import logging
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import psutil

from raycxr.cluster import watchdog
from raycxr.cluster.limits import object_store_bytes, usable_cpus
from raycxr.errors import InputError
from raycxr.progress import say

START_SECONDS = 600  # importing Ray from a busy network file system can take minutes
STOP_SECONDS = 8  # for each of three processes in turn, within the 30 s that SLURM allows
RAY_START = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block"]
# 0 lets the kernel choose a free port. Ray's defaults are the same for every job.
ANY_PORTS = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]


def run(arguments: list[str]) -> int:
    """Run raycxr on this job's own Ray cluster, and return its exit status."""
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),  # `srun` passes it on; it is never in a file
        RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S="0",  # by default as long as SLURM waits to kill
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="disabled",
    )
    nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
    with _temporary_folder() as folder, ExitStack() as started:
        if nodes > 1:  # on one node, raycxr starts its private cluster on loopback
            address = started.enter_context(_head(folder, nodes))
            started.enter_context(_workers(address, nodes))
            os.environ["RAY_ADDRESS"] = address
        command = [sys.executable, "-m", "raycxr", *arguments]
        status = started.enter_context(_process(command, env=_environment(folder))).wait()
        return status if status >= 0 else 128 - status


def join(head_node: str, address: str) -> int:
    """Be a worker node until the first node closes this process's standard input."""
    if os.environ["SLURMD_NODENAME"] == head_node:
        return 0
    with _temporary_folder() as folder, _ray_node(folder, [f"--address={address}"]) as node:
        while node.poll() is None:
            if select.select([sys.stdin], [], [], 1)[0]:
                return 0
        return 1


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    """Yield a private temporary folder, which holds patients' pixels until the job ends."""
    scratch = os.environ.get("RAY_TMPDIR")  # else TMPDIR, else /tmp
    options: dict[str, Any] = {"prefix": "raycxr-", "ignore_cleanup_errors": True}
    with (
        tempfile.TemporaryDirectory(dir=scratch, **options) as large,
        tempfile.TemporaryDirectory(dir="/tmp", **options) as short,
    ):
        # A socket's path may have 107 bytes, which a site's scratch folder often does not leave.
        Path(short, "ray").symlink_to(Path(large).resolve())
        yield Path(short)


def _environment(folder: Path) -> dict[str, str]:
    # A process that has to be killed leaves its temporary files, so they go into the job's folder.
    temporary = {"RAY_TMPDIR": str(folder), "TMPDIR": str(folder / "ray")}
    # SLURM leaves this unset where the job has no GPU, and Ray would take other jobs' GPUs.
    return {"CUDA_VISIBLE_DEVICES": "", **os.environ, **temporary}


@contextmanager
def _head(folder: Path, nodes: int) -> Iterator[str]:
    """Start Ray's head on this node, and yield its address."""
    options = [
        *("--head", "--port=0", "--include-dashboard=false", "--disable-usage-stats"),
        f"--ray-client-server-port={_free_port()}",  # it is unused, but cannot be turned off
        f"--node-ip-address={_address_seen_by_others(nodes)}",
    ]
    address_file = folder / "ray/ray_current_cluster"
    with _ray_node(folder, options, HOME=str(_home_for_head(folder))) as head:
        _wait_for("Ray's head", head, lambda: address_file.exists() and address_file.read_text())
        yield address_file.read_text()


def _home_for_head(folder: Path) -> Path:
    """Make a home of links to all in the user's home, with one file more.

    Without that file, a starting head asks three cloud providers' metadata services where it is.
    """
    home = folder / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for entry in Path.home().glob("*"):
        with suppress(FileExistsError):
            (home / entry.name).symlink_to(entry)
    return home


def _address_seen_by_others(nodes: int) -> str:
    """Ask SLURM. A node's own name may resolve to loopback, or to a network that others lack."""
    asking = [*_on_every_node(nodes), "sh", "-c", "echo $SLURMD_NODENAME $SLURM_LAUNCH_NODE_IPADDR"]
    for answer in subprocess.run(asking, stdout=subprocess.PIPE, text=True).stdout.splitlines():
        match answer.split():
            case [node, address] if node != os.environ["SLURMD_NODENAME"]:
                return address
    raise InputError("srun cannot start a task on each node; see its message above.")


@contextmanager
def _workers(address: str, nodes: int) -> Iterator[None]:
    """Start Ray on the other nodes and wait for all, since raycxr plans for those it finds."""
    import ray

    joining = [sys.executable, "-m", __spec__.name, "join", os.environ["SLURMD_NODENAME"], address]
    with _process([*_on_every_node(nodes), *joining], stdin=subprocess.PIPE) as step:
        with ray.init(address, logging_level=logging.ERROR, log_to_driver=False):
            _exit_on_termination()  # Ray has set its own handler
            _wait_for("Ray's workers", step, lambda: sum(n["Alive"] for n in ray.nodes()) == nodes)
        _exit_on_termination()  # and on leaving, Ray has removed it
        yield


def _on_every_node(nodes: int) -> list[str]:
    """One task on each node, with all that the job has there. None ends when another does."""
    tasks = [f"--ntasks={nodes}", "--ntasks-per-node=1"]
    return ["srun", *tasks, "--export=ALL", "--wait=0", "--kill-on-bad-exit=0"]


def _ray_node(
    folder: Path, options: list[str], **variables: str
) -> AbstractContextManager[subprocess.Popen[bytes]]:
    limits = [f"--num-cpus={usable_cpus()}", f"--object-store-memory={object_store_bytes()}"]
    command = [*RAY_START, *options, *limits, *ANY_PORTS, f"--temp-dir={folder / 'ray'}"]
    return _process(command, env=_environment(folder) | variables, stdout=subprocess.DEVNULL)


@contextmanager
def _process(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process. At the end ask it to stop, then kill what is left of it and its children."""
    process = subprocess.Popen(command, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            parent = psutil.Process(process.pid)
            family = [parent, *parent.children(recursive=True)]
            if process.stdin:  # `srun` answers SIGTERM by killing its tasks before they clean up
                process.stdin.close()
            else:
                process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            watchdog.kill(family)


def _wait_for(what: str, process: subprocess.Popen[bytes], is_ready: Callable[[], object]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise InputError(
                f"{what} did not start; see the messages above, and check that every node has "
                "raycxr's environment at the same path and can reach the others."
            )
        time.sleep(0.5)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _exit_on_termination() -> None:
    def leave(number: int, _: FrameType | None) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second signal must not stop the cleaning
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)


if __name__ == "__main__":
    _exit_on_termination()
    action, *arguments = sys.argv[1:]
    try:
        sys.exit(join(*arguments) if action == "join" else run(arguments))
    except InputError as error:
        say(f"raycxr: {error}")
        sys.exit(2)
