"""The commands that need predictions and no model: score and compare."""

from collections.abc import Sequence

from raycxr.evaluation import compare as comparing
from raycxr.evaluation import score as scoring
from raycxr.evaluation.report import Report
from raycxr.locks import locked
from raycxr.recipe import Recipe
from raycxr.recipe_files import Overrides, load_recipe
from raycxr.storage import Location, PathInput


def score(
    predictions: PathInput, labels: PathInput, out: PathInput, overrides: Overrides = ()
) -> Report:
    """Write the report for anyone's predictions file, given a table of labels."""
    recipe, folder, file = (
        load_recipe(Recipe(), overrides),
        Location.of(out),
        Location.of(predictions),
    )
    with locked(folder):
        return scoring.score(
            file,
            Location.of(labels),
            folder,
            recipe.source,
            recipe.report,
            recipe.ensemble.sensitivity,
        )


def compare(runs: Sequence[PathInput], overrides: Overrides = ()) -> comparing.Comparison:
    """Set runs side by side, with paired differences where task and test images are the same."""
    settings = load_recipe(Recipe(), overrides).report
    return comparing.compare([Location.of(run) for run in runs], settings)
