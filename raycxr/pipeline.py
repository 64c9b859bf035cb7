"""The main job: the stages in order. The same call again goes on where the last one stopped."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from raycxr.data.splits import split
from raycxr.data.tasks import task_outputs
from raycxr.ensemble.bundle import Bundle
from raycxr.evaluation.report import METRICS, Report
from raycxr.evaluation.subgroups import columns_for
from raycxr.recipe import Recipe
from raycxr.recipe_files import DEFAULT_RECIPE, Overrides, load_recipe
from raycxr.search.record import Trial
from raycxr.stages.cohort import FOLD, SPLIT, Cohort, unseen
from raycxr.stages.context import Context, open_data
from raycxr.stages.origin import first_trunk
from raycxr.stages.reporting import of_run, report_on
from raycxr.stages.run_folder import RunFolder, run_of
from raycxr.stages.runner import Stages, variants
from raycxr.storage import Location, PathInput, fingerprint

RecipeInput = PathInput | Recipe | None


def run(
    data: PathInput,
    out: PathInput,
    recipe: RecipeInput = None,
    overrides: Overrides = (),
    *,
    start_from: PathInput | None = None,
    address: str | None = None,
) -> Report:
    """Take a source or a store to a tuned, calibrated ensemble and its report, in `out`.

    Without a recipe, it uses that of the run in `out`, else that of the bundle `start_from`
    which it is to fine-tune, else the default one.
    """
    with _opened(data, out, recipe, overrides, start_from, address) as stages:
        stages.search()
        return _train_and_report(stages)


def run_search(
    data: PathInput,
    out: PathInput,
    recipe: RecipeInput = None,
    overrides: Overrides = (),
    *,
    address: str | None = None,
) -> list[Trial]:
    """Do a run's search alone, and return all its trials."""
    with _opened(data, out, recipe, overrides, None, address) as stages:
        trials = stages.search()
        stages.best()  # raises if every trial failed
        return trials


def train(
    data: PathInput,
    out: PathInput,
    recipe: RecipeInput = None,
    overrides: Overrides = (),
    *,
    start_from: PathInput | None = None,
    address: str | None = None,
) -> Report:
    """Do a run without searching: with its best trial so far, or else the recipe's own values."""
    with _opened(data, out, recipe, overrides, start_from, address, searches=False) as stages:
        return _train_and_report(stages)


def _train_and_report(stages: Stages) -> Report:
    best = stages.best()
    stages.train_members(best)
    bundle = stages.assemble(best)

    folder = stages.run
    folder.remove_checkpoints()
    reported = fingerprint([bundle.id, best.report.model_dump(), len(folder.search.trials())])
    if folder.facts().get("reported") == reported and (folder.root / METRICS).exists():
        return Report.load(folder.root)
    provenance = of_run(folder, stages.cohort, best)
    report = report_on(bundle, stages.cohort, provenance, best, stages.context)
    folder.note(reported=reported)
    return report


@contextmanager
def _opened(
    data: PathInput,
    out: PathInput,
    given: RecipeInput,
    overrides: Overrides,
    start_from: PathInput | None,
    address: str | None,
    searches: bool = True,
) -> Iterator[Stages]:
    """Check all that can be checked without Ray, then ingest and split."""
    folder = RunFolder(Location.of(out))
    recipe = _resolve(given or folder.saved_recipe(), overrides, start_from)
    # A search over the number of components needs the whole pixels.
    packed = None if "pca_components" in recipe.search.space else recipe.pca_components
    found = open_data(Location.of(data), recipe.source, recipe.sizes, packed, folder.store)
    outputs = task_outputs(recipe.task, found.index)
    columns_for(recipe.report.by, found.index)
    with Context(folder.root, address) as context:
        folder.open_for(recipe)
        folder.check_data(found.source_fingerprint)
        if not folder.facts().get("reported"):
            for variant in variants(recipe):
                first_trunk(variant, recipe.sizes[0])
        store = context.store(found)
        if recipe.start_from:
            folder.inherit_from(run_of(Bundle.open(recipe.start_from).folder))
        is_new, left_out = unseen(store, folder.inherited())
        splits = split(store.index[is_new], recipe.split).reindex(store.index.index)
        folder.check_store(store)
        cohort = Cohort(store, splits, outputs, recipe.negatives, left_out)
        if folder.has_results():  # the saved split stands, whatever a new release would draw
            saved = folder.saved_splits()
            cohort = replace(cohort, splits=saved[SPLIT], folds=saved.get(FOLD))
        elif recipe.split.folds:
            cohort = cohort.in_folds(recipe.split)
        cohort.check(trains=True, searches=searches and recipe.search.is_on)
        folder.save(recipe, cohort)
        yield Stages(recipe, cohort, folder, context)


def _resolve(given: RecipeInput, overrides: Overrides, start_from: PathInput | None) -> Recipe:
    if not start_from:
        return load_recipe(given or DEFAULT_RECIPE, overrides)
    bundle = Bundle.open(start_from)
    recipe = load_recipe(given or Recipe(**bundle.manifest.recipe), overrides)
    return recipe.with_values({"start_from": str(bundle.folder)})
