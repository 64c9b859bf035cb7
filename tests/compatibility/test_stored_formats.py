"""The stores, runs and bundles of release 0.1.0 still open, resume and give the same answers.

These tests use only the functions in `raycxr` and the files that the docs describe.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import raycxr

FINDINGS = ["Pneumothorax", "Effusion"]
SIZES = [24, 32]
PROBABILITIES = [*FINDINGS, *(f"{name}@{size}" for name in FINDINGS for size in SIZES)]
CALLS = [f"{name} positive" for name in FINDINGS]
# Another CPU rounds differently, and training lets that difference grow.
STORED_TOLERANCE = 1e-4
INT8_TOLERANCE = 0.002  # less than int8 differs from float32
RETRAINED_TOLERANCE = 0.002
pytestmark = pytest.mark.usefixtures("released")


def read_json(file):
    return json.loads(Path(file).read_text())


def read_predictions(file):
    return pd.read_csv(file, index_col="image", dtype={"model": str}).sort_index()


def predict(bundle, **options):
    raycxr.predict(bundle, "uploads", "answers.csv", **options)
    return read_predictions("answers.csv")


def member(run, size):
    [folder] = Path(run).glob(f"members/*/{size}px")  # a second folder would mean a fresh start
    return folder


def snapshot(run, *patterns):
    """Return each file's content and time, so that writing the same bytes again shows too."""
    files = [file for pattern in patterns for file in Path(run).glob(pattern)]
    assert files
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


def assert_same_probabilities(actual, expected, tolerance):
    pd.testing.assert_frame_equal(
        actual[PROBABILITIES], expected[PROBABILITIES], rtol=0, atol=tolerance
    )


def assert_same_answers(actual, expected, tolerance=STORED_TOLERANCE):
    assert_same_probabilities(actual, expected, tolerance)
    exact = [*CALLS, "error", "model", "precision"]
    pd.testing.assert_frame_equal(actual[exact], expected[exact])
    assert list(actual["abstained"].notna()) == list(expected["abstained"].notna())


def assert_same_weights(run, size):
    actual, expected = (
        load_file(member(it, size) / "weights.safetensors") for it in (run, "finished")
    )
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(
            actual[name], expected[name], rtol=0, atol=RETRAINED_TOLERANCE, err_msg=name
        )


def assert_ends_like_the_uninterrupted_run(run):
    """Its bundle is a new one, so thresholds, abstentions and the id need not be the release's."""
    for size in SIZES:
        assert_same_weights(run, size)
    assert_same_probabilities(
        read_predictions(f"{run}/predictions.csv"),
        read_predictions("finished/predictions.csv"),
        RETRAINED_TOLERANCE,
    )
    assert not any(Path(run).rglob("checkpoint.pt"))
    assert Path(run, "report.html").exists()


@pytest.mark.parametrize("bundle", ["bundle-float32", "finished", "finished/bundle"])
def test_a_float32_bundle_gives_the_same_answers(bundle):
    assert_same_answers(predict(bundle), read_predictions("expected/bundle-float32.float32.csv"))


def test_a_bundle_reads_age_sex_and_view_as_before():
    answers = predict("bundle-float32", age=80, sex="M", view="AP")
    assert_same_answers(answers, read_predictions("expected/stated.csv"))


def test_an_int8_bundle_gives_the_same_answers():
    answers = predict("bundle-int8")
    released = read_predictions("expected/bundle-int8.int8.csv")
    if computes_int8_as_the_release_did():
        assert_same_answers(answers, released, INT8_TOLERANCE)
    else:  # the docs promise at most 1.5 times the distance from full precision
        exact = read_predictions("expected/bundle-int8.float32.csv")
        distance = (released[PROBABILITIES] - exact[PROBABILITIES]).abs().max(axis=None)
        assert_same_probabilities(answers, exact, 1.5 * distance)


def computes_int8_as_the_release_did():
    """Ask the machine and not raycxr, or a bundle that lost its int8 would pass."""
    import torch

    cpu = Path("/proc/cpuinfo")
    return not torch.cuda.is_available() and cpu.exists() and "vnni" in cpu.read_text()


def test_an_int8_bundle_gives_the_same_answers_in_float32():
    answers = predict("bundle-int8", precision="float32")
    assert_same_answers(answers, read_predictions("expected/bundle-int8.float32.csv"))


@pytest.mark.parametrize("bundle", ["bundle-float32", "bundle-int8"])
def test_a_changed_byte_in_a_bundle_is_an_error(bundle):
    file = min(Path(bundle, "weights").iterdir())
    content = bytearray(file.read_bytes())
    content[-1] ^= 1
    file.write_bytes(content)
    with pytest.raises(raycxr.InputError, match=file.name):
        predict(bundle)


def test_a_store_gives_its_pixels_and_the_same_split():
    raycxr.export("store", "arrays", "recipe.yaml")

    shards = pd.concat(map(pd.read_parquet, Path("store/shards").iterdir())).set_index("image")
    index = pd.read_parquet("store/index.parquet").set_index("image")
    splits = pd.read_parquet("finished/splits.parquet")
    outputs = [f"label:{name}" for name in np.load("arrays/outputs.npy")]
    for split in ("train", "validation", "test"):
        ids = np.load(f"arrays/{split}_ids.npy")
        assert set(ids) == set(splits["image"][splits["split"] == split])
        labels = index.loc[ids, outputs].to_numpy(float)
        np.testing.assert_array_equal(np.load(f"arrays/{split}_labels.npy"), labels)
        for size in SIZES:
            pixels = np.load(f"arrays/{split}_images_{size}.npy")
            assert pixels.tobytes() == b"".join(shards.loc[ids, f"pixels_{size}"])


def test_ingest_keeps_a_finished_store():
    before = snapshot("store", "shards/*", "index.parquet", "manifest.json")
    raycxr.ingest("source", "store", "recipe.yaml")
    assert snapshot("store", "shards/*", "index.parquet", "manifest.json") == before


@pytest.mark.parametrize("recipe", [None, pytest.param("recipe.yaml", marks=pytest.mark.slow)])
@pytest.mark.parametrize("data", ["source", "store"])
def test_a_finished_run_is_kept(data, recipe):
    results = ("store/shards/*", "search/trials/*", "members/*/*/*", "bundle/weights/*")
    before = snapshot("finished", *results, "bundle/bundle.json")
    metrics = read_json("finished/metrics.json")
    predictions = read_predictions("finished/predictions.csv")

    report = raycxr.run(data, "finished", recipe)

    assert snapshot("finished", *results, "bundle/bundle.json") == before
    assert report.metrics["model_id"] == metrics["model_id"]
    assert report.mean_auc == pytest.approx(metrics["mean_auc"])
    after = read_predictions("finished/predictions.csv")
    assert_same_probabilities(after, predictions, STORED_TOLERANCE)


@pytest.mark.parametrize("run", ["finished", "stopped-in-search", "stopped-in-training"])
def test_a_run_still_refuses_another_recipe_and_other_data(run):
    with pytest.raises(raycxr.InputError, match=r"training\.epochs"):
        raycxr.run("store", run, None, {"training.epochs": 13})
    with pytest.raises(raycxr.InputError, match="--out"):
        raycxr.run("other-site", run)


@pytest.mark.usefixtures("capacity")
@pytest.mark.parametrize("data", ["store", pytest.param("source", marks=pytest.mark.slow)])
def test_a_run_stopped_in_training_goes_on_from_its_checkpoint(data):
    run = "stopped-in-training"
    done = ("store/shards/*", "search/trials/*", "members/*/32px/*")
    before, epochs = snapshot(run, *done), read_json(member(run, 24) / "history.json")
    whole = read_json(member("finished", 24) / "history.json")
    assert 0 < len(epochs) < len(whole)

    raycxr.run(data, run)

    assert snapshot(run, *done) == before
    history = read_json(member(run, 24) / "history.json")
    # An epoch that ran again would have taken another time.
    assert [it["seconds"] for it in history[: len(epochs)]] == [it["seconds"] for it in epochs]
    for loss in ("train_loss", "validation_loss"):
        expected = pytest.approx([it[loss] for it in whole], abs=RETRAINED_TOLERANCE)
        assert [it[loss] for it in history] == expected
    assert_ends_like_the_uninterrupted_run(run)


@pytest.mark.usefixtures("capacity")
def test_a_run_stopped_in_its_search_keeps_its_trials():
    run = "stopped-in-search"
    before = snapshot(run, "store/shards/*", "search/trials/*")

    raycxr.run_search("source", run, "recipe.yaml")

    assert before.items() < snapshot(run, "store/shards/*", "search/trials/*").items()
    trials = [read_json(file) for file in sorted(Path(run).glob("search/trials/*"))]
    assert [trial["state"] for trial in trials] == ["complete"] * 3


@pytest.mark.slow
@pytest.mark.usefixtures("capacity")
def test_a_run_stopped_in_its_search_goes_on_to_the_end():
    run = "stopped-in-search"
    before = snapshot(run, "search/trials/*")

    raycxr.run("store", run)

    assert before.items() < snapshot(run, "search/trials/*").items()
    assert_ends_like_the_uninterrupted_run(run)


@pytest.mark.usefixtures("capacity")
def test_evaluate_gives_the_same_figures():
    report = raycxr.evaluate("finished", "other-site", "evaluation")

    assert_same_probabilities(
        read_predictions("evaluation/predictions.csv"),
        read_predictions("expected/evaluation/predictions.csv"),
        STORED_TOLERANCE,
    )
    expected = read_json("expected/evaluation/metrics.json")
    for key in ("model_id", "images", "patients"):
        assert report.metrics[key] == expected[key]
    for name in FINDINGS:
        figures, released = report.metrics["findings"][name], expected["findings"][name]
        assert figures["calls"] == released["calls"]
        assert figures["threshold"] == released["threshold"]
        assert figures["auc"] == pytest.approx(released["auc"], abs=1e-3)


@pytest.mark.usefixtures("capacity")
def test_evaluate_excludes_the_patients_that_the_run_has_seen():
    raycxr.evaluate("finished", "store", "evaluation")
    assert_same_probabilities(
        read_predictions("evaluation/predictions.csv"),
        read_predictions("finished/predictions.csv"),
        STORED_TOLERANCE,
    )


def test_compare_pairs_a_stored_report_with_a_new_one():
    stored = read_json("finished/metrics.json")
    report = raycxr.score("finished/predictions.csv", "source/Data_Entry_2017.csv", "scored")
    assert report.mean_auc == pytest.approx(stored["mean_auc"])

    summary = raycxr.compare(["finished", "scored", "expected/evaluation"]).summary()

    for metrics in (stored, read_json("expected/evaluation/metrics.json")):
        assert f"{metrics['mean_auc']:.3f}" in summary
    assert "0.000" in summary  # the paired difference


@pytest.mark.usefixtures("capacity")
@pytest.mark.parametrize("bundle", ["finished", "bundle-int8"])
def test_calibrate_keeps_the_members(bundle):
    raycxr.calibrate(bundle, "other-site", "local")

    answers = predict("local", precision="float32")
    expected = read_predictions("expected/bundle-float32.float32.csv")
    assert set(answers["model"]) != set(expected["model"])
    for column in PROBABILITIES:  # a calibration moves probabilities, and keeps their order
        assert answers[column].corr(expected[column], method="spearman") > 0.99


@pytest.mark.slow
@pytest.mark.usefixtures("capacity")
@pytest.mark.parametrize("bundle", ["finished", "bundle-int8"])
def test_fine_tuning_starts_from_the_bundles_weights(bundle):
    barely = {"training.epochs": 1, "training.learning_rate": 1e-7, "search.trials": 0}
    raycxr.run("other-site", "tuned", None, barely, start_from=bundle)
    for size in SIZES:
        assert_same_weights("tuned", size)
