"""Scoring a bundle on test patients, and gathering what the report says of its making."""

from dataclasses import replace

import numpy as np
import pandas as pd

from raycxr.data.boxes import FINDING
from raycxr.data.columns import TEST, TRAIN
from raycxr.data.splits import shared_patient_share
from raycxr.ensemble.bundle import Bundle
from raycxr.ensemble.precision import usable_precision
from raycxr.ensemble.scoring import Scoring
from raycxr.evaluation.inputs import Provenance, Scored
from raycxr.evaluation.report import Report, write_report
from raycxr.recipe import Recipe
from raycxr.search.record import importance
from raycxr.stages.cohort import Cohort
from raycxr.stages.context import Context
from raycxr.stages.run_folder import RunFolder


def report_on(
    bundle: Bundle, cohort: Cohort, provenance: Provenance, recipe: Recipe, context: Context
) -> Report:
    """Score the test set on the path that `predict` and the server take, and write the report."""
    rows, manifest, store = cohort.rows(TEST), bundle.manifest, cohort.store
    precision = usable_precision(bundle)
    fit = manifest.fits[precision]
    boxes = store.boxes()
    boxed = [name for name in manifest.outputs if (boxes[FINDING] == name).any()]
    scoring = Scoring(bundle, precision, store, rows, context.capacity, recipe.resources)
    combined, peaks = scoring.to_test(explain=[manifest.outputs.index(name) for name in boxed])

    def frame(probabilities: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(probabilities, columns=manifest.outputs)

    scored = Scored(
        rows=rows.reset_index(drop=True),
        probabilities=frame(combined.ensemble),
        members={str(size): frame(it) for size, it in combined.members.items()},
        thresholds={name: point.threshold for name, point in fit.points.items()},
        negatives=cohort.negatives,
        abstained=np.array([bool(it) for it in combined.abstained]) if fit.abstention else None,
        boxes=boxes,
        peaks={name: peaks[:, number] for number, name in enumerate(boxed)},
    )
    provenance = replace(
        provenance,
        layout=store.manifest.layout,
        source_images=len(store.index),
        recipe=manifest.recipe,
        model_id=bundle.id,
        precision=precision,
        validation_auc=fit.auc,
        target_sensitivity=manifest.validated.target_sensitivity,
        left_out={**store.manifest.left_out, **cohort.left_out},
        pictures=store.pictures,
    )
    return write_report(scored, provenance, context.out, recipe.report)


def of_split(cohort: Cohort, title: str) -> Provenance:
    return Provenance(
        title=title,
        split_counts=cohort.counts(),
        folds=None if cohort.folds is None else cohort.folds.nunique(),
        official_split=cohort.has_official_test_set(),
        shared_patient_share=shared_patient_share(cohort.store.index, cohort.splits),
    )


def of_run(run: RunFolder, cohort: Cohort, best: Recipe) -> Provenance:
    trials = run.search.trials()
    shown = {"number", "settings", "state", "seconds"}
    return replace(
        of_split(cohort, f"Recipe {best.name}"),
        training_rows=cohort.rows(TRAIN),
        histories={
            str(size): [epoch.model_dump() for epoch in run.member(size, best).history()]
            for size in best.sizes
        },
        trials=[
            {**it.model_dump(include=shown), "auc": it.auc, "epochs": len(it.history)}
            for it in trials
        ],
        importance=importance(trials, best),
    )
