"""From trained members to a bundle, with calibration and thresholds from the validation set."""

from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit

from raycxr.inference.assembly import TrainedMember, describe_validation, draft_bundle, fit_on
from raycxr.inference.bundle import MANIFEST, Bundle, Fit
from raycxr.inference.calibration import supports_threshold
from raycxr.inference.combining import ensemble_of
from raycxr.inference.held_out import HeldOut, held_out_in
from raycxr.inference.precision_gate import judge
from raycxr.inference.scoring import Members, Scores, Scoring
from raycxr.inference.weighting import choose_members
from raycxr.progress import say
from raycxr.recipes.recipe import Recipe
from raycxr.runs.cohort import Cohort
from raycxr.runs.finished import PRIVATE_KEYS
from raycxr.runs.initial_weights import defined_model, initial_trunk
from raycxr.runs.members import PlannedMember
from raycxr.runs.precisions import precisions_to_try
from raycxr.runs.quantised_trunks import reduces_features, with_quantised_trunks
from raycxr.runs.workspace import Run, Workspace
from raycxr.runtimes.precision import FULL_PRECISION, QUANTISED, Precision, trunk_part
from raycxr.sources.columns import PATIENT, VALIDATION
from raycxr.storage import DamagedFileError
from raycxr.training.job import can_cache_features

JUDGED_WITH_FOLDS = 256  # images, for the gate and the out-of-distribution check


def assemble(members: list[PlannedMember], cohort: Cohort, run: Run) -> Bundle:
    """Return the run's bundle, first making it unless it is whole and has these settings."""
    best = members[0].recipe
    recipe, optional = (
        _recipe_to_keep(best, run.recipe),
        [it.id for it in members if it.is_optional],
    )
    has_same_members = run.folder.facts().get("optional_members", []) == optional
    if has_same_members and (finished := _finished_bundle(run, recipe)):
        return finished
    networks = {it.id: _networks_of(it) for it in members}
    trained = [network for own in networks.values() for network in own]
    draft = draft_bundle(run.folder.bundle, trained, cohort.outputs, best.pca_components)
    scored = _score(draft, FULL_PRECISION, cohort, run)
    has_folds = cohort.folds is not None
    held_out = {it.id: it.folder.held_out_logits() for it in members if has_folds}
    unseen = {name: expit(it) for name, it in held_out.items()} or scored.members
    weights = _member_weights(members, unseen, cohort)
    # The networks of a member's folds share its weight.
    weights = {
        it.id: share / len(networks[name])
        for name, share in weights.items()
        for it in networks[name]
    }
    draft = with_quantised_trunks(draft.with_only(weights), cohort, run)
    fit = draft.manifest.fits[FULL_PRECISION]
    if len(set(weights.values())) > 1:
        fit = fit.model_copy(update={"weights": weights})
    started_from = Bundle.open(best.start_from).id if best.start_from else None
    draft = draft.with_changes(recipe=recipe, started_from=started_from, fits={FULL_PRECISION: fit})
    out_of_fold = {
        network.id: HeldOut(held_out[it.id], _trained_in(it, draft, run))
        for it in members
        for network in networks[it.id]
        if has_folds and network.id in weights
    }
    bundle = calibrated(draft, cohort, run, out_of_fold, scored)
    bundle.publish()
    run.folder.note(optional_members=optional)
    return bundle


def _recipe_to_keep(best: Recipe, own: Recipe) -> dict[str, Any]:
    """Further members have the recipe's own model settings, and not the search's."""
    unsearched = {key: own.value(key) for key in own.search.space if key.startswith("model.")}
    members = {name: unsearched | it for name, it in own.ensemble.members.items()}
    kept = best.with_values({"ensemble.members": members})
    return kept.model_dump(mode="json", exclude=PRIVATE_KEYS)


def _networks_of(member: PlannedMember) -> list[TrainedMember]:
    files = {member.id: member.folder.weights}
    files |= {f"{member.id}-{it.name.partition('.')[0]}": it for it in member.folder.fold_weights()}
    model, first = defined_model(member.recipe), initial_trunk(member.recipe, member.size)
    return [TrainedMember(name, member.size, model, file, first) for name, file in files.items()]


def _trained_in(member: PlannedMember, draft: Bundle, run: Run) -> Precision:
    """Only int8 features differ from full precision by enough to move a threshold."""
    recipe, model = member.recipe, draft.model_of(draft.member(member.id))
    is_quantised = (
        trunk_part(QUANTISED) in draft.member(member.id).files
        and can_cache_features(model, recipe.training)
        and reduces_features(recipe, model, member.size, run.capacity())
    )
    return QUANTISED if is_quantised else FULL_PRECISION


def _member_weights(
    members: list[PlannedMember], scores: Members, cohort: Cohort
) -> dict[str, float]:
    """Return the weight of each member that joins the ensemble."""
    if members[0].recipe.ensemble.weighting == "equal" or len(members) == 1:
        return {it.id: 1 / len(members) for it in members}
    rows = cohort.rows(VALIDATION)
    weights = choose_members(
        cohort.labels(rows).to_numpy(),
        {it.id: scores[it.id] for it in members},
        optional=[it.id for it in members if it.is_optional],
        patients=rows[PATIENT].nunique(),
    )
    shares = (
        f"{it} {weights[it.id]:.0%}" if it.id in weights else f"{it} left out" for it in members
    )
    say(f"The members' weights: {', '.join(shares)}")
    return weights


def _finished_bundle(run: Run, recipe: dict[str, Any]) -> Bundle | None:
    if not (run.folder.bundle / MANIFEST).exists():
        return None
    try:
        bundle = Bundle.open(run.folder.bundle)
        bundle.verify()
    except DamagedFileError:
        say(f"A file of {run.folder.bundle} is missing or damaged; assembling the bundle again.")
        return None
    wanted, made_with = Recipe(**recipe), Recipe(**bundle.manifest.recipe)
    if bundle.manifest.format_version == 1:  # it stays as it is under later defaults
        later: dict[str, str] = {"ensemble.threshold": wanted.ensemble.threshold}
        later |= {"ensemble.precision": "auto"} if wanted.ensemble.precision == "auto" else {}
        made_with = made_with.with_values(later)
    is_same = made_with == wanted and bundle.own_code() <= set(wanted.own_code())
    return bundle.ready_to_run(trust_code=True) if is_same else None


def calibrated(
    bundle: Bundle,
    cohort: Cohort,
    workspace: Workspace,
    out_of_fold: dict[str, HeldOut] | None = None,
    scored: Scores | None = None,
) -> Bundle:
    """Fit calibration, thresholds and the out-of-distribution check on the validation set.

    With folds, the members have seen every patient, so `out_of_fold` stands in for them. A bundle
    that was fitted before keeps its operating points for findings with too few cases here.
    `scored` are the members' scores in full precision, where those are known already.
    """
    settings, rows = workspace.recipe.ensemble, cohort.rows(VALIDATION)
    labels, earlier = cohort.labels(rows), bundle.manifest.fits
    too_few = [name for name in labels if not supports_threshold(labels[name].to_numpy())]
    not_refitted = too_few if bundle.manifest.validated.images else []

    @cache
    def scores_in(precision: Precision) -> Scores:
        known = scored if precision == FULL_PRECISION else None
        return known or _score(bundle, precision, cohort, workspace)

    def fit_in(precision: Precision) -> tuple[Fit, np.ndarray]:
        """Return the fit for one precision, and the ensemble's probabilities under it."""
        own, check = scores_in(precision)
        unseen = held_out_in(precision, out_of_fold or {}, lambda it: scores_in(it).members) or own
        fit = fit_on(
            labels,
            {it.id: unseen[it.id] for it in bundle.members},
            settings,
            check,
            rows[PATIENT].to_numpy(),
            fixed={name: earlier[precision].points[name] for name in not_refitted},
            weights=earlier[FULL_PRECISION].weights,
        )
        return fit, ensemble_of({it.id: own[it.id] for it in bundle.members}, fit)

    fit, probabilities = fit_in(FULL_PRECISION)
    fits: dict[Precision, Fit] = {FULL_PRECISION: fit}
    gate = None
    chosen: Precision = FULL_PRECISION
    for precision in precisions_to_try(bundle, workspace):
        if not_refitted and precision not in earlier:
            continue  # findings with too few cases have no operating point in it to keep
        reduced, changed = fit_in(precision)
        gate = judge((probabilities, fit.points), (changed, reduced.points))
        say(gate.verdict(precision))
        if gate.is_passed:
            chosen, fits[precision] = precision, reduced
            break
    layout = cohort.store.manifest.layout
    return bundle.with_changes(
        precision=chosen,
        fits=fits,
        gate=gate,
        validated=describe_validation(rows, labels, layout, settings, not_refitted),
    )


def _score(bundle: Bundle, precision: Precision, cohort: Cohort, workspace: Workspace) -> Scores:
    rows = cohort.rows(VALIDATION)[: None if cohort.folds is None else JUDGED_WITH_FOLDS]
    capacity, resources = workspace.capacity(), workspace.recipe.resources
    return Scoring(bundle, precision, cohort.store, rows, capacity, resources).to_fit()
