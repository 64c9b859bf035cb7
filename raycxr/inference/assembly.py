"""From trained members to a bundle, which sees the validation set and no other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from safetensors.torch import load

from raycxr.inference.bundle import Bundle, Fit, Manifest, Member, ScoreSummary, Validated, add_file
from raycxr.inference.calibration import OperatingPoint, fit_operating_point
from raycxr.inference.combining import weighted_mean
from raycxr.inference.out_of_distribution import OodDetector
from raycxr.inference.settings import EnsembleSettings
from raycxr.metrics import mean_auc
from raycxr.models.pretrained import TrunkWeights, to_safetensors
from raycxr.models.settings import ModelSettings
from raycxr.runtimes.precision import FULL_PRECISION
from raycxr.sources.columns import PATIENT
from raycxr.storage import Location


@dataclass(frozen=True)
class TrainedMember:
    id: str
    size: int
    model: ModelSettings
    weights: Location
    initial_trunk: TrunkWeights | None = None


def draft_bundle(
    folder: Location,
    trained: Sequence[TrainedMember],
    outputs: list[str],
    pca_components: int | None,
) -> Bundle:
    """Gather the members' weights. The draft predicts, uncalibrated, and is not yet published."""
    checksums: dict[str, str] = {}
    members, model = [], trained[0].model
    licences = {it.initial_trunk.licence for it in trained if it.initial_trunk}
    for member in sorted(trained, key=lambda it: it.size):
        weights = member.weights.parse(load, "delete it, and the same command trains it again")
        first = member.initial_trunk
        files = {}
        for part in ("trunk", "head"):
            own = {k.removeprefix(f"{part}."): v for k, v in weights.items() if k.startswith(part)}
            # A head trained on cached features comes without its trunk.
            data = first.safetensors if first and not own else to_safetensors(own)
            files[part] = add_file(folder, f"{part}.safetensors", data, checksums)
        own_model = None if member.model == model else member.model
        members.append(Member(id=member.id, size=member.size, files=files, model=own_model))
    manifest = Manifest(
        outputs=outputs,
        members=members,
        model=model,
        pca_components=pca_components,
        fits={FULL_PRECISION: Fit(points=dict.fromkeys(outputs, OperatingPoint()))},
        weights_licence=", ".join(sorted(filter(None, licences))) or None,
        checksums=checksums,
    )
    return Bundle(folder, manifest)


def fit_on(
    labels: pd.DataFrame,
    members: dict[str, np.ndarray],
    rule: EnsembleSettings | None,
    abstention: OodDetector | None = None,
    patients: np.ndarray | None = None,
    fixed: Mapping[str, OperatingPoint] | None = None,
    weights: dict[str, float] | None = None,
) -> Fit:
    """Fit calibration and thresholds to the members' uncalibrated probabilities.

    The outputs in `fixed` get those operating points instead.
    """
    mean = weighted_mean(members, weights or {})
    columns = dict(zip(labels.columns, mean.T, strict=True))
    points = {
        name: (fixed or {}).get(name)
        or fit_operating_point(labels[name].to_numpy(), column, rule, patients)
        for name, column in columns.items()
    }
    scores = {"ensemble": mean, **members}
    return Fit(
        points=points,
        weights=weights or {},
        auc={name: mean_auc(labels.to_numpy(), it) for name, it in scores.items()},
        abstention=abstention,
        scores={
            name: _summary(points[name], column)
            for name, column in columns.items()
            if np.isfinite(column).all()  # else training diverged, as the report will say
        },
    )


def _summary(point: OperatingPoint, probabilities: np.ndarray) -> ScoreSummary:
    calibrated = point.calibrate(probabilities)
    return ScoreSummary(
        positive_rate=None if point.threshold is None else (calibrated >= point.threshold).mean(),
        deciles=np.quantile(calibrated, np.arange(1, 10) / 10).tolist(),
    )


def describe_validation(
    rows: pd.DataFrame,
    labels: pd.DataFrame,
    layout: str,
    rule: EnsembleSettings | None,
    not_refitted: Sequence[str] = (),
) -> Validated:
    rule = rule or EnsembleSettings()
    return Validated(
        layout=layout,
        images=len(rows),
        patients=rows[PATIENT].nunique(),
        positives=(labels == 1).sum().to_dict(),
        positive_patients=(labels == 1).groupby(rows[PATIENT]).any().sum().to_dict(),
        target_sensitivity=rule.sensitivity,
        threshold_rule=rule.threshold,
        not_refitted=list(not_refitted),
    )
