"""Write a report's files, and read them back."""

from __future__ import annotations

from dataclasses import dataclass

from raycxr.data.columns import IMAGE, PATIENT
from raycxr.evaluation.bootstrap import Bootstrap, mean_of
from raycxr.evaluation.inputs import Json, Provenance, ReportSettings, Scored
from raycxr.evaluation.predictions import predictions_csv
from raycxr.storage import Location


@dataclass(frozen=True)
class Report:
    metrics: Json
    location: Location

    @classmethod
    def load(cls, out: Location) -> Report:
        return cls((out / "metrics.json").read_json(), out)

    @property
    def mean_auc(self) -> float | None:
        return self.metrics["mean_auc"]

    def summary(self) -> str:
        return f"Mean AUC {self.mean_auc}"


def write_report(
    scored: Scored, provenance: Provenance, out: Location, settings: ReportSettings
) -> Report:
    bootstrap, labels = Bootstrap(scored.rows[PATIENT], settings), scored.labels()
    aucs = {name: bootstrap.auc(labels[name], scored.probabilities[name]) for name in labels}
    findings = {name: estimate.named("auc") for name, estimate in aucs.items()}
    metrics = {"format": 1, **mean_of(list(aucs.values())).named("mean_auc"), "findings": findings}
    report = Report(metrics, out)
    table = scored.probabilities.assign(**{IMAGE: scored.rows[IMAGE]})
    (out / "predictions.csv").write_text(predictions_csv(table))
    (out / "report.html").write_text(report.summary())
    (out / "metrics.json").write_json(metrics)
    return report
