"""Fitting a bundle's calibration and thresholds to the validation patients."""

from raycxr.cohort import Cohort
from raycxr.context import Context
from raycxr.data.columns import VALIDATION
from raycxr.ensemble.assembly import describe_validation, fit_on
from raycxr.ensemble.bundle import Bundle
from raycxr.ensemble.scoring import score_rows
from raycxr.recipe import Recipe


def calibrated(bundle: Bundle, cohort: Cohort, recipe: Recipe, context: Context) -> Bundle:
    rows, sensitivity = cohort.rows(VALIDATION), recipe.ensemble.sensitivity
    labels = cohort.labels(rows)
    members = score_rows(
        bundle, "float32", cohort.store, rows, context.capacity, recipe.resources, "Validation"
    )
    return bundle.with_changes(
        fits={"float32": fit_on(labels, members, sensitivity)},
        validated=describe_validation(rows, labels, cohort.store.manifest.layout, sensitivity),
    )
