"""From a store to a cohort: training, validation and test patients, with the task's labels."""

from dataclasses import asdict, replace

import pandas as pd

from raycxr.data import splits
from raycxr.data.store import Store
from raycxr.data.tasks import task_outputs
from raycxr.errors import InputError
from raycxr.evaluation.calls import stated_prevalences
from raycxr.evaluation.inputs import Exclusions
from raycxr.inference.bundle import Bundle
from raycxr.progress import say
from raycxr.recipes.recipe import Recipe
from raycxr.runs.cohort import FOLD, SPLIT, Cohort, described_rows, pictures_of
from raycxr.runs.lineage import Lineage, Overlap, find_overlap, was_seen
from raycxr.runs.workspace import TrainingRun
from raycxr.sources.columns import TEST, TRAIN, VALIDATION
from raycxr.storage import DamagedFileError


def split(store: Store, run: TrainingRun) -> Cohort:
    """Return the run's cohort, and save it in the run."""
    recipe, folder = run.recipe, run.folder
    folder.check_store(store)
    outputs = task_outputs(recipe.task, store.index)
    stated_prevalences(recipe.report, outputs)
    if folder.has_results():
        cohort = _saved_cohort(store, run, outputs)
    else:
        lineage = _lineage(recipe)
        cohort = draw_cohort(store, recipe, outputs, lineage)
        if lineage and cohort.exclusions:
            lineage.save_in(folder)
            folder.note(exclusions=asdict(cohort.exclusions))
    cohort.check(trains=True, searches=run.searches, rule=recipe.ensemble)
    folder.save(recipe, cohort)
    return cohort


def _lineage(recipe: Recipe) -> Lineage | None:
    return Lineage.of(Bundle.open(recipe.start_from)) if recipe.start_from else None


def _saved_cohort(store: Store, run: TrainingRun, outputs: list[str]) -> Cohort:
    """The saved split stands, whatever a new release would draw."""
    recipe, folder = run.recipe, run.folder
    try:
        saved = folder.saved_splits()
    except DamagedFileError:
        saved = folder.saved_splits(draw_cohort(store, recipe, outputs, _lineage(recipe)).table())
    facts = folder.facts().get("exclusions", {"check": "incomplete"})
    exclusions = Exclusions(**facts) if recipe.start_from else None
    return Cohort(store, saved[SPLIT], outputs, recipe.negatives, saved.get(FOLD), exclusions)


def draw_cohort(
    store: Store, recipe: Recipe, outputs: list[str], lineage: Lineage | None = None
) -> Cohort:
    """Split as the recipe says. To fine-tune a model, its patients keep their earlier splits."""
    rows, exclusions = _with_copies(store), None
    if lineage:
        overlap = _overlap(store, recipe, lineage)
        earlier = overlap.patient if recipe.split.by == "patient" else overlap.image
        # With folds every training patient validates too, which those trained on before cannot.
        restarts = bool(recipe.split.folds) and lineage.can_start_again_on(earlier)
        is_excluded = (earlier == TRAIN) & bool(recipe.split.folds and not restarts)
        exclusions = _exclusions(overlap, is_excluded, lineage)
        kept = int(earlier[~is_excluded].count())
        exclusions = replace(exclusions, kept_split=kept, restarts_heads=restarts)
        if restarts:
            say("This data holds the starting model's own, so its heads are trained again on all.")
        rows = rows.assign(**{splits.EARLIER_SPLIT: earlier})[~is_excluded]
    drawn = splits.split(rows, recipe.split).reindex(store.index.index)
    cohort = Cohort(store, drawn, outputs, recipe.negatives, exclusions=exclusions)
    if not recipe.split.folds:
        return cohort
    training = rows[drawn[rows.index] == TRAIN]
    return replace(
        cohort, folds=pd.Series(splits.draw_folds(training, recipe.split), training.index)
    )


def cohort_to_test(store: Store, recipe: Recipe, outputs: list[str], lineage: Lineage) -> Cohort:
    """Put every patient whom the model has not seen into the test set."""
    stated_prevalences(recipe.report, outputs)
    overlap = _overlap(store, recipe, lineage)
    is_seen = was_seen(overlap.patient)
    drawn = pd.Series(TEST, index=store.index.index).mask(is_seen)
    exclusions = _exclusions(overlap, is_seen, lineage)
    return Cohort(store, drawn, outputs, recipe.negatives, exclusions=exclusions)


def cohort_to_calibrate(
    store: Store, recipe: Recipe, outputs: list[str], lineage: Lineage
) -> Cohort:
    """Divide the patients whom the model has not seen into a validation and a test set."""
    unseen = cohort_to_test(store, recipe, outputs, lineage)
    drawn = splits.split(_with_copies(store)[unseen.splits.notna()], recipe.split)
    return replace(unseen, splits=drawn.replace(TRAIN, VALIDATION).reindex(store.index.index))


def _with_copies(store: Store) -> pd.DataFrame:
    return store.index.assign(**{splits.PICTURE: pictures_of(store)})


def _overlap(store: Store, recipe: Recipe, lineage: Lineage) -> Overlap:
    return find_overlap(described_rows(store), lineage.cohorts, recipe.split.same_patient_ids)


def _exclusions(overlap: Overlap, is_excluded: pd.Series, lineage: Lineage) -> Exclusions:
    if is_excluded.all():
        raise InputError("The model has seen all of these images or their patients; give others.")
    copies = int((is_excluded & was_seen(overlap.image)).sum())
    return Exclusions(
        check=lineage.check,
        seen_images=copies,
        images_of_seen_patients=int(is_excluded.sum()) - copies,
        other_numbering=overlap.other_numbering,
    )
