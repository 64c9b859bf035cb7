"""Write a report's files, and read them back."""

import hashlib
import json
from dataclasses import dataclass

import pandas as pd

from raycxr.errors import InputError
from raycxr.evaluation.baseline import Baseline, no_pixel_baseline
from raycxr.evaluation.cautions import cautions_for, held_out, source_warnings, warnings_for
from raycxr.evaluation.cohort_table import describe_cohort, flow
from raycxr.evaluation.inputs import Json, Provenance, ReportSettings, Scored
from raycxr.evaluation.label_errors import id_columns, probable_label_errors
from raycxr.evaluation.measures import measure, with_thresholds
from raycxr.evaluation.model_card import model_card
from raycxr.evaluation.pointing import pointing
from raycxr.evaluation.predictions import MEMBER_MARK, predictions_csv, spreadsheet_csv
from raycxr.evaluation.published import published_figures
from raycxr.evaluation.report_page import report_page
from raycxr.evaluation.summary import summary
from raycxr.evaluation.tables import tables_of
from raycxr.evaluation.text import decimal, today
from raycxr.sources.columns import IMAGE, PATIENT, PIXEL_HASH, label_column
from raycxr.storage import DamagedFileError, Location

FORMAT = 1
METRICS, PAGE, PREDICTIONS = "metrics.json", "report.html", "predictions.csv"
SCORED = "scored.parquet"  # patients, labels and probabilities, for `compare`
LABEL_ERRORS, MODEL_CARD = "label_errors.csv", "model_card.md"
TABLES, PLOTS = "tables", "plots"


@dataclass(frozen=True)
class Report:
    metrics: Json
    location: Location  # the folder

    @classmethod
    def load(cls, out: Location) -> Report:
        if not (out / METRICS).exists():
            raise InputError(
                f"{out} holds no finished report; give the --out folder of a run, evaluate or "
                "score command that has ended."
            )
        metrics = _saved_metrics(out)
        if metrics.get("format") != FORMAT:
            raise InputError(
                f"{out / METRICS} is damaged or from another version of raycxr; delete it and "
                "repeat the command that wrote it."
            )
        return cls(metrics, out)

    @property
    def mean_auc(self) -> float | None:
        return self.metrics["mean_auc"]

    def summary(self) -> str:
        return f"{summary(self.metrics)}\nReport: {self.location / PAGE}"

    def __repr__(self) -> str:
        figures = f"mean_auc={decimal(self.mean_auc)}, images={self.metrics['images']}"
        return f"Report({figures}, location={str(self.location)!r})"


def is_whole(out: Location) -> bool:
    """Whether the folder has a report whose files are all as they were written."""
    files = _saved_metrics(out).get("files", {})
    return bool(files) and all(
        (out / name).exists() and _checksum((out / name).read_bytes()) == checksum
        for name, checksum in files.items()
    )


def write_report(
    scored: Scored, provenance: Provenance, out: Location, settings: ReportSettings
) -> Report:
    if scored.rows.empty:
        raise InputError("No images are left to score; give data that the model has not seen.")
    if any(
        frame.isna().any(axis=None) for frame in (scored.probabilities, *scored.members.values())
    ):
        raise InputError(
            "The model gives probabilities that are not numbers, as after training that diverged; "
            "train again with a lower learning rate."
        )
    thresholds_from = "scored" if scored.thresholds is None else "validation"
    scored = with_thresholds(scored, provenance.target_sensitivity)
    baseline = no_pixel_baseline(scored, provenance.training_rows, settings.seed)
    metrics = _metrics(scored, baseline, provenance, settings, thresholds_from)
    pictures = provenance.pictures if settings.with_images else None
    page, plots = report_page(metrics, scored, baseline, pictures)
    texts = {
        PAGE: page,
        PREDICTIONS: predictions_csv(_predictions(scored)),
        LABEL_ERRORS: predictions_csv(probable_label_errors(scored, metrics["findings"])),
        **{f"{TABLES}/{name}.csv": spreadsheet_csv(it) for name, it in tables_of(metrics).items()},
        **{f"{PLOTS}/{name}.svg": svg for name, svg in plots.items()},
        **({MODEL_CARD: model_card(metrics)} if provenance.model_id else {}),
    }
    files = {name: text.encode() for name, text in texts.items()}
    files[SCORED] = _scored(scored).to_parquet(index=False)
    metrics["files"] = {name: _checksum(data) for name, data in files.items()}
    _replace_files(out, files)
    (out / METRICS).write_json(metrics)
    return Report(metrics, out)


def probability_column(output: str) -> str:
    return "probability:" + output


def _saved_metrics(out: Location) -> Json:
    try:
        metrics = (out / METRICS).read_json()
    except FileNotFoundError, DamagedFileError:
        return {}
    return metrics if isinstance(metrics, dict) else {}


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _replace_files(out: Location, files: dict[str, bytes]) -> None:
    """Write the files, and remove those tables and plots that only an earlier report had."""
    stale = _saved_metrics(out).get("files", {}).keys() - files.keys()
    (out / METRICS).remove()  # an earlier report's marker must not vouch for a mix of files
    for name in stale & {f"{it}/{name}" for it in (TABLES, PLOTS) for name in (out / it).files()}:
        (out / name).remove()
    for name, data in files.items():
        (out / name).write_bytes(data)


def _metrics(
    scored: Scored,
    baseline: Baseline,
    provenance: Provenance,
    settings: ReportSettings,
    thresholds_from: str,
) -> Json:
    abstained = scored.abstained
    if abstained is not None:
        abstained = abstained[scored.labels().notna().any(axis=1)]
    metrics = {
        "format": FORMAT,
        "date": today(),
        **measure(scored, baseline, settings),
        "published": published_figures(scored, provenance),
        "negatives": scored.negatives,
        "thresholds_from": thresholds_from,
        "abstained": None
        if abstained is None
        else {"images": abstained.sum(), "rate": abstained.sum() / max(len(abstained), 1)},
        "pointing": pointing(scored),
        "held_out": held_out(scored.rows, provenance),
        "cohort": describe_cohort(scored, provenance),
        "flow": flow(scored, provenance),
        **provenance.shareable(),
        "left_out": {reason: count for reason, count in provenance.left_out.items() if count},
        "with_images": settings.with_images,
        "resamples": settings.resamples,
        "seed": settings.seed,
    }
    metrics["warnings"] = warnings_for(provenance) + source_warnings(metrics["source_alone"])
    metrics["cautions"] = cautions_for(metrics, scored, provenance)
    # NumPy's numbers become Python's. A diverged loss, or an interval's infinite end, becomes null.
    plain = json.dumps(metrics, default=lambda number: number.item())
    return dict(json.loads(plain, parse_constant=lambda _: None))


def _predictions(scored: Scored) -> pd.DataFrame:
    ids = id_columns(scored.rows)
    members = [member.add_suffix(MEMBER_MARK + key) for key, member in scored.members.items()]
    frame = pd.concat([ids.pop(IMAGE), scored.probabilities, *members], axis=1)
    if scored.abstained is not None:
        frame["abstained"] = scored.abstained
    labels = scored.labels().dropna(axis=1, how="all").astype("Int8")
    return pd.concat([frame, ids, labels.rename(columns=label_column)], axis=1)


def _scored(scored: Scored) -> pd.DataFrame:
    labels = scored.labels().rename(columns=label_column)
    probabilities = scored.probabilities.rename(columns=probability_column)
    ids = scored.rows.filter([IMAGE, PATIENT, PIXEL_HASH])
    return pd.concat([ids, labels, probabilities], axis=1)
