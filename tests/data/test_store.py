import shutil
import time

import cv2
import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

import raycxr
from raycxr import InputError
from raycxr.data import stream
from raycxr.data.feeds import Worker, batch_lengths
from raycxr.data.store import Store
from raycxr.storage import Location

SIZES = {"sizes": [32, 48]}
pytestmark = pytest.mark.usefixtures("capacity")


@pytest.fixture(scope="module")
def store(capacity, phantoms, tmp_path_factory):
    return raycxr.ingest(phantoms, tmp_path_factory.mktemp("store"), overrides=SIZES)


def everything(store, size, components=None):
    return store.pixels(size, components).read(np.arange(len(store.index)))


def test_each_row_has_its_own_pixels_and_labels(store, phantoms):
    table = pd.read_csv(phantoms / "Data_Entry_2017.csv", index_col="Image Index")
    assert sorted(store.index["image"]) == [f"images/{name}" for name in table.index]
    assert not store.index["image"].is_monotonic_increasing
    for (_, row), pixels in zip(store.index.iterrows(), everything(store, 48), strict=True):
        original = cv2.imread(str(phantoms / row["image"]), cv2.IMREAD_GRAYSCALE)
        assert np.abs(pixels - original.reshape(48, 2, 48, 2).mean(axis=(1, 3))).max() <= 0.5
        findings = table.loc[row["image"].removeprefix("images/"), "Finding Labels"]
        assert row["label:Mass"] == ("Mass" in findings)


def test_any_parquet_reader_opens_the_shards(store):
    table = parquet.read_table(f"{store.folder}/shards")
    assert table["image"].to_pylist() == list(store.index["image"])
    assert table["pixels_32"][70].as_py() == everything(store, 32)[70].tobytes()


def test_a_pca_store_is_smaller_and_equals_pca_on_reading(store, phantoms, tmp_path):
    packed = raycxr.ingest(phantoms, tmp_path, overrides={**SIZES, "pca_components": 6})
    sizes = [sum((it.folder / "shards").files().values()) for it in (packed, store)]
    assert sizes[0] < sizes[1] / 2
    assert np.array_equal(everything(packed, 48, 6), everything(store, 48, 6))
    with pytest.raises(InputError, match="pca_components=6"):
        packed.pixels(48, None)


def damaged_copy(phantoms, folder, missing, cut_short):
    shutil.copytree(phantoms, folder)
    files = sorted((folder / "images").iterdir())
    for file in files[:missing]:
        file.unlink()
    for file in files[missing : missing + cut_short]:
        file.write_bytes(file.read_bytes()[:200])
    return folder


def test_a_few_bad_images_are_counted_and_named(phantoms, tmp_path):
    source = damaged_copy(phantoms, tmp_path / "source", 1, 1)
    store = raycxr.ingest(source, tmp_path / "store", overrides=SIZES)
    assert store.manifest.left_out == {"missing": 1, "unreadable": 1}
    named = pd.read_parquet(tmp_path / "store" / "rejected.parquet")["image"]
    assert list(named) == ["00000001_000.png", "images/00000001_001.png"]
    last = cv2.imread(str(source / store.index["image"].iloc[-1]), cv2.IMREAD_GRAYSCALE)
    assert np.array_equal(everything(store, 48)[-1], cv2.resize(last, (48, 48), interpolation=3))


@pytest.mark.parametrize(("missing", "cut_short"), [(3, 0), (1, 2)])
def test_over_one_percent_stops_until_it_is_mended(phantoms, tmp_path, missing, cut_short):
    source = damaged_copy(phantoms, tmp_path / "source", missing, cut_short)
    with pytest.raises(InputError, match=r"3 of 200 images.*00000001_000"):
        raycxr.ingest(source, tmp_path / "store", overrides=SIZES)
    shutil.copytree(phantoms, source, dirs_exist_ok=True)
    assert len(raycxr.ingest(source, tmp_path / "store", overrides=SIZES).index) == 200


def test_a_folder_with_other_content_is_left_alone(store, phantoms, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        raycxr.ingest(phantoms, tmp_path, overrides=SIZES)
    with pytest.raises(InputError, match="other data or sizes"):
        raycxr.ingest(phantoms, store.folder, overrides={"sizes": [64]})


def test_a_newer_store_is_refused(store, tmp_path):
    folder = Location.of(tmp_path)
    (folder / "manifest.json").write_json({**store.manifest.model_dump(), "format_version": 99})
    with pytest.raises(InputError, match="newer"):
        Store(folder)


@pytest.mark.parametrize("supply", [stream.held, stream.streamed])
def test_workers_get_each_wanted_row_with_its_pixels(store, supply, monkeypatch):
    monkeypatch.setattr(stream, "PIECE_BYTES", 40 * 32 * 32)
    rows, expected = np.arange(3, 200, 2), everything(store, 32)
    feed, copies = supply(store.pixels(32, None), rows)(), 1 + (np.arange(len(rows)) < 5)
    lengths, workers = batch_lengths(copies.sum(), 16), [Worker(0, 2), Worker(1, 2)]

    def shuffled(seed, worker):
        return list(feed.shuffled(copies, lengths, np.random.default_rng(seed), worker))

    first, second = (shuffled(0, worker) for worker in workers)
    assert [len(a.inputs) + len(b.inputs) for a, b in zip(first, second, strict=True)] == [*lengths]
    assert list(np.bincount(np.concatenate([it.positions for it in first + second]))) == [*copies]
    assert list(shuffled(1, workers[0])[0].positions) != list(first[0].positions)
    scored = [
        batch for it in workers for batch in feed.in_order(it.share(np.arange(len(rows))), 16)
    ]
    assert list(np.concatenate([it.positions for it in scored])) == list(range(len(rows)))
    for batch in first + second + scored:
        assert np.array_equal(batch.inputs, expected[rows[batch.positions]])


def test_a_stream_that_waits_for_its_trainer_leaves_the_processor_alone(store, monkeypatch):
    monkeypatch.setattr(stream, "PIECE_BYTES", 4 * 32 * 32)
    batches = stream.streamed(store.pixels(32, None), np.arange(200))().in_order(np.arange(200), 4)
    next(batches)
    time.sleep(2)  # for the pieces ahead to arrive
    used = time.process_time()
    time.sleep(2)
    used = time.process_time() - used
    assert len(list(batches)) == 49
    assert used < 1
