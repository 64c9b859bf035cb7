"""A private cluster stays on loopback and leaves nothing behind."""

import ipaddress
import os
import re
import shutil
import signal
import sys

import pytest

from raycxr.cluster.connection import (
    DASHBOARD_SWITCH,
    connected,
)
from raycxr.cluster.environment import PRIVATE_ENVIRONMENT
from raycxr.cluster.ray_compat import loopback_only
from raycxr.errors import InputError
from tests.cluster.harness import (
    ENDLESS,
    NO_MEMBER_FROM_A_TRIAL,
    RAYCXR,
    Command,
    arguments,
    free_port,
)

# As in a notebook, where Ray has read its settings before raycxr can change any.
AFTER_IMPORTING_RAY = "import ray; from raycxr.cli import main; main()"
ADDRESS = re.compile(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')


def strays(trace):
    """List the calls that bind, connect or send to anything but loopback, or ask a name server."""
    found = []
    for line in trace.splitlines():
        for text in ADDRESS.findall(line):
            address = ipaddress.ip_address(text.removeprefix("::ffff:"))
            if not address.is_loopback or "port=htons(53)" in line:
                found.append(line)
    return found


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("dashboard", ["0", pytest.param("1", marks=pytest.mark.slow)])
def test_a_whole_run_stays_on_loopback_and_leaves_no_process(phantoms, tmp_path, dashboard):
    helpful = {*PRIVATE_ENVIRONMENT, "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_OFFLINE"}
    helpful |= {"ORT_DISABLE_TELEMETRY", "RAY_ADDRESS", "RAY_AUTH_MODE"}
    environment = {name: value for name, value in os.environ.items() if name not in helpful}
    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    environment |= {"HOME": str(home), DASHBOARD_SWITCH: dashboard}
    calls = "trace=bind,connect,sendto,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", calls, "-o", trace]
    changes = {"search.trials": 1, "resources.workers": 2, "resources.cpus_per_worker": 0.5}
    changes |= NO_MEMBER_FROM_A_TRIAL
    run = ["run", *arguments(phantoms, tmp_path / "run", changes)]
    with Command([*strace, sys.executable, "-c", AFTER_IMPORTING_RAY, *run], env=environment) as it:
        log = it.ends_with(0)  # strace ends only when every process that it follows has
    calls_made = trace.read_text()
    assert re.search(r'bind\(.*127\.0\.0\.1"', calls_made)
    assert not strays(calls_made), "\n".join(strays(calls_made))
    assert ("Ray's dashboard: http://127.0.0.1:" in log) == (dashboard == "1")
    first_use = ": Generated new authentication token"  # the one line of Ray's own that may show
    assert not re.search(rf"\.cc:\d+\b(?!{first_use})|\x1b|\r", log), log
    assert not (home / "ray_bootstrap_config.yaml").exists()


def test_a_failure_leaves_no_process(phantoms, tmp_path):
    source = shutil.copytree(phantoms, tmp_path / "source")
    for image in sorted(source.glob("images/*.png"))[:20]:
        image.write_bytes(b"no image")
    with Command([*RAYCXR, "run", *arguments(source, tmp_path / "run")]) as command:
        log = command.ends_with(2)
        assert "started a private cluster" in log
        assert "missing or unreadable" in log
        assert command.survivors() == []


@pytest.mark.parametrize(
    ("send", "number"),
    [
        pytest.param(os.killpg, signal.SIGINT, id="Ctrl-C"),  # a terminal signals the whole group
        pytest.param(os.kill, signal.SIGTERM, id="SIGTERM", marks=pytest.mark.slow),
    ],
)
def test_a_signal_in_training_leaves_no_process(phantoms, tmp_path, send, number):
    def hear_ctrl_c():  # a shell's background jobs inherit it ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    run = [*RAYCXR, "run", *arguments(phantoms, tmp_path, ENDLESS)]
    with Command(run, preexec_fn=hear_ctrl_c) as command:
        command.until(lambda: any(tmp_path.glob("members/**/checkpoint.pt")))
        assert any("raylet" in process.name() for process in command.processes())
        send(command.pid, number)
        command.ends_with(128 + number)
        assert command.survivors() == []


@pytest.mark.parametrize(
    ("address", "advice"),
    [
        ("127.0.0.1:{port}", "no head answered"),
        ("http://127.0.0.1:{port}", "ray job submit"),
        ("6379", "Invalid address"),
    ],
)
def test_a_wrong_address_is_refused(address, advice):
    with (
        loopback_only(),
        pytest.raises(InputError, match=advice),
        connected(address.format(port=free_port())),
    ):
        pass
