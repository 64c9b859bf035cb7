"""What is said of one image, by `predict` and by the server alike."""

from pydantic import BaseModel, Field

from raycxr.inference.bundle import Fit
from raycxr.inference.combining import Combined


class Finding(BaseModel):
    probability: float = Field(description="The members' weighted mean, calibrated on validation.")
    threshold: float | None = Field(description="Null where validation had too few cases.")
    positive: bool | None = Field(description="Null on abstaining, or without a threshold.")
    members: dict[str, float] = Field(description="Each member's probability, by its id.")


def findings_of(combined: Combined, image: int, fit: Fit) -> dict[str, Finding]:
    findings = {}
    for output, (name, point) in enumerate(fit.points.items()):
        probability, threshold = float(combined.ensemble[image, output]), point.threshold
        gives_no_call = threshold is None or combined.abstained[image]
        findings[name] = Finding(
            probability=probability,
            threshold=threshold,
            positive=None if gives_no_call else probability >= threshold,  # type: ignore[operator]
            members={key: it[image, output] for key, it in combined.members.items()},
        )
    return findings
