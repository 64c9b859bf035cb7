"""A page on what a service has answered, from its audit record."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from raycxr.errors import InputError
from raycxr.evaluation.drift import EXPECTED_ABSTENTIONS, FEWEST_IMAGES
from raycxr.evaluation.drift_page import DAYS_SHOWN, drift_figures
from raycxr.evaluation.inputs import Json, Provenance, Scored
from raycxr.evaluation.pages import render
from raycxr.evaluation.report import METRICS, PAGE, Report, write_report
from raycxr.recipes.files import Overrides, load_recipe
from raycxr.recipes.recipe import Recipe
from raycxr.serving.audit import History, read_histories
from raycxr.sources.columns import IMAGE, PATIENT, STUDY
from raycxr.sources.labels_alone import ID_COLUMNS, read_labels_alone
from raycxr.storage import Location, PathInput
from raycxr.storage.locks import locked

MONITOR_PAGE, MONITOR_FIGURES = "monitor.html", "monitor.json"
_REPORT_TITLE = "Answers of the service, against later labels"


@dataclass(frozen=True)
class Monitoring:
    models: list[Json]  # the figures of each model, the most recently used first
    location: Location  # the folder
    report: Report | None  # where labels were given

    @property
    def alarms(self) -> list[str]:
        """How the latest answers of the latest model are unlike those in validation."""
        return self.models[0]["alarms"]

    def summary(self) -> str:
        latest = self.models[0]
        lines = [f"Model {latest['model']} has answered {latest['images']:,} images."]
        if self.alarms:
            lines.append(
                f"DRIFT ALARM: the last {latest['window']} are unlike those in validation."
            )
            lines += [f"  {alarm}" for alarm in self.alarms]
        elif latest["has_enough"]:
            lines.append(f"No drift alarm in the last {latest['window']}.")
        else:
            lines.append(f"The drift check needs {FEWEST_IMAGES}.")
        lines.append(f"Page: {self.location / MONITOR_PAGE}")
        return "\n".join([*lines, "", self.report.summary()] if self.report else lines)


def monitor(
    audit: PathInput,
    out: PathInput,
    labels: PathInput | None = None,
    overrides: Overrides = (),
    *,
    model: str | None = None,
) -> Monitoring:
    """Write the monitoring page. With `labels`, also write the report for the latest model.

    `model` limits both to the bundle with that id.
    """
    recipe, folder = load_recipe(Recipe(), overrides), Location.of(out)
    recorded = read_histories(Path(str(audit)).expanduser())
    histories = [it for it in recorded if model in (None, it.model)]
    if not recorded:
        raise InputError(f"{audit} holds no answers yet; send the service some images first.")
    if not histories:
        known = ", ".join(dict.fromkeys(it.model for it in recorded))
        raise InputError(f"{audit} holds no answers of model {model}; give one of {known}.")
    with locked(folder):
        report = _report(histories[0], Location.of(labels), folder, recipe) if labels else None
        models = [_figures(it) for it in histories]
        values = {"title": "Monitoring", "warnings": [], "layout": None, "models": models}
        page = render(
            "monitor.html",
            m={**values, "report": PAGE if report else None},
            with_images=False,
            fewest=FEWEST_IMAGES,
            expected_abstentions=EXPECTED_ABSTENTIONS,
            days_shown=DAYS_SHOWN,
        )
        (folder / MONITOR_PAGE).write_text(page)
        (folder / MONITOR_FIGURES).write_json({"alarms": models[0]["alarms"], "models": models})
    return Monitoring(models, folder, report)


def _abstained(history: History) -> np.ndarray:
    return history.rows["abstained"].notna().to_numpy()


def _figures(history: History) -> Json:
    rows, novelty = history.rows, history.rows["novelty"].to_numpy(float)
    figures = drift_figures(
        rows["time"], history.probabilities, _abstained(history), novelty, history.reference
    )
    about = {"model": history.model, "precision": history.precision, "refused": history.refused}
    return about | figures


def _report(history: History, labels: Location, out: Location, recipe: Recipe) -> Report:
    """Score the recorded answers at the thresholds that the service used."""
    is_ours = (out / METRICS).exists() and Report.load(out).metrics["title"] == _REPORT_TITLE
    if not is_ours and any(
        (out / it).exists() for it in (METRICS, "recipe.yaml", "predictions.csv")
    ):
        raise InputError(f"The report would overwrite files in {out}; choose another --out.")
    images, findings = history.rows["image"], history.reference.findings
    ids = pd.DataFrame({ID_COLUMNS["SOPInstanceUID"]: images, STUDY: history.rows["study"]})
    labelled = read_labels_alone(labels, images.tolist(), recipe.source, ids)
    rows = labelled.rows.reset_index(drop=True)
    if rows.empty:
        raise InputError(
            f"No row of {labels.name} names an image that model {history.model} has answered; "
            "give it a column SOPInstanceUID or StudyInstanceUID."
        )
    positions = pd.Index(images).get_indexer(rows[IMAGE])
    # Without patients in the table, the confidence intervals at least keep a study together.
    studies = pd.Series(history.rows["study"].to_numpy()[positions])
    rows[PATIENT] = rows[PATIENT].fillna(studies).fillna(rows[IMAGE])
    scored = Scored(
        rows,
        pd.DataFrame(history.probabilities[positions], columns=list(findings)),
        thresholds={name: it.threshold for name, it in findings.items()},
        negatives=recipe.negatives,
        abstained=_abstained(history)[positions],
    )
    if scored.labels().isna().all(axis=None):
        raise InputError(
            f"{labels.name} labels none of the model's findings; give it a column for one of "
            f"{', '.join(findings)}."
        )
    unlabelled = len(images) - len(rows)
    provenance = Provenance(
        title=_REPORT_TITLE,
        layout=labelled.layout,
        model_id=history.model,
        precision=history.precision,
        left_out={"no label": unlabelled} if unlabelled else {},
    )
    return write_report(scored, provenance, out, recipe.report)
