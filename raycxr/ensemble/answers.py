"""What is said of one image, by `predict` and by the server alike."""

from pydantic import BaseModel, Field

from raycxr.ensemble.bundle import Fit
from raycxr.ensemble.combining import Combined


class Finding(BaseModel):
    probability: float = Field(description="The members' mean, calibrated on validation images.")
    threshold: float | None = Field(description="Null where validation had too few cases.")
    positive: bool | None = Field(description="Null on abstaining, or without a threshold.")
    members: dict[str, float] = Field(description="Each member's probability, by image size.")


def findings_of(combined: Combined, image: int, fit: Fit) -> dict[str, Finding]:
    findings = {}
    for output, (name, point) in enumerate(fit.points.items()):
        probability, threshold = float(combined.ensemble[image, output]), point.threshold
        gives_no_call = threshold is None or combined.abstained[image]
        findings[name] = Finding(
            probability=probability,
            threshold=threshold,
            positive=None if gives_no_call else probability >= threshold,  # type: ignore[operator]
            members={str(size): it[image, output] for size, it in combined.members.items()},
        )
    return findings
