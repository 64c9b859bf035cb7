"""One recipe with each of several architectures, on one store and one split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raycxr.errors import InputError
from raycxr.evaluation.compare import Comparison, compare
from raycxr.evaluation.text import decimal, table
from raycxr.inference.bundle import Bundle
from raycxr.models.settings import PLAIN_CNN
from raycxr.progress import say
from raycxr.recipes.files import DEFAULT_RECIPE, Overrides, RecipeInput, load_recipe
from raycxr.recipes.recipe import Recipe
from raycxr.runs.initial_weights import initial_trunk
from raycxr.runs.workspace import Workspace
from raycxr.sources.catalogue import SourceSettings
from raycxr.storage import Location, PathInput
from raycxr.workflows.run import run
from raycxr.workflows.stages.ingest import DataInput, ingest

ARCHITECTURES = (
    PLAIN_CNN,
    "resnet50.tv_in1k",
    "densenet121.ra_in1k",
    "convnext_tiny.fb_in22k_ft_in1k",
)
# A plain CNN has no stages to fine-tune, and learns from nothing at a higher rate.
PLAIN_CNN_SPACE = {
    "search.space.model.conv_layers": {"low": 3, "high": 6},
    "search.space.training.learning_rate": {"low": 1e-4, "high": 3e-3, "log": True},
}


@dataclass(frozen=True)
class Choice:
    chosen: Location  # the run to serve
    validation_auc: dict[str, float | None]
    on_test: Comparison

    def summary(self) -> str:
        rows = [[name, decimal(auc)] for name, auc in self.validation_auc.items()]
        return (
            f"{table([['Architecture', 'Validation AUC'], *rows])}\n\n"
            f"On the test set, which had no part in the choice:\n{self.on_test.summary()}\n\n"
            f"Chosen on validation: {self.chosen}"
        )


def compare_architectures(
    data: DataInput,
    out: PathInput,
    recipe: RecipeInput = None,
    overrides: Overrides = (),
    *,
    architectures: Sequence[str] = ARCHITECTURES,
    address: str | None = None,
) -> Choice:
    """Search and train each architecture in a run of its own below `out`, and choose one."""
    folder, base = Location.of(out), load_recipe(recipe or DEFAULT_RECIPE, overrides)
    recipes = {re.sub(r"[^\w.-]+", "_", it): _with_architecture(base, it) for it in architectures}
    if len(recipes) < 2:
        raise InputError("Name at least two architectures, or use `raycxr run` for one.")
    for each in recipes.values():
        initial_trunk(each, base.sizes[0])  # a wrong name must not wait for hours to be found
    with Workspace(folder, base, address, "architectures.json") as workspace:
        store = ingest(data, workspace)
        workspace.capacity()  # one cluster serves all the runs
        for name, each in recipes.items():
            say(f"Architecture {name}")
            run(store.folder, folder / name, each)
        manifests = {name: Bundle.open(folder / name).manifest for name in recipes}
        aucs = {name: it.fits[it.precision].auc["ensemble"] for name, it in manifests.items()}
        ranked = dict(sorted(aucs.items(), key=lambda item: -(item[1] or 0)))
        chosen = next(iter(ranked))
        (folder / "choice.json").write_json({"chosen": chosen, "validation_auc": ranked})
    return Choice(folder / chosen, ranked, compare([folder / it for it in ranked], base.report))


def _with_architecture(base: Recipe, name: str) -> Recipe:
    # The store has the labels already.
    changes: dict[str, Any] = {"model.architecture": name, "source": SourceSettings().model_dump()}
    changes["ensemble.members"] = {}  # they would blur the comparison
    if name == PLAIN_CNN and not base.model.is_plain:
        changes |= {"model.finetune_stages": "all", "model.conv_layers": 5}
        changes |= {"model.dropped_stages": 0, "search.prune": True}
        changes |= {"training.learning_rate": 1e-3} | (PLAIN_CNN_SPACE if base.search.is_on else {})
    return load_recipe(base, changes)
