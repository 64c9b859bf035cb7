"""Fitting a bundle's calibration, thresholds and abstention to the validation patients."""

import numpy as np

from raycxr.data.columns import VALIDATION
from raycxr.ensemble.abstention import FEWEST_IMAGES, MOST_IMAGES
from raycxr.ensemble.assembly import describe_validation, fit_on
from raycxr.ensemble.bundle import Bundle, Fit, Precision
from raycxr.ensemble.combining import Reading, combine
from raycxr.ensemble.gate import judge, steadied
from raycxr.ensemble.precision import INT8_TRUNK
from raycxr.ensemble.scoring import Members, Scoring
from raycxr.progress import say
from raycxr.recipe import Recipe
from raycxr.stages.cohort import Cohort
from raycxr.stages.context import Context


def calibrated(
    bundle: Bundle,
    cohort: Cohort,
    recipe: Recipe,
    context: Context,
    out_of_fold: Members | None = None,
) -> Bundle:
    """With folds, the members have seen every patient, so `out_of_fold` stands in for them."""
    rows, sensitivity = cohort.rows(VALIDATION), recipe.ensemble.sensitivity
    labels = cohort.labels(rows)
    fit, probabilities = _score_and_fit(bundle, "float32", cohort, recipe, context, out_of_fold)
    fits: dict[Precision, Fit] = {"float32": fit}
    gate = None
    if INT8_TRUNK in bundle.manifest.members[0].files and recipe.ensemble.precision != "float32":
        reduced, changed = _score_and_fit(bundle, "int8", cohort, recipe, context)
        full = (probabilities, fit.points)
        if sensitivity is None:  # a target must be met in either precision
            points = steadied(full, (changed, reduced.points))
            reduced = reduced.model_copy(update={"points": points})
        gate = judge(labels.to_numpy(), full, (changed, reduced.points))
        say(str(gate))
        if gate.is_passed:
            fits["int8"] = reduced
    if fit.abstention is None:
        say(f"Validation has under {FEWEST_IMAGES} images, or few patients: no abstention check.")
    layout = cohort.store.manifest.layout
    return bundle.with_changes(
        precision="int8" if "int8" in fits else "float32",
        fits=fits,
        gate=gate,
        validated=describe_validation(rows, labels, layout, sensitivity),
    )


def _score_and_fit(
    bundle: Bundle,
    precision: Precision,
    cohort: Cohort,
    recipe: Recipe,
    context: Context,
    out_of_fold: Members | None = None,
) -> tuple[Fit, np.ndarray]:
    """Return the fit for one precision, and the ensemble's probabilities under it."""
    rows = read = cohort.rows(VALIDATION)
    if out_of_fold:  # only the abstention check is left to fit
        bundle, read = bundle.with_changes(members=bundle.manifest.members[:1]), rows[:MOST_IMAGES]
    scoring = Scoring(bundle, precision, cohort.store, read, context.capacity, recipe.resources)
    scored, check = scoring.to_fit()
    members = out_of_fold or scored
    fit = fit_on(cohort.labels(rows), members, recipe.ensemble.sensitivity, check)
    readings = {size: Reading(it, [None] * len(rows), {}) for size, it in members.items()}
    return fit, combine(readings, fit).ensemble
