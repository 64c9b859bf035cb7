"""Bringing a store up to date. Shards are made in this process, so that decoding can be counted."""

import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

import raycxr
from raycxr import InputError
from raycxr.data import decoding
from raycxr.data.ingest import Ingest
from raycxr.data.planning import deal
from raycxr.data.store import Store
from raycxr.storage import Location, StorageError
from tests.cluster.s3 import bucket  # noqa: F401

SIZES = {"sizes": [16, 24]}
NEEDED_FILES = ["shards/000001.parquet", "index.parquet", "manifest.json"]


class Source:
    def __init__(self, folder, count):
        self.folder, self.labels, self.rng = folder, {}, np.random.default_rng(0)
        folder.mkdir()
        self.add(count)

    def add(self, count):
        for number in range(len(self.labels), len(self.labels) + count):
            self.labels[f"{number}.tif"] = number % 2
            self.draw(f"{number}.tif")
        self.save()

    def draw(self, name):
        """Every file has the same length, so a new picture does not show in its size."""
        pixels = self.rng.integers(0, 256, (24, 24), np.uint8)
        cv2.imwrite(str(self.folder / name), pixels, [cv2.IMWRITE_TIFF_COMPRESSION, 1])

    def save(self):
        names, labels = zip(*self.labels.items(), strict=True)
        table = pd.DataFrame({"image": names, "patient": names, "Mass": labels})
        table.to_csv(self.folder / "labels.csv", index=False)

    def assert_is_in(self, store):
        index = store.index
        assert dict(zip(index["image"], index["label:Mass"], strict=True)) == self.labels
        expected = [cv2.imread(str(self.folder / it), 0) for it in index["image"]]
        assert np.array_equal(all_pixels(store), expected)
        shards = parquet.read_table(f"{store.folder.path}/shards", filesystem=store.folder.fs)
        assert shards["image"].to_pylist() == list(index["image"])


def all_pixels(store):
    return store.pixels(24, None).read(np.arange(len(store.index)))


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path / "source", 200)


@pytest.fixture
def ingest(source, tmp_path, monkeypatch):
    """Return a function that ingests, and then has the number of images `decoded`."""

    def make(self, jobs):
        for job in jobs:
            yield (
                job.name,
                decoding.make_shard(self.folder, self.catalogue.files, self.encoding, job),
            )

    def counted(data, decode=decoding.decode):
        run.decoded += 1
        return decode(data)

    def run(out="store", data=source.folder):
        run.decoded = 0
        return raycxr.ingest(data, tmp_path / out, overrides=SIZES)

    run.decoded = 0
    monkeypatch.setattr(Ingest, "_make", make)
    monkeypatch.setattr(decoding, "decode", counted)
    return run


def times(folder):
    return {it: it.stat().st_mtime_ns for it in Path(str(folder)).rglob("*.parquet")}


def test_corrected_labels_leave_the_shards_alone(source, ingest):
    before = times(ingest().folder / "shards")
    source.labels["0.tif"] = 1
    source.save()
    store = ingest()
    assert ingest.decoded == 0
    assert times(store.folder / "shards") == before
    source.assert_is_in(store)


def test_only_added_and_changed_files_are_decoded(source, ingest):
    ingest()
    source.add(70)
    source.draw("3.tif")
    os.utime(source.folder / "4.tif")
    del source.labels["5.tif"]
    source.save()
    store = ingest()
    assert ingest.decoded == 71
    source.assert_is_in(store)
    fresh = ingest("fresh")
    assert store.manifest.fingerprint == fresh.manifest.fingerprint
    assert np.array_equal(store.descriptors(), fresh.descriptors())


def test_a_changed_picture_of_the_same_length_is_noticed(source, ingest):
    ingest()
    source.draw("3.tif")
    source.assert_is_in(ingest())
    assert ingest.decoded == 1


def test_a_moved_source_is_compared_once_and_not_decoded(source, ingest, tmp_path, capfd):
    first = ingest()
    moved = shutil.copytree(source.folder, tmp_path / "moved")
    for is_compared in (True, False):
        assert ingest(data=moved).manifest.fingerprint == first.manifest.fingerprint
        assert ingest.decoded == 0
        assert ("Compared" in capfd.readouterr().err) == is_compared
    assert not (first.folder / "earlier").exists()


def test_a_second_source_leaves_the_first_one_decoded(source, ingest, tmp_path):
    ingest()
    other = Source(tmp_path / "other", 30)
    for name in other.labels:
        other.draw(name)
    store = ingest(data=[source.folder, other.folder])
    assert ingest.decoded == 30
    expected = [cv2.imread(str(tmp_path / it), 0) for it in store.index["image"]]
    assert np.array_equal(all_pixels(store), expected)


def test_a_dataframe_of_paths_and_labels_is_a_source(source, ingest):
    table = pd.read_csv(source.folder / "labels.csv")
    table["image"] = [str(source.folder / name) for name in table["image"]]
    ingest(data=table[:150])
    store = ingest(data=table)
    assert ingest.decoded == 50
    names = [Path(it).name for it in store.index["image"]]
    assert dict(zip(names, store.index["label:Mass"], strict=True)) == source.labels
    assert np.array_equal(
        all_pixels(store), [cv2.imread(str(source.folder / it), 0) for it in names]
    )


def test_a_store_in_a_bucket_is_updated_too(source, ingest, bucket):  # noqa: F811
    first = raycxr.ingest(source.folder, f"{bucket}/store", overrides=SIZES)
    pixels = all_pixels(first)
    source.draw("3.tif")
    source.assert_is_in(raycxr.ingest(source.folder, first.folder, overrides=SIZES))
    assert np.array_equal(all_pixels(Store(first.folder, first.manifest.fingerprint)), pixels)


def test_another_dataset_with_the_same_names_is_refused(source, ingest):
    ingest()
    for name in source.labels:
        source.draw(name)
    with pytest.raises(InputError, match="other data"):
        ingest()


def test_readers_of_earlier_versions_keep_their_pixels(source, ingest):
    versions = []
    for change in (lambda: None, lambda: source.add(3), lambda: source.draw("3.tif")):
        change()
        store = ingest()
        versions.append((store, all_pixels(store)))
    for running, pixels in versions:
        reopened = Store(running.folder, running.manifest.fingerprint)
        assert reopened.index.equals(running.index)
        assert np.array_equal(all_pixels(reopened), pixels)
        assert np.array_equal(all_pixels(running), pixels)
    (store.folder / "earlier").remove()
    source.assert_is_in(Store(store.folder))


def test_an_update_may_stop_at_any_step(source, ingest, tmp_path, monkeypatch):
    first = ingest("first")
    first_pixels = all_pixels(first)
    source.add(10)
    source.draw("3.tif")
    steps_left, left_to_decode = [np.inf], []

    def stopping(method):
        def step(*arguments):
            steps_left[0] -= 1
            if steps_left[0] < 0:
                raise KeyboardInterrupt
            return method(*arguments)

        return step

    for name in ("write", "remove", "move_to"):
        monkeypatch.setattr(Location, name, stopping(getattr(Location, name)))
    for steps in range(100):
        folder = Location.of(shutil.copytree(tmp_path / "first", tmp_path / str(steps)))
        steps_left[0] = steps
        try:
            ingest(str(steps))
            break
        except KeyboardInterrupt:
            steps_left[0] = np.inf
        assert np.array_equal(all_pixels(Store(folder, first.manifest.fingerprint)), first_pixels)
        source.assert_is_in(ingest(str(steps)))
        left_to_decode.append(ingest.decoded)
        assert Store(folder, first.manifest.fingerprint).index.equals(first.index)
    assert 10 < steps < 99
    assert left_to_decode == sorted(left_to_decode, reverse=True)
    assert left_to_decode[0] == 11 > left_to_decode[2] > left_to_decode[4] == 0


def test_finished_shards_outlast_the_limit_on_unreadable_files(source, ingest):
    last = deal({it: it for it in source.labels})[-1][:3]
    for name in last:
        (source.folder / name).write_bytes(b"not an image")
    for decoded in (200, 0):
        with pytest.raises(InputError, match="3 of 200"):
            ingest()
        assert ingest.decoded == decoded
    for name in last:
        source.draw(name)
    source.assert_is_in(ingest())
    assert ingest.decoded == 3


@pytest.mark.parametrize("error", [PermissionError(13, "forbidden"), OSError(5, "server away")])
def test_a_file_that_could_not_be_read_is_tried_again(source, ingest, monkeypatch, error):
    def failing(file, reader, read=Location.read):
        def fail(stream):
            raise error

        return read(file, fail if file.name == "3.tif" else reader)

    with monkeypatch.context() as patch:
        patch.setattr("raycxr.storage.retries.WAIT_SECONDS", (0,))
        patch.setattr(Location, "read", failing)
        if isinstance(error, PermissionError):
            assert ingest().manifest.left_out == {"unreadable": 1}
        else:
            with pytest.raises(StorageError, match=r"3\.tif"):
                ingest()
    source.assert_is_in(ingest())


@pytest.mark.parametrize("name", [*NEEDED_FILES, "rejected.parquet", "ingest.json"])
@pytest.mark.parametrize("share_left", [0, 0.5, None])
def test_a_damaged_or_missing_file_is_made_again(source, ingest, name, share_left):
    first = ingest()
    file = first.folder / name
    whole = file.read_bytes()
    if share_left is None:
        file.remove()
    else:
        file.write_bytes(whole[: int(share_left * len(whole))])
    source.assert_is_in(ingest())
    assert file.read_bytes() == whole
    assert ingest.decoded == (first.manifest.shard_rows[1] if "shards" in name else 0)


@pytest.mark.parametrize("name", NEEDED_FILES)
def test_a_damaged_store_without_its_source_names_the_file(ingest, tmp_path, name):
    folder = ingest().folder
    (folder / name).write_bytes(b"")
    with pytest.raises(InputError, match=f"{name} is empty or damaged; .*ingest"):
        raycxr.export(folder, tmp_path / "arrays", overrides=SIZES)


@pytest.mark.parametrize("count", [1, 63, 1000, 20_000])
def test_added_images_are_spread_evenly_and_change_few_shards(count):
    old = {f"patient{number:05d}.png": f"patient{number:05d}.png" for number in range(count)}
    shards = deal(old)
    assert sorted(it for shard in shards for it in shard) == list(old)
    assert max(map(len, shards)) < 340
    assert sum(shard not in shards for shard in deal(old | {"new.png": "new.png"})) == 1
    if count >= 1000:
        new = {f"site/{it}": f"site/{it}" for it in old}
        is_new = np.array([it in new for shard in deal(old | new) for it in shard])
        shares = is_new[: len(is_new) // 64 * 64].reshape(-1, 64).mean(axis=1)
        assert shares.std() == pytest.approx(0.5 / 8, rel=0.3)  # that of 64 fair coins


def test_a_run_can_ask_for_its_own_order():
    paths = {it: it for it in map(str, range(600))}
    order = list(paths)[:0:-1]
    assert [it for shard in deal(paths, order) for it in shard] == [*order, "0"]
    usual = deal(paths)
    assert deal(paths, [it for shard in usual for it in shard][1:]) == usual
