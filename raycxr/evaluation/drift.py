"""Drift: whether a model's latest answers are unlike those on its validation images.

No labels are needed. An alarm says that the images have changed, so that the validated accuracy
and thresholds may not hold. It does not say which answers are wrong.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from raycxr.settings import Settings

WINDOW = 100  # the latest answers that are compared
FEWEST_IMAGES = 50
EXPECTED_ABSTENTIONS = 0.005  # the share of validation images that the OOD detector is set to fail
# An alarm needs a difference that is both large and significant. The tests are repeated for each
# finding after each image, hence the strict level.
SMALLEST_DIFFERENCE = 0.1
STANDARD_ERRORS = 4.5
_DECILE_LEVELS = np.linspace(0.1, 0.9, 9)

Kind = Literal["abstentions", "appearance", "positive_rate", "scores", "mean_score"]


class FindingReference(Settings):
    prevalence: float
    threshold: float | None
    positive_rate: float | None = None
    deciles: list[float] | None = None  # None for a bundle that does not hold them


class Reference(Settings):
    """What the model did on its validation images."""

    images: int
    patients: int  # one patient's images are alike, so this is the sample size
    findings: dict[str, FindingReference]
    novelty_deciles: list[float] | None = None  # of how unusual they look, where that is known


@dataclass(frozen=True)
class Signal:
    kind: Kind
    finding: str  # empty for abstentions and appearance
    observed: float
    expected: float
    is_alarm: bool

    def __str__(self) -> str:
        now, then = f"{self.observed:.0%}", f"{self.expected:.0%}"
        return {
            "abstentions": f"The model abstains on {now} of the images; "
            f"{self.expected:.1%} is expected.",
            "appearance": f"The images look different: {now} are more unusual than a level that "
            f"{then} exceeded in validation.",
            "positive_rate": f"{self.finding}: {now} of the images are called positive, against "
            f"{then} in validation.",
            "scores": f"{self.finding}: {now} of the images score above a level that {then} "
            "exceeded in validation.",
            "mean_score": f"{self.finding}: the mean probability is {now}, against {then} in "
            "validation.",
        }[self.kind]


def signals(
    probabilities: np.ndarray, abstained: np.ndarray, novelty: np.ndarray, reference: Reference
) -> list[Signal]:
    """Compare answers with the validation images. `probabilities` are (images, findings)."""
    if not len(abstained):
        return []
    patients = max(1, reference.patients)
    share = float(abstained.mean())
    is_high = share > EXPECTED_ABSTENTIONS and _differs(
        share, len(abstained), EXPECTED_ABSTENTIONS, patients
    )
    found = [Signal("abstentions", "", share, EXPECTED_ABSTENTIONS, is_high)]
    if reference.novelty_deciles:
        found.append(_shift("appearance", "", novelty, reference.novelty_deciles, patients))
    if abstained.all():
        return found
    judged = probabilities[~abstained].T  # an abstention's probabilities mean nothing
    for (name, finding), scores in zip(reference.findings.items(), judged, strict=True):
        if finding.deciles is None:
            found.append(_mean_score(name, scores, finding.prevalence, patients))
            continue
        if finding.threshold is not None and finding.positive_rate is not None:
            rate = float((scores >= finding.threshold).mean())
            is_alarm = _differs(rate, len(scores), finding.positive_rate, patients)
            found.append(Signal("positive_rate", name, rate, finding.positive_rate, is_alarm))
        found.append(_shift("scores", name, scores, finding.deciles, patients))
    return found


def _differs(share: float, count: int, expected: float, expected_count: int) -> bool:
    """The two-proportion z-test, which also allows for chance in the validation sample."""
    difference = abs(share - expected)
    if count < FEWEST_IMAGES or difference < SMALLEST_DIFFERENCE:
        return False
    pooled = (share * count + expected * expected_count) / (count + expected_count)
    error = np.sqrt(pooled * (1 - pooled) * (1 / count + 1 / expected_count))
    return bool(difference > STANDARD_ERRORS * error)


def _shift(
    kind: Kind, name: str, scores: np.ndarray, deciles: list[float], patients: int
) -> Signal:
    """The Kolmogorov-Smirnov distance, measured at the validation images' deciles."""
    expected = 1 - _DECILE_LEVELS
    above, at_or_above = (
        it(scores[:, None], deciles).mean(axis=0) for it in (np.greater, np.greater_equal)
    )
    observed = expected.clip(above, at_or_above)  # scores equal to a decile may count either way
    worst = int(np.abs(observed - expected).argmax())
    is_alarm = _differs(observed[worst], len(scores), expected[worst], patients)
    return Signal(kind, name, float(observed[worst]), float(expected[worst]), is_alarm)


def _mean_score(name: str, scores: np.ndarray, prevalence: float, patients: int) -> Signal:
    """Calibration makes the mean probability on the validation images equal their prevalence.

    Only a rise counts: a few high scores carry the mean, and a window often has none by chance.
    """
    mean = float(scores.mean())
    error = scores.std() * np.sqrt(1 / len(scores) + 1 / patients)
    is_large = len(scores) >= FEWEST_IMAGES and mean > max(2 * prevalence, prevalence + 0.05)
    is_alarm = is_large and bool(mean - prevalence > STANDARD_ERRORS * error)
    return Signal("mean_score", name, mean, prevalence, is_alarm)
