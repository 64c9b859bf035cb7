"""Power cuts, transient errors and damaged files."""

import errno
import os
import pickle
import random
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from moto.moto_server.werkzeug_app import DomainDispatcherApplication
from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

from raycxr.data.shards import Encoding, pixel_column, read_rows, write_shard
from raycxr.storage import DamagedFileError, Location, StorageError, retries
from tests.cluster.s3 import bucket  # noqa: F401


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(retries, "WAIT_SECONDS", (0,) * len(retries.WAIT_SECONDS))


def test_content_is_synced_before_its_name_and_each_new_name_after(tmp_path, monkeypatch):
    file, synced = tmp_path / "new/file", []

    def record(descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").readlink()
        synced.append((path.read_bytes() if path.is_file() else path, file.exists()))

    monkeypatch.setattr(os, "fsync", record)
    Location.of(file).write_bytes(b"content")
    assert synced == [(tmp_path, False), (b"content", False), (file.parent, True)]


def failing_sync(monkeypatch, code, times):
    """Return a list that gets an entry for each failure."""
    failures = []

    def sync(descriptor):
        if len(failures) < times:
            failures.append(code)
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", sync)
    return failures


@pytest.mark.parametrize("code", [errno.ESTALE, errno.EIO, errno.EINVAL])
def test_a_write_outlasts_a_transient_error_and_a_mount_without_sync(tmp_path, monkeypatch, code):
    failing_sync(monkeypatch, code, times=3)
    Location.of(tmp_path / "file").write_bytes(b"new")
    assert {it.name: it.read_bytes() for it in tmp_path.iterdir()} == {"file": b"new"}


@pytest.mark.parametrize(("code", "attempts"), [(errno.ENOSPC, 1), (errno.EIO, 7)])
def test_a_write_that_cannot_be_synced_leaves_the_old_file(tmp_path, monkeypatch, code, attempts):
    (tmp_path / "file").write_bytes(b"old")
    failures = failing_sync(monkeypatch, code, times=100)
    with pytest.raises(StorageError, match="Cannot write"):
        Location.of(tmp_path / "file").write_bytes(b"new")
    assert len(failures) == attempts
    assert {it.name: it.read_bytes() for it in tmp_path.iterdir()} == {"file": b"old"}


@pytest.mark.parametrize(
    ("kind", "value"),
    [("json", {"a": [1, 2]}), ("frame", pd.DataFrame({"a": [1, 2]})), ("array", np.eye(3))],
)
def test_a_file_cut_anywhere_is_named_with_its_mend(tmp_path, kind, value):
    file = Location.of(tmp_path / "file")
    getattr(file, f"write_{kind}")(value)
    read, whole = getattr(file, f"read_{kind}"), file.read_bytes()
    assert str(read()) == str(value)
    for damaged in (bytes(len(whole)), *(whole[:end] for end in range(0, len(whole) - 1, 7))):
        Path(file.path).write_bytes(damaged)
        with pytest.raises(DamagedFileError) as caught:
            read("mend it")
        assert str(pickle.loads(pickle.dumps(caught.value))) == (
            f"{file} is empty or damaged; mend it."
        )


def test_a_bucket_that_often_fails_loses_nothing(bucket, monkeypatch):  # noqa: F811
    rng, answer, faults = random.Random(0), DomainDispatcherApplication.__call__, []

    def unreliable(server, request, start_response):
        fault = rng.choice([None] * 12 + ["500 Internal Error", "503 Slow Down", "cut"])
        if fault == "cut" and request["REQUEST_METHOD"] == "GET":
            faults.append(fault)
            body = b"".join(answer(server, request, start_response))
            return [body[: len(body) // 2]]
        if fault and fault != "cut":
            faults.append(fault)
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            start_response(fault, [("Content-Length", "0")])
            return []
        return answer(server, request, start_response)

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", unreliable)
    folder = without_retries_of_its_own(bucket) / "store"
    encoding, images = Encoding([32], None), list(map(str, range(100)))
    columns = encoding.empty_columns(len(images))
    pixels = columns[pixel_column(32)]
    for number in range(8):
        pixels[:] = np.random.default_rng(number).integers(0, 256, pixels.shape)
        write_shard(folder / "new", images, columns, encoding)
        (folder / "new").move_to(folder / "shard")
        assert np.array_equal(read_rows(folder / "shard", pixel_column(32), np.arange(100)), pixels)
        (folder / "array").write_array(pixels)
        assert np.array_equal((folder / "array").read_array(), pixels)
        assert list(folder.files()) == ["array", "shard"]
        folder.remove()
    assert len(set(faults)) == 3


def test_a_bucket_that_is_slow_to_answer_is_waited_for(bucket, monkeypatch):  # noqa: F811
    file, answer, seen = Location.of(bucket) / "image.png", DomainDispatcherApplication.__call__, []
    file.write_bytes(b"pixels")

    def slow_at_first(server, request, start_response):
        if request["REQUEST_METHOD"] == "GET":
            seen.append(request)
            time.sleep(5 * (len(seen) == 1))
        return answer(server, request, start_response)

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", slow_at_first)
    assert pickle.loads(pickle.dumps(file)).read_bytes() == b"pixels"  # as a worker gets it
    assert len(seen) == 1


def without_retries_of_its_own(bucket):  # noqa: F811
    once = AwsStandardS3RetryStrategy(max_attempts=1)
    fs = S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], retry_strategy=once)
    return Location(fs, bucket.removeprefix("s3://"), "s3://")


@pytest.mark.parametrize(("status", "requests"), [("403 Forbidden", 1), ("503 Slow Down", 7)])
def test_a_failing_bucket_is_not_blamed_on_the_file(bucket, monkeypatch, status, requests):  # noqa: F811
    file, seen = without_retries_of_its_own(bucket) / "image.png", []
    with pytest.raises(FileNotFoundError):
        file.read_bytes()

    def refuse(server, request, start_response):
        seen.append(request)
        start_response(status, [("Content-Length", "0")])
        return []

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", refuse)
    with pytest.raises(StorageError, match=r"Cannot read .*image\.png"):
        file.read_bytes()
    assert len(seen) == requests
