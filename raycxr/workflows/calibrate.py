"""Fitting a finished bundle's calibration and thresholds to another site."""

from dataclasses import replace

from raycxr.errors import InputError
from raycxr.evaluation.report import Report
from raycxr.inference.bundle import Bundle
from raycxr.recipes.files import Overrides
from raycxr.recipes.recipe import Recipe
from raycxr.runs.finished import PRIVATE_KEYS, recipe_of
from raycxr.runs.folder import RunFolder
from raycxr.runs.lineage import Lineage
from raycxr.runs.workspace import Run
from raycxr.storage import Location, PathInput
from raycxr.workflows.stages.assemble import calibrated
from raycxr.workflows.stages.evaluate import add_model_card, of_split, report_on
from raycxr.workflows.stages.ingest import DataInput, ingest
from raycxr.workflows.stages.split import cohort_to_calibrate

LOCAL_TEST_SHARE = 0.5
_ENSEMBLE_KEYS = ("ensemble.sensitivity", "ensemble.threshold", "ensemble.precision")
FREE_KEYS = ("source", "report", "resources", "negatives", "split", *_ENSEMBLE_KEYS)
PROTOCOL_KEYS = {"split", "ensemble", "negatives"}  # those that the new bundle records


def calibrate(
    bundle: PathInput,
    data: DataInput,
    out: PathInput,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    trust_code: bool = False,
) -> Report:
    """Refit a bundle's calibration and thresholds on half a site's patients; test on the rest."""
    original, folder = Bundle.open(bundle).ready_to_run(trust_code), RunFolder(Location.of(out))
    if original.folder == folder.bundle:
        raise InputError("--out is the bundle's own run, which would be lost; choose another.")
    if folder.members.exists():
        raise InputError(f"{folder.root} is a run that trained; choose another --out.")
    local = {"split": {**Recipe().split.model_dump(), "test": LOCAL_TEST_SHARE}}
    defaults = {**local, "start_from": original.address}
    recipe, outputs = recipe_of(original, defaults, overrides, FREE_KEYS), original.manifest.outputs
    if recipe.split.folds:
        raise InputError("Calibrating trains nothing, so it needs no folds; leave out split.folds.")
    with Run(out, recipe, address) as run:
        store = ingest(data, run, outputs)
        folder.check_store(store)
        lineage = Lineage.of(original)
        cohort = cohort_to_calibrate(store, recipe, outputs, lineage)
        cohort.check(trains=False, searches=False, rule=recipe.ensemble)
        folder.save(recipe, cohort)
        lineage.save_in(folder)
        protocol = recipe.model_dump(mode="json", include=PROTOCOL_KEYS, exclude=PRIVATE_KEYS)
        copy = original.copied_to(folder.bundle).with_changes(
            recipe={**original.manifest.recipe, **protocol}, started_from=original.id
        )
        fitted = calibrated(copy, cohort, run)
        fitted.publish()
        provenance = of_split(cohort, f"Recipe {recipe.name}, calibrated on local patients")
        provenance = replace(provenance, external=True, recalibrated=True)
        report = report_on(fitted, cohort, provenance, run, before=original)
        add_model_card(fitted, report)
        return report
