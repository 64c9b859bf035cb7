"""Small recipes, commands in processes of their own, and clusters of several nodes on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import ray
from ray.cluster_utils import Cluster

from raycxr.cluster.ray_compat import loopback_only

REPOSITORY = Path(__file__).resolve().parents[2]
RAYCXR = [sys.executable, "-m", "raycxr"]
PATIENCE_SECONDS = 600  # bounds every wait; no test measures time
TINY = {
    "sizes": "[32]",
    "model.conv_layers": 2,
    "model.filters": 4,
    "training.epochs": 2,
    "training.patience": 10_000,
    "search.trials": 0,
    "search.space": "{training.learning_rate: {low: 0.001, high: 0.01}}",
}
# A trial on a subset is no member, so Ray Train has to train every one.
NO_MEMBER_FROM_A_TRIAL = {"search.images": 96}
ENDLESS = {"training.epochs": 10_000}
DECLARED_GPUS = Path(__file__).with_name("declared_gpus")


def with_declared_gpus():
    """Let the workers of a cluster started in here train on a CPU while they hold a GPU."""
    paths = filter(None, [str(DECLARED_GPUS), os.environ.get("PYTHONPATH")])
    return mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(paths))


def overrides(changes=None):
    return [f"{key}={value}" for key, value in {**TINY, **(changes or {})}.items()]


def arguments(data, out, changes=None):
    sets = [part for it in overrides(changes) for part in ("--set", it)]
    return [str(data), "--out", str(out), "--recipe", "demo", *sets]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, every=0.1):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(every)
    return result


class Command(subprocess.Popen):
    """Runs in a session of its own, by which all that it starts can be told from other work."""

    def __init__(self, command, **options):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        parts = [str(part) for part in command]
        super().__init__(
            parts, stdout=self._log, stderr=self._log, start_new_session=True, **options
        )

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def until(self, condition, every=0.1):
        wait_until(lambda: self.poll() is not None or condition(), every)
        assert self.poll() is None, self.log

    def ends_with(self, status):
        assert self.wait(PATIENCE_SECONDS) == status, self.log
        assert "Traceback" not in self.log, self.log
        return self.log

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == self.pid and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def survivors(self):
        """List what still runs once signals have had a while to arrive."""
        deadline = time.monotonic() + 30
        while self.processes() and time.monotonic() < deadline:
            time.sleep(0.1)
        return self.processes()

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.wait()
        self._log.close()


def succeeds(command, **options):
    with Command(command, **options) as running:
        return running.ends_with(0)


@contextmanager
def several_nodes(*workers, **head):
    """Yield a head with no CPUs and the given workers, and then the workers' nodes."""
    small = {"object_store_memory": 200 << 20, "dashboard_agent_listen_port": 0}
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder,  # sockets need it short
        mock.patch.dict(os.environ, RAY_TMPDIR=folder),
        loopback_only(),
    ):
        cluster = Cluster()
        try:
            cluster.add_node(**{"num_cpus": 0, "include_dashboard": False, **small, **head})
            # As on machines of their own, the nodes do not share their copies of a job's code.
            own = [{**it, "runtime_env_dir_name": f"code{n}"} for n, it in enumerate(workers)]
            yield cluster, [cluster.add_node(**small, **worker) for worker in own]
        finally:
            ray.shutdown()
            cluster.shutdown()
