"""Scoring a bundle on test patients, and gathering what the report says of its making."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from raycxr.data.node_copies import nearest_reader
from raycxr.data.splits import copies_across_splits, shared_patient_share
from raycxr.errors import InputError
from raycxr.evaluation.inputs import Provenance, Scored
from raycxr.evaluation.model_card import with_hub_metadata
from raycxr.evaluation.report import MODEL_CARD as REPORT_CARD
from raycxr.evaluation.report import Report, is_whole, write_report
from raycxr.inference.bundle import MODEL_CARD, Bundle
from raycxr.inference.combining import ensemble_of
from raycxr.inference.scoring import Members, Scoring
from raycxr.models.xray_backbones import layouts_seen_by
from raycxr.runs.cohort import Cohort, pictures_of
from raycxr.runs.members import PlannedMember
from raycxr.runs.precisions import workers_precision
from raycxr.runs.workspace import Run, Workspace
from raycxr.runtimes.precision import Precision
from raycxr.search.record import importance
from raycxr.sources.boxes import FINDING
from raycxr.sources.columns import TEST, TRAIN, VALIDATION
from raycxr.sources.layouts import layouts_in
from raycxr.sources.vocabulary import finding_key
from raycxr.storage import fingerprint


def evaluate(bundle: Bundle, members: list[PlannedMember], cohort: Cohort, run: Run) -> Report:
    """Return the run's report, first writing it unless it is whole and of this very bundle."""
    folder = run.folder
    reported = fingerprint([bundle.id, run.recipe.report.model_dump(), len(folder.search.trials())])
    if folder.facts().get("reported") == reported and is_whole(folder.root):
        report = Report.load(folder.root)
    else:
        provenance = _of_run(run, members, cohort)
        before, notes = _starting_model(bundle, cohort, run)
        report = report_on(bundle, cohort, replace(provenance, notes=notes), run, before)
        folder.note(reported=reported)
    add_model_card(bundle, report)
    return report


def add_model_card(bundle: Bundle, report: Report) -> None:
    text = (report.location / REPORT_CARD).read_bytes().decode()
    card = with_hub_metadata(text, bundle.manifest.weights_licence).encode()
    file = bundle.folder / MODEL_CARD
    if not file.exists() or file.read_bytes() != card:
        file.write_bytes(card)


def report_on(
    bundle: Bundle,
    cohort: Cohort,
    provenance: Provenance,
    workspace: Workspace,
    before: Bundle | None = None,
) -> Report:
    """Write the report on the test set. `before` is the bundle that this one started from."""
    manifest, store = bundle.manifest, cohort.store
    precision = workers_precision(bundle, workspace)
    scored, members = _scored(bundle, precision, cohort, workspace, store.boxes())
    if before:
        used = workers_precision(before, workspace)
        is_same = used == precision and before.members == bundle.members
        earlier = _scored_before(before, used, members if is_same else None, cohort, workspace)
        scored = replace(scored, before=_with_outputs(earlier, manifest.outputs))
    excluded = cohort.exclusions.left_out() if cohort.exclusions else {}
    provenance = replace(
        provenance,
        data=workspace.data_names,
        layout=store.manifest.layout,
        source_images=len(store.index),
        unused_images=len(store.index) - sum(excluded.values()) - sum(cohort.counts().values()),
        exclusions=cohort.exclusions,
        recipe=manifest.recipe,
        model_id=bundle.id,
        started_from=manifest.started_from,
        precision=precision,
        weights_licence=manifest.weights_licence,
        seen_by_backbone=_seen_by_backbone(bundle, store.manifest.layout),
        validation_auc=manifest.fits[precision].auc,
        architectures=list(
            dict.fromkeys(bundle.model_of(it).architecture for it in bundle.members)
        ),
        member_weights=manifest.fits[precision].weights,
        validation_positive_patients=manifest.validated.positive_patients,
        target_sensitivity=manifest.validated.target_sensitivity,
        threshold_rule=manifest.validated.threshold_rule,
        not_refitted=manifest.validated.not_refitted,
        left_out={**store.manifest.left_out, **excluded},
        pictures=partial(store.pictures, reader_of=nearest_reader),
    )
    return write_report(scored, provenance, workspace.out, workspace.recipe.report)


def _seen_by_backbone(bundle: Bundle, layout: str) -> list[str]:
    seen = {it for member in bundle.members for it in layouts_seen_by(bundle.model_of(member))}
    return [it.title for it in layouts_in(layout) if it.name in seen]


def _scored(
    bundle: Bundle,
    precision: Precision,
    cohort: Cohort,
    workspace: Workspace,
    boxes: pd.DataFrame | None = None,
) -> tuple[Scored, Members]:
    """Score the test set on the path that `predict` and the server take.

    The members' uncalibrated probabilities are returned too.
    """
    rows, outputs, fit = cohort.rows(TEST), bundle.manifest.outputs, bundle.manifest.fits[precision]
    boxed: list[str] = []
    if boxes is not None:
        names = {finding_key(name): name for name in outputs}
        boxes = boxes.assign(**{FINDING: boxes[FINDING].map(finding_key).map(names)})
        boxed = [name for name in outputs if (boxes[FINDING] == name).any()]
    capacity, resources = workspace.capacity(), workspace.recipe.resources
    scoring = Scoring(bundle, precision, cohort.store, rows, capacity, resources)
    combined, peaks = scoring.to_test(explain=[outputs.index(name) for name in boxed])
    scored = Scored(
        rows=rows.reset_index(drop=True),
        probabilities=pd.DataFrame(combined.ensemble, columns=outputs),
        members={name: pd.DataFrame(it, columns=outputs) for name, it in combined.members.items()},
        thresholds={name: point.threshold for name, point in fit.points.items()},
        negatives=cohort.negatives,
        abstained=np.array([bool(it) for it in combined.abstained]) if fit.abstention else None,
        boxes=boxes,
        peaks={name: peaks[:, number] for number, name in enumerate(boxed)},
    )
    return scored, combined.uncalibrated


def _scored_before(
    before: Bundle,
    precision: Precision,
    known: Members | None,
    cohort: Cohort,
    workspace: Workspace,
) -> Scored:
    """Where the networks' probabilities are `known`, run only the member that may abstain."""
    if known is None:
        return _scored(before, precision, cohort, workspace)[0]
    checked, _ = _scored(before.with_only([before.members[0].id]), precision, cohort, workspace)
    ensemble = ensemble_of(known, before.manifest.fits[precision])
    return replace(
        checked, probabilities=pd.DataFrame(ensemble, columns=checked.outputs), members={}
    )


def _with_outputs(scored: Scored, outputs: list[str]) -> Scored:
    """Keep the findings that are among `outputs`, under those names."""
    names = {finding_key(name): name for name in outputs}
    renamed = {old: names[key] for old in scored.outputs if (key := finding_key(old)) in names}
    return replace(
        scored,
        probabilities=scored.probabilities[list(renamed)].rename(columns=renamed),
        thresholds={new: scored.threshold(old) for old, new in renamed.items()},
    )


def _starting_model(bundle: Bundle, cohort: Cohort, run: Run) -> tuple[Bundle | None, list[str]]:
    """Return the bundle that was fine-tuned, or else a note on why it cannot be compared."""
    if not run.recipe.start_from:
        return None, []
    start, missing = Bundle.open(run.recipe.start_from), "There is no before and after:"
    if start.id != bundle.manifest.started_from:
        return None, [f"{missing} the starting bundle may have changed since the training."]
    try:
        cohort.store.check_offers(start.sizes, start.manifest.pca_components)
    except InputError:
        return None, [f"{missing} the starting model needs image sizes that this run has not."]
    if start.own_code() - bundle.own_code():
        return None, [f"{missing} the starting model names code that this run does not use."]
    return start.ready_to_run(trust_code=True), []


def of_split(cohort: Cohort, title: str) -> Provenance:
    return Provenance(
        title=title,
        split_counts=cohort.counts(),
        folds=None if cohort.folds is None else cohort.folds.nunique(),
        official_split=cohort.has_official_test_set(),
        shared_patient_share=shared_patient_share(cohort.store.index, cohort.splits),
        copies_across_splits=copies_across_splits(pictures_of(cohort.store), cohort.splits),
        validation_rows=cohort.rows(VALIDATION) if cohort.folds is None else None,
    )


def _of_run(run: Run, members: list[PlannedMember], cohort: Cohort) -> Provenance:
    trials = run.folder.search.trials()
    shown = {"number", "settings", "state", "seconds"}
    return replace(
        of_split(cohort, f"Recipe {run.recipe.name}"),
        training_rows=cohort.rows(TRAIN),
        histories={it.id: [epoch.model_dump() for epoch in it.folder.history()] for it in members},
        trials=[
            {**it.model_dump(include=shown), "auc": it.auc, "epochs": len(it.history)}
            for it in trials
        ],
        importance=importance(trials, run.recipe),
    )
