"""The driver is killed in each stage, or the disk fills, and the same command goes on."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from raycxr.data.phantoms import write_phantoms
from raycxr.data.store import Store
from raycxr.storage import PARTIAL_SUFFIX, Location
from tests.cluster.harness import RAYCXR, Command, arguments, succeeds, wait_until

pytestmark = pytest.mark.slow
# It learns slowly, so that its best epoch is a late one.
STEADY = {
    "training.epochs": 500,  # so that training outlasts its first checkpoint and the kill
    "training.learning_rate": 0.0001,
    "training.monitor": "loss",
    "training.schedule": "cosine",
    "model.dropout": 0.1,
}


@pytest.fixture(autouse=True)
def one_cpu(monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1, "GPU": 0}')


def kill_when(command, condition):
    with Command(command) as running:
        running.until(condition, every=0.005)
        running.kill()
        running.wait()
        assert running.survivors() == []


def stamps(folder, pattern):
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in folder.glob(pattern)}


def losses(member):
    return [it["train_loss"] for it in json.loads((member / "history.json").read_text())]


def test_killed_in_ingest(tmp_path):
    source, hurt, whole = tmp_path / "source", tmp_path / "hurt", tmp_path / "whole"
    write_phantoms(Location.of(source), 1280, size=64)
    ingest = [*RAYCXR, "ingest", *arguments(source, hurt, {"sizes": "[32, 256]"})]
    kill_when(ingest, lambda: any(hurt.glob("shards/*.parquet")))
    finished = stamps(hurt, "shards/*.parquet")
    (hurt / "shards" / f"000019.parquet.0{PARTIAL_SUFFIX}").write_bytes(b"half a shard")
    succeeds(ingest)
    succeeds([*RAYCXR, "ingest", *arguments(source, whole, {"sizes": "[32, 256]"})])

    assert finished.items() < stamps(hurt, "shards/*.parquet").items()
    assert not any(hurt.rglob(f"*{PARTIAL_SUFFIX}"))
    resumed, reference = Store(Location.of(hurt)), Store(Location.of(whole))
    assert resumed.index["image"].nunique() == len(resumed.index) == 1280
    assert resumed.index.equals(reference.index)
    pixels = [store.pixels(32, None).read(np.arange(1280)) for store in (resumed, reference)]
    np.testing.assert_array_equal(*pixels)


def test_killed_in_the_search(phantoms, tmp_path):
    changes = {"search.trials": 6, "training.epochs": 10}
    search = [*RAYCXR, "search", *arguments(phantoms, tmp_path, changes)]
    kill_when(search, (tmp_path / "search/trials/00002.json").exists)
    finished = stamps(tmp_path, "search/trials/*.json")
    succeeds(search)

    files = stamps(tmp_path, "search/trials/*.json")
    assert finished.items() < files.items()
    trials = [json.loads(file.read_text()) for file in sorted(files)]
    assert [trial["number"] for trial in trials] == [1, 2, 3, 4, 5, 6]
    assert len({str(trial["settings"]) for trial in trials}) == 6
    assert all(trial["state"] != "failed" for trial in trials)
    assert not (tmp_path / "search/running").exists()


def test_killed_in_training(phantoms, tmp_path):
    hurt, whole = tmp_path / "hurt", tmp_path / "whole"
    run = [*RAYCXR, "run", *arguments(phantoms, hurt, {**STEADY, "sizes": "[16, 20]"})]
    kill_when(run, lambda: any(hurt.glob("members/*/16px/history.json")))  # the larger is done
    [member], finished = hurt.glob("members/*/16px"), stamps(hurt, "members/*/*/weights.*")
    before = json.loads((member / "history.json").read_text())
    succeeds(run)
    succeeds([*RAYCXR, "run", *arguments(phantoms, whole, {**STEADY, "sizes": "[16]"})])

    [reference] = whole.glob("members/*/16px")
    after = json.loads((member / "history.json").read_text())
    assert len(finished) == 1
    assert finished.items() < stamps(hurt, "members/*/*/weights.*").items()
    assert after[: len(before)] == before  # their seconds too, so they were not run again
    assert any(epoch["is_best"] for epoch in after[len(before) + 1 :])
    assert losses(member) == losses(reference)
    weights = [(it / "weights.safetensors").read_bytes() for it in (member, reference)]
    assert weights[0] == weights[1]
    assert sorted(it.name for it in member.iterdir()) == ["history.json", "weights.safetensors"]


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("nsenter"), reason="mounts a small disk")
def test_a_full_disk(phantoms, tmp_path):
    mount = 'mount -t tmpfs -o size=16m none "$0" && touch "$0/mounted" && exec sleep 3600'
    with Command(["unshare", "--mount", "sh", "-c", mount, tmp_path]) as holder:
        disk = Path(f"/proc/{holder.pid}/root{tmp_path}")
        holder.until((disk / "mounted").exists)
        run = ["nsenter", "--mount", "--target", holder.pid, *RAYCXR, "run"]
        run += arguments(phantoms, tmp_path / "run", {**STEADY, "sizes": "[16]"})
        with Command(run) as command:
            command.until(lambda: any(disk.glob("run/members/*/*/history.json")))
            fill = ["dd", "if=/dev/zero", f"of={disk}/filler", "conv=notrunc", "oflag=append"]

            def has_ended_on_a_full_disk():  # replacing a file frees room, so it is filled again
                subprocess.run(fill, capture_output=True)
                return command.poll() is not None

            wait_until(has_ended_on_a_full_disk)
            last_line = command.ends_with(2).splitlines()[-1]
        assert "No space left on device" in last_line
        assert "make room" in last_line
        [member] = disk.glob("run/members/*/16px")
        before = json.loads((member / "history.json").read_text())
        (disk / "filler").unlink()
        succeeds(run)
        assert json.loads((member / "history.json").read_text())[: len(before)] == before
        assert (disk / "run/report.html").exists()
