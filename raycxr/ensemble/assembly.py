"""From trained members to a bundle, which sees the validation set and no other."""

import numpy as np
import pandas as pd
from safetensors.torch import load

from raycxr.data.columns import PATIENT
from raycxr.ensemble.abstention import Check
from raycxr.ensemble.bundle import Bundle, Fit, Manifest, Member, Validated, add_file
from raycxr.ensemble.calibration import OperatingPoint, fit_operating_point
from raycxr.metrics import mean_auc
from raycxr.models.pretrained import TrunkWeights, to_safetensors
from raycxr.models.settings import ModelSettings
from raycxr.storage import Location


def draft_bundle(
    folder: Location,
    trained: dict[int, Location],
    first_trunks: dict[int, TrunkWeights | None],
    model: ModelSettings,
    outputs: list[str],
    pca_components: int | None,
) -> Bundle:
    """Gather the members' weights. The draft predicts, uncalibrated, and is not yet published."""
    checksums: dict[str, str] = {}
    members, licence = [], None
    for size, file in sorted(trained.items()):
        weights = load(file.read_bytes())
        first = first_trunks[size]
        licence = first.licence if first else None
        files = {}
        for part in ("trunk", "head"):
            own = {k.removeprefix(f"{part}."): v for k, v in weights.items() if k.startswith(part)}
            # A head trained on cached features comes without its trunk.
            data = first.safetensors if first and not own else to_safetensors(own)
            files[part] = add_file(folder, f"{part}.safetensors", data, checksums)
        members.append(Member(size=size, files=files))
    manifest = Manifest(
        outputs=outputs,
        members=members,
        model=model,
        pca_components=pca_components,
        fits={"float32": Fit(points=dict.fromkeys(outputs, OperatingPoint()))},
        weights_licence=licence,
        checksums=checksums,
    )
    return Bundle(folder, manifest)


def fit_on(
    labels: pd.DataFrame,
    members: dict[int, np.ndarray],
    sensitivity: float | None,
    abstention: Check | None = None,
) -> Fit:
    """Fit calibration and thresholds to the members' uncalibrated probabilities."""
    mean = np.mean(list(members.values()), axis=0)
    scores = {"ensemble": mean, **{str(size): it for size, it in members.items()}}
    return Fit(
        points={
            name: fit_operating_point(labels[name].to_numpy(), column, sensitivity)
            for name, column in zip(labels.columns, mean.T, strict=True)
        },
        auc={name: mean_auc(labels.to_numpy(), it) for name, it in scores.items()},
        abstention=abstention,
    )


def describe_validation(
    rows: pd.DataFrame, labels: pd.DataFrame, layout: str, sensitivity: float | None
) -> Validated:
    return Validated(
        layout=layout,
        images=len(rows),
        patients=rows[PATIENT].nunique(),
        positives=(labels == 1).sum().to_dict(),
        target_sensitivity=sensitivity,
    )
