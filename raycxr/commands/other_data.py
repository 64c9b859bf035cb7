"""A finished bundle on data other than its own: a report on it, or a fit to it."""

from dataclasses import replace

import pandas as pd

from raycxr.data.columns import TEST, TRAIN, VALIDATION
from raycxr.data.ingest import Ingest
from raycxr.data.splits import split
from raycxr.data.store import Store
from raycxr.data.tasks import targets
from raycxr.ensemble.bundle import Bundle
from raycxr.errors import InputError
from raycxr.evaluation.inputs import Provenance
from raycxr.evaluation.report import Report
from raycxr.evaluation.subgroups import columns_for
from raycxr.progress import say
from raycxr.recipe import Recipe
from raycxr.recipe_files import Overrides, load_recipe
from raycxr.stages.cohort import Cohort, unseen
from raycxr.stages.context import Context, open_data
from raycxr.stages.reporting import of_split, report_on
from raycxr.stages.run_folder import RunFolder, run_of
from raycxr.stages.validation import calibrated
from raycxr.storage import Location, PathInput, claim

LOCAL_TEST_SHARE = 0.5


def evaluate(
    run: PathInput,
    data: PathInput,
    out: PathInput,
    overrides: Overrides = (),
    *,
    address: str | None = None,
) -> Report:
    """Report on a run or bundle with all of `data` that it has not seen."""
    bundle, folder = Bundle.open(run), Location.of(out)
    recipe = _recipe(bundle, {}, overrides, ("source", "report", "resources", "negatives"))
    found = _open(data, bundle, recipe, folder / "store")
    with Context(folder, address) as context:
        claim(folder, "evaluation.json", {"format_version": 1})
        store = context.store(found)
        is_new, left_out = _new_rows(store, bundle)
        splits = pd.Series(TEST, index=store.index.index).where(is_new)
        cohort = Cohort(store, splits, bundle.manifest.outputs, recipe.negatives, left_out)
        provenance = Provenance(title=f"Recipe {recipe.name} on other data", external=True)
        return report_on(bundle, cohort, provenance, recipe, context)


def calibrate(
    bundle: PathInput,
    data: PathInput,
    out: PathInput,
    overrides: Overrides = (),
    *,
    address: str | None = None,
) -> Report:
    """Refit a bundle's calibration and thresholds on half a site's patients; test on the rest."""
    original, folder = Bundle.open(bundle), RunFolder(Location.of(out))
    if original.folder == folder.bundle:
        raise InputError("--out is the bundle's own run, which would be lost; choose another.")
    local = {"split": {**Recipe().split.model_dump(), "test": LOCAL_TEST_SHARE}}
    free = ("source", "report", "resources", "negatives", "split", "ensemble")
    recipe = _recipe(original, {**local, "start_from": str(original.folder)}, overrides, free)
    if recipe.split.folds:
        raise InputError("Calibrating trains nothing, so it needs no folds; leave out split.folds.")
    found = _open(data, original, recipe, folder.store)
    with Context(folder.root, address) as context:
        folder.open_for(recipe)
        if (folder.root / "members").exists():
            raise InputError(f"{folder.root} is a run that trained; choose another --out.")
        folder.check_data(found.source_fingerprint)
        store = context.store(found)
        folder.check_store(store)
        is_new, left_out = _new_rows(store, original)
        splits = split(store.index[is_new], recipe.split).replace(TRAIN, VALIDATION)
        splits = splits.reindex(store.index.index)
        cohort = Cohort(store, splits, original.manifest.outputs, recipe.negatives, left_out)
        cohort.check(trains=False, searches=False)
        folder.save(recipe, cohort)
        folder.inherit_from(run_of(original.folder))
        protocol = recipe.model_dump(mode="json", include={"split", "ensemble", "negatives"})
        copy = original.copied_to(folder.bundle)
        copy = copy.with_changes(recipe={**original.manifest.recipe, **protocol})
        fitted = calibrated(copy, cohort, recipe, context)
        fitted.publish()
        provenance = of_split(cohort, f"Recipe {recipe.name}, calibrated on local patients")
        provenance = replace(provenance, external=True)
        return report_on(fitted, cohort, provenance, recipe, context)


def _recipe(
    bundle: Bundle, defaults: Overrides, overrides: Overrides, free: tuple[str, ...]
) -> Recipe:
    trained = load_recipe(Recipe(**bundle.manifest.recipe), defaults)
    recipe = load_recipe(trained, overrides)
    for key in Recipe.model_fields.keys() - free:
        if recipe.value(key) != trained.value(key):
            raise InputError(f"A finished bundle's {key} is fixed; set only {', '.join(free)}.")
    return recipe


def _open(data: PathInput, bundle: Bundle, recipe: Recipe, store: Location) -> Store | Ingest:
    bundle.verify()
    found = open_data(Location.of(data), recipe.source, bundle.sizes, recipe.pca_components, store)
    outputs = bundle.manifest.outputs
    if targets(found.index, outputs).isna().all(axis=None):
        raise InputError(f"{data} has no labels for {', '.join(outputs)}; name its findings so.")
    columns_for(recipe.report.by, found.index)
    return found


def _new_rows(store: Store, bundle: Bundle) -> tuple[pd.Series, dict[str, int]]:
    seen = run_of(bundle.folder).seen()
    if not seen:
        say("A bundle keeps no list of its patients; give its run to leave out what it has seen.")
    return unseen(store, seen)
