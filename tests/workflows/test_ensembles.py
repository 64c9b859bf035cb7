"""Members that differ in more than size, through a whole run on a real cluster."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import raycxr
from raycxr.data.store import Store
from raycxr.inference.bundle import Bundle
from raycxr.inference.predictor import Predictor
from raycxr.recipes.recipe import Recipe
from raycxr.search.record import Record, ranked
from raycxr.storage import Location

SMALL = {
    "sizes": [32],
    "model.conv_layers": 3,
    "training.epochs": 4,
    "training.precision": "float32",
    "report.resamples": 20,
    "ensemble.weighting": "fitted",
}
RESIDUAL = {"model.architecture": "test_resnet", "model.weights": "random"}
MIXED = {
    **SMALL,
    "search.trials": 2,
    "search.prune": False,
    "search.space": {
        "model.dense_size": [16, 24],
        "training.learning_rate": {"low": 0.001, "high": 0.01},
    },
    "ensemble.runners_up": 1,
    "ensemble.members": {"residual": RESIDUAL},
}
pytestmark = pytest.mark.usefixtures("capacity")


@pytest.fixture(scope="module")
def mixed(capacity, phantoms, tmp_path_factory):
    out = tmp_path_factory.mktemp("mixed")
    raycxr.run(phantoms, out, "demo", MIXED)
    return out


def test_the_best_trials_are_members_as_they_are(mixed):
    trials = ranked(Record(Location.of(mixed / "search")).trials())
    histories = json.loads((mixed / "metrics.json").read_text())["histories"]
    assert list(histories) == ["32", f"32-trial{trials[1].number}", "32-residual"]
    for trial, history in zip(trials, histories.values(), strict=False):
        assert [it["seconds"] for it in history] == [it.seconds for it in trial.history]
    assert not list(mixed.glob("search/weights/*"))


def test_every_interface_gives_the_weighted_mean(mixed, phantoms):
    fit = Bundle.open(mixed).manifest.fits["float32"]
    point, table = fit.points["Pneumothorax"], pd.read_csv(mixed / "predictions.csv")
    assert len(set(fit.weights.values())) > 1
    pixels = np.stack(Store(Location.of(mixed / "store")).pictures(table["image"]))
    readings = Predictor(Bundle.open(mixed), "float32")({32: pixels}, np.zeros((len(table), 3)))
    mean = sum(share * readings[name].probabilities[:, 0] for name, share in fit.weights.items())
    expected = point.calibrate(mean / sum(fit.weights.values()))
    np.testing.assert_allclose(table["Pneumothorax"], expected, atol=1e-4)
    predicted = raycxr.predict(mixed, [phantoms / it for it in table["image"]])
    np.testing.assert_allclose(predicted["Pneumothorax"], table["Pneumothorax"], atol=1e-4)
    module = raycxr.load(mixed).to_torch()(torch.tensor(pixels)).detach()
    np.testing.assert_allclose(module[:, 0], table["Pneumothorax"], atol=1e-4)
    assert f"weight {fit.weights['32']:.1%}" in (mixed / "report.html").read_text()
    assert "are averaged with unequal weights, run" in (mixed / "model_card.md").read_text()


def test_the_bundles_recipe_gives_a_further_member_the_model_that_it_had(mixed):
    bundle = Bundle.open(mixed)
    further, _ = Recipe(**bundle.manifest.recipe).further_members()["residual"]
    assert further.model == bundle.model_of(bundle.member("32-residual"))


@pytest.mark.slow
def test_a_longer_search_brings_its_own_runners_up(mixed, tmp_path):
    run = shutil.copytree(mixed, tmp_path / "run")
    longer = {"search.trials": 5, "ensemble.weighting": "equal"}
    for sets in ({"ensemble.weighting": "equal"}, longer):
        raycxr.run(mixed / "store", run, overrides=sets)
    second = ranked(Record(Location.of(run / "search")).trials())[1].number
    assert [it.id for it in Bundle.open(run).members] == ["32", f"32-trial{second}", "32-residual"]


@pytest.mark.slow
def test_fine_tuning_goes_on_from_each_members_own_network(mixed, tmp_path):
    still = {"training.learning_rate": 1e-9, "training.epochs": 1, "ensemble.weighting": "equal"}
    raycxr.run(mixed / "store", tmp_path, overrides=still, start_from=mixed)
    before, after = Bundle.open(mixed), Bundle.open(tmp_path)
    assert [it.id for it in after.members] == ["32", "32-residual"]
    for member in after.members:
        old = load_file(mixed / "bundle" / before.member(member.id).files["trunk"])
        new = load_file(tmp_path / "bundle" / member.files["trunk"])
        assert max((old[it] - new[it]).abs().max() for it in old if it.endswith("weight")) < 1e-5


@pytest.mark.slow
def test_the_folds_networks_join_the_ensemble(mixed, tmp_path):
    sets = {**SMALL, "search.trials": 0, "split.folds": 2, "training.keep_folds": True}
    report = raycxr.run(mixed / "store", tmp_path, "demo", {**sets, "training.epochs": 8})
    members = Bundle.open(tmp_path).members
    assert [it.id for it in members] == ["32", "32-fold1", "32-fold2"]
    assert len({it.files["trunk"] for it in members}) == 3
    figures = report.metrics["findings"]["Pneumothorax"]
    assert min(figures["sensitivity"], figures["specificity"]) > 0.6
