"""Fitting a bundle's calibration, thresholds and abstention to the validation patients."""

from raycxr.cohort import Cohort
from raycxr.context import Context
from raycxr.data.columns import VALIDATION
from raycxr.ensemble.abstention import FEWEST_IMAGES
from raycxr.ensemble.assembly import describe_validation, fit_on
from raycxr.ensemble.bundle import Bundle, Fit, Precision
from raycxr.ensemble.scoring import Members, Scoring
from raycxr.progress import say
from raycxr.recipe import Recipe


def calibrated(bundle: Bundle, cohort: Cohort, recipe: Recipe, context: Context) -> Bundle:
    rows, sensitivity = cohort.rows(VALIDATION), recipe.ensemble.sensitivity
    fit, _ = score_and_fit(bundle, "float32", cohort, recipe, context)
    if fit.abstention is None:
        say(f"Validation has under {FEWEST_IMAGES} images, or few patients: no abstention check.")
    layout = cohort.store.manifest.layout
    return bundle.with_changes(
        fits={"float32": fit},
        validated=describe_validation(rows, cohort.labels(rows), layout, sensitivity),
    )


def score_and_fit(
    bundle: Bundle, precision: Precision, cohort: Cohort, recipe: Recipe, context: Context
) -> tuple[Fit, Members]:
    """Return the fit for one precision, and the members' uncalibrated probabilities behind it."""
    rows = cohort.rows(VALIDATION)
    scoring = Scoring(bundle, precision, cohort.store, rows, context.capacity, recipe.resources)
    members, check = scoring.to_fit()
    return fit_on(cohort.labels(rows), members, recipe.ensemble.sensitivity, check), members
