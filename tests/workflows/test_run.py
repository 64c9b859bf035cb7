"""The whole job and the commands around it, on phantoms and a real cluster."""

import json
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.torch import load
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import raycxr
from raycxr import InputError
from raycxr.cli import main
from raycxr.data.phantoms import write_phantoms
from raycxr.data.store import Store
from raycxr.inference import precision_gate
from raycxr.inference.bundle import Bundle
from raycxr.runs.lineage import Lineage
from raycxr.storage import Location
from tests.toys import largest_difference

TABLE = "Data_Entry_2017.csv"
SMALL = {
    "sizes": [32, 48],
    "model.conv_layers": 3,
    "training.epochs": 4,
    "training.precision": "float32",
    "search.trials": 3,
    "resources.concurrent_trials": 1,
    "report.resamples": 50,
}
ALONE = {**SMALL, "sizes": [32], "search.trials": 0}
pytestmark = pytest.mark.usefixtures("capacity")


@pytest.fixture(scope="module")
def source(phantoms, tmp_path_factory):
    """Phantoms with official lists, so that the split does not follow the test set's labels."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(phantoms, folder, dirs_exist_ok=True)
    names = list(pd.read_csv(folder / TABLE)["Image Index"])
    (folder / "test_list.txt").write_text("\n".join(names[:40]))
    (folder / "train_val_list.txt").write_text("\n".join(names[40:]))
    return folder


@pytest.fixture(scope="module")
def finished(capacity, source, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    raycxr.run(source, out, "demo", SMALL)
    return out


@pytest.fixture(scope="module")
def other_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    write_phantoms(Location.of(folder), 120, size=80, seed=1)
    table = pd.read_csv(folder / TABLE)
    table.assign(**{"Patient ID": table["Patient ID"] + 1000}).to_csv(folder / TABLE, index=False)
    return folder


def predictions(folder):
    return pd.read_csv(folder / "predictions.csv", index_col="image").sort_index()


def test_the_report_gives_the_auc_of_the_predictions(finished, source):
    table = pd.read_csv(source / TABLE)[:40]
    scores = predictions(finished).loc["images/" + table["Image Index"], "Pneumothorax"]
    expected = roc_auc_score(table["Finding Labels"].str.contains("Pneumothorax"), scores)
    metrics = json.loads((finished / "metrics.json").read_text())
    assert len(predictions(finished)) == 40
    assert metrics["mean_auc"] == pytest.approx(expected)
    assert expected > 0.9
    assert "synthetic" in (finished / "report.html").read_text()


def test_the_bundle_has_the_best_trials_settings_and_names_no_patient(finished, source):
    trials = raycxr.run_search(source, finished)
    best = max(trial.auc for trial in trials)
    rate = Bundle.open(finished).manifest.recipe["training"]["learning_rate"]
    assert len(trials) == 3
    assert rate in [it.settings["training.learning_rate"] for it in trials if it.auc == best]
    text = (finished / "bundle" / "bundle.json").read_text()
    assert ".png" not in text
    assert str(source) not in text


def test_the_test_labels_change_nothing_in_the_bundle(finished, source, tmp_path):
    shutil.copytree(source, tmp_path / "source")
    table = pd.read_csv(source / TABLE)
    had = table["Finding Labels"][:40].str.contains("Pneumothorax")
    table.loc[:39, "Finding Labels"] = np.where(had, "No Finding", "Pneumothorax|Mass")
    table.to_csv(tmp_path / "source" / TABLE, index=False)
    report = raycxr.run(tmp_path / "source", tmp_path / "run", "demo", SMALL)
    assert report.mean_auc < 0.1
    assert Bundle.open(tmp_path / "run").manifest == Bundle.open(finished).manifest
    columns = [name for name in predictions(finished) if name.startswith("Pneumothorax")]
    assert predictions(tmp_path / "run")[columns].equals(predictions(finished)[columns])


def test_the_same_command_redoes_nothing(finished, source):
    def times():
        kept = ("*.safetensors", "bundle.json", "metrics.json", "0*.parquet", "0*.json")
        return {file: file.stat().st_mtime_ns for it in kept for file in finished.rglob(it)}

    before = times()
    assert raycxr.run(source, finished, "demo", SMALL).mean_auc > 0.9
    assert times() == before


def test_another_recipe_or_other_data_is_refused(finished, source, other_site):
    with pytest.raises(InputError, match=r"training\.epochs was 4, not 5"):
        raycxr.run(source, finished, "demo", {**SMALL, "training.epochs": 5})
    with pytest.raises(InputError, match="other data"):
        raycxr.run(other_site, finished, "demo", SMALL)


@pytest.mark.parametrize(
    "pattern",
    [
        "report.html",
        pytest.param("metrics.json", marks=pytest.mark.slow),
        pytest.param("predictions.csv", marks=pytest.mark.slow),
        pytest.param("bundle/bundle.json", marks=pytest.mark.slow),
        "bundle/weights/*head*",
        "bundle/README.md",
    ],
)
def test_an_emptied_file_is_made_again(finished, source, tmp_path, pattern):
    run = shutil.copytree(finished, tmp_path / "run")
    file = min(run.glob(pattern))
    whole = file.read_bytes()
    file.write_bytes(b"")
    raycxr.run(source, run, "demo", SMALL)
    assert len(file.read_bytes()) == pytest.approx(len(whole), rel=0.01)  # the date may differ
    assert Bundle.open(run).id == Bundle.open(finished).id
    Bundle.open(run).verify()
    assert predictions(run).equals(predictions(finished))


def test_evaluation_excludes_what_the_run_has_seen(finished, source, other_site, tmp_path):
    again = raycxr.evaluate(finished, finished / "store", tmp_path / "again")
    assert again.metrics["left_out"] == {"an image that the model has seen": 160}
    assert again.metrics["held_out"]["status"] == "yes"
    pd.testing.assert_frame_equal(predictions(tmp_path / "again"), predictions(finished), atol=1e-6)

    # Another site, whose ids collide, with one training image saved again as a larger JPEG.
    mixed = shutil.copytree(other_site, tmp_path / "mixed")
    table = pd.read_csv(mixed / TABLE)
    table["Patient ID"] -= 1000
    table["Patient Gender"] = table["Patient Gender"].map({"F": "M", "M": "F"})
    table.to_csv(mixed / TABLE, index=False)
    seen = Image.open(source / "images" / "00000100_000.png").resize((128, 128), Image.LANCZOS)
    seen.save(mixed / "images" / "00000001_000.png", "JPEG", quality=90)
    metrics = raycxr.evaluate(finished, mixed, tmp_path / "copied").metrics
    assert metrics["exclusions"]["seen_images"] == 1
    assert metrics["images"] == (table["Patient ID"] != 1).sum()
    assert metrics["exclusions"]["other_numbering"] > 30
    assert metrics["data"] == ["mixed"]

    said = {"split.same_patient_ids": True}
    metrics = raycxr.evaluate(finished, mixed, tmp_path / "copied", said).metrics
    assert metrics["images"] == table["Patient ID"].between(2, 20).sum()


@pytest.mark.slow
def test_a_bundle_without_its_run_cannot_vouch_for_its_images(finished, tmp_path):
    bundle = shutil.copytree(finished / "bundle", tmp_path / "bundle")
    raycxr.calibrate(bundle, finished / "store", tmp_path / "local")
    report = raycxr.evaluate(tmp_path / "local", finished / "store", tmp_path / "later")
    for folder in ("local", "later"):
        assert "could not be checked" in (tmp_path / folder / "report.html").read_text()
    assert "could not be checked" in report.summary()


def test_calibration_changes_the_thresholds_and_keeps_the_weights(finished, other_site, tmp_path):
    sets = {"ensemble.sensitivity": 0.95, "split.same_patient_ids": False}
    metrics = raycxr.calibrate(finished, other_site, tmp_path / "local", sets).metrics
    bundles = Bundle.open(finished), Bundle.open(tmp_path / "local")
    old, new = (it.manifest for it in bundles)
    assert new.checksums == old.checksums
    assert new.fits["float32"].points != old.fits["float32"].points
    assert new.validated.target_sensitivity == 0.95
    assert new.validated.images + metrics["images"] == 120
    assert "same_patient_ids" not in new.recipe["split"]
    splits = pd.read_parquet(tmp_path / "local" / "splits.parquet")
    assert splits.groupby("patient")["split"].nunique().max() == 1
    assert any("needs 45 positive" in caution for caution in metrics["cautions"])
    assert not any("were not fitted" in caution for caution in metrics["cautions"])

    raycxr.evaluate(finished, tmp_path / "local" / "store", tmp_path / "before")
    before = predictions(tmp_path / "before").loc[predictions(tmp_path / "local").index]
    brier = ((before["Pneumothorax"] - before["label:Pneumothorax"]) ** 2).mean()
    change = metrics["before_and_after"]["findings"]["Pneumothorax"]["brier"]
    assert change["before"] == pytest.approx(brier, abs=1e-6)
    assert change["after"] == metrics["findings"]["Pneumothorax"]["brier"] != change["before"]
    assert new.started_from == metrics["started_from"] == bundles[0].id
    card = (tmp_path / "local" / "bundle" / "README.md").read_text()
    assert f"started from model {bundles[0].id}" in card


@pytest.mark.slow
def test_fine_tuning_on_grown_data_keeps_the_earlier_splits(finished, source, other_site, tmp_path):
    grown = shutil.copytree(source, tmp_path / "grown", ignore=shutil.ignore_patterns("*.txt"))
    added = pd.read_csv(other_site / TABLE)[:20]
    for name in added["Image Index"]:
        shutil.copyfile(other_site / "images" / name, grown / "images" / f"1{name[1:]}")
    added["Image Index"] = "1" + added["Image Index"].str[1:]
    pd.concat([pd.read_csv(source / TABLE), added]).to_csv(grown / TABLE, index=False)
    sets = {"training.epochs": 1, "report.resamples": 50}
    metrics = raycxr.run(grown, tmp_path / "run", overrides=sets, start_from=finished).metrics
    old, new = (
        pd.read_parquet(it / "splits.parquet").set_index("image")["split"]
        for it in (finished, tmp_path / "run")
    )
    assert new[old.index].equals(old)
    assert (new.count(), metrics["exclusions"]["kept_split"]) == (220, 200)
    assert metrics["before_and_after"]["findings"]["Pneumothorax"]["auc"]["before"] > 0.9
    assert metrics["started_from"] == Bundle.open(finished).id


@pytest.mark.slow
def test_fine_tuning_starts_from_the_bundle(finished, other_site, tmp_path):
    hardly = {"training.epochs": 1, "training.learning_rate": 1e-9, "training.growing_epochs": 1}
    raycxr.run(other_site, tmp_path, overrides=hardly, start_from=finished)
    old, new = Bundle.open(finished), Bundle.open(tmp_path)
    for part, size in product(("trunk", "head"), old.sizes):
        weights = (load(it.read(it.member(str(size)).files[part])) for it in (old, new))
        assert largest_difference(*weights) < 1e-6


def test_folds_calibrate_on_logits_that_no_network_trained_on(finished, source, tmp_path):
    sets = {**SMALL, "sizes": [32], "search.trials": 2, "split.folds": 2, "training.epochs": 3}
    report = raycxr.run(finished / "store", tmp_path, "demo", sets)
    splits = pd.read_parquet(tmp_path / "splits.parquet").query("split != 'test'")
    assert (set(splits["split"]), set(splits["fold"])) == ({"train"}, {0, 1})
    assert splits.groupby("patient")["fold"].nunique().max() == 1
    trials = raycxr.run_search(finished / "store", tmp_path)
    assert {epoch.validation_rows for it in trials for epoch in it.history} == {160}

    findings = pd.read_csv(source / TABLE, index_col="Image Index")["Finding Labels"]
    labels = findings[splits["image"].str.removeprefix("images/")].str.contains("Pneumothorax")
    (logits,) = map(np.load, tmp_path.glob("members/*/32px/out-of-fold.npy"))
    fit = Bundle.open(tmp_path).manifest.fits["float32"]
    assert fit.auc["ensemble"] == pytest.approx(roc_auc_score(labels, logits))
    (history,) = (json.loads(it.read_text()) for it in tmp_path.glob("members/*/32px/history.json"))
    best_trial = max(it.auc for it in trials)
    assert max(it["validation_auc"] for it in history) == pytest.approx(best_trial)
    point = fit.points["Pneumothorax"]
    assert point.calibrate(expit(logits)).mean() == pytest.approx(labels.mean(), abs=0.01)
    assert fit.abstention
    assert report.metrics["folds"] == 2
    found = report.metrics["findings"]["Pneumothorax"]
    assert found["youden"] > 2 * found["auc"] - 1.3  # the threshold suits the kept network

    raycxr.export(finished / "store", tmp_path / "arrays", "demo", sets)
    assert list(np.load(tmp_path / "arrays" / "train_folds.npy")) == list(splits["fold"])


@pytest.mark.slow
def test_folded_heads_start_again_on_data_that_holds_their_own(finished, tmp_path):
    frozen = {"model.architecture": "test_resnet", "model.weights": "random"}
    frozen |= {"model.finetune_stages": 0, "split.folds": 2, "training.epochs": 2}
    frozen["training.augmentation"] = {"flip": False, "rescale": 0, "crop": 0, "intensity": 0}
    runs = first, second = tmp_path / "first", tmp_path / "second"
    raycxr.run(finished / "store", first, "demo", {**ALONE, **frozen})
    report = raycxr.run(finished / "store", second, start_from=first)
    assert report.metrics["exclusions"]["restarts_heads"]
    pd.testing.assert_frame_equal(*(pd.read_parquet(it / "splits.parquet") for it in runs))
    # An inherited head would have seen the held-out images, and would score them otherwise.
    logits = (np.load(next(it.glob("members/*/32px/out-of-fold.npy"))) for it in runs)
    np.testing.assert_allclose(*logits, atol=1e-4)
    assert Lineage.of(Bundle.open(second)).only_heads_learned
    assert not Lineage.of(Bundle.open(finished)).only_heads_learned


@pytest.mark.slow
def test_larger_members_go_on_from_the_smaller(finished, tmp_path):
    sets = {**SMALL, "search.trials": 0, "training.growing_epochs": 1}
    raycxr.run(finished / "store", tmp_path, "demo", sets)
    (history,) = tmp_path.glob("members/*/48px/history.json")
    small = json.loads((history.parents[1] / "32px" / "history.json").read_text())
    (grown,) = json.loads(history.read_text())
    assert grown["train_loss"] < small[0]["train_loss"] * 0.9


def test_a_search_over_architectures_goes_on_after_failures(finished, tmp_path):
    space = {"model.architecture": ["cnn", "test_resnet"], "training.learning_rate": [1e30, 0.01]}
    frozen = {"model.weights": "random", "model.finetune_stages": 0}
    frozen["training.augmentation"] = {"flip": False, "rescale": 0, "crop": 0, "intensity": 0}
    sets = {**SMALL, **frozen, "search.space": space, "search.trials": 8, "model.dense_layers": 2}
    trials = raycxr.run_search(finished / "store", tmp_path, "demo", sets)
    assert len(trials) == 8
    for trial in trials:
        diverges = trial.settings["training.learning_rate"] > 1
        assert (trial.state == "failed") == diverges == ("learning_rate" in trial.error)
    assert {it.state == "failed" for it in trials} == {True, False}
    assert {it.settings["model.architecture"] for it in trials} == {"cnn", "test_resnet"}
    assert len(list((tmp_path / "features").glob("*.npy"))) == 1


@pytest.mark.slow
def test_an_architecture_is_chosen_on_validation(finished, tmp_path):
    sets = {**ALONE, "model.weights": "random", "training.epochs": 1}
    names = ["test_resnet", "cnn"]
    choice = raycxr.compare_architectures(
        finished / "store", tmp_path, "demo", sets, architectures=names
    )
    aucs = {it: Bundle.open(tmp_path / it).manifest.fits["float32"].auc["ensemble"] for it in names}
    assert choice.validation_auc == aucs
    assert aucs[choice.chosen.name] == max(aucs.values())
    assert Bundle.open(choice.chosen).manifest.model.architecture == choice.chosen.name


def test_predict_and_evaluate_repeat_a_run_with_pca_and_int8(
    source, other_site, tmp_path, monkeypatch
):
    extras = {"pca_components": 8, "task": "findings", "ensemble.precision": "int8"}
    # The gate has tests of its own. Here it must let so small a model through.
    monkeypatch.setattr(precision_gate, "LARGEST_AUC_LOSS", 1)
    monkeypatch.setattr(precision_gate, "LARGEST_CHANGED_SHARE", 1)
    report = raycxr.run(source, tmp_path, "demo", {**ALONE, **extras, "training.oversample": 0.3})
    manifest = Bundle.open(tmp_path).manifest
    assert manifest.precision == report.metrics["precision"] == "int8"
    expected = predictions(tmp_path)
    files = [str(source / image) for image in expected.index]
    with pytest.raises(SystemExit, match="0"):
        main(["predict", str(tmp_path), *files, "--out", str(tmp_path / "again.csv")])
    found = pd.read_csv(tmp_path / "again.csv").sort_values("image")
    np.testing.assert_allclose(found[manifest.outputs], expected[manifest.outputs], atol=1e-4)
    assert set(found["precision"]) == {"int8"}
    full = raycxr.predict(tmp_path, files, precision="float32").sort_values("image")
    assert (
        1e-4 < np.abs(full[manifest.outputs].to_numpy() - found[manifest.outputs]).max(None) < 0.2
    )

    table = pd.read_csv(source / TABLE)
    fewer = {"file": table["Image Index"], "patient": table["Patient ID"]}
    fewer["Mass"] = table["Finding Labels"].str.contains("Mass").astype(int)
    pd.DataFrame(fewer).to_csv(tmp_path / "fewer.csv", index=False)
    labels = {"source.labels": str(tmp_path / "fewer.csv")}
    findings = raycxr.evaluate(tmp_path, source, tmp_path / "fewer", labels).metrics["findings"]
    own = json.loads((tmp_path / "metrics.json").read_text())["findings"]
    assert findings["Mass"]["auc"] == pytest.approx(own["Mass"]["auc"])
    assert findings["Effusion"]["auc"] is None

    # A site that labels only Mass must leave the other findings' calibration as it is.
    table = pd.read_csv(other_site / TABLE)
    fewer = {"file": table["Image Index"], "patient": table["Patient ID"]}
    fewer["Mass"] = table["Finding Labels"].str.contains("Mass").astype(int)
    pd.DataFrame(fewer).to_csv(tmp_path / "fewer.csv", index=False)
    report = raycxr.calibrate(tmp_path, other_site, tmp_path / "local", labels)
    for precision, fit in Bundle.open(tmp_path / "local").manifest.fits.items():
        before = manifest.fits[precision].points
        assert [name for name in before if fit.points[name] != before[name]] == ["Mass"]
    assert "Effusion" in report.metrics["not_refitted"]


def test_an_export_holds_the_stores_pixels(finished, tmp_path):
    raycxr.export(finished / "store", tmp_path, "demo", SMALL)
    ids, images = np.load(tmp_path / "test_ids.npy"), np.load(tmp_path / "test_images_48.npy")
    assert sorted(ids) == list(predictions(finished).index)
    assert np.array_equal(images, Store(Location.of(finished / "store")).pictures(ids, 48))
    assert np.load(tmp_path / "test_labels.npy").shape == (40, 1)


def test_inspect_counts_the_images(source, tmp_path):
    page = raycxr.inspect(source, tmp_path).read_bytes().decode()
    table, figures = (
        pd.read_csv(source / TABLE),
        json.loads((tmp_path / "inspection.json").read_text()),
    )
    assert (figures["images"], figures["patients"]) == (200, table["Patient ID"].nunique())
    assert figures["splits"]["test"]["images"] == 40
    positives = table[table["Finding Labels"].str.contains("Pneumothorax")]
    patients = positives["Patient ID"].nunique()
    assert f"<th>Pneumothorax</th><td>{patients}</td><td>{len(positives)}</td>" in page
    assert "00000001_000" not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "task=fracture"], "no labels for 'fracture'"),
        (["--set", "epochs=3"], "training.epochs"),
        (["--set", "model.architecture=resnet5"], "did you mean"),
        (["--by", "scanner"], "no column 'scanner'"),
        (["--set", "resources.gpus_per_worker=1"], "can never fit"),
        (["--set", "resources.workers=64"], "too small for 64 workers"),
        (["--set", "split.folds=3", "--set", "training.growing_epochs=1"], "has seen every fold"),
        (["--set", "report.prevalence={Fracture: 0.1}"], "names 'Fracture'"),
        (["--set", "sizes=[64]"], "has the sizes [32, 48]"),
    ],
)
def test_a_mistake_gets_one_sentence(finished, tmp_path, capsys, capacity, arguments, message):
    if capacity.gpus and "never" in message:
        pytest.skip("this machine has a GPU")
    command = ["run", str(finished / "store"), "--out", str(tmp_path), "--recipe", "demo"]
    with pytest.raises(SystemExit, match="2"):
        main([*command, "--set", "sizes=[32]", *arguments])
    assert message in capsys.readouterr().err.splitlines()[-1]
