"""The default recipe on three nodes that share nothing but a network and an unreliable bucket."""

import math
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

import raycxr
from raycxr.data.store import Store
from raycxr.models.pretrained import first_weights
from raycxr.storage import Location
from tests.cluster.harness import REPOSITORY, Command, wait_until
from tests.cluster.namespaces import UNSHARE, isolated, make_home, needs_namespaces
from tests.cluster.s3 import FaultyS3, client_variables

pytestmark = [pytest.mark.slow, needs_namespaces]
SWITCH, HEAD = "10.77.0.254", "10.77.0.1"
SIZES = [64, 96, 128]
# Every image is ingested and copied to the nodes. On two cores, training on all would take an hour.
SHORTER = ["sizes=[64,96,128]", "search.trials=2", "training.epochs=1", "split.subset=800"]
OBJECT_STORE_BYTES = 120 << 20  # the three sizes take 275 MB


def sh(command):
    subprocess.run(command, shell=True, check=True)


class Machine:
    """Its own network, processes and writable folders. The installed software is the same."""

    def __init__(self, number, token):
        self.address = f"10.77.0.{number}"
        mounts = "".join(f"mount -t tmpfs none {it} && " for it in ("/tmp", "/var/tmp", "/dev/shm"))
        holder = subprocess.Popen(
            [*UNSHARE, "bash", "-c", f"{mounts}touch /tmp/up; sleep 1d; exit"]
        )
        children = Path(f"/proc/{holder.pid}/task/{holder.pid}/children")
        self.pid = wait_until(lambda: children.read_text().strip())
        self.tmp = Path(f"/proc/{self.pid}/root/tmp")
        wait_until((self.tmp / "up").exists)
        make_home(self.tmp / "home", token)
        sh(f"ip link add port{number} type veth peer name eth0 netns {self.pid}")
        sh(f"ip link set port{number} master switch up")
        for command in (
            *("link set lo up", "link set eth0 up", f"address add {self.address}/24 dev eth0"),
            f"route add default via {SWITCH}",  # which leads nowhere
        ):
            self.run("ip", *command.split())

    def inside(self, *command):
        return ["nsenter", "--target", self.pid, "-n", "-m", "-p", f"--wdns={REPOSITORY}", *command]

    def run(self, *command):
        variables = os.environ | {"HOME": "/tmp/home"}
        subprocess.run(self.inside(*command), env=variables, check=True, stdout=subprocess.DEVNULL)

    def start_ray(self, *options):
        resources = ["--num-cpus=1", f"--object-store-memory={OBJECT_STORE_BYTES}"]
        self.run("ray", "start", f"--node-ip-address={self.address}", *resources, *options)

    def copied_bytes(self):
        with suppress(FileNotFoundError):
            return {it.stat().st_size for it in self.tmp.glob("ray/raycxr-pixels-*/*.pixels")}
        return set()


def on_three_machines(folder, source, settings):
    sh(f"ip link add switch type bridge && ip address add {SWITCH}/24 dev switch")
    sh("ip link set switch up")
    s3, source = FaultyS3(SWITCH), Path(source)
    files = [file for file in source.rglob("*") if file.is_file()]
    s3.fill("hospital", {f"source/{file.relative_to(source)}": file for file in files})
    os.environ.update(client_variables(s3.endpoint), GLOO_SOCKET_IFNAME="eth0")
    os.environ.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
    token = (folder / "home/.ray/auth_token").read_text()
    head, *workers = machines = [Machine(number, token) for number in (1, 2, 3)]
    head.start_ray("--head")
    for worker in workers:
        worker.start_ray(f"--address={HEAD}:6379")

    job = ["ray", "job", "submit", "--address", "http://127.0.0.1:8265"]
    job += ["--runtime-env", "jobs/runtime_env.yaml", "--", sys.executable, "jobs/run.py"]
    job += [
        "s3://hospital/source",
        "--out",
        "s3://hospital/run",
        *(f"--set={it}" for it in settings),
    ]
    copies = defaultdict(set)
    with Command(head.inside(*job), env=os.environ | {"HOME": "/tmp/home"}) as running:
        while running.poll() is None:
            for machine in machines:
                copies[machine.address] |= machine.copied_bytes()
            with suppress(subprocess.TimeoutExpired):
                running.wait(1)
        log = running.ends_with(0)
    print(log, dict(s3.faults))
    assert "joined 3 node(s)" in log
    assert all(s3.faults[it] for it in ("500 InternalError", "503 SlowDown", "cut short"))
    assert not any(machine.copied_bytes() for machine in machines)

    run, images = Location.of("s3://hospital/run"), sum(file.suffix == ".jpg" for file in files)
    store = Store(run / "store")
    assert (len(store.index), store.manifest.left_out) == (images, {})
    tested = (run / "splits.parquet").read_frame().query("split == 'test'")["image"]
    predictions = (run / "predictions.csv").read(pd.read_csv)
    assert sorted(predictions["image"]) == sorted(tested)

    trained_sizes = set()
    for address, columns in copies.items():  # a node copies a size when it first trains on it
        sent = sum(n for (to, path), n in s3.sent.items() if to == address and "/shards/" in path)
        sizes = sorted(math.isqrt(length // images) for length in columns)
        print(f"{address} trained at {sizes} px, and was sent {sent / sum(columns):.2f} times that")
        assert sum(columns) <= sent <= 1.3 * sum(columns)
        trained_sizes.update(sizes)
    assert sorted(trained_sizes) == SIZES


@pytest.mark.timeout(3600)
def test_no_image_is_lost_and_each_node_fetches_its_sizes_once(real_data, tmp_path):
    recipe = raycxr.load_recipe()
    try:
        for member in (recipe, *(it for it, _ in recipe.further_members().values())):
            first_weights(member.model, SIZES[0])  # into the cache, for the head
    except raycxr.InputError:
        pytest.skip("the default recipe's pretrained weights cannot be fetched")
    isolated(on_three_machines, tmp_path, str(real_data / "nih-128"), SHORTER, seconds=3500)
